"""The site's day against its usual ones: how much of it was heard, and whether all changed."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from mobstream.alerts.baseline import SeasonalBaseline
from mobstream.alerts.features import ScoredDay
from mobstream.alerts.history import DeviceHistory
from mobstream.model.calendar import Window
from mobstream.model.events import Array
from mobstream.model.state import State

_SLOTS = 24  # The parts of a day for which coverage is kept.
# Set by hand; benchmarks/alerts.py measures the result.
_DAYS_KEPT = 14  # Of coverage.
_SILENCE = 1 / 12
"""The shortest that `coverage` counts, as a share of the day."""
_SILENT_HOUR = 0.1
"""Silence counts a little, since short windows of a polled feed have no coverage at all."""
_LEAST_DAYS = 3  # Like days, before the site is judged.
_DEVIATIONS = 4  # A measure that is more standard deviations from its usual has changed.
_SERIES = _DEVICES, _HOURS, _DEGREE, _STRANGE = range(4)
_LEAST_DEVIATION = np.array([0.07, 0.07, 0.1, 0.04])
_DAYS_TO_ACCEPT = 3  # A change that lasts longer is learned as the usual.


@dataclass
class SiteDay:
    """The site's coverage on recent days, and the usual values of its `measures`."""

    heard: Array
    """A row a day, today's last: whether it is a weekend, then the coverage of each hour."""
    usual: SeasonalBaseline
    changed_days: int
    """How many in a row, up to yesterday."""
    changed_weekdays: int
    """A bit for each that was changed when it last came."""
    reported: bool
    """A change, today."""

    @classmethod
    def restored(cls, state: State) -> "SiteDay":
        """From what `stored` gave, or with no history if `state` is empty."""
        usual = SeasonalBaseline(np.array(_SERIES), state.get("usual"))
        changed_days, weekdays, reported = state.get("changes", np.zeros(3, int)).tolist()
        return cls(
            state.get("heard", np.zeros((1, 1 + _SLOTS))).copy(),
            usual if "usual" in state else SeasonalBaseline().reindex(usual.ids),
            changed_days,
            weekdays,
            bool(reported),
        )

    def stored(self) -> State:
        changes = np.array([self.changed_days, self.changed_weekdays, self.reported], np.int64)
        return {"heard": self.heard, "usual": self.usual.moments, "changes": changes}

    def add_coverage(self, day: ScoredDay, window: Window, coverage: float) -> None:
        """Add a window to today. `coverage` is the share of it in which the site was heard."""
        self.heard[-1, 0] = day.weekend
        self.heard[-1, 1:] += coverage * (_passed(day, window.end) - _passed(day, window.start))

    def covered_h(self, day: ScoredDay) -> float:
        """The hours for which the site has been heard so far today."""
        return float(self.heard[-1, 1:].sum() * day.days)

    def whole(self, day: ScoredDay, until: int) -> bool:
        """Whether the day so far is covered about as well as like days are by this time."""
        usual = self._usually_heard(_passed(day, until))
        return bool(self.heard[-1, 1:].sum() > usual - _SILENCE * _SLOTS)

    def progress(self, day: ScoredDay, until: int) -> float:
        """The share of a usual day that has been heard. It is 1 only once the day is over."""
        heard = self.heard[-1, 1:].sum() + _SILENT_HOUR * _passed(day, until).sum()
        usual = self._usually_heard(np.ones(_SLOTS)) + _SILENT_HOUR * _SLOTS
        return 1.0 if until >= day.end else min(float(heard / usual), 0.999)

    def change(self, local: datetime, values: Array, min_count: int) -> str | None:
        """What lies far from like days, in words."""
        odd, mean = self._odd(local, values), self.usual.at(local).mean
        now, then = np.expm1(values), np.expm1(mean)
        if then[_DEVICES] < min_count or not odd.any():
            return None
        few = now[_DEVICES] < min_count
        count = f"fewer than {min_count}" if few else f"{now[_DEVICES]:,.0f}"
        clauses = [
            f"{count} devices were seen (usually {then[_DEVICES]:,.0f})",
            f"the average device was seen for {now[_HOURS]:.1f} h (usually {then[_HOURS]:.1f} h)",
            f"contacts for each device averaged {now[_DEGREE]:.1f} (usually {then[_DEGREE]:.1f})",
            f"{values[_STRANGE]:.0%} of devices' time went to places or company unusual for them"
            f" (usually {mean[_STRANGE]:.0%})",
        ]
        return clauses[_DEVICES] if few else "; ".join(np.compress(odd, clauses))

    def learn(self, day: ScoredDay, local: datetime, values: Array) -> None:
        """A change is learned once it lasts or recurs. A partial day teaches only its coverage."""
        if self.whole(day, day.end):
            changed = self.reported or self._odd(local, values).any()
            self.changed_days = self.changed_days + 1 if changed else 0
            bit = 1 << day.weekday
            if self.changed_weekdays & bit or not 0 < self.changed_days <= _DAYS_TO_ACCEPT:
                self.usual.learn(local, values)
            self.changed_weekdays = self.changed_weekdays & ~bit | bit * bool(changed)
        self.heard = np.vstack([self.heard[-_DAYS_KEPT:], np.zeros(1 + _SLOTS)])
        self.reported = False

    def _usually_heard(self, slots: Array) -> float:
        past = self.heard[:-1]
        alike = past[past[:, 0] == self.heard[-1, 0]]
        past = alike if len(alike) >= 2 else past
        return float(np.median(past[:, 1:] @ slots)) if len(past) else 0.0

    def _odd(self, local: datetime, values: Array) -> Array:
        usual = self.usual.at(local)
        # A deviation from few days is often too small.
        deviation = np.fmax(usual.deviation * (1 + 2 / np.maximum(usual.days, 1)), _LEAST_DEVIATION)
        away = (values - usual.mean) / deviation
        away[_STRANGE] = np.maximum(away[_STRANGE], 0)
        return np.asarray((abs(away) > _DEVIATIONS) & (usual.days >= _LEAST_DAYS))


def measures(history: DeviceHistory) -> Array:
    """Of the day: logarithms of devices, hours and degree, and the share of strange time."""
    roster, places = history.roster, history.places
    devices, hours = roster["present"].sum(), places.total(places.hours)
    degree = roster["sums"][:, -1].sum() / max(roster["windows"][:, -1].sum(), 1)
    shares = strange_shares(history)[roster["present"] & (roster["days"] > 0)]
    counts = [devices, hours[hours > 0].mean() if hours.any() else np.nan, degree]
    return np.array([*np.log1p(counts), shares.mean() if len(shares) else np.nan])


def strange_shares(history: DeviceHistory) -> Array:
    """The share of each device's day that went to places or company unusual for it."""
    places, contacts = (
        habits.total(habits.shares(habits.hours) * habits.strange())
        for habits in (history.places, history.contacts)
    )
    return np.asarray(np.maximum(places, contacts))


def _passed(day: ScoredDay, ts: int) -> Array:
    """How much of each hour lies before `ts`."""
    slots = (ts - day.start) / (day.end - day.start) * _SLOTS
    return np.asarray(np.clip(slots - np.arange(_SLOTS), 0, 1))
