"""How much each node's contacts differ from those of the window before."""

import numpy as np
from scipy.sparse import csr_array

from mobstream.events import Array
from mobstream.kernels import in_blocks, kernel

_EDGES_PER_BLOCK = 500_000


def contact_change(
    adjacency: csr_array, previous_a: Array, previous_b: Array, previous_weight: Array
) -> Array:
    """The cosine distance between each node's weighted adjacency rows, then and now.

    It is 0 for the same contacts in the same proportions, 1 for none in common, and NaN where
    either row is empty. The previous window's edges come one a pair, and are quickest grouped by
    `previous_a`. Their ends are rows of `adjacency`, or −1 for a device that is absent now. Such an
    edge still counts as a contact that its other end has lost.

    >>> now = csr_array(np.array([[0, 4, 0], [4, 0, 0], [0, 0, 0]], np.int32))
    >>> contact_change(now, np.array([0, 1]), np.array([1, -1]), np.array([4, 3])).round(6)
    array([0. , 0.2, nan])
    """
    n, edges = adjacency.shape[0], len(previous_weight)
    # The kernel does not check its indices.
    if len(previous_a) != edges or len(previous_b) != edges:
        raise ValueError("the previous edges' ends and weights differ in length")
    if edges == 0:
        return np.full(n, np.nan)
    if max(previous_a.max(), previous_b.max()) >= n:
        raise ValueError(f"a previous edge ends outside the {n} rows of the adjacency matrix")

    def sums_over(first: int, stop: int) -> Array:
        sums, part = np.zeros((2, n)), slice(first, stop)
        then = previous_a[part], previous_b[part], previous_weight[part]
        _add_previous(adjacency.indptr, adjacency.indices, adjacency.data, *then, *sums)
        return sums

    dot, squares_then = sum(in_blocks(sums_over, edges, _EDGES_PER_BLOCK), np.zeros((2, n)))
    norms = np.sqrt(squares_then * _row_squares(adjacency.indptr, adjacency.data))
    cosine = np.divide(dot, norms, out=np.full(n, np.nan), where=norms > 0)
    return np.asarray(np.maximum(1 - cosine, 0))


@kernel
def _add_previous(
    indptr: Array,
    indices: Array,
    weights: Array,
    ends_a: Array,
    ends_b: Array,
    previous_weight: Array,
    dot: Array,
    squares: Array,
) -> None:
    """dotᵢ += Σⱼ Pᵢⱼ · Aᵢⱼ and squaresᵢ += Σⱼ Pᵢⱼ², over these edges of the previous graph P."""
    now, row = np.zeros(len(dot), np.float64), -1  # Row `row` of A, laid out in full.
    for edge in range(len(previous_weight)):
        a, b, then = ends_a[edge], ends_b[edge], np.float64(previous_weight[edge])
        if a >= 0:
            squares[a] += then * then
        if b >= 0:
            squares[b] += then * then
        if a < 0 or b < 0:
            continue
        if a != row:
            for entry in range(indptr[max(row, 0)], indptr[row + 1]):
                now[np.uint32(indices[entry])] = 0
            for entry in range(indptr[a], indptr[a + 1]):
                now[np.uint32(indices[entry])] = weights[entry]
            row = a
        dot[a] += then * now[b]
        dot[b] += then * now[b]


@kernel
def _row_squares(indptr: Array, weights: Array) -> Array:
    """Σⱼ Aᵢⱼ² for each row i."""
    squares = np.empty(len(indptr) - 1)
    for i in range(len(squares)):
        total = 0.0
        for entry in range(indptr[i], indptr[i + 1]):
            total += np.float64(weights[entry]) ** 2
        squares[i] = total
    return squares
