"""A period's figures, day by day, exactly as aggregate readers get them.

Nothing else in this report reads a table. An exact count beside the API's would give away the few
people that the API leaves out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.errors import UserError
from mobstream.journal.config import ConfigSnapshot
from mobstream.journal.records import FOR_EVER
from mobstream.model.alert import SITE, Alert
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import Array
from mobstream.occupancy.suppression import Suppression
from mobstream.report.operations.period import Period
from mobstream.results.archive import Archive
from mobstream.results.query import RowFilter, milliseconds, read_table
from mobstream.results.store import StoredWindow
from mobstream.settings.declarations import Settings

HOURS = 24
_SHORTFALL = 1 / 12  # Of a day. As for a partial day in docs/methods/alerts.md.
_LOOK_BACK = timedelta(days=28)  # For the usual coverage. Set by hand.
_MOST_HOURLY_DAYS = 14  # With more, hours cannot be told apart in a chart.


class Use(NamedTuple):
    """How a place was used over some time."""

    seats: int | None
    """Those that it had at its peak."""
    peak: int | None
    """None if it is withheld."""
    peak_ts: int | None
    hours_used: float
    hours_over: float

    def then(self, later: "Use") -> "Use":
        """Over both times. The peak is the first of its height."""
        top = self if self.peak and self.peak >= (later.peak or 0) else later
        used, over = self.hours_used + later.hours_used, self.hours_over + later.hours_over
        return Use(top.seats, top.peak, top.peak_ts, used, over)


Uses = dict[tuple[str, str], Use]
"""By level and place."""


@dataclass
class Day:
    """A local day, or a window where those are longer."""

    dates: Period
    span: Window
    kind: str
    """In the site's calendar, such as `term`."""
    closed: bool
    coverage: float
    poor: bool
    """Its coverage is well below that of like days."""
    expired: bool = False
    """Retention has taken its AP findings, its alerts and its hourly counts."""
    uses: Uses = field(default_factory=dict)
    faults: set[tuple[str, str]] = field(default_factory=set)
    """Each is an AP and a finding."""
    hourly: Array | None = None
    """The site's most people in each hour of the local clock. A withheld count is 0."""

    @property
    def sound(self) -> bool:
        """Whether its counts can be compared with another day's."""
        return bool(self.uses) and self.closed and not self.poor


class Reader:
    """Reads one site. Raises `UserError` if no window has closed."""

    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive, self._windows = archive, archive.store.windows()
        if not self._windows:
            raise UserError(
                "no window has closed yet; replay some events, or let `mobstream run` pass the end"
                " of a window"
            )
        self.closed = Window(self._windows[0].start, self._windows[-1].manifest["end"])
        self.calendar = Calendar(settings.zone, settings.window_ms)
        self.config = ConfigSnapshot.at(archive.journal, FOR_EVER, ("settings", "inventory"))
        self._starts = np.array([window.start for window in self._windows])
        self._suppression = Suppression(settings.min_count, archive)

    def days(self, period: Period) -> list[Day]:
        """Every day of the period, with data or not."""
        usual, parts = self._usual_coverage(period), period.parts(self.calendar)
        hourly = len(parts) == period.days <= _MOST_HOURLY_DAYS
        days = []
        for dates in parts:
            span, coverage = dates.span(self.calendar), self._coverage(dates)
            kind = self.config.periods.kind(dates.first.toordinal())
            poor = coverage < usual[_is_weekend(dates)] - _SHORTFALL
            days.append(day := Day(dates, span, kind, span.end <= self.closed.end, coverage, poor))
            for window in self._within(span):
                day.expired |= not window.expiring_files()
                self._add_uses(day, window)
                self._add_faults(day, window)
                if hourly:
                    self._add_hours(day, window)
        return days

    def alerts(self, until: int) -> list[Alert]:
        """Those about the site that were raised before that time."""
        wanted = RowFilter("alerts", Window(0, until), values=(("about", (SITE,)),))
        columns = ("ts", "kind", "subject", "severity", "reason", "about", "end", "score")
        return [
            Alert(*first)._replace(score=score)
            for rows in read_table(self._archive, wanted, self.calendar)
            for *first, score in _cells(rows, *columns)
        ]

    def _within(self, span: Window) -> list[StoredWindow]:
        return self._windows[slice(*self._starts.searchsorted(span).tolist())]

    def _coverage(self, dates: Period) -> float:
        """A window that had no event was never stored, and counts as silent."""
        span = dates.span(self.calendar)
        rows = (window.manifest for window in self._within(span))
        heard_ms: float = sum((row["coverage"] or 0) * (row["end"] - row["window"]) for row in rows)
        return heard_ms / max(span.end - span.start, 1)

    def _usual_coverage(self, period: Period) -> dict[bool, float]:
        """For weekends and other days. A site that is silent every night has no poor days."""
        step = period.parts(self.calendar)[0].days
        first = period.first - timedelta(days=_LOOK_BACK.days // step * step)
        found: dict[bool, list[float]] = {False: [], True: []}
        for dates in Period(first, period.last).parts(self.calendar):
            if self._within(dates.span(self.calendar)):
                found[_is_weekend(dates)].append(self._coverage(dates))
        return {weekend: median(shares or [0]) for weekend, shares in found.items()}

    def _shown(self, window: StoredWindow, name: str) -> Iterator[pa.Table]:
        return (self._suppression.table(name, chunk.read(None)) for chunk in window.chunks(name))

    def _add_uses(self, day: Day, window: StoredWindow) -> None:
        figures = ("capacity", "peak_people", "peak_ts", "hours_used", "hours_over")
        for rows in self._shown(window, "utilisation"):
            for level, place, seats, peak, ts, used, over in _cells(
                rows, "level", "place", *figures
            ):
                use = Use(seats, peak, ts, used or 0.0, over or 0.0)
                # The site is one place, even if it is renamed.
                key = level, "" if level == "site" else place
                day.uses[key] = day.uses[key].then(use) if key in day.uses else use

    def _add_faults(self, day: Day, window: StoredWindow) -> None:
        for rows in self._shown(window, "aps"):
            day.faults.update(_cells(rows.filter(pc.is_valid(rows["finding"])), "ap", "finding"))

    def _add_hours(self, day: Day, window: StoredWindow) -> None:
        columns = ["ts", "level", "place", "devices", "people", "dwell_s"]
        if not (parts := list(window.parts("occupancy", columns))):
            return
        site = RowFilter("occupancy", values=(("level", ("site",)),))
        rows = self._suppression.occupancy(pa.concat_tables(parts), site.passing)
        hours = [self.calendar.local(ts).hour for ts in milliseconds(rows["ts"]).tolist()]
        if day.hourly is None:
            day.hourly = np.full(HOURS, np.nan)
        np.fmax.at(day.hourly, hours, rows["people"].fill_null(0).to_numpy())


def _is_weekend(dates: Period) -> bool:
    return dates.days == 1 and dates.first.weekday() >= 5


def _cells(rows: pa.Table, *names: str) -> Iterator[Any]:
    """A tuple for each row, with times as epoch milliseconds."""

    def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(column.type):
            return column.cast(pa.string())
        return column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column

    return zip(*(plain(rows[name]).to_pylist() for name in names), strict=True)
