"""How much each node joins groups that otherwise seldom meet, in time linear in the edges.

Each of a node's contacts j has a degree dⱼ, a share wⱼ of the node's contact time, and a vector xⱼ
for its group. Groups that often meet point the same way. With cⱼ = xⱼ − Σ wₖxₖ,

    reliance = Σ 1 / dⱼ                       how much its contacts depend on it; 1 on average
    spread = Σ wⱼ ‖cⱼ‖²                       how unlike each other they are
    support = √(Σⱼ≠ₖ wⱼ wₖ (cⱼ · cₖ)²)        how far they differ in groups, and not one by one

    bridging = ∛reliance · √(spread · support)^clarity

`clarity` is near 1 in a graph with distinct groups. In one without, spread and support are mostly
noise, and reliance is the better guide to the nodes that shortest paths run through.
"""

import numpy as np
from scipy.sparse import csr_array

from mobstream.kernels import in_blocks, inner, kernel
from mobstream.model.events import Array

# A contact weighs by its time, up to this quantile of all contact times, so that passing strangers
# count for little. It and the powers were chosen on public traces and planted graphs.
BRIEF_SHARE = 0.15
MOST_CONTACTS = 32  # Of more, an even sample by weight is taken.
_QUANTILE_SAMPLE = 100_000
_BLOCK_NODES = 2048  # Given to a thread at a time. It changes no result.


def bridging(adjacency: csr_array, groups: Array, clarity: float) -> Array:
    """The score of each node, or NaN if it has no contact. `groups` has the rows xⱼ.

    >>> path = csr_array(np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]))
    >>> bridging(path, np.eye(3, dtype=np.float32), clarity=1).round(3)
    array([0.  , 0.53, 0.  ])
    """
    parts = np.full((len(groups), 2), np.nan)
    times = adjacency.data[:: adjacency.nnz // _QUANTILE_SAMPLE + 1]
    brief = float(np.quantile(times[times > 0], BRIEF_SHARE)) if times.any() else np.inf
    share = (1 / np.diff(adjacency.indptr).clip(min=1)).astype(np.float32)
    entries = adjacency.indptr, adjacency.indices, adjacency.data, brief
    columns = (0,) * groups.shape[1]  # The kernel is compiled for this very width.
    in_blocks(
        lambda first, stop: _measure(*entries, share, groups, columns, parts, first, stop),
        len(groups),
        _BLOCK_NODES,
    )
    reliance, mixture = parts.T
    # What float32 leaves of a 0 would rank the nodes that have no bridge at all.
    return np.asarray(np.cbrt(reliance) * np.where(mixture > 1e-6, mixture**clarity, 0))


@kernel
def _measure(
    indptr: Array,
    indices: Array,
    times: Array,
    brief: float,
    share: Array,
    groups: Array,
    columns: tuple[int, ...],
    parts: Array,
    first: int,
    stop: int,
) -> None:
    """Fill in reliance and √(spread · support) for the nodes first ≤ i < stop."""
    chosen, weight = np.empty(MOST_CONTACTS, np.int64), np.empty(MOST_CONTACTS, np.float32)
    centred = np.empty((MOST_CONTACTS, len(columns)), np.float32)
    mean = np.empty(len(columns), np.float32)
    for i in range(first, stop):
        peers, own = indices[indptr[i] : indptr[i + 1]], times[indptr[i] : indptr[i + 1]]
        reliance = total = 0.0
        for entry in range(len(peers)):
            reliance += share[np.uint32(peers[entry])] * (own[entry] > 0)
            total += min(own[entry], brief)
        if not total:
            continue
        count = _sample(peers, own, brief, total, chosen, weight)
        mean[:] = 0
        for j in range(count):
            row, w = groups[chosen[j]], weight[j]
            for d in range(len(columns)):
                mean[d] += w * row[d]
        for j in range(count):
            row, root = groups[chosen[j]], np.sqrt(weight[j])
            for d in range(len(columns)):
                centred[j, d] = (row[d] - mean[d]) * root
        dots, spread, support = centred[:count] @ centred[:count].T, 0.0, 0.0
        for j in range(count):
            spread += dots[j, j]
            for k in range(j):
                support += dots[j, k] ** 2
        parts[i, 0], parts[i, 1] = reliance, np.sqrt(spread * np.sqrt(2 * support))


@inner
def _sample(
    peers: Array, times: Array, brief: float, total: float, chosen: Array, weight: Array
) -> int:
    """Fill in some peers and their shares wⱼ, and give their number."""
    count, step = 0, total / MOST_CONTACTS
    spare = step / 2
    for entry in range(len(peers)):
        time = min(times[entry], brief)
        if len(peers) > MOST_CONTACTS:
            spare += time
            time = 0
            while spare >= step:
                spare, time = spare - step, time + step
        if time:
            chosen[count], weight[count] = peers[entry], time / total
            count += 1
    return count
