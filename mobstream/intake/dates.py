"""What can only be told from all of a file's times, and not from one of them.

That is whether the day or the month comes first, whether small numbers are a spreadsheet's dates,
and whether a GPS receiver has lost count of its weeks. A file is read on a guess, and read again if
its later rows show that the guess was wrong. Live messages get no guess.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from mobstream.model.events import DAY_MS, MINUTE_MS, Array
from mobstream.model.reasons import KEPT

YEAR_LAST = re.compile(r"(?<![\d:.])(\d\d?)(\. ?|[-/]| (?=\d\d? \d{4}))(\d\d?)\2(\d{4}|\d\d)(?!\d)")
ORDERS = {"day-first": True, "month-first": False}
"""The values of a feed's `date_order`."""
UNDECIDED = "may be day/month or month/day; write it as 2026-10-05"
ROLLED_OVER = KEPT + "fix's date was corrected for a GPS week rollover"

SERIAL_DAYS = 36_526, 73_051  # The years 2000 to 2099, as spreadsheets count days.
ROLLOVER_MS = 1024 * 7 * DAY_MS  # GPS counts weeks in ten bits.
# These are set by hand.
_STRAY_SHARE = 0.1  # Of a spreadsheet's dates: so many other numbers may be among them.
_NEAR_MS = 90 * DAY_MS  # A fix has rolled over if correcting it brings it this near to the newest.
_STALE_YEARS = 5  # A first number this far above a two-digit year may well be the year itself.


class Undecided(Exception):
    """A file's times cannot be read safely. The message completes "the file ..."."""


@dataclass
class Dates:
    """The evidence of one file so far or, without `whole_file`, of one batch of messages."""

    day_first: bool | None = None
    """As stated, or as an earlier reading of the file proved."""
    whole_file: bool = False
    _newest_fix_ms: float = -math.inf
    _oldest_fix_ms: float = math.inf
    _proved: set[bool] = field(default_factory=set)
    _assumed: set[bool] = field(default_factory=set)
    _needs_proof: bool = False
    _short_years: set[tuple[int, int]] = field(default_factory=set)
    """The first and last numbers of the dates whose year has two digits."""
    has_serials: bool = False
    """Whether any time was read as a spreadsheet's count of days."""
    _serials: int = 0
    _numbers: int = 0
    _again: bool = False

    def look_at(self, values: Iterable[object]) -> None:
        """Learn the order of day and month from those of the values that can have only one."""
        starts = {value[:24] for value in values if type(value) is str and not value[:4].isdigit()}
        for date in filter(None, map(YEAR_LAST.search, starts)):
            first, second = int(date[1]), int(date[3])
            if 0 < min(first, second) <= 12 < max(first, second) <= 31:
                self._proved.add(first > 12)
            if len(date[4]) == 2:
                self._short_years.add((first, int(date[4])))

    def day_and_month(self, first: int, mark: str, second: int) -> tuple[int, int]:
        """From the two numbers before a year. A `ValueError` says why that is not known."""
        dotted = "." in mark  # With dots the day comes first, unless the file shows otherwise.
        if self.day_first is not None:
            day_first = self.day_first
        elif first == second or max(first, second) > 12:
            day_first = first > 12
        elif len(self._proved) != 1 and not dotted and not self.whole_file:
            raise ValueError(UNDECIDED)
        else:
            day_first = self._proved != {False}
            self._assumed.add(day_first)
            self._needs_proof |= not dotted
        return (first, second) if day_first else (second, first)

    def serial(self, numbers: Array) -> Array:
        """Mark the times that count days, as a spreadsheet's do. As seconds they are in 1970."""
        serial = (numbers >= SERIAL_DAYS[0]) & (numbers < SERIAL_DAYS[1]) & self.whole_file
        self._serials += int(np.count_nonzero(serial))
        self._numbers += int(np.count_nonzero(numbers > 0))
        if self._are_seconds():
            return np.zeros(len(numbers), bool)
        self.has_serials |= bool(serial.any())
        return np.asarray(serial)

    def _are_seconds(self) -> bool:
        return self._numbers > (1 + _STRAY_SHARE) * self._serials + 1

    def _year_may_be_first(self) -> bool:
        """As in 25-01-06 and 25-01-07, where the last number changes and the first does not."""
        if self.day_first is not None or not self._short_years:
            return False
        firsts, lasts = map(set, zip(*self._short_years, strict=True))
        first, this_year = min(firsts), datetime.now(UTC).year % 100
        years = first > 12 and max(firsts) <= min(first + 1, this_year)
        return years and (len(lasts) > len(firsts) or min(lasts) < first - _STALE_YEARS)

    def unrolled(self, ts: Array, valid: Array, now_ms: int) -> Array:
        """The times of fixes, with 1,024 weeks added to those that are that far behind.

        A file is compared only with itself, since it may really be twenty years old.
        """
        self._newest_fix_ms = max(self._newest_fix_ms, ts.max(where=valid, initial=-math.inf))
        later = ts + ROLLOVER_MS
        rolled = abs(later - self._newest_fix_ms) < _NEAR_MS
        if not self.whole_file:
            rolled |= later > now_ms - _NEAR_MS
        ts = np.where(rolled & (later < now_ms + 5 * MINUTE_MS), later, ts)
        self._oldest_fix_ms = min(self._oldest_fix_ms, ts.min(where=valid, initial=math.inf))
        return ts

    def second_reading(self) -> "Dates | None":
        """At a file's end, what to read it again with, or None if it was read rightly.

        Raises `Undecided` if it cannot be.
        """
        if self.has_serials and self._are_seconds():
            raise Undecided(
                "has times that may be a spreadsheet's dates or seconds from some start;"
                " give them a mapping with time_unit and time_origin"
            )
        if self._year_may_be_first():
            raise Undecided(
                "has dates that may be day/month/year, or else year/month/day,"
                " which needs a mapping with time_format"
            )
        if self._assumed and (len(self._proved) > 1 or (self._needs_proof and not self._proved)):
            shown = "rows of both kinds" if self._proved else "no row that shows which"
            raise Undecided(f"has dates that may be day/month or month/day, and {shown}")
        rolled = abs(self._oldest_fix_ms + ROLLOVER_MS - self._newest_fix_ms) < _NEAR_MS
        rolled &= not self._again
        misread = bool(self._proved and self._assumed - self._proved)
        if not (rolled or misread):
            return None
        day_first = next(iter(self._proved)) if self._proved and self._assumed else self.day_first
        return Dates(day_first, True, self._newest_fix_ms, _again=True)
