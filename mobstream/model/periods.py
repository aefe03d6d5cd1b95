"""The site's own calendar: which days are term, exams, vacation, a holiday, or anything else."""

import csv
import re
from dataclasses import dataclass
from datetime import date
from itertools import islice
from pathlib import Path

from mobstream.errors import UserError
from mobstream.files import as_text, open_input, read_sheet

HOLIDAY = "holiday"
MAX_PERIODS = 10_000  # Set by hand.
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T]00:00(?::00)?)?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})(?:[ T]00:00(?::00)?)?")


@dataclass(frozen=True)
class Periods:
    """Each period is its first and last day, as ordinals, and its kind.

    Where periods overlap the shorter counts, so that a holiday may lie within a term.

    >>> periods = Periods(((1, 90, "term"), (30, 30, "holiday")))
    >>> [periods.kind(day) for day in (29, 30, 90, 91)]
    ['term', 'holiday', 'term', '']
    """

    rows: tuple[tuple[int, int, str], ...] = ()

    def kind(self, day: int) -> str:
        """The kind of a day. It is empty for one in no period."""
        around = [(last - first, kind) for first, last, kind in self.rows if first <= day <= last]
        return min(around, default=(0, ""))[1]

    def known_by(self, day: date) -> bytes:
        """The periods that have begun by then, which are all that the results so far depend on."""
        return repr([row for row in self.rows if row[0] <= day.toordinal()]).encode()


def read_periods(path: Path) -> Periods:
    """Read a CSV of `start`, `end` and `kind`. Both days belong to the period."""
    with open_input(path) as stream:
        sheet = read_sheet(as_text(stream), {"start", "end", "kind"}.issubset)
        if sheet is None:
            raise UserError(f"calendar {path} has no header with the columns start, end and kind")
        try:
            rows = [
                dict(zip(sheet.columns, map(str.strip, row), strict=False))
                for row in islice(sheet.rows, MAX_PERIODS + 1)
            ]
            if len(rows) > MAX_PERIODS:
                raise ValueError(f"it has more than {MAX_PERIODS:,} rows")
            order = _order([row.get(edge, "") for row in rows for edge in ("start", "end")])
            return Periods(tuple(sorted({_period(row, order) for row in rows})))
        except (ValueError, csv.Error) as error:
            raise UserError(f"calendar {path}: {error}") from None


def _order(cells: list[str]) -> bool | None:
    """Whether the file's dates have the day first, if any of them shows it."""
    dates = list(filter(None, map(_YEAR_LAST.fullmatch, cells)))
    day_first = any(found[2] == "." or int(found[1]) > 12 for found in dates)
    month_first = any(int(found[3]) > 12 for found in dates)
    return day_first if day_first != month_first else None


def _period(row: dict[str, str], day_first: bool | None) -> tuple[int, int, str]:
    start = row.get("start", "")
    first, last = (_day(text, day_first) for text in (start, row.get("end") or start))
    if last < first:
        raise ValueError(f"the period from {start} ends before it starts")
    if not (kind := row.get("kind", "").casefold()):
        raise ValueError(f"the period from {start} has no kind")
    return first, last, kind


def _day(text: str, day_first: bool | None) -> int:
    parts: tuple[str, ...] = ()
    if found := _YEAR_FIRST.fullmatch(text):
        parts = found.groups()
    elif found := _YEAR_LAST.fullmatch(text):
        if day_first is None and int(found[1]) != int(found[3]):
            raise ValueError(f"{text} may be day/month or month/day; write it as 2026-10-05")
        parts = found.group(4, 3, 1) if day_first else found.group(4, 1, 3)
    try:
        year, month, day = map(int, parts)
        return date(year, month, day).toordinal()
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a date such as 2026-10-05") from None
