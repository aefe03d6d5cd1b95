"""How far off a position may be, learned from the errors on held-out survey scans."""

import math
from typing import NamedTuple

import numpy as np

from mobstream.events import Array
from mobstream.kernels import kernel

COVERAGE = 0.7
MIN_RADIUS_M = 0.1
_PAD_SHARE = 0.2
_SPREAD_POWERS, _DISTANCE_POWERS = np.linspace(0.5, 1.2, 8).tolist(), np.linspace(0, 1, 11).tolist()
# A survey must show this many scans' worth of evidence to move the powers from the usual ones.
_USUAL_POWERS, _PRIOR_SCANS = (0.7, 0.5), 10.0


class ErrorModel(NamedTuple):
    """radius = scale · (spread + pad)ᵃ · (distance + pad)ᵇ.

    An answer is less sure where the places behind it lie far apart (their spread), and where even
    the nearest fingerprint is a poor match (its distance in signal space).
    """

    scale: float
    spread_pad_m: float
    spread_power: float
    distance_pad: float
    distance_power: float

    @classmethod
    def fit(cls, spread_m: Array, distance: Array, miss_m: Array) -> "ErrorModel":
        """Regress the `COVERAGE` quantile of the log of the misses that are not NaN."""
        placed = np.isfinite(miss_m)
        if not placed.any():
            return cls(math.nan, 1.0, 1.0, 1.0, 1.0)
        spread_m, distance, miss_m = spread_m[placed], distance[placed], miss_m[placed]
        # On a tiny survey a held-out scan has hardly any spread, while a live scan does.
        pad_m = _PAD_SHARE * max(float(spread_m.mean()), float(miss_m.mean()) / 2, MIN_RADIUS_M)
        pad = _PAD_SHARE * float(distance.mean()) or 1.0
        terms = np.log([spread_m + pad_m, distance + pad])
        log_miss = np.log(np.maximum(miss_m, MIN_RADIUS_M))

        def fitted(a: float, b: float) -> tuple[float, "ErrorModel"]:
            rest = log_miss - a * terms[0] - b * terms[1]
            log_scale = float(np.quantile(rest, COVERAGE))
            pinball = ((rest - log_scale) * (COVERAGE - (rest < log_scale))).sum()
            loss = pinball + _PRIOR_SCANS * math.dist((a, b), _USUAL_POWERS) ** 2
            return loss, cls(math.exp(log_scale), pad_m, a, pad, b)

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
        radius_m[i] = MIN_RADIUS_M if radius < MIN_RADIUS_M else radius
