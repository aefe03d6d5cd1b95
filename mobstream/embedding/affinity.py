"""The `affinity` embedding of one contact graph, before it is aligned to any other.

With A the contact times clipped at `weight_caps`, r its row sums and r̄ their mean,

    Yᵢⱼ = Aᵢⱼ / √((rᵢ + r̄/2)(rⱼ + r̄/2))

A node's direction is that of its row in VΛ, where V and Λ approximate the leading eigenvectors and
the positive eigenvalues of Y, less a noise floor. Its length is ⁴√(sᵢ / s̄), where s are the row
sums under a lower cap.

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

import numpy as np
from scipy.sparse import csr_array

from mobstream.embedding.products import product, seed_vectors
from mobstream.embedding.state import DIMENSIONS
from mobstream.kernels import kernel
from mobstream.model.events import Array

# These constants were chosen on public traces; docs/embedding.md says which.
# The edges that keep the full weight, so that a night at one AP does not drown the rest of the day:
# so many a node or, in a dense graph, this share. A node's long contacts say best where it belongs,
# and its many short ones how widely it is connected.
FULL_FOR_DIRECTION = 3, 0.05
FULL_FOR_LENGTH = 4, 0.25
# The share of r̄ added to each row sum, so that a lone pair does not rank with a lecture hall.
DAMPING = 0.5
# Y's eigenvalues lie between −1 and 1. Products with Y + SHIFT·I favour the positive ones.
SHIFT = 0.2
PRODUCTS = 5
# Where a graph has few groups the other dimensions hold noise, at about the level of the least
# eigenvalue found. This share of it is taken off all of them.
FLOOR_SHARE = 0.8


def embed(devices: Array, adjacency: csr_array) -> tuple[Array, Array]:
    """The unit direction and the length of each node's vector. Both are 0 for an isolated node."""
    cap, lower_cap = weight_caps(adjacency)
    strength = _clipped_row_sums(adjacency.indptr, adjacency.data, cap)
    active = strength > 0
    if not active.any():
        return np.zeros((len(devices), DIMENSIONS), np.float32), strength
    mean = strength[active].mean()
    scale = ((strength + DAMPING * mean) ** -0.5).astype(np.float32)

    block = seed_vectors(devices, DIMENSIONS) * active[:, None]
    for _ in range(PRODUCTS):
        block = product(adjacency, block, SHIFT, cap, scale)
    basis = _orthonormal(block)
    image = product(adjacency, basis, SHIFT, cap, scale)

    # Rayleigh-Ritz: the eigenpairs of Y + SHIFT·I within the span of the basis.
    shifted, rotation = np.linalg.eigh(basis.T @ image)
    values = np.maximum(shifted - SHIFT, 0)
    gain = (values - FLOOR_SHARE * values[0]) / np.maximum(shifted, SHIFT)
    breadth = _clipped_row_sums(adjacency.indptr, adjacency.data, lower_cap)
    return unit_rows(image @ (rotation * gain)), (breadth / breadth[active].mean()) ** 0.25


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
