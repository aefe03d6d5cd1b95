"""Live detectors of impossible travel, cloned ids and flapping between two APs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from mobstream.alerts.declarations import DEVICE_DETECTORS, Detector
from mobstream.alerts.hops import (
    FAR,
    LAST_SIGHTING,
    LONGEST_LINGERING_MS,
    NEAR,
    OTHER_BUILDING,
    Hops,
    LastSightings,
)
from mobstream.alerts.standing import StandingAlerts
from mobstream.alerts.thresholds import Threshold
from mobstream.kernels import kernel
from mobstream.kernels.id_table import IdTable
from mobstream.model.alert import CRITICAL, DEVICE, INFO, SEVERITIES, SITE, WARNING, Alert
from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, MINUTE_MS, Array
from mobstream.model.ids import pseudonym
from mobstream.model.state import State, conformed, devices_of, nested, part_of, without
from mobstream.model.units import duration_text, length

# Set by hand; benchmarks/alerts.py and live_alerts.py measure what they find.
_LEAST_OVERLAP_MS = 15 * MINUTE_MS
_MARGIN_MS = 5 * MINUTE_MS  # Beyond the longest that a session is known to linger.
_SEVERAL = 3  # What so many devices do in a day is the network's doing.
_FADE_MS = 360 * MINUTE_MS  # The count of returns falls by a factor of e in this time.
_RUNNING_M_S = 3.0  # Nobody goes back and forth faster than this for long.
_OVER_HABIT = 2.0  # A score must exceed the device's usual daily highest by this factor.
_HABIT_RATE = 0.2  # The weight of the latest day in that usual score.
_SWITCHES, _QUICK_MS = 10, 2 * MINUTE_MS  # Flapping is so many switches, each this quick.
_CALM_MS = 30 * MINUTE_MS  # It has stopped after this long without one.
_PAIRS_A_CLIENT = 5  # For each so many pairs that have an alert, the next needs one more client.
_KEPT_MS = 8 * DAY_MS  # How long an absent device is remembered.


class DeviceDetector(ABC):
    """A live detector of devices. Whatever it puts in `state` outlasts a restart."""

    def __init__(self, declared: Detector, state: State) -> None:
        self.declared, self.state = declared, state
        self.threshold = Threshold(declared, state.get("scores"))
        self.lingering_ms = 0
        """The site's idle timeout, as far as it is known."""

    @abstractmethod
    def score(self, hops: Hops, last_sightings: LastSightings) -> Array:
        """A score for each hop. `hops["device"]` is a row of `last_sightings`."""

    @abstractmethod
    def explain(self, hop: Hops, score: float, ends: list[tuple[str, ...]]) -> tuple[str, str]:
        """A severity, and a sentence without its subject. `ends` names each AP and its places."""

    @abstractmethod
    def learn(self, last_sightings: LastSightings, day: Window) -> None:
        """Take in a day that is over. Give `threshold.learn` each device's highest score."""

    def _learn_habit(self, highest: Array, usual: Array, active: Array) -> None:
        self.threshold.learn(highest[highest > _OVER_HABIT * usual], int(active.sum()))
        usual += active * _HABIT_RATE * (highest - usual)
        highest[:] = 0


class Travel:
    """Runs the detectors of one kind of event. A device's second alert of a day must be worse."""

    def __init__(self, kind: str, state: State) -> None:
        self._key = f"{kind}.trails"
        self.last_sightings = IdTable(conformed(state.get(self._key), LAST_SIGHTING))
        self.detectors: list[DeviceDetector] = [
            each.load()(each, part_of(state, each.name)) for each in DEVICE_DETECTORS[kind]
        ]

    def stored(self) -> State:
        states = {d.declared.name: d.state | {"scores": d.threshold.past} for d in self.detectors}
        return nested(**states) | {self._key: self.last_sightings.rows}

    def keep(self, wanted: Array) -> None:
        """Forget all but the marked devices, in each detector's state too."""
        self.last_sightings.keep(wanted)
        for detector in self.detectors:
            if len(devices := devices_of(detector.state)):
                gone = np.setdiff1d(devices, self.last_sightings.rows["device"])
                detector.state = without(detector.state, gone) or detector.state

    def alerts(self, hops: Hops, ap: Callable[[int], tuple[str, ...]]) -> Iterator[Alert]:
        """`ap` gives an AP's name, followed by its floor and building."""
        rows = self.last_sightings.rows
        scores = np.array([detector.score(hops, rows) for detector in self.detectors])
        scores /= [[detector.threshold.value] for detector in self.detectors]
        index, first = np.nonzero(scores.T > 1)
        for hop, number, score in zip(hops[index], first, scores[first, index], strict=True):
            if rows["alerted"][device := hop["device"]] == len(SEVERITIES):
                continue
            ends = [ap(int(hop[end])) for end in ("origin", "target") if hop[end]]
            detector = self.detectors[number]
            severity, reason = detector.explain(hop, score * detector.threshold.value, ends)
            if rows["alerted"][device] <= (rank := SEVERITIES.index(severity)):
                rows["alerted"][device] = rank + 1
                ts, subject = int(hop["ts"]), pseudonym(int(rows["device"][device]))
                alert = Alert(
                    ts, detector.declared.kind, subject, severity, f"{subject} {reason}", DEVICE, ts
                )
                places = tuple(dict.fromkeys(name for end in ends for name in end))
                yield alert._replace(places=places, score=round(float(score), 2))

    def end_day(self, day: Window) -> None:
        """Learn from the day, and forget the devices that have long been gone."""
        rows = self.last_sightings.rows
        for detector in self.detectors:
            detector.learn(rows, day)
        # A clone that lasts past midnight is the same alert.
        lately = np.maximum(rows["scored"], rows["other_heard"].max(axis=1))
        rows["alerted"] *= lately > day.end - LONGEST_LINGERING_MS
        self.keep(rows["ts"] > day.end - _KEPT_MS)


def _between(hop: Hops, ends: list[tuple[str, ...]]) -> str:
    where = f"{ends[0][0]} and {ends[1][0]}" if ends else "two places"
    if not np.isnan(hop["distance_m"]):
        return f"{where}, {length(float(hop['distance_m']))} apart"
    known = {FAR: ", a walk apart", OTHER_BUILDING: ", in two buildings"}
    return where + known.get(int(hop["apart"]), "")


class Overlap(DeviceDetector):
    """For how long two APs that are no neighbours both list a device, over what lingering explains.

    One controller does not see a device join another's AP, so each site has overlaps of its own.
    """

    def score(self, hops: Hops, last_sightings: LastSightings) -> Array:
        overlap_ms = hops["overlap_ms"] * (hops["apart"] != NEAR)
        usual_ms = float(self.state.get("usual_ms", -1))
        limit_ms = max(max(self.lingering_ms, usual_ms) + _MARGIN_MS, _LEAST_OVERLAP_MS - 1)
        listed_ms = hops["listed_ms"] * (hops["apart"] != NEAR)
        some = np.flatnonzero(hops["stated"] | (listed_ms > 0))
        longest = last_sightings["overlap_ms"]
        np.maximum.at(longest, hops["device"][some], np.maximum(listed_ms[some], 1))
        if usual_ms < 0 and np.count_nonzero(longest > MINUTE_MS) >= _SEVERAL:
            limit_ms = LONGEST_LINGERING_MS
        return np.asarray(overlap_ms / limit_ms)

    def learn(self, last_sightings: LastSightings, day: Window) -> None:
        longest = last_sightings["overlap_ms"]
        lingered = np.sort(longest[(longest > 0) & (longest < LONGEST_LINGERING_MS)])[::-1]
        today_ms = lingered[_SEVERAL - 1 + len(lingered) // 200 :].max(initial=0)
        if today_ms > MINUTE_MS or "usual_ms" in self.state:
            self.state["usual_ms"] = np.array(max(today_ms, self.state.get("usual_ms", 0) * 0.98))
        longest[:] = 0

    def explain(self, hop: Hops, score: float, ends: list[tuple[str, ...]]) -> tuple[str, str]:
        sure = hop["apart"] == FAR or (hop["stated"] and hop["apart"] == OTHER_BUILDING)
        return CRITICAL if sure else WARNING if hop["stated"] else INFO, (
            f"has been at both {_between(hop, ends)}, for"
            f" {duration_text(int(hop['overlap_ms']) / 1000)}. Two devices may share its id."
        )


class Speed(DeviceDetector):
    """1 + log10 of a hop's speed over the limit, since faulty fixes are out by any factor."""

    def score(self, hops: Hops, last_sightings: LastSightings) -> Array:
        _score_speed(hops, last_sightings, scores := np.zeros(len(hops)))
        return scores

    def learn(self, last_sightings: LastSightings, day: Window) -> None:
        rows = last_sightings
        self._learn_habit(rows["most_haste"], rows["usual_haste"], rows["ts"] >= day.start)

    def explain(self, hop: Hops, score: float, ends: list[tuple[str, ...]]) -> tuple[str, str]:
        """Only APs with coordinates make a warning, since a single fix can be anywhere."""
        took = duration_text(int(hop["took_ms"]) / 1000)
        route = f"from {ends[0][0]} to {ends[1][0]}" if ends else "by GPS"
        if hop["quickest_s"]:
            quickest = duration_text(float(hop["quickest_s"]))
            return INFO, f"went {route} in {took}; no other device has done it in under {quickest}."
        kmh = hop["distance_m"] / max(hop["took_ms"], 1000) * 3600
        reason = f"went {length(float(hop['distance_m']))} {route} in {took}"
        return WARNING if ends else INFO, f"{reason}, which takes {kmh:,.0f} km/h."


class Returns(DeviceDetector):
    """A fading count of a device's jumps back to a distant place, as when two share an id."""

    def score(self, hops: Hops, last_sightings: LastSightings) -> Array:
        lasting_ms = max(self.lingering_ms + _MARGIN_MS, _LEAST_OVERLAP_MS)
        _score_returns(hops, last_sightings, lasting_ms, scores := np.zeros(len(hops)))
        return scores

    def learn(self, last_sightings: LastSightings, day: Window) -> None:
        rows = last_sightings
        self._learn_habit(rows["most_returns"], rows["usual_returns"], rows["ts"] >= day.start)

    def explain(self, hop: Hops, score: float, ends: list[tuple[str, ...]]) -> tuple[str, str]:
        """Someone on a round may walk to and fro, so the pace decides."""
        too_quick = hop["distance_m"] > _RUNNING_M_S * hop["took_ms"] / 1000
        beyond_doubt = ends and score > 2 * self.declared.floor
        return INFO if not too_quick else CRITICAL if beyond_doubt else WARNING, (
            f"is heard in turn at {_between(hop, ends)}: it has jumped back at least {score:.0f}"
            f" times lately, the last time in {duration_text(int(hop['took_ms']) / 1000)}. Two"
            " devices may share its id."
        )


@kernel
def _score_speed(hops: Hops, last_sightings: LastSightings, scores: Array) -> None:
    """A score within the device's habit stays 0."""
    for index in range(len(hops)):
        hop = hops[index]
        if hop.speed_ratio > 1:
            last, score = last_sightings[hop.device], 1 + np.log10(hop.speed_ratio)
            last.most_haste = max(last.most_haste, score)
            if score > _OVER_HABIT * last.usual_haste:
                scores[index] = score


@kernel
def _score_returns(
    hops: Hops, last_sightings: LastSightings, lasting_ms: int, scores: Array
) -> None:
    """A score stays 0 within the device's habit, and for as long as lingering may explain it."""
    for index, hop in enumerate(hops):
        if hop.apart >= OTHER_BUILDING and hop.back and hop.brief and hop.away_ms < MINUTE_MS / 2:
            last = last_sightings[hop.device]
            last.returns *= np.exp((last.scored - hop.ts) / _FADE_MS)
            last.returning = hop.ts - hop.took_ms if last.returns < 0.5 else last.returning
            last.returns, last.scored = last.returns + 1, hop.ts
            last.most_returns = max(last.most_returns, last.returns)
            lasted = hop.ts - last.returning >= lasting_ms
            if lasted and last.returns > _OVER_HABIT * last.usual_returns:
                scores[index] = last.returns


@dataclass
class Flapping:
    """Raises the alerts on pairs of APs. The more have one, the more clients the next needs."""

    standing: StandingAlerts = field(default_factory=StandingAlerts)
    latest: dict[str, int] = field(default_factory=dict)
    """When each pair that has not yet calmed last flapped."""
    clients: dict[str, list[int]] = field(default_factory=dict)
    """Today's, for each pair, as checksums that are too short to name them."""

    def alerts(
        self, hops: Hops, last_sightings: LastSightings, ap: Callable[[int], tuple[str, ...]]
    ) -> Iterator[Alert]:
        """The alerts that these hops raise or end. `ap` gives an AP's name and its places."""
        runs = np.zeros((len(hops), 2), np.int64)
        _count_runs(hops, last_sightings, runs)
        long = np.flatnonzero(runs[:, 0] >= _SWITCHES)
        checksums = (last_sightings["device"][hops["device"][long]] & 0xFF).tolist()
        found = zip(hops[["ts", "origin", "target"]][long].tolist(), checksums, strict=True)
        for ((ts, origin, target), checksum), (switches, took_ms) in zip(
            found, runs[long].tolist(), strict=True
        ):
            yield from self._calmed(pair := str(origin ^ target), ts)
            clients = self.clients.setdefault(pair, [])
            clients += [checksum] * (checksum not in clients)
            needed = 1 + len(self.standing.alerts) // _PAIRS_A_CLIENT
            if pair not in self.latest and (pair in self.standing.alerts or len(clients) >= needed):
                one, other = sorted([ap(origin), ap(target)])
                reason = (
                    f"A client has switched between {one[0]} and {other[0]} {switches} times in"
                    f" {duration_text(took_ms / 1000)}. Their cells may overlap too much."
                )
                places = (one[0], other[0], *dict.fromkeys(one[1:] + other[1:]))
                alert = Alert(ts, "flapping", one[0], INFO, reason, SITE, places=places)
                yield from self.standing.hold(pair, alert._replace(score=switches / _SWITCHES))
            if pair in self.standing.alerts:
                self.latest[pair] = ts

    def ended(self, now: int) -> Iterator[Alert]:
        """The alerts that have ended by the event time `now`, each given once."""
        for pair in list(self.latest):
            yield from self._calmed(pair, now)
        yield from self.standing.ended(now)

    def _calmed(self, pair: str, now: int) -> Iterator[Alert]:
        if now > self.latest.get(pair, now) + _CALM_MS:
            yield from self.standing.calm(pair, self.latest.pop(pair) + _CALM_MS)


@kernel
def _count_runs(hops: Hops, last_sightings: LastSightings, runs: Array) -> None:
    """For each hop, how many quick switches between its two APs it ends, and in what time."""
    for index in range(len(hops)):
        hop = hops[index]
        last = last_sightings[hop.device]
        if not hop.moved:
            continue
        if hop.back and hop.apart != FAR and hop.ts - last.hopped <= _QUICK_MS:
            last.run += 1
        else:
            last.run, last.run_start = 1, hop.ts
        last.hopped = hop.ts
        runs[index, 0], runs[index, 1] = last.run, hop.ts - last.run_start
