import numpy as np
import pytest

from mobstream.positioning import Survey
from mobstream.positioning.estimator import to_scans
from mobstream.positioning.gaps import gaps

FLOOR = [complex(x, y) for x in range(0, 41, 2) for y in range(0, 31, 2)]


def found(places):
    z = np.array(places, complex)
    scans = to_scans([{"a": -50}] * len(z), None)
    return gaps(Survey(scans, z.real, z.imag, np.zeros(len(z), int), [(None, "1")]))


def test_a_hole_is_the_largest_empty_disc_that_a_slow_search_finds():
    places = np.array([z for z in FLOOR if abs(z - (25 + 13j)) > 6])
    [gap] = found(places + 4e6)
    tried = (np.arange(10, 35, 0.25)[:, None] + 1j * np.arange(5, 25, 0.25)).ravel()
    room_m = np.abs(tried[:, None] - places).min(axis=1)
    assert gap.radius_m == pytest.approx(room_m.max(), abs=0.1)
    assert complex(gap.x - 4e6, gap.y) == pytest.approx(tried[room_m.argmax()], abs=0.3)


def test_a_break_in_a_straight_corridor_is_a_gap():
    [gap] = found([x for x in range(60) if not 20 < x < 32])
    assert gap == ((None, "1"), pytest.approx(26), 0, pytest.approx(6))


@pytest.mark.parametrize(
    "places",
    [
        [0],
        [0, 9],
        FLOOR,
        [z * 4 for z in FLOOR],
        [z for z in FLOOR if z.real < 10 or z.imag < 10],
        FLOOR + [z + 200 for z in FLOOR],
    ],
    ids=["one", "two", "even", "coarse", "a corner", "two buildings"],
)
def test_these_have_no_gap(places):
    assert found(places) == []
