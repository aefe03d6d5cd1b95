import numpy as np
import pytest

from mobstream.contacts import deduplicate
from mobstream.contacts.deduplicate import DeviceIndex, in_order
from mobstream.model.events import ABOUT_DEVICES


@pytest.mark.parametrize("kind", ABOUT_DEVICES)
@pytest.mark.parametrize("count", [0, 1, 40, 3000])
@pytest.mark.parametrize("part_bytes", [100, 50_000, deduplicate.PART_BYTES])
def test_events_come_out_distinct_and_sorted_from_any_order(kind, count, part_bytes, monkeypatch):
    monkeypatch.setattr(deduplicate, "PART_BYTES", part_bytes)
    rng, rows = np.random.default_rng(count), np.zeros(count, ABOUT_DEVICES[kind])
    for name in rows.dtype.names:
        rows[name] = rng.integers(0, 400 if name == "ts" else 3, count)
    rows, index = np.append(rows, rows[::3]), DeviceIndex(np.array([2, 0, 7, 1]))
    expected = sorted({(index.ids.tolist().index(r["device"]), r["ts"], r.tobytes()) for r in rows})
    for given in (rows, rows[rows["ts"].argsort()], rows[::-1]):
        found, numbers = in_order(given.copy(), index)
        assert [(n, r["ts"], r.tobytes()) for n, r in zip(numbers, found, strict=True)] == expected
