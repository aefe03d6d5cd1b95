"""Destinations: nodes, places and groups, each described by how often every node meets it."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from mobstream.events import Array
from mobstream.routing.history import positions
from mobstream.routing.network import Network, rates_of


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
    inside = _marks(np.arange(len(nodes)), nodes, len(nodes), network)
    return Targets(network.rates[nodes], inside, nodes)


def place_targets(network: Network, visits: Array, places: Array) -> Targets:
    """A place is met by being there. `places` are ids, ascending."""
    row, node = positions(places, visits["place"]), positions(network.devices, visits["device"])
    kept = (row >= 0) & (node >= 0)
    row, node, shape = row[kept], node[kept], (len(places), len(network.devices))
    rate = rates_of(visits["levels"][kept], network.weights, network.habits.days_known[node])
    nobody = _marks(row[:0], node[:0], len(places), network)
    return Targets(csr_array((rate, (row, node)), shape), nobody, np.full(len(places), -1))


def group_targets(network: Network, group_of_node: Array, groups: Array) -> Targets:
    """A group is met by meeting any member. `groups` are ascending."""
    row = positions(groups, group_of_node)
    members = _marks(row[row >= 0], np.flatnonzero(row >= 0), len(groups), network)
    return Targets(csr_array(members @ network.rates).log1p(), members, np.full(len(groups), -1))


def joined(parts: list[Targets]) -> Targets:
    if len(parts) == 1:
        return parts[0]
    rates, inside, node = zip(*parts, strict=True)
    return Targets(csr_array(vstack(rates)), csr_array(vstack(inside)), np.concatenate(node))


def _marks(rows: Array, nodes: Array, count: int, network: Network) -> csr_array:
    return csr_array((np.ones(len(rows), np.float32), (rows, nodes)), (count, len(network.devices)))
