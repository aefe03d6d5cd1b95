"""One order for a set of events, whatever order and how many times they arrived."""

import numpy as np

from mobstream.events import Array, run_starts
from mobstream.kernels.ledger import Ledger

_TIME_BITS = 33  # 99 days: a window, and the longest event that can reach into it.
_ACTION_BITS = 2


class Roll(Ledger):
    """Numbers the devices of a window from 0, in a given order."""

    def __init__(self, ids: Array) -> None:
        self.ids = ids
        super().__init__(np.ascontiguousarray(ids, np.int64).view([("device", "<i8")]))


def in_order(rows: Array, roll: Ledger) -> tuple[Array, Array]:
    """Distinct events by device, time and then their other fields; and their devices' numbers."""
    if not len(rows):
        return rows, np.empty(0, np.int32)
    key = roll.numbers(rows["device"]).astype(np.int64)
    key <<= _TIME_BITS
    key += rows["ts"]
    key -= rows["ts"].min()
    key <<= _ACTION_BITS
    if "action" in (rows.dtype.names or ()):
        key += rows["action"]  # A leave and a join in one second are common, and then need no more.
    order = key.argsort()
    key = key[order]
    tied = ~run_starts(key)
    tied[:-1] |= tied[1:]
    if len(ties := np.flatnonzero(tied)):
        twins = rows.take(order[ties])
        others = [twins[name] for name in reversed((rows.dtype.names or ())[2:])]
        order[ties] = order[ties[np.lexsort([*others, key[ties]])]]
        kept = np.ones(len(rows), bool)
        kept[ties] = run_starts(rows.take(order[ties]).view(f"V{rows.itemsize}"))
        order, key = order[kept], key[kept]
    key >>= _TIME_BITS + _ACTION_BITS
    return rows.take(order), key.astype(np.int32)
