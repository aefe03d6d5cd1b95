"""Strangers: devices and AP names that have been seen once. There is only so much room for them.

Random MAC addresses and faulty feeds bring any number of names that never come back. A newcomer
looks the same at first, so strangers are treated like everyone else while there are few of them,
or no more than there are regulars. The rest are only noted, in order to be known if they return.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.model.events import Array, distinct

# All of these are set by hand.
ROOM_FOR_DEVICES = 250
"""Enough for the visitors of a small site, at under 1 MB of state a window."""
ROOM_FOR_APS = 100
"""Enough for a small site whose APs have each been heard once."""
_APS_IN_A_FLOOD = 10
"""Each AP is published every minute, so little room is left once there are too many."""
_SETTLING_DAYS = 7
"""In a site's first week, its regulars may not have had the occasion to return."""
_STRANGER_DAYS, _REGULAR_DAYS = 15, 120
"""Long enough to know a fortnightly visitor again, and a regular after a summer."""
_MOST_STRANGERS = 100_000  # Absent strangers that are remembered.

SIGHTING = np.dtype(
    [("device", "<i8"), ("first", "<u2"), ("last", "<u2"), ("returned", "?"), ("dropped", "?")]
)
"""A device's first and last day, counted from 1970, and whether all else about it is dropped.

It is part of the data format.
"""
Sightings: TypeAlias = NDArray[np.void]


def fitting(first: Array, room: int) -> Array:
    """Mark the strangers that get some of the `room`, given when each was first seen.

    Those that came in the least company go first, so that a flood displaces nobody else.

    >>> fitting(np.array([5, 7, 7, 7, 9]), 3).tolist()
    [True, True, False, False, True]
    """
    _, cohort, sizes = np.unique(first, return_inverse=True, return_counts=True)
    marked = np.zeros(len(first), bool)
    marked[np.lexsort((first, sizes[cohort]))[:room]] = True
    return marked


def surplus_aps(first: Array, stranger: Array) -> Array:
    """Mark the APs that there is no room for, given when each was first heard.

    >>> int(surplus_aps(np.zeros(100), np.ones(100, bool)).sum())
    0
    >>> surplus = surplus_aps(np.append(np.zeros(5000), 9), np.ones(5001, bool))
    >>> int(np.count_nonzero(~surplus)), bool(surplus[-1])
    (10, False)
    """
    surplus = np.zeros(len(stranger), bool)
    if np.count_nonzero(stranger) > max(ROOM_FOR_APS, int(np.count_nonzero(~stranger))):
        surplus[stranger] = ~fitting(first[stranger], _APS_IN_A_FLOOD)
    return surplus


def sighted(before: Sightings, present: Array, reporting: Array, day: int) -> Sightings:
    """`SIGHTING` rows in order of device, with one more window, which ends on `day`.

    `present` are the ids of its nodes. `reporting` marks those with an event that starts in it:
    a stay that merely lasts over midnight is no return.
    """
    ids = distinct(np.append(before["device"], present))
    rows = np.zeros(len(ids), SIGHTING)
    rows["device"], rows["first"] = ids, day
    rows[ids.searchsorted(before["device"])] = before
    here = ids.searchsorted(present)
    rows["last"][here] = day
    rows["returned"][here] |= reporting & (rows["first"][here] < day)
    return rows


def surplus_devices(rows: Sightings, day: int, first_day: int) -> Array:
    """Mark the `SIGHTING` rows that there is no room for, at a site that began on `first_day`."""
    surplus, stranger = np.zeros(len(rows), bool), ~rows["returned"]
    if day >= first_day + _SETTLING_DAYS:
        room = max(ROOM_FOR_DEVICES, int(np.count_nonzero(~stranger)))
        surplus[stranger] = ~fitting(rows["first"][stranger], room)
    return surplus


def remembered(rows: Sightings, day: int) -> Sightings:
    """The `SIGHTING` rows that are handed on after `day`."""
    away_days = day - rows["last"].astype(np.int64)
    kept = away_days < np.where(rows["returned"], _REGULAR_DAYS, _STRANGER_DAYS)
    strangers = np.flatnonzero(kept & ~rows["returned"] & (away_days > 1))
    kept[strangers] = fitting(rows["first"][strangers], _MOST_STRANGERS)
    return np.asarray(rows[kept])
