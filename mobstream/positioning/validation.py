"""How well a survey locates its own scans."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mobstream.positioning.radio_map import RadioMap
from mobstream.positioning.scoring import score
from mobstream.positioning.survey import Survey


@dataclass(frozen=True)
class Validation:
    """The size of a survey, and its horizontal errors: None if no held-out scan could be placed."""

    positions: int
    scans: int
    radios: int
    k: int
    unplaced: int
    """Scans that share no AP with another position. The errors leave them out."""
    mean_m: float | None = None
    median_m: float | None = None
    p90_m: float | None = None
    floor_hit_share: float | None = None
    """The share with building and floor both right. None for a survey of one level."""


def cross_validate(
    survey: Survey,
    estimator: str = "auto",
    k: int | None = None,
    weighted: bool = True,
    angles: int | None = None,
    aps: Sequence[int] = (),
) -> Validation:
    """Locate every scan with all the scans of its position left out.

    Leaving out the scan alone would let its near copies, taken seconds apart, give the answer away.
    """
    radio_map = RadioMap(survey, estimator, k, weighted, angles, aps)
    found = radio_map.locate_held_out()
    placed = found.level >= 0
    positions, radios = int(survey.position.max()) + 1, len(np.unique(survey.scans.radio))
    sizes = (positions, len(survey), radios, radio_map.k, int((~placed).sum()))
    if (errors := score(found, radio_map.levels, survey)) is None:
        return Validation(*sizes)
    hits = float((found.level == survey.level)[placed].mean()) if len(survey.levels) > 1 else None
    return Validation(*sizes, errors.mean_m, errors.median_m, errors.p90_m, hits)
