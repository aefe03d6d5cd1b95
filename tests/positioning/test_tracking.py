import numpy as np
import pytest

from mobstream.positioning.memory import TRACK
from mobstream.positioning.tracking import SPEED_M_S, TAU_S, Clouds, smooth

ERROR_M = 3.1
NOISE = (ERROR_M / 1.55) ** 2


def tracked(x, clouds=None, level=None, apart_s=1):
    """The filtered x of one device's answers along y = 0."""
    x, count = np.array(x, float), len(x)
    smooth(
        np.zeros(1, TRACK),
        np.zeros(count, np.int64),
        10**6 + 1000 * apart_s * np.arange(count),
        clouds or Clouds.of_answers(count, 1),
        np.array(level or [0] * count),
        x,
        np.zeros(count),
        np.full(count, ERROR_M),
    )
    return x


def slow_kalman(measured):
    a = np.exp(-1 / TAU_S)
    step, cross = np.array([[1, TAU_S * (1 - a)], [0, a]]), TAU_S * (1 - a) ** 2
    wander = TAU_S**2 * (2 / TAU_S - 3 + 4 * a - a * a)
    added = SPEED_M_S**2 * np.array([[wander, cross], [cross, 1 - a * a]])
    state, covariance = np.array([measured[0], 0]), np.diag([NOISE, SPEED_M_S**2])
    for x in measured[1:]:
        state, covariance = step @ state, step @ covariance @ step.T + added
        gain = covariance[0] / (covariance[0, 0] + NOISE)
        state, covariance = (
            state + gain * (x - state[0]),
            covariance - np.outer(gain, covariance[0]),
        )
        yield state[0]


def test_clouds_of_one_place_give_the_kalman_filter():
    measured = np.arange(30) + np.random.default_rng(0).normal(0, 1.5, 30)
    np.testing.assert_allclose(tracked(measured)[2:], list(slow_kalman(measured))[1:])


@pytest.mark.parametrize("side", [-10, 10])
def test_the_track_picks_one_of_two_spots_that_a_scan_fits(side):
    clouds = Clouds.of_answers(5, 2)
    clouds.size[4], clouds.east[4], clouds.north[4], clouds.weight[4] = 2, (-10, 10), 0, 1
    assert tracked([side] * 4 + [0], clouds)[4] == pytest.approx(side, abs=0.01)


def test_another_floor_a_pause_and_a_jump_are_not_smoothed():
    assert tracked([0, 0, 0, 0, 3])[4] < 2.5
    assert tracked([0, 0, 0, 0, 3], level=[0, 0, 0, 0, 1])[4] == 3
    assert tracked([0, 0, 0, 0, 3], apart_s=31)[4] == 3
    assert tracked([0, 0, 0, 0, 30])[4] == 30
