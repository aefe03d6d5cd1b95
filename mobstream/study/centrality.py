"""The classic measures of a node's place in a contact graph, and their means over the windows."""

from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.linalg import eigsh

from mobstream.kernels import in_blocks, kernel
from mobstream.model.events import Array
from mobstream.results.store import StoredWindow
from mobstream.study import reading

CENTRALITIES = ("degree", "betweenness", "closeness", "eigenvector", "clustering")
# Nodes times edges, to which the time of exact betweenness is proportional.
SMALL = 200_000
WEDGES = 256
# Chosen by hand, to bound the time and memory that the estimates take.
_SOURCES_AT_ONCE, _MOST_SOURCES = 64, 256
_SEARCHED_ENTRIES = 20_000_000
_NODES_AT_ONCE = 4096

_EDGES_IN_ALL = 4_000_000  # Windows are sampled down to about this many edges. Set by hand.
_FEWEST_WINDOWS = 3  # But never to fewer than this.


def centralities(adjacency: csr_array, seed: int = 0) -> pd.DataFrame:
    """One row a node, on networkx's scales. `sampled` says whether they are estimates."""
    if adjacency.shape[0] * adjacency.nnz // 2 <= SMALL:
        return exact(adjacency).assign(sampled=False)
    sources = np.clip(
        _SEARCHED_ENTRIES // adjacency.nnz,
        _SOURCES_AT_ONCE,
        _MOST_SOURCES,
    )
    return estimated(adjacency, int(sources), seed).assign(sampled=True)


def exact(adjacency: csr_array) -> pd.DataFrame:
    """The `CENTRALITIES` of each node of an unweighted, symmetric graph, by networkx."""
    graph = nx.from_scipy_sparse_array(adjacency)
    try:
        eigenvector = nx.eigenvector_centrality(graph, max_iter=500)
    except nx.PowerIterationFailedConvergence:
        eigenvector = dict(enumerate(_eigenvector(adjacency)))
    columns = [
        dict(graph.degree),
        nx.betweenness_centrality(graph),
        nx.closeness_centrality(graph),
        eigenvector,
        nx.clustering(graph),
    ]
    return pd.DataFrame(dict(zip(CENTRALITIES, columns, strict=True)), dtype=float)


def estimated(adjacency: csr_array, sources: int, seed: int) -> pd.DataFrame:
    """Betweenness and closeness by searches from random sources; clustering by random wedges.

    With every node a source, all but the clustering are exact.
    """
    rng = np.random.default_rng(seed)
    n = adjacency.shape[0]
    chosen = rng.permutation(n)[:sources]
    dependency, reached, hops = np.zeros((3, n))
    for first in range(0, len(chosen), _SOURCES_AT_ONCE):
        depth, through = _search(adjacency, chosen[first : first + _SOURCES_AT_ONCE])
        dependency += through.sum(axis=1)
        reached += (depth > 0).sum(axis=1)
        hops += depth.clip(0).sum(axis=1)
    others = np.maximum(len(chosen) - np.isin(np.arange(n), chosen), 1)
    columns = [
        np.diff(adjacency.indptr),
        dependency / others / max(n - 2, 1),
        reached / others * reached / np.maximum(hops, 1),
        _eigenvector(adjacency),
        _clustering(adjacency, rng),
    ]
    return pd.DataFrame(dict(zip(CENTRALITIES, columns, strict=True)), dtype=float)


def _search(adjacency: csr_array, sources: Array) -> tuple[Array, Array]:
    """Brandes's algorithm, a column a source: each node's depth or -1, and its dependency δ.

    With σ the number of shortest paths, δ(v) = Σ σ(v) / σ(w) · (1 + δ(w)) over the neighbours w
    that lie one level deeper.
    """
    shape, graph = (adjacency.shape[0], len(sources)), _neighbours(adjacency)
    depth, paths, dependency = np.full(shape, -1, np.int32), np.zeros(shape), np.zeros(shape)
    starts = (sources, np.arange(len(sources)))
    depth[starts], paths[starts] = 0, 1
    # Nodes with the same first neighbour share many, whose rows are then in the processor's cache.
    order = np.argsort(adjacency.indices.take(adjacency.indptr[:-1], mode="clip"), kind="stable")

    def spread(values: Array, giving: Array, taking: Array) -> Array:
        """Where `taking`, the sum of the neighbours' values that are `giving`; elsewhere 0."""
        sums, given, marks = np.zeros(shape), values * giving, (_bits(giving), _bits(taking))
        nodes = order[marks[1][order] > 0]
        in_blocks(
            lambda first, stop: _add_neighbours(graph, nodes[first:stop], marks, given, sums),
            len(nodes),
            _NODES_AT_ONCE,
        )
        return np.multiply(sums, taking, out=sums)

    deepest = 0
    while (arriving := spread(paths, depth == deepest, depth < 0)).any():
        deepest += 1
        depth[arriving > 0] = deepest
        paths += arriving
    for level in range(deepest, 1, -1):
        owed = (1 + dependency) / np.maximum(paths, 1)
        dependency += paths * spread(owed, depth == level, depth == level - 1)
    return depth, dependency


def _neighbours(adjacency: csr_array) -> tuple[Array, Array]:
    """The offsets and columns, always of the same types. Unsigned indexes are faster."""
    columns = np.asarray(adjacency.indices, np.int32).view(np.uint32)
    return adjacency.indptr.astype(np.uint64), columns


def _bits(marks: Array) -> Array:
    """Each row of up to 64 marks as one number."""
    packed = np.packbits(marks, axis=1)
    return np.pad(packed, [(0, 0), (0, 8 - packed.shape[1])]).view(np.uint64).ravel()


@kernel
def _add_neighbours(
    graph: tuple[Array, Array], nodes: Array, marks: tuple[Array, Array], values: Array, sums: Array
) -> None:
    """sums[v] = Σ values[w] over the neighbours w that give in some column in which v takes."""
    (offsets, neighbours), (giving, taking) = graph, marks
    for v in nodes:
        for at in range(offsets[v], offsets[v + 1]):
            w = neighbours[at]
            if giving[w] & taking[v]:
                for column in range(values.shape[1]):
                    sums[v, column] += values[w, column]


def _eigenvector(adjacency: csr_array) -> Array:
    ones = csr_array((np.ones(adjacency.nnz), adjacency.indices, adjacency.indptr), adjacency.shape)
    _, vectors = eigsh(ones, k=1, which="LA", v0=np.ones(ones.shape[0]), tol=1e-5)
    return np.asarray(np.abs(vectors[:, 0]))


def _clustering(adjacency: csr_array, rng: np.random.Generator) -> Array:
    """The share of `WEDGES` random pairs of a node's neighbours that are joined."""
    degree = np.diff(adjacency.indptr)
    found = np.zeros(len(degree))
    centres = np.flatnonzero(degree > 1)
    for first in range(0, len(centres), _NODES_AT_ONCE):
        nodes = centres[first : first + _NODES_AT_ONCE]
        count, offset = degree[nodes, None], adjacency.indptr[nodes, None]
        one = rng.integers(count, size=(len(nodes), WEDGES))
        other = one + rng.integers(1, count, size=one.shape)
        other -= count * (other >= count)
        a, b = (adjacency.indices[offset + end].ravel() for end in (one, other))
        found[nodes] = are_joined(adjacency, a, b).reshape(one.shape).mean(axis=1)
    return found


def are_joined(adjacency: csr_array, a: Array, b: Array) -> Array:
    """For each pair of nodes, whether there is an edge from `a` to `b`."""
    nodes, joined = adjacency.shape[0], np.zeros(len(a), bool)
    last, neighbour_of = np.full((2, nodes), -1, np.int32)
    pairs, before = (a.astype(np.int32), b.astype(np.int32)), np.empty(len(a), np.int32)
    _look_up(_neighbours(adjacency), pairs, (last, before), neighbour_of, joined)
    return joined


@kernel
def _look_up(
    graph: tuple[Array, Array],
    pairs: tuple[Array, Array],
    chains: tuple[Array, Array],
    neighbour_of: Array,
    joined: Array,
) -> None:
    """The pairs are chained by their first node, so that its neighbours are read only once."""
    (offsets, neighbours), (a, b), (last, before) = graph, pairs, chains
    for pair in range(len(a)):
        before[pair], last[a[pair]] = last[a[pair]], pair
    for node in range(len(last)):
        pair = last[node]
        if pair >= 0:
            for at in range(offsets[node], offsets[node + 1]):
                neighbour_of[neighbours[at]] = node
        while pair >= 0:
            joined[pair], pair = neighbour_of[b[pair]] == node, before[pair]


@dataclass(frozen=True)
class Topology:
    """Each device's centralities, averaged over the windows in which it has a contact."""

    means: pd.DataFrame
    windows: int
    """How many windows have an edge."""
    used: int
    """How many of those the means are taken over."""
    estimated: int
    """How many of those were too large for exact centralities."""


def read_topology(windows: Sequence[StoredWindow], devices: pd.Index, seed: int) -> Topology:
    """Where the graphs are large, a random sample of the windows stands for them all."""
    edges = {window: sum(row["edges"] for row in window.rows("windows")) for window in windows}
    linked = [window for window in windows if edges[window]]
    count = max(_FEWEST_WINDOWS, _EDGES_IN_ALL * len(linked) // max(sum(edges.values()), 1))
    found, estimated = [], 0
    for index in sorted(np.random.default_rng(seed).permutation(len(linked))[:count]):
        names, adjacency = reading.adjacency(linked[index])
        if adjacency.nnz:
            rows = centralities(adjacency, seed + int(index)).set_axis(names)
            estimated += bool(rows.pop("sampled").any())
            found.append(rows[names.isin(devices)])
    if found:
        means = pd.concat(found).groupby(level=0).mean().reindex(devices)
    else:
        means = pd.DataFrame(index=devices, columns=list(CENTRALITIES), dtype=float)
    sampled = estimated > 0 or count < len(linked)
    return Topology(means.assign(sampled=sampled), len(linked), len(found), estimated)
