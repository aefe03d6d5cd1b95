"""The first page: whether the campus and the service are well."""

from collections import Counter
from collections.abc import Iterator

from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, HOUR_MS
from mobstream.model.units import duration_text
from mobstream.report.markup import Html, joined
from mobstream.web.pages import alerts, occupancy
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


def sections(page: PageContext) -> Iterator[Html]:
    """The site's occupancy, alerts and feeds, now or at the time asked for."""
    moment = occupancy.moment_of(page)
    places, still_open = occupancy.at(page, moment.ts), alerts.still_open(page)
    title = f"{page.calendar.local(moment.ts):%a %Y-%m-%d, %H:%M}"
    yield heading(title, occupancy.time_picker(page, moment))
    yield _tiles(page, places, still_open)
    day = Window(max(moment.ts - DAY_MS, 0), moment.ts + 1)
    yield card("People over 24 hours", occupancy.chart(page, "site", None, day), wide=True)
    open_alerts = [card("Open alerts", alerts.listed(page, still_open, _ROWS, ""), wide=True)]
    pressing = any(alert["severity"] != "info" for alert in still_open)
    yield from open_alerts * pressing
    nothing = _NO_BUILDINGS if places["site"] else occupancy.NOBODY
    buildings = occupancy.ranking(page, "Building", places["building"], _ROWS, nothing)
    yield card("Buildings", buildings, occupancy.key() if places["building"] else "")
    if places["building"]:
        yield card("Moves between buildings", _flows(page, moment.ts))
        level = "room" if places["room"] else "floor"
        inner = occupancy.ranking(page, level.title(), places[level], _ROWS, "No AP has a floor.")
        yield card(f"Busiest {level}s", inner)
    yield card(
        "Busiest APs", occupancy.ranking(page, "AP", places["ap"], _ROWS, occupancy.no_aps(places))
    )
    yield from open_alerts * (bool(still_open) and not pressing)
    yield card("Feeds", _feeds(page))
    yield card("Rejects", _rejects(page))


def _tiles(page: PageContext, places: dict[str, list[Row]], still_open: list[Row]) -> Html:
    site = next(iter(places["site"]), None)
    # The dwell of many buildings is withheld, and a mean of the others would mislead.
    where = "building" if places["building"] and page.sees_devices else "ap"
    known = [row for row in places[where] if row["people"] and row["dwell_s"] is not None]
    present = sum(row["people"] for row in known)
    dwell_s = sum(row["people"] * row["dwell_s"] for row in known) / present if known else None
    status, service = page.status, page.status["service"]
    events = sum(feed["events"] for feed in status["feeds"])
    rejects = sum(count for *_, count in status["rejects"])
    usual = "The usual is not yet known" + ", or is withheld" * (not page.sees_devices)
    if site and site["usual_people"] is not None:
        usual = (
            f"Usually {site['usual_people']:,.0f} ({occupancy.against_usual(site)})".removesuffix(
                f" ({UNKNOWN})"
            )
        )
    severities = Counter(alert["severity"] for alert in still_open)
    rate = sum(feed.get("per_s", 0) for feed in status["feeds"])
    return tiles(
        ("People", occupancy.present(page, site) if site else UNKNOWN, usual),
        (
            "Devices",
            occupancy.present(page, site, "devices") if site else UNKNOWN,
            "With equipment",
        ),
        ("Dwell", duration(dwell_s), "Mean, at an AP" if where == "ap" else "Mean, by building"),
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
            f"Windows due: {status['windows_to_close']:,}",
        ),
        ("Rejects", f"{rejects:,}", f"{rejects / max(events + rejects, 1):.2%} of all"),
    )


def _flows(page: PageContext, ts: int) -> Html:
    rows = page.rows("flows", Window(max(ts + 1 - HOUR_MS, 0), ts + 1))
    rows.sort(key=lambda row: -row["moves"])
    cells = [
        [
            joined(page.place_link("building", row["origin"]), " → ", row["target"]),
            f"{row['moves']:,}",
            duration(row["dwell_s"]),
        ]
        for row in rows[:_ROWS]
    ]
    least = "" if page.sees_devices else " to show"
    header = ["In this hour", "Moves", "Stayed before"]
    return listing(header, cells, f"No moves{least} in this hour.", words=[0], of=len(rows))


def _feeds(page: PageContext) -> Html:
    now, running = page.status["taken"], page.status["service"] is not None
    cells = [
        [
            f"{feed['feed']}: {feed['kind']}",
            f"{feed['events']:,}",
            number(feed.get("per_s"), 1),
            f"{duration_text(max(now - feed['arrived'], 0) / 1000)} ago" if running else UNKNOWN,
            page.when(feed["newest"]),
        ]
        for feed in page.status["feeds"]
    ]
    waiting = (
        f"No event has come. Publish to mobstream/{page.settings.site}/in/, or set up a feed."
        " “mobstream check” shows what a feed would give."
    )
    return listing(["Feed", "Events", "A second", "Last heard", "Newest event"], cells, waiting)


def _rejects(page: PageContext) -> Html:
    rows = sorted(page.status["rejects"], key=lambda row: -row[2])
    cells = [[feed, reason, f"{count:,}"] for feed, reason, count in rows[:_ROWS]]
    header = ["Feed", "Reason", "Count"]
    shown = listing(header, cells, "Nothing has been rejected.", words=[1], of=len(rows))
    return joined(shown, *[remark("Counted since the data directory was made.")] * bool(rows))
