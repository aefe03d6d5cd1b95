import numpy as np
import pytest

from mobstream.model import events


@pytest.mark.parametrize("share", [0, 0.3, 0.9, 1])
@pytest.mark.parametrize("count", [0, 1, 7, 100])
def test_selecting_in_place_gives_the_rows_of_a_mask(count, share, monkeypatch):
    monkeypatch.setattr(events, "_BLOCK_ROWS", 7)
    rows, chance = np.zeros(count, events.ASSOC), np.random.default_rng(count)
    rows["ts"], rows["device"] = np.arange(count), chance.random(count) < share
    expected = rows[rows["device"] == 1].tobytes()
    assert events.select_in_place(rows, lambda part: part["device"] == 1).tobytes() == expected
