"""The forwarding policies that ours is compared with: PRoPHET, Spray-and-Wait and BubbleRap."""

import numpy as np

from mobstream.kernels import kernel
from mobstream.model.events import SECOND_MS, Array
from mobstream.routing.simulator import NEVER, SLOT_MS, Messages, Trace, at_birth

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


def prophet(trace: Trace, messages: Messages) -> Array:
    """Copy to a peer with a higher delivery predictability. It learns from the trace's start.

    The equations, the default values and the GRTR strategy are those of RFC 6693.
    """
    arrivals, alive = at_birth(trace.nodes, messages), messages.alive(trace.contacts[:, 0])
    square = (trace.nodes, trace.nodes)
    tables = np.eye(trace.nodes), np.zeros(trace.nodes, np.int32), np.full(square, -NEVER)
    _run_prophet(
        trace.contacts, trace.every, alive, messages.destination.astype(np.uint32), tables, arrivals
    )
    return arrivals


@kernel
def _run_prophet(
    contacts: Array,
    every: int,
    alive: Array,
    destination: Array,
    tables: tuple[Array, Array, Array],
    arrivals: Array,
) -> None:
    predictability, aged, last_met = tables
    nodes = len(aged)
    for row in range(len(contacts)):
        slot, a, b = contacts[row, 0], contacts[row, 1], contacts[row, 2]
        for node in (a, b):
            if aged[node] < slot:
                ageing = _AGEING_A_SLOT ** float(slot - aged[node])
                for other in range(nodes):
                    predictability[node, other] *= ageing
                predictability[node, node], aged[node] = 1.0, slot
        apart, last_met[a, b] = slot - last_met[a, b], slot
        if apart > every:  # An encounter is the start of a contact.
            gain = ENCOUNTER_MAX * min(apart / _TYPICAL_INTERVAL_SLOTS, 1.0)
            for node, peer in ((a, b), (b, a)):
                mine, theirs = predictability[node], predictability[peer]
                old = mine[peer]
                new = ENCOUNTER_FIRST if old < FIRST_THRESHOLD else old + (1 - DELTA - old) * gain
                mine[peer] = new
                for other in range(nodes):
                    mine[other] = max(mine[other], new * theirs[other] * BETA)
        low, high = alive[row, 0], alive[row, 1]
        at_a, at_b, bound_for = arrivals[a, low:high], arrivals[b, low:high], destination[low:high]
        for message in range(high - low):
            if (at_a[message] == NEVER) != (at_b[message] == NEVER):
                lead = predictability[a, bound_for[message]] - predictability[b, bound_for[message]]
                if at_a[message] == NEVER and lead > 0:
                    at_a[message] = slot
                elif at_b[message] == NEVER and lead < 0:
                    at_b[message] = slot


def spray_and_wait(trace: Trace, messages: Messages, copies: int = COPIES) -> Array:
    """A carrier gives half its copies to any peer. With one left, it waits for the destination.

    This is the binary form of Spyropoulos, Psounis and Raghavendra (2005).
    """
    arrivals, alive = at_birth(trace.nodes, messages), messages.alive(trace.contacts[:, 0])
    held = np.where(arrivals == NEVER, 0, copies).astype(np.int32)
    _run_spray(trace.contacts, alive, messages.destination.astype(np.int32), held, arrivals)
    return arrivals


@kernel
def _run_spray(
    contacts: Array, alive: Array, destination: Array, held: Array, arrivals: Array
) -> None:
    for row in range(len(contacts)):
        low, high = alive[row, 0], alive[row, 1]
        for side in range(2):
            carrier, peer = contacts[row, 1 + side], contacts[row, 2 - side]
            mine, theirs = held[carrier, low:high], held[peer, low:high]
            got, bound_for = arrivals[peer, low:high], destination[low:high]
            for message in range(high - low):
                if mine[message] and got[message] == NEVER:
                    given = 0 if bound_for[message] == peer else mine[message] // 2
                    if given or bound_for[message] == peer:
                        got[message], theirs[message] = contacts[row, 0], given
                        mine[message] -= given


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
