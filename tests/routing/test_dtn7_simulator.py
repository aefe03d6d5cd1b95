"""The simulation of the dtn7 adapter, against one real `Router` for each node."""

import numpy as np
import pytest

from mobstream.routing.dtn7 import Router, node_of
from mobstream.routing.dtn7_simulator import through_dtn7
from mobstream.routing.policies import by_utility
from mobstream.routing.simulator import (
    NEVER,
    Messages,
    Period,
    Trace,
    at_birth,
    for_any_destination,
    random_messages,
)
from mobstream.routing.store import Routes
from tests.routing.dtnd import eid, peer


def by_routers(trace, messages, periods):
    """A daemon discards a bundle whose id it has seen, and tells its router nothing of that."""
    names = [f"n{node}" for node in range(trace.nodes)]
    number, routes = {name: node for node, name in enumerate(names)}, None
    routers = [Router(name, lambda: routes, lambda name, _: name) for name in names]
    arrivals, repeats = at_birth(trace.nodes, messages), [0] * trace.nodes
    stored = arrivals != NEVER
    for slot, *pair in trace.contacts.tolist():
        if not (begun := [period for period in periods if period.first <= slot]):
            continue
        routes = Routes(number, number, begun[-1].utility, {}, begun[-1].slack)
        for carrier, other in (pair, pair[::-1]):
            routers[carrier].set_peers({names[other]: peer(names[other])})
            alive = (messages.born <= slot) & (slot < messages.born + messages.lifetime)
            for message in np.flatnonzero(alive & stored[carrier]).tolist():
                source, goal = names[messages.source[message]], messages.destination[message]
                pack = {"id": f"dtn://{source}/-0-{message}", "source": eid(source)}
                asked = {"clas": ["mtcp"], "bp": pack | {"destination": eid(names[goal])}}
                answer = routers[carrier].answer(asked | {"type": "RequestSenderForBundle"})
                stored[carrier, message] = not answer["delete_afterwards"]
                for taker in (number[node_of(sender["next_hop"])] for sender in answer["clas"]):
                    if arrivals[taker, message] != NEVER:
                        repeats[taker] += 1
                        continue
                    arrivals[taker, message], stored[taker, message] = slot, taker != goal
                    primary = [7, 0, 0, eid(names[goal]), eid(source), eid(source), [0, message]]
                    bundle = [primary, [6, 2, 0, 0, eid(names[carrier])]]
                    routers[taker].answer({"type": "IncomingBundle", "bndl": bundle})
    return arrivals, repeats


@pytest.mark.parametrize("seed", range(4))
def test_it_does_what_real_routers_do(seed):
    chance, nodes = np.random.default_rng(seed), np.arange(10)
    pairs = np.sort([chance.choice(nodes, 2, replace=False) for _ in range(300)])
    trace = Trace(10, np.column_stack([np.arange(300) // 3, pairs]).astype(np.int32))
    messages = random_messages(nodes, nodes, np.arange(80), 40, 25, seed)
    periods = []
    for first, slack in ((5, 0.8), (30, 0.5), (31, 1.0), (60, 0.7)):
        # Eighths give ties and zeros.
        utility = (chance.integers(0, 5, (10, 10)) / 8).astype(np.float32)
        np.fill_diagonal(utility, 1)
        periods.append(Period(first, utility, slack))
    arrivals, repeats = by_routers(trace, messages, periods)
    run = through_dtn7(trace, messages, periods)
    assert (run.arrivals == arrivals).all()
    assert run.repeats.tolist() == repeats
    assert sum(repeats) > 0


def test_an_older_hop_is_forgotten():
    """The best falls from 0.5 to 0.45 at node 3, which does not know of node 1."""
    trace = Trace(6, np.array([[step, step, step + 1] for step in range(4)], np.int32))
    messages = Messages(*np.array([[0], [0], [5]]))
    utility = np.array([0.1, 0.5, 0.45, 0.42, 0.38, 1], np.float32)
    periods = [Period(0, for_any_destination(utility), 0.8)]
    assert by_utility(trace, messages, periods)[4, 0] == NEVER
    assert through_dtn7(trace, messages, periods).arrivals[4, 0] == 3
