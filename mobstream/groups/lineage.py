"""Group ids that last from one window to the next."""

import numpy as np

from mobstream.events import Array

NONE = -1
LEAST_MEMBERS = 2


def inherited(cluster: Array, earlier: Array, next_id: int) -> tuple[Array, int]:
    """Each device's group, and the first id that has never been used.

    The largest overlaps between a cluster and an earlier group are matched first. So the larger
    part of a split keeps the id, and a merger takes the id of its larger part.

    >>> inherited(np.array([0, 0, 1, 1, 1, 2]), np.array([7, 7, 7, 7, 7, 7]), next_id=9)
    (array([ 9,  9,  7,  7,  7, -1]), 10)
    """
    sizes = np.bincount(cluster)
    known = (sizes[cluster] >= LEAST_MEMBERS) & (earlier != NONE)
    links, overlaps = np.unique(earlier[known] * len(sizes) + cluster[known], return_counts=True)
    heirs: dict[int, int] = {}
    taken = set()
    for link in links[np.argsort(-overlaps, kind="stable")].tolist():
        group, heir = divmod(link, len(sizes))
        if heir not in heirs and group not in taken:
            heirs[heir] = group
            taken.add(group)
    ids = np.full(len(sizes), NONE)
    ids[list(heirs)] = list(heirs.values())
    new = np.flatnonzero((ids == NONE) & (sizes >= LEAST_MEMBERS))
    ids[new[np.argsort(-sizes[new], kind="stable")]] = next_id + np.arange(len(new))
    return ids[cluster], next_id + len(new)
