"""The page that ranks rooms, floors or buildings by their use over some days."""

from bisect import bisect_left
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, HOUR_MS
from mobstream.web.pages.context import PageContext, Row, Values
from mobstream.web.pages.listing import Column, Listing
from mobstream.web.pages.occupancy import KINDS

DAYS = 7


def values(page: PageContext) -> Values:
    """The most used first: by the share of its seats' time, or else by its people's hours."""
    aps = page.view.inventory().aps
    levels = [
        level for level in ("room", "floor", "building") if any(getattr(a, level) for a in aps)
    ]
    level, period = page.choice("level", levels or ["room"]), page.period(DAYS, closed=True)
    rows = summed(found := utilisation(page, period, level))
    rows.sort(key=lambda row: (-(row["use"] or 0), -(row["person_hours"] or 0)))
    most = max([1e-9, *(row["use"] or 0 for row in rows)])
    rows = [row | {"bar": (row["use"] or 0) / most, "tick": 0, "colour": "c1"} for row in rows]
    seated = any(row["capacity"] for row in rows)
    columns = [
        Column("place", KINDS[level], "place"),
        *[Column("bar", "", "meter", minor=True), Column("use", "Use", "percent")] * seated,
        *[Column("capacity", "Seats")] * seated,
        Column("peak_people", "Peak", "count"),
        *[Column("peak_full", "Full at peak", "percent", minor=True)] * seated,
        Column("peak_ts", "Peak was at", "time", minor=True),
        Column("hours_a_day", "Hours a day", digits=1),
        *[Column("hours_over", "Hours over", digits=1, minor=True)] * seated,
        Column("person_hours", "Person-hours", minor=seated),
    ]
    return {
        "template": "rooms.html",
        "levels": levels,
        "level": level,
        "period": period,
        "windows": len(pc.unique(found["window"])),
        "seated": seated,
        "rooms": Listing(page, "use", rows, columns),
    }


def utilisation(page: PageContext, period: Window, level: str) -> pa.Table:
    """A level's rows of `utilisation`, the newest first, each with its `person_hours`.

    Each also has the `hours` of the clock that it stands for.
    """
    parts, starts = [], [window.start for window in page.windows]
    for span in chain([Window(0, 0)], page.closed_in(period)):
        # Read whole, so that all places share what the view remembers.
        rows = page.table("utilisation", span).filter(pc.field("level") == level)
        person_hours = pc.multiply(rows["mean_people"], (span.end - span.start) / HOUR_MS)
        hours = pa.repeat(_stands_for_ms(page, span, starts) / HOUR_MS, len(rows))
        parts.append(rows.append_column("person_hours", person_hours).append_column("hours", hours))
    return pa.concat_tables(parts)


def _stands_for_ms(page: PageContext, span: Window, starts: list[int]) -> int:
    """A window without events is not stored, so short ones take in the empty hours of their day.

    `starts` are those of all stored windows. Time before the first and after the last is left out.
    """
    if page.calendar.length_ms >= DAY_MS or span.start == span.end:
        return span.end - span.start
    day, n = page.days.window_at(span.start), bisect_left(starts, span.start)
    start = day.start if n and starts[n - 1] < day.start else span.start
    end = min(starts[n + 1], day.end) if n + 1 < len(starts) else span.end
    return end - start


def summed(rows: pa.Table) -> list[Row]:
    """Each place's use over its rows of `utilisation`. A figure that is withheld counts as 0."""
    of_the_peak = [(name, "first") for name in ("level", "capacity", "peak_people", "peak_ts")]
    sums = [(name, "sum") for name in ("hours", "person_hours", "hours_used", "hours_over")]
    by_place = rows.sort_by([("peak_people", "descending")]).group_by("place", use_threads=False)
    totals = by_place.aggregate(of_the_peak + sums)
    names = {f"{name}_{how}": name for name, how in of_the_peak + sums}
    return list(map(_shares, totals.rename_columns(names).to_pylist()))


def _shares(row: Row) -> Row:
    seats, peak, hours = row["capacity"], row["peak_people"], row["hours"]
    if peak is None:  # All of its figures are withheld.
        return row | dict.fromkeys(("use", "peak_full", "hours_a_day"))
    return row | {
        "peak_ts": row["peak_ts"] if peak else None,
        "use": seats and row["person_hours"] / seats / hours,
        "peak_full": seats and peak / seats,
        "hours_a_day": row["hours_used"] / hours * (DAY_MS / HOUR_MS),
    }
