"""Smoothing one device's successive positions with a Kalman filter.

The state is a place and a velocity that decays with the time constant τ, as a walker's does.
Both axes share one covariance. The filter starts afresh whenever smoothing would lag: on another
floor, after a pause, or at a jump that the errors cannot explain.
"""

import math
from typing import Any

from mobstream.events import SECOND_MS, Array
from mobstream.kernels import inner, kernel

SPEED_M_S = 1.1
"""The spread of a walker's velocity along one axis."""
TAU_S = 4.0
MAX_PAUSE_S = 30.0
_SIGMAS_IN_ERROR = 1.55  # The radius that holds 70% of a round Gaussian.
_JUMP = 20.0  # The χ² of two degrees of freedom past which a scan is from somewhere else.
_FREEDOM = 8.0  # Errors have the heavy tails of a Student's t, so a surprising scan counts less.
_CONVINCING = 2  # One scan may follow another by chance, which two in a row seldom do.
_LASTING_ERROR = 0.25
"""The share of a scan's variance that its neighbours in time share, so no filter removes it."""


@kernel
def smooth(
    tracks: Array, device: Array, ts: Array, level: Array, x: Array, y: Array, error_m: Array
) -> None:
    """Update `x`, `y`, `error_m` and `tracks[device[i]]` in place. Each device's times ascend."""
    for i in range(len(ts)):
        if level[i] < 0 or not error_m[i] > 0:
            continue
        track, noise = tracks[device[i]], (error_m[i] / _SIGMAS_IN_ERROR) ** 2
        elapsed_s = (ts[i] - track.ts) / SECOND_MS
        follows = track.level == level[i] and elapsed_s <= MAX_PAUSE_S
        if follows:
            _predict(track, elapsed_s)
            follows = _correct(track, x[i], y[i], noise)
        track.streak = track.streak + 1 if follows else 0
        if track.streak >= _CONVINCING:
            x[i], y[i] = track.x, track.y
            error_m[i] *= math.sqrt(
                _LASTING_ERROR + (1 - _LASTING_ERROR) * min(track.var_place / noise, 1)
            )
        elif not follows:
            track.x, track.y, track.vx, track.vy = x[i], y[i], 0.0, 0.0
            track.var_place, track.covar, track.var_speed = noise, 0.0, SPEED_M_S**2
        track.ts, track.level = ts[i], level[i]


@inner
def _predict(track: Any, elapsed_s: float) -> None:
    """An integrated Ornstein-Uhlenbeck step: x += g v, v *= a, and the noise that it adds."""
    a = math.exp(-elapsed_s / TAU_S)
    g, variance = TAU_S * (1 - a), SPEED_M_S**2
    track.x += g * track.vx
    track.y += g * track.vy
    track.vx *= a
    track.vy *= a
    wander = variance * TAU_S**2 * (2 * elapsed_s / TAU_S - 3 + 4 * a - a * a)
    track.var_place += 2 * g * track.covar + g * g * track.var_speed + wander
    track.covar = a * (track.covar + g * track.var_speed) + variance * TAU_S * (1 - a) ** 2
    track.var_speed = a * a * track.var_speed + variance * (1 - a * a)


@inner
def _correct(track: Any, x: float, y: float, noise: float) -> bool:
    """Take in a measurement, unless it is a jump."""
    east, north = x - track.x, y - track.y
    surprise = (east * east + north * north) / (track.var_place + noise)
    if surprise > _JUMP:
        return False
    spread = track.var_place + noise * (_FREEDOM + surprise) / (_FREEDOM + 2)
    for_place, for_speed = track.var_place / spread, track.covar / spread
    track.x += for_place * east
    track.y += for_place * north
    track.vx += for_speed * east
    track.vy += for_speed * north
    track.var_speed -= for_speed * track.covar
    track.covar *= 1 - for_place
    track.var_place *= 1 - for_place
    return True
