"""What the history leads one to expect: how often nodes meet, and who will be about."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mobstream.events import DAY_MS, SECOND_MS, Array
from mobstream.routing.history import DAYS, SECONDS, WEIGHT, History, positions
from mobstream.routing.week import ALL_DAY, HALF_LIFE_DAYS, likeness, recency

_PRESENCE_HALF_LIFE_DAYS = 2
_LASTING = 0.7


class Coming(NamedTuple):
    """When the routes will be used."""

    day: int
    hours: int = ALL_DAY
    """A bit for each local hour."""


class Habits(NamedTuple):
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
    habits: Habits
    timetable: Array
    """A unit vector for each node, of how often it is about in each hour of the day."""
    weights: Array
    """Of each day of the history."""


def habits_of(nodes: Array, days: Array, coming: Coming) -> Habits:
    """A node is judged only by the days since it first appeared."""
    met = nodes["degree"] > 0
    known = np.logical_or.accumulate(met[:, ::-1], axis=1)[:, ::-1]
    weights, lately = _weights(days, coming), _weights(days, coming, _PRESENCE_HALF_LIFE_DAYS)

    def chance(happened: Array) -> Array:
        return np.asarray((happened @ lately + 0.3) / (known @ lately + 0.5))

    soon = chance(met & (nodes["hours"] & coming.hours > 0))
    days_known = (known @ weights).clip(min=weights[0] or 1)
    degree = nodes["degree"] @ weights / days_known
    return Habits(chance(met), soon, np.count_nonzero(met, axis=1), days_known, degree)


def network_of(
    history: History, coming: Coming, included: Array, carries: Array, barred: Array
) -> Network:
    """The masks are over `history.nodes`."""
    nodes, ties, weights = history.nodes[included], history.ties, _weights(history.days, coming)
    habits, devices = habits_of(nodes, history.days, coming), nodes["device"].copy()
    a, b = positions(devices, ties["device"]), positions(devices, ties["peer"])
    inside = np.flatnonzero((a >= 0) & (b >= 0))
    a, b = a[inside], b[inside]
    both_known = np.minimum(habits.days_known[a], habits.days_known[b])
    rate = rates_of(ties["levels"][inside], weights, both_known)
    upper = csr_array((rate, (a, b)), shape=(len(nodes),) * 2)
    timetable = np.zeros((len(nodes), 24), np.float32)
    for day in range(len(history.days)):
        octets = np.ascontiguousarray(nodes["hours"][:, day]).view(np.uint8).reshape(-1, 4)
        timetable += weights[day] * np.unpackbits(octets, axis=1, count=24, bitorder="little")
    rates, roles = csr_array(upper + upper.T), (carries[included], barred[included])
    return Network(devices, *roles, rates, habits, unit_rows(timetable), weights)


def rates_of(levels: Array, weights: Array, days_known: Array) -> Array:
    """A contact that filled much of the latest day is likely to be going on still."""
    lasting = np.minimum(SECONDS * SECOND_MS / DAY_MS, 1)[levels[:, 0]]
    usual = np.log1p(WEIGHT[levels] @ weights / days_known)
    return np.asarray(usual + _LASTING * lasting, np.float32)


def unit_rows(vectors: Array) -> Array:
    """A row of zeros or of NaN becomes zeros."""
    vectors = np.nan_to_num(vectors)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30))


def _weights(days: Array, coming: Coming, half_life: float = HALF_LIFE_DAYS) -> Array:
    weights = np.zeros(DAYS, np.float32)
    weights[: len(days)] = recency(len(days), half_life) * likeness(days, coming.day)
    return weights
