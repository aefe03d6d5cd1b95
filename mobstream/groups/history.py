"""The rolling association matrices of all devices, one record a device."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from mobstream.kernels.ranking import ranks
from mobstream.model.events import Array, distinct, select
from mobstream.model.state import State, decode_state, encode_state

# Set by hand, to bound the state: 1.4 kB a device, as measured in docs/evaluation/speed.md.
DAYS = 60
PLACES_A_DAY = 8  # The longest are kept.
BLOCK = 2048
"""Devices worked on at a time, which bounds temporary arrays."""
_WHOLE_DAY = 255
"""A share of a day is kept in one byte."""
_ABSENCE_PER_DAY_SEEN = 7
"""A device is forgotten after so many days away for each day on which it was seen."""
_MOST_DEVICES = 100_000  # Beyond this, the longest absent are forgotten first.
_TODAY = np.dtype([("device", np.int64), ("place", np.int32), ("time_ms", np.int32)])


def _record(days: int, places: int) -> np.dtype:
    """Each day lists its places, longest first. A slot whose share is 0 is empty."""
    slots, number = (days, PLACES_A_DAY), np.uint16 if places <= 1 << 16 else np.uint32
    return np.dtype([("device", np.int64), ("place", number, slots), ("share", np.uint8, slots)])


class WindowVisits(NamedTuple):
    """One window's time at places."""

    devices: Array
    places: list[str]
    time_ms: csr_array
    """A row for each device, and a column for each place."""
    day: int
    elapsed: float = 1.0
    """How much of the day is over when the window ends."""


@dataclass(frozen=True)
class AssociationHistory:
    """Each device's share of time by place, for each of the last `DAYS` days.

    Every field is an array, and rows may be removed from `matrices` and `today`.
    """

    matrices: Array = field(default_factory=lambda: np.empty(0, _record(0, 0)))
    """In order of device."""
    places: Array = field(default_factory=lambda: np.empty(0, "S1"))
    """Sorted names, in UTF-8."""
    days: Array = field(default_factory=lambda: np.empty(0, np.int64))
    day_weights: Array = field(default_factory=lambda: np.empty(0))
    """1, except that a day in progress counts by how much of it is over."""
    today: Array = field(default_factory=lambda: np.empty(0, _TODAY))
    """The exact times of a day in progress."""

    @property
    def devices(self) -> Array:
        return self.matrices["device"]

    def stored(self) -> State:
        """Devices with no day but the last are kept apart, without their empty days."""
        new = np.asarray(~self.matrices["share"][:, :-1, 0].any(axis=1))
        rows = self.matrices.compress(new)
        newcomers = np.zeros(len(rows), _record(min(len(self.days), 1), len(self.places)))
        newcomers["device"] = rows["device"]
        for name in ("place", "share"):
            newcomers[name] = rows[name][:, -1:]
        return encode_state(self) | {
            "matrices": select(self.matrices, ~new),
            "newcomers": newcomers,
        }

    @classmethod
    def restored(cls, state: State) -> "AssociationHistory":
        """From what `stored` gave. Format 1 has no `newcomers`."""
        history = decode_state(cls, state)
        if len(newcomers := state.get("newcomers", np.empty(0))):
            known = history.matrices
            devices = distinct(np.append(known["device"], newcomers["device"]))
            matrices = np.zeros(len(devices), known.dtype)
            matrices.put(devices.searchsorted(known["device"]), known)
            matrices["device"] = devices
            for name in ("place", "share"):
                matrices[name][devices.searchsorted(newcomers["device"]), -1:] = newcomers[name]
            return replace(history, matrices=matrices)
        return history

    def vectors(self, rows: slice | Array) -> csr_array:
        """The association vectors of some devices: `len(days)` rows for each in turn."""
        records = self.matrices[rows]
        share = records["share"]
        values = share / share.sum(axis=2, keepdims=True).clip(1) * self.day_weights[:, None]
        filled = share > 0
        offsets = np.append(0, filled.sum(axis=2).cumsum())
        shape = (len(offsets) - 1, len(self.places))
        return csr_array((values[filled], records["place"][filled], offsets), shape=shape)


def advanced(history: AssociationHistory, window: WindowVisits) -> AssociationHistory:
    """The history with one more window. Windows of one day add up to one association vector."""
    kept_days = np.flatnonzero((history.days > window.day - DAYS) & (history.days < window.day))
    span = slice(kept_days[0], kept_days[-1] + 1) if len(kept_days) else slice(0, 0)
    today = history.today if window.day in history.days[-1:] else history.today[:0]
    visits = window.time_ms.tocoo()
    timed = visits.data > 0
    visitors, visited = window.devices[visits.row[timed]], visits.col[timed]
    present = distinct(np.append(visitors, today["device"]))
    kept = _remembered(history, span, present, window.day)
    devices = distinct(np.append(history.devices[kept], present))

    used = _places_in(history, kept, span)
    used[today["place"]] = True
    names = np.array([name.encode() for name in window.places], "S")
    places = np.union1d(history.places[used], names[distinct(visited)])
    renumbered = places.searchsorted(history.places)

    matrices = np.zeros(len(devices), _record(len(kept_days) + 1, len(places)))
    matrices["device"] = devices
    same_numbers = np.array_equal(renumbered, np.arange(len(renumbered)))
    for first in range(0, len(kept), BLOCK):
        rows = kept[first : first + BLOCK]
        place, share = (history.matrices[name][rows, span] for name in ("place", "share"))
        into = devices.searchsorted(history.devices[rows])
        matrices["share"][into, :-1] = share
        matrices["place"][into, :-1] = place if same_numbers else renumbered[place] * (share > 0)

    row = devices.searchsorted(np.append(visitors, today["device"]))
    column = np.append(places.searchsorted(names)[visited], renumbered[today["place"]])
    time_ms = np.append(visits.data[timed].astype(np.int64), today["time_ms"])
    totals = coo_array((time_ms, (row, column)), shape=(len(devices), len(places))).tocsr()
    _fill_last_day(matrices, totals)
    so_far = np.empty(totals.nnz if window.elapsed < 1 else 0, _TODAY)
    if len(so_far):
        so_far["device"] = devices.repeat(np.diff(totals.indptr))
        so_far["place"], so_far["time_ms"] = totals.indices, totals.data
    weights = np.append(np.ones(len(kept_days)), min(window.elapsed, 1))
    return AssociationHistory(
        matrices, places, np.append(history.days[span], window.day), weights, so_far
    )


def longest_first(matrix: csr_array, most: int) -> tuple[Array, Array, Array, Array]:
    """The row, rank, column and value of each row's largest entries; of equals, the first."""
    row = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    rank = ranks(row, matrix.data, most)
    top = rank < most
    return row[top], rank[top], matrix.indices[top], matrix.data[top]


def _fill_last_day(matrices: Array, time_ms: csr_array) -> None:
    row, rank, place, time = longest_first(time_ms, PLACES_A_DAY)
    share = np.rint(_WHOLE_DAY * time / np.bincount(row, time)[row])
    matrices["share"][row, -1, rank] = share
    matrices["place"][row, -1, rank] = place * (share > 0)


def _remembered(history: AssociationHistory, span: slice, present: Array, day: int) -> Array:
    """The rows to keep. Passers-by and changing addresses would otherwise pile up for 60 days."""
    attended = history.matrices["share"][:, span, 0] > 0
    last = (attended * history.days[span]).max(axis=1, initial=0)
    here = np.isin(history.devices, present)
    expected = day - last <= _ABSENCE_PER_DAY_SEEN * attended.sum(axis=1)
    absent = np.flatnonzero(expected & attended.any(axis=1) & ~here)
    room = max(0, _MOST_DEVICES - len(present))
    here[absent[np.argsort(-last[absent], kind="stable")[:room]]] = True
    return np.flatnonzero(here)


def _places_in(history: AssociationHistory, rows: Array, span: slice) -> Array:
    used = np.zeros(len(history.places), bool)
    for first in range(0, len(rows), BLOCK):
        block = rows[first : first + BLOCK]
        place, share = (history.matrices[name][block, span] for name in ("place", "share"))
        used[place[share > 0]] = True
    return used
