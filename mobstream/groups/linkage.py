"""Average-linkage clustering of sparse unit vectors, with no matrix of pairs.

The mean similarity between two clusters is the dot product of their sums over the product of their
sizes. An index from each column to the rows that have it finds the clusters where that is not 0.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from mobstream.kernels import inner, kernel
from mobstream.kernels.sparse import Sparse, csr_parts
from mobstream.model.events import Array

# Set by hand; benchmarks/groups.py measures the groups and the speed that they give.
THRESHOLD = 0.8
"""A routine with two modes scores √½ = 0.71 against either mode, and against their mean."""
TWINS = 0.97
"""Devices that are more similar than this are joined before the clustering starts."""
LOYALTY = 0.04
"""Added between members of one earlier group, so that a close call falls as it did before."""
_ROUNDING = 1e-9  # A neighbour must be nearer by this much, so that ties end the chain.
_MOST_PAIRS = 1e8
"""Pairs of leaves, counted for each column that they share, up to which the search is exact."""
_CROWD, _MOST_INDEXED = 256, 8192
"""The leaves in a column that make it crowded, and the most that the bounded search looks at."""
_LIGHT = 0.25
"""In a crowded column, the bounded search ignores entries under this share of a row's largest."""
_SHORTLIST, _MARGIN = 8, 0.2
"""How many of its estimates are worked out in full, if they are this near the best so far."""
_MOST_LEADERS = 1024
"""In one column of the index. A twin that is missed for it becomes a leaf of its own."""


def clusters(vectors: csr_array, previous: Array, threshold: float = THRESHOLD) -> Array:
    """A number for each row's cluster. `previous` is its previous group, or -1.

    Near twins are put together first, which leaves few leaves where many devices share places.
    """
    count = vectors.shape[0]
    if not count:
        return np.empty(0, np.int64)
    starts = np.append(0, np.bincount(vectors.indices, minlength=vectors.shape[1]).cumsum())
    index = starts, starts.copy(), np.empty(vectors.nnz, np.int32), np.empty_like(vectors.data)
    leader = np.arange(count)
    scratch = np.zeros(count), np.empty(count, np.int64)
    _follow(csr_parts(vectors), previous, index, scratch, leader)
    del index
    leaders, leaf, sizes = np.unique(leader, return_inverse=True, return_counts=True)
    loyal = np.flatnonzero(previous[leaders] >= 0)
    groups, group = np.unique(previous[leaders][loyal], return_inverse=True)
    where = loyal.astype(np.int32), group.astype(np.int32)
    weights = (sizes[loyal] * LOYALTY**0.5).astype(np.float32)
    bonus = csr_array((weights, where), (len(leaders), len(groups)))
    sums = csr_array(hstack([summed(vectors, leaf, len(leaders)), bonus], format="csr"))
    return np.asarray(average_linkage(sums, sizes, threshold)[leaf])


def summed(vectors: csr_array, label: Array, labels: int) -> csr_array:
    """The sum of the rows that have each label. A label of -1 is none."""
    rows = np.flatnonzero(label >= 0).astype(np.int32)
    where = label[rows].astype(np.int32), rows
    members = csr_array((np.ones(len(rows), vectors.dtype), where), (labels, len(label)))
    return csr_array(members @ vectors)


def average_linkage(sums: csr_array, sizes: Array, threshold: float) -> Array:
    """Merge leaves for as long as the mean similarity reaches the threshold. No entry is ≤ 0.

    Where too many leaves share columns, neighbours are sought by their heavier entries and the best
    few compared in full. A merger then still reaches the threshold, but may not be the nearest.
    """
    leaves, columns = sums.shape
    exact = (np.bincount(sums.indices) ** 2).sum() <= _MOST_PAIRS
    index = csr_array(sums.T) if exact else _heavy_index(sums, sizes)
    cluster, shortlist = np.arange(leaves, dtype=np.uint32), 1 if exact else _SHORTLIST
    _merge(
        csr_parts(sums),
        csr_parts(index),
        (threshold, 0.0 if exact else _LIGHT),
        (cluster, np.full(leaves, -1), sizes.astype(np.float64)),
        (np.empty(leaves, np.int64), np.ones(leaves, np.bool_)),
        (np.zeros(columns), np.empty(columns, np.int64)),
        (np.zeros(leaves), np.empty(leaves + 1, np.uint32)),
        (np.empty(shortlist), np.empty(shortlist, np.int64)),
    )
    return cluster.astype(np.int64)


def _heavy_index(sums: csr_array, sizes: Array) -> csr_array:
    """The transpose, in which a crowded column keeps only the leaves for which it counts most."""
    heaviest, index = sums.max(axis=1).toarray().ravel(), csr_array(sums.T)
    for column in np.flatnonzero(np.diff(index.indptr) > _CROWD):
        span = slice(*index.indptr[column : column + 2])
        leaves, values = index.indices[span], index.data[span]
        values[values < _LIGHT * heaviest[leaves]] = 0
        values[np.argsort(-values / sizes[leaves], kind="stable")[_MOST_INDEXED:]] = 0
    index.eliminate_zeros()
    return index


@kernel
def _follow(
    vectors: Sparse,
    previous: Array,
    index: tuple[Array, Array, Array, Array],
    scratch: tuple[Array, Array],
    leader: Array,
) -> None:
    """Each row follows the most similar leader of its earlier group, if a twin, or else leads."""
    offsets, columns, values = vectors
    starts, stops, indexed_rows, indexed_values = index
    dot, met = scratch
    for row in range(len(leader)):
        count = 0
        for entry in range(offsets[row], offsets[row + 1]):
            for at in range(starts[columns[entry]], stops[columns[entry]]):
                other = indexed_rows[at]
                if dot[other] == 0:
                    met[count] = other
                    count += 1
                dot[other] += values[entry] * indexed_values[at]
        best = TWINS
        for at in range(count):
            other = met[at]
            if dot[other] > best and previous[other] == previous[row]:
                best, leader[row] = dot[other], other
            dot[other] = 0
        if leader[row] == row:
            for entry in range(offsets[row], offsets[row + 1]):
                at = stops[columns[entry]]
                if at - starts[columns[entry]] < _MOST_LEADERS:
                    indexed_rows[at], indexed_values[at] = row, values[entry]
                    stops[columns[entry]] += 1


@kernel
def _merge(
    sums: Sparse,
    index: Sparse,
    limits: tuple[float, float],
    forest: tuple[Array, Array, Array],
    search: tuple[Array, Array],
    by_column: tuple[Array, Array],
    by_cluster: tuple[Array, Array],
    shortlist: tuple[Array, Array],
) -> None:
    """Follow a chain of nearest neighbours until two are each other's, and merge those.

    A cluster is named by its first leaf. One with no neighbour over the threshold is finished,
    because a merger of others is never nearer to it than the nearer of the two was.
    """
    offsets, columns, values = sums
    starts, indexed_leaves, indexed_values = index
    threshold, light = limits
    cluster, next_leaf, size = forest
    chain, free = search
    mean, own_columns = by_column
    dot, met = by_cluster
    estimates, candidates = shortlist
    floor = threshold - _MARGIN if threshold > _MARGIN else 0.0
    seed = length = 0
    while length or seed < len(cluster):
        if not length:
            if not free[seed]:
                seed += 1
                continue
            chain[0], free[seed], length = seed, False, 1
        tip = leaf = chain[length - 1]
        width = count = 0
        while leaf >= 0:
            for entry in range(offsets[leaf], offsets[leaf + 1]):
                if mean[columns[entry]] == 0:
                    own_columns[width] = columns[entry]
                    width += 1
                mean[columns[entry]] += values[entry] / size[tip]
            leaf = next_leaf[leaf]

        heaviest = 0.0
        for entry in range(width):
            if mean[own_columns[entry]] > heaviest:
                heaviest = mean[own_columns[entry]]
        for entry in range(width):
            column = own_columns[entry]
            if mean[column] >= light * heaviest or starts[column + 1] - starts[column] <= _CROWD:
                weight = mean[column]
                for at in range(starts[column], starts[column + 1]):
                    other = cluster[indexed_leaves[at]]
                    before = dot[other]
                    met[np.uint64(count)], dot[other] = other, before + weight * indexed_values[at]
                    count += before == 0

        for rank in range(len(candidates)):
            estimates[rank] = floor
        for at in range(count):
            other, rank = met[at], len(candidates) - 1
            if dot[other] > estimates[rank] * size[other] and free[other]:
                estimate = dot[other] / size[other]
                while rank and estimate > estimates[rank - 1]:
                    estimates[rank], candidates[rank] = estimates[rank - 1], candidates[rank - 1]
                    rank -= 1
                estimates[rank], candidates[rank] = estimate, other
            dot[other] = 0
        nearest = behind = chain[length - 2] if length > 1 else -1
        best = _similarity(mean, behind, sums, forest) + _ROUNDING if length > 1 else threshold
        for rank in range(len(candidates)):
            if estimates[rank] > floor and estimates[rank] > best - _MARGIN:
                found = _similarity(mean, candidates[rank], sums, forest)
                if found > best:
                    best, nearest = found, candidates[rank]
        for entry in range(width):
            mean[own_columns[entry]] = 0

        if nearest < 0:
            length -= 1
        elif nearest != behind:
            chain[length], free[nearest] = nearest, False
            length += 1
        else:
            # The merger takes the greater name, which the search for a seed has yet to pass.
            kept, leaf = (tip, behind) if tip > behind else (behind, tip)
            last_leaf = kept
            while next_leaf[last_leaf] >= 0:
                last_leaf = next_leaf[last_leaf]
            next_leaf[last_leaf], size[kept], free[kept] = leaf, size[tip] + size[behind], True
            while leaf >= 0:
                cluster[leaf], leaf = kept, next_leaf[leaf]
            length -= 2


@inner
def _similarity(mean: Array, name: int, sums: Sparse, forest: tuple[Array, Array, Array]) -> Any:
    """mean · Σ (the cluster's leaves) / its size."""
    offsets, columns, values = sums
    _, next_leaf, size = forest
    total, leaf = 0.0, name
    while leaf >= 0:
        for entry in range(offsets[leaf], offsets[leaf + 1]):
            total += mean[columns[entry]] * values[entry]
        leaf = next_leaf[leaf]
    return total / size[name]
