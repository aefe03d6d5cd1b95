"""Time at places that are new to a device: an AP, or a spot that is far from its own fixes."""

from typing import NamedTuple

import numpy as np

from mobstream.alerts.habits import KNOWN_WEIGHT, Habits, strongest
from mobstream.kernels import inner, kernel
from mobstream.model.events import Array

# Fitted on StudentLife; benchmarks/alerts.py measures the result.
_PLACE_M = 110.0  # Points within this distance are one place, since fixes scatter.
_OTHER_USERS = 2  # A place that fewer devices know is remote.
_GROUP, _GROUP_H = 3, 2.0  # So many devices, each new to one place for so long, came together.
_JOURNEY_M = 25_000  # Further from the device's main place, a place may be part of a journey.
_MOST_OF_A_DAY = 0.75  # It is, if it takes more than this share of the day.


class Novelty(NamedTuple):
    """For each device, the new place at which it spent the most time."""

    hours: Array
    score: Array
    """The hours, less those mixed with time at known places. It is 0 for a journey or a group."""
    place: Array
    when: Array
    remote: Array
    """Other devices do not use the place either."""


def novelty(habits: Habits, judged: Array) -> Novelty:
    """A cell is new if the device has no habit within `_PLACE_M` of its fixes there."""
    offsets = habits.node.searchsorted(np.arange(habits.count + 1))
    hours, when = np.zeros_like(habits.hours), np.zeros_like(habits.when)
    known = habits.weight >= KNOWN_WEIGHT
    new = (habits.hours > 0) & ~known & judged[habits.node]
    _around_new_places(offsets, habits.point, known, new, habits.hours, habits.when, hours, when)

    rows = np.flatnonzero(hours)
    rows = rows[strongest(habits.node[rows], hours[rows] + habits.hours[rows] / 1000, 1)]
    node, key, hours, when = habits.node[rows], habits.key[rows], hours[rows], when[rows]
    # On a journey every place is new: there are several far away, or one takes most of the day.
    main, heaviest = (
        np.zeros((habits.count, 3), np.float32),
        strongest(habits.node, habits.weight, 1),
    )
    main[habits.node[heaviest]] = habits.point[heaviest]
    far = habits.key < 0
    far[far] = np.linalg.norm(habits.point[far] - main[habits.node[far]], axis=1) > _JOURNEY_M
    journey = habits.total(habits.hours * far)[node] > hours * 1.001
    journey |= hours > _MOST_OF_A_DAY * habits.total(habits.hours)[node]
    # A class in another room, an event or a dead AP is no news about any one device.
    group = _occurrences(key, key[hours > _GROUP_H]) >= _GROUP
    # A radio that flips to a new AP and back has not left. Coming and going take an hour each.
    at_known = np.zeros(habits.count, np.uint32)
    np.bitwise_or.at(at_known, habits.node, habits.when * known)
    score = np.minimum(hours, np.bitwise_count(when & ~at_known[node]) + 2)
    score *= ~(group | (journey & far[rows]))
    remote = _occurrences(key, habits.key[habits.weight > 0]) < _OTHER_USERS

    columns = (hours, score, key, when, remote)
    found = Novelty(*(np.zeros(habits.count, column.dtype) for column in columns))
    for whole, column in zip(found, columns, strict=True):
        whole[node] = column
    return found


def _occurrences(wanted: Array, values: Array) -> Array:
    values = np.sort(values)
    return np.asarray(values.searchsorted(wanted, "right") - values.searchsorted(wanted))


@inner
def _one_place(point: Array, a: int, b: int) -> bool:
    """A row with no point, such as an AP's, is a place of its own."""
    squares = 0.0
    for axis in range(3):
        squares += (point[a, axis] - point[b, axis]) ** 2
    return bool(a == b or (squares <= _PLACE_M**2 and point[a, 2] != 0 and point[b, 2] != 0))


@kernel
def _around_new_places(
    offsets: Array,
    point: Array,
    known: Array,
    new: Array,
    hours: Array,
    when: Array,
    hours_around: Array,
    when_around: Array,
) -> None:
    """Unmark the `new` rows that are near a `known` one, and add up the time around the rest."""
    for device in range(len(offsets) - 1):
        rows = range(offsets[device], offsets[device + 1])
        for row in rows:
            for other in rows:
                if new[row] and known[other] and _one_place(point, row, other):
                    new[row] = False
        for row in rows:
            for other in rows:
                if new[row] and new[other] and _one_place(point, row, other):
                    hours_around[row] += hours[other]
                    when_around[row] |= when[other]
