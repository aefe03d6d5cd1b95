"""How far located scans are from where they were taken."""

from dataclasses import dataclass

import numpy as np

from mobstream.events import Array, Scans
from mobstream.positioning.knn import HEADINGS, first_heading
from mobstream.positioning.radio_map import Located
from mobstream.positioning.survey import Level, Survey


@dataclass(frozen=True)
class Score:
    """Horizontal errors over the scans that could be placed."""

    mean_m: float
    median_m: float
    p90_m: float
    squared_sum_m2: float
    floor_hit_share: float | None
    """The share with building and floor both right. None where neither can be wrong."""
    covered_share: float | None
    """The share within their `error_m`. None if the map gives none."""


def score(found: Located, levels: list[Level], truth: Survey) -> Score | None:
    """Score answers on `levels` against the scans' own places. None if no scan was placed."""
    placed = found.level >= 0
    if not placed.any():
        return None
    miss_m = np.hypot(found.x - truth.x, found.y - truth.y)[placed]
    agree = np.array([[_agree(ours, theirs) for theirs in truth.levels] for ours in levels])
    error_m = found.error_m[placed]
    return Score(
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
    return Survey(means, survey.x[first], survey.y[first], survey.level[first], survey.levels)


def _mean_direction(group: Array, heading_deg: Array) -> Array:
    angle = np.radians(heading_deg.astype(np.float64))
    mean = np.arctan2(np.bincount(group, np.sin(angle)), np.bincount(group, np.cos(angle)))
    return np.asarray(np.degrees(mean) % 360, np.float32)
