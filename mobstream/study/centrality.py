"""The classic measures of a node's place in a contact graph, and their means over the windows."""

from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.linalg import eigsh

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
        eigenvector = dict(enumerate(_eigenvector(adjacency.astype(np.float64))))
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
    ones = csr_array((np.ones(adjacency.nnz), adjacency.indices, adjacency.indptr), shape=(n, n))
    chosen = rng.permutation(n)[:sources]
    dependency, reached, hops = np.zeros((3, n))
    for first in range(0, len(chosen), _SOURCES_AT_ONCE):
        depth, through = _search(ones, chosen[first : first + _SOURCES_AT_ONCE])
        dependency += through.sum(axis=1)
        reached += (depth > 0).sum(axis=1)
        hops += depth.clip(0).sum(axis=1)
    others = np.maximum(len(chosen) - np.isin(np.arange(n), chosen), 1)
    columns = [
        np.diff(adjacency.indptr),
        dependency / others / max(n - 2, 1),
        reached / others * reached / np.maximum(hops, 1),
        _eigenvector(ones),
        _clustering(adjacency, rng),
    ]
    return pd.DataFrame(dict(zip(CENTRALITIES, columns, strict=True)), dtype=float)


def _search(ones: csr_array, sources: Array) -> tuple[Array, Array]:
    """Brandes's algorithm, a column a source: each node's depth or -1, and its dependency δ.

    With σ the number of shortest paths, δ(v) = Σ σ(v) / σ(w) · (1 + δ(w)) over the neighbours w
    that lie one level deeper.
    """
    shape = (ones.shape[0], len(sources))
    depth, paths, dependency = np.full(shape, -1, np.int32), np.zeros(shape), np.zeros(shape)
    starts = (sources, np.arange(len(sources)))
    depth[starts], paths[starts] = 0, 1

    def spread(rows: Array, values: Array) -> Array:
        # Picking rows copies them, which pays only when they are few.
        if len(rows) < shape[0] // 4:
            return np.asarray(ones[rows].T @ values)
        everywhere = np.zeros(shape)
        everywhere[rows] = values
        return np.asarray(ones @ everywhere)

    levels = [sources]
    while len(rows := levels[-1]):
        arriving = spread(rows, paths[rows] * (depth[rows] == len(levels) - 1))
        fresh = (arriving > 0) & (depth < 0)
        depth[fresh], paths[fresh] = len(levels), arriving[fresh]
        levels.append(np.flatnonzero(fresh.any(axis=1)))
    for level in range(len(levels) - 2, 1, -1):
        rows, above = levels[level], levels[level - 1]
        owed = (depth[rows] == level) * (1 + dependency[rows]) / np.maximum(paths[rows], 1)
        dependency[above] += (depth[above] == level - 1) * paths[above] * spread(rows, owed)[above]
    return depth, dependency


def _eigenvector(ones: csr_array) -> Array:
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
        other = (one + rng.integers(1, count, size=one.shape)) % count
        a, b = (adjacency.indices[offset + end].ravel() for end in (one, other))
        found[nodes] = (np.reshape(adjacency[a, b], one.shape) != 0).mean(axis=1)
    return found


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
