"""How far off a position may be, learned from the errors on held-out survey scans."""

import math
from dataclasses import dataclass

import numpy as np

from mobstream.events import Array

COVERAGE = 0.7
MIN_RADIUS_M = 0.1
# What each term gives to a typical radius. Fixed shares cannot overfit a small survey.
_BASE_SHARE, _SPREAD_SHARE, _DISTANCE_SHARE = 0.2, 0.6, 0.2


@dataclass(frozen=True)
class ErrorModel:
    """radius = base_m + per_spread · spread + per_distance_m · distance.

    An answer is less sure where its neighbours lie far apart (their spread), and where even the
    nearest fingerprint is a poor match (its distance in signal space).
    """

    base_m: float
    per_spread: float
    per_distance_m: float

    @classmethod
    def fit(cls, spread_m: Array, distance: Array, miss_m: Array) -> "ErrorModel":
        """Scale the radius so that it covers `COVERAGE` of the misses that are not NaN."""
        placed = np.isfinite(miss_m)
        if not placed.any():
            return cls(math.nan, 0.0, 0.0)
        spread_m, distance, miss_m = spread_m[placed], distance[placed], miss_m[placed]
        # On a tiny survey a held-out scan has hardly any spread, while a live scan does.
        usual_spread_m = max(float(spread_m.mean()), float(miss_m.mean()) / 2, MIN_RADIUS_M)
        usual_distance = float(distance.mean()) or math.inf
        unit = cls(_BASE_SHARE, _SPREAD_SHARE / usual_spread_m, _DISTANCE_SHARE / usual_distance)
        scale_m = float(np.quantile(miss_m / unit.radius_m(spread_m, distance), COVERAGE))
        base_m = max(scale_m * unit.base_m, MIN_RADIUS_M)
        return cls(base_m, scale_m * unit.per_spread, scale_m * unit.per_distance_m)

    def radius_m(self, spread_m: Array, distance: Array) -> Array:
        """NaN for a scan with no neighbours, whose spread is NaN and whose distance is infinite."""
        from_distance_m = self.per_distance_m * distance if self.per_distance_m else 0.0
        return self.base_m + self.per_spread * spread_m + from_distance_m
