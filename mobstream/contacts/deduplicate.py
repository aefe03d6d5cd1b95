"""One order for a set of events, whatever order and how many times they arrived."""

from typing import Any

import numpy as np

from mobstream.kernels import inner, kernel
from mobstream.kernels.id_table import IdTable
from mobstream.model.events import Array, EventRows

PART_BYTES = 128 << 20  # Set by hand.
_HEAD_BYTES = 16
"""Every event starts with its time and its device."""


class DeviceIndex(IdTable):
    """Numbers the devices of a window from 0, in a given order."""

    def __init__(self, ids: Array) -> None:
        self.ids = ids
        super().__init__(np.ascontiguousarray(ids, np.int64).view([("device", "<i8")]))


def in_order(rows: EventRows, device_index: IdTable) -> tuple[EventRows, Array]:
    """Distinct events by device, time and then their other bytes; and their devices' numbers.

    The first of those bytes is an association's action, so a leave comes before a join.
    It takes over `rows`.
    """
    device = device_index.row_indices(rows["device"])
    if not len(rows):
        return rows, device  # Each kind of event would be compiled for.
    stops = np.bincount(device, minlength=len(device_index)).cumsum()
    rows = np.require(rows, requirements=["C", "W"])
    # A second copy of a day's events is too large, so devices are taken a range at a time.
    parts = -(-rows.nbytes // PART_BYTES)
    cuts = stops.searchsorted(np.arange(1, parts + 1) * len(rows) // parts, "right")
    largest = np.diff(np.append(0, stops)[cuts], prepend=0).max()
    part = np.empty(largest + 1, rows.dtype)
    count = _arrange(rows, device, stops, cuts, part, part.view(np.uint8).reshape(len(part), -1))
    return rows[:count], device[:count]


@kernel
def _arrange(
    rows: EventRows, device: Array, stops: Array, cuts: Array, part: EventRows, raw: Array
) -> int:
    """Sort in place, for the devices below each of `cuts` in turn.

    Their rows are dealt out by device into `part`, while the others move up to the end. Each
    device's are then sorted, and put back at the front without repeats. `part` has a spare row at
    its end, and `raw` is its bytes.
    """
    starts, done, lowest = stops.copy(), 0, 0
    count: Any = np.int64(0)
    for cut in cuts:
        rest = len(rows)
        for row in range(len(rows) - 1, done - 1, -1):
            number = device[row]
            if number < cut:
                starts[number] -= 1
                part[starts[number] - done] = rows[row]
            else:
                rest -= 1
                rows[rest], device[rest] = rows[row], number
        for number in range(lowest, cut):
            first, stop = starts[number] - done, stops[number] - done
            _sort(part, raw, first, stop)
            for row in range(first, stop):
                if row == first or _compare(part, raw, row - 1, row):
                    rows[count], device[count] = part[row], number
                    count += 1
        done, lowest = rest, cut
    return int(count)


@inner
def _sort(rows: EventRows, raw: Array, first: int, stop: int) -> None:
    """Events mostly come in order, so insertion does. If that drags on, Shell's method does."""
    if not _insert(rows, raw, first, stop, 1, 8 * (stop - first)):
        gap = stop - first
        while gap > 1:
            gap = gap * 5 // 11 | 1
            _insert(rows, raw, first, stop, gap, 1 << 62)


@inner
def _insert(rows: EventRows, raw: Array, first: int, stop: int, gap: int, moves: int) -> bool:
    """Insertion sort among rows `gap` apart. False if it has run out of `moves`."""
    spare = len(rows) - 1
    for row in range(first + gap, stop):
        if _compare(rows, raw, row - gap, row) <= 0:
            continue
        rows[spare] = rows[row]
        at = row
        while at - gap >= first and _compare(rows, raw, at - gap, spare) > 0:
            rows[at] = rows[at - gap]
            at, moves = at - gap, moves - 1
        rows[at] = rows[spare]
        if moves < 0:
            return False
    return True


@inner
def _compare(rows: EventRows, raw: Array, a: int, b: int) -> int:
    if rows[a].ts != rows[b].ts:
        return 1 if rows[a].ts > rows[b].ts else -1
    for byte in range(_HEAD_BYTES, raw.shape[1]):
        if raw[a, byte] != raw[b, byte]:
            return 1 if raw[a, byte] > raw[b, byte] else -1
    return 0
