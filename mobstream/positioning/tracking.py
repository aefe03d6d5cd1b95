"""Following one device over successive scans, and joining the reports of several APs into one.

The tracker is an assumed-density filter. Its state is a place and a velocity that decays with the
time constant τ, as a walker's does. Both axes share one covariance. A scan comes as a cloud of
weighted places, and the prediction weighs them anew: where the scan fits two spots, or a ring round
an AP, the track picks among them. With a cloud of one place this is a Kalman filter. It starts
afresh whenever smoothing would lag: on another floor, after a pause, or at a jump that the errors
cannot explain.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mobstream.kernels import inner, kernel
from mobstream.model.events import SECOND_MS, Array, ScanReadings, run_starts
from mobstream.positioning.memory import Tracks

# Chosen by hand for a walker. benchmarks/tracking.py measures the result.
SPEED_M_S = 1.3
"""The spread of a walker's velocity along one axis."""
TAU_S = 8.0
MAX_PAUSE_S = 30.0
_SIGMAS_IN_ERROR = 1.55  # The radius that holds 70% of a round Gaussian.
_TRACKED_SIGMAS = 1.3  # Fewer, since tempered clouds make the filter too doubtful.
_JUMP = 12.0  # The χ² of two degrees of freedom past which a scan is from somewhere else.
_CONVINCING = 2  # One scan may follow another by chance, which two in a row seldom do.
_MIN_BLUR = 0.15
"""The share of a scan's variance by which each place is blurred at least, to fill the gaps."""
_LASTING_ERROR = 0.25
"""The share of a scan's variance that its neighbours in time share, so no filter removes it."""

MAX_REPORTS = 256
"""The most reports that are joined into one scan."""


class Clouds(NamedTuple):
    """Scan s fits the places `east[s, i]`, `north[s, i]` from its answer, for i under `size[s]`."""

    size: Array
    east: Array
    north: Array
    weight: Array

    @classmethod
    def of_answers(cls, scans: int, room: int) -> "Clouds":
        """Each scan's answer alone, with room for more places."""
        east, north, weight = np.empty((3, scans, room), np.float32)
        east[:, 0], north[:, 0], weight[:, 0] = 0, 0, 1
        return cls(np.ones(scans, np.int64), east, north, weight)


NO_CLOUDS = Clouds.of_answers(0, 1)


@kernel
def smooth(
    tracks: Tracks,
    device: Array,
    ts: Array,
    clouds: Clouds,
    level: Array,
    x: Array,
    y: Array,
    error_m: Array,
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
            follows = _correct(track, x[i], y[i], clouds, i, noise)
        track.streak = track.streak + 1 if follows else 0
        if track.streak >= _CONVINCING:
            x[i], y[i] = track.x, track.y
            error_m[i] = _TRACKED_SIGMAS * math.sqrt(
                _LASTING_ERROR * noise + (1 - _LASTING_ERROR) * track.var_place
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
def _correct(track: Any, x: float, y: float, clouds: Clouds, scan: int, noise: float) -> bool:
    """Take the mean and variance of prediction × cloud, unless the scan is a jump.

    Each place is blurred by a variance h, so that the cloud is as wide as `noise`. At z from a
    prediction of variance P, it weighs w · exp(−|z|² / 2(P + h)) and says z · P / (P + h).
    """
    east, north, weight = clouds.east[scan], clouds.north[scan], clouds.weight[scan]
    mass = width = 0.0
    for i in range(clouds.size[scan]):
        mass += weight[i]
        width += weight[i] * (east[i] * east[i] + north[i] * north[i]) / 2
    blur = max(noise - width / mass, _MIN_BLUR * noise)

    total = to_east = to_north = square = 0.0
    falloff = -0.5 / (track.var_place + blur)
    for i in range(clouds.size[scan]):
        dx, dy = x - track.x + east[i], y - track.y + north[i]
        fit = weight[i] * math.exp(np.float32((dx * dx + dy * dy) * falloff))
        total += fit
        to_east += fit * dx
        to_north += fit * dy
        square += fit * (dx * dx + dy * dy)
    if not total > mass * math.exp(-_JUMP / 2):
        return False
    to_east, to_north = to_east / total, to_north / total
    scatter = max(square / total - to_east * to_east - to_north * to_north, 0.0) / 2

    for_place = track.var_place / (track.var_place + blur)
    variance = for_place * blur + for_place * for_place * scatter
    speed_a_metre = track.covar / track.var_place
    track.x += for_place * to_east
    track.y += for_place * to_north
    track.vx += speed_a_metre * for_place * to_east
    track.vy += speed_a_metre * for_place * to_north
    track.var_speed += speed_a_metre * speed_a_metre * (variance - track.var_place)
    track.var_place, track.covar = variance, speed_a_metre * variance
    return True


def scan_times(readings: ScanReadings, gather_ms: int) -> Array:
    """For distinct `SCAN` rows by device, time and radio: the time of the scan that each is in.

    A scan takes in the reports of `gather_ms` from its first. Reports of one instant stay together.
    They start a new scan if they look like a device's next sweep: half or more of several APs are
    in the scan already, or their one AP is all that the scan has.
    """
    ts = readings["ts"].copy()
    if gather_ms and readings["alone"].any():
        firsts = np.append(np.flatnonzero(run_starts(readings["device"], ts)), len(ts))
        columns = (readings[name].copy() for name in ("device", "radio", "alone"))
        _gather(firsts, tuple(columns), ts, gather_ms)
    return np.asarray(ts)


@kernel
def _gather(firsts: Array, columns: tuple[Array, ...], ts: Array, gather_ms: int) -> None:
    device, radio, alone = columns
    scan = -1  # The first row of the scan that can still take reports.
    for instant in range(len(firsts) - 1):
        first, stop = firsts[instant], firsts[instant + 1]
        if not alone[first]:
            scan = -1
            continue
        joins = scan >= 0 and device[scan] == device[first] and stop - scan <= MAX_REPORTS
        if joins and ts[first] - ts[scan] <= gather_ms:
            known, others = 0, False
            for row in range(first, stop):
                repeated = False
                for earlier in range(scan, first):
                    repeated |= radio[earlier] == radio[row]
                    others |= radio[earlier] != radio[row]
                known += repeated
            if others if stop - first == 1 else 2 * known < stop - first:
                for row in range(first, stop):
                    ts[row] = ts[scan]
                continue
        scan = first
