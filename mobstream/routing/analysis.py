"""The `routing` analysis, from a window's scene to `routes`, `relays` and `forward_slack`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from mobstream.analysis import AnalysisResult, WindowContext, WindowInputs, surplus_of
from mobstream.contacts.analysis import DeviceTimelines, contacts_of, listed_ids, only, visits_of
from mobstream.embedding import Embedding
from mobstream.groups.grouping import Grouping
from mobstream.kernels.blas import one_thread
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS, Array, distinct
from mobstream.model.ids import name_id
from mobstream.model.state import State
from mobstream.results.tables import table, text
from mobstream.routing.history import ALL_DAY, HOUR_MS, Times, WindowContacts, hours_of, strong_ties
from mobstream.routing.store import GROUP, PLACE, routes_table
from mobstream.routing.update import (
    EVERY_PAIR_UP_TO,
    LOGGED,
    MOST_EDGES,
    ForecastInputs,
    Routing,
    RoutingScope,
    RoutingState,
    update,
)
from mobstream.routing.utility import ForecastPeriod
from mobstream.settings.declarations import Settings

_LEAST_AHEAD_MS = 6 * HOUR_MS
_SPANS_A_PART = 1 << 19
_NO_TIMES = Times(*np.empty((3, 0), np.int64))


class Gathered(NamedTuple):
    hours: Array
    visits: Times
    placed: DeviceTimelines | None
    """Kept only for a network that is small enough to rehearse."""


def gather(sources: WindowInputs) -> Gathered:
    settings, placed = sources.conditions.settings, sources.placed
    listing, ids = devices_listed(settings), placed.presence.ids[placed.present]
    taking_part = listing.take_part(ids)
    small = np.count_nonzero(taking_part) <= EVERY_PAIR_UP_TO
    kept = only(placed, taking_part) if small else None
    hours = np.full(len(ids), ALL_DAY, np.uint32)
    if small or len(listing.devices) or settings.route_places:
        start = sources.seen.window.start
        timed = kept if kept and len(ids) > EVERY_PAIR_UP_TO else placed
        hours = _hours(timed, start - _days(settings).window_at(start).start)
    return Gathered(hours, _visits(sources), kept)


def analyse(scene: WindowContext, state: State) -> AnalysisResult:
    before, listing = RoutingState.restored(state), devices_listed(scene.settings)
    places = {name_id(name): name for name in _places(scene.settings)}
    grouping = Grouping.restored(_state_of(scene, "groups"))
    listing = listing._replace(
        places=np.array(sorted(places), np.int64), groups=_groups(scene.settings, grouping)
    )
    seen, contacts = _sighting(scene, listing, before.is_crowded(len(scene.ids)))
    # BLAS may add in another order on more threads.
    with one_thread():
        routing = update(before, seen, contacts, listing, _outlook(scene, grouping))
    others = [PLACE + places[place] for place in listing.places.tolist()]
    others += [f"{GROUP}{group}" for group in listing.groups.tolist()]
    tables = _tables(routing, others, scene.window.start)
    return AnalysisResult(tables, routing.memory.stored(), {"forward_slack": routing.slack})


def devices_listed(settings: Settings) -> RoutingScope:
    return RoutingScope(listed_ids(settings.members), listed_ids(settings.gateways))


def _days(settings: Settings) -> Calendar:
    return Calendar(settings.zone, DAY_MS)


def _state_of(scene: WindowContext, analysis: str) -> State:
    return scene.earlier[analysis].state if analysis in scene.earlier else {}


def _places(settings: Settings) -> list[str]:
    listed = (name for name in settings.route_places if not name.startswith(GROUP))
    return list(dict.fromkeys(name.removeprefix(PLACE) for name in listed))


def _groups(settings: Settings, grouping: Grouping) -> Array:
    """Those that exist and are among `routing.places`, as `group:7` or `group:*`."""
    wanted = {name for name in settings.route_places if name.startswith(GROUP)}
    groups = distinct(grouping.members["group"]).tolist() if wanted else []
    return np.array([g for g in groups if wanted & {f"{GROUP}*", f"{GROUP}{g}"}], np.int64)


def _hours(placed: DeviceTimelines, since_midnight_ms: int) -> Array:
    """When each node was about; all day, for one that was only glimpsed."""
    presence, hours = placed.presence, np.zeros(len(placed.present), np.uint32)
    located = (presence.stays, presence.gps.spans, presence.indoor.spans)
    for spans, ends in (*((spans, ["device"]) for spans in located), (presence.meetings, "ab")):
        for first in range(0, len(spans), _SPANS_A_PART):
            part = spans[first : first + _SPANS_A_PART]
            bits = hours_of(part["start"] + since_midnight_ms, part["end"] + since_midnight_ms)
            for end in ends:
                np.bitwise_or.at(hours, part[end], bits)
    return np.where(hours, hours, ALL_DAY)[placed.present].astype(np.uint32)


def _visits(sources: WindowInputs) -> Times:
    """A place is a building, an AP by any of its names, or a GPS cell as `groups` names it."""
    placed, aps, found = sources.placed, sources.seen.aps, [_NO_TIMES]
    ids, stays, cells = placed.presence.ids, placed.presence.stays, None
    for name in _places(sources.conditions.settings):
        listed = sources.conditions.inventory.find(name)
        there = np.array([ap == listed or name in (ap.name, ap.building) for ap in aps], bool)
        inside = stays[there[stays["ap"]]]
        time_ms = np.bincount(inside["device"], inside["end"] - inside["start"], len(ids))
        if not there.any() and len(placed.presence.gps.spans):
            cells = cells or visits_of(placed, aps)
            if name in cells.places:
                column = cells.time_ms[:, [cells.places.index(name)]]
                time_ms[placed.present] = column.toarray()[:, 0]
        who = np.flatnonzero(time_ms)
        found.append(Times(ids[who], np.full(len(who), name_id(name)), time_ms[who]))
    return Times(*map(np.concatenate, zip(*found, strict=True)))


def _sighting(
    scene: WindowContext, listing: RoutingScope, crowded: bool
) -> tuple[WindowContacts, Array]:
    """Also the contacts to rehearse with."""
    gathered: Gathered = scene.gathered
    ids, adjacency, taking_part = scene.ids, scene.graph.adjacency, listing.take_part(scene.ids)
    ties, contacts = _NO_TIMES, np.empty(0, LOGGED)
    if any(map(len, listing)) or not crowded:
        among = np.arange(len(ids))
        if crowded and len(listing.members):
            among = np.flatnonzero(taking_part)
            adjacency = csr_array(adjacency[among][:, among])
        a, b, ms = strong_ties(adjacency, np.isin(ids[among], listing.gateways))
        a, b = among[a], among[b]
        ties, inside = Times(ids[a], ids[b], ms), taking_part[a] & taking_part[b]
        if gathered.placed and 0 < np.count_nonzero(inside) <= MOST_EDGES:
            spans = contacts_of(gathered.placed, scene.settings, a[inside], b[inside])
            contacts = np.empty(len(spans), LOGGED)
            contacts["device"], contacts["peer"] = ids[spans["a"]], ids[spans["b"]]
            for edge in ("start", "end"):
                contacts[edge] = spans[edge].astype(np.int64) + scene.window.start
    labels = np.array(scene.labels.cast(pa.binary()).to_pylist(), np.bytes_)
    day = _days(scene.settings).local(scene.window.end - 1).toordinal()
    seen = WindowContacts(
        day, ids, labels, gathered.hours, scene.graph.degree, ties, gathered.visits
    )
    return seen, contacts


def _outlook(scene: WindowContext, grouping: Grouping) -> ForecastInputs:
    days, end = _days(scene.settings), scene.window.end
    midnight, ahead_ms = days.window_at(end).start, max(scene.settings.window_ms, _LEAST_AHEAD_MS)
    hours = hours_of(np.array([end - midnight]), np.array([end - midnight + ahead_ms]))
    embedding = Embedding.restored(_state_of(scene, "embedding"), "vectors")
    coming = ForecastPeriod(days.local(end).toordinal(), int(hours[0]))
    surplus = surplus_of(scene).devices
    return ForecastInputs(coming, midnight, embedding.vectors_of, grouping.group_of, surplus)


def _tables(routing: Routing, others: list[str], window: int) -> dict[str, pa.Table]:
    labels = pa.array(routing.memory.history.nodes["label"].tolist(), pa.binary()).cast(pa.string())
    best_first = np.argsort(-routing.relays, kind="stable")
    relays = table(
        "relays",
        window=window,
        device=text(best_first, labels),
        rank=np.arange(1, len(labels) + 1),
        utility=routing.relays[best_first],
    )
    carriers, destinations = labels.take(routing.carriers), labels.take(routing.destinations)
    routes = routes_table(window, carriers, destinations.to_pylist() + others, routing.utility)
    return {"routes": routes, "relays": relays}
