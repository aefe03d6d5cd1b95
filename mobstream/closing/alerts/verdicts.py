"""Scoring each device's day so far, and picking the most telling detector that fires."""

from dataclasses import dataclass
from enum import IntEnum
from math import log

import numpy as np

from mobstream.alerts import jumps, likeness
from mobstream.alerts.budget import LIVE_SHARE
from mobstream.alerts.habits import Habits
from mobstream.alerts.likeness import Likeness
from mobstream.alerts.novelty import Novelty, displaced, novelty
from mobstream.alerts.tail import Tail
from mobstream.closing.alerts.memory import Memory
from mobstream.closing.alerts.sights import Day
from mobstream.closing.alerts.site import strange_shares
from mobstream.config import Settings
from mobstream.events import Array

NONE = -1


class Detector(IntEnum):
    """The most telling first. The order is part of the data format."""

    CLONE = 0
    TRADED_PLACES = 1
    TRADED_CONTACTS = 2
    COPIED_PLACES = 3
    COPIED_CONTACTS = 4
    NEW_PLACE = 5
    REMOTE_PLACE = 6
    IMPORTANCE = 7
    MOBILITY = 8


_PARTS_AND_FLOORS = {
    Detector.CLONE: (0.15, 4.0),
    Detector.TRADED_PLACES: (0.15, 0.55),
    Detector.TRADED_CONTACTS: (0.75, 1.0),
    Detector.COPIED_PLACES: (0.04, 2.0),
    Detector.COPIED_CONTACTS: (0.05, 3.0),
    Detector.NEW_PLACE: (0.28, 4.0),
    Detector.REMOTE_PLACE: (0.3, 4.75),
    Detector.IMPORTANCE: (0.03, 7.0),
    Detector.MOBILITY: (0.03, 7.0),
}
"""Each one's part of the budget, and its lowest threshold at the default budget. A device is
judged by places or by contacts, and the parts of either way add up to less than 1."""
_SWAP_DAYS, _NEW_PLACE_DAYS = 3, 4
_KNOWN_WEIGHT = 3.0
_OVER_HABIT, _TORN_AT_APS = 2, 2.5
_LEAST_STRANGE = 0.25
_LEAST_HOURS, _LEAST_DEGREE = log(0.75), log(1.5)
_CROWD_SHARE, _CROWD = 0.15, 200


def tails(budget: float) -> list[Tail]:
    ours = 1 - LIVE_SHARE
    return [
        Tail(floor / -log(part * ours * Settings.budget), part * ours * budget)
        for part, floor in _PARTS_AND_FLOORS.values()
    ]


@dataclass(frozen=True)
class Verdicts:
    """For each device of the memory."""

    scores: Array
    """A row for each detector; NaN where it does not apply."""
    fired: Array
    """A `Detector`, or `NONE`."""
    by_places: Likeness
    by_contacts: Likeness
    new: Novelty
    values: Array
    expected: Array
    crowd: Array
    """Those that went to one new place together, which is news about the site."""

    def trades(self, devices: Array) -> tuple[Array, Array]:
        """Of some devices, those taken for swapped, and their partners."""
        fired = self.fired[devices]
        partner = np.select(
            [fired == Detector.TRADED_PLACES, fired == Detector.TRADED_CONTACTS],
            [self.by_places.partner[devices], self.by_contacts.partner[devices]],
            NONE,
        )
        return devices[partner != NONE], partner[partner != NONE]


def judge(memory: Memory, day: Day, thresholds: Array, progress: float, min_count: int) -> Verdicts:
    """`progress` is the share of a usual day that has been heard, and 1 once the day is over."""
    roster, places, contacts = memory.roster, memory.places, memory.contacts
    repeating, days = memory.repeating(day), roster["days"]
    placed = (days >= _SWAP_DAYS) & _comparable(places)
    met = (contacts.total(contacts.weight) > 0) & (places.total(places.hours) == 0)
    by_places = likeness.by_places(places, placed)
    by_contacts = likeness.by_contacts(
        contacts, met, memory.peers(), thresholds[Detector.TRADED_CONTACTS]
    )
    new, settled = novelty(places), placed & (days >= _NEW_PLACE_DAYS)
    away = settled & (new.hours > thresholds[Detector.NEW_PLACE] / 2) & ~repeating
    away &= by_places.traded <= thresholds[Detector.TRADED_PLACES]
    shielded = displaced(places, new, away, day.weekend)
    crowd = _crowd(new, away, placed.sum(), min_count)
    torn = np.bitwise_count(roster["torn"]) - _OVER_HABIT * roster["usual_torn"]
    # Fixes jump of themselves, and the turns at APs are already without their busiest pair.
    torn *= np.where(places.total(places.hours * (places.key < 0)) > 0, 1, _TORN_AT_APS)
    hours = new.score / day.days**0.5

    values = memory.scores(day)
    expected, deviations = jumps.jumps(roster, values, jumps.kind_of_day(day.weekday))
    excess = values - expected
    # Missing hours or missing company move the scores too, and are no news about the device.
    moved = (strange_shares(memory) > _LEAST_STRANGE) & (excess[:, jumps.HOURS] > _LEAST_HOURS)
    complete = progress >= 1
    sociable = excess[:, jumps.DEGREE] > _LEAST_DEGREE
    scores = np.array(
        [
            np.where(placed, torn, np.nan),
            np.where(placed, by_places.traded, np.nan),
            np.where(met, by_contacts.traded, np.nan),
            np.where(placed, by_places.copied, np.nan),
            np.where(met, by_contacts.copied, np.nan),
            np.where(settled, hours * ~new.remote, np.nan),
            np.where(settled, hours * new.remote, np.nan),
            deviations[:, jumps.IMPORTANCE] * (sociable & complete),
            deviations[:, jumps.MOBILITY] * (moved & complete),
        ]
    )
    # A few hours resemble many devices.
    scores[Detector.TRADED_PLACES : Detector.NEW_PLACE] *= progress
    # Doing the same again is no news, unless it is with a new partner.
    for traded, found in (
        (Detector.TRADED_PLACES, by_places),
        (Detector.TRADED_CONTACTS, by_contacts),
    ):
        passed = scores[traded] > thresholds[traded]
        repeating = repeating & ~(passed & (passed & ~repeating)[found.partner])
    repeating |= memory.keeping(day) != np.arange(len(roster))
    scores[:, ~roster["present"] | repeating | memory.fixed() | shielded | crowd] = np.nan
    passed = scores > thresholds[:, None]
    # What a more telling detector explains says nothing of a lesser one's ordinary scores.
    scores[passed.cumsum(axis=0) > passed] = np.nan
    fired = np.where(passed.any(axis=0), passed.argmax(axis=0), NONE)
    crowd &= ~shielded & (hours > thresholds[Detector.NEW_PLACE])
    return Verdicts(scores, fired, by_places, by_contacts, new, values, expected, crowd)


def _comparable(places: Habits) -> Array:
    """A device known by its APs has no habits to judge a day of fixes by, and the reverse."""
    by_ap, by_fix = (
        (
            places.total(places.weight * layer) > _KNOWN_WEIGHT,
            places.total(places.hours * layer) > 0,
        )
        for layer in (places.key >= 0, places.key < 0)
    )
    return np.asarray((by_ap[0] | by_fix[0]) & (by_ap[0] >= by_ap[1]) & (by_fix[0] >= by_fix[1]))


def _crowd(new: Novelty, away: Array, devices: int, min_count: int) -> Array:
    places, sizes = np.unique(new.place[away], return_counts=True)
    least = max(min(_CROWD_SHARE * devices, _CROWD), min_count, 2)
    return np.asarray(away & np.isin(new.place, places[sizes >= least]))
