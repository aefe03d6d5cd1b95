"""Rows that are found by an id, a column batch at a time."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.kernels import kernel

Array: TypeAlias = NDArray[Any]

_EMPTY = -1


class IdTable:
    """A record array whose first field is an id. A row is added for each id that is new.

    >>> table = IdTable(np.array([(7, 1.5)], [("id", "<i8"), ("seen", "<f8")]))
    >>> table.row_indices(np.array([9, 7, 9])).tolist(), table.rows.tolist()
    ([1, 0, 1], [(7, 1.5), (9, 0.0)])
    """

    rows: Array
    _ids: Array
    _slots: Array

    def __init__(self, rows: Array, blank: Array | None = None) -> None:
        self._blank = blank
        self._key = rows.dtype.descr[0][0]
        self._hold(rows)

    def __len__(self) -> int:
        return len(self.rows)

    def row_indices(self, ids: Array) -> Array:
        """The row of each id. Adding rows may move `rows`."""
        ids, numbers, done = _plain(ids), np.empty(len(ids), np.int32), 0
        while done < len(ids):
            done, count = _probe(ids, done, self._slots, self._ids, len(self), numbers)
            self._room[self._key][len(self) : count] = self._ids[len(self) : count]
            self.rows = self._room[:count]
            if count == len(self._room):
                self._hold(self.rows)
        return numbers

    def take(self, ids: Array) -> Array:
        """A copy of the row of each id."""
        numbers = self.row_indices(ids)
        return self.rows.take(numbers)

    def keep(self, wanted: Array) -> None:
        """Drop the other rows, which changes the numbers."""
        if not wanted.all():
            self._hold(self.rows.compress(wanted))

    def _hold(self, rows: Array) -> None:
        size = 1 << max(len(rows).bit_length(), 6)
        # Zeros take no memory until they are written.
        self._room = np.zeros(size, rows.dtype) if self._blank is None else self._blank.repeat(size)
        self._room[: len(rows)] = rows
        self.rows = self._room[: len(rows)]
        self._ids = np.empty(size, np.int64)
        self._slots = np.full(4 * size, _EMPTY, np.int32)
        _probe(_plain(rows[self._key]), 0, self._slots, self._ids, 0, np.empty(len(rows), np.int32))


def places_in(known: Array, ids: Array) -> Array:
    """Where each id is among the distinct `known` ones. It beats a binary search for each.

    >>> places_in(np.array([5, 7, 9]), np.array([9, 5, 9])).tolist()
    [2, 0, 2]
    """
    return IdTable(known.astype([("id", np.int64)])).row_indices(ids)


def _plain(ids: Array) -> Array:
    """One layout to compile for, whatever record array the ids are a column of."""
    return np.require(ids, np.int64, ["C", "A", "W"])


@kernel
def _probe(
    ids: Array, first: int, slots: Array, known: Array, count: int, numbers: Array
) -> tuple[int, int]:
    """Open addressing. It stops when `known` is full, and returns where, and the count of ids."""
    mask = len(slots) - 1
    for index in range(first, len(ids)):
        wanted = ids[index]
        slot = (wanted * 0x2545F4914F6CDD1D >> 32) & mask
        while slots[slot] != _EMPTY and known[slots[slot]] != wanted:
            slot = (slot + 1) & mask
        if slots[slot] == _EMPTY:
            if count == len(known):
                return index, count
            slots[slot], known[count] = count, wanted
            count += 1
        numbers[index] = slots[slot]
    return len(ids), count
