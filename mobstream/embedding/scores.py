"""One step of the embedding, and each device's scores."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from mobstream.embedding import affinity, memory, node2vec
from mobstream.embedding.affinity import cosine_distance, unit_rows
from mobstream.embedding.bridging import bridging
from mobstream.embedding.node2vec import Node2Vec
from mobstream.embedding.state import DIMENSIONS, Embedding
from mobstream.kernels import in_blocks, kernel
from mobstream.kernels.blas import one_thread
from mobstream.model.events import Array

# A vector shorter than this share of the median rests on too little contact to have a mobility.
FAINT = 0.05
# The length under `affinity` is a fourth root, so this is 0.16% of the median contact time.
FAINT_AFFINITY = 0.2

_EDGES_PER_BLOCK = 500_000  # Given to a thread at a time. Set by hand.


@dataclass(frozen=True)
class Update:
    """The next state, and arrays with one row for each of the window's devices. Unknown is NaN."""

    embedding: Embedding
    vectors: Array  # an isolated device keeps its earlier vector, if it has one
    mobility: Array  # cosine distance from the device's last vector, 0 to 2
    importance: Array  # the vector's norm
    importance_pct: Array  # 0 to 100, among the devices that have an importance
    bridging: Array  # how much it joins groups that seldom meet; 0 within one group
    new: Array  # true where the device had no vector before
    note: str | None = None  # why most scores are missing, and what to do about it


def update(
    devices: Array,
    adjacency: csr_array,
    previous: Embedding,
    now_ms: int,
    method: Node2Vec | None = None,
    ranked: Array | None = None,
) -> Update:
    """Embed one window's contact graph, align it to `previous`, and score its devices.

    `devices` are distinct ids in any order, one for each row of `adjacency`, which is symmetric and
    holds the time in contact. No argument is changed, and the result does not depend on the number
    of cores. A device with no contact has no scores. The method is `affinity` unless the parameters
    of dynamic node2vec are given. A state of another width counts as empty. If the mask `ranked` is
    given, the other devices get no mobility and no percentile.

    `now_ms` is the window's start in epoch milliseconds. Raises `ValueError` if `adjacency` does
    not have a row and a column for each device.

    >>> path = csr_array(np.array([[0, 60_000, 0], [60_000, 0, 60_000], [0, 60_000, 0]], np.int32))
    >>> monday = update(np.array([7, 8, 9]), path, Embedding.empty(), now_ms=0)
    >>> monday.mobility, monday.importance_pct
    (array([nan, nan, nan]), array([ 25., 100.,  25.]))
    >>> update(np.array([7, 8, 9]), path, monday.embedding, now_ms=86_400_000).mobility.round(6)
    array([0., 0., 0.])
    """
    n = len(devices)
    if adjacency.shape != (n, n):
        raise ValueError(f"{n} devices need a {n} x {n} adjacency matrix, not {adjacency.shape}")
    dimensions = method.dimensions if method else DIMENSIONS
    width = 2 * dimensions if method else memory.WIDTH
    if previous.vectors.shape[1] != width:
        previous = Embedding.empty(width)
    rows = previous.vectors_of(devices)
    vectors, new = rows[:, :dimensions], np.isnan(rows[:, 0])
    before = unit_rows(vectors)

    # BLAS rounds differently on different numbers of threads.
    with one_thread():
        today = affinity.embed(devices, adjacency)
        bridges = bridging(adjacency, today.groups, today.clarity)
        if method:
            length, note = _advance_node2vec(devices, adjacency, rows, now_ms, method)
        else:
            length, note = today.length, None
            memory.advance(rows, today, memory.sketches(devices, adjacency))
    active = length > 0

    mobility, importance, importance_pct = np.full((3, n), np.nan)
    importance[active] = length[active]
    if (scored := active if ranked is None else active & ranked).any():
        mobility[scored] = cosine_distance(before[scored], unit_rows(vectors[scored]))
        faint = FAINT if method else FAINT_AFFINITY
        mobility[length < faint * np.median(length[active])] = np.nan
        importance_pct[scored] = percentile_ranks(length[scored])
    embedding = previous.advanced(devices[active], rows[active], now_ms)
    vectors = np.ascontiguousarray(vectors)
    return Update(embedding, vectors, mobility, importance, importance_pct, bridges, new, note)


def _advance_node2vec(
    devices: Array, adjacency: csr_array, rows: Array, now_ms: int, method: Node2Vec
) -> tuple[Array, str | None]:
    """Overwrite the rows that λ leaves above zero. Gives their lengths in U, and 0 for the rest."""
    matrix = node2vec.cooccurrence(devices, adjacency, now_ms, method)
    factors, strength = node2vec.embed(devices, matrix, rows, method)
    length = np.linalg.norm(factors[:, : method.dimensions].astype(np.float64), axis=1)
    rows[length > 0] = factors[length > 0]
    return length, node2vec.shrinkage_note(strength[strength > 0], method.lam)


def percentile_ranks(values: Array) -> Array:
    """The share of the other values that lie below each, from 0 to 100. An equal one counts half.

    >>> percentile_ranks(np.array([1.0, 5.0, 5.0, 9.0, 12.0]))
    array([  0. ,  37.5,  37.5,  75. , 100. ])
    """
    if len(values) == 1:
        return np.array([50.0])
    _, level, count = np.unique(values, return_inverse=True, return_counts=True)
    below = count.cumsum() - count
    return np.asarray(100 * (below + (count - 1) / 2) / (len(values) - 1))[level]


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
