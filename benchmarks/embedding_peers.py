"""The methods that the embedding benchmark compares, behind one signature.

Each takes a window's ids and graph, its own last `Step` or None, and the time. The peers need the
same set of ids in every window.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import fastnode2vec
import numpy as np
from scipy.sparse import csr_array, diags_array, triu

from mobstream.embedding import DIMENSIONS, Embedding, Node2Vec, contact_change, update
from mobstream.embedding.affinity import unit_rows
from mobstream.embedding.alignment import procrustes
from mobstream.embedding.products import seed_vectors
from mobstream.model.events import Array

PAPER = Node2Vec()


class Step(NamedTuple):
    state: object
    mobility: Array
    importance: Array
    likeness: Callable[[Array, Array], Array]
    """How strongly the method expects an edge between these rows."""


Method = Callable[[Array, csr_array, Step | None, int], Step]


def dot_products(vectors: Array) -> Callable[[Array, Array], Array]:
    return lambda a, b: np.nan_to_num(vectors @ vectors.T)[a, b]


def ours(
    method: Node2Vec | None, devices: Array, graph: csr_array, last: Step | None, now_ms: int
) -> Step:
    result = update(devices, graph, last.state if last else Embedding.empty(), now_ms, method)
    return Step(result.embedding, result.mobility, result.importance, dot_products(result.vectors))


def last_edges(devices: Array, graph: csr_array, last: Step | None, now_ms: int) -> Step:
    """No embedding: mobility is `contact_change`, and yesterday's weights predict today's edges."""
    edges, change = triu(graph, format="coo"), np.full(len(devices), np.nan)
    if last:
        order = np.argsort(devices)
        a, b, weights = last.state
        change = contact_change(graph, order[a], order[b], weights)
    rank = np.argsort(np.argsort(devices))
    state = rank[edges.row], rank[edges.col], edges.data
    return Step(state, change, graph.sum(axis=1), lambda a, b: graph.toarray()[a, b])


def history(devices: Array, graph: csr_array, last: Step | None, now_ms: int) -> Step:
    """No embedding: decayed contact history plus common neighbours, in dense matrices.

    Mobility is the cosine distance from a node's history to its contacts today. The fourth root and
    the decay are the best of eight choices on the traces themselves.
    """
    rank, order = np.argsort(np.argsort(devices)), np.argsort(devices)
    today = (graph.toarray() / np.median(graph.data)) ** 0.25
    before = last.state[np.ix_(rank, rank)] if last else np.zeros_like(today)
    met = 0.9 * before + today

    def likeness(a: Array, b: Array) -> Array:
        common = met @ met
        return (met / met.max() + common / common.max())[a, b]

    change = 1 - (unit_rows(before) * unit_rows(today)).sum(axis=1)
    return Step(met[np.ix_(order, order)], change, today.sum(axis=1), likeness)


def aligned(
    embed: Callable[[Array, csr_array, Array], Array],
    devices: Array,
    graph: csr_array,
    last: Step | None,
    now_ms: int,
) -> Step:
    """Embed the nodes in contact, rotate them onto their last vectors, and score them."""
    state = last.state if last else Embedding.empty()
    vectors, active = state.vectors_of(devices), np.diff(graph.indptr) > 0
    before = vectors[active]
    after = embed(devices[active], graph if active.all() else graph[active][:, active], before)
    known = ~np.isnan(before[:, 0])
    if known.any():
        after = after @ procrustes(after[known], before[known])
    vectors[active] = after
    mobility = np.full(len(devices), np.nan)
    mobility[active] = 1 - (unit_rows(before) * unit_rows(after)).sum(axis=1)
    state = state.advanced(devices[active], after, now_ms)
    return Step(state, mobility, np.linalg.norm(vectors, axis=1), dot_products(vectors))


def warm_least_squares(devices: Array, graph: csr_array, before: Array) -> Array:
    """The plain recipe: the paper's objective with λ = τ = ½, on the normalised adjacency matrix.

    It makes 8 damped steps from the previous vectors. A first window is solved exactly when it is
    small, and with 30 steps otherwise.
    """
    n, lam, tau = len(devices), 0.5, 0.5
    cap = np.sort(graph.data)[max(graph.nnz - 10 * n, 0)]
    clipped = csr_array((np.minimum(graph.data, cap).astype(float), graph.indices, graph.indptr))
    strength = clipped.sum(axis=1)
    scale = diags_array((strength + strength.mean()) ** -0.5)
    y = scale @ clipped @ scale
    y *= np.sqrt(n) / np.linalg.norm(y.data)
    known = ~np.isnan(before[:, :1])
    if not known.any() and n <= 1000:
        values, vectors = np.linalg.eigh(y.toarray())
        leading = (vectors * np.sqrt((values - lam).clip(min=0)))[:, ::-1][:, :DIMENSIONS]
        return np.pad(leading, [(0, 0), (0, DIMENSIONS - leading.shape[1])])
    anchor = np.nan_to_num(before)
    u = anchor + np.sqrt(3) * seed_vectors(devices, DIMENSIONS) * 0.05 / np.sqrt(n)
    for _ in range(8 if known.any() else 30):
        target, gram = y @ u + tau * anchor, u.T @ u
        held, free = (np.linalg.inv(gram + r * np.eye(DIMENSIONS)) for r in (lam + tau, lam))
        u = (u + np.where(known, target @ held, target @ free)) / 2
    return u


class SkipGram:
    """fastnode2vec on one thread, with the paper's parameters but for the number of `walks`.

    It is handed a finished sparse matrix, so it is not charged for reading an edge list. It knows
    no ids, so with `remember` a graph that comes again under other ids is not trained again.
    """

    def __init__(self, walks: int, remember: bool, **options: float) -> None:
        self.walks, self.remember, self.options = walks, remember, options
        self.trained = b"", np.empty(0)

    def __call__(self, devices: Array, graph: csr_array, before: Array) -> Array:
        if not self.remember:
            return self.train(graph)
        key = graph.indptr.tobytes() + graph.indices.tobytes()
        if key != self.trained[0]:
            self.trained = key, self.train(graph)
        return self.trained[1]

    def train(self, graph: csr_array) -> Array:
        nodes = fastnode2vec.Graph([(0, 1)], directed=False, weighted=False, verbose=False)
        nodes.indptr, nodes.indices = graph.indptr, graph.indices
        nodes.node_names = np.arange(graph.shape[0])
        # Its `seed` would restart the walks at each batch. Seeding once does not.
        np.random.seed(0)
        fastnode2vec.node2vec.set_seed(0)
        model = fastnode2vec.Node2Vec(
            nodes,
            DIMENSIONS,
            PAPER.walk_length,
            PAPER.context,
            PAPER.p,
            PAPER.q,
            workers=1,
            **self.options,
        )
        model.train(self.walks, verbose=False)
        return model.wv.vectors[[model.wv.key_to_index[node] for node in nodes.node_names]]


AFFINITY: Method = partial(ours, None)
DYNAMIC: Method = partial(ours, PAPER)
RECIPE: Method = partial(aligned, warm_least_squares)
FASTNODE2VEC: Method = partial(aligned, SkipGram(PAPER.walks, remember=False))

COMPARED: dict[str, Method] = {
    "affinity": AFFINITY,
    "history": history,
    "recipe": RECIPE,
    "last edges": last_edges,
    # On a small graph four walks a node are too few, and gensim would skip most nodes as frequent.
    "fastnode2vec": partial(aligned, SkipGram(walks=20, remember=True, sample=0)),
    "dynamic": DYNAMIC,
    "dynamic, λ=5": partial(ours, Node2Vec(lam=5)),
}
