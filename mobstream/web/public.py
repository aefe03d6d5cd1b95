"""How busy the places of `http.public_places` are, as anyone may read it."""

import json
import logging
from typing import Any

from mobstream.errors import RepeatedWarnings
from mobstream.model.events import MINUTE_MS
from mobstream.web.access import Access
from mobstream.web.pages import occupancy
from mobstream.web.pages.context import PageContext, Row
from mobstream.web.requests import JSON, ReadRequest, ReadResponse
from mobstream.web.view import View

_warn = RepeatedWarnings(logging.getLogger(__name__))

# Both are set by hand.
_STALE_MS = 15 * MINUTE_MS
_BUSY_FROM = {"full": 0.9, "busy": 0.65, "moderate": 0.3, "quiet": 0.0}  # Shares of the seats.
_AGAINST_USUAL = {"high": "busier than usual", "low": "quieter than usual", None: "as usual"}
_NEAR_PEOPLE = 10


def answer(request: ReadRequest, view: View) -> ReadResponse:
    """`/public/busy.json`, with the figures of an aggregate reader, whoever asks."""
    page = PageContext(request._replace(access=Access.AGGREGATES, parameters=()), view)
    places, ts = occupancy.at_moment(page), page.newest
    counted = {(row["level"], row["place"]): row for level in places.values() for row in level}
    rows = [_shown(page, place, counted.get(place)) for place in _listed(view)]
    stale = not counted or page.status["taken"] - ts > _STALE_MS
    head = {"site": view.settings.site, "ts": page.calendar.iso(ts) if counted else None}
    return ReadResponse(200, JSON, json.dumps(head | {"stale": stale, "places": rows}).encode())


def _listed(view: View) -> list[tuple[str, str]]:
    """Each name's level and own spelling. A room may go without its building, if it is the one."""
    buildings, rooms = dict[str, set[str]](), dict[str, set[str]]()
    for ap in view.inventory().aps:
        if ap.building:
            buildings.setdefault(ap.building.casefold(), set()).add(ap.building)
        for name in (ap.room, ap.room_name) if ap.room else ():
            rooms.setdefault((name or "").casefold(), set()).add(ap.room_name or "")
    found = []
    for name in view.settings.public_places:
        level = "building" if name.casefold() in buildings else "room"
        matches = (buildings if level == "building" else rooms).get(name.casefold(), set())
        if len(matches := {name} & matches or matches) == 1:
            found.append((level, min(matches)))
        else:
            why = (
                "could be any of several" if matches else "is no building or room of the inventory"
            )
            _warn(f"http.public_places: {name!r} {why}, so it is left out")
    return list(dict.fromkeys(found))


def _shown(page: PageContext, place: tuple[str, str], row: Row | None) -> dict[str, Any]:
    found: dict[str, Any] = {"place": place[1], "level": place[0]}
    found |= dict.fromkeys(("people", "fewer_than", "capacity", "share", "busy"))
    found |= dict.fromkeys(("usual", "unusual", "against_usual"))
    if not row:
        return found
    people, seats, usual = row["people"], row["capacity"], row["usual_people"]
    most = people if people is not None else page.most_withheld(*place)
    if seats and most is not None:
        busy = next(word for word, least in _BUSY_FROM.items() if most / seats >= least)
        # A withheld count in a small room could be anything from quiet to full.
        found["busy"] = busy if people is not None or busy == "quiet" else None
    # Where the days differ widely, even a count far from the usual has no mark.
    count = people or 0
    near = usual is not None and abs(count - usual) <= max(_NEAR_PEOPLE, min(count, usual))
    return found | {
        "people": people,
        "fewer_than": most + 1 if people is None and most is not None else None,
        "capacity": seats,
        "share": None if row["full"] is None else round(row["full"], 2),
        "usual": None if usual is None else round(usual),
        "unusual": row["unusual"],
        "against_usual": _AGAINST_USUAL[row["unusual"]] if near or row["unusual"] else None,
    }
