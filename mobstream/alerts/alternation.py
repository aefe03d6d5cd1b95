"""Being heard at two places in turn, as an id is when two devices share it."""

from collections.abc import Callable

import numpy as np

from mobstream.alerts.habits import strongest
from mobstream.events import MINUTE_MS, Array, run_starts

NEAR_M, FAR_M = 60, 120
_SHORTEST_CYCLE_MS = 3 * MINUTE_MS
"""Anything quicker is a radio that cannot decide."""
_LONGEST_TURN_MS = 65 * MINUTE_MS


def turns(
    device: Array, start_ms: Array, apart_m: Callable[[Array, Array], Array]
) -> tuple[Array, Array]:
    """The rows of the first A and B of each A, B, A, B, in sightings by device and time.

    `apart_m` takes two arrays of rows.
    """
    rows = np.arange(len(device))
    moved = run_starts(device)
    moved[1:] |= apart_m(rows[:-1], rows[1:]) > NEAR_M
    rows = rows[moved]
    a, b, again = rows[:-2], rows[1:-1], rows[2:]
    back = (device[a] == device[again]) & (start_ms[again] - start_ms[b] < _LONGEST_TURN_MS)
    back &= (apart_m(a, again) <= NEAR_M) & (apart_m(a, b) > FAR_M)
    twice = back[:-1] & back[1:] & (start_ms[again[1:]] - start_ms[a[1:]] >= _SHORTEST_CYCLE_MS)
    return a[:-1][twice], b[:-1][twice]


def beyond_one_pair(device: Array, a: Array, b: Array) -> Array:
    """Mark the turns outside each device's busiest pair of APs, which may be neighbours."""
    low, high = np.minimum(a, b), np.maximum(a, b)
    order = np.lexsort((high, low, device))
    starts = run_starts(device[order], low[order], high[order])
    pair = starts.cumsum() - 1
    marked = np.empty(len(device), bool)
    marked[order] = ~strongest(device[order][starts], np.bincount(pair), 1)[pair]
    return marked
