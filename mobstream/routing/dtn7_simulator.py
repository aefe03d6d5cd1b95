"""Replaying contacts under the rule that `dtn7.Router` runs, as a dtn7-rs daemon applies it.

It differs from the documented rule in three ways. The best utility does not travel, so a carrier
takes the best among the nodes that it knows to have had the bundle. A carrier cannot ask what a
peer holds, so it may send a bundle that the peer then discards. And it deletes what it delivers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mobstream.kernels import kernel
from mobstream.model.events import Array
from mobstream.routing.simulator import NEVER, Messages, Period, Trace, at_birth


class Dtn7Run(NamedTuple):
    """What happened to the messages."""

    arrivals: Array
    repeats: Array
    """For each node, how often it was sent a message that it had had before."""


def through_dtn7(trace: Trace, messages: Messages, periods: Sequence[Period]) -> Dtn7Run:
    """Contacts before the first period are passed over."""
    run = Dtn7Run(at_birth(trace.nodes, messages), np.zeros(trace.nodes, np.int64))
    slots, firsts = trace.contacts[:, 0], np.array([period.first for period in periods], np.int64)
    lives = np.stack([np.maximum(messages.born, firsts[0]), messages.born + messages.lifetime], 1)
    ends = np.stack([messages.source, messages.destination], 1).astype(np.int64)
    towards = np.stack([period.utility.T for period in periods]).astype(np.float32)
    slacks = np.array([period.slack for period in periods], np.float64)
    _forward(trace.contacts, slots.searchsorted(lives), ends, (firsts, towards, slacks), *run)
    return run


@kernel
def _forward(
    contacts: Array,
    lives: Array,
    ends: Array,
    periods: tuple[Array, Array, Array],
    arrivals: Array,
    repeats: Array,
) -> None:
    """One message at a time, since each carrier has a set of holders for it."""
    firsts, towards, slacks = periods
    nodes = len(repeats)
    holders, best = np.zeros((nodes, nodes), np.bool_), np.zeros(nodes, np.float64)
    for message in range(len(ends)):
        source, destination = ends[message]
        carries, period = np.zeros(nodes, np.bool_), -1
        carries[source], holders[source] = True, False
        holders[source, source] = True
        for row in range(lives[message, 0], lives[message, 1]):
            if not (carries[contacts[row, 1]] or carries[contacts[row, 2]]):
                continue
            slot = contacts[row, 0]
            while period + 1 < len(firsts) and firsts[period + 1] <= slot:
                period += 1
                for node in np.flatnonzero(carries):
                    best[node] = towards[period, destination][holders[node]].max()
            for side in range(2):
                carrier, peer = contacts[row, 1 + side], contacts[row, 2 - side]
                if not carries[carrier] or holders[carrier, peer]:
                    continue
                utility = towards[period, destination]
                if peer == destination:
                    carries[carrier] = False
                elif utility[peer] > slacks[period] * best[carrier]:
                    holders[carrier, peer] = True
                    best[carrier] = max(best[carrier], utility[peer])
                else:
                    continue
                if arrivals[peer, message] != NEVER:
                    repeats[peer] += 1
                    continue
                arrivals[peer, message], carries[peer] = slot, peer != destination
                holders[peer], best[peer] = False, 0
                for known in (source, np.int64(carrier), np.int64(peer)):
                    holders[peer, known] = True
                    best[peer] = max(best[peer], utility[known])
