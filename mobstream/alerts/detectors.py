"""The detectors that judge each device's day. docs/methods/alerts.md gives their methods."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import exp, log
from typing import NamedTuple

import numpy as np

from mobstream.alerts import jumps
from mobstream.alerts.declarations import Detector
from mobstream.alerts.evidence import Evidence
from mobstream.alerts.features import ScoredDay
from mobstream.alerts.habits import Habits
from mobstream.alerts.history import DeviceHistory
from mobstream.alerts.identity_swap import SwapScores
from mobstream.alerts.thresholds import LIVE_SHARE, TailQuantile, faded, no_scores
from mobstream.model.events import Array
from mobstream.model.state import State
from mobstream.model.units import duration_text

NONE = -1  # No detector fired.
# Set by hand; benchmarks/alerts.py measures the result.
_LEAST_NEW = 0.25  # The share of a day in new places or company, for a mobility jump.
_LEAST_HOURS, _LEAST_DEGREE = log(0.75), log(1.5)  # Against the device's usual values.


class Finding(NamedTuple):
    """What a detector has to say about one device, from which its alert is made."""

    reason: str
    """A sentence without its subject, the device, and without its full stop."""
    places: tuple[str, ...] = ()
    peer: str | None = None


class WindowDetector(ABC):
    """A detector that judges each device's day when a window closes.

    Whatever it puts in `state` comes back with the next window. `budget` is `alerts.budget`.
    """

    def __init__(self, declared: Detector, state: State, budget: float) -> None:
        self.declared = declared
        self.state = state | {"scores": state.get("scores", np.tile(no_scores(), (2, 1))).copy()}
        """`scores` holds the histogram of past days, and that of today."""
        self.tail = TailQuantile.of(declared, 1 - LIVE_SHARE, budget)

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


def judge(
    detectors: Sequence[WindowDetector], evidence: Evidence, exempt: Array
) -> tuple[Array, Array]:
    """A row of scores for each detector, and for each device the first that fires, or `NONE`."""
    scores = np.array([detector.score(evidence) for detector in detectors], float)
    scores[:, exempt] = np.nan
    passed = scores > np.array([[evidence.thresholds[each.declared.name]] for each in detectors])
    # What an earlier detector explains says nothing of a later one's ordinary scores.
    scores[passed.cumsum(axis=0) > passed] = np.nan
    return scores, np.where(passed.any(axis=0), passed.argmax(axis=0), NONE)


class Clone(WindowDetector):
    """The hours in which a device alternates between two distant places, beyond its habit."""

    def score(self, evidence: Evidence) -> Array:
        roster = evidence.history.roster
        hours = np.bitwise_count(roster["alternation_hours"]) - roster["usual_alternation"]
        return np.where(evidence.settled, hours, np.nan)

    def explain(self, evidence: Evidence, device: int) -> Finding:
        found, known = evidence.features.alternations, evidence.history.roster[device]
        rows = np.flatnonzero(found.node == evidence.node[device])
        ends = [evidence.place(int(end[row])) for row in rows[:1] for end in (found.a, found.b)]
        example = f", such as {ends[0][0]} and {ends[1][0]}," if ends else ""
        hours = int(known["alternation_hours"]).bit_count() * evidence.day.days
        reason = (
            f"was heard in turn at distant places{example} in {hours} different hours"
            f" (lately {known['usual_alternation'] * evidence.day.days:.0f})."
            " Two devices may share its id"
        )
        return Finding(reason, tuple(dict.fromkeys(name for _, names in ends for name in names)))


class SwappedPlaces(WindowDetector):
    """Two devices whose places today fit each other's habits better than their own."""

    what = "places"

    def compared(self, evidence: Evidence) -> tuple[Habits, SwapScores]:
        return evidence.history.places, evidence.place_swaps

    def score(self, evidence: Evidence) -> Array:
        return self.compared(evidence)[1].score

    def explain(self, evidence: Evidence, device: int) -> Finding:
        habits, swaps = self.compared(evidence)
        other = int(swaps.partner[device])
        peer = evidence.label(other) if evidence.node[other] >= 0 else None
        reason = (
            f"behaved like {peer or 'a device that is away'}: its {self.what} matched that device's"
            f" habits by {habits.match(device, other):.0%}, and its own by"
            f" {habits.match(device, device):.0%}"
        )
        in_turn, own = habits.match(other, device), habits.match(other, other)
        if in_turn > own and peer is not None:
            reason += (
                f". In turn, {peer} matched this device's habits by {in_turn:.0%}, and its own by"
                f" {own:.0%}. The two may have swapped ids"
            )
        rows = habits.rows(device)
        places = evidence.place(int(habits.key[rows][habits.hours[rows].argmax()]))[1]
        return Finding(reason, places, peer)


class SwappedContacts(SwappedPlaces):
    """The same by contacts, for devices that are seen at no place."""

    what = "contacts"

    def compared(self, evidence: Evidence) -> tuple[Habits, SwapScores]:
        return evidence.history.contacts, evidence.contact_swaps


class NewPlace(WindowDetector):
    """The hours at a place that is new to the device, and that others use."""

    remote = False

    def score(self, evidence: Evidence) -> Array:
        found = evidence.novelty
        hours = found.score * (found.remote == self.remote) / evidence.day.days**0.5
        return np.where(evidence.settled, hours, np.nan)

    def explain(self, evidence: Evidence, device: int) -> Finding:
        hours, _, key, when, _ = (column[device].item() for column in evidence.novelty)
        name, places = evidence.place(key)
        start, end = map(evidence.clock, ((when & -when).bit_length() - 1, when.bit_length()))
        reason = (
            f"spent {duration_text(hours * 3600)} between {start} and {end} at {name},"
            f" a place new to it, after {evidence.history.roster['days'][device]} days of history"
        )
        return Finding(reason, places)


class RemotePlace(NewPlace):
    """The hours at a new place that other devices do not use either."""

    remote = True


class ImportanceJump(WindowDetector):
    """Standard deviations above the device's history, on a whole day on which it met many more."""

    def score(self, evidence: Evidence) -> Array:
        expected, deviations = evidence.jumps
        sociable = (evidence.values - expected)[:, jumps.DEGREE] > _LEAST_DEGREE
        return np.asarray(deviations[:, jumps.IMPORTANCE] * sociable)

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
        moved = evidence.history.new_share() > _LEAST_NEW
        moved &= (evidence.values - expected)[:, jumps.HOURS] > _LEAST_HOURS
        return np.asarray(deviations[:, jumps.MOBILITY] * moved)

    def explain(self, evidence: Evidence, device: int) -> Finding:
        now, usual, above = (a[device, jumps.MOBILITY] for a in (evidence.values, *evidence.jumps))
        return Finding(
            f"changed its company: its mobility was {now:.2f}, {above:.0f} standard deviations"
            f" above the {max(usual, 0):.2f} expected from its history"
        )
