"""Profile-cast: the devices whose behaviour is most like a target's."""

import numpy as np
from scipy.sparse import csr_array

from mobstream.events import Array, distinct
from mobstream.groups.eigen import amvd, eigen_behaviours, paper_similarity
from mobstream.groups.history import BLOCK, History
from mobstream.groups.profiles import profiles_of

MATCH = np.dtype(
    [("device", np.int64)]
    + [(name, np.float64) for name in ("similarity", "paper_similarity", "amvd")]
)


def similarities(history: History, target: csr_array) -> Array:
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


def most_alike(history: History, target: csr_array, count: int, but: int | None = None) -> Array:
    """`MATCH`es, best first, among the devices that share a place with the target."""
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
