"""The contact graph of a window.

Contact time is added up for one device at a time, so memory never holds all pairs: only each
device's strongest, the pairs that `contact` events state, and those of listed devices.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array

from mobstream.contacts.proximity import (
    Overlaps,
    Search,
    Whereabouts,
    add_nearby,
    candidates,
    index_spans,
    inferred_spans,
    plan_search,
    whereabouts,
)
from mobstream.contacts.stays import Stays
from mobstream.contacts.timelines import Points, Track
from mobstream.kernels import in_blocks, inner, kernel
from mobstream.model.events import Array, run_starts

MEETING = np.dtype([(name, "<i4") for name in ("a", "b", "start", "end")])
"""A contact that an event states."""
Meetings: TypeAlias = NDArray[np.void]
_Rows: TypeAlias = tuple[Array, Array, Array]
"""A sparse matrix: where each row starts, and each entry's peer and milliseconds."""
_BLOCK_DEVICES = 256  # Given to a thread at a time. Set by hand; it changes no result.
_TIES = 8  # Spare room, for the rare pairs whose time and hash both equal those of the weakest.


@dataclass(frozen=True)
class Presence:
    """What is known of a window's devices, which are numbered in the order of `ids`."""

    ids: Array
    length_ms: int
    stays: Stays
    gps: Track
    indoor: Track
    anchors: Points
    meetings: Meetings
    owners: Array | None = None
    """Devices with the same number, of 0 or more, are one person's and are never in contact."""


@dataclass(frozen=True)
class ContactRules:
    """When two devices are in contact, and which of those pairs become edges."""

    radius_m: float
    indoor_radius_m: float
    min_duration_ms: int
    max_neighbours: int
    uncapped: tuple[int, ...] = ()
    """Ids of devices whose pairs with each other are all kept."""


@dataclass(frozen=True)
class Graph:
    """A window's contacts, with a row and a column for each device."""

    adjacency: csr_array
    """Milliseconds in contact; symmetric, with sorted indices."""
    degree: Array
    """Before the cap."""

    @property
    def capped(self) -> int:
        """How many devices lost an edge to the cap."""
        return int(np.count_nonzero(np.diff(self.adjacency.indptr) < self.degree))

    def subgraph(self, present: Array) -> "Graph":
        """Renumbered, without the other devices, which must have no edges."""
        if present.all():
            return self
        number, whole = (present.cumsum() - 1).astype(np.int32), self.adjacency
        parts = (whole.data, number[whole.indices], whole.indptr[np.append(present, True)])
        return Graph(csr_array(parts, shape=(int(present.sum()),) * 2), self.degree[present])


class _Evidence(NamedTuple):
    ids: Array
    stays: Stays
    stay_offsets: Array
    at_aps: Overlaps
    stated_offsets: Array
    stated_peers: Array
    stated_ms: Array
    """Time that only `contact` events know of."""
    uncapped: Array
    owners: Array
    """As in `Presence`, with a number of its own for each other device."""


def contact_graph(presence: Presence, rules: ContactRules) -> Graph:
    """Keep a pair when it is among either device's `max_neighbours` strongest, or is stated."""
    count = len(presence.ids)
    degree = np.zeros(count, np.int32)
    sizes, peers, weights_ms = _strongest_of_all(presence, rules, degree)
    offsets = np.append(0, sizes.cumsum()).astype(np.int32)
    chosen = csr_array((weights_ms, peers, offsets), shape=(count, count))
    # Transposing sorts the indices in linear time. A row then has those that chose its device.
    choosers = chosen.T.tocsr()
    if (sizes == degree).all():
        return Graph(choosers, degree)
    rows = choosers.indptr, choosers.indices, choosers.data
    one_sided = _one_sided((offsets, peers), rows, sizes < degree)
    del chosen, peers, weights_ms
    return Graph(csr_array(_merged(rows, one_sided), shape=(count, count)), degree)


@kernel
def _one_sided(chosen: tuple[Array, Array], choosers: _Rows, capped: Array) -> _Rows:
    """For each device, the capped peers that it chose and that did not choose it, ascending."""
    (own_offsets, own_peers), (offsets, peers, weights_ms) = chosen, choosers
    chosen_by, starts = np.full(len(capped), -1, np.int32), np.zeros(len(capped) + 2, np.int32)
    found_peers, found_ms = np.empty(0, np.int32), np.empty(0, np.int32)
    for filling in range(2):  # The first round counts.
        for device in np.flatnonzero(capped):
            for entry in range(own_offsets[device], own_offsets[device + 1]):
                chosen_by[own_peers[entry]] = device
            for entry in range(offsets[device], offsets[device + 1]):
                peer = peers[entry]
                if chosen_by[peer] != device:
                    if filling:
                        found_peers[starts[peer + 1]] = device
                        found_ms[starts[peer + 1]] = weights_ms[entry]
                    starts[peer + 2 - filling] += 1
        if not filling:
            for row in range(2, len(starts)):
                starts[row] += starts[row - 1]
            found_peers, found_ms = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.int32)
    return starts[:-1], found_peers, found_ms


def _merged(one: _Rows, other: _Rows) -> tuple[Array, Array, Array]:
    """Two matrices with sorted rows and no entry in common, as the parts of a `csr_array`."""
    offsets = one[0] + other[0]
    peers, weights_ms = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.int32)
    _merge(one, other, peers, weights_ms)
    return weights_ms, peers, offsets


@kernel
def _merge(one: _Rows, other: _Rows, peers: Array, weights_ms: Array) -> None:
    taken = 0
    for device in range(len(one[0]) - 1):
        stop = other[0][device + 1]
        for entry in range(one[0][device], one[0][device + 1] + 1):
            last = entry == one[0][device + 1]
            while taken < stop and (last or other[1][taken] < one[1][entry]):
                peers[entry + taken], weights_ms[entry + taken] = other[1][taken], other[2][taken]
                taken += 1
            if not last:
                peers[entry + taken], weights_ms[entry + taken] = one[1][entry], one[2][entry]


def _strongest_of_all(presence: Presence, rules: ContactRules, degree: Array) -> list[Array]:
    count, stays = len(presence.ids), presence.stays
    positioned = len(presence.gps.spans) + len(presence.indoor.spans) > 0
    where = search = None
    if positioned or (len(presence.meetings) and len(stays)):
        radii_m = (rules.radius_m, rules.indoor_radius_m)
        where = whereabouts(count, stays, presence.gps, presence.indoor, presence.anchors, radii_m)
        search = plan_search(where, presence.length_ms) if positioned else None
    stated = _stated(presence.meetings, where, count)
    places = presence.anchors.shape[1] + 1
    alone = ~np.arange(count, dtype=np.int32)
    evidence = _Evidence(
        presence.ids,
        stays,
        stays["device"].searchsorted(np.arange(count + 1, dtype=np.int32)),
        index_spans(
            stays["ap"], stays["device"], stays["start"], stays["end"], places, presence.length_ms
        ),
        stated.indptr.astype(np.int64),
        stated.indices.astype(np.int32),
        stated.data,
        uncapped := np.isin(presence.ids, np.array(rules.uncapped, np.int64)),
        alone if presence.owners is None else np.where(presence.owners < 0, alone, presence.owners),
    )
    limit = min(rules.max_neighbours, count)

    def block(first: int, stop: int) -> tuple[Array, Array, Array]:
        room = (stop - first) * (limit + _TIES) + int(stated.indptr[stop] - stated.indptr[first])
        room += int(uncapped[first:stop].sum()) * len(rules.uncapped)
        sizes, peers, weights_ms = (np.empty(n, np.int32) for n in (stop - first, room, room))
        used = _strongest(
            evidence,
            where if search else None,
            search,
            (first, stop, max(rules.min_duration_ms, 1), limit),
            (degree, sizes, peers, weights_ms),
        )
        return sizes, peers[:used].copy(), weights_ms[:used].copy()

    blocks = in_blocks(block, count, _BLOCK_DEVICES)
    return [np.concatenate(column) for column in zip(*blocks, strict=True)]


def _stated(meetings: Meetings, where: Whereabouts | None, count: int) -> csr_array:
    """An entry for each stated pair: the time that it adds to inferred contact, which may be 0."""
    pair = meetings["a"].astype(np.int64) * count + meetings["b"]
    order = np.lexsort((meetings["start"], pair))
    a, b, start, end = (meetings[name][order] for name in ("a", "b", "start", "end"))
    # Each meeting counts from where the pair's earlier ones stop. Pairs are set apart in time.
    shift = run_starts(pair[order]).cumsum() << 32
    reached = np.maximum.accumulate(shift + end)
    start[1:] = np.minimum(np.maximum(start[1:], reached[:-1] - shift[1:]), end[1:])
    extra_ms = end - start
    if where is not None and len(meetings):
        meeting, begin, stop = inferred_spans(where, a, b, start, end).T
        np.subtract.at(extra_ms, meeting, stop - begin)
    both_ways = (np.tile(extra_ms, 2), (np.append(a, b), np.append(b, a)))
    return coo_array(both_ways, shape=(count, count)).tocsr()


@kernel
def _strongest(
    evidence: _Evidence,
    where: Whereabouts | None,
    search: Search | None,
    bounds: tuple[int, int, int, int],
    out: tuple[Array, Array, Array, Array],
) -> int:
    ids, stays, stay_offsets, at_aps, stated_offsets, stated_peers, stated_ms = evidence[:7]
    uncapped, owners = evidence.uncapped, evidence.owners
    first, stop, min_duration_ms, limit = bounds
    degree, sizes, peers, weights_ms = out
    contact_ms, met = np.zeros(len(ids), np.int32), np.empty(len(ids) + 1, np.int32)
    stated_with = np.zeros(len(ids), np.int32)
    ranks = np.empty(len(ids), np.int64)
    used = 0
    for device in range(first, stop):
        mine = stays[stay_offsets[device] : stay_offsets[device + 1]]
        count = _add_same_ap(mine, at_aps, contact_ms, met)
        if where is not None and search is not None:
            count = add_nearby(where, search, device, contact_ms, met, count)
        for entry in range(stated_offsets[device], stated_offsets[device + 1]):
            peer = met[count] = stated_peers[entry]
            count += contact_ms[peer] == 0
            contact_ms[peer] += stated_ms[entry]
            stated_with[peer] = device + 1
        edges = 0
        for peer in met[:count]:
            long_enough = contact_ms[peer] >= min_duration_ms or stated_with[peer] == device + 1
            if long_enough and owners[peer] != owners[device]:
                met[edges], ranks[edges] = peer, _rank(contact_ms[peer], ids[device], ids[peer])
                edges += 1
            else:
                contact_ms[peer] = 0
        weakest = _kth_largest(ranks[:edges], limit) if edges > limit else 0
        before, room = used, limit + _TIES
        for peer in met[:edges]:
            strong = room > 0 and _rank(contact_ms[peer], ids[device], ids[peer]) >= weakest
            if strong or stated_with[peer] == device + 1 or (uncapped[device] and uncapped[peer]):
                peers[used], weights_ms[used] = peer, contact_ms[peer]
                used, room = used + 1, room - strong
            contact_ms[peer] = 0
        degree[device], sizes[device - first] = edges, used - before
    return used


@inner
def _add_same_ap(stays: Stays, at_aps: Overlaps, contact_ms: Array, met: Array) -> int:
    """Add the overlap of one device's stays with all at the same APs. New devices go in `met`."""
    count = 0
    for stay in stays:
        start, end = stay.start, stay.end
        for starting in range(2):
            low, high = candidates(at_aps, stay.ap, start, end, starting)
            found = at_aps.entries[low:high]
            for entry in range(len(found)):
                # Written without branches: about half of all candidates overlap.
                overlap_ms = max(min(end, found[entry, 2]) - max(start, found[entry, 1]), 0)
                peer = met[count] = found[entry, 0]
                count += (contact_ms[peer] == 0) & (overlap_ms > 0)
                contact_ms[peer] += overlap_ms
    return count


@inner
def _rank(contact_ms: int, one_id: int, other_id: int) -> int:
    """Orders pairs by time, and ties by a hash of the pair, so that low ids do not become hubs."""
    mixed = (one_id ^ other_id) * 0x2545F4914F6CDD1D
    return (contact_ms << 32) | ((mixed >> 32) & 0xFFFFFFFF)


@inner
def _kth_largest(values: Array, k: int) -> int:
    """Quickselect, which reorders `values`. It compiles in a fraction of `np.partition`'s time."""
    low, high = 0, len(values)
    while True:
        middle = (low + high) // 2
        pivot = values[middle]
        values[middle], values[low] = values[low], pivot
        split = low + 1
        for index in range(low + 1, high):
            value = values[index]
            values[index], values[split] = values[split], value
            split += value > pivot
        if split == k:
            return int(pivot)
        if split < k:
            low = split
        else:
            values[low], values[split - 1] = values[split - 1], pivot
            high = split - 1
