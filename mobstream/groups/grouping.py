"""One window's update: from time at places to groups with lasting ids and their own places."""

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from mobstream.groups.eigen import POWER, needed
from mobstream.groups.history import (
    BLOCK,
    AssociationHistory,
    WindowVisits,
    advanced,
    longest_first,
)
from mobstream.groups.linkage import THRESHOLD, clusters, summed
from mobstream.groups.profiles import ProfileVectors, profiles_of
from mobstream.model.events import Array
from mobstream.model.state import State

NONE = -1
"""The group of a device that is in none."""
LEAST_MEMBERS = 2  # A device alone is no group.

MOST_PLACES = 10  # This and the next are set by hand, to keep a description short.
LEAST_WEIGHT = 0.01
"""A group is described by at most `MOST_PLACES` places, each with at least this weight."""
GROUP_PLACE = np.dtype(
    [(name, np.int64) for name in ("group", "devices", "rank", "place")] + [("weight", np.float64)]
)
GroupPlaces: TypeAlias = NDArray[np.void]

_MEMBER = np.dtype([("device", np.int64), ("group", np.int64)])
Members: TypeAlias = NDArray[np.void]


def inherited(cluster: Array, previous: Array, next_id: int) -> tuple[Array, int]:
    """Each device's group, and the first id that has never been used.

    The largest overlaps between a cluster and an earlier group are matched first. So the larger
    part of a split keeps the id, and a merger takes the id of its larger part.

    >>> inherited(np.array([0, 0, 1, 1, 1, 2]), np.array([7, 7, 7, 7, 7, 7]), next_id=9)
    (array([ 9,  9,  7,  7,  7, -1]), 10)
    """
    sizes = np.bincount(cluster)
    known = (sizes[cluster] >= LEAST_MEMBERS) & (previous != NONE)
    links, overlaps = np.unique(previous[known] * len(sizes) + cluster[known], return_counts=True)
    heirs: dict[int, int] = {}
    taken = set()
    for link in links[np.argsort(-overlaps, kind="stable")].tolist():
        group, heir = divmod(link, len(sizes))
        if heir not in heirs and group not in taken:
            heirs[heir] = group
            taken.add(group)
    ids = np.full(len(sizes), NONE)
    ids[list(heirs)] = list(heirs.values())
    new = np.flatnonzero((ids == NONE) & (sizes >= LEAST_MEMBERS))
    ids[new[np.argsort(-sizes[new], kind="stable")]] = next_id + np.arange(len(new))
    return ids[cluster], next_id + len(new)


def described(profiles: ProfileVectors, group: Array) -> GroupPlaces:
    """Each group's main places, in order of group and of rank, which starts at 1.

    The members' profiles add up to AᵀA of their stacked days. A place's weight is √(Σᵢ wᵢ uᵢ²) over
    its top eigenvectors, scaled to sum to 1. With one mode that is the first eigen-behaviour; with
    more, the first alone would leave out the places of the other days.
    """
    ids, sizes = np.unique(group[group != NONE], return_counts=True)
    sums = summed(profiles.vectors, np.where(group == NONE, -1, ids.searchsorted(group)), len(ids))
    parts = [np.empty(0, GROUP_PLACE)]
    for first in range(0, len(ids), BLOCK):
        places, grams = _grams(sums[first : first + BLOCK], profiles.pairs)
        weights = _weights(grams)
        order = np.argsort(-weights, axis=1, kind="stable")
        weights, places = (np.take_along_axis(a, order, axis=1) for a in (weights, places))
        row, rank = np.nonzero(weights >= LEAST_WEIGHT)
        columns = ids[first + row], sizes[first + row], rank + 1, places[row, rank]
        parts.append(np.rec.fromarrays([*columns, weights[row, rank]], dtype=GROUP_PLACE))
    return np.concatenate(parts)


def _grams(sums: csr_array, pairs: Array) -> tuple[Array, Array]:
    """Each group's main places, and AᵀA among them."""
    count, entries = sums.shape[0], sums.tocoo()
    p, q = pairs[entries.col].T
    half = entries.data * np.where(p == q, 0.5, 0.5**0.5)
    both_ends = np.tile(entries.row, 2), np.append(p, q)
    strength = csr_array((np.tile(half, 2), both_ends))
    row, rank, place, _ = longest_first(strength, MOST_PLACES)
    places = np.full((count, MOST_PLACES), -1)
    places[row, rank] = place
    at_p, at_q = (places[entries.row] == end[:, None] for end in (p, q))
    main = at_p.any(axis=1) & at_q.any(axis=1)
    grams = np.zeros((count, MOST_PLACES, MOST_PLACES))
    grams[entries.row[main], at_p[main].argmax(axis=1), at_q[main].argmax(axis=1)] = half[main]
    return places, grams + grams.transpose(0, 2, 1)


def _weights(grams: Array) -> Array:
    values, vectors = np.linalg.eigh(grams)
    power = values[:, ::-1].clip(0) / values.clip(0).sum(axis=1, keepdims=True).clip(1e-300)
    power *= needed(power, POWER)
    weights = np.sqrt((vectors[:, :, ::-1] ** 2 * power[:, None]).sum(axis=2))
    return np.asarray((weights / weights.sum(axis=1, keepdims=True).clip(1e-300)).round(4))


@dataclass(frozen=True)
class Grouping:
    """The state of the analysis: the history, each device's group, and the first unused id."""

    history: AssociationHistory = field(default_factory=AssociationHistory)
    members: Members = field(default_factory=lambda: np.empty(0, _MEMBER))
    """In order of device."""
    next_id: int = 1

    def group_of(self, devices: Array) -> Array:
        """The group of each device, or `NONE`."""
        if not len(self.members):
            return np.full(len(devices), NONE)
        found = self.members.take(self.members["device"].searchsorted(devices), mode="clip")
        return np.where(found["device"] == devices, found["group"], NONE)

    def stored(self) -> State:
        own = {"members": self.members, "next_id": np.array([self.next_id])}
        return self.history.stored() | own

    @classmethod
    def restored(cls, state: State) -> "Grouping":
        """From what `stored` gave, or with no history if `state` is empty."""
        if not state:
            return cls()
        return cls(AssociationHistory.restored(state), state["members"], int(state["next_id"][0]))

    @classmethod
    def without_history(cls, state: State) -> "Grouping":
        """As `restored`, for a reader of the members alone. The history is far larger."""
        return cls(members=state["members"]) if state else cls()


def update(
    before: Grouping, visits: WindowVisits, threshold: float = THRESHOLD
) -> tuple[Grouping, GroupPlaces]:
    """The groups after one more window, and their places.

    Clusters merge while their mean similarity, from 0 to 1, reaches `threshold`.
    """
    history = advanced(before.history, visits)
    previous, next_id = before.group_of(history.devices), before.next_id
    del before  # Its history is as large as the new one.
    profiles = profiles_of(history)
    cluster = clusters(profiles.vectors, previous, threshold)
    group, next_id = inherited(cluster, previous, next_id)
    members = np.empty(len(group), _MEMBER)
    members["device"], members["group"] = history.devices, group
    return Grouping(history, members[group != NONE], next_id), described(profiles, group)
