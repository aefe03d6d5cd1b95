"""The positive pointwise mutual information of nodes that walks visit together.

With Cᵢⱼ the times that two different nodes lie at most `context` steps apart in a walk, and c its
row sums,

    Yᵢⱼ = max(0, log(Cᵢⱼ · Σc / (cᵢ · cⱼ)))
"""

import numpy as np
from scipy.sparse import csr_array

from mobstream.events import Array
from mobstream.kernels import kernel


def ppmi(walks: Array, nodes: int, context: int) -> csr_array:
    """Y, which is symmetric, for walks (one a row) over `range(nodes)`.

    >>> np.exp(ppmi(np.array([[0, 1, 2]]), nodes=3, context=1).toarray()).round(3)
    array([[1., 2., 1.],
           [2., 1., 2.],
           [1., 2., 1.]], dtype=float32)
    """
    totals = _totals(walks, nodes, context)
    # Row i of this lists the places in the flattened walks at which node i is visited.
    visits = csr_array(
        (np.ones(walks.size, np.bool_), (walks.ravel(), np.arange(walks.size))),
        shape=(nodes, walks.size),
    )
    room = int(np.minimum(totals, nodes).sum())
    index = np.int32 if room < 2**31 else np.int64
    indptr, indices = np.zeros(nodes + 1, index), np.empty(room, index)
    values = np.empty(room, np.float32)
    _fill(walks, context, visits.indptr, visits.indices, totals, indptr, indices, values)
    return csr_array((values[: indptr[-1]], indices[: indptr[-1]], indptr), shape=(nodes, nodes))


@kernel
def _totals(walks: Array, nodes: int, context: int) -> Array:
    """cᵢ = Σⱼ Cᵢⱼ."""
    totals = np.zeros(nodes)
    for walk in walks:
        for step, i in enumerate(walk):
            for j in walk[max(step - context, 0) : step + context + 1]:
                totals[i] += i != j
    return totals


@kernel
def _fill(
    walks: Array,
    context: int,
    visit_indptr: Array,
    visits: Array,
    totals: Array,
    indptr: Array,
    indices: Array,
    values: Array,
) -> None:
    """Count one row of C at a time, and append the positive entries of that row of Y."""
    grand_total = totals.sum()
    together, met = np.zeros(len(totals), np.int32), np.empty(len(totals) + 1, np.int32)
    filled = 0
    for i in range(len(totals)):
        distinct = 0
        for visit in visits[visit_indptr[i] : visit_indptr[i + 1]]:
            walk, step = divmod(visit, walks.shape[1])
            for other in range(max(step - context, 0), min(step + context + 1, walks.shape[1])):
                j = walks[walk, other]
                met[distinct] = j
                distinct += together[j] == 0
                together[j] += 1
        for j in met[:distinct]:
            ratio = together[j] * grand_total / (totals[i] * totals[j])
            together[j] = 0
            if j != i and ratio > 1:
                indices[filled], values[filled] = j, np.log(np.float32(ratio))
                filled += 1
        indptr[i + 1] = filled
