import numpy as np
import pytest

from mobstream.intake import sorter
from mobstream.model.events import DAY_MS, KINDS


@pytest.mark.parametrize("seed", range(5))
def test_runs_on_disk_merge_into_a_stable_sort(monkeypatch, tmp_path, seed):
    monkeypatch.setattr(sorter, "RUN_ROWS", 300)
    monkeypatch.setattr(sorter, "SLICE_ROWS", 100)
    random, added = np.random.default_rng(seed), {"assoc": [], "gps": []}
    with (tmp_path / "spill").open("w+b") as spill:
        merging = sorter.Sorter(spill, held_bytes=20_000)
        for kind in random.choice(list(added), 30):
            rows = np.zeros(random.integers(1, 120), KINDS[kind])
            rows["ts"] = random.integers(0, 500, len(rows)) * DAY_MS // 100
            rows["device"] = random.integers(0, 2**62, len(rows))
            merging.add({kind: rows})
            added[kind] += rows.tolist()
        stretches = list(merging.in_order())
    for kind, rows in added.items():
        found = [row for events in stretches if kind in events for row in events[kind].tolist()]
        assert found == sorted(rows, key=lambda row: row[0])
    times = [np.concatenate([rows["ts"] for rows in events.values()]) for events in stretches]
    assert all(len(set(ts // DAY_MS)) == 1 for ts in times)
    assert all(one.max() < later.min() for one, later in zip(times, times[1:], strict=False))  # noqa: RUF007
