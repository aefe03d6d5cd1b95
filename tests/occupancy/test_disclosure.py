import numpy as np
import pytest

from mobstream.model.inventory import AccessPoint
from mobstream.occupancy.disclosure import Disclosure
from mobstream.occupancy.places import AP, LEVELS, places_of
from tests.support.solver import Reader, parts_of


class Campus:
    """Some APs have no floor or no building, and some floors have a single AP."""

    def __init__(self, rng, min_count):
        listed = [
            (f"ap{n:02}", [None, *"abc"][rng.integers(4)], [None, *"12"][rng.integers(3)])
            for n in range(rng.integers(1, 13))
        ]
        self.parts, self.min_count = parts_of(listed), min_count
        self.aps = [AccessPoint(name, (), building, floor) for name, building, floor in listed]
        self.places = places_of(self.aps, "campus")
        self.keys = list(zip(np.take(LEVELS, self.places.level), self.places.names, strict=True))
        # Nearly empty, mixed, or with every small count near the minimum.
        least, most = [(0, 2), (0, min_count), (min_count - 2, min_count)][rng.integers(3)]
        self.at_aps = rng.integers(least, most, len(listed))
        self.at_aps += (rng.random(len(listed)) < 0.25) * rng.integers(1, 30, len(listed))

    def true(self, at_aps):
        inside = (self.places.of_ap[:, :, None] == np.arange(len(self.places))).any(axis=1)
        return at_aps @ inside

    def shown(self, at_aps):
        counts = Disclosure(self.places, self.aps).shown(self.true(at_aps), self.min_count)
        return {k: None if np.isnan(n) else int(n) for k, n in zip(self.keys, counts, strict=True)}


@pytest.mark.parametrize("min_count", [2, 3, 5])
def test_a_withheld_place_may_hold_any_small_count_and_nothing_shown_would_differ(min_count):
    rng, tried = np.random.default_rng(min_count), 0
    for _ in range(25):
        campus = Campus(rng, min_count)
        shown = campus.shown(campus.at_aps)
        reader = Reader(campus.parts, shown, min_count)
        for place in reader.withheld:
            for count in {0, 1, min_count - 1}:
                assert campus.shown(reader.world_with(place, count)) == shown
            tried += 1
    assert tried > 100


@pytest.mark.parametrize("min_count", [1, 2, 5, 10])
def test_a_busy_ap_is_exact_and_a_total_is_at_most_a_little_low(min_count):
    rng = np.random.default_rng(min_count)
    for _ in range(300):
        campus = Campus(rng, max(min_count, 2))
        campus.min_count = min_count
        true = campus.true(campus.at_aps)
        shown = np.array(list(campus.shown(campus.at_aps).values()), float)
        short = true - np.nan_to_num(shown)
        assert ((short >= 0) & (short <= (campus.places.level + 1) * (min_count - 1))).all()
        assert not short[(campus.places.level == AP) & (true >= min_count)].any()
        assert np.isfinite(shown).all() if min_count == 1 else not (shown < min_count).any()


def test_devices_at_aps_that_have_no_row_count_once_they_are_enough():
    aps = [AccessPoint("A")]
    places = places_of(aps, "campus")
    sites = [Disclosure(places, aps).shown(np.array([9, 9 + n]), 5)[-1] for n in (0, 1, 4, 5, 30)]
    assert sites == [9, 9, 9, 14, 39]
