"""Verdicts as alerts, each with its evidence in a sentence."""

from dataclasses import dataclass
from functools import cached_property
from math import exp
from typing import NamedTuple

import numpy as np

from mobstream.alerts import cells, jumps
from mobstream.alerts.alert import CRITICAL, DEVICE, INFO, NETWORK_CHANGE, SITE, WARNING, Alert
from mobstream.alerts.units import span
from mobstream.closing.alerts.memory import Memory
from mobstream.closing.alerts.sights import Day, Sights
from mobstream.closing.alerts.verdicts import Detector, Verdicts
from mobstream.closing.scene import Scene
from mobstream.events import DAY_MS, SECOND_MS, Array
from mobstream.presence.counts import HOUR_MS
from mobstream.presence.levels import floor_name
from mobstream.windows import Calendar


class _Finding(NamedTuple):
    kind: str
    severity: str
    reason: str
    peer: str | None = None
    places: tuple[str, ...] = ()


@dataclass(frozen=True)
class Wording:
    scene: Scene
    day: Day
    memory: Memory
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
            f"spent {span(int(hours * HOUR_MS))} between {start} and {end} at {where},"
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
            return cells.name(key), ()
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
    def _sights(self) -> Sights:
        sights: Sights = self.scene.gathered
        return sights

    @property
    def _ts(self) -> int:
        return self.scene.window.end - SECOND_MS

    @cached_property
    def _calendar(self) -> Calendar:
        return Calendar(self.scene.settings.zone, DAY_MS)
