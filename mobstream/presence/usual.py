"""What is usual for each of many series at an hour of the week, learned online with river.

Each hour is learned twice: as that hour of its weekday, and of any working or weekend day. The
second has five times the observations, and stands in until the first has enough of its own.
"""

from datetime import datetime
from typing import NamedTuple

import numpy as np
from river import stats

from mobstream.events import Array

_SLOTS = (7 + 2) * 24
_MEMORY = 8
"""The past weighs as much as this many observations at most, so that a new routine is learned."""
_POOL_WEIGHT = 0.5


class Expected(NamedTuple):
    """For each series. Mean and deviation are NaN where the hour has never been seen."""

    mean: Array
    deviation: Array
    weeks: Array
    """How often this hour of this weekday has been seen."""
    days: Array
    """How often this hour of any like day has been."""


class Usual:
    def __init__(self, ids: Array | None = None, moments: Array | None = None) -> None:
        self.ids = np.empty(0, np.int64) if ids is None else ids
        self.moments = np.zeros((_SLOTS, 0, 3), np.float32) if moments is None else moments.copy()
        """Weight, mean and deviation, for each slot and series."""

    def among(self, ids: Array) -> "Usual":
        """The same knowledge, for these series in this order."""
        _, there, here = np.intersect1d(ids, self.ids, assume_unique=True, return_indices=True)
        moments = np.zeros((_SLOTS, len(ids), 3), np.float32)
        moments[:, there] = self.moments[:, here]
        return Usual(ids, moments)

    def at(self, local: datetime) -> Expected:
        (weeks, own, own_sd), (days, pool, pool_sd) = (self.moments[s].T for s in _slots(local))
        pooled = np.where(days > 0, _POOL_WEIGHT / (_POOL_WEIGHT + weeks**2), np.nan)
        # The pool's spread holds the differences between weekdays, and gives way more slowly.
        variance = own_sd**2 + (pool_sd**2 - own_sd**2) / (1 + weeks**2 / 2)
        return Expected(own + pooled * (pool - own), np.sqrt(variance + 0 * pooled), weeks, days)

    def learn(self, local: datetime, values: Array) -> None:
        """Take an hour's value of each series. NaN is left out."""
        known = np.flatnonzero(~np.isnan(values))
        observed = values[known].tolist()
        for slot in _slots(local) if observed else ():
            before = self.moments[slot, known].T.tolist()
            self.moments[slot, known] = list(map(_updated, *before, observed))


def _slots(local: datetime) -> tuple[int, int]:
    return local.weekday() * 24 + local.hour, (7 + (local.weekday() >= 5)) * 24 + local.hour


def _updated(weight: float, mean: float, sd: float, value: float) -> tuple[float, float, float]:
    if not weight or (value == mean and not sd):
        return min(weight + 1, _MEMORY), value, 0.0
    # Two points stand for the past exactly, so the stored form is plain numbers, not a pickle.
    running = stats.Var(ddof=0)
    running.update(mean - sd, weight / 2)
    running.update(mean + sd, weight / 2)
    running.update(value)
    return min(weight + 1, _MEMORY), running.mean.get(), max(running.get(), 0) ** 0.5
