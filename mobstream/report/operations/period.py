"""The dates that a report covers, and those that it is compared with."""

import math
from datetime import date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from mobstream.errors import UserError
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import DAY_MS, SECOND_MS

WEEK = 7
MOST_DAYS = 731  # Two years. Set by hand.
_DAY = timedelta(days=1)


class Period(NamedTuple):
    """Local dates. Both belong to it."""

    first: date
    last: date

    @property
    def days(self) -> int:
        return (self.last - self.first).days + 1

    def before(self, calendar: Calendar) -> "Period":
        """The latest earlier period that is as long, and begins on the same weekday.

        >>> print(Period(date(2025, 1, 13), date(2025, 1, 17)).before(Calendar("UTC", DAY_MS)))
        Mon 6 Jan to Fri 10 Jan 2025
        """
        step = math.lcm(WEEK, days_a_window(calendar))
        shift = timedelta(days=math.ceil(self.days / step) * step)
        return Period(self.first - shift, self.last - shift)

    def parts(self, calendar: Calendar) -> list["Period"]:
        """Its days, or its windows where those are longer."""
        step = days_a_window(calendar)
        firsts = (self.first + timedelta(days=number) for number in range(0, self.days, step))
        return [Period(first, first + timedelta(days=step - 1)) for first in firsts]

    def span(self, calendar: Calendar) -> Window:
        zone = ZoneInfo(calendar.zone)
        edges = (datetime.combine(day, time(), zone) for day in (self.first, self.last + _DAY))
        return Window(*(int(edge.timestamp()) * SECOND_MS for edge in edges))

    def without_year(self) -> str:
        last = day_name(self.last)
        return last if self.days == 1 else f"{day_name(self.first)} to {last}"

    def __str__(self) -> str:
        if self.first.year == self.last.year:
            return f"{self.without_year()} {self.last.year}"
        return " to ".join(f"{day_name(day)} {day.year}" for day in self)


def day_name(day: date) -> str:
    return f"{day:%a} {day.day} {day:%b}"


def days_a_window(calendar: Calendar) -> int:
    """It is 1 for windows shorter than a day."""
    return max(1, calendar.length_ms // DAY_MS)


def parse_date(text: str | None, option: str) -> date | None:
    """Raises a `UserError` that names `option` if the text is no date."""
    if text is None:
        return None
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise UserError(f"{option} takes a date such as 2026-10-05, not {text!r}") from None
    if not 1970 < day.year < 9000:
        raise UserError(f"nothing can be at {text}")
    return day


def chosen(first: date | None, last: date | None, closed: Window, calendar: Calendar) -> Period:
    """The period between two dates, widened to whole windows. `closed` spans the closed windows.

    It ends by default with the last day that has closed, and begins a week before its end.
    """
    if last is None:
        over = calendar.local(closed.end).date() - _DAY
        last = max(over, first or calendar.local(closed.start).date())
    first = first or last - timedelta(days=WEEK - 1)
    if last < first:
        raise UserError(f"--until {last} is before --from {first}")
    start, end = Period(first, last).span(calendar)
    if days_a_window(calendar) > 1:
        first = calendar.local(calendar.window_at(start).start).date()
        last = calendar.local(calendar.window_at(end - 1).end).date() - _DAY
    if (period := Period(first, last)).days > MOST_DAYS:
        raise UserError(f"a report covers up to {MOST_DAYS} days; this range has {period.days:,}")
    return period
