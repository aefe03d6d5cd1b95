"""The calendar of windows. A window holds its start and not its end."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from mobstream.errors import UserError
from mobstream.model.events import DAY_MS, MINUTE_MS, SECOND_MS, Array, EventRows, ends

EPOCH_DAY = date(1970, 1, 1).toordinal()
_MAX_REACH = 120
"""The most windows that one event touches through its reach."""
_DATE_LENGTH = len("2026-10-05")


def repeated_or_skipped(moment: datetime) -> bool:
    """Whether a change of its zone's clocks makes the time occur twice, or never."""
    return moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset()


def parse_time(text: str, zone: str, option: str) -> datetime:
    """A user's ISO 8601 time, or the start of a date. Without an offset it is in `zone`.

    Raises `ValueError` if it is neither. A local time that daylight saving repeats or skips is
    refused, as it is in an event, with a `UserError` that names `option`.
    """
    moment = datetime.fromisoformat(text)
    moment = moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone))
    if len(text) > _DATE_LENGTH and repeated_or_skipped(moment):
        one, other = (moment.replace(fold=fold).isoformat() for fold in (0, 1))
        raise UserError(
            f"{option} is in an hour that daylight saving repeats or skips; give {one} or {other}"
        )
    return moment


class Window(NamedTuple):
    """A span of epoch milliseconds that includes `start` and excludes `end`."""

    start: int
    end: int


@dataclass(frozen=True)
class Calendar:
    """Windows that follow the local clock, so a day has 23 to 25 hours.

    Windows of several days start on a Monday when the length is a whole number of weeks.

    >>> calendar = Calendar("Europe/Berlin", DAY_MS)
    >>> [calendar.iso(edge) for edge in calendar.window_at(1743336000000)]
    ['2025-03-30T00:00:00+01:00', '2025-03-31T00:00:00+02:00']
    """

    zone: str
    length_ms: int

    def local(self, ts: int) -> datetime:
        """Epoch milliseconds as a time in the calendar's zone."""
        return datetime.fromtimestamp(ts / SECOND_MS, ZoneInfo(self.zone))

    def iso(self, ts: int) -> str:
        """Epoch milliseconds as ISO 8601 local time, with its offset."""
        return self.local(ts).isoformat()

    def parse_span(self, text: str, option: str) -> Window:
        """The local day of a date that a user gives, or the second of a time.

        Raises a `UserError` that names `option` if the text is neither.
        """
        try:
            first = parse_time(text, self.zone, option)
        except ValueError:
            like = "a date or a time such as 2026-10-05T18:00"
            raise UserError(f"{option} takes {like}, not {text!r}") from None
        if not 1970 < first.year < 9000:
            raise UserError(f"nothing can be at {text}")
        length = timedelta(days=1) if len(text) <= _DATE_LENGTH else timedelta(seconds=1)
        return Window(*(int(edge.timestamp()) * SECOND_MS for edge in (first, first + length)))

    def window_at(self, ts: int) -> Window:
        """The window that holds `ts`, in epoch milliseconds. An edge belongs to the later one."""
        edges = self._edges_around(ts)
        index = int(edges.searchsorted(ts, "right"))
        return Window(int(edges[index - 1]), int(edges[index]))

    def touched(self, rows: EventRows, reach_ms: int = 0) -> Iterator[Window]:
        """The windows in which one of the events starts, or is stated to last.

        Windows shorter than a day may lie wholly between two events of one stay, so they are
        also touched within `reach_ms` after an event.
        """
        reach_ms = min(reach_ms, _MAX_REACH * self.length_ms) if self.length_ms < DAY_MS else 0
        firsts = rows["ts"]
        lasts = np.maximum(firsts + max(reach_ms - 1, 0), ends(rows) - 1)
        earliest, latest = self.window_at(int(firsts.min())), int(lasts.max())
        if latest < earliest.end:
            yield earliest
            return
        days = [self._edges_around(earliest.start)]
        while days[-1][-1] <= latest:
            days.append(self._edges_around(int(days[-1][-1]))[1:])
        edges = np.concatenate(days)
        opened = np.bincount(edges.searchsorted(firsts, "right") - 1, minlength=len(edges))
        over = np.bincount(edges.searchsorted(lasts, "right"), minlength=len(edges))
        for index in np.flatnonzero(np.cumsum(opened - over)):
            yield Window(int(edges[index]), int(edges[index + 1]))

    def _edges_around(self, ts: int) -> Array:
        days = max(1, self.length_ms // DAY_MS)
        ordinal = self.local(ts).toordinal()
        first = date.fromordinal(ordinal - (ordinal - 1) % days)
        edges = _edges(self, first)
        # Where clocks go back across midnight, the old date returns after the new day has begun.
        return edges if ts < edges[-1] else _edges(self, first + timedelta(days))


@lru_cache(64)
def _edges(calendar: Calendar, day: date) -> Array:
    """Window boundaries from a local midnight up to and including the one that ends a window."""
    midnight = datetime.combine(day, time(), ZoneInfo(calendar.zone))

    def on_the_clock(offset_ms: int) -> int:
        return round((midnight + timedelta(milliseconds=offset_ms)).timestamp() * SECOND_MS)

    length, span = calendar.length_ms, max(calendar.length_ms, DAY_MS)
    if length <= 60 * MINUTE_MS:
        # Short windows keep their length; the repeated hour gets windows of its own.
        return np.append(np.arange(on_the_clock(0), on_the_clock(span), length), on_the_clock(span))
    return np.unique([on_the_clock(offset) for offset in range(0, span + 1, length)])
