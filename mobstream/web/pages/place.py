"""The history of one AP, room, floor or building, and the search for one."""

from collections.abc import Iterator

import pyarrow.compute as pc

from mobstream.journal.records import FOR_EVER
from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS
from mobstream.model.ids import ap_name
from mobstream.occupancy.places import LEVELS, place_names
from mobstream.report.markup import Html, tag
from mobstream.web.pages import alerts, occupancy
from mobstream.web.pages.context import (
    PageContext,
    Row,
    card,
    duration,
    heading,
    listing,
    number,
    pill,
    search_box,
    tiles,
)

_ROWS, _MAX_FOUND, _DAYS = 8, 24, 7
_KINDS = {"ap": "AP", "room": "Room", "floor": "Floor", "building": "Building"}


def sections(page: PageContext) -> Iterator[Html]:
    """The AP, room, floor or building whose `name` is asked for, or a search for one."""
    moment = occupancy.moment_of(page)
    places, box = (
        occupancy.at(page, moment.ts),
        search_box(page, "name", "AP, room, floor or building"),
    )
    name, level = page.asked.get("name", "").strip(), page.asked.get("level")
    if name.isprintable() and 0 < len(name) <= 256 and level in (None, "ap"):
        listed = page.view.inventory().find(ap_name(name))
        name = listed.name if listed else name
    if level not in _KINDS or not name:
        level = next((k for k in _KINDS for row in places[k] if row["place"] == name), None)
    if level:
        yield from _history(page, level, name, places, moment.ts, box)
        return
    yield heading(f"Places like “{name}”" if name else "APs and places", box)
    for each, kind in _KINDS.items():
        found = [row for row in places[each] if name.casefold() in row["place"].casefold()]
        if each == "ap" or places[each]:
            none = "None has that in its name." if places[each] else occupancy.no_aps(places)
            ranked = occupancy.ranking(page, kind, found, _MAX_FOUND // (1 + (each != "ap")), none)
            yield card(f"{kind}s", ranked, wide=each == "ap")


def _history(
    page: PageContext, level: str, name: str, places: dict[str, list[Row]], now: int, box: Html
) -> Iterator[Html]:
    own = [ap for ap in page.view.inventory().aps if name == place_names(ap)[LEVELS.index(level)]]
    links = [
        tag(
            "a",
            f"Map of {ap.building or 'the site'}",
            href=page.href("/map", building=ap.building),
        )
        for ap in own[:1]
    ]
    yield heading(f"{_KINDS[level]} {name}", *links, box)
    for row in places[level]:
        if row["place"] == name:
            yield tiles(
                ("People", occupancy.present(page, row), f"At {page.when(row['ts'])}"),
                ("Usual", number(row["usual_people"]), "For this time"),
                ("Against the usual", occupancy.against_usual(row), occupancy.verdict(row)),
                *[("Seats", number(row["capacity"]), "")] * bool(row["capacity"]),
                ("Devices", occupancy.present(page, row, "devices"), "With equipment"),
                ("Dwell", duration(row["dwell_s"]), "Mean time here so far"),
            )
    week = Window(max(now - _DAYS * DAY_MS, 0), now + 1)
    yield card(f"People over {_DAYS} days", occupancy.chart(page, level, name, week), wide=True)
    names = {ap.name for ap in own}
    if level == "ap":
        yield card("Signals", _signals(page, name))
        if page.sees_devices and page.windows:
            yield _visitors(page, name)
    else:
        inside = [row for row in places["ap"] if row["place"] in names]
        yield card("APs", occupancy.ranking(page, "AP", inside, _MAX_FOUND, occupancy.NOBODY))
    found = alerts.recent(page, None, subject=(name, *sorted(names)), about="site")
    none = f"None in the last {alerts.DAYS} days."
    yield card("Alerts", alerts.listed(page, found, _ROWS, none), wide=level == "ap")


def _signals(page: PageContext, name: str) -> Html:
    since = page.windows[-_ROWS:][0].start if page.windows else 0
    cells = [
        [
            page.window_name(row["window"]),
            row["profile"],
            row["finding"] or pill("healthy", "good"),
        ]
        for row in page.rows("signals", Window(since, FOR_EVER), ap=name)[::-1]
    ]
    none = "No recent window has a signal profile for it."
    return listing(["Window", "Profile", "Finding"], cells, none, words=[1, 2])


def _visitors(page: PageContext, name: str) -> Html:
    window = page.windows[-1]
    stays = page.table("stays", page.span(window), ap=name)
    stays = stays.append_column("ms", pc.subtract(stays["end"], stays["start"]))
    totals = stays.group_by("device").aggregate([("ms", "sum"), ("ms", "count")])
    order = [("ms_sum", "descending"), ("device", "ascending")]
    cells = [
        [page.device_link(row["device"]), f"{row['ms_count']:,}", duration(row["ms_sum"] / 1000)]
        for row in totals.sort_by(order)[:_ROWS].to_pylist()
    ]
    shown = listing(["Device", "Stays", "In all"], cells, "Nobody stayed.", of=len(totals))
    return card(f"Longest here, {page.window_name(window.start)}", shown, key="visitors")
