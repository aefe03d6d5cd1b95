"""One order for a set of events, whatever order and how many times they arrived."""

from typing import Any

import numpy as np

from mobstream.kernels import inner, kernel
from mobstream.kernels.id_table import IdTable
from mobstream.model.events import Array, EventRows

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
    """
    device = device_index.numbers(rows["device"])
    if not len(rows):
        return rows, device  # Each kind of event would be compiled for.
    stops = np.bincount(device, minlength=len(device_index)).cumsum()
    given, ordered = np.require(rows, requirements=["C", "W"]), np.empty(len(rows) + 1, rows.dtype)
    count = _arrange(
        given, device, stops, ordered, ordered.view(np.uint8).reshape(-1, rows.itemsize)
    )
    return ordered[:count], device[:count]


@kernel
def _arrange(rows: EventRows, device: Array, stops: Array, out: Array, raw: Array) -> int:
    """Deal the rows out by device, sort each device's, and close up the repeats.

    `out` has a spare row at its end, and `raw` is its bytes. `device` is overwritten.
    """
    starts = stops.copy()
    for row in range(len(rows) - 1, -1, -1):
        starts[device[row]] -= 1
        out[starts[device[row]]] = rows[row]
    count: Any = np.int64(0)
    for number in range(len(stops)):
        first = count
        _sort(out, raw, starts[number], stops[number])
        for row in range(starts[number], stops[number]):
            if count == first or _compare(out, raw, count - 1, row):
                out[count] = out[row]
                device[count] = number
                count += 1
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
