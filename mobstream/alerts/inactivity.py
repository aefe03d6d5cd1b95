"""Whether an AP or a feed has been silent for longer than it can be while it works.

An AP shows that it is dead in one of two ways:

- It had clients when it was last heard, and has since said nothing of them, while the other APs
  went on reporting theirs.
- It stays empty while it would usually be busy; see occupancy/missing.py.

Each is measured against the longest such silence that has ended by itself.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.kernels import inner, kernel
from mobstream.model.events import DAY_MS, MINUTE_MS, Array
from mobstream.occupancy.missing import DEAD_AT_DEVICE_HOURS

# All of these are set by hand; benchmarks/live_alerts.py measures what they give.
_CLIENTS = 5  # With fewer, they may all have been asleep, or have gone unreported.
_EVICTED, _OVER_EVICTION = 8, 3  # So many lost in a minute make what it misses count more.
_LEAST_AP_MIN, _LEAST_FEED_MIN = 10, 5  # The shortest silences that raise an alert.
_OVER_RECORD = 1.5  # A silence must be this many times the longest that was no fault.
_MOST_UNHEARD_MIN = 150  # Where silences this long are common, as without leaves, none is evidence.
_OVER_TYPICAL, _TYPICAL = 2.5, 0.95  # It must be so many times this quantile of all APs' records.
_RECORD_KEPT = 0.95  # Each day, so that a record halves in two weeks.
_ROUTINE_ALARMS = 2.5  # With more recent alerts than this, an AP's silences count as usual.
_LULL = 0.25  # Of the site's usual pace. Below it a silence is no evidence; at twice it, full.
_FIRST_WEEKS_MS, _FIRST_WEEKS_WEIGHT = 14 * DAY_MS, 0.4  # While the usual rests on a single day.
_LEAST_DUE = 12  # Follow-ups that an AP must have missed, for its silence to count in full.
_FADE = MINUTE_MS / DAY_MS
_LEAST_MISSED = 20  # Events that a silent feed must have missed, at its recent rate.
_OVER_GAP = 3  # Times its longest gap at this hour, which a silent feed must exceed.
_WARM_DAYS = 2  # Like days, before a feed is judged.

AP_SILENCE = np.dtype(
    [
        ("id", "<i8"),
        ("heard", "<i8"),  # The last minute with an event, or 0.
        ("cause", "<i8"),  # The number of the open alert that accounts for its silence.
        ("present", "<f4"),  # Devices, a minute ago.
        ("clients", "<f4"),  # Those that it had when it was last heard.
        ("lost", "<f4"),  # Those that it had a minute before that, if it then had none.
        ("site_devices", "<f4"),  # Those of the whole site then,
        ("site_events", "<f4"),  # and its events since.
        ("follow_ups", "<f4"),  # Its keep-alives and leaves, of about the last day,
        ("minutes", "<f4"),  # and its device-minutes.
        ("unheard", "<f4"),  # Minutes of silence about its clients.
        ("missed", "<f4"),  # Device-hours that it would usually have had.
        ("most_unheard", "<f4"),
        ("most_missed", "<f4"),
        ("alarms", "<f4"),
        ("score", "<f4"),
    ]
)
"""It is part of the data format."""
ApSilences: TypeAlias = NDArray[np.void]


class ApMinutes(NamedTuple):
    """A row for each minute from `first`, and a column for each AP."""

    first: int
    heard: Array
    """How many events."""
    serving: Array
    """Those of them that show a client. A controller reports leaves for a dead AP too."""
    follow_ups: Array
    present: Array
    missing: Array
    feed_down: Array
    """Its feed is silent, so its own silence says nothing."""


def limits(aps: ApSilences, age_ms: int) -> Array:
    """The least `unheard` and `missed` that any AP can be blamed for, at a site this old."""
    records = np.maximum(aps["most_unheard"], aps["unheard"] * (aps["cause"] == 0))
    typical = np.quantile(records[records > 0], _TYPICAL, method="lower") if records.any() else 0
    unheard = max(_OVER_TYPICAL * typical, _LEAST_AP_MIN) if age_ms >= DAY_MS else np.inf
    weight = 1 if age_ms >= _FIRST_WEEKS_MS else _FIRST_WEEKS_WEIGHT
    return np.array([unheard, DEAD_AT_DEVICE_HOURS / weight])


def fade_records(aps: ApSilences) -> None:
    """Call it once a day."""
    for name in ("most_unheard", "most_missed", "alarms"):
        aps[name] *= _RECORD_KEPT


@kernel
def score_aps(aps: ApSilences, minutes: ApMinutes, least: Array, pace: Array, row: int) -> int:
    """Go on from `row`, up to and including a minute that needs a decision. Returns the next row.

    That is one in which a score reaches 1, or an AP with a `cause` serves a client. `pace` holds
    the site's events and device-minutes of about the last day.
    """
    while row < len(minutes.heard):
        ts, decide = minutes.first + row * MINUTE_MS, False
        events, devices = minutes.heard[row].sum(), minutes.present[row].sum()
        pace[0] += events - pace[0] * _FADE
        pace[1] += devices - pace[1] * _FADE
        for index, ap in enumerate(aps):
            heard, present = minutes.heard[row, index], minutes.present[row, index]
            serving, feed_down = minutes.serving[row, index], minutes.feed_down[row, index]
            ap.follow_ups += minutes.follow_ups[row, index] - ap.follow_ups * _FADE
            ap.minutes += present - ap.minutes * _FADE
            if heard or feed_down:
                _end_silence(ap, serving > 0)
                # Each event accounts for one departure at most.
                ap.clients = max(present, ap.present - heard) if heard else 0
                ap.lost = ap.present * (heard > 0 and present == 0)
                ap.heard, ap.site_devices = ts if heard else ap.heard, devices
                decide |= ap.cause != 0 and serving > 0
            elif ap.clients >= _CLIENTS:
                ap.site_events += events
                silent_min = (ts - ap.heard) / MINUTE_MS
                going_on = ap.site_events * pace[1] / (ap.site_devices * silent_min * pace[0] + 1)
                unheard = silent_min * min(max(going_on / _LULL - 1, 0), 1)
                due = unheard * ap.clients * ap.follow_ups / max(ap.minutes, 1)
                unheard *= min(due / _LEAST_DUE, 1)
                ap.unheard = min(max(ap.unheard, unheard), _MOST_UNHEARD_MIN)
            ap.present = present
            missing = minutes.missing[row, index] * (not feed_down)
            if ap.lost >= _EVICTED:
                missing = max(missing, min(_OVER_EVICTION * missing, DEAD_AT_DEVICE_HOURS))
            ap.missed += missing / 60
            by_clients = ap.unheard / max(least[0], _OVER_RECORD * ap.most_unheard)
            by_usual = ap.missed / max(least[1], _OVER_RECORD * ap.most_missed)
            ap.score = max(by_clients, by_usual)
            decide |= ap.score >= 1 and not ap.cause
        row += 1
        if decide:
            break
    return row


@inner
def _end_silence(ap: Any, serving: bool) -> None:
    """One that raised an alert was no fault either, if such alerts keep coming."""
    ap.alarms += ap.cause != 0 and serving
    if not ap.cause or ap.alarms > _ROUTINE_ALARMS:
        ap.most_unheard = max(ap.most_unheard, ap.unheard)
        ap.most_missed = max(ap.most_missed, ap.missed * serving)
    ap.unheard = ap.site_events = 0
    ap.missed *= not serving


@dataclass
class FeedSilence:
    """How long one kind of event from one feed has been silent, and how long it can be."""

    quiet_min: int = 0
    rate: float = 0
    """Events a minute, lately."""
    pause_min: float = 0
    """Its usual pause, lately: the interval of a poll, less one."""
    longest: int = 0
    """In this hour."""
    records: list[float] = field(default_factory=lambda: [0] * 48)
    """The longest in each hour of a working day, and of a weekend day. A night ends at midnight."""
    days: list[int] = field(default_factory=lambda: [0] * 48)
    alerted: bool = False
    """In this hour."""
    faults: list[bool] = field(default_factory=lambda: [False] * 48)
    """Whether it was, the last time that each hour came."""

    def add(self, events: int, minute_of_day: int) -> None:
        if events:
            self.rate += 0.1 * (events / (self.quiet_min + 1) - self.rate)
            self.pause_min += 0.2 * (min(self.quiet_min, 30) - self.pause_min)
        self.quiet_min = 0 if events else self.quiet_min + 1
        self.longest = max(self.longest, min(self.quiet_min, minute_of_day + 30))

    @property
    def paused(self) -> bool:
        """Whether it has missed a poll."""
        return self.quiet_min >= max(self.pause_min + 2, _LEAST_FEED_MIN)

    def usual_min(self, hour: datetime) -> float:
        return self.records[_slot(hour)] if self.days[_slot(hour)] >= _WARM_DAYS else np.inf

    def score(self, hour: datetime, minute: int) -> float:
        today_min = min(self.quiet_min, hour.hour * 60 + minute + 30)
        too_long = today_min / (_OVER_GAP * self.usual_min(hour) + _LEAST_FEED_MIN)
        return min(too_long, self.quiet_min * self.rate / _LEAST_MISSED) * self.paused

    def end_hour(self, hour: datetime) -> None:
        """A silence that raised an alert is learned only if it comes again, and step by step."""
        slot, record = _slot(hour), self.records[_slot(hour)]
        most = (2 * record + _LEAST_FEED_MIN) * self.faults[slot] if self.alerted else self.longest
        self.records[slot] = max(record * _RECORD_KEPT, min(self.longest, most))
        self.faults[slot], self.alerted = self.alerted, False
        self.days[slot], self.longest = self.days[slot] + (self.rate > 0), 0


def _slot(hour: datetime) -> int:
    return hour.hour + 24 * (hour.weekday() >= 5)
