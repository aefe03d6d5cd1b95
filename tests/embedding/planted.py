"""Contact graphs with known groups, for the tests and the benchmark."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array, csr_array, triu

from mobstream.model.events import MINUTE_MS, Array

Generator = Callable[[Array, np.random.Generator], csr_array]


def graph(n: int, a: Array, b: Array, weight_ms: Array | int = 10 * MINUTE_MS) -> csr_array:
    """The adjacency matrix of these edges. Repeated pairs add up, and loops are left out."""
    a, b, weight_ms = np.broadcast_arrays(
        np.asarray(a, np.int32), np.asarray(b, np.int32), weight_ms
    )
    edge = a != b
    half = coo_array((weight_ms[edge].astype(np.int32), (a[edge], b[edge])), (n, n)).tocsr()
    return half + half.T


def random_ids(n: int, rng: np.random.Generator) -> Array:
    return rng.integers(2**63, size=n)


def _partition_edges(group: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each node picks half of its group, or 12 of a large one, and a fifth as many strangers."""
    members, sizes = np.argsort(group, kind="stable"), np.bincount(group)
    a = np.repeat(np.arange(len(group)), min(12, int(sizes.mean()) // 2))
    b = members[(sizes.cumsum() - sizes)[group[a]] + rng.integers(sizes[group[a]])]
    strangers = rng.integers(len(group), size=(2, len(a) // 5))
    pairs = np.sort(np.hstack([[a, b], strangers]), axis=0)
    return np.divmod(np.unique(pairs[0] * len(group) + pairs[1]), len(group))


def equal_weights(group: Array, rng: np.random.Generator) -> csr_array:
    """A planted partition whose edges are all drawn anew each day."""
    return graph(len(group), *_partition_edges(group, rng))


def heavy_tails(group: Array, rng: np.random.Generator) -> csr_array:
    """The same with log-normal weights, which say nothing about the groups."""
    a, b = _partition_edges(group, rng)
    minutes = rng.lognormal(2.5, 1.5, len(a)).clip(1, 1440)
    return graph(len(group), a, b, minutes * MINUTE_MS)


def shared_places(group: Array, rng: np.random.Generator) -> csr_array:
    """Cliques: in each of 8 hours a node is away, in one of its group's 2 rooms, or anywhere."""
    n, rooms = len(group), 2 * (group.max() + 1)
    node, hour = np.nonzero(rng.random((n, 8)) < 0.8)
    own = 2 * group[node] + rng.integers(2, size=len(node))
    room = np.where(rng.random(len(node)) < 0.85, own, rng.integers(rooms, size=len(node)))
    visits = csr_array((np.ones(len(node), np.int32), (node, room * 8 + hour)), (n, rooms * 8))
    hours = (visits @ visits.T).tocoo()
    return graph(n, hours.row, hours.col, hours.data * 30 * MINUTE_MS)


GENERATORS: list[Generator] = [equal_weights, heavy_tails, shared_places]


def days_with_movers(
    generator: Generator, n: int, groups: int, rng: np.random.Generator
) -> tuple[list[csr_array], Array]:
    """Two days, and a mask of the tenth of the nodes that changed group between them."""
    group = rng.permutation(n) % groups
    moved = rng.permutation(n) < n // 10
    later = np.where(moved, (group + rng.integers(1, groups, n)) % groups, group)
    return [generator(group, rng), generator(later, rng)], moved


def day_with_bridges(
    generator: Generator, n: int, groups: int, rng: np.random.Generator
) -> tuple[csr_array, Array]:
    """A day, and a mask of the twentieth of the nodes that spend half of it in a second group.

    A bridge is two nodes merged into one, with half of the edges of each, so its degree is usual.
    """
    bridges = n // 20
    group = rng.permutation(n) % groups
    second = (group[:bridges] + rng.integers(1, groups, bridges)) % groups
    day = triu(generator(np.append(group, second), rng), format="coo")
    kept = rng.random(day.nnz) < 0.5 ** sum(end % n < bridges for end in day.coords)
    return graph(n, day.row[kept] % n, day.col[kept] % n, day.data[kept]), np.arange(n) < bridges
