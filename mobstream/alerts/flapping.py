"""Devices that switch back and forth between two APs. The alert is about the APs."""

from collections.abc import Callable, Iterator

import numpy as np

from mobstream.alerts.alert import INFO, SITE, Alert
from mobstream.alerts.budget import Threshold
from mobstream.alerts.units import span
from mobstream.events import DAY_MS, MINUTE_MS, Array
from mobstream.kernels import kernel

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
                    f" {span(took_ms)}. Their cells may overlap too much."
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
