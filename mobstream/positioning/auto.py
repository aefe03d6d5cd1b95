"""The `auto` estimator: a scan's nearest fingerprints, and the posterior over the cells near them.

Both give weighted places. They elect one level together, and only places on it enter the answer.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mobstream.kernels import inner, kernel
from mobstream.kernels.fast_math import decay
from mobstream.model.events import Array, Scans
from mobstream.positioning.blending import NO_LEVEL, SurveyedPlaces, Weights, elect, weigh
from mobstream.positioning.field import TILE_CELLS, Field
from mobstream.positioning.fingerprints import (
    NO_POSITION,
    Fingerprints,
    find_nearest,
    index_fingerprints,
)
from mobstream.positioning.knn import HEADINGS
from mobstream.positioning.likelihood import score_tile
from mobstream.positioning.memory import OFFSET
from mobstream.positioning.survey import Survey
from mobstream.positioning.tracking import NO_CLOUDS, Clouds

MAX_TILES = 12
MAX_CELLS = MAX_TILES * TILE_CELLS
_WEISZFELD_STEPS = 3
# A device's offset starts as if this many scans had shown none, and forgets beyond the second.
_PRIOR_SCANS, _REMEMBERED_SCANS = 2.0, 50.0
# How far a scan's own offset may stray from that of its device, once that is well known.
_KNOWN_DB = 2.0
# An offset over this misleads the neighbours, so they are found again without it.
_MISLEADING_DB = 3.0
# A cell this far under the best, in log weight, is left out of the answer.
_NEGLIGIBLE = 7.0
_NO_OFFSETS, _NO_ROWS = np.zeros(0, OFFSET), np.zeros(0, np.int64)


class Mix(NamedTuple):
    """The field's share of the answer, its temperature over √(radios heard), and how much louder
    or fainter than the survey's an unknown device is taken to be.
    """

    field_share: float
    temperature: float
    offset_db: float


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
    def joined(cls, parts: Iterable["Estimate"]) -> "Estimate":
        """One after another."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Auto:
    """A survey's fingerprints and places, ready to be combined with a field of that survey."""

    def __init__(self, survey: Survey, weights: Weights) -> None:
        places = SurveyedPlaces(survey)
        self._radios = survey.radios
        self._index = index_fingerprints(survey)
        self._places = (places.x, places.y, places.level, places.building)
        self.weights = weights

    def estimate(
        self,
        scans: Scans,
        field: Field,
        mix: Mix,
        hidden: Array | None = None,
        offsets: Array = _NO_OFFSETS,
        device: Array = _NO_ROWS,
        clouds: Clouds = NO_CLOUDS,
    ) -> Estimate:
        """Place scan `i` without position `hidden[i]`, using and updating `offsets[device[i]]`.

        `clouds` is filled with the weighted places, and needs room for `k + MAX_CELLS` a scan.
        """
        found, level = np.empty((4, len(scans))), np.empty(len(scans), np.int64)
        _estimate(
            np.array(scans.offsets, np.int64),
            self._radios.searchsorted(scans.radio),
            np.array(scans.radio, np.int64),
            scans.rssi_dbm.astype(np.float64),
            scans.heading_deg.astype(np.float64),
            self._radios,
            self._index,
            self._places,
            field,
            self.weights,
            mix,
            _NO_ROWS if hidden is None else hidden,
            offsets,
            device,
            clouds,
            np.zeros(len(self._index.size)),
            found,
            level,
        )
        return Estimate(found[0], found[1], level, found[2], found[3])


@kernel
def _estimate(
    starts: Array,
    slot: Array,
    radio_id: Array,
    read_dbm: Array,
    heading_deg: Array,
    radios: Array,
    index: Fingerprints,
    places: tuple[Array, Array, Array, Array],
    field: Field,
    weights: Weights,
    mix: Mix,
    hidden: Array,
    offsets: Array,
    device: Array,
    clouds: Clouds,
    shared: Array,
    found: Array,
    level: Array,
) -> None:
    place_x, place_y, place_level, place_building = places
    longest = 0
    for scan in range(len(level)):
        longest = max(longest, starts[scan + 1] - starts[scan])
    radio, rssi_dbm = np.empty(longest, np.int64), np.empty(longest, np.float64)
    searching = shared, np.empty(len(shared) + 1, np.uint32)
    near, distance = np.empty(weights.k + 1, np.int64), np.empty(weights.k + 1, np.float64)
    scoring = (
        np.empty((longest, TILE_CELLS), np.float32),
        np.empty((2, TILE_CELLS), np.float32),
        np.empty(TILE_CELLS, np.float64),
    )
    tiles = np.empty(MAX_TILES, np.int64)
    posterior = np.empty((MAX_TILES, TILE_CELLS), np.float32)
    offset_db = np.empty((MAX_TILES, TILE_CELLS), np.float32)
    # The neighbours vote, and after them the tiles, each by a position on its level.
    voter = np.empty(weights.k + MAX_TILES, np.int64)
    vote = np.empty(weights.k + MAX_TILES, np.float64)
    points = np.empty((3, weights.k + MAX_CELLS), np.float64)
    east, north, weight = points[0], points[1], points[2]

    for scan in range(len(level)):
        louder_db, tau_db = 0.0, mix.offset_db
        if len(device):
            own = offsets[device[scan]]
            louder_db = own.offset_db
            tau_db = math.sqrt(_KNOWN_DB**2 + (tau_db**2 - _KNOWN_DB**2) / (1 + own.scans))
        # A radio that the survey never heard says nothing about the place.
        heard = 0
        for i in range(starts[scan], starts[scan + 1]):
            if slot[i] < len(radios) and radios[slot[i]] == radio_id[i]:
                radio[heard], rssi_dbm[heard] = slot[i], read_dbm[i] - louder_db
                heard += 1
        left_out = hidden[scan] if len(hidden) else NO_POSITION
        find_nearest(index, radio[:heard], rssi_dbm[:heard], left_out, searching, near, distance)
        k = weigh(near, distance, weights, vote)
        if k == 0:
            found[0, scan] = found[1, scan] = found[2, scan] = math.nan
            found[3, scan], level[scan] = math.inf, NO_LEVEL
            continue

        view = 0
        if len(field.tiles) > 1 and math.isfinite(heading_deg[scan]):
            view = 1 + math.floor(heading_deg[scan] % 360 * HEADINGS / 360 + 0.5) % HEADINGS
        count = _choose_tiles(field.tiles[view], near[:k], tiles, voter[k:])
        for t in range(count):
            score_tile(
                field,
                tiles[t],
                radio[:heard],
                rssi_dbm[:heard],
                tau_db,
                scoring,
                posterior[t],
                offset_db[t],
            )
        _normalise(posterior, count, mix.temperature * math.sqrt(heard), vote[k:])
        left_db = _mean(offset_db, posterior, count)
        if abs(left_db) > _MISLEADING_DB:
            for i in range(heard):
                rssi_dbm[i] -= left_db
            find_nearest(
                index, radio[:heard], rssi_dbm[:heard], left_out, searching, near, distance
            )
            weigh(near, distance, weights, vote)
        for i in range(k):
            voter[i] = near[i]
        winner = elect(voter[: k + count], vote, place_level, place_building)

        # Offsets from the winner keep large coordinates exact.
        floor, x, y = place_level[winner], place_x[winner], place_y[winner]
        n, by_near, by_field = 0, 0.0, 0.0
        for i in range(k):
            if place_level[near[i]] == floor:
                east[n], north[n], weight[n] = place_x[near[i]] - x, place_y[near[i]] - y, vote[i]
                by_near += vote[i]
                n += 1
        neighbours = n
        for t in range(count):
            for c in range(TILE_CELLS if field.level[tiles[t]] == floor else 0):
                east[n], north[n] = field.x[tiles[t], c] - x, field.y[tiles[t], c] - y
                weight[n] = posterior[t, c]
                by_field += posterior[t, c]
                n += posterior[t, c] > 0
        for i in range(n):
            if i >= neighbours:
                weight[i] *= mix.field_share / by_field
            elif by_near > 0:
                weight[i] *= (1 - mix.field_share) / by_near
        dx, dy, found[2, scan] = centre(east[:n], north[:n], weight[:n])
        found[0, scan], found[1, scan], found[3, scan] = x + dx, y + dy, distance[0]
        level[scan] = floor

        if len(clouds.size):
            clouds.size[scan] = n
            for i in range(n):
                clouds.east[scan, i], clouds.north[scan, i] = east[i] - dx, north[i] - dy
                clouds.weight[scan, i] = weight[i]
        if len(device) and count:
            own = offsets[device[scan]]
            own.scans = min(own.scans + 1.0, _REMEMBERED_SCANS)
            own.offset_db += left_db / (own.scans + _PRIOR_SCANS)


@inner
def _choose_tiles(tiles_of: Array, near: Array, tiles: Array, voter: Array) -> int:
    """Take each neighbour's nearest tile, then each one's second, and so on; return how many."""
    count = 0
    for turn in range(tiles_of.shape[1]):
        for i in range(len(near)):
            tile = tiles_of[near[i], turn]
            new = tile >= 0 and count < len(tiles)
            for t in range(count):
                new &= tiles[t] != tile
            if new:
                tiles[count], voter[count] = tile, near[i]
                count += 1
    return count


@inner
def _normalise(score: Array, count: int, temperature: float, mass: Array) -> None:
    """Turn log L into exp(log L / T) / max, and give each tile's vote in `mass`.

    The votes are taken at twice the temperature, or the field would nearly always be unanimous.
    """
    best, total = np.float32(-math.inf), 0.0
    for t in range(count):
        for c in range(TILE_CELLS):
            best = max(best, score[t, c])
    for t in range(count):
        for c in range(TILE_CELLS):
            under = (best - score[t, c]) * (1 / temperature)
            score[t, c] = decay(under / 2) * (under < _NEGLIGIBLE)
        mass[t] = 0.0
        for c in range(TILE_CELLS):
            mass[t] += score[t, c]
            score[t, c] *= score[t, c]
        total += mass[t]
    for t in range(count):
        mass[t] /= total


@inner
def _mean(values: Array, weight: Array, count: int) -> float:
    """The weighted mean over the first `count` tiles, or 0 without any."""
    total = mass = 0.0
    for t in range(count):
        for c in range(TILE_CELLS):
            total += weight[t, c] * values[t, c]
            mass += weight[t, c]
    return total / mass if count else 0.0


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
