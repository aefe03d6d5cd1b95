"""The map page: the buildings of the site, or the floors of one building."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow.compute as pc

from mobstream.model.events import MINUTE_MS
from mobstream.model.inventory import AccessPoint
from mobstream.positioning.store import PositionStore
from mobstream.report import plots
from mobstream.report.markup import Html, joined, tag
from mobstream.web.pages import occupancy
from mobstream.web.pages.context import PageContext, Row, card, empty, heading, number, remark
from mobstream.web.pages.map_svg import Backdrop, Bubble, Dot, drawn, flattened
from mobstream.web.requests import HttpError
from mobstream.web.view import plain

_FRESH_MIN = 15  # A position that is more minutes old is not drawn. Set by hand.
_MAX_FLOORS = 40
_NO_COORDINATES = (
    "Nothing here has coordinates. Give the inventory x and y, or lat and lon, and set"
    " http.floor_plans to draw on a plan."
)


def sections(page: PageContext) -> Iterator[Html]:
    """The site, or the `building` asked for. Raises HttpError if there is no such building."""
    moment, building = occupancy.moment_of(page), page.asked.get("building")
    places, positions = occupancy.at(page, moment.ts), _positions(page, moment)
    aps: dict[str | None, list[AccessPoint]] = defaultdict(list)
    for ap in page.view.inventory().aps:
        aps[ap.building].append(ap)
    plans = [plan._asdict() for plan in page.view.plans]
    names = sorted(filter(None, {*aps, *(each["building"] for each in (*positions, *plans))}))
    if building and building not in names:
        raise HttpError(404, "there is no building of that name")
    yield heading(
        f"{building or 'The site'} at {page.when(moment.ts)}",
        *([_building_picker(page, names)] if names else []),
        occupancy.time_picker(page, moment, building=building),
    )
    here = [row for row in positions if row["building"] == building]
    if not building:
        outdoors = [row for row in here if row["source"] == "gps"]
        here = [row for row in here if row["source"] != "gps"]
        if names or outdoors or not (here or aps):
            yield _site(page, aps, places["building"], outdoors)
    floors = {ap.floor for ap in aps[building]}
    floors |= {each["floor"] for each in (*here, *plans) if each["building"] == building}
    for floor in sorted(floors, key=_storey)[:_MAX_FLOORS]:
        on_it = [ap for ap in aps[building] if ap.floor == floor]
        found = [row for row in here if row["floor"] == floor]
        yield _floor(page, AccessPoint("", (), building, floor), on_it, found, places)


def _storey(floor: str | None) -> tuple[float, str]:
    try:
        return float(floor or 0), ""
    except ValueError:
        return float("inf"), floor or ""


def _building_picker(page: PageContext, names: list[str]) -> Html:
    chosen = page.asked.get("building")
    options = [tag("option", "The whole site", value="")] + [
        tag("option", name, value=name, **({"selected": ""} if name == chosen else {}))
        for name in names
    ]
    choice = tag("select", *options, name="building", aria_label="Building")
    return page.form(choice, tag("button", "Show"), at=page.asked.get("at"))


def _positions(page: PageContext, moment: occupancy.Moment) -> list[Row]:
    """Each device's latest, if it is fresh."""
    if not page.sees_devices:
        return []
    archive = page.view.archive
    end = max(moment.ts, archive.journal.horizon() if moment.live else 0) + 1
    rows = plain("positions", archive.of(PositionStore).recent(end - _FRESH_MIN * MINUTE_MS, end))
    rows = rows.take(pc.sort_indices(rows["ts"]))
    return list({row["device"]: row for row in rows.to_pylist()}.values())


def _site(
    page: PageContext,
    aps: dict[str | None, list[AccessPoint]],
    counted: list[Row],
    fixes: list[Row],
) -> Html:
    housed = [ap for building, own in aps.items() if building for ap in own]
    # Each building may have x and y of its own, so the globe comes first.
    spots = flattened([*map(vars, housed), *fixes], prefer_globe=True)
    centres = defaultdict(list)
    for ap, spot in zip(housed, spots, strict=False):
        if spot is not None:
            centres[ap.building or ""].append(spot)
    by_name, at = {row["place"]: row for row in counted}, page.asked.get("at")
    bubbles = [
        _bubble(page, name, sum(own) / len(own), by_name, page.href("/map", building=name, at=at))
        for name, own in centres.items()
    ]
    dots = _dots(page, fixes, spots[len(housed) :])
    if not (bubbles or dots):
        return card("Map", empty(_NO_COORDINATES), wide=True)
    hint = remark("Choose a building to see its floors.") if bubbles else ""
    picture = drawn("The buildings and the outdoor positions", bubbles, dots)
    ranked = occupancy.ranking(page, "Building", counted, 16, occupancy.NOBODY)
    return joined(card("Map", picture, _legend(page, dots), hint), card("Buildings", ranked))


def _floor(
    page: PageContext,
    floor: AccessPoint,
    aps: list[AccessPoint],
    positions: list[Row],
    places: dict[str, list[Row]],
) -> Html:
    backdrop = None
    for index, plan in enumerate(page.view.plans):
        if plan[:2] == (floor.building, floor.floor):
            corners = complex(plan.left, plan.top), complex(plan.right, plan.bottom)
            backdrop = Backdrop(page.href(f"/plans/{index}"), *corners)
    spots = flattened([*map(vars, aps), *positions], prefer_globe=False)
    names = {ap.name for ap in aps}
    counted = {row["place"]: row for row in places["ap"] if row["place"] in names}
    bubbles = [
        _bubble(page, ap.name, spot, counted, page.href("/place", level="ap", name=ap.name))
        for ap, spot in zip(aps, spots, strict=False)
        if spot is not None
    ]
    dots = _dots(page, positions, spots[len(aps) :])
    title = f"Floor {floor.floor}" if floor.floor else "No floor named"
    total = [row for row in places["floor"] if row["place"] == floor.floor_name]
    content = [empty(_NO_COORDINATES)]
    if bubbles or dots or backdrop:
        picture = drawn(f"{title}: APs and positions", bubbles, dots, backdrop)
        content = [picture, _legend(page, dots)]
    if counted:
        content.append(occupancy.ranking(page, "AP", list(counted.values()), 8, ""))
    devices = "".join(f": {occupancy.present(page, row)} present" for row in total)
    return card(title + devices, *content, key=title)


def _bubble(
    page: PageContext, name: str, spot: complex, counted: dict[str, Row], href: str
) -> Bubble:
    if not (row := counted.get(name)):
        return Bubble(spot, name, 0, "", "c1", plots.Tip(name, href))
    figure = occupancy.present(page, row)
    tip = plots.Tip(f"{name}: {occupancy.in_words(page, row)}", href)
    return Bubble(spot, name, row["people"] or 0, figure, occupancy.colour(row), tip)


def _dots(page: PageContext, rows: list[Row], spots: list[complex | None]) -> list[Dot]:
    return [
        Dot(
            spot,
            plots.Tip(
                f"{row['device']} at {page.when(row['ts'])}, within {number(row['error_m'])} m",
                page.href("/device", device=row["device"]),
            ),
        )
        for row, spot in zip(rows, spots, strict=True)
        if spot is not None
    ]


def _legend(page: PageContext, dots: list[Dot]) -> Html:
    located = [("c3", f"Located in the last {_FRESH_MIN} min: {len(dots):,}")] * page.sees_devices
    return plots.legend(*occupancy.COLOURS.items(), *located)
