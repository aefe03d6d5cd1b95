"""How well a radio map locates scans, and what a surveyor can improve."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from mobstream.model.events import Array, Scans
from mobstream.positioning.knn import HEADINGS, first_heading
from mobstream.positioning.neighbours import UNHEARD_DBM
from mobstream.positioning.radio_map import Located
from mobstream.positioning.survey import Level, Survey

# How far located scans are from where they were taken.


@dataclass(frozen=True)
class ErrorSummary:
    """Horizontal errors over the scans that could be placed."""

    mean_m: float
    median_m: float
    p90_m: float
    squared_sum_m2: float
    floor_hit_share: float | None
    """The share with building and floor both right. None where neither can be wrong."""
    covered_share: float | None
    """The share within their `error_m`. None if the map gives none."""


def score(found: Located, levels: list[Level], truth: Survey) -> ErrorSummary | None:
    """Score answers on `levels` against the scans' own places. None if no scan was placed."""
    placed = found.level >= 0
    if not placed.any():
        return None
    miss_m = np.hypot(found.x - truth.x, found.y - truth.y)[placed]
    agree = np.array([[_agree(ours, theirs) for theirs in truth.levels] for ours in levels])
    error_m = found.error_m[placed]
    return ErrorSummary(
        float(miss_m.mean()),
        float(np.median(miss_m)),
        float(np.quantile(miss_m, 0.9)),
        float(miss_m @ miss_m),
        None if agree.all() else float(agree[found.level, truth.level][placed].mean()),
        float((miss_m <= error_m).mean()) if np.isfinite(error_m).any() else None,
    )


def _agree(ours: Level, theirs: Level) -> bool:
    """Whether two levels match in every part that both name."""
    pairs = zip(ours, theirs, strict=True)
    return all(a.casefold() == b.casefold() for a, b in pairs if a and b)


def averaged(survey: Survey) -> Survey:
    """One scan for each position and nearest 45° heading, as the paper's test scans are.

    An AP's mean is over the scans that heard it. The heading is the mean direction.
    """
    scans = survey.scans
    stances = survey.position * (HEADINGS + 1) + first_heading(scans.heading_deg)
    _, first, stance = np.unique(stances, return_index=True, return_inverse=True)
    radios, radio = np.unique(scans.radio, return_inverse=True)
    keys = np.repeat(stance, np.diff(scans.offsets)) * len(radios) + radio
    cells, cell = np.unique(keys, return_inverse=True)
    means = Scans(
        (cells // len(radios)).searchsorted(np.arange(len(first) + 1)),
        radios[cells % len(radios)],
        (np.bincount(cell, scans.rssi_dbm) / np.bincount(cell)).astype(np.float32),
        _mean_direction(stance, scans.heading_deg),
    )
    return replace(
        survey, scans=means, x=survey.x[first], y=survey.y[first], level=survey.level[first]
    )


def _mean_direction(group: Array, heading_deg: Array) -> Array:
    angle = np.radians(heading_deg.astype(np.float64))
    mean = np.arctan2(np.bincount(group, np.sin(angle)), np.bincount(group, np.cos(angle)))
    return np.asarray(np.degrees(mean) % 360, np.float32)


# What a surveyor can improve: the areas that locate badly, and the APs that do not help.
# The limits are set by hand.

MIN_POSITIONS = 20  # A smaller survey's APs are not judged.
PATTERN_CORRELATION = 0.25  # With the nearest positions. No more, and an AP has no pattern.
TWIN_CORRELATION = 0.995  # Two APs that correlate more are the same.
_NEIGHBOURS = 4
_LANDMARK_DBM = -70.0  # An AP this strong somewhere, and mostly unheard, marks a place.
_MIN_RADIUS_M = 3.0  # Of a weak area.
_WRONG_FLOOR_M = 15.0  # The error that a wrong floor counts as.
_WEAK_FACTOR = 1.25  # A weak area's error is over this many times the survey's mean.


@dataclass(frozen=True)
class WeakArea:
    """The surveyed positions of one level within `radius_m` of `x`, `y`, and their mean error."""

    level: Level
    x: float
    y: float
    radius_m: float
    positions: int
    mean_m: float
    wrong_floor_share: float


@dataclass(frozen=True)
class IdleAps:
    """Radios that add nothing, by why."""

    patternless: list[int]
    """Their mean signal at a position hardly correlates with that at the nearest positions."""
    twins: dict[int, int]
    """Each of these rises and falls with the radio that it maps to."""


def weak_areas(survey: Survey, held_out: Located, count: int = 3) -> list[WeakArea]:
    """Up to `count` areas with no position in common, each a quarter worse than the whole survey.

    They are picked and ordered by the error in excess of that, summed over their positions, so a
    bad wing comes before one bad point. A wrong floor counts as 15 m more.
    """
    placed = held_out.level >= 0
    if not placed.any():
        return []
    _, first, position = np.unique(survey.position[placed], return_index=True, return_inverse=True)
    x, y, level = (column[placed][first] for column in (survey.x, survey.y, survey.level))

    def by_position(values: Array) -> Array:
        return np.asarray(np.bincount(position, values[placed]) / np.bincount(position))

    miss_m = by_position(np.hypot(held_out.x - survey.x, held_out.y - survey.y))
    wrong = by_position(held_out.level != survey.level)
    cost_m = miss_m + _WRONG_FLOOR_M * wrong
    excess_m = cost_m - _WEAK_FACTOR * cost_m.mean()

    tree, apart_m = _tree(x, y, level)
    gap_m = np.asarray(tree.query(tree.data, [2])[0])
    spacing_m = float(np.median(gap_m[gap_m < apart_m])) if (gap_m < apart_m).any() else 0.0
    radius_m = max(float(np.ceil(2 * spacing_m)), _MIN_RADIUS_M)
    discs = [np.array(disc) for disc in tree.query_ball_point(tree.data, radius_m)]
    totals_m = np.array([excess_m[disc].sum() for disc in discs])
    areas: list[WeakArea] = []
    taken = np.zeros(len(x), bool)
    for centre in np.argsort(-totals_m, kind="stable"):
        if len(areas) == count or totals_m[centre] <= 0:
            break
        if not taken[disc := discs[centre]].any():
            taken[disc] = True
            where = (survey.levels[level[centre]], float(x[centre]), float(y[centre]), radius_m)
            errors = (float(miss_m[disc].mean()), float(wrong[disc].mean()))
            areas.append(WeakArea(*where, len(disc), *errors))
    return areas


def idle_aps(survey: Survey) -> IdleAps | None:
    """Judge each radio by its mean signal at each position. None for too small a survey.

    A radio that is strong at some position and unheard at most marks that place, pattern or not.
    """
    _, first = np.unique(survey.position, return_index=True)
    if len(first) < MIN_POSITIONS:
        return None
    radios, radio = np.unique(survey.scans.radio, return_inverse=True)
    position = np.repeat(survey.position, np.diff(survey.scans.offsets))
    above_db = np.maximum(survey.scans.rssi_dbm.astype(np.float64) - UNHEARD_DBM, 1.0)
    shares = above_db / np.bincount(survey.position)[position]
    signal = sparse.csr_array((shares, (position, radio)), (len(first), len(radios)))

    tree, _ = _tree(survey.x[first], survey.y[first], survey.level[first])
    near = np.asarray(tree.query(tree.data, list(range(2, _NEIGHBOURS + 2)))[1])
    around = signal[near[:, 0]]
    for column in near.T[1:]:
        around = around + signal[column]
    mean, deviation = _moments(signal)
    around_mean, around_deviation = _moments(around)
    covariance = (signal * around).sum(axis=0) / len(first) - mean * around_mean
    follows = covariance > PATTERN_CORRELATION * deviation * around_deviation
    peak_dbm = signal.max(axis=0).toarray().ravel() + UNHEARD_DBM
    marks = (peak_dbm >= _LANDMARK_DBM) & (2 * np.bincount(signal.indices) < len(first))
    useful = follows | marks

    products = (signal.T @ signal).tocoo()
    a, b = products.coords
    together = products.data / len(first) - mean[a] * mean[b]
    alike = (a < b) & useful[a] & useful[b]
    alike &= together > TWIN_CORRELATION * deviation[a] * deviation[b]
    twins: dict[int, int] = {}
    for kept, twin in sorted(
        zip(radios[a[alike]].tolist(), radios[b[alike]].tolist(), strict=True)
    ):
        if kept not in twins:
            twins.setdefault(twin, kept)
    return IdleAps(radios[~useful].tolist(), twins)


def _moments(signal: sparse.csr_array) -> tuple[Array, Array]:
    """Each column's mean and deviation. A least deviation keeps rounding from correlating."""
    mean = signal.sum(axis=0) / signal.shape[0]
    variance = (signal * signal).sum(axis=0) / signal.shape[0] - mean**2
    return mean, np.sqrt(np.maximum(variance, 1e-6))


def _tree(x: Array, y: Array, level: Array) -> tuple[KDTree, float]:
    """Positions with their levels stacked beyond any area's reach, and that distance."""
    apart_m = 4 * (float(np.hypot(np.ptp(x), np.ptp(y))) + _MIN_RADIUS_M)
    return KDTree(np.column_stack([x, y, level * apart_m])), apart_m
