"""The list of devices, and one device's history."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from mobstream.alerts.watch import Watches
from mobstream.model.calendar import Window
from mobstream.model.events import HOUR_MS
from mobstream.model.ids import mac_address
from mobstream.results.query import Device
from mobstream.web.pages import alerts, charts, whereabouts
from mobstream.web.pages.context import PageContext, Row, Values
from mobstream.web.pages.listing import ROWS_IN_A_CARD, Column, Listing
from mobstream.web.requests import HttpError, need_devices

_DAYS = 28
SCORES = (
    Column("mobility", "Mobility", digits=2),
    Column("importance", "Importance", digits=2),
    Column("degree", "Peers", minor=True),
    Column("bridging", "Bridging", digits=2, minor=True),
    Column("distance_m", "Distance, m", minor=True),
    Column("places", "Places", minor=True),
)
_FROM_AND_TO = (Column("start", "From", "clock"), Column("end", "To", "end"))


def values(page: PageContext) -> Values:
    """The `device` asked for, or all. Raises `HttpError` if it has never been seen."""
    need_devices(page.request.access, "this page")
    if "device" not in page.asked:
        return _everyone(page)
    device, period = page.view.device(typed := page.asked["device"].strip()), page.period(_DAYS)
    days, ts = _today(page, device), page.moment.ts
    scores = page.over(period, "nodes", device).to_pylist()
    if not (days and page.moment.chosen) and (page.windows or page.moment.chosen):
        days.append(_closed_day(page, device, scores))
    found = alerts.in_period(page, period, device)
    day = page.days.window_at(ts)
    positions = page.rows(
        "positions", Window(day.start, ts + 1 if page.moment.chosen else day.end), device
    )
    watched = page.view.archive.of(Watches).waiting().keys() & set(device.labels)
    seen = [
        *scores,
        *(each["node"] for each in days if each["node"]),
        *positions,
        *(each["first_stay"] for each in days if each["first_stay"]),
    ]
    known = seen or found or watched or (seen := page.rows("nodes", device=device))
    if not (known or whereabouts.has_open_events(page, device)):
        raise HttpError(404, _unknown(typed))
    hour = Window(ts - HOUR_MS, ts + 1)
    by_start = {row["window"]: row for row in scores}
    bars = [
        by_start.get(window.start, {"window": window.start, "mobility": None, "importance": None})
        for window in page.windows
        if period.start <= window.start < period.end
    ]
    return {
        "template": "device.html",
        "name": seen[-1]["device"] if seen else device.labels[-1],
        "watched": bool(watched),
        "period": period,
        "days": days,
        "last_seen": next((row["window"] for row in reversed(seen) if "window" in row), None),
        "bars": {
            s: charts.by_window(page, bars, s, 2) for s in ("mobility", "importance") if scores
        },
        "hour": hour,
        "reports": report_listing(page, whereabouts.reports(page, device, hour)[::-1]),
        "positions": position_listing(page, positions[::-1]),
        "alerts": alerts.listing(page, "alerts", found, ROWS_IN_A_CARD),
    }


def _unknown(typed: str) -> str:
    digits = re.sub(r"[\W_]", "", typed)
    if not mac_address(typed) and digits != typed and re.fullmatch(r"[\da-fA-FoOlI]{8,14}", digits):
        return f"“{typed}” is no MAC address, which has twelve digits from 0 to 9 and a to f"
    return f"no device called “{typed}” has been seen in the results that are kept"


def _everyone(page: PageContext) -> Values:
    window = page.last_closed
    nodes = page.table("nodes", page.span(window) if window else Window(0, 0))
    # Equipment and passers-by would otherwise lead.
    others = pc.not_equal(nodes["role"], "personal")
    order = [("others", "ascending"), ("importance", "descending")]
    rows = nodes.take(
        pc.sort_indices(pa.table([others, nodes["importance"]], [*dict(order)]), order)
    )
    columns = [Column("device", "Device", "device"), Column("role", "Role", "text", minor=True)]
    return {"template": "devices.html", "devices": Listing(page, "all", rows, [*columns, *SCORES])}


def _today(page: PageContext, device: Device) -> list[Values]:
    """The window that is still open, unless the chosen time lies in another."""
    (ts, chosen), status = page.moment, page.status
    latest_event = max((feed["newest"] for feed in status["feeds"]), default=0)
    newest = max(page.newest, min(latest_event, status["taken"]))
    span = page.calendar.window_at(ts if chosen else newest)
    if span.start > newest or (page.windows and span.start <= page.windows[-1].start):
        return []
    so_far = Window(span.start, min(span.end, newest + 1))
    return [_day(page, "today", span, *whereabouts.in_open_window(page, device, so_far))]


def _closed_day(page: PageContext, device: Device, scores: list[Row]) -> Values:
    """The window of the chosen time, or else the last that has the device."""
    ts, chosen = page.moment
    if not chosen:
        ts = scores[-1]["window"] if scores else page.windows[-1].start
    span = page.calendar.window_at(ts)
    day = _day(page, "", span, *whereabouts.in_closed_window(page, device, span))
    groups = (row["group"] for row in page.rows("groups", span, device))
    node = next(iter(page.rows("nodes", span, device)), None)
    return day | {"node": node, "group": next(groups, None)}


def _day(page: PageContext, prefix: str, span: Window, stays: list[Row], met: list[Row]) -> Values:
    for stay in stays:
        stay["seconds"] = (stay["end"] - stay["start"]) / 1000
    prefix += "-" * bool(prefix)
    stay_columns = [
        Column("ap", "AP", "place"),
        *_FROM_AND_TO,
        Column("seconds", "For", "duration"),
    ]
    stay_columns.append(Column("ended_by", "Ended by", "text", minor=True))
    contact_columns = [
        Column("device", "Device", "device"),
        Column("seconds", "Together", "duration"),
        Column("ap", "Mostly at", "place"),
        *(column._replace(minor=True) for column in _FROM_AND_TO),
    ]
    return {
        "open": bool(prefix),
        "span": span,
        "node": None,
        "first_stay": next(iter(stays), None),
        "timeline": whereabouts.timeline(page, {"": stays}, span) if stays else None,
        "stays": Listing(page, f"{prefix}stays", stays, stay_columns),
        "contacts": Listing(page, f"{prefix}contacts", met, contact_columns, also=["other_aps"]),
    }


def report_listing(page: PageContext, rows: list[Row]) -> Listing:
    """Of what `whereabouts.reports` gives."""
    columns = [Column("ts", "Time", "clock"), Column("ap", "AP", "place")]
    columns.append(Column("event", "Event", "text"))
    return Listing(page, "reports", rows, columns, per_page=ROWS_IN_A_CARD)


def position_listing(page: PageContext, positions: list[Row]) -> Listing:
    """Of rows of `positions`."""
    for row in positions:
        where = [row["building"], row["floor"] and f"floor {row['floor']}"]
        if row["x"] is not None:
            where.append(f"x {row['x']:.0f}, y {row['y']:.0f}")
        elif row["lat"] is not None:
            where.append(f"{row['lat']:.5f}, {row['lon']:.5f}")
        row["where"] = ", ".join(filter(None, where))
    columns = [Column("ts", "Time", "clock"), Column("where", "Where", "text")]
    columns += [Column("source", "From", "text", minor=True), Column("error_m", "Within, m")]
    return Listing(page, "positions", positions, columns, per_page=ROWS_IN_A_CARD)
