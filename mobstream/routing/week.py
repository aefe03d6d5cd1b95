"""Hours of the day, and how much a past day says about a coming one.

Days are ordinals, as `date.toordinal` gives.
"""

import numpy as np

from mobstream.events import MINUTE_MS, Array

HOUR_MS = 60 * MINUTE_MS
ALL_DAY = (1 << 24) - 1
HALF_LIFE_DAYS = 7
_SAME_WEEKDAY, _OTHER_KIND = 1.5, 0.5


def likeness(past: Array, coming: int) -> Array:
    """The same weekday counts for more, and a weekend for less towards a working day, or back.

    >>> likeness(np.array([1, 2, 6]), coming=8).tolist()  # Day 1 is a Monday.
    [1.5, 1.0, 0.5]
    """
    weekday, target = (past - 1) % 7, (coming - 1) % 7
    same_kind = (weekday > 4) == (target > 4)
    return np.select([weekday == target, same_kind], [_SAME_WEEKDAY, 1.0], _OTHER_KIND)


def recency(count: int, half_life: float = HALF_LIFE_DAYS) -> Array:
    """Weights for that many days, the newest first. Days without data do not age the others."""
    return np.asarray(0.5 ** (np.arange(count) / half_life))


def hours_of(start_ms: Array, end_ms: Array) -> Array:
    """A bit for each hour of the day that each span touches. Times count from a midnight.

    >>> bin(hours_of(np.array([23 * HOUR_MS]), np.array([26 * HOUR_MS]))[0])
    '0b100000000000000000000011'
    """
    first = start_ms // HOUR_MS
    count = ((end_ms - 1) // HOUR_MS - first + 1).clip(1, 24).astype(np.int64)
    bits = ((1 << count) - 1) << first % 24
    return np.asarray((bits | bits >> 24) & ALL_DAY, np.uint32)
