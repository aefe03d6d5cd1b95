"""Bring one window's directions into the frame of the window before."""

import numpy as np

from mobstream.model.events import Array


def align(directions: Array, previous: Array) -> Array:
    """Rotate unit rows onto the unit rows `previous`.

    A row of NaN in `previous` is a new node, which turns with the rest and has no say in the turn.
    """
    known = ~np.isnan(previous[:, 0])
    if not known.any():
        return directions
    return np.asarray(directions @ procrustes(directions[known], previous[known]))


def procrustes(source: Array, target: Array) -> Array:
    """The orthogonal matrix R that minimises ‖source @ R − target‖.

    >>> procrustes(np.eye(2), np.array([[0.0, 3.0], [-3.0, 0.0]])).round() + 0
    array([[ 0.,  1.],
           [-1.,  0.]])
    """
    left, _, right = np.linalg.svd((source.T @ target).astype(np.float64))
    return np.asarray(left @ right, source.dtype)
