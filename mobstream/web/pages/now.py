"""The first page: what is unusual or wrong, and then the rest of the site."""

from collections import Counter

import pyarrow as pa

from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, HOUR_MS
from mobstream.web.pages import alerts, charts, occupancy
from mobstream.web.pages.context import PageContext, Row, Values
from mobstream.web.pages.listing import ROWS_IN_A_CARD, Column, Listing

_AHEAD_MS = 6 * HOUR_MS  # How far the chart goes beyond the moment.
_ALERTS_A_PAGE, _BUILDINGS_A_PAGE = 5, 15


def values(page: PageContext) -> Values:
    """The site's alerts, occupancy and feeds, now or at the chosen time."""
    places, pressing, ts = occupancy.at_moment(page), alerts.pressing(page), page.moment.ts
    inner = "room" if places["room"] else "floor"
    around = Window(max(ts - DAY_MS, 0), ts + _AHEAD_MS)
    status = page.status
    return {
        "template": "now.html",
        "site": next(iter(places["site"]), None),
        "alerts": alerts.listing(page, "open-alerts", pressing, _ALERTS_A_PAGE),
        "severities": Counter(alert["severity"] for alert in pressing),
        "unusual": _unusual(page, places),
        "dwell_s": _dwell_s(
            places["building" if places["building"] and page.sees_devices else "ap"]
        ),
        "chart": charts.over_time(page, "site", None, around),
        "buildings": occupancy.listing(
            page, "buildings", "building", places["building"], _BUILDINGS_A_PAGE
        ),
        "inner_level": inner,
        "inner": occupancy.listing(page, f"{inner}s", inner, places[inner], ROWS_IN_A_CARD),
        "aps": occupancy.listing(page, "busiest-aps", "ap", places["ap"], ROWS_IN_A_CARD),
        "moves": _moves(page, ts),
        "feeds": _feeds(page),
        "rejects": _rejects(page),
        "rate": sum(feed.get("per_s", 0) for feed in status["feeds"]),
    }


def _unusual(page: PageContext, places: dict[str, list[Row]]) -> Listing:
    """Each event is told once: a place is left out if its building stands out in the same way."""
    buildings = {row["place"]: row["colour"] for row in places["building"] if row["state"]}
    inner = next((places[level] for level in ("room", "floor") if places[level]), places["ap"])
    within = {
        name: ap.building
        for ap in page.view.inventory().aps
        for name in (ap.name, ap.room_name, ap.floor_name)
    }
    rows = [row for row in places["site"] + places["building"] if row["state"]]
    rows += [
        row
        for row in inner
        if row["state"] and buildings.get(within.get(row["place"])) != row["colour"]
    ]
    return occupancy.listing(page, "unusual", "", rows, _BUILDINGS_A_PAGE)


def _dwell_s(places: list[Row]) -> float | None:
    known = [row for row in places if row["people"] and row["dwell_s"] is not None]
    people = sum(row["people"] for row in known)
    return sum(row["people"] * row["dwell_s"] for row in known) / people if known else None


def _moves(page: PageContext, ts: int) -> Listing:
    rows = page.table("flows", Window(max(ts + 1 - HOUR_MS, 0), ts + 1))
    rows = rows.append_column("level", pa.repeat("building", len(rows)))
    columns = [
        Column("origin", "From", "place"),
        Column("target", "To", "place"),
        Column("moves", "People"),
        Column("dwell_s", "Stayed before", "duration", minor=True),
    ]
    rows = rows.sort_by([("moves", "descending")])
    return Listing(page, "moves", rows, columns, per_page=ROWS_IN_A_CARD)


def _feeds(page: PageContext) -> Listing:
    now, running = page.status["taken"], page.status["service"] is not None
    rows = [
        {"per_s": None, **feed, "quiet_s": max(now - feed["arrived"], 0) / 1000}
        for feed in page.status["feeds"]
    ]
    rates = [Column("per_s", "A second", digits=1), Column("quiet_s", "Quiet for", "duration")]
    columns = [
        Column("feed", "Feed", "text"),
        Column("kind", "Kind", "text"),
        Column("events", "Events"),
        *rates * running,
        Column("newest", "Newest event", "time", minor=running),
    ]
    return Listing(page, "feeds", rows, columns, per_page=ROWS_IN_A_CARD)


def _rejects(page: PageContext) -> Listing:
    columns = [Column("feed", "Feed", "text"), Column("reason", "Reason", "text")]
    rows = [
        {"feed": feed, "reason": reason, "count": count}
        for feed, reason, count in sorted(page.status["rejects"], key=lambda row: -row[2])
    ]
    columns.append(Column("count", "Count"))
    return Listing(page, "rejects", rows, columns, per_page=ROWS_IN_A_CARD)
