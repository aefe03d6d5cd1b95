"""Each device's behaviour as a sparse unit vector, and profile-cast, which searches them.

The dot product of two profiles is `eigen.similarity`.

For an association matrix A, Σᵢ wᵢ uᵢuᵢᵀ = AᵀA / ‖A‖². So Σᵢ Σⱼ wᵢ w′ⱼ (uᵢ · u′ⱼ)², taken over all
eigen-behaviours and normalised, is the cosine between AᵀA and A′ᵀA′, and needs no decomposition. A
profile is the upper triangle of AᵀA, with the entries off the diagonal times √2.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from mobstream.groups.eigen import amvd, eigen_behaviours, paper_similarity
from mobstream.groups.history import BLOCK, PLACES_A_DAY, AssociationHistory
from mobstream.kernels import in_blocks, kernel
from mobstream.kernels.id_table import places_in
from mobstream.model.events import Array, distinct

MOST_PAIRS = 64
"""The entries that are kept of a profile, each for one pair of places."""
BANDS = np.array([2, 0.2, 0.1, 0.05, 0.03, 0.02])
"""Entries are taken band by band until there is no room. Those under the last are left out."""

MATCH = np.dtype(
    [("device", np.int64)]
    + [(name, np.float64) for name in ("similarity", "paper_similarity", "amvd")]
)
Matches: TypeAlias = NDArray[np.void]


class ProfileVectors(NamedTuple):
    """The profiles of a history's devices, in its order."""

    vectors: csr_array
    """A row for each device, and a column for each pair of places."""
    pairs: Array
    """The two places of each column, the lesser first."""
    norms: Array
    """‖AᵀA‖ of each device, with nothing left out."""


def profiles_of(history: AssociationHistory) -> ProfileVectors:
    """The profile of each device of the history, in its order."""
    places = len(history.places)

    def work(first: int, stop: int) -> tuple[Array, ...]:
        block, count = history.matrices[first:stop], stop - first
        keys, values = np.empty(count * MOST_PAIRS, np.int64), np.empty(count * MOST_PAIRS)
        ends, norms = np.zeros(count + 1, np.int64), np.empty(count)
        most = min(places, len(history.days) * PLACES_A_DAY)
        _profiles(
            block["place"].astype(np.int32),
            block["share"].copy(),
            history.day_weights,
            BANDS,
            (np.full(places, -1), np.empty(most, np.int64)),
            (np.zeros(most * most), np.empty(most * most, np.int64), np.empty(most * most)),
            (keys, values, ends, norms),
        )
        return keys[: ends[-1]].copy(), values[: ends[-1]].astype(np.float32), np.diff(ends), norms

    parts = in_blocks(work, len(history.matrices), BLOCK)
    keys, values, sizes, norms = map(np.concatenate, zip(*parts, strict=True))
    del parts
    used = distinct(keys)
    arrays = values, places_in(used, keys), np.append(0, sizes.cumsum())
    vectors = csr_array((*arrays[:2], arrays[2].astype(np.int32)), shape=(len(sizes), len(used)))
    return ProfileVectors(vectors, np.stack(np.divmod(used, max(places, 1)), axis=1), norms)


@kernel
def _profiles(
    place: Array,
    share: Array,
    day_weights: Array,
    bands: Array,
    numbering: tuple[Array, Array],
    scratch: tuple[Array, Array, Array],
    out: tuple[Array, Array, Array, Array],
) -> None:
    """(AᵀA)ₚq = Σ over days of aₚ a_q. A device's places get small numbers of their own."""
    own_number, own_places = numbering
    gram, touched, entries = scratch
    keys, values, ends, norms = out
    side, filled = len(own_places), 0
    for device in range(len(place)):
        known = pairs = 0
        for day in range(len(day_weights)):
            slots, total = 0, 0.0
            while slots < PLACES_A_DAY and share[device, day, slots]:
                total += share[device, day, slots]
                slots += 1
            scale = day_weights[day] * day_weights[day] / (total * total)
            for i in range(slots):
                if own_number[place[device, day, i]] < 0:
                    own_number[place[device, day, i]] = known
                    own_places[known] = place[device, day, i]
                    known += 1
                p = own_number[place[device, day, i]]
                for j in range(i + 1):
                    q = own_number[place[device, day, j]]
                    cell = p * side + q if p < q else q * side + p
                    if gram[cell] == 0:
                        touched[pairs] = cell
                        pairs += 1
                    gram[cell] += scale * share[device, day, i] * share[device, day, j]
        squares = kept_squares = 0.0
        for pair in range(pairs):
            cell = touched[pair]
            entries[pair] = gram[cell] * (2**0.5 if cell % (side + 1) else 1.0)
            squares += entries[pair] * entries[pair]
            gram[cell] = 0
        norms[device] = norm = squares**0.5
        for band in range(1, len(bands)):
            for pair in range(pairs):
                in_band = bands[band] * norm <= entries[pair] < bands[band - 1] * norm
                if in_band and filled - ends[device] < MOST_PAIRS:
                    p, q = own_places[touched[pair] // side], own_places[touched[pair] % side]
                    keys[filled] = p * len(own_number) + q if p < q else q * len(own_number) + p
                    values[filled] = entries[pair]
                    kept_squares += entries[pair] * entries[pair]
                    filled += 1
        ends[device + 1] = filled
        for entry in range(ends[device], filled):
            values[entry] /= kept_squares**0.5
        for p in range(known):
            own_number[own_places[p]] = -1


def similarities(history: AssociationHistory, target: csr_array) -> Array:
    """`eigen.similarity`, over all eigen-behaviours, of each device to an association matrix.

    It is ‖ATᵀ‖² / (‖AᵀA‖ ‖TᵀT‖), with Frobenius norms.
    """
    shared = np.zeros(len(history.devices))
    for first in range(0, len(shared), BLOCK):
        products = history.vectors(slice(first, first + BLOCK)) @ target.T
        by_day = (products**2).sum(axis=1)
        shared[first : first + BLOCK] = by_day.reshape(-1, len(history.days)).sum(axis=1)
    scale = profiles_of(history).norms * np.linalg.norm((target @ target.T).data)
    return np.asarray(shared / scale)


def most_alike(
    history: AssociationHistory, target: csr_array, count: int, but: int | None = None
) -> Matches:
    """The `count` devices most like `target`, best first, leaving out the device `but`.

    `target` has a row for each day and a column for each place of the history. Only devices that
    share a place with it are returned.
    """
    scores = similarities(history, target)
    rows = np.flatnonzero((scores > 0) & (history.devices != but))
    rows = rows[np.argsort(-scores[rows], kind="stable")[:count]]
    matches = np.empty(len(rows), MATCH)
    for rank, row in enumerate(rows):
        days = history.vectors(slice(row, row + 1))
        places = distinct(np.append(target.indices, days.indices))
        one, other = target[:, places].toarray(), days[:, places].toarray()
        paper = paper_similarity(eigen_behaviours(one), eigen_behaviours(other))
        matches[rank] = history.devices[row], scores[row], paper, amvd(_whole(one), _whole(other))
    return matches


def _whole(days: Array) -> Array:
    """AMVD compares shares, so a day in progress is scaled back up."""
    return np.asarray(days / days.sum(axis=1, keepdims=True).clip(1e-300))
