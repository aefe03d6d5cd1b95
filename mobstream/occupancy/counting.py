"""How many devices are at each place, how long they have been there, and where they go next.

A device is at an AP from the start of a stay up to, but not at, its end. A visit to a place goes
on through roams within it and through short absences.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.kernels import kernel
from mobstream.model.events import HOUR_MS, MINUTE_MS, SECOND_MS, Array, distinct, run_starts
from mobstream.occupancy.places import BUILDING, LEVELS, SITE, Places

# Set by hand. Both limits are inclusive.
_SHORT_ABSENCE_MS = 10 * MINUTE_MS  # A visit goes on through an absence this long.
_LONGEST_WALK_MS = 30 * MINUTE_MS  # An arrival this soon after leaving a building is a move.

VISIT = np.dtype([("device", "<i8"), *((n, "<i8", len(LEVELS)) for n in ("id", "since", "until"))])
"""A device's latest visit at each level. It is part of the data format."""
LatestVisits: TypeAlias = NDArray[np.void]
MOVE = np.dtype([(name, "<i8") for name in ("ts", "origin", "destination", "dwell_ms")])
"""An arrival from another building. Buildings by their ids."""
Moves: TypeAlias = NDArray[np.void]


def hourly_counts(stays: Array, place_of_ap: Array) -> tuple[Array, Array, Array]:
    """The hour of the window, the place, and its distinct devices; wherever there were any."""
    places = int(place_of_ap.max(initial=0)) + 1
    device, place = stays["device"], place_of_ap[stays["ap"]]
    first, last = stays["start"] // HOUR_MS, (stays["end"] - 1) // HOUR_MS
    fresh = np.flatnonzero(run_starts(device, place, first, last))
    hours = (last - first + 1)[fresh]
    stay = np.repeat(fresh, hours)
    hour = first[stay] + np.arange(len(stay)) - np.repeat(hours.cumsum() - hours, hours)
    cell = distinct((hour * places + place[stay]) << 32 | device[stay]) >> 32
    cells, devices = np.unique(cell, return_counts=True)
    return cells // places, cells % places, devices


class Counts(NamedTuple):
    """A row for each instant, and a column for each place."""

    devices: Array
    dwell_s: Array
    """How long those devices have been there, on average. NaN where there are none."""
    moves: Moves


def count(
    stays: Array, start: int, instants: range, places: Places, visits: LatestVisits
) -> Counts:
    """Count stays whose times run from `start`. `visits` has a row a device, and is updated."""
    changes = np.zeros((2, len(instants) + 1, len(places)), np.int64)
    moves = np.empty((len(stays), len(MOVE.descr)), np.int64)
    times = (start, instants.start, instants.step)
    latest = (visits["id"], visits["since"], visits["until"])
    moved = _count(stays, times, places.of_ap, places.ids, latest, changes, moves)
    devices, arrivals_ms = changes[:, :-1].cumsum(axis=1)
    since_start_ms = np.arange(instants.start, instants.stop, instants.step)[:, None] - start
    dwell_s = (since_start_ms - arrivals_ms / np.where(devices, devices, np.nan)) / SECOND_MS
    return Counts(
        devices.astype(np.int32),
        dwell_s.round().astype(np.float32),
        moves[:moved].ravel().view(MOVE).copy(),
    )


@kernel
def _count(
    stays: Array,
    times: tuple[int, int, int],
    of_ap: Array,
    ids: Array,
    visits: tuple[Array, Array, Array],
    changes: Array,
    moves: Array,
) -> int:
    """`changes` takes the steps, from instant to instant, in devices and in their arrival times."""
    (start, first, step_ms), (place_id, since, until) = times, visits
    instants, moved = changes.shape[1] - 1, np.int64(0)
    for stay in stays:
        device, ap, begin, end = stay.device, stay.ap, start + stay.start, start + stay.end
        enters = min(max(-((first - begin) // step_ms), 0), instants)
        exits = min(max(-((first - end) // step_ms), 0), instants)
        for level in range(of_ap.shape[1]):
            place = of_ap[ap, level]
            if place < 0:
                continue
            elsewhere = place_id[device, level] != ids[place]
            away_ms = begin - until[device, level]
            if level == BUILDING and elsewhere and away_ms <= _LONGEST_WALK_MS:
                dwell_ms = until[device, level] - since[device, level]
                moves[moved] = (begin, place_id[device, level], ids[place], dwell_ms)
                moved += 1
            if elsewhere or away_ms > _SHORT_ABSENCE_MS:
                place_id[device, level], since[device, level] = ids[place], begin
            until[device, level] = end
            if enters < exits:
                changes[0, enters, place] += 1
                changes[0, exits, place] -= 1
                changes[1, enters, place] += since[device, level] - start
                changes[1, exits, place] -= since[device, level] - start
    return int(moved)


def under_way(visits: LatestVisits, now: int) -> Array:
    """Mark the visits that may yet go on, or lead to a move."""
    return np.asarray(visits["until"][:, SITE] >= now - _LONGEST_WALK_MS)
