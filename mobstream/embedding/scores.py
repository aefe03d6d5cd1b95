"""One step of the embedding, and each device's mobility and importance."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import ThreadpoolController

from mobstream.embedding.affinity import embed, unit_rows
from mobstream.embedding.alignment import align
from mobstream.embedding.state import Embedding
from mobstream.events import Array

# A vector shorter than this share of the median rests on too little contact to have a mobility.
FAINT = 0.05


@dataclass(frozen=True)
class Update:
    """The next state, and arrays with one row for each of the window's devices. Unknown is NaN."""

    embedding: Embedding
    vectors: Array  # an isolated device keeps its earlier vector, if it has one
    mobility: Array  # cosine distance from the device's last vector, 0 to 2
    importance: Array  # the vector's norm
    importance_pct: Array  # 0 to 100, among the devices that have an importance
    new: Array  # true where the device had no vector before


def update(devices: Array, adjacency: csr_array, previous: Embedding, now_ms: int) -> Update:
    """Embed one window's contact graph, align it to `previous`, and score its devices.

    `devices` are distinct ids in any order, one for each row of `adjacency`, which is symmetric
    and holds the time in contact. No argument is changed, and the result does not depend on the
    number of cores. A device with no contact has no scores.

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
    vectors = previous.vectors_of(devices)
    new = np.isnan(vectors[:, 0])

    # BLAS rounds differently on different numbers of threads.
    with _thread_pools().limit(limits=1, user_api="blas"):
        directions, length = embed(devices, adjacency)
        active = length > 0
        before = unit_rows(vectors[active])
        after = align(directions[active], before)
    vectors[active] = after * length[active, None].astype(np.float32)

    mobility, importance, importance_pct = np.full((3, n), np.nan)
    if active.any():
        mobility[active] = _cosine_distance(before, after)
        mobility[length < FAINT * np.median(length[active])] = np.nan
        importance[active] = length[active]
        importance_pct[active] = percentile_ranks(length[active])
    embedding = previous.advanced(devices[active], vectors[active], now_ms)
    return Update(embedding, vectors, mobility, importance, importance_pct, new)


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


@cache
def _thread_pools() -> ThreadpoolController:
    """Looking for the loaded libraries takes longer than a small update, so it is done once."""
    return ThreadpoolController()
