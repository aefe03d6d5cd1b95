"""The measures between two association matrices: a row for each day, a column for each place."""

from typing import NamedTuple

import numpy as np

from mobstream.model.events import Array

POWER = 0.9
"""The share of Σσ² that the eigen-behaviours which are kept must hold."""


class Behaviours(NamedTuple):
    """A device's eigen-behaviours, each with its share of the power."""

    weights: Array
    """wᵢ = σᵢ² / Σσ², falling."""
    vectors: Array
    """A row for each right singular vector uᵢ, with its largest entry positive."""


def eigen_behaviours(matrix: Array, power: float = POWER) -> Behaviours:
    """The fewest eigen-behaviours that hold that share of the power.

    >>> eigen_behaviours(np.array([[1.0, 0], [1, 0], [1, 0], [0, 1]])).weights.round(2).tolist()
    [0.75, 0.25]
    """
    if not matrix.any():
        return Behaviours(np.empty(0), np.empty((0, matrix.shape[1])))
    _, singular, vectors = np.linalg.svd(matrix, full_matrices=False)
    weights = singular**2 / (singular**2).sum()
    kept = needed(weights, power)
    signs = np.sign(vectors[np.arange(len(vectors)), np.abs(vectors).argmax(axis=1)])
    return Behaviours(weights[kept], (vectors * signs[:, None])[kept])


def needed(weights: Array, power: float) -> Array:
    """Mark the falling weights, along the last axis, that it takes to reach `power`."""
    return np.asarray(weights.cumsum(axis=-1) - weights < power - 1e-12)


def paper_similarity(one: Behaviours, other: Behaviours) -> float:
    """Σᵢ Σⱼ wᵢ w′ⱼ |uᵢ · u′ⱼ|. A device with several modes scores under 1 against itself."""
    return float(one.weights @ np.abs(one.vectors @ other.vectors.T) @ other.weights)


def similarity(one: Behaviours, other: Behaviours) -> float:
    """Σᵢ Σⱼ wᵢ w′ⱼ (uᵢ · u′ⱼ)², over the geometric mean of the two self-similarities."""
    shared = one.weights @ (one.vectors @ other.vectors.T) ** 2 @ other.weights
    scale = np.linalg.norm(one.weights) * np.linalg.norm(other.weights)
    return float(shared / scale) if scale else 0.0


def distance(one: Behaviours, other: Behaviours) -> float:
    """1 − `similarity`: 0 for the same behaviour, and 1 with no place in common."""
    return max(0.0, 1 - similarity(one, other))


def amvd(one: Array, other: Array) -> float:
    """The mean, over the days of `one`, of the L1 distance to the nearest day of `other`.

    It runs from 0 to 2 and is not symmetric. Days of absence do not count; with no days it is NaN.

    >>> amvd(np.array([[1.0, 0], [0, 1]]), np.array([[1.0, 0]]))
    1.0
    """
    one, other = one[one.any(axis=1)], other[other.any(axis=1)]
    if not len(one) or not len(other):
        return float("nan")
    return float(np.abs(one[:, None] - other).sum(axis=2).min(axis=1).mean())
