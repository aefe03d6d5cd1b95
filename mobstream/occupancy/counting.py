"""How many devices and people are at each place, for how long, and where they go next.

A device or a person is at an AP from the start of a stay up to, but not at, its end. A person's
visit to a place goes on through roams within it and through short absences.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.contacts.roles import BRIEF_MS, SHORT_ABSENCE_MS
from mobstream.kernels import inner, kernel
from mobstream.model.events import HOUR_MS, MINUTE_MS, SECOND_MS, Array, distinct, run_starts
from mobstream.occupancy.people import WHOLE, PersonStays
from mobstream.occupancy.places import BUILDING, LEVELS, Places

_LONGEST_WALK_MS = 30 * MINUTE_MS
"""An arrival this soon after leaving a building, inclusive, is a move. Set by hand."""

_ORIGIN = len(LEVELS)
VISIT = np.dtype([("device", "<i8"), *((n, "<i8", _ORIGIN + 1) for n in ("id", "since", "until"))])
"""The latest visit at each level of the person that a device stands for, and then the visit to the
building before. It is part of the data format."""
LatestVisits: TypeAlias = NDArray[np.void]
MOVE = np.dtype([(name, "<i8") for name in ("ts", "origin", "destination", "dwell_ms", "weight")])
"""An arrival from another building, or with a negative weight the undoing of one. Buildings by
their ids."""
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
    people: Array
    """An estimate, so not a whole number."""
    dwell_s: Array
    """How long those people have been there, on average. NaN where there are none."""
    moves: Moves


def count(
    stays: Array,
    people: PersonStays,
    instants: tuple[int, range],
    places: Places,
    visits: LatestVisits,
) -> Counts:
    """Count at some instants, given after the time from which both kinds of stay run.

    `visits` has a row a device, and is updated.
    """
    start, ts = instants
    changes = np.zeros((len(ts) + 1, len(places), 3), np.int64)
    moves = np.empty((2 * len(people), len(MOVE.descr)), np.int64)
    times, latest = (start, ts.start, ts.step), (visits["id"], visits["since"], visits["until"])
    _count_devices(stays, times, places.of_ap, changes)
    moved = _count_people(people, times, (places.of_ap, places.ids), latest, changes, moves)
    devices = np.empty((len(ts), len(places)), np.int32)
    present, dwell_s = np.empty((2, *devices.shape), np.float32)
    _add_up(changes, times, devices, present, dwell_s)
    return Counts(devices, present, dwell_s, moves[:moved].ravel().view(MOVE).copy())


@inner
def _instant(ts: int, times: tuple[int, int, int], changes: Array) -> int:
    """The number of the first instant at or after `ts`."""
    return min(max(-((times[1] - ts) // times[2]), 0), len(changes) - 1)


@kernel
def _count_devices(stays: Array, times: tuple[int, int, int], of_ap: Array, changes: Array) -> None:
    """`changes` takes the steps, from instant to instant, in devices."""
    for stay in stays:
        enters = _instant(times[0] + stay.start, times, changes)
        exits = _instant(times[0] + stay.end, times, changes)
        for place in of_ap[stay.ap]:
            if place >= 0 and enters < exits:
                changes[enters, place, 0] += 1
                changes[exits, place, 0] -= 1


@kernel
def _count_people(
    people: PersonStays,
    times: tuple[int, int, int],
    places: tuple[Array, Array],
    visits: tuple[Array, Array, Array],
    changes: Array,
    moves: Array,
) -> int:
    """`changes` takes the steps in people, and in the sum of their times of arrival."""
    start, (of_ap, ids), (place_id, since, until) = times[0], places, visits
    moved: Any = np.int64(0)
    for stay in people:
        device, begin, end = stay.device, start + stay.start, start + stay.end
        enters, exits = _instant(begin, times, changes), _instant(end, times, changes)
        for level, place in enumerate(of_ap[stay.ap]):
            if place < 0:
                continue
            if level == BUILDING and not _goes_on(visits, (device, level), ids[place], begin):
                moved = _move(stay, begin, ids[place], visits, moves, moved)
            if not _goes_on(visits, (device, level), ids[place], begin):
                place_id[device, level], since[device, level] = ids[place], begin
            until[device, level] = end
            if enters < exits:
                arrival_ms = stay.weight * (since[device, level] - start)
                changes[enters, place, 1] += stay.weight
                changes[exits, place, 1] -= stay.weight
                changes[enters, place, 2] += arrival_ms
                changes[exits, place, 2] -= arrival_ms
    return int(moved)


@inner
def _goes_on(visits: tuple[Array, Array, Array], at: tuple[int, int], place: int, now: int) -> bool:
    """Whether a stay continues the latest visit of a device and level."""
    place_id, _, until = visits
    return bool(place_id[at] == place and now - until[at] <= SHORT_ABSENCE_MS)


@inner
def _move(
    stay: Any, now: int, target: int, visits: tuple[Array, Array, Array], moves: Array, moved: int
) -> int:
    """Note an arrival at a building. If the last visit was only a walk past, it is undone."""
    place_id, since, until = visits[0][stay.device], visits[1][stay.device], visits[2][stay.device]
    if until[BUILDING] - since[BUILDING] < BRIEF_MS:
        from_elsewhere = place_id[_ORIGIN] and place_id[_ORIGIN] != place_id[BUILDING]
        if from_elsewhere and since[BUILDING] - until[_ORIGIN] <= _LONGEST_WALK_MS:
            dwell_ms = until[_ORIGIN] - since[_ORIGIN]
            origin, passed = place_id[_ORIGIN], place_id[BUILDING]
            moved = _put(moves, moved, (since[BUILDING], origin, passed, dwell_ms, -stay.weight))
        for column in (place_id, since, until):
            column[BUILDING] = column[_ORIGIN]
    for column in (place_id, since, until):
        column[_ORIGIN] = column[BUILDING]
    if place_id[BUILDING] == target or now - until[BUILDING] > _LONGEST_WALK_MS:
        return moved
    dwell_ms = until[BUILDING] - since[BUILDING]
    return _put(moves, moved, (now, place_id[BUILDING], target, dwell_ms, np.int64(stay.weight)))


@inner
def _put(moves: Array, moved: int, move: tuple[Any, ...]) -> int:
    for column in range(len(move)):
        moves[moved, column] = move[column]
    return moved + 1


@kernel
def _add_up(
    changes: Array, times: tuple[int, int, int], devices: Array, people: Array, dwell_s: Array
) -> None:
    start, first, step_ms = times
    sums = np.zeros(changes.shape[1:], np.int64)
    for instant in range(len(devices)):
        now_ms = first + instant * step_ms - start
        for place in range(len(sums)):
            for column in range(3):
                sums[place, column] += changes[instant, place, column]
            weight, arrivals_ms = sums[place, 1], sums[place, 2]
            devices[instant, place], people[instant, place] = sums[place, 0], weight / WHOLE
            some = 2 * weight > WHOLE
            dwell_ms = now_ms - arrivals_ms / weight if some else np.nan
            dwell_s[instant, place] = np.rint(dwell_ms / SECOND_MS)
