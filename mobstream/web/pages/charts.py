"""A place's counts over time, against its usual, its seats and the forecast."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, HOUR_MS, MINUTE_MS
from mobstream.occupancy.store import LiveOccupancy, levels_of
from mobstream.occupancy.tables import STEP_MS
from mobstream.report import plots
from mobstream.report.markup import Html
from mobstream.results.parquet import LazyChunk
from mobstream.results.query import RowFilter
from mobstream.results.tables import SCHEMAS
from mobstream.web.pages import occupancy
from mobstream.web.pages.context import PageContext, Row, number
from mobstream.web.view import plain

_MOST_POINTS = 340  # On a line. Set by hand, to keep the page small.


class Chart(NamedTuple):
    """A plot, its legend as pairs of a class and a meaning, and what to say beneath it."""

    plot: Html
    keys: list[tuple[str, str]]
    remarks: list[str]

    @property
    def nbytes(self) -> int:
        """What it costs the view to remember it."""
        return len(self.plot)


def over_time(
    page: PageContext, level: str, place: str | None, span: Window, count: str = "people"
) -> Chart | None:
    """None if nothing was counted. Each instant leads to this page at that time."""
    rows = occupancy.with_people(page, _history(page, level, place, span))
    usual_of = "usual_people" if count == "people" else "usual"
    coming = forecast(page, level, place) if span.end > page.newest else rows[:0]
    coming = coming.filter((pc.field("ts") >= span.start) & (pc.field("ts") < span.end))
    coming = coming.filter(pc.is_valid(coming[usual_of]))
    if not (len(rows) or len(coming)):
        return None
    stretch_ms = (span.end - span.start) / _MOST_POINTS + 1
    past, ahead = _thinned(rows, count, stretch_ms), _thinned(coming, usual_of, stretch_ms)
    points, last = list[tuple[float, float | None, float | None, float | None, plots.Tip]](), 0
    for row in past:
        ts, text = row["ts"], occupancy.in_words(page, row, count)
        # Time that was not counted is a gap, and not a slope.
        if last and ts - last > 2 * stretch_ms + 4 * STEP_MS:
            points.append(((last + ts) / 2, None, None, None, plots.Tip("Not counted")))
        tip, last = plots.Tip(f"{page.when(ts)}: {text}", _href(page, level, place, ts)), ts
        points.append((ts, row[count], row[usual_of], None, tip))
    for row in ahead:
        tip = plots.Tip(f"{page.when(row['ts'])}: {row[usual_of]:,.0f} expected")
        points.append((row["ts"], None, None, row[usual_of], tip))
    *series, tips = zip(*points, strict=True)
    at, counts, usual, expected = np.array(series, float)
    curves = {"area": counts, "usual": usual, "forecast": expected}
    y_values, seats = np.concatenate([counts, usual, expected]), (past or ahead)[-1]["capacity"]
    known = {"usual": "Usual", "forecast": "Forecast"}
    keys = [("c1", count.capitalize())]
    keys += [(style, text) for style, text in known.items() if np.isfinite(curves[style]).any()]
    if count != "people" or (seats or 0) > plots.LIMIT_IN_VIEW * np.nanmax(y_values, initial=1):
        seats = None
    plot = plots.lines(
        f"{count.capitalize()} over time, against the usual",
        plots.times(min(int(at[0]), span.end - 10 * MINUTE_MS), span.end, page.calendar),
        plots.numbers(np.append(y_values, seats or 0), whole=True),
        at,
        curves,
        tips,
        marks=plots.Marks(x=page.moment.ts, y=seats),
    )
    remarks, first_people = [], occupancy.first_people(page)
    if at[0] < first_people:
        remarks.append(f"Before {page.when(first_people)}, only devices were counted.")
    if not page.sees_devices and any(row[count] is None for row in past):
        remarks.append("The line has gaps where a small count is withheld.")
    return Chart(plot, keys + [("limit", f"{number(seats)} seats")] * bool(seats), remarks)


def _href(page: PageContext, level: str, place: str | None, ts: int) -> str:
    if page.request.path == "/alerts":
        return page.href("/place", level=level, name=place or page.settings.site, at=page.at(ts))
    return page.here(at=page.at(ts))


def _thinned(rows: pa.Table, column: str, stretch_ms: float) -> list[Row]:
    """Of each stretch of time its busiest instant, so that no peak is lost."""
    if not len(rows):
        return []
    ts, values = (rows[name].cast(pa.float64()).to_numpy() for name in ("ts", column))
    stretches = np.split(np.arange(len(ts)), np.flatnonzero(np.diff(ts // stretch_ms)) + 1)
    kept = [each[np.nan_to_num(values[each]).argmax()] for each in stretches]
    return list(rows.take(kept).to_pylist())


def forecast(page: PageContext, level: str, place: str | None) -> pa.Table:
    """A place's rows of `forecast`, which covers the day after the newest count."""
    equal_to = {"level": level} | ({"place": place} if place else {})
    slot = page.newest // STEP_MS
    key = ("forecast", level, place, slot, page.request.access, *page.windows[-1:])
    span = Window(slot * STEP_MS, page.newest + DAY_MS + STEP_MS)
    return page.view.remembered(key, lambda: page.table("forecast", span, None, **equal_to))


def _history(page: PageContext, level: str, place: str | None, span: Window) -> pa.Table:
    equal_to = {"level": level} | ({"place": place} if place else {})
    parts = [page.over(span, "occupancy", None, **equal_to)]
    newest = page.view.archive.of(LiveOccupancy).newest() or 0
    start = max([span.start, *(page.span(window).end for window in page.windows[-1:])])
    end = min(span.end, newest + 1)
    values = tuple((key, (value,)) for key, value in equal_to.items())
    row_filter, live = RowFilter("occupancy", values=values), []
    for hour in range(start // HOUR_MS * HOUR_MS, end if start < end else 0, HOUR_MS):
        # Each live minute is read by itself, so only the present hour is read closely.
        if hour + HOUR_MS < newest:
            step_ms = STEP_MS * (2 if level == "site" else 4)
            read = partial(_live, page, row_filter, range(hour, hour + HOUR_MS, step_ms))
            known_as = (row_filter, hour, page.request.access, *page.windows[-1:])
            live.append(page.view.remembered(known_as, read))
        else:
            step_ms = MINUTE_MS if level == "site" else STEP_MS
            live.append(_live(page, row_filter, range(hour, min(end, hour + HOUR_MS), step_ms)))
    rows = pa.concat_tables(parts + [each.filter(pc.field("ts") >= start) for each in live])
    return rows.filter((pc.field("ts") >= span.start) & (pc.field("ts") < span.end))


def _live(page: PageContext, row_filter: RowFilter, instants: range) -> pa.Table:
    view, access = page.view, page.request.access
    parts = [
        view.allowed(LazyChunk.of(ts, part), row_filter, access)
        for ts in instants
        for part in view.archive.of(LiveOccupancy).between(
            ts, ts + 1, levels_of(view.to_read(row_filter, access))
        )
    ]
    return plain("occupancy", pa.concat_tables([SCHEMAS["occupancy"].empty_table(), *parts]))


def by_window(
    page: PageContext, rows: list[Row], column: str, digits: int = 0, limit: float | None = None
) -> Html:
    """A bar for each row, which leads to this page in that row's window."""
    tips = [
        plots.Tip(
            f"{page.window_name(row['window'])}: {number(row[column], digits)}",
            page.here(at=row.get("at") or page.at_in(page.calendar.window_at(row["window"]))),
        )
        for row in rows
    ]
    names = [page.window_name(row["window"], "%b %d") for row in rows]
    values = np.array([row[column] or 0 for row in rows], float if digits else int)
    description = f"{column.replace('_', ' ').capitalize()} in each window"
    return plots.bars(description, names, values, tips, limit)
