"""One window's update: from its contacts to routes for the next, and the state that it hands on."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np

from mobstream.events import Array
from mobstream.routing.history import History, Sighting, advanced
from mobstream.routing.network import Coming, Network, habits_of, network_of
from mobstream.routing.slack import Rehearsals, rehearsed
from mobstream.routing.targets import group_targets, joined, node_targets, place_targets
from mobstream.routing.utility import relay_utilities, utilities

EVERY_PAIR_UP_TO = 1000
MOST_CELLS = 10_000_000
_NO_IDS = np.empty(0, np.int64)


class Listing(NamedTuple):
    """What the operator has listed, as ids. Places and groups are ascending."""

    members: Array = _NO_IDS
    gateways: Array = _NO_IDS
    places: Array = _NO_IDS
    groups: Array = _NO_IDS

    @property
    def devices(self) -> Array:
        return np.append(self.members, self.gateways)

    def roles(self, devices: Array) -> tuple[Array, Array]:
        """Which carry messages, and which only receive. With no members, all others carry."""
        gateway = np.isin(devices, self.gateways)
        carries = np.isin(devices, self.members) if len(self.members) else ~gateway
        return carries, gateway & ~carries

    def take_part(self, devices: Array) -> Array:
        return np.asarray(np.logical_or(*self.roles(devices)))


class Outlook(NamedTuple):
    """What is known at a window's end, besides the window's contacts."""

    coming: Coming
    midnight: int
    """The start of the coming day, which may have begun."""
    vectors_of: Callable[[Array], Array | None] = lambda _devices: None
    group_of: Callable[[Array], Array] = lambda devices: np.full(len(devices), -1)
    unrouted: Array = _NO_IDS
    """Devices that get no routes unless they are listed, since they are unlikely to return."""


@dataclass(frozen=True)
class Memory:
    history: History = field(default_factory=History)
    rehearsals: Rehearsals = field(default_factory=Rehearsals)

    def stored(self) -> dict[str, Array]:
        return vars(self.history) | vars(self.rehearsals)

    @classmethod
    def restored(cls, state: dict[str, Array]) -> "Memory":
        if not state:
            return cls()
        history, rehearsals = ([state[f.name] for f in fields(c)] for c in (History, Rehearsals))
        return cls(History(*history), Rehearsals(*rehearsals))

    def is_crowded(self, nodes: int) -> bool:
        """Too large for every pair. A large site stays so through its nights and weekends."""
        return max(nodes, self.history.largest_day()) > EVERY_PAIR_UP_TO


class Routing(NamedTuple):
    """Nodes are given by their rows in `memory.history.nodes`."""

    memory: Memory
    carriers: Array
    destinations: Array
    utility: Array
    """Carriers by destinations; the listed places and groups follow those that are nodes."""
    relays: Array
    """A utility for every node."""
    slack: float


def update(
    before: Memory, seen: Sighting, contacts: Array, listing: Listing, outlook: Outlook
) -> Routing:
    """`contacts` are the window's as `slack.LOGGED` rows, or none if it is not to be rehearsed."""
    crowded = before.is_crowded(len(seen.devices))
    largest = max(len(seen.devices), before.history.largest_day())
    most_nodes = 2 * largest if crowded else EVERY_PAIR_UP_TO
    history = advanced(before.history, seen, most_nodes, listing.devices)
    devices = history.nodes["device"]
    rehearsals = before.rehearsals.logged(contacts, outlook.midnight)
    if rehearsals.is_due(outlook.coming.day) and history.days[-1] < outlook.coming.day - 2:
        rehearsals = _rehearsed(rehearsals, history, listing, outlook)
    included = listing.take_part(devices) if crowded else np.ones(len(devices), bool)
    included &= ~np.isin(devices, np.setdiff1d(outlook.unrouted, listing.devices))
    carriers = destinations = _NO_IDS
    utility = np.empty((0, 0), np.float32)
    if included.any() and (any(map(len, listing)) or not crowded):
        network = network_of(history, outlook.coming, included, *listing.roles(devices))
        nodes, utility = _routes(network, history.visits, listing, outlook)
        carriers = np.flatnonzero(included)
        destinations = carriers[nodes]
    relays = relay_utilities(habits_of(history.nodes, history.days, outlook.coming))
    memory = Memory(history, rehearsals)
    return Routing(memory, carriers, destinations, utility, relays, rehearsals.slack())


def _routes(
    network: Network, visits: Array, listing: Listing, outlook: Outlook
) -> tuple[Array, Array]:
    """The nodes that are destinations, and the utilities. Gateways come before members."""
    devices = network.devices
    nodes, gateway = np.arange(len(devices)), np.isin(devices, listing.gateways)
    if len(devices) > EVERY_PAIR_UP_TO:
        nodes = np.append(nodes[gateway], nodes[np.isin(devices, listing.members) & ~gateway])
        nodes = np.sort(nodes[: MOST_CELLS // len(devices)])
    parts = [node_targets(network, nodes)]
    if len(listing.places):
        parts.append(place_targets(network, visits, listing.places))
    if len(listing.groups):
        parts.append(group_targets(network, outlook.group_of(devices), listing.groups))
    return nodes, utilities(network, joined(parts), outlook.vectors_of(devices))


def _rehearsed(
    before: Rehearsals, history: History, listing: Listing, outlook: Outlook
) -> Rehearsals:
    """The embedding is left out: only today's is at hand, and it has seen the days in question."""
    devices = history.nodes["device"]
    included, (carries, barred) = listing.take_part(devices), listing.roles(devices)
    if np.count_nonzero(included) > EVERY_PAIR_UP_TO:
        return before

    def utilities_on(day: int) -> Array:
        network = network_of(history.before(day), Coming(day), included, carries, barred)
        return utilities(network, node_targets(network, np.arange(len(network.devices))))

    today, sources = (outlook.coming.day, outlook.midnight), np.flatnonzero(carries[included])
    # A quiet weekend says little about the week.
    meetings = history.nodes["degree"][included].sum(axis=0)[: len(history.days)]
    replayed = np.isin(outlook.coming.day - history.days, [1, 2])
    liveliness = float(meetings[replayed].sum() / max(2 * meetings.max(), 1))
    return rehearsed(before, devices[included], sources, today, liveliness, utilities_on)
