"""The first page: whether the campus and the service are well."""

from collections import Counter
from collections.abc import Iterator

from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, HOUR_MS
from mobstream.model.units import duration_text
from mobstream.report.markup import Html, joined
from mobstream.web.pages import alerts, crowds
from mobstream.web.pages.context import (
    UNKNOWN,
    PageContext,
    Row,
    card,
    duration,
    heading,
    listing,
    number,
    remark,
    tiles,
)

_ROWS = 8
_NO_BUILDINGS = "No AP has a building. Give the inventory a building column."


def sections(visit: PageContext) -> Iterator[Html]:
    moment = crowds.moment_of(visit)
    places, still_open = crowds.at(visit, moment.ts), alerts.still_open(visit)
    title = f"{visit.calendar.local(moment.ts):%a %Y-%m-%d, %H:%M}"
    yield heading(title, crowds.time_picker(visit, moment))
    yield _tiles(visit, places, still_open)
    day = Window(max(moment.ts - DAY_MS, 0), moment.ts + 1)
    yield card("Devices over 24 hours", crowds.chart(visit, "site", None, day), wide=True)
    if still_open:
        yield card("Open alerts", alerts.listed(visit, still_open, _ROWS, ""), wide=True)
    nothing = _NO_BUILDINGS if places["site"] else crowds.NOBODY
    buildings = crowds.ranking(visit, "Building", places["building"], _ROWS, nothing)
    yield card("Buildings", buildings, crowds.key() if places["building"] else "")
    if places["building"]:
        yield card("Moves between buildings", _flows(visit, moment.ts))
        floors = crowds.ranking(visit, "Floor", places["floor"], _ROWS, "No AP has a floor.")
        yield card("Busiest floors", floors)
    yield card(
        "Busiest APs", crowds.ranking(visit, "AP", places["ap"], _ROWS, crowds.no_aps(places))
    )
    yield card("Feeds", _feeds(visit))
    yield card("Rejects", _rejects(visit))


def _tiles(visit: PageContext, places: dict[str, list[Row]], still_open: list[Row]) -> Html:
    site = next(iter(places["site"]), None)
    # The dwell of many buildings is withheld, and a mean of the others would mislead.
    where = "building" if places["building"] and visit.sees_devices else "ap"
    known = [row for row in places[where] if row["devices"] and row["dwell_s"] is not None]
    present = sum(row["devices"] for row in known)
    dwell_s = sum(row["devices"] * row["dwell_s"] for row in known) / present if known else None
    vitals, service = visit.vitals, visit.vitals["service"]
    events = sum(feed["events"] for feed in vitals["feeds"])
    rejects = sum(count for *_, count in vitals["rejects"])
    usual = "The usual is not yet known" + ", or is withheld" * (not visit.sees_devices)
    if site and site["usual"] is not None:
        usual = f"Usually {site['usual']:,.0f} ({crowds.against_usual(site)})".removesuffix(
            f" ({UNKNOWN})"
        )
    severities = Counter(alert["severity"] for alert in still_open)
    rate = sum(feed.get("per_s", 0) for feed in vitals["feeds"])
    return tiles(
        ("Devices", crowds.present(visit, site) if site else UNKNOWN, usual),
        ("Dwell", duration(dwell_s), "Mean, at an AP" if where == "ap" else "Mean, in a building"),
        (
            "Open alerts",
            f"{len(still_open):,}",
            ", ".join(f"{n:,} {severity}" for severity, n in sorted(severities.items())) or "None",
        ),
        (
            "Events a second",
            number(rate, int(rate < 100)) if service else UNKNOWN,
            f"{events:,} in all",
        ),
        (
            "Lag",
            duration_text(service["lag_s"]) if service else UNKNOWN,
            f"Windows to close: {vitals['windows_to_close']:,}",
        ),
        ("Rejects", f"{rejects:,}", f"{rejects / max(events + rejects, 1):.2%} of all that came"),
    )


def _flows(visit: PageContext, ts: int) -> Html:
    rows = visit.rows("flows", Window(max(ts + 1 - HOUR_MS, 0), ts + 1))
    rows.sort(key=lambda row: -row["moves"])
    cells = [
        [
            joined(visit.place_link("building", row["origin"]), " → ", row["target"]),
            f"{row['moves']:,}",
            duration(row["dwell_s"]),
        ]
        for row in rows[:_ROWS]
    ]
    least = "" if visit.sees_devices else " to show"
    header = ["In this hour", "Moves", "Stayed before"]
    return listing(header, cells, f"No moves{least} in this hour.", words=[0], of=len(rows))


def _feeds(visit: PageContext) -> Html:
    now, running = visit.vitals["taken"], visit.vitals["service"] is not None
    cells = [
        [
            f"{feed['feed']}: {feed['kind']}",
            f"{feed['events']:,}",
            number(feed.get("per_s"), 1),
            f"{duration_text(max(now - feed['arrived'], 0) / 1000)} ago" if running else UNKNOWN,
            visit.when(feed["newest"]),
        ]
        for feed in visit.vitals["feeds"]
    ]
    waiting = (
        f"No event has come. Publish to mobstream/{visit.settings.site}/in/, or set up a feed."
        " “mobstream check” shows what a feed would give."
    )
    return listing(["Feed", "Events", "A second", "Last heard", "Newest event"], cells, waiting)


def _rejects(visit: PageContext) -> Html:
    rows = sorted(visit.vitals["rejects"], key=lambda row: -row[2])
    cells = [[feed, reason, f"{count:,}"] for feed, reason, count in rows[:_ROWS]]
    header = ["Feed", "Reason", "Count"]
    shown = listing(header, cells, "Nothing has been rejected.", words=[1], of=len(rows))
    return joined(shown, *[remark("Counted since the data directory was made.")] * bool(rows))
