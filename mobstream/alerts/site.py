"""The site's day against its usual ones: how much of it was heard, and whether all changed."""

from dataclasses import dataclass

import numpy as np

from mobstream.alerts.features import ScoredDay
from mobstream.alerts.habits import KNOWN_WEIGHT
from mobstream.alerts.history import DeviceHistory
from mobstream.model.calendar import Window
from mobstream.model.events import Array
from mobstream.model.state import State

_SLOTS = 24  # The parts of a day for which coverage is kept.
_WEEK, _SATURDAY = 7, 5
_MEASURES = _DEVICES, _DEGREE, _STRAYING = range(3)
# Set by hand; benchmarks/alerts.py measures the result.
_DAYS_KEPT = 28
_SILENCE = 1 / 12
"""The shortest that `coverage` counts, as a share of the day."""
_SILENT_HOUR = 0.1
"""Silence counts a little, since short windows of a polled feed have no coverage at all."""
_LEAST_DAYS = 3  # Like days, before the site is judged.
_FACTORS = np.array([1.5, 2.0])  # On devices and on degree. Days that differ by less are alike.
_NEW_SHARE = 1 / 3  # A device strays if more of its day goes to new places or company.
_MORE_STRAYING = 0.2  # A routine has changed if this share of devices strays beyond the usual.


@dataclass
class SiteDay:
    """The site's recent days. Each array has a row for each of them, and today's is last."""

    heard: Array
    """Whether it is a weekend, and then the coverage of each hour."""
    measures: Array
    """The devices, their mean degree, and the share of known ones that stray."""
    changed_on: int
    """The last day on which the routine changed, which makes habits out of date."""
    unusual_on: int
    """The last day that was unlike the usual ones in any way."""

    @classmethod
    def restored(cls, state: State) -> "SiteDay":
        """From what `stored` gave, or with no history if `state` is empty."""
        heard = state.get("heard", np.zeros((1, 1 + _SLOTS)))
        measures = state.get("measures", np.full((len(heard), len(_MEASURES)), np.nan))
        return cls(heard.copy(), measures.copy(), *state.get("events", np.zeros(2, int)).tolist())

    def stored(self) -> State:
        events = np.array([self.changed_on, self.unusual_on], np.int64)
        return {"heard": self.heard, "measures": self.measures, "events": events}

    def add_coverage(self, day: ScoredDay, window: Window, coverage: float) -> None:
        """Add a window to today. `coverage` is the share of it in which the site was heard."""
        self.heard[-1, 0] = day.weekday >= _SATURDAY
        self.heard[-1, 1:] += coverage * (_passed(day, window.end) - _passed(day, window.start))

    def whole(self, day: ScoredDay, until: int) -> bool:
        """Whether the day so far is covered about as well as like days are by this time."""
        usual = self._usually_heard(_passed(day, until))
        return bool(self.heard[-1, 1:].sum() > usual - _SILENCE * _SLOTS)

    def progress(self, day: ScoredDay, until: int) -> float:
        """The share of a usual day that has been heard. It is 1 only once the day is over."""
        heard = self.heard[-1, 1:].sum() + _SILENT_HOUR * _passed(day, until).sum()
        usual = self._usually_heard(np.ones(_SLOTS)) + _SILENT_HOUR * _SLOTS
        return 1.0 if until >= day.end else min(float(heard / usual), 0.999)

    def learning(self, day: ScoredDay) -> bool:
        """Whether less than a week lies before today."""
        return (len(self.heard) - 1) * day.days < _WEEK

    def changed(self, day: ScoredDay) -> bool:
        """Whether the routine has changed today or in the six days before."""
        return day.number < self.changed_on + _WEEK

    def observe(
        self, day: ScoredDay, until: int, history: DeviceHistory, min_count: int
    ) -> tuple[str, float] | None:
        """Measure the day so far. If it is news, say how it is unusual, and score that from 1 up.

        Every day is remembered, so only the first of a new kind is unusual. Whatever else is
        unusual within a week is taken for a part of the same change.
        """
        roster, progress = history.roster, self.progress(day, until)
        degree = roster["sums"][:, -1].sum() / max(roster["windows"][:, -1].sum(), 1)
        known = roster["present"] & (roster["days"] > 0)
        stray, places = known & (history.new_share() * progress > _NEW_SHARE), history.places
        # Those who share the commonest new place have met an event or a dead AP, not a new routine.
        new = places.key[stray[places.node] & (places.weight < KNOWN_WEIGHT) & (places.hours > 1)]
        strays = stray.sum() - np.unique(new, return_counts=True)[1].max(initial=0)
        now = self.measures[-1]
        now[:] = roster["present"].sum(), degree, strays / max(known.sum(), min_count, 1)
        past = self.measures[:-1][self.heard[:-1, 0] == self.heard[-1, 0]]
        if len(past := past[~np.isnan(past[:, _DEVICES])]) < _LEAST_DAYS:
            return None
        usual = np.median(past[-_WEEK:], axis=0)
        steps = (np.log1p(now) - np.log1p(past))[:, :_STRAYING] / np.log(_FACTORS)
        grown = steps[:, _DEVICES].min() * (now[_DEVICES] - usual[_DEVICES] >= min_count)
        strayed = (now - usual)[_STRAYING] / _MORE_STRAYING * (strays >= min_count)
        score = max(grown, strayed)
        if score > 1:
            self.changed_on = day.number
        # Fewer devices or contacts show only when the whole day has been heard.
        if progress == 1 and self.whole(day, until) and usual[_DEVICES] >= min_count:
            score = max(score, abs(steps).max(axis=1).min())
        if score <= 1:
            return None
        before, self.unusual_on = self.unusual_on, day.number
        return (_in_words(now, usual, min_count), score) if day.number >= before + _WEEK else None

    def close_day(self) -> None:
        self.heard = np.vstack([self.heard[-_DAYS_KEPT:], np.zeros(1 + _SLOTS)])
        self.measures = np.vstack([self.measures[-_DAYS_KEPT:], np.full(len(_MEASURES), np.nan)])

    def _usually_heard(self, slots: Array) -> float:
        past = self.heard[:-1]
        alike = past[past[:, 0] == self.heard[-1, 0]]
        past = alike if len(alike) >= 2 else past
        return float(np.median(past[:, 1:] @ slots)) if len(past) else 0.0


def _in_words(now: Array, usual: Array, min_count: int) -> str:
    if now[_DEVICES] < min_count:
        return f"fewer than {min_count} devices were seen (usually {usual[_DEVICES]:,.0f})"
    then = f"{usual[_DEVICES]:,.0f}" if usual[_DEVICES] >= min_count else f"fewer than {min_count}"
    words = (
        f"{now[_DEVICES]:,.0f} devices were seen (usually {then}), and their contacts averaged"
        f" {now[_DEGREE]:.1f} (usually {usual[_DEGREE]:.1f})"
    )
    if (now - usual)[_STRAYING] > _MORE_STRAYING and now[_STRAYING] * now[_DEVICES] >= min_count:
        words += f"; {now[_STRAYING]:.0%} of known devices went to new places or company"
    return words


def _passed(day: ScoredDay, ts: int) -> Array:
    """How much of each hour lies before `ts`."""
    slots = (ts - day.start) / (day.end - day.start) * _SLOTS
    return np.asarray(np.clip(slots - np.arange(_SLOTS), 0, 1))
