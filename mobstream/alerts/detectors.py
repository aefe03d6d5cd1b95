"""The detectors that judge each device's day. docs/window-alerts.md gives their methods."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import exp, log
from typing import NamedTuple

import numpy as np

from mobstream.alerts import jumps
from mobstream.alerts.declarations import Detector
from mobstream.alerts.evidence import Evidence
from mobstream.alerts.features import ScoredDay
from mobstream.alerts.history import DeviceHistory
from mobstream.alerts.site import strange_shares
from mobstream.alerts.thresholds import DEFAULT_BUDGET, LIVE_SHARE, TailQuantile, faded, no_scores
from mobstream.model.alert import CRITICAL
from mobstream.model.events import Array
from mobstream.model.state import State
from mobstream.model.units import duration_text

NONE = -1  # No detector fired.
# Set by hand; benchmarks/alerts.py measures the result.
_OVER_HABIT, _ALTERNATION_AT_APS = 2, 2.5  # For `Clone`: factors on its habit, and at APs.
_LEAST_STRANGE = 0.25  # The share of a day that must be unusual for a mobility jump.
_LEAST_HOURS, _LEAST_DEGREE = log(0.75), log(1.5)  # Against the device's usual values.


class Finding(NamedTuple):
    """What a detector has to say about one device, from which its alert is made."""

    reason: str
    """A sentence without its subject, the device, and without its full stop."""
    places: tuple[str, ...] = ()
    peer: str | None = None
    severity: str | None = None
    """Where it is not the declared one."""


class WindowDetector(ABC):
    """A detector that judges each device's day when a window closes.

    Whatever it puts in `state` comes back with the next window. `budget` is `alerts.budget`.
    """

    def __init__(self, declared: Detector, state: State, budget: float) -> None:
        self.declared = declared
        self.state = state | {"scores": state.get("scores", np.tile(no_scores(), (2, 1))).copy()}
        """`scores` holds the histogram of past days, and that of today."""
        share = declared.budget_share * (1 - LIVE_SHARE)
        self.tail = TailQuantile(declared.floor / -log(share * DEFAULT_BUDGET), share * budget)

    @abstractmethod
    def score(self, evidence: Evidence) -> Array:
        """A score for each device's day so far, or NaN where the detector does not apply."""

    @abstractmethod
    def explain(self, evidence: Evidence, device: int) -> Finding:
        """The evidence against a device whose score has passed the threshold."""

    def learn(self, history: DeviceHistory, day: ScoredDay) -> None:
        """Take in a day that is over. `history` still holds it as today."""
        scores = self.state["scores"]
        scores[0], scores[1] = faded(*scores), 0

    def threshold(self) -> float:
        return self.tail.threshold(self.state["scores"][0])

    def count_today(self, scores: Array) -> None:
        self.state["scores"][1] = self.tail.counted(scores[~np.isnan(scores)])


def judge(detectors: Sequence[WindowDetector], evidence: Evidence) -> tuple[Array, Array]:
    """A row of scores for each detector, and for each device the first that fires, or `NONE`."""
    by_name = {detector.declared.name: detector.score(evidence) for detector in detectors}
    scores = np.array(list(by_name.values()), float)
    scores[:, evidence.exempt(by_name)] = np.nan
    passed = scores > np.array([[evidence.thresholds[name]] for name in by_name])
    # What an earlier detector explains says nothing of a later one's ordinary scores.
    scores[passed.cumsum(axis=0) > passed] = np.nan
    return scores, np.where(passed.any(axis=0), passed.argmax(axis=0), NONE)


class Clone(WindowDetector):
    """The hours in which a device alternates between two places, beyond its habit."""

    def score(self, evidence: Evidence) -> Array:
        roster, places = evidence.history.roster, evidence.history.places
        alternation_hours = (
            np.bitwise_count(roster["alternation_hours"])
            - _OVER_HABIT * roster["usual_alternation"]
        )
        # Fixes jump of themselves, and alternations at APs are already without their busiest pair.
        by_fixes = places.total(places.hours * (places.key < 0)) > 0
        alternation_hours *= np.where(by_fixes, 1, _ALTERNATION_AT_APS)
        return np.where(evidence.known_by_places, alternation_hours, np.nan)

    def explain(self, evidence: Evidence, device: int) -> Finding:
        found, known = evidence.features.alternations, evidence.history.roster[device]
        rows = np.flatnonzero(found.node == evidence.node[device])
        ends = [evidence.place(int(end[row])) for row in rows[:1] for end in (found.a, found.b)]
        example = f", such as {ends[0][0]} and {ends[1][0]}," if ends else ""
        hours = int(known["alternation_hours"]).bit_count() * evidence.day.days
        reason = (
            f"was heard in turn at separate places{example} in {hours} different hours"
            f" (usually {known['usual_alternation'] * evidence.day.days:.0f})."
            " Two devices may share its id"
        )
        return Finding(reason, tuple(dict.fromkeys(name for _, names in ends for name in names)))


class _IdentitySwap(WindowDetector):
    """How much better a device's day fits another's habits than its own."""

    by_places: bool
    mutual: bool

    def score(self, evidence: Evidence) -> Array:
        known = evidence.known_by_places if self.by_places else evidence.known_by_contacts
        swaps = evidence.place_swaps if self.by_places else evidence.contact_swaps
        scores = swaps.pair_swap_score if self.mutual else swaps.one_way_score
        # A few hours resemble many devices.
        return np.where(known, scores * evidence.progress, np.nan)

    def explain(self, evidence: Evidence, device: int) -> Finding:
        habits = evidence.history.places if self.by_places else evidence.history.contacts
        swaps = evidence.place_swaps if self.by_places else evidence.contact_swaps
        other = int((swaps.partner if self.mutual else swaps.model)[device])
        peer = evidence.label(other) if evidence.node[other] >= 0 else None
        what = "places" if self.by_places else "contacts"
        reason = (
            f"behaved like {peer or 'a device that is away'}: its {what} matched that device's"
            f" habits by {habits.match(device, other):.0%}, and its own by"
            f" {habits.match(device, device):.0%}"
        )
        severity, in_turn, own = None, habits.match(other, device), habits.match(other, other)
        if self.mutual and in_turn > own and peer is not None:
            severity = CRITICAL
            reason += (
                f". In turn, {peer} matched this device's habits by {in_turn:.0%}, and its own by"
                f" {own:.0%}. The two may have swapped ids"
            )
        rows = habits.rows(device)
        places = evidence.place(int(habits.key[rows][habits.hours[rows].argmax()]))[1]
        return Finding(reason, places if self.by_places else (), peer, severity)


class SwappedPlaces(_IdentitySwap):
    """Two devices whose places today fit each other's habits."""

    by_places, mutual = True, True


class SwappedContacts(_IdentitySwap):
    """Two devices whose contacts today fit each other's habits."""

    by_places, mutual = False, True


class CopiedPlaces(_IdentitySwap):
    """One device whose places today fit another's habits."""

    by_places, mutual = True, False


class CopiedContacts(_IdentitySwap):
    """One device whose contacts today fit another's habits."""

    by_places, mutual = False, False


class NewPlace(WindowDetector):
    """The hours at a place that is new to the device, and that others use."""

    remote = False

    def score(self, evidence: Evidence) -> Array:
        hours = evidence.new_place_score * (evidence.novelty.remote == self.remote)
        return np.where(evidence.settled, hours, np.nan)

    def explain(self, evidence: Evidence, device: int) -> Finding:
        hours, _, key, when, _ = (column[device].item() for column in evidence.novelty)
        name, places = evidence.place(key)
        habits, rows = evidence.history.places, evidence.history.places.rows(device)
        several = key >= 0 and habits.hours[rows][habits.key[rows] == key].sum() < 0.9 * hours
        where = f"APs new to it, mostly {name}" if several else f"{name}, a place new to it"
        start, end = map(evidence.clock, ((when & -when).bit_length() - 1, when.bit_length()))
        reason = (
            f"spent {duration_text(hours * 3600)} between {start} and {end} at {where},"
            f" after {evidence.history.roster['days'][device]} days of history"
        )
        return Finding(reason, places)


class RemotePlace(NewPlace):
    """The hours in a new cell that other devices do not use either."""

    remote = True


class ImportanceJump(WindowDetector):
    """Standard deviations above the device's history, on a whole day on which it met many more."""

    def score(self, evidence: Evidence) -> Array:
        expected, deviations = evidence.jumps
        sociable = (evidence.values - expected)[:, jumps.DEGREE] > _LEAST_DEGREE
        return np.asarray(deviations[:, jumps.IMPORTANCE] * (sociable & (evidence.progress >= 1)))

    def explain(self, evidence: Evidence, device: int) -> Finding:
        now, (usual, deviations) = evidence.values[device], (a[device] for a in evidence.jumps)
        return Finding(
            f"met {exp(now[jumps.DEGREE]):,.0f} devices where {exp(usual[jumps.DEGREE]):,.0f} are"
            f" usual for it: its importance was {exp(now[jumps.IMPORTANCE]):.2g},"
            f" {deviations[jumps.IMPORTANCE]:.0f} standard deviations above the"
            f" {exp(usual[jumps.IMPORTANCE]):.2g} expected from its history"
        )


class MobilityJump(WindowDetector):
    """Standard deviations above the device's history, on a whole day spent unusually."""

    def score(self, evidence: Evidence) -> Array:
        expected, deviations = evidence.jumps
        # Missing hours or missing company move the score too, and are no news about the device.
        moved = strange_shares(evidence.history) > _LEAST_STRANGE
        moved &= (evidence.values - expected)[:, jumps.HOURS] > _LEAST_HOURS
        return np.asarray(deviations[:, jumps.MOBILITY] * (moved & (evidence.progress >= 1)))

    def explain(self, evidence: Evidence, device: int) -> Finding:
        now, usual, above = (a[device, jumps.MOBILITY] for a in (evidence.values, *evidence.jumps))
        return Finding(
            f"changed its company: its mobility was {now:.2f}, {above:.0f} standard deviations"
            f" above the {max(usual, 0):.2f} expected from its history"
        )
