"""Average-linkage clustering of sparse unit vectors, with no matrix of pairs.

The mean similarity between two clusters is the dot product of their sums over the product of their
sizes. An index from each column to the rows that have it finds the clusters where that is not 0.
"""

from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array, hstack

from mobstream.events import Array
from mobstream.kernels import inner, kernel

THRESHOLD = 0.8
"""A routine with two modes scores √½ = 0.71 against either mode, and against their mean."""
TWINS = 0.97
LOYALTY = 0.04
"""Added between members of one earlier group, so that a close call falls as it did before."""
_ROUNDING = 1e-9
_CROWD = 512
_MOST_SLACK = 0.5
"""As a share of the threshold."""
_MOST_LEADERS = 1024
"""In one column of the index. A twin that is missed for it becomes a leaf of its own."""

Sparse: TypeAlias = tuple[Array, Array, Array]
"""The offsets, columns and values of a CSR matrix."""


def clusters(vectors: csr_array, earlier: Array, threshold: float = THRESHOLD) -> Array:
    """A number for each row's cluster. `earlier` is its previous group, or -1.

    Near twins are put together first, which leaves few leaves where many devices share places.
    """
    count = vectors.shape[0]
    if not count:
        return np.empty(0, np.int64)
    starts = np.append(0, np.bincount(vectors.indices, minlength=vectors.shape[1]).cumsum())
    index = starts, starts.copy(), np.empty(vectors.nnz, np.int32), np.empty_like(vectors.data)
    leader = np.arange(count)
    scratch = np.zeros(count), np.empty(count, np.int64)
    _follow(_arrays(vectors, np.float32), earlier, index, scratch, leader)
    del index
    leaders, leaf, sizes = np.unique(leader, return_inverse=True, return_counts=True)
    loyal = np.flatnonzero(earlier[leaders] >= 0)
    groups, group = np.unique(earlier[leaders][loyal], return_inverse=True)
    bonus = csr_array((sizes[loyal] * LOYALTY**0.5, (loyal, group)), (len(leaders), len(groups)))
    sums = csr_array(hstack([summed(vectors, leaf, len(leaders)), bonus], format="csr"))
    return np.asarray(average_linkage(sums, sizes, threshold)[leaf])


def summed(vectors: csr_array, label: Array, labels: int) -> csr_array:
    """The sum of the rows that have each label. A label of -1 is none."""
    rows = np.flatnonzero(label >= 0).astype(np.int32)
    where = label[rows].astype(np.int32), rows
    members = csr_array((np.ones(len(rows), vectors.dtype), where), (labels, len(label)))
    return csr_array(members @ vectors)


def average_linkage(sums: csr_array, sizes: Array, threshold: float) -> Array:
    """Merge leaves for as long as the mean similarity reaches the threshold. No entry is ≤ 0."""
    leaves, columns = sums.shape
    longest = float((np.sqrt((sums**2).sum(axis=1)) / sizes).max())
    cluster = np.arange(leaves)
    _merge(
        _arrays(sums, np.float64),
        _arrays(csr_array(sums.T), np.float64),
        (threshold, longest),
        (cluster, np.full(leaves, -1), sizes.astype(np.float64)),
        (np.empty(leaves, np.int64), np.ones(leaves, np.bool_)),
        (np.zeros(columns), np.empty(columns, np.int64), np.zeros(columns, np.bool_)),
        (np.zeros(leaves), np.empty(leaves, np.int64)),
    )
    return cluster


def _arrays(matrix: csr_array, real: type) -> Sparse:
    """Always of the same types, so that a kernel is compiled once."""
    offsets, columns = (np.asarray(part, np.int32) for part in (matrix.indptr, matrix.indices))
    return offsets, columns, np.asarray(matrix.data, real)


@kernel
def _follow(
    vectors: Sparse,
    earlier: Array,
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
            if dot[other] > best and earlier[other] == earlier[row]:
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
    by_column: tuple[Array, Array, Array],
    by_cluster: tuple[Array, Array],
) -> None:
    """Follow a chain of nearest neighbours until two are each other's, and merge those.

    A cluster is named by its first leaf. One with no neighbour over the threshold is finished,
    because a merger of others is never nearer to it than the nearer of the two was.

    Crowded columns in which the tip is light are not looked up. They can add at most `slack` to a
    similarity (Cauchy–Schwarz), so only the clusters that come that close are worked out in full.
    """
    offsets, columns, values = sums
    starts, indexed_leaves, indexed_values = index
    threshold, longest = limits
    cluster, next_leaf, size = forest
    chain, free = search
    mean, own_columns, skipped = by_column
    dot, met = by_cluster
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

        squares, crowd = 0.0, len(cluster)
        while crowd > _CROWD:
            crowd //= 4
            for entry in range(width):
                column = own_columns[entry]
                more = squares + (mean[column] * longest) ** 2
                crowded = starts[column + 1] - starts[column] > crowd
                if crowded and not skipped[column] and more < (_MOST_SLACK * threshold) ** 2:
                    squares, skipped[column] = more, True
        slack = squares**0.5
        for entry in range(width):
            column = own_columns[entry]
            if not skipped[column]:
                for at in range(starts[column], starts[column + 1]):
                    other = cluster[indexed_leaves[at]]
                    if dot[other] == 0:
                        met[count] = other
                        count += 1
                    dot[other] += mean[column] * indexed_values[at]

        nearest = behind = chain[length - 2] if length > 1 else -1
        best = _similarity(mean, behind, sums, forest) + _ROUNDING if length > 1 else threshold
        for at in range(count):
            other = met[at]
            if dot[other] > (best - slack) * size[other] and free[other]:
                found = (
                    _similarity(mean, other, sums, forest) if slack else dot[other] / size[other]
                )
                if found > best:
                    best, nearest = found, other
            dot[other] = 0
        for entry in range(width):
            mean[own_columns[entry]], skipped[own_columns[entry]] = 0, False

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
