"""The `routing` analysis, from a window's contacts to `routes`, `relays` and the two slacks."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from mobstream.analysis import Analysis, AnalysisResult, WindowContext, WindowInputs
from mobstream.contacts.analysis import DeviceTimelines, contacts_of, listed_ids, only, visits_of
from mobstream.embedding import DIMENSIONS, Embedding
from mobstream.groups.grouping import Grouping
from mobstream.kernels.blas import one_thread
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS, HOUR_MS, Array, distinct
from mobstream.model.ids import name_id
from mobstream.model.state import State
from mobstream.results.tables import table, text
from mobstream.routing.history import ALL_DAY, Times, WindowContacts, hours_of, strong_ties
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
from mobstream.strangers import forgetting, surplus_of

_LEAST_AHEAD_MS = 6 * HOUR_MS  # The shortest period that routes are made for. Set by hand.
_SPANS_A_PART = 1 << 19  # Worked on at a time, which bounds memory.
_NO_TIMES = Times(*np.empty((3, 0), np.int64))


class Gathered(NamedTuple):
    """What routing takes from the timelines: each node's hours as bits, and time at places."""

    hours: Array
    visits: Times
    timelines: DeviceTimelines | None
    """Kept only for a network that is small enough to backtest."""


def gather(inputs: WindowInputs) -> Gathered:
    """Take what routing needs while the window's timelines are at hand."""
    settings, timelines = inputs.config.settings, inputs.timelines
    scope, ids = devices_listed(settings), timelines.presence.ids[timelines.present]
    taking_part = scope.take_part(ids)
    small = np.count_nonzero(taking_part) <= EVERY_PAIR_UP_TO
    kept = only(timelines, taking_part) if small else None
    hours = np.full(len(ids), ALL_DAY, np.uint32)
    if small or len(scope.devices) or settings.route_places:
        start = inputs.observations.window.start
        timed = kept if kept and len(ids) > EVERY_PAIR_UP_TO else timelines
        hours = _hours(timed, start - _days(settings).window_at(start).start)
    return Gathered(hours, _visits(inputs), kept)


def analyse(context: WindowContext, state: State) -> AnalysisResult:
    """Make the routes for the next window, using this one's embedding and groups if any."""
    before, scope = RoutingState.restored(state), devices_listed(context.settings)
    places = {name_id(name): name for name in _places(context.settings)}
    grouping = Grouping.without_history(_state_of(context, "groups"))
    scope = scope._replace(
        places=np.array(sorted(places), np.int64), groups=_groups(context.settings, grouping)
    )
    window_contacts, contacts = _window_contacts(
        context, scope, before.is_crowded(len(context.ids))
    )
    # BLAS may add in another order on more threads.
    with one_thread():
        routing = update(
            before, window_contacts, contacts, scope, _forecast_inputs(context, grouping)
        )
    others = [PLACE + places[place] for place in scope.places.tolist()]
    others += [f"{GROUP}{group}" for group in scope.groups.tolist()]
    tables = _tables(routing, others, context.window.start)
    slacks: dict[str, object] = {
        "forward_slack": routing.slack,
        "adaptive_slack": routing.adaptive_slack,
    }
    return AnalysisResult(tables, routing.state.stored(), slacks)


def devices_listed(settings: Settings) -> RoutingScope:
    """The scope that `routing.members` and `routing.gateways` give, with no places or groups."""
    return RoutingScope(listed_ids(settings.members), listed_ids(settings.gateways))


def _days(settings: Settings) -> Calendar:
    return Calendar(settings.zone, DAY_MS)


def _state_of(context: WindowContext, analysis: str) -> State:
    return context.results[analysis].state if analysis in context.results else {}


def _places(settings: Settings) -> list[str]:
    listed = (name for name in settings.route_places if not name.startswith(GROUP))
    return list(dict.fromkeys(name.removeprefix(PLACE) for name in listed))


def _groups(settings: Settings, grouping: Grouping) -> Array:
    """Those that exist and are among `routing.places`, as `group:7` or `group:*`."""
    wanted = {name for name in settings.route_places if name.startswith(GROUP)}
    groups = distinct(grouping.members["group"]).tolist() if wanted else []
    return np.array([g for g in groups if wanted & {f"{GROUP}*", f"{GROUP}{g}"}], np.int64)


def _hours(timelines: DeviceTimelines, since_midnight_ms: int) -> Array:
    """When each node was about; all day, for one that was only glimpsed."""
    presence, hours = timelines.presence, np.zeros(len(timelines.present), np.uint32)
    located = (presence.stays, presence.gps.spans, presence.indoor.spans)
    for spans, ends in (*((spans, ["device"]) for spans in located), (presence.meetings, "ab")):
        for first in range(0, len(spans), _SPANS_A_PART):
            part = spans[first : first + _SPANS_A_PART]
            bits = hours_of(part["start"] + since_midnight_ms, part["end"] + since_midnight_ms)
            for end in ends:
                np.bitwise_or.at(hours, part[end], bits)
    return np.where(hours, hours, ALL_DAY)[timelines.present].astype(np.uint32)


def _visits(inputs: WindowInputs) -> Times:
    """A place is a building, an AP by any of its names, or a GPS cell as `groups` names it."""
    timelines, aps, found = inputs.timelines, inputs.observations.aps, [_NO_TIMES]
    ids, stays, cells = timelines.presence.ids, timelines.presence.stays, None
    for name in _places(inputs.config.settings):
        listed = inputs.config.inventory.find(name)
        there = np.array([ap == listed or name in (ap.name, ap.building) for ap in aps], bool)
        inside = stays[there[stays["ap"]]]
        time_ms = np.bincount(inside["device"], inside["end"] - inside["start"], len(ids))
        if not there.any() and len(timelines.presence.gps.spans):
            cells = cells or visits_of(timelines, aps)
            if name in cells.places:
                column = cells.time_ms[:, [cells.places.index(name)]]
                time_ms[timelines.present] = column.toarray()[:, 0]
        who = np.flatnonzero(time_ms)
        found.append(Times(ids[who], np.full(len(who), name_id(name)), time_ms[who]))
    return Times(*map(np.concatenate, zip(*found, strict=True)))


def _window_contacts(
    context: WindowContext, scope: RoutingScope, crowded: bool
) -> tuple[WindowContacts, Array]:
    """What the history keeps of the window, and the contacts that the backtest replays."""
    gathered: Gathered = context.gathered
    ids, adjacency, taking_part = context.ids, context.graph.adjacency, scope.take_part(context.ids)
    ties, contacts = _NO_TIMES, np.empty(0, LOGGED)
    if any(map(len, scope)) or not crowded:
        nodes = np.arange(len(ids))
        if crowded and len(scope.members):
            nodes = np.flatnonzero(taking_part)
            adjacency = csr_array(adjacency[nodes][:, nodes])
        a, b, ms = strong_ties(adjacency, np.isin(ids[nodes], scope.gateways))
        a, b = nodes[a], nodes[b]
        ties, inside = Times(ids[a], ids[b], ms), taking_part[a] & taking_part[b]
        if gathered.timelines and 0 < np.count_nonzero(inside) <= MOST_EDGES:
            spans = contacts_of(gathered.timelines, context.settings, a[inside], b[inside])
            contacts = np.empty(len(spans), LOGGED)
            contacts["device"], contacts["peer"] = ids[spans["a"]], ids[spans["b"]]
            for edge in ("start", "end"):
                contacts[edge] = spans[edge].astype(np.int64) + context.window.start
    labels = np.array(context.labels.cast(pa.binary()).to_pylist(), np.bytes_)
    day = _days(context.settings).local(context.window.end - 1).toordinal()
    window_contacts = WindowContacts(
        day, ids, labels, gathered.hours, context.graph.degree, ties, gathered.visits
    )
    return window_contacts, contacts


def _forecast_inputs(context: WindowContext, grouping: Grouping) -> ForecastInputs:
    days, end = _days(context.settings), context.window.end
    midnight, ahead_ms = days.window_at(end).start, max(context.settings.window_ms, _LEAST_AHEAD_MS)
    hours = hours_of(np.array([end - midnight]), np.array([end - midnight + ahead_ms]))
    embedding = Embedding.restored(_state_of(context, "embedding"), "vectors")
    period = ForecastPeriod(days.local(end).toordinal(), int(hours[0]))
    surplus = surplus_of(context).devices

    def vectors_of(devices: Array) -> Array:
        return embedding.vectors_of(devices)[:, :DIMENSIONS]

    return ForecastInputs(period, midnight, vectors_of, grouping.group_of, surplus)


def _tables(routing: Routing, others: list[str], window: int) -> dict[str, pa.Table]:
    labels = pa.array(routing.state.history.nodes["label"].tolist(), pa.binary()).cast(pa.string())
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


ANALYSIS = Analysis("routing", forgetting(analyse), gather)
