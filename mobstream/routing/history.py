"""Who was about, and who met whom, on each of the last days that had data.

Days are ordinals, as `date.toordinal` gives.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from mobstream.model.events import HOUR_MS, SECOND_MS, Array, distinct, run_starts

ALL_DAY = (1 << 24) - 1  # A bit for each hour.
# The weights here were fitted with those of `utility`, on the traces of
# docs/evaluation/accuracy.md.
HALF_LIFE_DAYS = 7
_SAME_WEEKDAY, _OTHER_KIND = 1.5, 0.5

_MOST_ENTRIES = 200_000
"""A graph with more entries is thinned to about so many, with `_LEAST_A_NODE` for each node."""
_LEAST_A_NODE = 3
_BLOCK_NODES = 2048

# Set by hand, to bound the state. `DAYS` is two half-lives.
DAYS = 14
MOST_TIES = 250_000
_LEVELS_A_DOUBLING = 8
SECONDS = 2 ** (np.arange(256) / _LEVELS_A_DOUBLING) - 1
"""Time in contact is kept in one byte, as a level on this scale."""
WEIGHT = ((SECONDS / 300) ** 0.12).astype(np.float32)
"""What a day counts for at each level: that two met matters far more than for how long."""

TIE = np.dtype([("device", "<i8"), ("peer", "<i8"), ("levels", "u1", DAYS)])
Ties: TypeAlias = NDArray[np.void]
VISIT = np.dtype([("device", "<i8"), ("place", "<i8"), ("levels", "u1", DAYS)])
PlaceVisits: TypeAlias = NDArray[np.void]


def day_similarity(past: Array, coming: int) -> Array:
    """The same weekday counts for more, and a weekend for less towards a working day, or back.

    >>> day_similarity(np.array([1, 2, 6]), coming=8).tolist()  # Day 1 is a Monday.
    [1.5, 1.0, 0.5]
    """
    weekday, target = (past - 1) % 7, (coming - 1) % 7
    same_kind = (weekday > 4) == (target > 4)
    return np.select([weekday == target, same_kind], [_SAME_WEEKDAY, 1.0], _OTHER_KIND)


def recency(count: int, half_life: float = HALF_LIFE_DAYS) -> Array:
    """Weights for that many days, the newest first. Days without data do not age the others."""
    return np.asarray(0.5 ** (np.arange(count) / half_life))


def hours_of(start_ms: Array, end_ms: Array) -> Array:
    """A bit for each hour of the day that each span touches. Times count from a midnight.

    >>> bin(hours_of(np.array([23 * HOUR_MS]), np.array([26 * HOUR_MS]))[0])
    '0b100000000000000000000011'
    """
    first = start_ms // HOUR_MS
    count = ((end_ms - 1) // HOUR_MS - first + 1).clip(1, 24).astype(np.int64)
    bits = ((1 << count) - 1) << first % 24
    return np.asarray((bits | bits >> 24) & ALL_DAY, np.uint32)


def strong_ties(adjacency: csr_array, whole: Array) -> tuple[Array, Array, Array]:
    """Pairs `a < b` and their weights: all of a small graph, and those of the nodes in `whole`.

    In a large one, each other row is cut into equal runs and the strongest of each run is kept.
    """
    count, offsets = adjacency.shape[0], adjacency.indptr
    if adjacency.nnz <= _MOST_ENTRIES:
        row = np.repeat(np.arange(count), np.diff(offsets))
        upper = np.flatnonzero(row < adjacency.indices)
        return row[upper], adjacency.indices[upper], adjacency.data[upper]
    runs, chosen = max(_MOST_ENTRIES // count, _LEAST_A_NODE), []
    for first in range(0, count, _BLOCK_NODES):
        bounds = offsets[first : first + _BLOCK_NODES + 1].astype(np.int64)
        starts = (bounds[:-1, None] + np.diff(bounds)[:, None] * np.arange(runs) // runs).ravel()
        starts = starts[run_starts(starts) & (starts < bounds[-1])]
        # The weight leads and the position follows, so that the maximum says where it lies.
        packed = adjacency.data[bounds[0] : bounds[-1]].astype(np.int64) << 32
        packed |= np.arange(bounds[0], bounds[-1])
        chosen.append(np.maximum.reduceat(packed, starts - bounds[0]) & 0xFFFFFFFF)
    chosen += [np.arange(offsets[node], offsets[node + 1]) for node in np.flatnonzero(whole)]
    entry = np.concatenate(chosen)
    row, column = offsets.searchsorted(entry, "right") - 1, adjacency.indices[entry]
    a, b = np.minimum(row, column), np.maximum(row, column)
    order = (a * count + b).argsort()
    once = order[run_starts(a[order], b[order])]
    return a[once], b[once], adjacency.data[entry[once]]


def _node(label_bytes: int = 1) -> np.dtype[Any]:
    daily = [("hours", "<u4", DAYS), ("degree", "<u2", DAYS)]
    return np.dtype([("device", "<i8"), ("label", f"S{label_bytes}"), *daily])


class Times(NamedTuple):
    """Time that devices spent with peers, or at places. No pair comes twice."""

    device: Array
    other: Array
    ms: Array


class WindowContacts(NamedTuple):
    """One window. Devices and places are ids."""

    day: int
    devices: Array
    labels: Array
    """Bytes, kept so that a device that is away still has a name."""
    hours: Array
    """A bit for each local hour in which the device was about. Never 0."""
    degree: Array
    ties: Times
    visits: Times


@dataclass(frozen=True)
class ContactHistory:
    """The last `DAYS` days. Daily fields have a column for each of `days`, then zeros."""

    days: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """Ordinals, the newest first."""
    nodes: Array = field(default_factory=lambda: np.empty(0, _node()))
    """In order of device."""
    ties: Ties = field(default_factory=lambda: np.empty(0, TIE))
    visits: PlaceVisits = field(default_factory=lambda: np.empty(0, VISIT))

    def before(self, day: int) -> "ContactHistory":
        """Without that day and later ones. All rows stay."""
        later = int(np.count_nonzero(self.days >= day))
        parts = (_shifted(rows, -later) for rows in (self.nodes, self.ties, self.visits))
        return ContactHistory(self.days[later:], *parts)

    def largest_day(self) -> int:
        """The most devices that were about on one day."""
        return int(np.count_nonzero(self.nodes["hours"], axis=0).max())


def advanced(
    before: ContactHistory, window: WindowContacts, most_nodes: int, favoured: Array
) -> ContactHistory:
    """With a window added to its day.

    Beyond `most_nodes`, those that have been away longest are dropped, and beyond `MOST_TIES`,
    the ties that matter least to either end. `favoured` devices and their ties go last.
    """
    turn = int(not len(before.days) or window.day > before.days[0])
    days = np.append([window.day] * turn, before.days)[:DAYS].astype(np.int64)
    nodes = _with_nodes(_shifted(before.nodes, turn), window)
    if len(nodes) > most_nodes:
        lately: Array = (nodes["hours"] > 0) @ recency(DAYS, half_life=1)
        lately += 4 * np.isin(nodes["device"], window.devices) + 2 * np.isin(
            nodes["device"], favoured
        )
        nodes = nodes[np.sort(np.argsort(-lately, kind="stable")[:most_nodes])]
    ids = np.ascontiguousarray(nodes["device"])
    one, other, ms = window.ties
    pairs = Times(np.minimum(one, other), np.maximum(one, other), ms)
    ties = _with_times(_shifted(before.ties, turn), pairs, ids, ids)
    if len(ties) > MOST_TIES:
        ties = _that_matter(ties, ids, favoured)
    places = distinct(np.append(before.visits["place"], window.visits.other))
    visits = _with_times(_shifted(before.visits, turn), window.visits, ids, places)
    return ContactHistory(days, nodes, ties, visits)


def positions(ascending: Array, ids: Array) -> Array:
    """Where each id is in `ascending`, or -1."""
    if not len(ascending):
        return np.full(len(ids), -1)
    found = ascending.searchsorted(ids)
    return np.where(ascending.take(found, mode="clip") == ids, found, -1)


def _shifted(rows: Array, days: int) -> Array:
    """A copy in which every day is that much older."""
    moved = rows.view(np.uint8).copy().view(rows.dtype)
    for name in rows.dtype.names or ():
        if days and rows.dtype[name].shape:
            moved[name] = 0
            kept = DAYS - abs(days)
            moved[name][:, max(days, 0) :][:, :kept] = rows[name][:, max(-days, 0) :][:, :kept]
    return moved


def _with_nodes(old: Array, window: WindowContacts) -> Array:
    old = old.compress(old["hours"].any(axis=1))
    ids = distinct(np.append(old["device"], window.devices))
    nodes = np.zeros(len(ids), _node(max(old["label"].itemsize, window.labels.itemsize)))
    nodes[ids.searchsorted(old["device"])] = old
    here = ids.searchsorted(window.devices)
    nodes["device"], nodes["label"][here] = ids, window.labels
    nodes["hours"][here, 0] |= window.hours
    nodes["degree"][here, 0] = np.maximum(nodes["degree"][here, 0], window.degree.clip(max=0xFFFF))
    return nodes


def _with_times(old: Array, today: Times, devices: Array, others: Array) -> Array:
    """Rows in order of their two ids. Those that are empty, or of unknown devices, are dropped."""
    first, second, _ = old.dtype.names or ()
    old = old.compress(old["levels"].any(axis=1))
    row = positions(devices, np.append(old[first], today.device))
    column = positions(others, np.append(old[second], today.other))
    key = np.where((row < 0) | (column < 0), -1, row * len(others) + column)
    order = key.argsort()
    starts, merged_row = run_starts(key[order]), np.empty(len(key), np.int64)
    merged_row[order] = starts.cumsum() - 1
    source = order[starts]
    rows = np.zeros(len(source), old.dtype)
    rows.put(merged_row[: len(old)], old)
    rows[first], rows[second] = devices.take(row[source]), others.take(column[source])
    here = merged_row[len(old) :]
    seconds = SECONDS[rows["levels"][here, 0]] + today.ms / SECOND_MS
    rows["levels"][here, 0] = np.rint(_LEVELS_A_DOUBLING * np.log2(1 + seconds)).clip(1, 255)
    return rows[np.count_nonzero(key[source] < 0) :]


def _that_matter(ties: Ties, ids: Array, favoured: Array) -> Ties:
    weight = WEIGHT[ties["levels"]] @ recency(DAYS).astype(np.float32)
    a, b = ids.searchsorted(ties["device"]), ids.searchsorted(ties["peer"])
    total = np.bincount(a, weight, len(ids)) + np.bincount(b, weight, len(ids))
    special = np.isin(ids, favoured)
    share = weight / np.minimum(total[a], total[b]) + (special[a] | special[b])
    return ties.take(np.sort(np.argsort(-share, kind="stable")[:MOST_TIES]))
