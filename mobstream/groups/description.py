"""Each group's own eigen-behaviour, as places in order of weight."""

import numpy as np
from scipy.sparse import csr_array

from mobstream.events import Array
from mobstream.groups.eigen import POWER, needed
from mobstream.groups.history import BLOCK, longest_first
from mobstream.groups.lineage import NONE
from mobstream.groups.linkage import summed
from mobstream.groups.profiles import Profiles

MOST_PLACES = 10
LEAST_WEIGHT = 0.01
ROW = np.dtype(
    [(name, np.int64) for name in ("group", "devices", "rank", "place")] + [("weight", np.float64)]
)


def described(profiles: Profiles, group: Array) -> Array:
    """Rows in order of group and rank, which starts at 1.

    The members' profiles add up to AᵀA of their stacked days. A place's weight is √(Σᵢ wᵢ uᵢ²) over
    its top eigenvectors, scaled to sum to 1. With one mode that is the first eigen-behaviour; with
    more, the first alone would leave out the places of the other days.
    """
    ids, sizes = np.unique(group[group != NONE], return_counts=True)
    sums = summed(profiles.vectors, np.where(group == NONE, -1, ids.searchsorted(group)), len(ids))
    parts = [np.empty(0, ROW)]
    for first in range(0, len(ids), BLOCK):
        places, grams = _grams(sums[first : first + BLOCK], profiles.pairs)
        weights = _weights(grams)
        order = np.argsort(-weights, axis=1, kind="stable")
        weights, places = (np.take_along_axis(a, order, axis=1) for a in (weights, places))
        row, rank = np.nonzero(weights >= LEAST_WEIGHT)
        columns = ids[first + row], sizes[first + row], rank + 1, places[row, rank]
        parts.append(np.rec.fromarrays([*columns, weights[row, rank]], dtype=ROW))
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
