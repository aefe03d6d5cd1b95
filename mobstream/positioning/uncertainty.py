"""How far off a position may be, learned from the errors on held-out survey scans."""

import math
from typing import NamedTuple

import numpy as np

from mobstream.kernels import kernel
from mobstream.model.events import Array
from mobstream.positioning.survey import Survey

COVERAGE = 0.7
MIN_RADIUS_M = 0.1
_PAD_SHARE = 0.2
# A gap to the nearest position adds this share of its square to the squared radius, as measured on
# simulated grids. A radius that is small beside the spacing still keeps some of itself.
_GAP_SHARE, _LEAST_KEPT = 0.45, 0.65
# Detail finer than this does not outlast the survey, so no live scan is in effect any nearer.
_LIVE_GAP_M = 1.5
_SPREAD_POWERS, _DISTANCE_POWERS = np.linspace(0.5, 1.2, 8).tolist(), np.linspace(0, 1, 11).tolist()
# A survey must show this many positions' worth of evidence to move the powers from the usual ones.
_USUAL_POWERS, _PRIOR_POSITIONS = (0.8, 0.2), 10.0


class ErrorModel(NamedTuple):
    """radius = √(r² + gap), where r = scale · (spread + pad)ᵃ · (distance + pad)ᵇ.

    An answer is less sure where the places behind it lie far apart (their spread), and where even
    they are a poor match (their distance in signal space). r is for a held-out scan, which is a
    whole spacing from the nearest position. That is harder than a live scan on a coarse survey, and
    easier on a fine one, and the gap makes up for it.
    """

    scale: float
    spread_pad_m: float
    spread_power: float
    distance_pad: float
    distance_power: float
    gap_m2: float

    @classmethod
    def fit(cls, spread_m: Array, distance: Array, miss_m: Array, survey: Survey) -> "ErrorModel":
        """Regress the `COVERAGE` quantile of the log of the misses that are not NaN."""
        placed = np.isfinite(miss_m)
        if not placed.any():
            return cls(math.nan, 1.0, 1.0, 1.0, 1.0, 0.0)
        spread_m, distance, miss_m = spread_m[placed], distance[placed], miss_m[placed]
        # Scans of one position err alike, so together they are one piece of evidence.
        worth = min(len(survey.first_scan) / len(miss_m), 1.0)
        gap_m2 = _GAP_SHARE * (_LIVE_GAP_M**2 - survey.spacing_m**2)
        # On a tiny survey a held-out scan has hardly any spread, while a live scan does.
        pad_m = _PAD_SHARE * max(float(spread_m.mean()), float(miss_m.mean()) / 2, MIN_RADIUS_M)
        pad = _PAD_SHARE * float(distance.mean()) or 1.0
        terms = np.log([spread_m + pad_m, distance + pad])
        log_miss = np.log(np.maximum(miss_m, MIN_RADIUS_M))

        def fitted(a: float, b: float) -> tuple[float, "ErrorModel"]:
            rest = log_miss - a * terms[0] - b * terms[1]
            log_scale = float(np.quantile(rest, COVERAGE))
            pinball = ((rest - log_scale) * (COVERAGE - (rest < log_scale))).sum()
            loss = worth * pinball + _PRIOR_POSITIONS * math.dist((a, b), _USUAL_POWERS) ** 2
            return loss, cls(math.exp(log_scale), pad_m, a, pad, b, gap_m2)

        return min(fitted(a, b) for a in _SPREAD_POWERS for b in _DISTANCE_POWERS)[1]

    def radius_m(self, spread_m: Array, distance: Array) -> Array:
        """NaN for a scan with no neighbours, whose spread is NaN."""
        radius_m = np.empty(len(spread_m))
        _radius(self, spread_m, distance, radius_m)
        return radius_m


@kernel
def _radius(model: ErrorModel, spread_m: Array, distance: Array, radius_m: Array) -> None:
    """A loop, since numpy's vector and scalar powers may differ in the last bit."""
    for i in range(len(radius_m)):
        by_spread = math.pow(spread_m[i] + model.spread_pad_m, model.spread_power)
        by_distance = math.pow(distance[i] + model.distance_pad, model.distance_power)
        radius = model.scale * by_spread * by_distance if spread_m[i] >= 0 else math.nan
        radius *= math.sqrt(max(1 + model.gap_m2 / radius**2, _LEAST_KEPT**2))
        radius_m[i] = MIN_RADIUS_M if radius < MIN_RADIUS_M else radius
