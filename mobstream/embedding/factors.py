"""The regularised and aligned factorisation of a symmetric matrix Y. It minimises

    ½‖Y − UWᵀ‖² + λ/2 (‖U‖² + ‖W‖²) + τ/2 (‖U − U₋₁‖² + ‖W − W₋₁‖²) + γ/2 ‖U − W‖²

by solving for each factor in turn:

    W ← (YU + γU + τW₋₁)(UᵀU + (λ + τ + γ)I)⁻¹, and the same with U and W exchanged.

A node with no earlier row has τ = 0.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from mobstream.embedding.products import product
from mobstream.events import Array

_POWER_STEPS = 30


class Penalties(NamedTuple):
    lam: float
    tau: float
    gamma: float


def solve_for(matrix: csr_array, other: Array, previous: Array, penalties: Penalties) -> Array:
    """The best factor given the `other`. `previous` is its last value, with NaN for new nodes."""
    lam, tau, gamma = penalties
    new = np.isnan(previous[:, 0])
    target = product(matrix, other, shift=gamma)
    first_rows = target[new]
    target += np.float32(tau) * previous
    gram = (other.T @ other).astype(np.float64)

    def inverse(ridge: float) -> Array:
        # With no penalty at all, a graph with fewer nodes than dimensions makes this singular.
        square = gram + ridge * np.eye(len(gram))
        return np.linalg.pinv(square, 1e-6, hermitian=True).astype(np.float32)

    factor = target @ inverse(lam + tau + gamma)
    if new.any():
        factor[new] = first_rows @ inverse(lam + gamma)
    return np.asarray(factor)


def leading_eigenvalues(matrix: csr_array, enough: float) -> Array:
    """For each node, the largest eigenvalue of its connected part of the non-negative `matrix`.

    λ comes off every eigenvalue, so a part for which this is at most λ is best fitted by zeros.
    The values rise from below by power iteration, which leaves a part once it exceeds `enough`.

    >>> leading_eigenvalues(csr_array(np.array([[0, 3.0, 0], [3, 0, 0], [0, 0, 0]])), 50).round(6)
    array([3., 3., 0.])
    """
    # In a symmetric matrix the strong components are the components, and need no transpose.
    part = connected_components(matrix, connection="strong")[1]
    vector, values = np.ones(len(part)), np.zeros(len(part))
    rows = np.arange(len(part))
    for _ in range(_POWER_STEPS):
        image = matrix @ vector.astype(matrix.dtype)
        length = np.sqrt(np.bincount(part, image**2)[part])
        values[rows] = length / np.sqrt(np.bincount(part, vector**2)[part])
        undecided = (values[rows] > 0) & (values[rows] <= enough)
        if not undecided.any():
            break
        vector = image[undecided] / length[undecided]
        if not undecided.all():
            rows, part, matrix = rows[undecided], part[undecided], matrix[undecided][:, undecided]
    return values
