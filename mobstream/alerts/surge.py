"""A crowd far beyond the most that a place usually holds at this hour of the week."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mobstream.alerts.declarations import PEAKS
from mobstream.alerts.thresholds import Threshold
from mobstream.model.alert import SITE, Alert
from mobstream.model.events import MINUTE_MS, Array

# Set by hand; benchmarks/live_alerts.py measures the result.
_LEAST_EXCESS = 15  # Devices beyond what a place is allowed.
_OVER_AT = 0.7  # A crowd is over once its count falls under this share of its limit.
_LONGEST_MS = 12 * 60 * MINUTE_MS  # Or after this long.
_MOST_AT_ONCE = 3  # Open alerts, plus one for each 500 places. The next is about the site.


class Crowd(NamedTuple):
    """An open `surge` alert, with the count of devices that its place had to pass."""

    alert: Alert
    place: int
    """By its id."""
    limit: float


def limits(peak: Array, deviation: Array, weeks: Array, at_leisure: Array, level: Array) -> Array:
    """From each place's usual peak in this hour (NaN during the warm-up), and that of a day off.

    A class that has changed rooms is no crowd, so a place may hold what is common at its level.
    Until this weekday has been seen, it may hold the most that is usual anywhere at its level.
    """
    high, allowed = peak + 2 * deviation, np.zeros(len(peak))
    for which in (level == each for each in np.unique(level)):
        if len(busy := np.sort(high[which & (high >= _LEAST_EXCESS)])):
            allowed[which] = np.where(weeks[which] > 0, busy[len(busy) // 2], 1.25 * busy[-1])
    allowed = np.fmax(allowed, 2 * at_leisure)
    return np.asarray(np.maximum(np.maximum(1.5 * high, 2 * peak), allowed) + _LEAST_EXCESS)


class Surges:
    """The last of the places is the site. A place names itself, and then those that hold it."""

    def __init__(self, past: Array | None, crowds: list[Crowd]) -> None:
        self.threshold, self.crowds = Threshold(PEAKS, past), crowds
        self.highest: dict[int, float] = {}
        """Today's highest scores."""
        self.this_hour: list[int] = []
        """The places that a crowd has been at."""
        self.latest: Array = np.empty(0)
        """The counts of the last minute."""
        self.min_count = 1

    def end_day(self, places: int) -> None:
        """Teach the threshold the day's highest scores, out of so many `places`, and start anew."""
        self.threshold.learn(np.array(list(self.highest.values())), places)
        self.highest = {}

    def alerts(
        self,
        first: int,
        devices: Array,
        limit: Array,
        peak: Array,
        ids: Array,
        places: Sequence[tuple[str, ...]],
        shown: Callable[[int], Array],
    ) -> Iterator[Alert]:
        """`devices` has a row for each minute from `first`.

        `shown` gives such a row as aggregate readers get it, and alerts quote that.
        A crowd must be growing: devices that an outage has left behind are none.
        """
        limit = np.maximum(limit, self.min_count)
        before = self.latest if self.latest.shape == devices.shape[1:] else devices[0]
        growing, self.latest = (
            np.diff(devices, axis=0, prepend=before[None]) > 0,
            devices[-1].copy(),
        )
        highest = (devices * growing).max(axis=0) / limit
        for index in np.flatnonzero(highest > 1 / 3).tolist():
            self.highest[int(ids[index])] = max(highest[index], self.highest.get(ids[index], 0))
        over = np.flatnonzero(highest > self.threshold.value)
        for row, counts in enumerate(devices if len(over) or self.crowds else ()):
            ts = first + row * MINUTE_MS
            for crowd in list(self.crowds):
                gone = counts[ids == crowd.place].sum() < _OVER_AT * crowd.limit
                if gone or ts >= crowd.alert.ts + _LONGEST_MS:
                    self.crowds.remove(crowd)
                    yield crowd.alert._replace(end=ts)
            scores = counts[over] * growing[row, over] / limit[over]
            self.this_hour = list(
                {*self.this_hour, *ids[over[scores > self.threshold.value]].tolist()}
            )
            for rank in np.argsort(-scores)[: np.count_nonzero(scores > self.threshold.value)]:
                index = int(over[rank])
                if self._explained(places[index], index == len(ids) - 1, ids[-1]):
                    continue
                crowded = len(self.crowds) >= _MOST_AT_ONCE + len(ids) // 500
                index = len(ids) - 1 if crowded else index
                usual = f"{max(peak[index], self.min_count):,.0f}"
                count = shown(row)[index]
                quoted = "a few" if np.isnan(count) else f"{count:,.0f}"
                reason = (
                    f"{places[index][0]} has {quoted} devices. At this hour of the week it"
                    f" usually has at most {usual}." + " Many places are crowded." * crowded
                )
                alert = Alert(ts, PEAKS.kind, places[index][0], PEAKS.severity, reason, SITE)
                alert = alert._replace(places=places[index])
                reached = float(min(limit[index], counts[index]))
                self.crowds.append(Crowd(alert, int(ids[index]), reached))
                yield alert

    def _explained(self, place: tuple[str, ...], is_site: bool, site: int) -> bool:
        """One crowd shows at its AP, in its building and on the site."""
        return any(
            is_site or crowd.place == site or crowd.alert.places[-1] == place[-1]
            for crowd in self.crowds
        )
