"""The `auto` estimator: a scan's nearest fingerprints, and the posterior over the cells near them.

Both give weighted places. They elect one level together, and only places on it enter the answer.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mobstream.kernels import inner, kernel
from mobstream.kernels.fast_math import decay
from mobstream.model.events import Array, Scans
from mobstream.positioning.field import TILE_CELLS, SignalField, score_tile
from mobstream.positioning.knn import HEADINGS
from mobstream.positioning.memory import OFFSET, Offsets
from mobstream.positioning.neighbours import (
    NO_LEVEL,
    NO_POSITION,
    Estimate,
    Fingerprints,
    SurveyedPlaces,
    Weights,
    centre,
    elect,
    find_nearest,
    index_fingerprints,
    weigh,
)
from mobstream.positioning.survey import Survey
from mobstream.positioning.tracking import NO_CLOUDS, Clouds

# Chosen by cross-validation on the training files of the surveys in docs/evaluation/accuracy.md.
MAX_TILES = 12
MAX_CELLS = MAX_TILES * TILE_CELLS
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


class _Model(NamedTuple):
    """What is the same for every scan."""

    radios: Array
    fingerprints: Fingerprints
    places: SurveyedPlaces
    field: SignalField
    weights: Weights
    mix: Mix


class _ScanColumns(NamedTuple):
    """The columns of `Scans`. `slot` is where each reading's radio sorts into the survey's."""

    starts: Array
    slot: Array
    radio: Array
    rssi_dbm: Array
    heading_deg: Array
    hidden: Array
    device: Array


class _Scratch(NamedTuple):
    """Room for the steps of one scan, allocated once for a batch."""

    radio: Array
    rssi_dbm: Array
    searching: tuple[Array, Array]
    near: Array
    distance: Array
    scoring: tuple[Array, Array, Array]
    tiles: Array
    posterior: Array
    offset_db: Array
    voter: Array
    """The neighbours vote, and after them the tiles, each by a position on its level."""
    vote: Array
    points: Array
    """Rows of east, north and weight: the places that enter the answer."""


class AutoEstimator:
    """A survey's fingerprints and places, ready to be combined with a field of that survey."""

    def __init__(self, survey: Survey, weights: Weights) -> None:
        self._radios, self._fingerprints = survey.radios, index_fingerprints(survey)
        self._places = tuple(SurveyedPlaces.of(survey))
        self.weights = weights

    def estimate(
        self,
        scans: Scans,
        field: SignalField,
        mix: Mix,
        hidden: Array | None = None,
        offsets: Offsets = _NO_OFFSETS,
        device: Array = _NO_ROWS,
        clouds: Clouds = NO_CLOUDS,
    ) -> Estimate:
        """Place scan `i` without position `hidden[i]`, using and updating `offsets[device[i]]`.

        `clouds` is filled with the weighted places, and needs room for `k + MAX_CELLS` a scan.
        """
        model = (self._radios, self._fingerprints, self._places, field, self.weights, mix)
        batch = (
            np.array(scans.offsets, np.int64),
            self._radios.searchsorted(scans.radio),
            np.array(scans.radio, np.int64),
            scans.rssi_dbm.astype(np.float64),
            scans.heading_deg.astype(np.float64),
            _NO_ROWS if hidden is None else hidden,
            device,
        )
        found = Estimate.empty(len(scans))
        _estimate(model, batch, offsets, clouds, tuple(found))
        return found


@kernel
def _estimate(model: Any, batch: Any, offsets: Offsets, clouds: Clouds, found: Any) -> None:
    """Allocate the scratch arrays, and name the tuples, which numba takes in faster when plain.

    Allocating in a kernel of its own made the steps about 5% slower.
    """
    radios, index, places, field, weights, mix = model
    named = _Model(radios, index, SurveyedPlaces(*places), field, weights, mix)
    scans = _ScanColumns(*batch)
    k, fingerprints, longest = weights.k, len(index.size), 0
    for scan in range(len(scans.starts) - 1):
        longest = max(longest, scans.starts[scan + 1] - scans.starts[scan])
    scratch = _Scratch(
        radio=np.empty(longest, np.int64),
        rssi_dbm=np.empty(longest, np.float64),
        searching=(np.zeros(fingerprints, np.float64), np.empty(fingerprints + 1, np.uint32)),
        near=np.empty(k + 1, np.int64),
        distance=np.empty(k + 1, np.float64),
        scoring=(
            np.empty((longest, TILE_CELLS), np.float32),
            np.empty((2, TILE_CELLS), np.float32),
            np.empty(TILE_CELLS, np.float64),
        ),
        tiles=np.empty(MAX_TILES, np.int64),
        posterior=np.empty((MAX_TILES, TILE_CELLS), np.float32),
        offset_db=np.empty((MAX_TILES, TILE_CELLS), np.float32),
        voter=np.empty(k + MAX_TILES, np.int64),
        vote=np.empty(k + MAX_TILES, np.float64),
        points=np.empty((3, k + MAX_CELLS), np.float64),
    )
    _estimate_each(named, scans, offsets, clouds, Estimate(*found), scratch)


@inner
def _estimate_each(
    model: _Model,
    batch: _ScanColumns,
    offsets: Offsets,
    clouds: Clouds,
    found: Estimate,
    scratch: _Scratch,
) -> None:
    places = model.places
    east, north, weight = scratch.points[0], scratch.points[1], scratch.points[2]
    for scan in range(len(found.level)):
        louder_db, tau_db = 0.0, model.mix.offset_db
        if len(batch.device):
            own = offsets[batch.device[scan]]
            louder_db = own.offset_db
            tau_db = math.sqrt(_KNOWN_DB**2 + (tau_db**2 - _KNOWN_DB**2) / (1 + own.scans))
        heard = _copy_known_readings(model.radios, batch, scan, louder_db, scratch)
        hidden = batch.hidden[scan] if len(batch.hidden) else NO_POSITION
        k = _find_neighbours(model, heard, hidden, scratch)
        if k == 0:
            found.x[scan] = found.y[scan] = found.spread_m[scan] = math.nan
            found.distance[scan], found.level[scan] = math.inf, NO_LEVEL
            continue

        tiles = _score_cells(model, batch.heading_deg[scan], heard, k, tau_db, scratch)
        left_db = _mean(scratch.offset_db, scratch.posterior, tiles)
        if abs(left_db) > _MISLEADING_DB:
            for i in range(heard):
                scratch.rssi_dbm[i] -= left_db
            _find_neighbours(model, heard, hidden, scratch)
        for i in range(k):
            scratch.voter[i] = scratch.near[i]
        winner = elect(scratch.voter[: k + tiles], scratch.vote, places.level, places.building)

        n = _weigh_places(model, winner, k, tiles, scratch)
        dx, dy, found.spread_m[scan] = centre(east[:n], north[:n], weight[:n])
        found.x[scan], found.y[scan] = places.x[winner] + dx, places.y[winner] + dy
        found.level[scan], found.distance[scan] = places.level[winner], scratch.distance[0]
        if len(clouds.size):
            clouds.size[scan] = n
            for i in range(n):
                clouds.east[scan, i], clouds.north[scan, i] = east[i] - dx, north[i] - dy
                clouds.weight[scan, i] = weight[i]
        if len(batch.device) and tiles:
            own = offsets[batch.device[scan]]
            own.scans = min(own.scans + 1.0, _REMEMBERED_SCANS)
            own.offset_db += left_db / (own.scans + _PRIOR_SCANS)


@inner
def _copy_known_readings(
    radios: Array, batch: _ScanColumns, scan: int, louder_db: float, scratch: _Scratch
) -> int:
    """Copy the readings of radios that the survey heard, less `louder_db`; return how many."""
    heard = 0
    for i in range(batch.starts[scan], batch.starts[scan + 1]):
        slot = batch.slot[i]
        if slot < len(radios) and radios[slot] == batch.radio[i]:
            scratch.radio[heard], scratch.rssi_dbm[heard] = slot, batch.rssi_dbm[i] - louder_db
            heard += 1
    return heard


@inner
def _find_neighbours(model: _Model, heard: int, hidden: int, scratch: _Scratch) -> int:
    """Find the nearest positions and their votes; return how many there are."""
    radio, rssi_dbm = scratch.radio[:heard], scratch.rssi_dbm[:heard]
    near, distance = scratch.near, scratch.distance
    find_nearest(model.fingerprints, radio, rssi_dbm, hidden, scratch.searching, near, distance)
    return weigh(near, distance, model.weights, scratch.vote)


@inner
def _score_cells(
    model: _Model, heading_deg: float, heard: int, k: int, tau_db: float, scratch: _Scratch
) -> int:
    """Find the posterior and the votes of the tiles near the k neighbours; return how many."""
    field, view = model.field, 0
    if len(field.tiles) > 1 and math.isfinite(heading_deg):
        view = 1 + math.floor(heading_deg % 360 * HEADINGS / 360 + 0.5) % HEADINGS
    count = _choose_tiles(field.tiles[view], scratch.near[:k], scratch.tiles, scratch.voter[k:])
    radio, rssi_dbm = scratch.radio[:heard], scratch.rssi_dbm[:heard]
    for t in range(count):
        tile, score, offset_db = scratch.tiles[t], scratch.posterior[t], scratch.offset_db[t]
        score_tile(field, tile, radio, rssi_dbm, tau_db, scratch.scoring, score, offset_db)
    _normalise(scratch.posterior, count, model.mix.temperature * math.sqrt(heard), scratch.vote[k:])
    return count


@inner
def _weigh_places(model: _Model, winner: int, k: int, tiles: int, scratch: _Scratch) -> int:
    """List the neighbours and cells on the winner's level in `points`; return how many.

    They are measured from the winner, which keeps large coordinates exact.
    """
    places, field, posterior = model.places, model.field, scratch.posterior
    east, north, weight = scratch.points[0], scratch.points[1], scratch.points[2]
    level, x, y = places.level[winner], places.x[winner], places.y[winner]
    n, by_near, by_field = 0, 0.0, 0.0
    for i in range(k):
        near = scratch.near[i]
        if places.level[near] == level:
            east[n], north[n], weight[n] = places.x[near] - x, places.y[near] - y, scratch.vote[i]
            by_near += scratch.vote[i]
            n += 1
    neighbours = n
    for t in range(tiles):
        tile = scratch.tiles[t]
        for c in range(TILE_CELLS if field.level[tile] == level else 0):
            east[n], north[n] = field.x[tile, c] - x, field.y[tile, c] - y
            weight[n] = posterior[t, c]
            by_field += posterior[t, c]
            n += posterior[t, c] > 0
    for i in range(n):
        if i >= neighbours:
            weight[i] *= model.mix.field_share / by_field
        elif by_near > 0:
            weight[i] *= (1 - model.mix.field_share) / by_near
    return n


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
