"""The page that ranks rooms, floors or buildings by their use over some days."""

from collections import defaultdict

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
    by_place = defaultdict(list)
    for row in (found := utilisation(page, period, level)):
        by_place[row["place"]].append(row)
    rows = list(map(summed, by_place.values()))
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
        "windows": len({row["window"] for row in found}),
        "seated": seated,
        "rooms": Listing(page, "use", rows, columns),
    }


def utilisation(
    page: PageContext, period: Window, level: str, name: str | None = None
) -> list[Row]:
    """A level's rows of `utilisation`, or one place's, each with the `hours` of its window."""
    rows = []
    for span in page.closed_in(period):
        # Read whole, so that all places share what the view remembers.
        table = page.table("utilisation", span).filter(pc.field("level") == level)
        table = table if name is None else table.filter(pc.field("place") == name)
        rows += [row | {"hours": (span.end - span.start) / HOUR_MS} for row in table.to_pylist()]
    return rows


def summed(rows: list[Row]) -> Row:
    """One place's use over its rows of `utilisation`, which come newest first."""
    hours, seats = sum(row["hours"] for row in rows), rows[0]["capacity"]
    peak = max(rows, key=lambda row: -1 if row["peak_people"] is None else row["peak_people"])
    found = {name: peak[name] for name in ("level", "place", "peak_people", "peak_ts")}
    found |= {"capacity": seats, "peak_ts": peak["peak_ts"] if peak["peak_people"] else None}
    if peak["peak_people"] is None:  # All of its figures are withheld.
        figures = ("use", "peak_full", "hours_a_day", "hours_over", "person_hours")
        return found | dict.fromkeys(figures)
    person_hours = sum((row["mean_people"] or 0) * row["hours"] for row in rows)
    hours_used = sum(row["hours_used"] or 0 for row in rows)
    return found | {
        "use": seats and person_hours / seats / hours,
        "peak_full": seats and peak["peak_people"] / seats,
        "hours_a_day": hours_used / hours * (DAY_MS / HOUR_MS),
        "hours_over": seats and sum(row["hours_over"] or 0.0 for row in rows),
        "person_hours": person_hours,
    }
