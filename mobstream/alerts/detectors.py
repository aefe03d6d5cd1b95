"""The detectors that judge each device's day, and the sentences of their alerts."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from math import exp, log
from typing import NamedTuple

import numpy as np

from mobstream.alerts import identity_swap, jumps
from mobstream.alerts.features import DailyFeatures, LocalDay
from mobstream.alerts.habits import Habits
from mobstream.alerts.history import DeviceHistory
from mobstream.alerts.identity_swap import Likeness
from mobstream.alerts.novelty import Novelty, displaced, novelty
from mobstream.alerts.site import strange_shares
from mobstream.alerts.thresholds import LIVE_SHARE, TailQuantile
from mobstream.analysis import WindowContext
from mobstream.model import grid
from mobstream.model.alert import CRITICAL, DEVICE, INFO, NETWORK_CHANGE, SITE, WARNING, Alert
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS, SECOND_MS, Array
from mobstream.model.units import duration_text
from mobstream.occupancy.places import floor_name
from mobstream.settings.declarations import Settings

# Scoring each device's day so far, and picking the most telling detector that fires.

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


def tails(budget: float) -> list[TailQuantile]:
    ours = 1 - LIVE_SHARE
    return [
        TailQuantile(floor / -log(part * ours * Settings.budget), part * ours * budget)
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


def judge(
    memory: DeviceHistory, day: LocalDay, thresholds: Array, progress: float, min_count: int
) -> Verdicts:
    """`progress` is the share of a usual day that has been heard, and 1 once the day is over."""
    roster, places, contacts = memory.roster, memory.places, memory.contacts
    repeating, days = memory.repeating(day), roster["days"]
    placed = (days >= _SWAP_DAYS) & _comparable(places)
    met = (contacts.total(contacts.weight) > 0) & (places.total(places.hours) == 0)
    by_places = identity_swap.by_places(places, placed)
    by_contacts = identity_swap.by_contacts(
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


# Verdicts as alerts, each with its evidence in a sentence.


class _Finding(NamedTuple):
    kind: str
    severity: str
    reason: str
    peer: str | None = None
    places: tuple[str, ...] = ()


@dataclass(frozen=True)
class Wording:
    scene: WindowContext
    day: LocalDay
    memory: DeviceHistory
    verdicts: Verdicts
    node: Array
    """Of each device of the memory in the scene, or -1."""

    def about_device(self, device: int) -> Alert:
        detector = Detector(self.verdicts.fired[device])
        if detector == Detector.CLONE:
            found = self._clone(device)
        elif detector <= Detector.COPIED_CONTACTS:
            found = self._swap(device, detector)
        elif detector <= Detector.REMOTE_PLACE:
            found = self._new_place(device)
        else:
            found = self._jump(device, detector)
        subject, (kind, severity, reason, peer, places) = self._label(device), found
        ts = self._ts
        return Alert(ts, kind, subject, severity, f"{subject} {reason}.", DEVICE, ts, peer, places)

    def about_site(self, clauses: list[str]) -> Alert | None:
        """With the largest crowd at a new place. None if there is nothing to tell."""
        places: tuple[str, ...] = ()
        crowd = self.verdicts.new.place[self.verdicts.crowd]
        keys, sizes = np.unique(crowd, return_counts=True)
        if sizes.max(initial=0) >= self.scene.settings.min_count:
            name, places = self._place(int(keys[sizes.argmax()]))
            clauses = [*clauses, f"{sizes.max():,} devices spent hours at {name}, new to them all"]
        if not clauses:
            return None
        like = (
            "period" if self.day.days > 1 else self._calendar.local(self.day.start).strftime("%A")
        )
        reason = f"The site's {like} was unlike its usual ones: {'; '.join(clauses)}."
        site, ts = self.scene.settings.site, self._ts
        return Alert(ts, NETWORK_CHANGE, site, INFO, reason, SITE, ts, None, places)

    def _clone(self, device: int) -> _Finding:
        turns, known = self._sights.turns, self.memory.roster[device]
        rows = np.flatnonzero(turns.node == self.node[device])
        ends = [self._place(int(end[row])) for row in rows[:1] for end in (turns.a, turns.b)]
        example = f", such as {ends[0][0]} and {ends[1][0]}," if ends else ""
        hours = int(known["torn"]).bit_count() * self.day.days
        reason = (
            f"was heard in turn at separate places{example} in {hours} different hours"
            f" (usually {known['usual_torn'] * self.day.days:.0f}). Two devices may share its id"
        )
        places = tuple(dict.fromkeys(name for _, names in ends for name in names))
        return _Finding("clone", CRITICAL, reason, None, places)

    def _swap(self, device: int, detector: Detector) -> _Finding:
        by_places = detector in (Detector.TRADED_PLACES, Detector.COPIED_PLACES)
        traded = detector <= Detector.TRADED_CONTACTS
        habits = self.memory.places if by_places else self.memory.contacts
        found = self.verdicts.by_places if by_places else self.verdicts.by_contacts
        other = int((found.partner if traded else found.model)[device])
        peer = self._label(other) if self.node[other] >= 0 else None
        what = "places" if by_places else "contacts"
        reason = (
            f"behaved like {peer or 'a device that is away'}: its {what} matched that device's"
            f" habits by {habits.match(device, other):.0%}, and its own by"
            f" {habits.match(device, device):.0%}"
        )
        both = traded and habits.match(other, device) > habits.match(other, other)
        if both := both and peer is not None:
            reason += (
                f". In turn, {peer} matched this device's habits by"
                f" {habits.match(other, device):.0%}, and its own by"
                f" {habits.match(other, other):.0%}. The two may have swapped ids"
            )
        rows = habits.rows(device)
        places = self._place(int(habits.key[rows][habits.hours[rows].argmax()]))[1]
        severity = CRITICAL if both else WARNING
        return _Finding("identity_swap", severity, reason, peer, places if by_places else ())

    def _new_place(self, device: int) -> _Finding:
        hours, _, key, when, _ = (column[device].item() for column in self.verdicts.new)
        name, places = self._place(key)
        habits, rows = self.memory.places, self.memory.places.rows(device)
        several = key >= 0 and habits.hours[rows][habits.key[rows] == key].sum() < 0.9 * hours
        where = f"APs new to it, mostly {name}" if several else f"{name}, a place new to it"
        start, end = map(self._clock, ((when & -when).bit_length() - 1, when.bit_length()))
        reason = (
            f"spent {duration_text(hours * 3600)} between {start} and {end} at {where},"
            f" after {self.memory.roster['days'][device]} days of history"
        )
        return _Finding("new_place", WARNING, reason, None, places)

    def _jump(self, device: int, detector: Detector) -> _Finding:
        now, usual = self.verdicts.values[device], self.verdicts.expected[device]
        above = f"{self.verdicts.scores[detector, device]:.0f} standard deviations above"
        if detector == Detector.MOBILITY:
            reason = (
                f"changed its company: its mobility was {now[jumps.MOBILITY]:.2f}, {above} the"
                f" {max(usual[jumps.MOBILITY], 0):.2f} expected from its history"
            )
            return _Finding("mobility_jump", INFO, reason)
        reason = (
            f"met {exp(now[jumps.DEGREE]):,.0f} devices where {exp(usual[jumps.DEGREE]):,.0f} are"
            f" usual for it: its importance was {exp(now[jumps.IMPORTANCE]):.2g}, {above} the"
            f" {exp(usual[jumps.IMPORTANCE]):.2g} expected from its history"
        )
        return _Finding("importance_jump", INFO, reason)

    def _place(self, key: int) -> tuple[str, tuple[str, ...]]:
        """Its name in a sentence, and those by which it can be silenced."""
        if key < 0:
            return grid.name(key), ()
        if (ap := self._sights.aps.get(key)) is None:
            return "an AP", ()
        return ap.name, tuple(filter(None, (ap.name, floor_name(ap), ap.building)))

    def _label(self, device: int) -> str:
        return str(self.scene.labels[int(self.node[device])].as_py())

    def _clock(self, slot: int) -> str:
        ts = self.day.start + slot * self.day.slot_ms
        if self.day.days > 1:
            return self._calendar.local(ts).strftime("%a %H:%M")
        return "24:00" if ts >= self.day.end else self._calendar.local(ts).strftime("%H:%M")

    @property
    def _sights(self) -> DailyFeatures:
        sights: DailyFeatures = self.scene.gathered
        return sights

    @property
    def _ts(self) -> int:
        return self.scene.window.end - SECOND_MS

    @cached_property
    def _calendar(self) -> Calendar:
        return Calendar(self.scene.settings.zone, DAY_MS)
