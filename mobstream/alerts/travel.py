"""Live detectors of impossible travel, cloned ids and flapping between two APs."""

from collections.abc import Callable, Iterator

import numpy as np

from mobstream.alerts.hops import TRAIL
from mobstream.alerts.thresholds import Threshold
from mobstream.kernels import kernel
from mobstream.kernels.id_table import IdTable
from mobstream.model.alert import CRITICAL, DEVICE, INFO, SITE, WARNING, Alert
from mobstream.model.events import DAY_MS, MINUTE_MS, Array
from mobstream.model.ids import pseudonym
from mobstream.model.units import duration_text, length

# Impossible travel and cloned ids, from each device's hops. At most one alert a device and day.

LEAST_RETURNS = {"assoc": 4.0, "gps": 8.0}
_FADE_MS = 360 * MINUTE_MS
_OVERLAP_MS = 30 * MINUTE_MS
"""Two stays far apart that overlap this long count as one return."""
_OVER_HABIT = 2.0
_HABIT_RATE = 0.2
_KEPT_MS = 8 * DAY_MS
_IMPOSSIBLE, _CLONE = 1, 2


class Travel:
    """Follows one kind of sighting, since associations and fixes err in different ways."""

    def __init__(self, kind: str, state: dict[str, Array]) -> None:
        self.trails = IdTable(state.get("trails", np.empty(0, TRAIL)))
        self._haste = Threshold(1.0, state.get("haste"), part=1 / 2)
        self._returns = Threshold(LEAST_RETURNS[kind], state.get("returns"), part=1 / 2)

    def stored(self) -> dict[str, Array]:
        return {
            "trails": self.trails.rows,
            "haste": self._haste.past,
            "returns": self._returns.past,
        }

    def spend(self, budget: float) -> None:
        self._haste.spend(budget)
        self._returns.spend(budget)

    def alerts(self, hops: Array, ap: Callable[[int], tuple[str, ...]]) -> Iterator[Alert]:
        """`ap` gives an AP's name, followed by its floor and building."""
        verdicts, returns = np.zeros(len(hops), np.int8), np.zeros(len(hops), np.float32)
        _score(hops, self.trails.rows, self._haste.value, self._returns.value, verdicts, returns)
        for index in np.flatnonzero(verdicts):
            hop = hops[index]
            ts, subject = int(hop["ts"]), pseudonym(int(self.trails.rows[hop["device"]]["device"]))
            ends = [ap(int(hop[end])) for end in ("origin", "target") if hop[end]]
            if verdicts[index] == _CLONE:
                kind, severity, reason = "clone", CRITICAL, _cloned(hop, ends, returns[index])
            else:
                kind, severity, reason = "impossible_travel", WARNING, _too_quick(hop, ends)
            places = tuple(dict.fromkeys(name for end in ends for name in end))
            yield Alert(
                ts, kind, subject, severity, f"{subject} {reason}", DEVICE, ts, None, places
            )

    def end_day(self, start: int, end: int) -> None:
        """Learn from the day, and forget the devices that have long been gone."""
        rows = self.trails.rows
        active = rows["ts"] >= start
        for name, threshold in (("haste", self._haste), ("returns", self._returns)):
            most, usual = rows[f"most_{name}"], rows[f"usual_{name}"]
            threshold.learn(most[most > _OVER_HABIT * usual], int(active.sum()))
            usual += active * _HABIT_RATE * (most - usual)
            most[:] = 0
        # A clone that lasts past midnight is the same alert.
        rows["alerted"] &= (
            rows["returns"] * np.exp((rows["scored"] - end) / _FADE_MS) > self._returns.value
        )
        self.trails.keep(rows["ts"] > end - _KEPT_MS)


@kernel
def _score(
    hops: Array,
    trails: Array,
    most_haste: float,
    most_returns: float,
    verdicts: Array,
    returns: Array,
) -> None:
    """A score must pass the site's threshold, and the device's habit: a shuttle is no clone."""
    for index in range(len(hops)):
        hop = hops[index]
        trail, verdict = trails[hop.device], 0
        if hop.haste > 1:
            # Faulty fixes are out by any factor, so the threshold climbs in its logarithm.
            score = 1 + np.log10(hop.haste)
            trail.most_haste = max(trail.most_haste, score)
            if score > max(most_haste, _OVER_HABIT * trail.usual_haste):
                verdict = _IMPOSSIBLE
        evidence = hop.overlap_ms // _OVERLAP_MS + (hop.back and hop.brief and not hop.absent)
        if hop.far and evidence:
            trail.returns = trail.returns * np.exp((trail.scored - hop.ts) / _FADE_MS) + evidence
            trail.scored, returns[index] = hop.ts, trail.returns
            trail.most_returns = max(trail.most_returns, trail.returns)
            if trail.returns > max(most_returns, _OVER_HABIT * trail.usual_returns):
                verdict = _CLONE
        if verdict and not trail.alerted:
            verdicts[index], trail.alerted = verdict, 1


def _too_quick(hop: Array, ends: list[tuple[str, ...]]) -> str:
    took = duration_text(int(hop["took_ms"]) / 1000)
    route = f"from {ends[0][0]} to {ends[1][0]}" if ends else "by GPS"
    if hop["quickest_s"]:
        quickest = duration_text(float(hop["quickest_s"]))
        return f"went {route} in {took}; no other device has done it in under {quickest}."
    if np.isnan(hop["distance_m"]):
        return f"went {route} in {took}; they are in buildings that devices do not roam between."
    kmh = hop["distance_m"] / max(hop["took_ms"], 1000) * 3600
    return (
        f"went {length(float(hop['distance_m']))} {route} in {took}, which takes {kmh:,.0f} km/h."
    )


def _cloned(hop: Array, ends: list[tuple[str, ...]], returns: float) -> str:
    where = f"{ends[0][0]} and {ends[1][0]}" if ends else "two places"
    known = not np.isnan(hop["distance_m"])
    apart = f"{length(float(hop['distance_m']))} apart" if known else "which are not neighbours"
    if hop["overlap_ms"] >= _OVERLAP_MS:
        both = duration_text(int(hop["overlap_ms"]) / 1000)
        return f"was at both {where}, {apart}, for {both}. Two devices may share its id."
    return (
        f"is heard in turn at {where}, {apart}: it has jumped back at least {returns:.0f} times"
        f" lately, the last time in {duration_text(int(hop['took_ms']) / 1000)}. Two devices may"
        " share its id."
    )


# Devices that switch back and forth between two APs. The alert is about the APs.

_LEAST_SWITCHES = 9.0
_QUICK_MS = 2 * MINUTE_MS
_CALM_MS = 30 * MINUTE_MS


class Flapping:
    """A pair's alert ends after a calm half hour, and is not raised again within a day."""

    def __init__(self, past: Array | None, spells: list[tuple[Alert, int]]) -> None:
        self.threshold = Threshold(_LEAST_SWITCHES, past)
        self.spells = {alert.places[:2]: (alert, last) for alert, last in spells}
        """Each pair's latest alert, and when it last flapped."""
        self.longest: dict[int, int] = {}
        """Today's longest run of each pair."""

    def alerts(
        self, hops: Array, trails: Array, ap: Callable[[int], tuple[str, ...]]
    ) -> Iterator[Alert]:
        runs = np.zeros((len(hops), 2), np.int64)
        _count_runs(hops, trails, runs)
        long = np.flatnonzero(runs[:, 0] > _LEAST_SWITCHES / 3)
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
                yield (alert := Alert(ts, "flapping", pair[0], INFO, reason, SITE, places=places))
            self.spells[pair] = (alert, ts)

    def ended(self, now: int) -> Iterator[Alert]:
        for pair in list(self.spells):
            yield from self._calmed(pair, now)

    def end_day(self, end: int, aps: int) -> None:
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
def _count_runs(hops: Array, trails: Array, runs: Array) -> None:
    """For each hop, how many quick switches between its two APs it ends, and in what time."""
    for index in range(len(hops)):
        hop = hops[index]
        trail = trails[hop.device]
        if hop.back and not hop.far and hop.ts - trail.hopped <= _QUICK_MS:
            trail.run += 1
        else:
            trail.run, trail.run_start = 1, hop.ts
        trail.hopped = hop.ts
        runs[index, 0], runs[index, 1] = trail.run, hop.ts - trail.run_start
