"""Local days and periodic timers, in whole epoch seconds."""

import datetime as dt
from dataclasses import dataclass
from itertools import count, islice
from zoneinfo import ZoneInfo

import numpy as np

from mobstream.events import Array

MINUTE_S = 60
HOUR_S = 60 * MINUTE_S
# Clocks change at night, so between the middle two hours a second on the wall is a second long.
_ANCHOR_HOURS = (0, 6, 21, 24)


@dataclass(frozen=True)
class LocalDay:
    """A date in a time zone: from `start_s`, inclusive, to `end_s`, exclusive.

    >>> day = LocalDay(dt.date(2025, 3, 30), ZoneInfo("Europe/Berlin"))
    >>> (day.end_s - day.start_s) / HOUR_S
    23.0
    """

    date: dt.date
    zone: ZoneInfo

    @property
    def start_s(self) -> int:
        return self._at(0)

    @property
    def end_s(self) -> int:
        return self._at(24)

    def epoch_s(self, wall_s: Array) -> Array:
        """Times of day as epoch seconds. A clock change stretches the night and keeps the order."""
        anchors_s = [self._at(hour) for hour in _ANCHOR_HOURS]
        return np.asarray(np.interp(wall_s / HOUR_S, _ANCHOR_HOURS, anchors_s), np.int64)

    def _at(self, hour: int) -> int:
        midnight = dt.datetime.combine(self.date, dt.time(), self.zone)
        return int((midnight + dt.timedelta(hours=hour)).timestamp())


def local_days(start: dt.date, days: int, timezone: str) -> list[LocalDay]:
    """Consecutive days. A date that the zone skipped in crossing the date line is not one."""
    zone = ZoneInfo(timezone)
    every = (LocalDay(start + dt.timedelta(days=offset), zone) for offset in count())
    return list(islice((day for day in every if day.end_s > day.start_s), days))


def ticks(start_s: Array, end_s: Array, phase_s: Array, interval_s: int) -> tuple[Array, Array]:
    """Each time `phase_s + k * interval_s` in each span [start, end): the span, and the time.

    >>> span, ts = ticks(np.array([0, 25]), np.array([20, 40]), np.array([0, 3]), 10)
    >>> span.tolist(), ts.tolist()
    ([0, 0, 1], [0, 10, 33])
    """
    first_s = start_s + (phase_s - start_s) % interval_s
    counts = np.maximum(0, -((first_s - end_s) // interval_s))
    span = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    ts = np.arange(0, len(span) * interval_s, interval_s, dtype=np.int64)
    ts += np.repeat(first_s - (np.cumsum(counts) - counts) * interval_s, counts)
    return span, ts
