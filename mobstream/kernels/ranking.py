"""The few highest values of each group, found without sorting the rest."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.kernels import inner, kernel

Array: TypeAlias = NDArray[Any]


def ranks(group: Array, values: Array, most: int) -> Array:
    """Each value's rank in its group, from 0 for the highest, or `most` if it is no better.

    The rows of a group are consecutive. Of equal values, the first ranks highest.

    >>> ranks(np.array([0, 0, 0, 0, 5]), np.array([1, 7, 3, 7, 2]), most=3).tolist()
    [3, 0, 2, 1, 0]
    """
    rank = np.full(len(group), most, np.int32)
    if most:
        # Copies, so that there is one layout to compile for.
        columns = np.array(group, np.int32), np.array(values, np.float64)
        _rank(*columns, np.empty(most), np.empty(most, np.int64), rank)
    return rank


@kernel
def _rank(group: Array, values: Array, best: Array, rows: Array, rank: Array) -> None:
    count = 0
    for row in range(len(group)):
        count = offer(best, rows, count, values[row], row)
        if row + 1 == len(group) or group[row + 1] != group[row]:
            for place in range(count):
                rank[rows[place]] = place
            count = 0


@inner
def offer(best: Array, items: Array, count: int, value: float, item: int) -> int:
    """Insert an item among the `count` best so far, which descend; return how many there now are.

    Once the arrays are full, the lowest drops out. Of equal values, the earlier stays ahead.
    """
    if count == len(best):
        if value <= best[count - 1]:
            return count
        count -= 1
    place = count
    while place and value > best[place - 1]:
        best[place], items[place] = best[place - 1], items[place - 1]
        place -= 1
    best[place], items[place] = value, item
    return count + 1
