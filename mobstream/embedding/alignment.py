"""Bring one window's directions into the frame of the window before.

Dynamic node2vec pulls each vector towards the previous one with a penalty τ‖U − U₋₁‖². That memory
helps, but the vectors then creep on for days after a change. Here it is a constraint: a node takes
the direction nearest its previous one that lies within `SLACK` of what today's graph says. When the
graph repeats, the previous direction is already within reach and nothing moves.
"""

import numpy as np

from mobstream.embedding.affinity import unit_rows
from mobstream.model.events import Array

# A distance between unit vectors; as a cosine distance it is SLACK² / 2, about 0.06.
SLACK = 0.35


def align(directions: Array, previous: Array) -> Array:
    """Rotate unit rows onto the unit rows `previous`, then let each lean towards its own.

    A row of NaN in `previous` is a new node, which turns with the rest and has no say in the turn.
    """
    known = ~np.isnan(previous[:, 0])
    if not known.any():
        return directions
    aligned = directions @ procrustes(directions[known], previous[known])
    gap = previous[known] - aligned[known]
    distance = np.sqrt(np.einsum("ij,ij->i", gap, gap))
    aligned[known] += gap * (SLACK / np.maximum(distance, SLACK))[:, None]
    return unit_rows(aligned)


def procrustes(source: Array, target: Array) -> Array:
    """The orthogonal matrix R that minimises ‖source @ R − target‖.

    >>> procrustes(np.eye(2), np.array([[0.0, 3.0], [-3.0, 0.0]])).round() + 0
    array([[ 0.,  1.],
           [-1.,  0.]])
    """
    left, _, right = np.linalg.svd((source.T @ target).astype(np.float64))
    return np.asarray(left @ right, source.dtype)
