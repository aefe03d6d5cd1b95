"""node2vec's second-order random walks on an unweighted graph.

A walk that came from t to v goes on to a neighbour x of v with a chance proportional to

    1/p if x is t,    1 if x is a neighbour of t,    1/q otherwise.
"""

import numpy as np
from scipy.sparse import csr_array

from mobstream.embedding.seeds import draw
from mobstream.events import Array
from mobstream.kernels import in_blocks, inner, kernel

# An extreme p or q rejects nearly every proposal. After so many, all neighbours are weighed.
PROPOSALS = 16

_WALKS_PER_BLOCK = 4096


def sample(graph: csr_array, streams: Array, shape: tuple[int, int], p: float, q: float) -> Array:
    """One walk a row. `shape` is the walks from each node that has an edge, and the nodes in each.

    `graph` is symmetric, with sorted indices and no stored zero. The walks from a node draw on its
    entry of `streams` alone.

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
