"""Replaying contacts under our two forwarding rules, and under those they are compared with."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mobstream.kernels import inner, kernel
from mobstream.model.events import SECOND_MS, Array
from mobstream.routing import adaptive
from mobstream.routing.simulator import (
    NEVER,
    SLOT_MS,
    Messages,
    Period,
    Trace,
    at_birth,
    for_any_destination,
)

_FAMILIAR = 10  # Set by hand.
"""The ties of each node from which BubbleRap's communities are found."""


# PRoPHET's default values, from RFC 6693.
ENCOUNTER_MAX, ENCOUNTER_FIRST, FIRST_THRESHOLD = 0.7, 0.5, 0.1
BETA, GAMMA, DELTA = 0.9, 0.999, 0.01
# The RFC leaves these two to each network.
_TIME_UNIT_MS = 30 * SECOND_MS
_TYPICAL_INTERVAL_SLOTS = 6
_AGEING_A_SLOT = GAMMA ** (SLOT_MS / _TIME_UNIT_MS)

COPIES = 8
"""The copies with which a message starts under Spray-and-Wait."""

_TABLE, _OWN_TABLE, _ADAPTIVE, _PROPHET, _DELEGATION, _SPRAY = range(6)
_UNHELD, _HELD, _GONE = range(3)  # A node does not take again what it has dropped.
_MOST_COPIES = 255
_LONG_AGO = -(1 << 30)


def by_utility(
    trace: Trace, messages: Messages, periods: Iterable[Period], *, remember: bool = True
) -> Array:
    """Copy to a peer whose utility exceeds the slack times the best that the copy has seen.

    That best starts as the source's own, and rises on both sides whenever a copy is made. Without
    `remember` it is the carrier's own. Contacts before the first period are passed over.
    """
    return _replay(_TABLE if remember else _OWN_TABLE, trace, messages, periods)


def by_adaptive_rule(
    trace: Trace, messages: Messages, periods: Iterable[Period], rule: adaptive.Rule = adaptive.RULE
) -> Array:
    """As `adaptive.Router` forwards. Its nodes remember meetings from the trace's start."""
    first = _untaught(trace)._replace(adaptive_slack=adaptive.DEFAULT_SLACK)
    return _replay(_ADAPTIVE, trace, messages, [first, *periods], rule)


def epidemic(trace: Trace, messages: Messages) -> Array:
    """Copy to everyone. Without limits, no policy delivers more, or sooner."""
    return by_utility(trace, messages, [Period(0, for_any_destination(np.ones(trace.nodes)), 0)])


def direct(trace: Trace, messages: Messages) -> Array:
    """Wait for the destination."""
    return by_utility(trace, messages, [_untaught(trace)])


def prophet(trace: Trace, messages: Messages) -> Array:
    """Copy to a peer with a higher delivery predictability. It learns from the trace's start.

    The equations, the default values and the GRTR strategy are those of RFC 6693.
    """
    return _replay(_PROPHET, trace, messages, [_untaught(trace)])


def delegation(trace: Trace, messages: Messages) -> Array:
    """Copy to a peer that has met the destination more often than any that the copy has seen.

    This is the "destination frequency" form of Erramilli, Crovella, Chaintreau and Diot (2008).
    """
    return _replay(_DELEGATION, trace, messages, [_untaught(trace)])


def spray_and_wait(trace: Trace, messages: Messages, copies: int = COPIES) -> Array:
    """A carrier gives half its copies to any peer. With one left, it waits for the destination.

    This is the binary form of Spyropoulos, Psounis and Raghavendra (2005).
    """
    return _replay(_SPRAY, trace, messages, [_untaught(trace)], copies=copies)


def _untaught(trace: Trace) -> Period:
    return Period(0, for_any_destination(np.zeros(trace.nodes)))


class _Carried(NamedTuple):
    """A row for each node and a column for each message."""

    arrivals: Array
    status: Array
    best: Array
    copies: Array
    """Those made so far or, under Spray-and-Wait, those left to give."""


class _Learned(NamedTuple):
    """What each node (rows) has seen for itself of each other."""

    last_met: Array
    value: Array
    """PRoPHET's predictability, or the count of encounters."""
    aged: Array
    """The slot to which each node's predictabilities are aged."""


class _Terms(NamedTuple):
    """An `adaptive.Rule`, with a table for each of its functions."""

    by_meeting: Array
    by_copies: Array
    floor: float
    hurdle: float


def _replay(
    policy: int,
    trace: Trace,
    messages: Messages,
    periods: Iterable[Period],
    rule: adaptive.Rule = adaptive.RULE,
    copies: int = 0,
) -> Array:
    arrivals, square = at_birth(trace.nodes, messages), (trace.nodes, trace.nodes)
    status = (arrivals != NEVER).astype(np.uint8)
    carried = _Carried(arrivals, status, np.zeros(status.shape, np.float32), status * copies)
    last_met = np.full(square, _LONG_AGO, np.int32)
    learned = _Learned(last_met, np.eye(trace.nodes), np.zeros(trace.nodes, np.int32))
    slots, terms = np.ascontiguousarray(trace.contacts[:, 0]), _terms(rule)
    born, source, destination = (np.asarray(column, np.int64) for column in messages[:3])
    upcoming = iter(periods)
    following = next(upcoming, None)
    while (period := following) is not None:
        following = next(upcoming, None)
        edges = [period.first, NEVER if following is None else following.first]
        utility, part = np.array(period.utility, np.float32), slice(*slots.searchsorted(edges))
        if policy == _TABLE:
            new = np.arange(*born.searchsorted(edges))
            carried.best[source[new], new] = utility[source[new], destination[new]]
        slack = period.adaptive_slack if policy == _ADAPTIVE else period.slack
        _exchange(
            policy,
            trace.contacts[part],
            (trace.every, trace.buffer, trace.capacity),
            (messages.alive(slots[part]), destination),
            (utility, float(np.float32(slack)), terms),
            learned,
            carried,
        )
    return arrivals


@lru_cache(4)
def _terms(rule: adaptive.Rule) -> _Terms:
    remembered = range(adaptive.REMEMBERED_S * SECOND_MS // SLOT_MS + 2)
    return _Terms(
        np.array([rule.by_meeting(slots * SLOT_MS / SECOND_MS) for slots in remembered]),
        np.array([rule.by_copies(copies) for copies in range(_MOST_COPIES + 1)]),
        rule.floor,
        rule.hurdle,
    )


@kernel
def _exchange(
    policy: int,
    contacts: Array,
    limits: tuple[int, int, int],
    messages: tuple[Array, Array],
    routes: tuple[Array, float, _Terms],
    learned: _Learned,
    carried: _Carried,
) -> None:
    (every, buffer, capacity), (alive, destination) = limits, messages
    status, lacking = carried.status, np.empty(len(destination) + 1, np.int64)
    for row in range(len(contacts)):
        slot, low, high = contacts[row, 0], alive[row, 0], alive[row, 1]
        _meet(policy, contacts[row], every, learned)
        for side in range(2):
            carrier, peer, count = contacts[row, 1 + side], contacts[row, 2 - side], 0
            mine, theirs = status[carrier, low:high], status[peer, low:high]
            if buffer < high - low:
                _trim(mine, buffer)
            for index in range(high - low - 1, -1, -1):
                lacking[count] = low + index
                count += (mine[index] == _HELD) & (theirs[index] == _UNHELD)
            room = capacity
            for arriving in lacking[:count]:
                if room and destination[arriving] == peer:
                    status[peer, arriving], carried.arrivals[peer, arriving] = _GONE, slot
                    room -= 1
            for message in lacking[:count]:
                if not room:
                    break
                ends = carrier, peer, destination[message]
                if ends[2] != peer and _copies(
                    policy, ends, message, slot, routes, learned, carried
                ):
                    status[peer, message], carried.arrivals[peer, message] = _HELD, slot
                    room -= 1
            if buffer < high - low:
                _trim(theirs, buffer)


@inner
def _trim(status: Array, buffer: int) -> None:
    """Keep the newest messages."""
    for index in range(len(status) - 1, -1, -1):
        if status[index] == _HELD:
            buffer -= 1
            if buffer < 0:
                status[index] = _GONE


@inner
def _meet(policy: int, contact: Array, every: int, learned: Any) -> None:
    slot, a, b, value = contact[0], contact[1], contact[2], learned.value
    apart = slot - learned.last_met[a, b]
    learned.last_met[a, b] = learned.last_met[b, a] = slot
    for node in (a, b):
        if policy == _PROPHET and learned.aged[node] < slot:
            ageing = _AGEING_A_SLOT ** float(slot - learned.aged[node])
            for other in range(len(value)):
                value[node, other] *= ageing
            value[node, node], learned.aged[node] = 1.0, slot
    if apart <= every:  # An encounter is the start of a contact.
        return
    for node, peer in ((a, b), (b, a)):
        if policy == _DELEGATION:
            value[node, peer] += 1
        elif policy == _PROPHET:
            gain, old = ENCOUNTER_MAX * min(apart / _TYPICAL_INTERVAL_SLOTS, 1.0), value[node, peer]
            new = ENCOUNTER_FIRST if old < FIRST_THRESHOLD else old + (1 - DELTA - old) * gain
            value[node, peer] = new
            for other in range(len(value)):
                value[node, other] = max(value[node, other], new * value[peer, other] * BETA)


@inner
def _copies(
    policy: int,
    ends: tuple[int, int, int],
    message: int,
    slot: int,
    routes: tuple[Array, float, Any],
    learned: Any,
    carried: Any,
) -> bool:
    """Whether the carrier gives the peer a copy. If so, what each keeps with it is updated."""
    (carrier, peer, destination), (utility, slack, terms) = ends, routes
    copies = carried.copies[carrier, message]
    if policy == _SPRAY:
        carried.copies[peer, message] = copies // 2
        carried.copies[carrier, message] -= copies // 2
        return bool(copies > 1)
    if policy in (_PROPHET, _DELEGATION):
        own, offer = learned.value[carrier, destination], learned.value[peer, destination]
    else:
        own, offer = utility[carrier, destination], utility[peer, destination]
    if policy == _ADAPTIVE:
        oldest = len(terms.by_meeting) - 1
        own += terms.by_meeting[min(slot - learned.last_met[carrier, destination], oldest)]
        offer += terms.by_meeting[min(slot - learned.last_met[peer, destination], oldest)]
    seen = own if policy in (_PROPHET, _OWN_TABLE) else max(own, carried.best[carrier, message])
    if policy == _ADAPTIVE:
        strictness = slack * terms.by_copies[copies]
        wanted = offer + terms.floor > strictness * (seen + terms.hurdle)
    else:
        wanted = offer > slack * seen
    if wanted:
        for node in (carrier, peer):
            carried.best[node, message] = max(seen, offer)
            carried.copies[node, message] = min(copies + 1, _MOST_COPIES)
    return bool(wanted)


def bubble_ranks(contact: Array, times_met: Array) -> Array:
    """BubbleRap's ranking (Hui, Crowcroft and Yoneki, 2008), as utilities.

    Messages climb by global centrality until the destination's community, then by local.
    Both arguments are square: time in contact, and the days on which each pair has met.
    Centrality is the paper's cumulative window count of distinct peers. Communities are by
    Louvain's method on each node's strongest ties, in place of the paper's k-cliques.
    """
    community = _communities(contact)
    together = community[:, None] == community
    everywhere, local = times_met.sum(axis=1), (times_met * together).sum(axis=1)
    return np.asarray(
        np.where(together, (everywhere.max() + 1 + local)[:, None], everywhere[:, None])
    )


def _communities(contact: Array) -> Array:
    import networkx as nx  # Slow to load, and closing a window has no need of it.

    graph = nx.empty_graph(len(contact))
    for node, peers in enumerate(np.argsort(-contact, axis=1, kind="stable")[:, :_FAMILIAR]):
        ties = zip(peers.tolist(), contact[node, peers].tolist(), strict=True)
        graph.add_weighted_edges_from((node, peer, time) for peer, time in ties if time)
    community = np.zeros(len(contact), np.int32)
    for number, members in enumerate(nx.community.louvain_communities(graph, seed=0)):
        community[list(members)] = number
    return community
