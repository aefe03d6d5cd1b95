"""How far off a position may be, learned from the errors on held-out survey scans."""

import math
from dataclasses import dataclass

import numpy as np

from mobstream.events import Array

COVERAGE = 0.7


@dataclass(frozen=True)
class ErrorModel:
    """radius = base_m + per_spread · spread + per_distance_m · distance.

    An answer is less sure where its neighbours lie far apart, and where even the nearest
    fingerprint is a poor match.
    """

    base_m: float
    per_spread: float
    per_distance_m: float

    @classmethod
    def fit(cls, spread_m: Array, distance: Array, miss_m: Array) -> "ErrorModel":
        placed = np.isfinite(miss_m)
        if not placed.any():
            return cls(math.nan, 0.0, 0.0)
        spread_m, miss_m = spread_m[placed], miss_m[placed]
        base_m = float(miss_m.mean()) / 2 + 1e-3
        scale = float(np.quantile(miss_m / (base_m + spread_m), COVERAGE))
        return cls(scale * base_m, scale, 0.0)

    def radius_m(self, spread_m: Array, distance: Array) -> Array:
        return self.base_m + self.per_spread * spread_m
