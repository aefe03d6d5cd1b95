"""What is usual for each of many series at an hour of the week, learned online with river.

Each hour is learned twice: as that hour of its weekday, and of any working or weekend day. The
second has five times the observations, and stands in until the first has enough of its own.
"""

from datetime import datetime
from typing import NamedTuple

import numpy as np
from river import stats

from mobstream.model.events import Array

_SLOTS = (7 + 2) * 24  # The hours of each weekday, of any working day and of any weekend day.
# The rest are set by hand.
_MEMORY = 8
"""The past weighs as much as this many observations at most, so that a new routine is learned."""
_POOL_WEIGHT = 0.5  # Of the mean of like days, against the square of the weeks seen.
_SUSPECTS_SKIPPED = (1, 3)
"""How many suspect values in a row are passed over: of a weekday, and of like days."""
_LEAST_TO_JUDGE = 10  # A site with fewer usual devices is never unusually quiet.

MOMENTS = np.dtype([("weight", "i1"), ("strikes", "i1"), ("mean", "<f4"), ("sd", "<f4")])
"""Of a slot and a series. It is part of the data format."""


class Expected(NamedTuple):
    """For each series. The mean is NaN where the hour has never been seen."""

    mean: Array
    deviation: Array
    weeks: Array
    """How often this hour of this weekday has been seen."""
    days: Array
    """How often this hour of any like day has been."""


class SeasonalBaseline:
    """`ids` name the series. `moments` has a row of `MOMENTS` a slot, and a column a series."""

    def __init__(self, ids: Array | None = None, moments: Array | None = None) -> None:
        self.ids = np.empty(0, np.int64) if ids is None else ids
        self.moments = np.zeros((_SLOTS, 0), MOMENTS) if moments is None else moments.copy()

    def reindex(self, ids: Array) -> "SeasonalBaseline":
        """The same knowledge, for these series in this order."""
        if np.array_equal(ids, self.ids):
            return self
        _, there, here = np.intersect1d(ids, self.ids, assume_unique=True, return_indices=True)
        other = SeasonalBaseline(ids)
        other.moments = np.zeros((_SLOTS, len(ids)), MOMENTS)
        other.moments[:, there] = self.moments[:, here]
        return other

    def at(self, local: datetime) -> Expected:
        """What is usual in the hour of the week that holds this local time."""
        own, pool = (self.moments[slot] for slot in _slots(local))
        weeks, days = own["weight"].astype(np.float32), pool["weight"]
        pooled = np.where(days > 0, _POOL_WEIGHT / (_POOL_WEIGHT + weeks**2), np.nan)
        mean = own["mean"] + pooled * (pool["mean"] - own["mean"])
        # The pool's spread holds the differences between weekdays, and gives way more slowly.
        variance = own["sd"] ** 2 + (pool["sd"] ** 2 - own["sd"] ** 2) / (1 + weeks**2 / 2)
        return Expected(mean, np.sqrt(variance), weeks, days)

    def busy_hours(self) -> Array:
        """For each series, in how many hours of the week it has been above zero."""
        return np.asarray(np.count_nonzero(self.moments["mean"][: 7 * 24], axis=0))

    def learn(self, local: datetime, values: Array, suspect: Array | bool = False) -> None:
        """Take an hour's value of each series. NaN is left out.

        So is a suspect value, until that hour has been suspect so often that it is the routine.
        """
        known = ~np.isnan(values)
        for slot, skipped in zip(_slots(local), _SUSPECTS_SKIPPED, strict=True):
            moments = self.moments[slot]
            strikes = np.minimum(moments["strikes"] + 1, skipped + 1) * suspect
            moments["strikes"][known] = strikes[known]
            taken = known & ((strikes == 0) | (strikes > skipped))
            steady = (moments["weight"] == 0) | ((moments["mean"] == values) & (moments["sd"] == 0))
            moments["mean"][taken & steady] = values[taken & steady]
            if len(moved := np.flatnonzero(taken & ~steady)):
                before = (moments[name][moved].tolist() for name in ("weight", "mean", "sd"))
                after = map(_updated, *before, values[moved].tolist())
                moments["mean"][moved], moments["sd"][moved] = zip(*after, strict=True)
            moments["weight"] += taken & (moments["weight"] < _MEMORY)


def unusually_quiet(devices: Array, usual: Array) -> Array:
    """Whether a site is so far under its usual count that a holiday or an outage is likely."""
    return np.asarray((devices < usual / 2) & (usual >= _LEAST_TO_JUDGE))


def _slots(local: datetime) -> tuple[int, int]:
    return local.weekday() * 24 + local.hour, (7 + (local.weekday() >= 5)) * 24 + local.hour


def _updated(weight: int, mean: float, sd: float, value: float) -> tuple[float, float]:
    # Two points stand for the past exactly, so the stored form is plain numbers, not a pickle.
    running = stats.Var(ddof=0)
    running.update(mean - sd, weight / 2)
    running.update(mean + sd, weight / 2)
    running.update(value)
    return running.mean.get(), abs(running.get()) ** 0.5
