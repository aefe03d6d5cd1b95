"""The `dynamic-node2vec` embedding: biased walks, their PPMI matrix, and its aligned factors.

The method is that of *Understanding mobility in networks: A node embedding approach* (WAIN 2021).
The paper leaves open how the solver starts. Here it starts from the previous factors plus a small
vector fixed by each device's id, without which a dimension once lost would never return.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from mobstream.embedding.products import draw, product, seed_vectors, streams
from mobstream.embedding.state import DIMENSIONS
from mobstream.kernels import in_blocks, inner, kernel
from mobstream.model.events import Array

# An extreme p or q rejects nearly every proposal. After so many, all neighbours are weighed.
PROPOSALS = 16

_WALKS_PER_BLOCK = 4096  # Given to a thread at a time. Set by hand; it changes no result.

_POWER_STEPS = 30  # The most that `leading_eigenvalues` takes. Set by hand.

# The size of the vector that is added to the solver's start.
NUDGE = 0.05
# When most nodes are new, `passes` would leave the vectors growing for days, which looks like
# movement. The solver then makes so many times more.
COLD_START = 6


def sample(graph: csr_array, streams: Array, shape: tuple[int, int], p: float, q: float) -> Array:
    """One walk a row. `shape` is the walks from each node that has an edge, and the nodes in each.

    `graph` is symmetric, with sorted indices and no stored zero. The walks from a node draw on its
    entry of `streams` alone.

    A walk that came from t to v goes on to a neighbour x of v with a chance proportional to

        1/p if x is t,    1 if x is a neighbour of t,    1/q otherwise.

    >>> pair = csr_array(np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]]))
    >>> sample(pair, np.zeros(3, np.uint64), (1, 4), p=1, q=0.5).tolist()
    [[0, 1, 0, 1], [1, 0, 1, 0]]
    """
    starts = np.flatnonzero(np.diff(graph.indptr))
    walks = np.empty((len(starts), *shape), np.int32)
    walks[:, :, 0] = starts[:, None]
    counters, biases = streams[starts], np.array([1 / p, 1, 1 / q])
    in_blocks(
        lambda first, stop: _walk(
            graph.indptr, graph.indices, biases, counters[first:stop], walks[first:stop]
        ),
        len(starts),
        max(1, _WALKS_PER_BLOCK // shape[0]),
    )
    return walks.reshape(-1, shape[1])


@kernel
def _walk(indptr: Array, indices: Array, biases: Array, counters: Array, walks: Array) -> None:
    """Fill in walks[start, number, 1:]. The first step has no past, so it is uniform."""
    for start in range(len(walks)):
        for walk in walks[start]:
            for step in range(1, len(walk)):
                here = walk[step - 1]
                options = indices[indptr[here] : indptr[here + 1]]
                if step == 1:
                    walk[step] = options[int(draw(counters, start) * len(options))]
                else:
                    last = walk[step - 2]
                    near = indices[indptr[last] : indptr[last + 1]]
                    walk[step] = _choose(options, last, near, biases, counters, start)


@inner
def _choose(
    options: Array, last: int, near: Array, biases: Array, counters: Array, stream: int
) -> int:
    """One of `options` in proportion to its bias, by rejection and failing that by inversion."""
    ceiling = max(biases[0], biases[1], biases[2])
    for _ in range(PROPOSALS):
        node = options[int(draw(counters, stream) * len(options))]
        if draw(counters, stream) * ceiling < biases[_hops(last, near, node)]:
            return int(node)
    total = 0.0
    for node in options:
        total += biases[_hops(last, near, node)]
    left = draw(counters, stream) * total
    for node in options:
        left -= biases[_hops(last, near, node)]
        if left < 0:
            break
    return int(node)


@inner
def _hops(last: int, near: Array, node: int) -> int:
    """The distance, 0 to 2, to `node` from `last`, whose sorted neighbours are `near`."""
    if node == last:
        return 0
    entry, span = 0, len(near)
    while span > 1:
        half = span >> 1
        entry += half * (near[entry + half] <= node)
        span -= half
    return 1 if near[entry] == node else 2


def ppmi(walks: Array, nodes: int, context: int) -> csr_array:
    """Y, which is symmetric, for walks (one a row) over `range(nodes)`.

    With Cᵢⱼ the times that two different nodes lie at most `context` steps apart in a walk, and c
    its row sums,

        Yᵢⱼ = max(0, log(Cᵢⱼ · Σc / (cᵢ · cⱼ)))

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


class Penalties(NamedTuple):
    """The weights λ, τ and γ of the objective in `solve_for`."""

    lam: float
    tau: float
    gamma: float


def solve_for(matrix: csr_array, other: Array, previous: Array, penalties: Penalties) -> Array:
    """The best factor given the `other`. `previous` is its last value, with NaN for new nodes.

    The factorisation of the symmetric `matrix` Y minimises

        ½‖Y − UWᵀ‖² + λ/2 (‖U‖² + ‖W‖²) + τ/2 (‖U − U₋₁‖² + ‖W − W₋₁‖²) + γ/2 ‖U − W‖²

    by solving for each factor in turn:

        W ← (YU + γU + τW₋₁)(UᵀU + (λ + τ + γ)I)⁻¹, and the same with U and W exchanged.

    A node with no earlier row has τ = 0.
    """
    lam, tau, gamma = penalties
    new = np.isnan(previous[:, 0])
    target = product(matrix, other, shift=gamma)
    first_rows = target[new]
    target += np.float32(tau) * previous
    gram = (other.T @ other).astype(np.float64)

    def inverse(ridge: float) -> Array:
        # With no penalty at all, a graph with fewer nodes than dimensions makes this singular.
        square = gram + ridge * np.eye(len(gram))
        return np.linalg.pinv(square, 1e-6, hermitian=True).astype(np.float32)

    factor = target @ inverse(lam + tau + gamma)
    if new.any():
        factor[new] = first_rows @ inverse(lam + gamma)
    return np.asarray(factor)


def leading_eigenvalues(matrix: csr_array, enough: float) -> Array:
    """For each node, the largest eigenvalue of its connected part of the non-negative `matrix`.

    λ comes off every eigenvalue, so a part for which this is at most λ is best fitted by zeros.
    The values rise from below by power iteration, which leaves a part once it exceeds `enough`.

    >>> leading_eigenvalues(csr_array(np.array([[0, 3.0, 0], [3, 0, 0], [0, 0, 0]])), 50).round(6)
    array([3., 3., 0.])
    """
    # In a symmetric matrix the strong components are the components, and need no transpose.
    part = connected_components(matrix, connection="strong")[1]
    vector, values = np.ones(len(part)), np.zeros(len(part))
    rows = np.arange(len(part))
    for _ in range(_POWER_STEPS):
        image = matrix @ vector.astype(matrix.dtype)
        length = np.sqrt(np.bincount(part, image**2)[part])
        values[rows] = length / np.sqrt(np.bincount(part, vector**2)[part])
        undecided = (values[rows] > 0) & (values[rows] <= enough)
        if not undecided.any():
            break
        vector = image[undecided] / length[undecided]
        if not undecided.all():
            rows, part, matrix = rows[undecided], part[undecided], matrix[undecided][:, undecided]
    return values


@dataclass(frozen=True)
class Node2Vec:
    """The paper's parameters. `gamma` and `passes` are those of the solver that it cites.

    Raises `ValueError` for a parameter that is out of range.
    """

    walks: int = 4
    walk_length: int = 8
    p: float = 1
    q: float = 0.5
    context: int = 5
    dimensions: int = DIMENSIONS
    lam: float = 50
    tau: float = 15
    gamma: float = 100
    passes: int = 5

    def __post_init__(self) -> None:
        least = {"walks": 1, "walk_length": 2, "context": 1, "dimensions": 1, "passes": 1}
        for name, bound in (least | {"lam": 0, "tau": 0, "gamma": 0}).items():
            if not bound <= getattr(self, name) < np.inf:
                raise ValueError(f"{name} must be finite and at least {bound}")
        if not (0 < self.p < np.inf and 0 < self.q < np.inf):
            raise ValueError("p and q must be finite and above 0")


def cooccurrence(devices: Array, adjacency: csr_array, now_ms: int, method: Node2Vec) -> csr_array:
    """The PPMI matrix of this window's walks. Every contact is an edge, however short."""
    if not (adjacency.has_canonical_format and adjacency.data.all()):
        adjacency = adjacency.copy()
        adjacency.sum_duplicates()
        adjacency.eliminate_zeros()
    shape = method.walks, method.walk_length
    paths = sample(adjacency, streams(devices, now_ms), shape, method.p, method.q)
    return ppmi(paths, len(devices), method.context)


def embed(
    devices: Array, matrix: csr_array, previous: Array, method: Node2Vec
) -> tuple[Array, Array]:
    """Each node's rows of U and W side by side, and the leading eigenvalue of its part of `matrix`.

    `previous` has the same layout, with NaN for a new node. Where the eigenvalue is not above λ the
    rows are 0, since the solver would leave nothing there but a fading trace of where it started.
    """
    strength = leading_eigenvalues(matrix, enough=method.lam)
    held = strength > method.lam
    if not held.any():
        return np.zeros_like(previous), strength
    last_u, last_w = np.hsplit(np.where(held[:, None], previous, np.float32(0)), 2)
    nudge = np.float32(NUDGE) * seed_vectors(devices, method.dimensions) * held[:, None]
    u = np.nan_to_num(last_u) + nudge
    cold = 2 * np.isnan(last_u[:, 0]).sum() > held.sum()
    penalties = Penalties(method.lam, method.tau, method.gamma)
    for _ in range(method.passes * (COLD_START if cold else 1)):
        w = solve_for(matrix, u, last_w, penalties)
        u = solve_for(matrix, w, last_u, penalties)
    return np.hstack([u, w]), strength


def shrinkage_note(strength: Array, lam: float) -> str | None:
    """What to tell the user if λ took the vectors of most nodes with these leading eigenvalues."""
    lost = strength[strength <= lam]
    if 2 * len(lost) <= len(strength):
        return None
    return (
        f"embedding.lambda = {lam:g} shrinks the vectors of {len(lost)} of the {len(strength)} "
        "devices in contact to zero, so their scores are null; set it well below "
        f"{lost.max():.3g}, their largest PPMI eigenvalue, or set embedding.method to affinity."
    )
