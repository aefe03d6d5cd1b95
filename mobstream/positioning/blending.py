"""From a scan's neighbours to one place: a vote for the level, then a weighted mean on it."""

import math
from typing import NamedTuple

import numpy as np

from mobstream.kernels import inner, kernel
from mobstream.model.events import Array
from mobstream.positioning.fingerprints import NO_POSITION, Neighbours
from mobstream.positioning.survey import Survey

NO_LEVEL = -1
_ROUNDING = 1e-5


class Weights(NamedTuple):
    """The `k` nearest neighbours weigh 1/dᵖ, less that of the next one if `tapered`.

    Tapering lets a neighbour fade out as it leaves the k nearest, so the choice of k matters less.
    """

    k: int
    power: int
    tapered: bool


class Blend(NamedTuple):
    """A place for each scan. `spread_m` is the weighted RMS distance of its neighbours from it."""

    x: Array
    y: Array
    level: Array
    spread_m: Array


class SurveyedPlaces:
    """Where each surveyed position is."""

    def __init__(self, survey: Survey) -> None:
        first = survey.first_scan
        buildings: dict[str | None, int] = {}
        building = np.array([buildings.setdefault(b, len(buildings)) for b, _ in survey.levels])
        self.x = survey.x[first].astype(np.float64)
        self.y = survey.y[first].astype(np.float64)
        self.level = survey.level[first].astype(np.int64)
        self.building = building[self.level]

    def blend(self, neighbours: Neighbours, weights: Weights) -> Blend:
        """Each scan's place, or NaN and `NO_LEVEL`. `neighbours` needs over k columns."""
        count = len(neighbours.position)
        found = Blend(np.empty(count), np.empty(count), np.empty(count, np.int64), np.empty(count))
        places = (self.x, self.y, self.level, self.building)
        _blend(*neighbours, weights, np.empty(weights.k), places, *found)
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
        for_building = for_floor = 0.0
        for j in range(len(voter)):
            for_building += weight[j] * (building[voter[j]] == building[voter[i]])
            for_floor += weight[j] * (level[voter[j]] == level[voter[i]])
        if for_building > most_building or (
            for_building == most_building and for_floor > most_floor
        ):
            winner, most_building, most_floor = voter[i], for_building, for_floor
    return winner  # type: ignore[no-any-return]


@kernel
def _blend(
    nearest: Array,
    distance: Array,
    weights: Weights,
    weight: Array,
    places: tuple[Array, Array, Array, Array],
    x: Array,
    y: Array,
    level: Array,
    spread_m: Array,
) -> None:
    place_x, place_y, place_level, place_building = places
    for scan in range(len(nearest)):
        near = nearest[scan]
        k = weigh(near, distance[scan], weights, weight)
        if k == 0:
            x[scan], y[scan], level[scan], spread_m[scan] = math.nan, math.nan, NO_LEVEL, math.nan
            continue
        winner = elect(near[:k], weight, place_level, place_building)

        # Offsets from the winner keep large coordinates exact.
        total = east = north = square = 0.0
        for i in range(k):
            if place_level[near[i]] == place_level[winner]:
                dx, dy = place_x[near[i]] - place_x[winner], place_y[near[i]] - place_y[winner]
                total += weight[i]
                east += weight[i] * dx
                north += weight[i] * dy
                square += weight[i] * (dx * dx + dy * dy)
        east, north = east / total, north / total
        x[scan], y[scan] = place_x[winner] + east, place_y[winner] + north
        level[scan] = place_level[winner]
        spread_m[scan] = math.sqrt(max(square / total - east * east - north * north, 0.0))
