"""The `affinity` embedding of one contact graph, before it is aligned to any other.

With A the contact times clipped at `weight_caps`, r its row sums and r̄ their mean,

    Yᵢⱼ = Aᵢⱼ / √((rᵢ + r̄/4)(rⱼ + r̄/4))

V and Λ approximate the leading eigenvectors and eigenvalues of Y. A node's direction is that of its
row in V(Λ + c)^1.25, less a noise floor. Two such rows are alike if their nodes have peers in
common and, through the lift c, if they met each other. The length is ⁴√(sᵢ / s̄), where s are the
row sums under a lower cap.

This departs from the alternating least squares of dynamic node2vec in three ways.

- The factors come from a fixed number of products with Y, starting from vectors that depend only
  on the device ids. The result is a function of the graph, so a repeated graph cannot look like
  movement, as it does under a warm start that is still converging.
- The products stop well short of convergence. A campus has far more than 50 groups. Exact
  eigenvectors would describe 50 of them, a different 50 each day, where a few products leave a
  stable random mixture of them all.
- The length is set outright. The norm of a row of the factors says mostly how well the node's group
  fitted into 50 dimensions. What the paper wants of it is how often random walks visit the node,
  and that is proportional to its row sum. Under a square root the lengths of two vectors would
  outweigh their angle, and their dot product would say less about whether the two will meet.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mobstream.embedding.products import product, seed_vectors
from mobstream.embedding.state import DIMENSIONS
from mobstream.kernels import kernel
from mobstream.model.events import Array

# These constants were chosen on public traces; docs/evaluation/accuracy.md says which.
# The edges that keep the full weight, so that a night at one AP does not drown the rest of the day:
# so many a node or, in a dense graph, this share. A node's long contacts say best where it belongs,
# and its many short ones how widely it is connected.
FULL_FOR_DIRECTION = 3, 0.05
FULL_FOR_LENGTH = 4, 0.25
# The share of r̄ added to each row sum, so that a lone pair does not rank with a lecture hall.
DAMPING = 0.25
# Y's eigenvalues lie between −1 and 1. Products with Y + SHIFT·I favour the positive ones.
SHIFT = 0.2
PRODUCTS = 4
LIFT = 0.4  # c over the root mean square of the positive eigenvalues. c is at most SHIFT.
EXPONENT = 1.25
# Where a graph has few groups the other dimensions hold noise, at about the level of the least
# eigenvalue found. This share of it is taken off all of them.
FLOOR_SHARE = 0.8
CLEAR_GROUPS = 0.4, 0.8  # The ratios λ₂ / λ₁ between which `clarity` rises.


class Layout(NamedTuple):
    """What one graph says of each node. All is 0 for an isolated one."""

    directions: Array
    length: Array
    groups: Array
    """Unit rows of VΛ², which keep little but the node's group."""
    clarity: float
    """From 0 if the graph has no groups to 1 if it has distinct ones."""


def embed(devices: Array, adjacency: csr_array) -> Layout:
    """The unit direction and the length of each node's vector."""
    cap, lower_cap = weight_caps(adjacency)
    strength = _clipped_row_sums(adjacency.indptr, adjacency.data, cap)
    active = strength > 0
    if not active.any():
        nowhere = np.zeros((len(devices), DIMENSIONS), np.float32)
        return Layout(nowhere, strength, nowhere, 0)
    mean = strength[active].mean()
    scale = ((strength + DAMPING * mean) ** -0.5).astype(np.float32)

    block = seed_vectors(devices, DIMENSIONS) * active[:, None]
    for _ in range(PRODUCTS):
        block = product(adjacency, block, SHIFT, cap, scale)
    basis = _orthonormal(block)
    image = product(adjacency, basis, SHIFT, cap, scale)

    # Rayleigh-Ritz: the eigenpairs of Y + SHIFT·I within the span of the basis.
    shifted, rotation = np.linalg.eigh(basis.T @ image)
    values = shifted - SHIFT
    positive = values[values > 0]
    lift = min(LIFT * np.sqrt((positive**2).sum() / max(len(positive), 1)), SHIFT)
    # Each column of the image is longer than its eigenvector by its shifted eigenvalue.
    rotation /= np.maximum(shifted, 1e-3)
    directions = unit_rows(image @ (rotation * _over_floor(values + np.float32(lift)) ** EXPONENT))
    groups = unit_rows(image @ (rotation * _over_floor(values) ** 2))
    breadth = _clipped_row_sums(adjacency.indptr, adjacency.data, lower_cap)
    clarity = float(np.interp(values[-2] / values[-1], CLEAR_GROUPS, (0, 1)))
    return Layout(directions, (breadth / breadth[active].mean()) ** 0.25, groups, clarity)


def _over_floor(ascending: Array) -> Array:
    positive = np.maximum(ascending, 0)
    return np.asarray(positive - FLOOR_SHARE * positive[0])


def weight_caps(adjacency: csr_array) -> tuple[float, float]:
    """The least weight that counts in full for the direction, and for the length.

    In a sparse graph every edge does.
    """
    weights = adjacency.data[adjacency.data > 0]
    if not len(weights):
        return 0.0, 0.0
    nodes, entries = int(np.count_nonzero(np.diff(adjacency.indptr))), len(weights)
    caps = []
    for per_node, share in (FULL_FOR_LENGTH, FULL_FOR_DIRECTION):
        rank = max(len(weights) - max(2 * per_node * nodes, int(share * entries)), 0)
        weights.partition(rank)
        weights = weights[rank:]
        caps.append(float(weights[0]))
    return caps[1], caps[0]


def unit_rows(vectors: Array) -> Array:
    """The rows scaled to length 1. A row of zeros stays as it is."""
    norm = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return np.asarray(vectors / np.where(norm > 0, norm, 1).astype(vectors.dtype)[:, None])


def cosine_distance(before: Array, after: Array) -> Array:
    """1 − a·b for unit rows, as ½‖a − b‖², which rounding cannot make negative."""
    step = after - before
    return np.asarray(np.minimum(np.einsum("ij,ij->i", step, step) / 2, 2))


def _orthonormal(block: Array) -> Array:
    """Orthonormal columns with the same span, and columns of zeros where the rank falls short."""
    precise = block.astype(np.float64)
    power, axes = np.linalg.eigh(precise.T @ precise)
    # Weaker directions than this hold little but float32 rounding.
    real = power > 1e-10 * power[-1]
    return np.asarray(precise @ (axes / np.sqrt(np.where(real, power, np.inf))), np.float32)


@kernel
def _clipped_row_sums(indptr: Array, weights: Array, cap: float) -> Array:
    """rᵢ = Σⱼ min(Aᵢⱼ, cap). Whole milliseconds add exactly, so equal nodes tie in any order."""
    sums = np.empty(len(indptr) - 1)
    for i in range(len(sums)):
        total = 0.0
        for entry in range(indptr[i], indptr[i + 1]):
            total += min(weights[entry], cap)
        sums[i] = total
    return sums
