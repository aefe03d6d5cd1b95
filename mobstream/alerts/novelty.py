"""Time at places that are new to a device, and the innocent reasons for it."""

from typing import NamedTuple

import numpy as np

from mobstream.alerts.habits import Habits, strongest
from mobstream.model import grid
from mobstream.model.events import Array, distinct

# Set by hand; benchmarks/alerts.py measures the result.
_PASSED_THROUGH = 0.3
"""An AP with less weight than this, which ten minutes give, is still new."""
_BRIEF_H = 0.25  # No more time than this at a new AP is left out.
_FILLED = 0.7  # Time that fills less of the hours that it touches counts for less.
_FURTHER_APS = 0.7  # The weight of time at new APs other than the main one.
_OTHER_USERS = 2  # A cell that fewer devices use is remote.
_JOURNEY_M = 25_000  # Further from the device's main place, a new cell may be part of a journey.
_MOST_OF_A_DAY = 0.75  # It is, if it takes more than this share of the day.
_MISSED_HOURS = 3  # Of a device's usual hours at an AP, how many must find the AP empty.
_DISPLACED = 0.25  # The share of such devices that must have moved, if the AP has failed.


class Novelty(NamedTuple):
    """For each device."""

    hours: Array
    """At all new APs, or around the new cell that has the most."""
    score: Array
    """Less than the hours, if they are spread over several APs or thinly over the day."""
    place: Array
    """The new place that has the most."""
    when: Array
    remote: Array
    """The place is a cell that other devices do not use either."""


def novelty(habits: Habits) -> Novelty:
    """A cell is new only if its neighbours are too, since fixes scatter."""
    kinds = (float, float, np.int64, np.uint32, bool)
    found = Novelty(*(np.zeros(habits.count, kind) for kind in kinds))
    by_ap = habits.key >= 0
    new = by_ap & (habits.weight < _PASSED_THROUGH) & (habits.hours > _BRIEF_H)
    found.hours[:] = habits.total(habits.hours * new)
    np.bitwise_or.at(found.when, habits.node[new], habits.when[new])
    aps = habits.where(new)
    best = strongest(aps.node, aps.hours, 1)
    found.place[aps.node[best]] = aps.key[best]
    found.score[:] = aps.total(aps.hours * np.where(best, 1, _FURTHER_APS))
    if not by_ap.all():
        _by_cells(habits.where(~by_ap), found)
    filled = found.hours / np.maximum(np.bitwise_count(found.when), 1)
    found.score[:] *= np.minimum(filled / _FILLED, 1) ** 2
    return found


def _by_cells(habits: Habits, found: Novelty) -> None:
    keys = distinct(habits.key)
    number = keys.searchsorted(habits.key)
    pairs = habits.node.astype(np.int64) << 32 | number
    fresh = np.flatnonzero((habits.hours > 0) & (habits.weight == 0))
    around, is_key = _find(keys, grid.neighbourhood(habits.key[fresh]))
    rows, is_own = _find(pairs, (pairs[fresh, None] >> 32 << 32) | around)
    is_own &= is_key
    new = ~(is_own & (habits.weight[rows] > 0)).any(axis=1)
    fresh, around, is_key, rows, is_own = (a[new] for a in (fresh, around, is_key, rows, is_own))
    is_own &= np.isin(rows, fresh)
    node, key = habits.node[fresh], habits.key[fresh]
    hours = (habits.hours[rows] * is_own).sum(axis=1)
    best = strongest(node, hours + habits.hours[fresh] / 1000, 1)

    # On a journey every place is new. It shows as several far from the device's main place,
    # or as one with little time anywhere else.
    main, spot = np.zeros((2, habits.count), np.int64)
    heaviest = strongest(habits.node, habits.weight, 1)
    main[habits.node[heaviest]], spot[node[best]] = habits.key[heaviest], key[best]
    far = grid.apart_m(key, main[node]) > _JOURNEY_M
    elsewhere = far & (grid.apart_m(key, spot[node]) > 5 * grid.CELL_M)
    travelling = (np.bincount(node, elsewhere, habits.count) > 0)[node]
    travelling = far & (travelling | (hours > _MOST_OF_A_DAY * habits.total(habits.hours)[node]))

    best &= ~travelling & (hours > found.hours[node])
    users = np.bincount(number, habits.weight > 0, len(keys))
    found.hours[node[best]] = found.score[node[best]] = hours[best]
    found.place[node[best]] = key[best]
    found.when[node[best]] = np.bitwise_or.reduce(habits.when[rows] * is_own, axis=1)[best]
    found.remote[node[best]] = (users[around] * is_key).max(axis=1)[best] < _OTHER_USERS


def displaced(habits: Habits, found: Novelty, away: Array, weekend: bool) -> Array:
    """Mark those `away` whose usual AP for those hours was empty, with others of its own away too.

    When an AP fails its devices move to a neighbour, which may be new to them.
    """
    keys = distinct(habits.key)
    number = keys.searchsorted(habits.key)
    in_use = np.zeros(len(keys), np.uint32)
    np.bitwise_or.at(in_use, number, habits.when)
    missed = (habits.on_weekend if weekend else habits.on_workday) & ~in_use[number]
    rows = np.flatnonzero((np.bitwise_count(missed) >= _MISSED_HOURS) & (habits.key >= 0))
    node, place = habits.node[rows], number[rows]
    moved = away[node] & (np.bitwise_count(missed[rows] & found.when[node]) >= _MISSED_HOURS)
    left = np.bincount(place, moved, len(keys))
    failed = (left >= 2) & (left >= _DISPLACED * np.bincount(place, minlength=len(keys)))
    return np.bincount(node, moved & failed[place], habits.count) > 0


def _find(ascending: Array, wanted: Array) -> tuple[Array, Array]:
    """Where each value is, and whether it is there at all."""
    at = ascending.searchsorted(wanted).clip(max=len(ascending) - 1)
    return at, ascending[at] == wanted
