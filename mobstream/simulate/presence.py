"""The truth about people: who is in which room, how many are where, and how far they walk."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.model.events import Array
from mobstream.simulate.spans import as_dtype, runs
from mobstream.simulate.timetable import LONGEST_WALK_S, TrueStays

PRESENCE = np.dtype(
    [("person", "i4"), ("room", "i4"), ("building", "i4"), ("start", "i8"), ("end", "i8")]
)
Presence: TypeAlias = NDArray[np.void]


def by_room(whereabouts: TrueStays, room_of_ap: Array, building_of_ap: Array) -> Presence:
    """One row for each unbroken time, [start, end), that a person spends in a room."""
    rows = as_dtype(whereabouts, PRESENCE)
    rows["person"] = whereabouts["device"]
    rows["room"] = room_of_ap[whereabouts["ap"]]
    rows["building"] = building_of_ap[whereabouts["ap"]]
    first, last = runs(rows, "person", "room", "building")
    joined = rows.take(first)
    joined["end"] = rows["end"][last]
    return joined


def head_counts(presence: Presence, level: str, places: int, ts: Array) -> Array:
    """By instant of `ts` and by place, how many are there. `level` is a column of `presence`."""
    rows = presence.compress(presence[level] >= 0)
    changes = np.zeros((len(ts) + 1, places), np.int32)
    np.add.at(changes, (ts.searchsorted(rows["start"]), rows[level]), 1)
    np.add.at(changes, (ts.searchsorted(rows["end"]), rows[level]), -1)
    return changes.cumsum(axis=0, dtype=np.int32)[:-1]


def walked_m(whereabouts: TrueStays, people: int) -> Array:
    """The straight lines between each person's spots. Trips off campus count for nothing."""
    before, after = whereabouts[:-1], whereabouts[1:]
    gap_s = after["start"] - before["end"]
    walks = (before["device"] == after["device"]) & (gap_s <= LONGEST_WALK_S)
    walks &= before["ap"] != after["ap"]
    length_m = np.hypot(after["x"] - before["x"], after["y"] - before["y"])
    return np.bincount(after["device"][walks], length_m[walks], people)
