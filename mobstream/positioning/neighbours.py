"""The surveyed positions nearest to a scan, and the one place that they make together.

A fingerprint gives each radio a signal that is 0 where it was not heard. The Sørensen distance then
needs only the radios that a scan and a fingerprint share, so an inverted index finds it exactly:

    Σ|q − f| / Σ(q + f)  =  1 − 2 Σ min(q, f) / (Σq + Σf)
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mobstream.kernels import inner, kernel
from mobstream.model.events import Array
from mobstream.positioning.survey import Survey

NO_POSITION = -1
# Chosen by cross-validation on the training files of the surveys in docs/evaluation/accuracy.md.
UNHEARD_DBM = -105.0
PER_POSITION = 8

NO_LEVEL = -1
_WEISZFELD_STEPS = 3
_ROUNDING = 1e-5  # Distances in signal space that differ by less are equal.


class Neighbours(NamedTuple):
    """For each scan, a row of positions, nearest first, and their distances in signal space.

    A row with too few neighbours ends in `NO_POSITION`, at an infinite distance.
    """

    position: Array
    distance: Array


class Fingerprints(NamedTuple):
    """Radio r has `signal[i]` in `fingerprint[i]`, for i in `starts[r]:starts[r + 1]`.

    Fingerprint f has Σf = `size[f]`, and belongs to `position[f]`. Unsigned indices spare the
    kernel a check for negative ones.
    """

    starts: Array
    fingerprint: Array
    signal: Array
    size: Array
    position: Array


def index_fingerprints(survey: Survey) -> Fingerprints:
    """Average each position's scans in up to `PER_POSITION` runs, by heading and then as taken.

    The runs keep phones and headings apart, and bound the cost of a position surveyed at length.
    """
    scans, scans_at = survey.scans, np.bincount(survey.position)
    order = np.lexsort((scans.heading_deg, survey.position))
    turn = np.argsort(order) - (np.cumsum(scans_at) - scans_at)[survey.position]
    runs = np.minimum(scans_at, PER_POSITION)
    run = turn * runs[survey.position] // scans_at[survey.position]
    of_scan = (np.cumsum(runs) - runs)[survey.position] + run
    count = runs.sum()
    keys = survey.radios.searchsorted(scans.radio) * count + of_scan.repeat(np.diff(scans.offsets))
    entries, entry = np.unique(keys, return_inverse=True)
    radio, fingerprint = np.divmod(entries, count)
    strengths, strength = np.unique(scans.rssi_dbm, return_inverse=True)
    powered = np.array([_signal(float(rssi_dbm)) for rssi_dbm in strengths])
    signal = np.bincount(entry, powered[strength]) / np.bincount(of_scan)[fingerprint]
    return Fingerprints(
        radio.searchsorted(np.arange(len(survey.radios) + 1)).astype(np.uint64),
        fingerprint.astype(np.uint32),
        signal,
        np.bincount(fingerprint, signal),
        np.arange(len(runs)).repeat(runs),
    )


def _signal(rssi_dbm: float) -> float:
    """((rssi + 105) / 105)ᵉ. A heard radio is never 0."""
    return math.pow(max(rssi_dbm - UNHEARD_DBM, 1.0) / -UNHEARD_DBM, math.e)


_compiled_signal = inner(_signal)


@inner
def find_nearest(
    index: Fingerprints,
    radio: Array,
    rssi_dbm: Array,
    hidden: int,
    scratch: tuple[Array, Array],
    nearest: Array,
    distance: Array,
) -> None:
    """Fill `nearest` and `distance` for one scan. A position is as near as its nearest fingerprint.

    Only positions that share a radio with the scan count, and ties go to the lower one. `shared`
    is Σ min(q, f) for the fingerprints in `touched`, and 0 between scans.
    """
    shared, touched = scratch
    own_size, count = 0.0, 0
    for reading in range(len(radio)):
        q = _compiled_signal(rssi_dbm[reading])
        own_size += q
        for i in range(index.starts[radio[reading]], index.starts[radio[reading] + 1]):
            f = index.fingerprint[i]
            before = shared[f]
            shared[f] = before + min(q, index.signal[i])
            touched[np.uint64(count)] = f
            count += before == 0

    last = len(nearest) - 1
    for rank in range(last + 1):
        nearest[rank], distance[rank] = NO_POSITION, math.inf
    least = 0.0  # The share in common of the farthest kept, less a margin for rounding.
    for i in range(count):
        f = touched[i]
        common, both, shared[f] = shared[f], own_size + index.size[f], 0.0
        if common < least * both or index.position[f] == hidden:
            continue
        d = 1 - 2 * common / both
        position, rank = index.position[f], 0
        while rank < last and nearest[rank] != position:
            rank += 1
        if d > distance[rank] or (d == distance[rank] and position > nearest[rank]):
            continue
        while rank > 0 and (
            d < distance[rank - 1] or (d == distance[rank - 1] and position < nearest[rank - 1])
        ):
            nearest[rank], distance[rank] = nearest[rank - 1], distance[rank - 1]
            rank -= 1
        nearest[rank], distance[rank] = position, d
        least = (1 - distance[last]) / 2 - 1e-9


class Weights(NamedTuple):
    """The `k` nearest neighbours weigh 1/dᵖ, less that of the next one if `tapered`.

    Tapering lets a neighbour fade out as it leaves the k nearest, so the choice of k matters less.
    """

    k: int
    power: int
    tapered: bool


class Estimate(NamedTuple):
    """A place for each scan, the RMS distance of the weighted places from it, and the distance in
    signal space to the nearest fingerprint.
    """

    x: Array
    y: Array
    level: Array
    spread_m: Array
    distance: Array

    @classmethod
    def empty(cls, scans: int) -> "Estimate":
        """Room for a kernel to fill."""
        numbers = np.empty((4, scans))
        return cls(numbers[0], numbers[1], np.empty(scans, np.int64), numbers[2], numbers[3])

    @classmethod
    def joined(cls, parts: Iterable["Estimate"]) -> "Estimate":
        """The scans of all the parts, in order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class SurveyedPlaces(NamedTuple):
    """Where each surveyed position is. `building` is a number that its levels share."""

    x: Array
    y: Array
    level: Array
    building: Array

    @classmethod
    def of(cls, survey: Survey) -> "SurveyedPlaces":
        first = survey.first_scan
        buildings: dict[str | None, int] = {}
        building = np.array([buildings.setdefault(b, len(buildings)) for b, _ in survey.levels])
        x, y = survey.x[first].astype(np.float64), survey.y[first].astype(np.float64)
        level = survey.level[first].astype(np.int64)
        return cls(x, y, level, building[level])

    def blend(self, neighbours: Neighbours, weights: Weights) -> Estimate:
        """Vote for each scan's level, and take the weighted mean of its neighbours there.

        `neighbours` needs over k columns. A scan without any gets NaN and `NO_LEVEL`.
        """
        found = Estimate.empty(len(neighbours.position))
        _blend(self, neighbours, weights, np.empty(weights.k), found)
        return found


@inner
def weigh(near: Array, d: Array, weights: Weights, weight: Array) -> int:
    """Fill `weight` for the nearest k, to a sum of 1, and return how many of them there are."""
    k, power, total = 0, float(weights.power), 0.0
    while k < weights.k and near[k] != NO_POSITION:
        k += 1
    # Where the nearest ties with the first one left out, tapering would leave no weight.
    taper = math.pow(d[k], -power) if weights.tapered and d[k] > d[0] + _ROUNDING else 0.0
    for i in range(k):
        if power and d[0] < _ROUNDING:
            weight[i] = 1.0 if d[i] < _ROUNDING else 0.0
        else:
            weight[i] = math.pow(d[i], -power) - taper
        total += weight[i]
    for i in range(k):
        weight[i] /= total
    return k


@inner
def elect(voter: Array, weight: Array, level: Array, building: Array) -> int:
    """The first voter in the building with the most weight, on its floor with the most."""
    winner, most_building, most_floor = voter[0], 0.0, 0.0
    for i in range(len(voter)):
        if i and level[voter[i]] == level[winner]:
            continue  # It would only tie.
        for_building = for_floor = 0.0
        for j in range(len(voter)):
            for_building += weight[j] * (building[voter[j]] == building[voter[i]])
            for_floor += weight[j] * (level[voter[j]] == level[voter[i]])
        if for_building > most_building or (
            for_building == most_building and for_floor > most_floor
        ):
            winner, most_building, most_floor = voter[i], for_building, for_floor
    return winner  # type: ignore[no-any-return]


@inner
def centre(east: Array, north: Array, weight: Array) -> tuple[float, float, float]:
    """The point that minimises Σ w √(d² + s²), and s, the RMS distance from the weighted mean.

    It lies between the mean and the median, so a second, lighter cluster drags it less.
    """
    total = x = y = square = 0.0
    for i in range(len(weight)):
        total += weight[i]
        x += weight[i] * east[i]
        y += weight[i] * north[i]
        square += weight[i] * (east[i] * east[i] + north[i] * north[i])
    x, y = x / total, y / total
    variance = max(square / total - x * x - y * y, 0.0)
    for _ in range(_WEISZFELD_STEPS if variance > 0 else 0):
        total = next_x = next_y = 0.0
        for i in range(len(weight)):
            dx, dy = east[i] - x, north[i] - y
            pull = weight[i] / math.sqrt(dx * dx + dy * dy + variance)
            total += pull
            next_x += pull * east[i]
            next_y += pull * north[i]
        x, y = next_x / total, next_y / total
    return x, y, math.sqrt(variance)


@kernel
def _blend(
    places: SurveyedPlaces, neighbours: Neighbours, weights: Weights, weight: Array, found: Estimate
) -> None:
    x, y, level, spread_m, distance = found
    for scan in range(len(level)):
        near, distance[scan] = neighbours.position[scan], neighbours.distance[scan, 0]
        k = weigh(near, neighbours.distance[scan], weights, weight)
        if k == 0:
            x[scan], y[scan], level[scan], spread_m[scan] = math.nan, math.nan, NO_LEVEL, math.nan
            continue
        winner = elect(near[:k], weight, places.level, places.building)

        # Offsets from the winner keep large coordinates exact.
        total = east = north = square = 0.0
        for i in range(k):
            if places.level[near[i]] == places.level[winner]:
                dx, dy = places.x[near[i]] - places.x[winner], places.y[near[i]] - places.y[winner]
                total += weight[i]
                east += weight[i] * dx
                north += weight[i] * dy
                square += weight[i] * (dx * dx + dy * dy)
        east, north = east / total, north / total
        x[scan], y[scan] = places.x[winner] + east, places.y[winner] + north
        level[scan] = places.level[winner]
        spread_m[scan] = math.sqrt(max(square / total - east * east - north * north, 0.0))
