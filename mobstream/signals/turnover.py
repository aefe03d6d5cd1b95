"""Telling a change in an AP's reception from a change in who sits near it."""

import numpy as np

from mobstream.events import Array
from mobstream.signals.baseline import Baseline
from mobstream.signals.fleet import RSSI

_LEAST_SPREAD_DB = 2.0
_RISE_Z = 8
# Residuals about an AP's own median understate how alike its hours are, and quiet APs, where
# a few clients stay all night, exceed the fleet's figure.
_PERSISTENCE_MARGIN = 6
_LEAST_PERSISTENCE = 0.25


def outlasts_turnover(base: Baseline, source: int, hours: Array, normal: Array, db: float) -> bool:
    """Whether the marked `hours` still depart from the `normal` ones after two allowances.

    Clients stay, so h hours with correlation ρ are worth h / (1 + (h − 1) ρ) independent ones.
    And a normal level that rests on few clients is drawn towards the fleet's, so that a handful
    under the AP do not make the other hours look weak.
    """
    weights = base.weights[source]
    if not weights[normal].any():
        return False
    rho = min(1, max(_LEAST_PERSISTENCE, _PERSISTENCE_MARGIN * base.persistence))
    inside, outside = (
        (1 + (np.count_nonzero(weights[side]) - 1) * rho) / weights[side].sum()
        for side in (hours, normal)
    )
    level_db = base.offsets_db[source] + np.average(
        base.residuals_db[source], weights=weights * normal
    )
    pull = outside / (outside + max(base.offset_spread_db, _LEAST_SPREAD_DB) ** 2)
    size_db = min(abs(db), np.sign(db) * (db + pull * level_db))
    error_db = np.sqrt(inside + outside * (1 - pull))
    limit_db, least_z = (RSSI.rise_db, _RISE_Z) if db > 0 else (RSSI.drop_db, RSSI.least_z)
    return bool(size_db >= max(limit_db, least_z * error_db))
