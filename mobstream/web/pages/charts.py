"""A place's counts over time, against its usual, its seats and the forecast."""

from collections.abc import Iterable
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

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
from mobstream.results.query import RowFilter, milliseconds
from mobstream.results.store import StoredWindow
from mobstream.results.tables import SCHEMAS
from mobstream.web.pages import occupancy
from mobstream.web.pages.context import PageContext, Row, number
from mobstream.web.view import plain

# Both are set by hand.
_MOST_POINTS = 340  # On a line.
_MOST_APS_IN_DETAIL = 300
_NO_COUNTS, _NO_FORECAST = (plain(n, SCHEMAS[n].empty_table()) for n in ("occupancy", "forecast"))


class Chart(NamedTuple):
    """A plot, its legend as pairs of a class and a meaning, and what to say beneath it."""

    plot: Html
    keys: list[tuple[str, str]]
    remarks: list[str]
    peak: Row | None = None
    """The row of `occupancy` with the highest count that is drawn."""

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
    coming = forecast(page, level, place, span.end) if span.end > page.newest else rows[:0]
    coming = coming.filter((pc.field("ts") >= span.start) & pc.field(usual_of).is_valid())
    if not (len(rows) or len(coming)):
        return None
    stretch_ms = (span.end - span.start) / _MOST_POINTS + 1
    past, ahead = _thinned(rows, count, stretch_ms), _thinned(coming, usual_of, stretch_ms)
    points, last = list[tuple[float, float | None, float | None, float | None, plots.Tip]](), 0
    for row in past:
        ts, text = row["ts"], occupancy.in_words(page, row, count)
        # Time that was not counted is a gap, and not a slope.
        if last and ts - last > 2 * stretch_ms + 3 * _step_ms(page, span):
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
    peak = max((row for row in past if row[count]), key=itemgetter(count), default=None)
    return Chart(plot, keys + [("limit", f"{number(seats)} seats")] * bool(seats), remarks, peak)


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


def forecast(page: PageContext, level: str, place: str | None, end: int) -> pa.Table:
    """A place's rows of `forecast` up to `end`. It covers the day after the newest count."""
    span, found = Window(page.newest // STEP_MS * STEP_MS, end // STEP_MS * STEP_MS), _NO_FORECAST
    key = ("forecast", level, place, span, page.request.access, *page.windows[-1:])
    for _ in page.in_time([span]):
        found = page.view.remembered(
            key, partial(page.table, "forecast", span, **_of(level, place))
        )
    return found


def _of(level: str, place: str | None) -> dict[str, Any]:
    return {"level": level} | ({"place": place} if place else {})


def _history(page: PageContext, level: str, place: str | None, span: Window) -> pa.Table:
    """The live counts hour by hour, and then the closed windows, as far back as time allows."""
    view, access, parts = page.view, page.request.access, [_NO_COUNTS]
    wanted = RowFilter("occupancy", values=tuple((k, (v,)) for k, v in _of(level, place).items()))
    live, latest = view.archive.of(LiveOccupancy), page.windows[-1:]
    start = max([span.start, *(page.span(window).end for window in latest)])
    end = min(span.end, (live.newest() or 0) + 1)
    step_ms = _step_ms(page, span)

    def of_hour(first: int, every_ms: int) -> pa.Table:
        levels = levels_of(view.to_read(wanted, access))
        found = live.between(first, min(first + HOUR_MS, end), levels, every_ms)
        return _allowed(page, wanted, found)

    hours = range(start // HOUR_MS * HOUR_MS, end if start < end else 0, HOUR_MS)
    for hour in page.in_time(reversed(hours)):
        if hour + HOUR_MS >= end:
            rows = of_hour(hour, MINUTE_MS if step_ms == STEP_MS else STEP_MS)
        else:
            read = partial(of_hour, hour, step_ms)
            rows = view.remembered((wanted, hour, step_ms, access, *latest), read)
        parts.append(rows.filter(pc.field("ts") >= start))
    for closed in page.closed_in(span):
        if step_ms == STEP_MS:
            parts.append(page.table("occupancy", closed, **_of(level, place)))
        elif window := view.archive.store.at(closed.start):
            key = (wanted, window, window.folder.stat().st_mtime_ns, step_ms)
            parts.append(view.remembered(key, partial(_sampled, page, wanted, window, step_ms)))
    rows = pa.concat_tables(reversed(parts))
    return rows.filter((pc.field("ts") >= span.start) & (pc.field("ts") < span.end))


def _step_ms(page: PageContext, span: Window) -> int:
    """Withholding small counts takes all places, so on a large site fewer instants are drawn."""
    if page.sees_devices or len(page.view.inventory().aps) <= _MOST_APS_IN_DETAIL:
        return STEP_MS
    return (3 if span.end - span.start <= 2 * DAY_MS else 6) * STEP_MS


def _sampled(page: PageContext, wanted: RowFilter, window: StoredWindow, step_ms: int) -> pa.Table:
    parts = (p.filter(milliseconds(p["ts"]) % step_ms == 0) for p in window.parts("occupancy"))
    return _allowed(page, wanted, [pa.concat_tables([SCHEMAS["occupancy"].empty_table(), *parts])])


def _allowed(page: PageContext, wanted: RowFilter, parts: Iterable[pa.Table]) -> pa.Table:
    """Each part must hold whole instants."""
    shown = (page.view.allowed(LazyChunk.of(0, p), wanted, page.request.access) for p in parts)
    return pa.concat_tables([_NO_COUNTS, *(plain("occupancy", part) for part in shown)])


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
    names = [page.window_label(row["window"], "%b %d") for row in rows]
    values = np.array([row[column] or 0 for row in rows], float if digits else int)
    description = f"{column.replace('_', ' ').capitalize()} in each window"
    return plots.bars(description, names, values, tips, limit)
