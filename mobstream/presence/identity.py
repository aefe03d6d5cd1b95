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
    device, names = roll.numbers(rows["device"]), rows.dtype.names or ()
    key = device.astype(np.int64)
    key <<= _TIME_BITS
    key += rows["ts"]
    key -= rows["ts"].min()
    # Sorting on every field is slow, so the common ties are settled first, by the next field.
    if "action" in names:
        key <<= _ACTION_BITS
        key += rows["action"]
    order = key.argsort()
    key = key[order]
    if "radio" in names:
        bits = len(rows).bit_length()
        key = run_starts(key).cumsum() << 63 - bits | rows["radio"][order] >> bits
        order = order[finer := key.argsort()]
        key = key[finer]
    tied = ~run_starts(key)
    tied[:-1] |= tied[1:]
    if len(ties := np.flatnonzero(tied)):
        twins = rows.take(order[ties])
        others = [twins[name] for name in reversed(names[2:])]
        order[ties] = order[ties[np.lexsort([*others, key[ties]])]]
        kept = np.ones(len(rows), bool)
        kept[ties] = run_starts(rows.take(order[ties]).view(f"V{rows.itemsize}"))
        order = order[kept]
    del key
    return rows.take(order), device[order]
