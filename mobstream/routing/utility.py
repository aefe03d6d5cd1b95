"""Each node's utility for each destination, from what the history leads one to expect.

*Reach* estimates the chance that a node gets a message to the destination, itself or through a
peer. The forwarding rule compares ratios, and the ratios of such chances say little about how many
copies are worth making. So the utility falls with a node's rank in the order of reach, and the
surer that order is, the faster: a steep fall makes few copies, and a gentle one many.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from mobstream.model.events import DAY_MS, SECOND_MS, Array
from mobstream.routing.history import (
    ALL_DAY,
    DAYS,
    HALF_LIFE_DAYS,
    SECONDS,
    WEIGHT,
    ContactHistory,
    PlaceVisits,
    day_similarity,
    positions,
    recency,
)

# The constants were fitted by simulation on the traces of docs/evaluation/accuracy.md; the optimum
# is broad.
_PRESENCE_HALF_LIFE_DAYS = 2  # Of past days, in the chance that a node is about.
_LASTING = 0.7
"""What is added to the rate of a pair that was in contact for the whole of the latest day."""

BEST_RELAY = 0.5
"""Well under the destination's own 1, so that a copy that has met it is passed on no further."""

# What is added to a pair's rate for common peers, for being busy at the same hours, and for
# lying close in the embedding; each as a share of the rates themselves.
_COMMON_PEERS, _SAME_HOURS, _EMBEDDED = 0.35, 0.22, 0.12
# The time in which to meet; what a relay's reach counts for; how fast that fades as relays abound.
_HORIZON_DAYS, _SECOND_HAND, _SCARCE = 0.37, 0.7, 6
# Towards a destination whose chance of being about is `_LONG_AWAY`, a node with under this share
# of the usual reach is worth no copy. The share falls steeply as the chance rises.
_HOPELESS, _LONG_AWAY = 0.035, 0.45
# Cost = steepness × (rank + _CURVE × rank² − _BY_REACH × log reach + the node's handicap).
_STEEPNESS, _CURVE, _BY_REACH = 0.95, 1.7, 0.24
_BY_EASE, _BY_NOVELTY, _BY_ABSENCE = 0.7, 1.0, 1.3
_BUSY, _TOO_BUSY, _AWAY = 0.05, 0.06, 0.1
_FAIR_SHARE = 2.5  # Times the mean rate of meetings. Busier nodes are marked down.
_CELLS_A_BLOCK = 1 << 20
_STEPS_A_DOUBLING_BITS, _DOUBLINGS = 5, 20


class ForecastPeriod(NamedTuple):
    """When the routes will be used."""

    day: int
    hours: int = ALL_DAY
    """A bit for each local hour."""


class NodeTraits(NamedTuple):
    """A number for each node."""

    presence: Array
    """The chance of having any contact on the coming day."""
    soon: Array
    """The same, and of being about in the coming hours."""
    days_seen: Array
    days_known: Array
    """The weight of the days since the first on which it had a contact."""
    degree: Array
    """Peers a day."""


@dataclass(frozen=True)
class Network:
    """The nodes that routes are made for. They are numbered in the order of `devices`."""

    devices: Array
    carries: Array
    """Which of them take other nodes' messages."""
    barred: Array
    """Which of them only receive their own."""
    rates: csr_array
    """Meetings a day, symmetric, and damped so that close company counts for only so much."""
    traits: NodeTraits
    timetable: Array
    """A unit vector for each node, of how often it is about in each hour of the day."""
    weights: Array
    """Of each day of the history."""


def traits_of(nodes: Array, days: Array, period: ForecastPeriod) -> NodeTraits:
    """The traits of a history's nodes. Each is judged by the days since it first appeared."""
    met = nodes["degree"] > 0
    known = np.logical_or.accumulate(met[:, ::-1], axis=1)[:, ::-1]
    weights, lately = _weights(days, period), _weights(days, period, _PRESENCE_HALF_LIFE_DAYS)

    def chance(happened: Array) -> Array:
        return np.asarray((happened @ lately + 0.3) / (known @ lately + 0.5))

    soon = chance(met & (nodes["hours"] & period.hours > 0))
    days_known = (known @ weights).clip(min=weights[0] or 1)
    degree = nodes["degree"] @ weights / days_known
    return NodeTraits(chance(met), soon, np.count_nonzero(met, axis=1), days_known, degree)


def network_of(
    history: ContactHistory, period: ForecastPeriod, included: Array, carries: Array, barred: Array
) -> Network:
    """The `included` nodes, as expected in the period. The masks are over `history.nodes`."""
    nodes, ties, weights = history.nodes[included], history.ties, _weights(history.days, period)
    traits, devices = traits_of(nodes, history.days, period), nodes["device"].copy()
    a, b = positions(devices, ties["device"]), positions(devices, ties["peer"])
    inside = np.flatnonzero((a >= 0) & (b >= 0))
    a, b = a[inside], b[inside]
    both_known = np.minimum(traits.days_known[a], traits.days_known[b])
    rate = rates_of(ties["levels"][inside], weights, both_known)
    upper = csr_array((rate, (a, b)), shape=(len(nodes),) * 2)
    timetable = np.zeros((len(nodes), 24), np.float32)
    for day in range(len(history.days)):
        octets = np.ascontiguousarray(nodes["hours"][:, day]).view(np.uint8).reshape(-1, 4)
        timetable += weights[day] * np.unpackbits(octets, axis=1, count=24, bitorder="little")
    rates, roles = csr_array(upper + upper.T), (carries[included], barred[included])
    return Network(devices, *roles, rates, traits, unit_rows(timetable), weights)


def rates_of(levels: Array, weights: Array, days_known: Array) -> Array:
    """A contact that filled much of the latest day is likely to be going on still."""
    lasting = np.minimum(SECONDS * SECOND_MS / DAY_MS, 1)[levels[:, 0]]
    usual = np.log1p(WEIGHT[levels] @ weights / days_known)
    return np.asarray(usual + _LASTING * lasting, np.float32)


def unit_rows(vectors: Array) -> Array:
    """A row of zeros or of NaN becomes zeros."""
    vectors = np.nan_to_num(vectors)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30))


def _weights(days: Array, period: ForecastPeriod, half_life: float = HALF_LIFE_DAYS) -> Array:
    weights = np.zeros(DAYS, np.float32)
    weights[: len(days)] = recency(len(days), half_life) * day_similarity(days, period.day)
    return weights


class Targets(NamedTuple):
    """A row for each destination. Matrices have a column for each node of the network."""

    rates: csr_array
    inside: csr_array
    """The nodes at which a message has arrived: one, a group's members, or none for a place."""
    node: Array
    """Its number, or -1."""

    def part(self, rows: slice) -> "Targets":
        return Targets(self.rates[rows], self.inside[rows], self.node[rows])


def node_targets(network: Network, nodes: Array) -> Targets:
    """Some of the network's nodes, given by number, as destinations."""
    inside = _marks(np.arange(len(nodes)), nodes, len(nodes), network)
    return Targets(network.rates[nodes], inside, nodes)


def place_targets(network: Network, visits: PlaceVisits, places: Array) -> Targets:
    """A place is met by being there. `places` are ids, ascending."""
    row, node = positions(places, visits["place"]), positions(network.devices, visits["device"])
    kept = (row >= 0) & (node >= 0)
    row, node, shape = row[kept], node[kept], (len(places), len(network.devices))
    rate = rates_of(visits["levels"][kept], network.weights, network.traits.days_known[node])
    nobody = _marks(row[:0], node[:0], len(places), network)
    return Targets(csr_array((rate, (row, node)), shape), nobody, np.full(len(places), -1))


def group_targets(network: Network, group_of_node: Array, groups: Array) -> Targets:
    """A group is met by meeting any member. `groups` are ascending."""
    row = positions(groups, group_of_node)
    members = _marks(row[row >= 0], np.flatnonzero(row >= 0), len(groups), network)
    return Targets(csr_array(members @ network.rates).log1p(), members, np.full(len(groups), -1))


def joined(parts: list[Targets]) -> Targets:
    """Several sets of destinations as one, in the order given."""
    if len(parts) == 1:
        return parts[0]
    rates, inside, node = zip(*parts, strict=True)
    return Targets(csr_array(vstack(rates)), csr_array(vstack(inside)), np.concatenate(node))


def _marks(rows: Array, nodes: Array, count: int, network: Network) -> csr_array:
    return csr_array((np.ones(len(rows), np.float32), (rows, nodes)), (count, len(network.devices)))


class _Terms(NamedTuple):
    """What all destinations share."""

    rates: Any
    """Dense where that is faster."""
    totals: Array
    busy: Array
    """Factors: `busy @ busy.T` is the rate expected from totals and timetables alone."""
    directions: Array | None
    floor: float
    handicap: Array


def utilities(network: Network, targets: Targets, vectors: Array | None = None) -> Array:
    """A row for each node and a column for each target, from 0 to 1.

    `vectors` is the embedding, with NaN for a node that has none.
    """
    nodes, count = len(network.devices), len(targets.node)
    utility = np.zeros((nodes, count), np.float32)
    terms, block = _terms(network, vectors), max(_CELLS_A_BLOCK // max(nodes, 1), 1)
    for first in range(0, count, block):
        part = targets if count <= block else targets.part(slice(first, first + block))
        arrived = part.inside.nonzero()[::-1]
        found = _graded(_exposure(terms, part, network.carries, arrived), terms, network, part)
        found[arrived] = 1
        utility[:, first : first + block] = found
    return utility


def relay_utilities(traits: NodeTraits) -> Array:
    """Each node's utility for a destination of which nothing is known: by its peers a day."""
    degree = traits.degree.astype(np.float32)[:, None]
    rank = _ranks(degree, traits.degree > 0)[:, 0]
    cost = _STEEPNESS * (rank + _CURVE * rank**2) - _AWAY * np.log(traits.soon)
    return np.asarray(_falling(np.where(traits.degree > 0, cost, np.inf)), np.float32)


def _terms(network: Network, vectors: Array | None) -> _Terms:
    traits, nodes = network.traits, len(network.devices)
    rates = network.rates.toarray() if nodes**2 <= _CELLS_A_BLOCK else network.rates
    totals = np.asarray(network.rates.sum(axis=1), np.float32)
    active = max(int(np.count_nonzero(totals)), 1)
    mean = max(float(totals.sum()) / active, 1e-9)
    busy = (totals / mean)[:, None] ** 2 * network.timetable
    busy *= np.sqrt(_SAME_HOURS * mean * active / max(float((busy.sum(axis=0) ** 2).sum()), 1e-9))
    direct = _HORIZON_DAYS * (1 + _COMMON_PEERS) * mean
    usual = -np.expm1(-direct / active * (1 + _SECOND_HAND * direct))
    share = totals / mean
    handicap = (
        _TOO_BUSY * np.log(np.maximum(share / _FAIR_SHARE, 1))
        - _BUSY * np.log(np.minimum(share, _FAIR_SHARE) + 0.2)
        - _AWAY * np.log(traits.soon)
    )
    directions = None if vectors is None else unit_rows(vectors)
    return _Terms(rates, totals, busy, directions, _HOPELESS * usual, handicap.astype(np.float32))


def _exposure(terms: _Terms, targets: Targets, carries: Array, arrived: tuple[Array, ...]) -> Array:
    """Meetings to expect with each target, at first or second hand. Reach is 1 − e^−exposure."""
    via = (_COMMON_PEERS / terms.totals.clip(min=1e-9))[:, None]
    is_node = (targets.node >= 0)[:, None]
    met = np.ascontiguousarray(targets.rates.toarray().T)
    direct = terms.rates @ met
    direct *= via
    direct += met
    direct += terms.busy @ (terms.busy[targets.node] * is_node).T
    if terms.directions is not None:
        near = terms.directions @ (terms.directions[targets.node] * is_node).T
        near[arrived] = 0
        near = np.square(near.clip(min=0))
        direct += near * (_EMBEDDED * met.sum(axis=0) / near.sum(axis=0).clip(min=1e-9))
    direct *= _HORIZON_DAYS
    direct[arrived] = 0
    passed_on = (1 - np.exp(-direct)) * carries[:, None]
    onward = terms.rates @ passed_on
    onward += via / 2 * (terms.rates @ onward) + terms.busy @ (terms.busy.T @ passed_on)
    # Where most relays would do, counting them only finds the hubs, for every destination alike.
    scarcity = 1 - passed_on.sum(axis=0) / max(np.count_nonzero(carries & (terms.totals > 0)), 1)
    direct += _SECOND_HAND * _HORIZON_DAYS * scarcity.clip(min=0) ** _SCARCE * onward
    direct[arrived] = 0
    return np.asarray(direct, np.float32)


def _graded(exposure: Array, terms: _Terms, network: Network, targets: Targets) -> Array:
    reach, traits = 1 - np.exp(-exposure), network.traits
    ranked = network.carries & (terms.totals > 0)
    is_node = targets.node >= 0
    regular = np.quantile(traits.presence, 0.75)  # Where all come and go, nobody stands out.
    presence = np.where(is_node, np.minimum(traits.presence[targets.node] / regular, 1), 1)
    novelty = np.where(is_node, 1 / traits.days_seen[targets.node].clip(min=1), 0)
    ease = ranked.astype(np.float32) @ reach / max(np.count_nonzero(ranked), 1)
    # Fewer copies go towards one that all can reach or that may be away, and more towards one
    # that is little known.
    steepness = _STEEPNESS * np.exp(_BY_EASE * ease - _BY_NOVELTY * novelty) / presence**_BY_ABSENCE
    cost = _ranks(exposure, ranked)
    cost += _CURVE * cost * cost
    cost -= _BY_REACH * np.log(reach.clip(min=1e-9))
    cost += terms.handicap[:, None]
    cost *= steepness.astype(np.float32)
    useful = (reach > terms.floor * (_LONG_AWAY / presence) ** 6) & ~network.barred[:, None]
    cost += np.where(useful, np.float32(0), np.float32(np.inf))
    return _falling(cost)


def _falling(cost: Array) -> Array:
    """`BEST_RELAY` for the least cost of each column, and less by a factor of e for each unit."""
    least = cost.min(axis=0, initial=1e30)
    return np.asarray(BEST_RELAY * np.exp(least - cost))


def _ranks(values: Array, ranked: Array) -> Array:
    """For each cell, the share of the `ranked` rows that are ahead of it in its column.

    Values are counted in steps of about 2%, read from their bits, so nothing is sorted and
    near-equal nodes share a rank.
    """
    steps, columns = _DOUBLINGS << _STEPS_A_DOUBLING_BITS, values.shape[1]
    step = np.abs(values).view(np.int32) >> (23 - _STEPS_A_DOUBLING_BITS)
    behind = np.minimum(step.max(axis=0, initial=0) - step, steps - 1)
    cell = behind * np.int64(columns) + np.arange(columns)
    counts = np.bincount(cell[ranked].ravel(), minlength=steps * columns).astype(np.float32)
    ahead = counts.reshape(steps, columns).cumsum(axis=0).ravel() - counts / 2
    return np.asarray((ahead / max(np.count_nonzero(ranked), 1)).take(cell), np.float32)
