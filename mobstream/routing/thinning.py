"""The part of a window's graph that routing remembers."""

import numpy as np
from scipy.sparse import csr_array

from mobstream.events import Array, run_starts

_MOST_ENTRIES = 200_000
_LEAST_A_NODE = 3
_BLOCK_NODES = 2048


def strong_ties(adjacency: csr_array, whole: Array) -> tuple[Array, Array, Array]:
    """Pairs `a < b` and their weights: all of a small graph, and those of the nodes in `whole`.

    In a large one, each other row is cut into equal runs and the strongest of each run is kept.
    """
    count, offsets = adjacency.shape[0], adjacency.indptr
    if adjacency.nnz <= _MOST_ENTRIES:
        row = np.repeat(np.arange(count), np.diff(offsets))
        upper = np.flatnonzero(row < adjacency.indices)
        return row[upper], adjacency.indices[upper], adjacency.data[upper]
    runs, chosen = max(_MOST_ENTRIES // count, _LEAST_A_NODE), []
    for first in range(0, count, _BLOCK_NODES):
        bounds = offsets[first : first + _BLOCK_NODES + 1].astype(np.int64)
        starts = (bounds[:-1, None] + np.diff(bounds)[:, None] * np.arange(runs) // runs).ravel()
        starts = starts[run_starts(starts) & (starts < bounds[-1])]
        # The weight leads and the position follows, so that the maximum says where it lies.
        packed = adjacency.data[bounds[0] : bounds[-1]].astype(np.int64) << 32
        packed |= np.arange(bounds[0], bounds[-1])
        chosen.append(np.maximum.reduceat(packed, starts - bounds[0]) & 0xFFFFFFFF)
    chosen += [np.arange(offsets[node], offsets[node + 1]) for node in np.flatnonzero(whole)]
    entry = np.concatenate(chosen)
    row, column = offsets.searchsorted(entry, "right") - 1, adjacency.indices[entry]
    a, b = np.minimum(row, column), np.maximum(row, column)
    order = (a * count + b).argsort()
    once = order[run_starts(a[order], b[order])]
    return a[once], b[once], adjacency.data[entry[once]]
