"""The signal field: what each radio should read in the cells of a grid, and how a scan fits them.

Each tile of cells has its own Gaussian process over the positions nearest to it. Under the kernel
exp(−d / 60 m), near positions screen far ones, so this loses little and takes linear time.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from mobstream.kernels import inner, kernel
from mobstream.kernels.fast_math import log
from mobstream.model.events import Array, Scans
from mobstream.positioning.knn import HEADINGS, first_heading
from mobstream.positioning.survey import Survey

# The field is stored in bytes, at these resolutions.
STEPS_A_DB = 2
STEPS_A_LOGIT = 16
# The rest were chosen on the surveys in docs/evaluation/accuracy.md.
TILE_CELLS = 32
TILES_A_POSITION = 6
CHANCES = (0.001, 0.85)
SENSITIVITY_SHAPE = 4.0
"""Devices differ in how many radios they hear, by a factor that is Gamma of this shape."""
_RANGE_M = 60.0
_NOISE = 0.015
# Whether one scan hears a radio is partly luck, which more scans average out.
_HEARING_NOISE = 0.06
# A miss says little about strength, since phones differ in what they hear.
_UNHEARD_NOISE = 1.0
_TILE_POSITIONS = 48
_STEP_SPACINGS = 0.6
# People keep to where the surveyor could walk, but the gaps of a coarse survey must be filled.
_REACH_M, _REACH_SPACINGS = 3.0, (0.8, 1.5)
# A cell is in a hole of the survey, and not beyond its edge, if the unit vectors to its nearest
# positions mostly cancel. There it may be farther from them.
_RING, _LOPSIDED, _HOLE_REACHES = 6, 0.5, 1.5
_MIN_SPACING_M = 0.5
# People go where the surveyor went, so a cell s spacings from a position loses this times s².
_PRIOR_WEIGHT, _LEAST_SPACING_M = 4.0, 0.7
_USUAL_GAP, _EVEN_SHARES = 0.25, (0.4, 0.7)  # Of positions strewn at random, the share is 0.33.
_MIN_HEADINGS_A_POSITION = 3

# The likelihood of `score_tile`.
FREEDOM = 4.0
SIGMA_DB = 4.0
_OFFSET_STEPS = 2
# A product of this many terms cannot overflow, so one logarithm serves them all.
_TERMS_A_LOG = 64


class SignalField(NamedTuple):
    """Cell c of tile t is at `x[t, c]`, `y[t, c]` on `level[t]`.

    The tile knows `radio[i]` for i in `starts[t]:starts[t + 1]`, in ascending order.
    """

    x: Array
    y: Array
    level: Array
    silence: Array
    """By tile and cell, the prior and what no scan changes of log L; −∞ for no cell."""
    crowding: Array
    """By tile and cell, what each radio heard takes from log L: more where many are expected."""
    starts: Array
    radio: Array
    loss: Array
    """By i and cell, the expected signal in steps under 0 dBm."""
    odds: Array
    """By i and cell, the log odds of hearing the radio, in steps above those of an unknown one."""
    tiles: Array
    """By view and position, the nearest tiles on its level, or −1.

    View 0 is fitted to every scan. If the survey turned round at its positions, view 1 + h is
    fitted to the scans that faced within one step of heading h · 45°.
    """
    faint_dbm: Array
    """One number: what a radio reads where it is barely heard."""


def take(scans: Scans, which: Array) -> Scans:
    """The scans at the indices `which`."""
    lengths = scans.offsets[which + 1] - scans.offsets[which]
    offsets = np.append(0, np.cumsum(lengths))
    readings = np.repeat(scans.offsets[which] - offsets[:-1], lengths) + np.arange(offsets[-1])
    return Scans(offsets, scans.radio[readings], scans.rssi_dbm[readings], scans.heading_deg[which])


def fit_field(survey: Survey, used: Array) -> SignalField:
    """The field of the positions where `used` is true. With none, it has no tiles.

    With some left out it has no prior, which would count the holes that they leave against them.
    """
    views = [_fit_view(survey, used, counted) for counted in _views(survey)]
    first_tiles = np.cumsum([0, *(len(view.level) for view in views[:-1])], dtype=np.int32)
    joined = SignalField(*map(np.concatenate, zip(*views, strict=True)))
    return joined._replace(
        starts=np.append(0, np.concatenate([np.diff(view.starts) for view in views]).cumsum()),
        tiles=np.where(joined.tiles < 0, -1, joined.tiles + first_tiles[:, None, None]),
        faint_dbm=views[0].faint_dbm,
    )


def _views(survey: Survey) -> Iterator[Array]:
    """The scans that count in each view. At a position that never faced that way, all do."""
    yield np.ones(len(survey), bool)
    heading = first_heading(survey.scans.heading_deg)
    known = heading < HEADINGS
    stances = len(np.unique((survey.position * HEADINGS + heading)[known]))
    if stances >= _MIN_HEADINGS_A_POSITION * len(survey.first_scan):
        for middle in range(HEADINGS):
            facing = known & ((heading - middle + 1) % HEADINGS < 3)
            yield facing | (np.bincount(survey.position, facing) == 0)[survey.position]


def _fit_view(survey: Survey, used: Array, counted: Array) -> SignalField:
    scans, first = take(survey.scans, np.flatnonzero(counted)), survey.first_scan
    position = survey.position[counted]
    place, level = np.column_stack([survey.x[first], survey.y[first]]), survey.level[first]
    entry = position.repeat(np.diff(scans.offsets)), survey.radios.searchsorted(scans.radio)
    heard = csr_array((np.ones(len(scans.radio)), entry))
    total_dbm = csr_array((scans.rssi_dbm.astype(np.float64), entry))
    scans_at = np.bincount(position)
    low, high = CHANCES
    prior_weight = _PRIOR_WEIGHT * _evenness(survey) if used.all() else 0.0
    prior_weight /= max(survey.spacing_m, _LEAST_SPACING_M) ** 2
    faint_dbm = float(np.quantile(scans.rssi_dbm, 0.02))

    tiles = np.full((len(first), TILES_A_POSITION), -1, np.int32)
    cells: list[Array] = []
    levels, radios, losses, odds, silences, crowdings = [], [], [], [], [], []
    for floor in np.unique(level[used]):
        own = np.flatnonzero(used & (level == floor))
        tree, begin = KDTree(place[own]), len(cells)
        for tile in _split(_grid(tree)):
            padded = np.resize(tile, (TILE_CELLS, 2))
            near = own[_nearest_to_any(tree, tile)]
            radio, times, sum_dbm = _dense(heard, total_dbm, near)
            between = np.exp(-cdist(place[near], place[near]) / _RANGE_M)
            apart_m = cdist(place[near], padded)
            towards = np.exp(-apart_m / _RANGE_M)
            share = times / scans_at[near]
            read_dbm = np.where(times > 0, sum_dbm / np.maximum(times, 1), faint_dbm)
            noise = np.where(times > 0, _NOISE, _UNHEARD_NOISE)
            mean_dbm = krige(between, towards, read_dbm, noise)
            usual = share.mean(axis=1, keepdims=True)
            luck = np.diag(_NOISE + _HEARING_NOISE / scans_at[near])
            weights = np.linalg.solve(between + luck, towards)
            chance = low + (high - low) * (usual + (share - usual) @ weights).clip(0, 1)
            expected = chance.sum(axis=0)
            crowding = np.log(expected + SENSITIVITY_SHAPE)
            silence = np.log((1 - chance) / (1 - low)).sum(axis=0)
            silence += expected - SENSITIVITY_SHAPE * crowding
            silence -= prior_weight * apart_m.min(axis=0) ** 2
            silence[len(tile) :] = -np.inf
            logit = np.log(chance / (1 - chance) * (1 - low) / low)
            cells.append(padded)
            levels.append(floor)
            radios.append(radio)
            silences.append(silence)
            crowdings.append(crowding)
            losses.append((-mean_dbm * STEPS_A_DB).round().clip(0, 255).astype(np.uint8))
            odds.append((logit * STEPS_A_LOGIT).round().astype(np.uint8))
        count = min(TILES_A_POSITION, len(cells) - begin)
        _, closest = KDTree(np.mean(cells[begin:], axis=1)).query(
            place[level == floor], np.arange(count) + 1
        )
        tiles[level == floor, :count] = begin + closest

    corners, no_rows = np.reshape(cells, (-1, TILE_CELLS, 2)), np.empty((0, TILE_CELLS), np.uint8)
    return SignalField(
        corners[..., 0].copy(),
        corners[..., 1].copy(),
        np.array(levels, np.int64),
        np.array(silences, np.float32).reshape(-1, TILE_CELLS),
        np.array(crowdings, np.float32).reshape(-1, TILE_CELLS),
        np.cumsum([0, *map(len, radios)]),
        np.concatenate([np.empty(0, np.int32), *radios]).astype(np.int32),
        np.concatenate([no_rows, *losses]),
        np.concatenate([no_rows, *odds]),
        tiles[None],
        np.array([faint_dbm]),
    )


def _evenness(survey: Survey) -> float:
    """1 for positions in rows or on a grid, and 0 for scattered ones, whose holes are chance.

    It follows the share of positions whose nearest other is about the usual spacing away.
    """
    gaps_m = survey.gaps_m
    usual = np.abs(gaps_m - survey.spacing_m) <= _USUAL_GAP * survey.spacing_m
    return float(np.interp(usual.mean(), _EVEN_SHARES, (0, 1))) if len(gaps_m) else 0.0


def _grid(positions: KDTree) -> Array:
    """The cells within reach of a position, which follows the usual gap to the nearest other.

    The step follows the gap to the second nearest, since scattered positions often come in pairs.
    """
    gaps_m = positions.query(positions.data, [min(2, positions.n), min(3, positions.n)])[0]
    spacing_m, wider_m = np.maximum(np.median(gaps_m, axis=0), _MIN_SPACING_M)
    reach_m = spacing_m * np.clip(_REACH_M / spacing_m, *_REACH_SPACINGS)
    step_m, origin = _STEP_SPACINGS * min(wider_m, reach_m), positions.data[0]
    steps = math.ceil(_HOLE_REACHES * reach_m / step_m)
    around = np.mgrid[-steps : steps + 1, -steps : steps + 1].reshape(2, -1).T
    nodes = ((positions.data - origin) / step_m).round()[:, None] + around
    distinct = np.unique(nodes[..., 0] + 1j * nodes[..., 1])
    cells = origin + step_m * np.column_stack([distinct.real, distinct.imag])
    gap_m, near = map(np.asarray, positions.query(cells, np.arange(min(_RING, positions.n)) + 1))
    towards = (positions.data[near] - cells[:, None]) / np.maximum(gap_m, step_m / 100)[..., None]
    ringed = np.linalg.norm(towards.mean(axis=1), axis=1) < _LOPSIDED
    return np.asarray(cells[gap_m[:, 0] <= reach_m * np.where(ringed, _HOLE_REACHES, 1)])


def _split(cells: Array) -> Iterator[Array]:
    """Halve along the longer side until the parts are tiles, all but one of them full."""
    if len(cells) <= TILE_CELLS:
        yield cells
        return
    cells = cells[np.argsort(cells[:, np.ptp(cells, axis=0).argmax()], kind="stable")]
    half = math.ceil(len(cells) / TILE_CELLS / 2) * TILE_CELLS
    yield from _split(cells[:half])
    yield from _split(cells[half:])


def _nearest_to_any(positions: KDTree, cells: Array) -> Array:
    """The `_TILE_POSITIONS` positions that are nearest to some cell."""
    gap_m, near = positions.query(cells, np.arange(min(_TILE_POSITIONS, positions.n)) + 1)
    by_gap = np.ravel(near)[np.argsort(np.ravel(gap_m), kind="stable")]
    _, first = np.unique(by_gap, return_index=True)
    return np.asarray(by_gap[np.sort(first)[:_TILE_POSITIONS]])


def _dense(heard: csr_array, total_dbm: csr_array, near: Array) -> tuple[Array, Array, Array]:
    """The radios heard at the positions `near`, and both tables by those radios and positions."""
    rows = heard[near]
    radio, row = np.unique(rows.indices, return_inverse=True)
    column = np.arange(len(near)).repeat(np.diff(rows.indptr))
    times, sum_dbm = np.zeros((2, len(radio), len(near)))
    times[row, column], sum_dbm[row, column] = rows.data, total_dbm[near].data
    return radio, times, sum_dbm


def krige(between: Array, towards: Array, values: Array, noise: Array) -> Array:
    """For each row y of `values`, the posterior mean m + (y − m)ᵀ (K + diag(noise))⁻¹ K*.

    K is `between` positions, K* is from them `towards` the cells, and m is y's mean by 1 / noise.
    """
    prior = np.average(values, axis=1, weights=1 / noise)[:, None]
    solved = values - prior
    _solve(between, noise, solved, np.empty_like(between))
    return np.asarray(prior + solved @ towards)


@kernel
def _solve(between: Array, noise: Array, values: Array, upper: Array) -> None:
    """Replace each row y of `values` by (K + diag(noise))⁻¹ y, by symmetric elimination."""
    n = len(between)
    for row in range(len(values)):
        y = values[row]
        for i in range(n):
            for j in range(n):
                upper[i, j] = between[i, j]
            upper[i, i] += noise[row, i]
        for i in range(n):
            for below in range(i + 1, n):
                factor = upper[i, below] / upper[i, i]
                y[below] -= factor * y[i]
                for j in range(np.uint64(below), np.uint64(n)):
                    upper[below, j] -= factor * upper[i, j]
        for i in range(n - 1, -1, -1):
            for j in range(i + 1, n):
                y[i] -= upper[i, j] * y[j]
            y[i] /= upper[i, i]


@inner
def score_tile(
    field: SignalField,
    tile: int,
    radio: Array,
    rssi_dbm: Array,
    tau_db: float,
    scratch: tuple[Array, Array, Array],
    score: Array,
    offset_db: Array,
) -> None:
    """Fill in log L, up to a constant, and b for each cell of a tile. `radio` ascends.

    With residuals r = read − expected over the radios heard, and an offset b for the scan,

        log L = Σ_heard log p + Σ_unheard log(1 − p) + λ − (n + a) log(λ + a)
                − (ν + 1)/2 Σ log(1 + (r − b)² / νσ²) − b²/2τ²

    The first line is for which radios are heard: n of them, where λ = Σp are expected. Its last two
    terms integrate out the device's sensitivity, or one that hears little would be drawn to quiet
    cells. The second is Student's t, with ν = 4 and σ = 4 dB. b takes two reweighted steps towards
    its best.
    """
    residual, sums, product = scratch
    cells, heard = len(score), len(radio)
    one, width = np.float32(1), np.float32(1 / (FREEDOM * SIGMA_DB**2))
    for c in range(cells):
        score[c] = field.silence[tile, c] - np.float32(heard) * field.crowding[tile, c]
        offset_db[c], product[c] = 0, 1

    row, stop = field.starts[tile], field.starts[tile + 1]
    for i in range(heard):
        while row < stop and field.radio[row] < radio[i]:
            row += 1
        read_dbm = np.float32(rssi_dbm[i])
        if row < stop and field.radio[row] == radio[i]:
            for c in range(cells):
                residual[i, c] = read_dbm + np.float32(field.loss[row, c]) / np.float32(STEPS_A_DB)
            for c in range(cells):
                score[c] += np.float32(field.odds[row, c]) / np.float32(STEPS_A_LOGIT)
        else:
            above_faint_db = read_dbm - np.float32(field.faint_dbm[0])
            for c in range(cells):
                residual[i, c] = above_faint_db

    for _ in range(_OFFSET_STEPS):
        for c in range(cells):
            sums[0, c], sums[1, c] = 0, FREEDOM / (FREEDOM + 1) * (SIGMA_DB / tau_db) ** 2
        for i in range(heard):
            for c in range(cells):
                miss = residual[i, c] - offset_db[c]
                weight = one / (one + miss * miss * width)
                sums[0, c] += weight * residual[i, c]
                sums[1, c] += weight
        for c in range(cells):
            offset_db[c] = sums[0, c] / sums[1, c]

    for i in range(heard):
        for c in range(cells):
            miss = residual[i, c] - offset_db[c]
            product[c] *= one + miss * miss * width
        if i % _TERMS_A_LOG == _TERMS_A_LOG - 1 or i == heard - 1:
            for c in range(cells):
                score[c] -= (FREEDOM + 1) / 2 * log(product[c])
                product[c] = 1
    for c in range(cells):
        score[c] -= offset_db[c] * offset_db[c] * np.float32(0.5 / tau_db**2)
