"""Live detectors of impossible travel, cloned ids and flapping between two APs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from mobstream.alerts.declarations import DEVICE_DETECTORS, FLAPPING, Detector
from mobstream.alerts.hops import LAST_SIGHTING, Hops, LastSightings
from mobstream.alerts.thresholds import Threshold
from mobstream.kernels import kernel
from mobstream.kernels.id_table import IdTable
from mobstream.model.alert import DEVICE, SITE, Alert
from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, MINUTE_MS, Array
from mobstream.model.ids import pseudonym
from mobstream.model.state import State, devices_of, nested, part_of, without
from mobstream.model.units import duration_text, length

# Set by hand; benchmarks/alerts.py measures what they find.
_FADE_MS = 360 * MINUTE_MS  # The count of returns falls by a factor of e in this time.
_OVERLAP_MS = 30 * MINUTE_MS
"""Two stays far apart that overlap this long count as one return."""
_OVER_HABIT = 2.0  # A score must exceed the device's usual daily highest by this factor.
_HABIT_RATE = 0.2  # The weight of the latest day in that usual score.
_QUICK_MS = 2 * MINUTE_MS  # The longest time between two switches of one run of flapping.
_CALM_MS = 30 * MINUTE_MS  # Flapping has ended after this long without it.
_KEPT_MS = 8 * DAY_MS  # How long an absent device is remembered.


class DeviceDetector(ABC):
    """A live detector of devices. Whatever it puts in `state` outlasts a restart."""

    def __init__(self, declared: Detector, state: State) -> None:
        self.declared, self.state = declared, state
        self.threshold = Threshold(declared, state.get("scores"))

    @abstractmethod
    def score(self, hops: Hops, last_sightings: LastSightings) -> Array:
        """A score for each hop. `hops["device"]` is a row of `last_sightings`."""

    @abstractmethod
    def explain(self, hop: Hops, score: float, ends: list[tuple[str, ...]]) -> str:
        """A sentence without its subject. `ends` has the name, floor and building of each AP."""

    @abstractmethod
    def learn(self, last_sightings: LastSightings, day: Window) -> None:
        """Take in a day that is over. Give `threshold.learn` each device's highest score."""

    def _learn_habit(self, highest: Array, usual: Array, active: Array) -> None:
        self.threshold.learn(highest[highest > _OVER_HABIT * usual], int(active.sum()))
        usual += active * _HABIT_RATE * (highest - usual)
        highest[:] = 0


class Travel:
    """Runs the detectors of one kind of event, and raises at most one alert a device and day."""

    def __init__(self, kind: str, state: State) -> None:
        self._key = f"{kind}.trails"
        self.last_sightings = IdTable(state.get(self._key, np.empty(0, LAST_SIGHTING)))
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
        passed = scores > [[detector.threshold.value] for detector in self.detectors]
        due = np.flatnonzero(passed.any(axis=0))
        for index in due[rows["alerted"][hops["device"][due]] == 0]:
            hop, first = hops[index], passed[:, index].argmax()
            if rows["alerted"][hop["device"]]:
                continue
            rows["alerted"][hop["device"]] = 1
            ts, subject = int(hop["ts"]), pseudonym(int(rows["device"][hop["device"]]))
            ends = [ap(int(hop[end])) for end in ("origin", "target") if hop[end]]
            detector = self.detectors[first]
            kind, severity = detector.declared.kind, detector.declared.severity
            reason = f"{subject} {detector.explain(hop, scores[first, index], ends)}"
            places = tuple(dict.fromkeys(name for end in ends for name in end))
            yield Alert(ts, kind, subject, severity, reason, DEVICE, ts, None, places)

    def end_day(self, day: Window) -> None:
        """Learn from the day, and forget the devices that have long been gone."""
        rows = self.last_sightings.rows
        for detector in self.detectors:
            detector.learn(rows, day)
        # A clone that lasts past midnight is the same alert.
        threshold = next(d.threshold for d in self.detectors if isinstance(d, Returns))
        rows["alerted"] &= (
            rows["returns"] * np.exp((rows["scored"] - day.end) / _FADE_MS) > threshold.value
        )
        self.keep(rows["ts"] > day.end - _KEPT_MS)


class Speed(DeviceDetector):
    """1 + log10 of a hop's speed over the limit, since faulty fixes are out by any factor."""

    def score(self, hops: Hops, last_sightings: LastSightings) -> Array:
        _score_speed(hops, last_sightings, scores := np.zeros(len(hops)))
        return scores

    def learn(self, last_sightings: LastSightings, day: Window) -> None:
        rows = last_sightings
        self._learn_habit(rows["most_haste"], rows["usual_haste"], rows["ts"] >= day.start)

    def explain(self, hop: Hops, score: float, ends: list[tuple[str, ...]]) -> str:
        took = duration_text(int(hop["took_ms"]) / 1000)
        route = f"from {ends[0][0]} to {ends[1][0]}" if ends else "by GPS"
        if hop["quickest_s"]:
            quickest = duration_text(float(hop["quickest_s"]))
            return f"went {route} in {took}; no other device has done it in under {quickest}."
        if np.isnan(hop["distance_m"]):
            return (
                f"went {route} in {took}; they are in buildings that devices do not roam between."
            )
        kmh = hop["distance_m"] / max(hop["took_ms"], 1000) * 3600
        far = length(float(hop["distance_m"]))
        return f"went {far} {route} in {took}, which takes {kmh:,.0f} km/h."


class Returns(DeviceDetector):
    """A fading count of a device's jumps back to a distant place, as when two share an id."""

    def score(self, hops: Hops, last_sightings: LastSightings) -> Array:
        _score_returns(hops, last_sightings, scores := np.zeros(len(hops)))
        return scores

    def learn(self, last_sightings: LastSightings, day: Window) -> None:
        rows = last_sightings
        self._learn_habit(rows["most_returns"], rows["usual_returns"], rows["ts"] >= day.start)

    def explain(self, hop: Hops, score: float, ends: list[tuple[str, ...]]) -> str:
        where = f"{ends[0][0]} and {ends[1][0]}" if ends else "two places"
        known = not np.isnan(hop["distance_m"])
        apart = f"{length(float(hop['distance_m']))} apart" if known else "which are not neighbours"
        if hop["overlap_ms"] >= _OVERLAP_MS:
            both = duration_text(int(hop["overlap_ms"]) / 1000)
            return f"was at both {where}, {apart}, for {both}. Two devices may share its id."
        return (
            f"is heard in turn at {where}, {apart}: it has jumped back at least {score:.0f} times"
            f" lately, the last time in {duration_text(int(hop['took_ms']) / 1000)}. Two devices"
            " may share its id."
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
def _score_returns(hops: Hops, last_sightings: LastSightings, scores: Array) -> None:
    """A score within the device's habit stays 0: a shuttle is no clone."""
    for index in range(len(hops)):
        hop = hops[index]
        evidence = hop.overlap_ms // _OVERLAP_MS + (hop.back and hop.brief and not hop.absent)
        if hop.far and evidence:
            last = last_sightings[hop.device]
            last.returns = last.returns * np.exp((last.scored - hop.ts) / _FADE_MS) + evidence
            last.scored, last.most_returns = hop.ts, max(last.most_returns, last.returns)
            if last.returns > _OVER_HABIT * last.usual_returns:
                scores[index] = last.returns


class Flapping:
    """A pair's alert ends after a calm half hour, and is not raised again within a day."""

    def __init__(self, past: Array | None, spells: list[tuple[Alert, int]]) -> None:
        self.threshold = Threshold(FLAPPING, past)
        self.spells = {alert.places[:2]: (alert, last) for alert, last in spells}
        """Each pair's latest alert, and when it last flapped."""
        self.longest: dict[int, int] = {}
        """Today's longest run of each pair."""

    def alerts(
        self, hops: Hops, last_sightings: LastSightings, ap: Callable[[int], tuple[str, ...]]
    ) -> Iterator[Alert]:
        """The alerts that these hops raise or end. `ap` gives an AP's name, floor and building."""
        runs = np.zeros((len(hops), 2), np.int64)
        _count_runs(hops, last_sightings, runs)
        long = np.flatnonzero(runs[:, 0] > FLAPPING.floor / 3)
        found = hops[["ts", "origin", "target"]][long].tolist()
        for (ts, origin, target), (switches, took_ms) in zip(
            found, runs[long].tolist(), strict=True
        ):
            self.longest[origin ^ target] = max(switches, self.longest.get(origin ^ target, 0))
            if switches <= self.threshold.value:
                continue
            one, other = sorted([ap(origin), ap(target)])
            pair = (one[0], other[0])
            yield from self._calmed(pair, ts)
            alert, _ = self.spells.get(pair, (None, 0))
            if alert is None or (alert.end and ts > alert.ts + DAY_MS):
                reason = (
                    f"A client has switched between {pair[0]} and {pair[1]} {switches} times in"
                    f" {duration_text(took_ms / 1000)}. Their cells may overlap too much."
                )
                places = (*pair, *dict.fromkeys(one[1:] + other[1:]))
                kind, severity = FLAPPING.kind, FLAPPING.severity
                yield (alert := Alert(ts, kind, pair[0], severity, reason, SITE, places=places))
            self.spells[pair] = (alert, ts)

    def ended(self, now: int) -> Iterator[Alert]:
        """The alerts that have ended by the event time `now`, each given once."""
        for pair in list(self.spells):
            yield from self._calmed(pair, now)

    def end_day(self, end: int, aps: int) -> None:
        """Learn the threshold from the day that ends at `end`, on a site with this many `aps`."""
        self.threshold.learn(np.array(list(self.longest.values())), aps)
        self.longest = {}
        self.spells = {
            pair: (alert, last)
            for pair, (alert, last) in self.spells.items()
            if alert.end is None or alert.ts > end - DAY_MS
        }

    def _calmed(self, pair: tuple[str, ...], now: int) -> Iterator[Alert]:
        alert, last = self.spells.get(pair, (None, 0))
        if alert and alert.end is None and now > last + _CALM_MS:
            self.spells[pair] = (ended := alert._replace(end=last + _CALM_MS), last)
            yield ended


@kernel
def _count_runs(hops: Hops, last_sightings: LastSightings, runs: Array) -> None:
    """For each hop, how many quick switches between its two APs it ends, and in what time."""
    for index in range(len(hops)):
        hop = hops[index]
        last = last_sightings[hop.device]
        if hop.back and not hop.far and hop.ts - last.hopped <= _QUICK_MS:
            last.run += 1
        else:
            last.run, last.run_start = 1, hop.ts
        last.hopped = hop.ts
        runs[index, 0], runs[index, 1] = last.run, hop.ts - last.run_start
