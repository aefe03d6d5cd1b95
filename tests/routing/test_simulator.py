from collections import Counter
from copy import deepcopy

import numpy as np
import pytest

from mobstream.routing import adaptive
from mobstream.routing.policies import (
    bubble_ranks,
    by_adaptive_rule,
    by_utility,
    delegation,
    direct,
    epidemic,
    prophet,
    spray_and_wait,
)
from mobstream.routing.rule import RouteTable
from mobstream.routing.simulator import (
    CONTACT,
    NEVER,
    SLOT_MS,
    Messages,
    Period,
    Trace,
    for_any_destination,
    merged,
    random_messages,
    score,
    slotted,
)


def trace_of(nodes, *rows):
    return Trace(nodes, np.array(rows, np.int32).reshape(-1, 3))


def message(source, destination, born=0, lifetime=100):
    return Messages(np.array([born]), np.array([source]), np.array([destination]), lifetime)


def holders(arrivals):
    return {node: slot for node, slot in enumerate(arrivals[:, 0].tolist()) if slot != NEVER}


def ranked(*utilities, first=0, slack=1.0):
    return Period(first, for_any_destination(np.array(utilities)), slack)


def random_case(seed, nodes=9):
    chance = np.random.default_rng(seed)
    a = chance.integers(nodes, size=150)
    b = (a + chance.integers(1, nodes, 150)) % nodes
    start = chance.integers(600 * SLOT_MS, size=150)
    trace = slotted(nodes, a, b, start, start + chance.integers(1, 4 * SLOT_MS, 150))
    everyone = np.arange(nodes)
    periods = [Period(first, chance.random((nodes, nodes)), 0.75) for first in (0, 200, 330)]
    return trace, random_messages(everyone, everyone, np.arange(500), 70, 120, seed), periods


def one_by_one(trace, messages, copies):
    """`copies(state, row, carrier, peer, destination)` decides, and may change the state."""
    arrivals = np.full((trace.nodes, len(messages.born)), NEVER)
    for number, (born, source, destination) in enumerate(np.transpose(messages[:3]).tolist()):
        held, state = {source: born}, {"source": source, "born": born}
        for row, (slot, a, b) in enumerate(trace.contacts.tolist()):
            for carrier, peer in ((a, b), (b, a)) * (born <= slot < born + messages.lifetime):
                able = carrier in held and peer not in held and carrier != destination
                if able and (peer == destination or copies(state, row, carrier, peer, destination)):
                    held[peer] = slot
        arrivals[list(held), number] = list(held.values())
    return arrivals


def test_epidemic_follows_time_and_the_destination_keeps_what_it_gets():
    trace = trace_of(6, (1, 1, 4), (2, 0, 1), (3, 1, 2), (5, 2, 3), (6, 3, 4), (7, 0, 5))
    arrivals = epidemic(trace, message(0, 3))
    assert holders(arrivals) == {0: 0, 1: 2, 2: 3, 3: 5, 5: 7}
    assert score(arrivals, message(0, 3)) == (1, 5, 4, 1)


def test_a_message_lives_from_its_own_slot_for_exactly_its_lifetime():
    arrived = [
        1 in holders(direct(trace_of(2, (slot, 0, 1)), message(0, 1, 5, 3))) for slot in range(4, 9)
    ]
    assert arrived == [False, True, True, True, False]


def test_nothing_delivered_has_no_delay():
    found = score(direct(trace_of(3, (1, 0, 1), (2, 1, 2)), message(0, 2)), message(0, 2))
    assert (found.delivery, found.transmissions) == (0, 0)
    assert np.isnan(found.delay)


def test_a_copy_remembers_the_best_that_it_has_seen():
    trace = trace_of(6, (1, 0, 1), (2, 0, 2), (3, 0, 3), (4, 3, 4))
    period = ranked(0.125, 0.5, 0.25, 0.3, 0.2, 0, slack=0.5)
    # Node 1 raises the bar to 0.25, which node 2 only equals. Node 3 inherits it.
    assert holders(by_utility(trace, message(0, 5), [period])) == {0: 0, 1: 1, 3: 3}
    assert len(holders(by_utility(trace, message(0, 5), [period], remember=False))) == 5


def test_spray_halves_its_copies_and_then_waits():
    trace = trace_of(7, (1, 0, 1), (2, 0, 2), (3, 0, 3), (4, 1, 4), (5, 4, 5), (6, 4, 6))
    assert holders(spray_and_wait(trace, message(0, 6), 4)) == {0: 0, 1: 1, 2: 2, 4: 4, 6: 6}


def test_prophet_climbs_by_encounters_and_transitivity():
    # P(1, 3) = 0.5 and P(2, 3) = 0.5 × 0.5 × 0.9. Node 0 then has less than either, and node 4
    # less than node 0.
    trace = trace_of(5, (0, 1, 3), (0, 1, 2), (10, 0, 2), (11, 0, 4), (12, 1, 2))
    assert holders(prophet(trace, message(0, 3, born=10))) == {0: 10, 2: 10, 1: 12}


def test_bubbles_climb_to_the_community_and_then_within_it():
    met = np.zeros((7, 7))
    for a, b in ("01", "02", "12", "34", "35", "36", "45", "23"):
        met[int(a), int(b)] = met[int(b), int(a)] = 1
    to_6 = bubble_ranks(met, met)[:, 6]
    assert to_6[0] == to_6[1] < to_6[2] < to_6[4] == to_6[5] < to_6[3]


@pytest.mark.parametrize("seed", range(4))
def test_the_rule_matches_its_slow_twin(seed):
    trace, messages, periods = random_case(seed)

    def utility(slot, node, destination):
        return [p for p in periods if p.first <= slot][-1].utility[node, destination]

    def copies(best, row, carrier, peer, destination):
        best.setdefault(best["source"], utility(best["born"], best["source"], destination))
        offer = utility(trace.contacts[row, 0], peer, destination)
        seen = max(best[carrier], utility(trace.contacts[row, 0], carrier, destination))
        if offer > 0.75 * seen:
            best[carrier] = best[peer] = max(seen, offer)
        return peer in best

    assert (by_utility(trace, messages, periods) == one_by_one(trace, messages, copies)).all()


@pytest.mark.parametrize("seed", range(4))
def test_the_adaptive_rule_is_the_one_that_routers_run(seed):
    trace, messages, periods = random_case(seed)
    periods = [p._replace(utility=p.utility**4 / 2, adaptive_slack=0.4) for p in periods[1:]]
    names = {str(node): node for node in range(trace.nodes)}
    routers, after_each = [adaptive.Router(name) for name in names], []
    for slot, a, b in trace.contacts.tolist():
        routers[a].met(str(b), slot * 300)
        routers[b].met(str(a), slot * 300)
        tables = [
            RouteTable(names, names, p.utility, {}, 1, 0.4) for p in periods if p.first <= slot
        ]
        after_each.append((deepcopy(routers), tables[-1] if tables else None, slot * 300))

    def copies(headers, row, carrier, peer, destination):
        (routers, routes, now_s), to = after_each[row], str(destination)
        header, offer = (
            headers.get(carrier, adaptive.Header()),
            routers[peer].offer(routes, to, now_s),
        )
        if header := routers[carrier].forward(routes, header, to, offer, now_s):
            headers[carrier] = headers[peer] = header
        return bool(header)

    assert (by_adaptive_rule(trace, messages, periods) == one_by_one(trace, messages, copies)).all()


def test_delegation_copies_only_to_a_new_record_of_meetings():
    before = [(0, 1, 4), (0, 2, 4), (0, 3, 4), (2, 3, 4)]
    trace = trace_of(5, *before, (5, 0, 1), (6, 0, 2), (7, 1, 3))
    assert holders(delegation(trace, message(0, 4, born=5))) == {0: 5, 1: 5, 3: 7}


def test_a_full_buffer_drops_the_oldest_for_good_and_a_narrow_contact_delivers_first():
    messages = Messages(np.arange(3), np.zeros(3, int), np.array([1, 2, 2]))
    trace = trace_of(3, (5, 0, 1), (6, 0, 1), (7, 1, 2))
    narrow, small = (
        epidemic(trace._replace(**{name: 1}), messages) for name in ("capacity", "buffer")
    )
    assert narrow[1:].tolist() == [[5, NEVER, 6], [NEVER, NEVER, 7]]
    assert small[1:].tolist() == [[NEVER, NEVER, 5], [NEVER, NEVER, 7]]


@pytest.mark.parametrize("seed", range(4))
def test_no_exchange_goes_over_its_capacity_and_limits_never_help_epidemic(seed):
    trace, messages, _ = random_case(seed)
    limited = epidemic(trace._replace(buffer=4, capacity=1), messages)
    assert (limited >= epidemic(trace, messages)).all()
    limited[messages.source, np.arange(len(messages.born))] = NEVER
    for node, got in enumerate(limited):
        met = trace.contacts[(trace.contacts[:, 1:] == node).any(axis=1), 0]
        assert Counter(got[got != NEVER].tolist()) <= Counter(met.tolist())


@pytest.mark.parametrize("seed", range(4))
def test_spray_matches_its_slow_twin(seed):
    trace, messages, _ = random_case(seed)

    def copies(left, _row, carrier, peer, _destination):
        left.setdefault(left["source"], 8)
        left[peer] = left[carrier] // 2
        left[carrier] -= left[peer]
        return left[peer] > 0

    assert (spray_and_wait(trace, messages) == one_by_one(trace, messages, copies)).all()


@pytest.mark.parametrize("seed", range(4))
def test_prophet_matches_the_equations_of_its_rfc(seed):
    trace, messages, _ = random_case(seed)
    table, now, last, after_each = np.eye(trace.nodes), 0, {}, []
    for slot, a, b in trace.contacts.tolist():
        table, now = table * 0.999 ** (10 * (slot - now)), slot
        np.fill_diagonal(table, 1)
        apart, last[a, b] = slot - last.get((a, b), -1000), slot
        for node, peer in ((a, b), (b, a)) * (apart > 1):
            old = table[node, peer]
            table[node, peer] = 0.5 if old < 0.1 else old + (0.99 - old) * 0.7 * min(apart / 6, 1)
            table[node] = np.maximum(table[node], table[node, peer] * table[peer] * 0.9)
        after_each.append(table)

    def copies(_state, row, carrier, peer, destination):
        return after_each[row][peer, destination] > after_each[row][carrier, destination]

    assert (prophet(trace, messages) == one_by_one(trace, messages, copies)).all()


@pytest.mark.parametrize("seed", range(10))
def test_nothing_beats_epidemic_and_direct_beats_nothing(seed):
    trace, messages, periods = random_case(seed)
    first, last = epidemic(trace, messages), direct(trace, messages)
    assert (first == one_by_one(trace, messages, lambda *_: True)).all()
    for arrivals in (
        by_utility(trace, messages, periods),
        by_utility(trace, messages, periods, remember=False),
        prophet(trace, messages),
        spray_and_wait(trace, messages),
    ):
        assert ((first <= arrivals) & (arrivals <= last)).all()


def test_a_lasting_contact_can_be_thinned():
    spans = np.array([[0], [1], [2 * SLOT_MS + 5], [13 * SLOT_MS]])
    assert slotted(2, *spans, every=6).contacts[:, 0].tolist() == [2, 6, 12]


def test_spans_that_touch_become_one():
    spans = [(0, 1, 50, 60), (0, 1, 0, 30), (0, 2, 5, 6), (0, 1, 10, 20), (0, 1, 30, 40)]
    assert merged(np.array(spans, CONTACT)).tolist() == [
        (0, 1, 0, 40),
        (0, 1, 50, 60),
        (0, 2, 5, 6),
    ]
