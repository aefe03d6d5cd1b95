"""The map page: the buildings of the site, or the floors of one building."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pyarrow.compute as pc

from mobstream.model.events import MINUTE_MS
from mobstream.model.inventory import AccessPoint
from mobstream.positioning.store import PositionStore
from mobstream.report import plots
from mobstream.report.markup import Html
from mobstream.web.pages import occupancy
from mobstream.web.pages.context import PageContext, Row, Values, number
from mobstream.web.pages.listing import ROWS_IN_A_CARD, Listing
from mobstream.web.pages.map_svg import Backdrop, Bubble, Dot, drawn, on_the_globe, on_the_plan
from mobstream.web.requests import HttpError, Plan
from mobstream.web.view import plain

FRESH_MIN = 15  # A position that is more minutes old is not drawn. Set by hand.
_MAX_FLOORS = 40
_WIDEST_PLAN_DEG = 0.05  # About 5 km. No plan in metres is so small.


class Sheet(NamedTuple):
    """One map, with what belongs beside it."""

    title: str
    picture: Html | None
    located: int
    remarks: list[str]
    places: Listing | None = None


def values(page: PageContext) -> Values:
    """The site, or the `building` asked for. Raises `HttpError` if there is no such building."""
    places, positions = occupancy.at_moment(page), _positions(page)
    aps: dict[str | None, list[AccessPoint]] = defaultdict(list)
    for ap in page.view.inventory().aps:
        aps[ap.building].append(ap)
    plans, faults = _matched_plans(page, positions)
    names = sorted(
        filter(None, {*aps, *(row["building"] for row in positions), *(b for b, _ in plans)})
    )
    if building := page.asked.get("building"):
        if not (alike := [name for name in names if name.casefold() == building.casefold()]):
            raise HttpError(404, f"no building is called “{building}”")
        building = building if building in alike else alike[0]
    here, sheets = [row for row in positions if row["building"] == building], list[Sheet]()
    if not building:
        outdoors = [row for row in here if row["source"] == "gps"]
        here = [row for row in here if row["source"] != "gps"]
        if names or outdoors or not (here or aps):
            sheets += _site(page, aps, places["building"], outdoors)
    floors = {ap.floor for ap in aps[building]} | {row["floor"] for row in here}
    floors |= {floor for its, floor in plans if its == building}
    for index, floor in enumerate(sorted(floors, key=_storey)[:_MAX_FLOORS]):
        on_it = [ap for ap in aps[building] if ap.floor == floor]
        found = [row for row in here if row["floor"] == floor]
        sheet = _floor(page, on_it, found, places["ap"], plans.get((building, floor)), index)
        name = AccessPoint("", (), building, floor).floor_name
        total = (f": {page.count(row)} present" for row in places["floor"] if row["place"] == name)
        title = (f"Floor {floor}" if floor else "No floor named") + "".join(total)
        sheets.append(sheet._replace(title=title))
    return {
        "template": "map.html",
        "names": names,
        "building": building,
        "sheets": sheets,
        "faults": faults,
        "fresh_min": FRESH_MIN,
        "buildings": occupancy.listing(page, "buildings", "building", places["building"], 15),
    }


def _storey(floor: str | None) -> tuple[float, str]:
    try:
        return float(floor or 0), ""
    except ValueError:
        return float("inf"), floor or ""


def _positions(page: PageContext) -> list[Row]:
    """Each device's latest, if it is fresh."""
    if not page.sees_devices:
        return []
    archive, (ts, chosen) = page.view.archive, page.moment
    closed = page.windows and ts < page.span(page.windows[-1]).end
    end = max(ts, 0 if chosen or closed else archive.journal.horizon()) + 1
    rows = plain("positions", archive.of(PositionStore).recent(end - FRESH_MIN * MINUTE_MS, end))
    rows = rows.take(pc.sort_indices(rows["ts"]))
    return list({row["device"]: row for row in rows.to_pylist()}.values())


def _matched_plans(
    page: PageContext, positions: list[Row]
) -> tuple[dict[tuple[str | None, str | None], Plan], list[str]]:
    """The plans by their building and floor as the inventory spells them, and what does not fit."""
    aps = page.view.inventory().aps
    floors = {(ap.building, ap.floor) for ap in aps}
    floors |= {(row["building"], row["floor"]) for row in positions}

    def folded(floor: tuple[str | None, str | None]) -> tuple[str, ...]:
        return tuple((name or "").casefold() for name in floor)

    spelt, plans, faults = {folded(floor): floor for floor in floors}, {}, []
    for plan in page.view.plans:
        floor = (plan.building, plan.floor)
        if floor in floors or folded(floor) in spelt or not aps:
            plans[floor if floor in floors else spelt.get(folded(floor), floor)] = plan
        else:
            where = f"floor “{plan.floor or ''}” of “{plan.building or ''}”"
            faults.append(
                f"The plan {plan.image.name} is for {where}, where the inventory has no AP."
            )
    return plans, faults


def _site(
    page: PageContext,
    aps: dict[str | None, list[AccessPoint]],
    counted: list[Row],
    fixes: list[Row],
) -> Iterator[Sheet]:
    """Each building may have x and y of its own, so the globe comes first. The rest go apart."""
    by_name, left = {row["place"]: row for row in counted}, {b: own for b, own in aps.items() if b}
    sheets = list[Sheet]()
    for locate in (on_the_globe, on_the_plan):
        housed = [ap for own in left.values() for ap in own]
        spots, centres = locate([*map(vars, housed), *fixes]), defaultdict(list)
        for ap, spot in zip(housed, spots, strict=False):
            if spot is not None:
                centres[ap.building or ""].append(spot)
        bubbles = [
            _bubble(page, name, sum(own) / len(own), by_name, page.href("/map", building=name))
            for name, own in centres.items()
        ]
        dots = _dots(page, fixes, spots[len(housed) :])
        if bubbles or dots:
            title = "Those with x and y only" if sheets else "Map"
            picture = drawn("The buildings and the outdoor positions", bubbles, dots)
            sheets.append(Sheet(title, picture, len(dots), []))
        left = {name: own for name, own in left.items() if name not in centres}
        fixes = [fix for fix, spot in zip(fixes, spots[len(housed) :], strict=True) if spot is None]
    if left and sheets:
        sheets[-1].remarks.append(f"Not drawn, for lack of coordinates: {', '.join(sorted(left))}.")
    yield from sheets or [Sheet("Map", None, 0, [])]


def _floor(
    page: PageContext,
    aps: list[AccessPoint],
    positions: list[Row],
    counts: list[Row],
    plan: Plan | None,
    index: int,
) -> Sheet:
    rows, backdrop, remarks = [*map(vars, aps), *positions], None, []
    in_metres = any(row["x"] is not None for row in rows[: len(aps)] or rows)
    corners: list[Row] = []
    if plan and (fault := _fault(page, plan, aps)):
        remarks.append(f"The plan {plan.image.name} is not shown: {fault}.")
    elif plan:
        in_metres, edges = not _in_degrees(plan), ((plan.left, plan.top), (plan.right, plan.bottom))
        corners = [{"x": x, "y": y, "lon": x, "lat": y} for x, y in edges]
    spots = (on_the_plan if in_metres else on_the_globe)([*rows, *corners])
    if plan and corners:
        href = page.href(f"/plans/{plan.key}", at=None, v=plan.image.stat().st_mtime_ns)
        backdrop = Backdrop(href, *(spot or 0j for spot in spots[-2:]))
    names = {ap.name for ap in aps}
    counted = {row["place"]: row for row in counts if row["place"] in names}
    bubbles = [
        _bubble(page, ap.name, spot, counted, page.href("/place", level="ap", name=ap.name))
        for ap, spot in zip(aps, spots, strict=False)
        if spot is not None
    ]
    dots = _dots(page, positions, spots[len(aps) : len(rows)])
    if 0 < len(bubbles) < len(aps):
        remarks.append(
            f"APs that are not drawn, for lack of coordinates: {len(aps) - len(bubbles):,}."
        )
    picture = (
        drawn("APs and positions", bubbles, dots, backdrop) if bubbles or dots or backdrop else None
    )
    listed = occupancy.listing(page, f"floor-{index}", "ap", [*counted.values()], ROWS_IN_A_CARD)
    return Sheet("", picture, len(dots), remarks, listed)


def _in_degrees(plan: Plan) -> bool:
    small = max(plan.right - plan.left, abs(plan.top - plan.bottom)) < _WIDEST_PLAN_DEG
    return small and abs(plan.left) <= 180 and abs(plan.top) <= 90


def _fault(page: PageContext, plan: Plan, aps: list[AccessPoint]) -> str | None:
    """Why a plan cannot lie under these APs, if it cannot."""
    try:
        key = (plan.image, plan.image.stat().st_mtime_ns)
    except OSError as error:
        return f"its file cannot be read ({error.strerror})"
    if not page.view.remembered(key, partial(_is_picture, plan.image)):
        return "its file is damaged, or is no picture of that type"
    spots = [
        (ap.lon, ap.lat) if _in_degrees(plan) else (ap.x, ap.y)
        for ap in aps
        if (ap.x, ap.lat) != (None, None)
    ]
    placed = [(x, y) for x, y in spots if x is not None and y is not None]
    if spots and not placed:
        if _in_degrees(plan):
            return "its edges are in degrees, but the inventory gives these APs only x and y"
        return (
            "its edges are in metres, but the inventory gives these APs only lat and lon."
            " Give the edges as longitudes and latitudes, or the APs an x and a y"
        )
    low, high = sorted((plan.bottom, plan.top))
    if placed and not any(plan.left <= x <= plan.right and low <= y <= high for x, y in placed):
        return "no AP of this floor lies within its edges"
    return None


def _is_picture(file: Path) -> bool:
    from PIL import Image

    try:
        if file.suffix.lower() == ".svg":
            return ElementTree.parse(file).getroot().tag == "{http://www.w3.org/2000/svg}svg"
        with Image.open(file, formats=["PNG", "JPEG", "WEBP"]) as image:
            image.load()
    except Image.DecompressionBombError:
        return True  # It is only too large to check.
    except (OSError, SyntaxError, ValueError):
        return False
    return True


def _bubble(
    page: PageContext, name: str, spot: complex, counted: dict[str, Row], href: str
) -> Bubble:
    if not (row := counted.get(name)):
        return Bubble(spot, name, 0, "", "c1", plots.Tip(name, href))
    tip = plots.Tip(f"{name}: {occupancy.in_words(page, row)}", href)
    return Bubble(spot, name, row["people"] or 0, page.count(row), row["colour"], tip)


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
