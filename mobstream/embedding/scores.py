"""One step of the embedding, and each device's mobility and importance."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from mobstream.embedding import affinity, node2vec
from mobstream.embedding.affinity import unit_rows
from mobstream.embedding.alignment import align
from mobstream.embedding.node2vec import Node2Vec
from mobstream.embedding.state import DIMENSIONS, Embedding
from mobstream.events import Array
from mobstream.kernels.blas import one_thread

# A vector shorter than this share of the median rests on too little contact to have a mobility.
FAINT = 0.05
# The length under `affinity` is a fourth root, so this is 0.16% of the median contact time.
FAINT_AFFINITY = 0.2


@dataclass(frozen=True)
class Update:
    """The next state, and arrays with one row for each of the window's devices. Unknown is NaN."""

    embedding: Embedding
    vectors: Array  # an isolated device keeps its earlier vector, if it has one
    mobility: Array  # cosine distance from the device's last vector, 0 to 2
    importance: Array  # the vector's norm
    importance_pct: Array  # 0 to 100, among the devices that have an importance
    new: Array  # true where the device had no vector before
    note: str | None = None  # why most scores are missing, and what to do about it


def update(
    devices: Array,
    adjacency: csr_array,
    previous: Embedding,
    now_ms: int,
    method: Node2Vec | None = None,
) -> Update:
    """Embed one window's contact graph, align it to `previous`, and score its devices.

    `devices` are distinct ids in any order, one for each row of `adjacency`, which is symmetric
    and holds the time in contact. No argument is changed, and the result does not depend on the
    number of cores. A device with no contact has no scores. The method is `affinity` unless the
    parameters of dynamic node2vec are given. A state of another width counts as empty.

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
    width = 2 * dimensions if method else dimensions
    if previous.vectors.shape[1] != width:
        previous = Embedding.empty(width)
    rows = previous.vectors_of(devices)
    vectors, new = rows[:, :dimensions], np.isnan(rows[:, 0])
    before = unit_rows(vectors)

    # BLAS rounds differently on different numbers of threads.
    with one_thread():
        if method:
            length, note = _advance_node2vec(devices, adjacency, rows, now_ms, method)
        else:
            length, note = _advance_affinity(devices, adjacency, rows, before), None
    active = length > 0

    mobility, importance, importance_pct = np.full((3, n), np.nan)
    if active.any():
        mobility[active] = _cosine_distance(before[active], unit_rows(vectors[active]))
        faint = FAINT if method else FAINT_AFFINITY
        mobility[length < faint * np.median(length[active])] = np.nan
        importance[active] = length[active]
        importance_pct[active] = percentile_ranks(length[active])
    embedding = previous.advanced(devices[active], rows[active], now_ms)
    vectors = np.ascontiguousarray(vectors)
    return Update(embedding, vectors, mobility, importance, importance_pct, new, note)


def _advance_affinity(devices: Array, adjacency: csr_array, rows: Array, before: Array) -> Array:
    """Overwrite the rows of the devices in contact. Gives their lengths, and 0 for the rest."""
    directions, length = affinity.embed(devices, adjacency)
    active = length > 0
    after = align(directions[active], before[active])
    rows[active] = after * length[active, None].astype(np.float32)
    return length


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


def _cosine_distance(before: Array, after: Array) -> Array:
    """1 − a·b for unit rows, as ½‖a − b‖², which rounding cannot make negative."""
    step = after - before
    return np.asarray(np.minimum(np.einsum("ij,ij->i", step, step) / 2, 2))
