"""Where all live inputs meet: one at a time, their deliveries become commits to the journal."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from mobstream.errors import RepeatedWarnings
from mobstream.intake.feed_config import NATIVE, FeedConfig
from mobstream.intake.messages import Delivery, decode_messages
from mobstream.intake.pseudonyms import Ids
from mobstream.journal.host_clock import HostClock
from mobstream.journal.records import FOR_EVER, Commit, Journal
from mobstream.model.calendar import Calendar
from mobstream.model.events import MINUTE_MS, SECOND_MS, Array, Events, ends
from mobstream.model.reasons import is_reject
from mobstream.settings.declarations import Settings

log = logging.getLogger(__name__)


# The clock moves once a beat. These numbers are set by hand.
_BEAT_MS = SECOND_MS
_CATCHING_UP = 2
"""A sender that is behind and gains less than this on real time has a wrong clock."""
_QUANTILES = np.arange(0.02, 1, 0.08)
"""Each follows the senders at one place in time, so that none can hide or stand for another."""
_LINGER_BEATS = 3
"""A backlog that has been coming for a while may pause for this long."""
_MOST_ENDS = 1 << 20  # Event times held between beats. Past that, every second one is dropped.


@dataclass
class EventTimeClock:
    """Tells event time from a live stream. It never jumps to the wall clock.

    Once a second, the clock moves to the newest event time of the second before. It is held back
    while a sender is catching up, and it runs on by itself while nothing newer arrives, so that a
    quiet night closes the day.
    """

    calendar: Calendar
    grace_ms: int
    horizon: int
    """The latest instant known to have come: an event's start, its stated end, or a tick."""
    reached: int = 0
    """The latest clock that was ever written."""
    _newest: int = 0
    _newest_before: int = 0
    _ends: list[Array] = field(default_factory=list)
    _quantiles: Array | None = None
    _held_at: int = 0
    _beats_held: int = 0
    _elapsed_ms: float = 0
    _idle_ms: float = 0
    _written: int = 0

    def observe(self, events: Events, now_ms: int) -> None:
        """Note the times of events that have just arrived. None counts as later than `now_ms`."""
        for rows in events.values():
            over = ends(rows)
            self._newest = max(self._newest, min(int(rows["ts"].max()), now_ms))
            # Holding the clock is no help to the events that it has passed.
            self._ends.append(over[over >= self.reached - self.grace_ms])
            # An end that was clipped to the present says nothing about time.
            horizon = max(self._newest, int(over.max(initial=0, where=over < now_ms)))
            if horizon > self.horizon:
                self.horizon, self._idle_ms = horizon, 0
        if sum(map(len, self._ends)) > _MOST_ENDS:  # Time is standing still, with no beats.
            self._ends = [np.concatenate(self._ends)[::2].copy()]

    def advance(self, elapsed_ms: float, now_ms: int) -> int | None:
        """The clock to write, if it closes a window or has passed into another minute."""
        self._elapsed_ms += elapsed_ms
        if self._elapsed_ms < _BEAT_MS or not self.horizon:
            return None
        clock = min(self._beat(self._elapsed_ms), now_ms)
        self._elapsed_ms = 0
        if not clock:
            return None
        last = self._written or clock - MINUTE_MS
        closes_at = self.calendar.window_at(last - self.grace_ms).end + self.grace_ms
        if clock < min(closes_at, -(-last // MINUTE_MS) * MINUTE_MS + 1):
            return None
        self._written, self.reached = clock, max(self.reached, clock)
        return clock

    def _beat(self, elapsed_ms: float) -> int:
        settled, self._newest_before = self._newest_before, self._newest
        if backlog_at := self._backlog(elapsed_ms):
            self._held_at = backlog_at
            self._beats_held = min(self._beats_held + 1, _LINGER_BEATS + 1)
        else:
            self._beats_held = max(self._beats_held - 1, 0)
        if self._beats_held:
            return min(settled, self._held_at)
        if settled < self._newest:
            return settled
        # Ends count only once the stream pauses, since a trace may be in order of starts.
        self._idle_ms += elapsed_ms
        return self.horizon + round(self._idle_ms)

    def _backlog(self, elapsed_ms: float) -> int:
        """How far the hindmost sender that is catching up has come in this beat, or 0."""
        over, self._ends = np.concatenate([np.empty(0, np.int64), *self._ends]), []
        before, self._quantiles = self._quantiles, None
        if not len(over):
            return 0
        now = self._quantiles = np.quantile(over, _QUANTILES, method="lower")
        behind = now < self._newest - self.grace_ms
        if before is not None:
            # A sender's share may change, so it is looked for among all the earlier quantiles.
            gained = now[:, None] - before
            behind &= ~((gained >= 0) & (gained <= _CATCHING_UP * elapsed_ms)).any(axis=1)
        return int(now[behind].min()) if behind.any() else 0


class JournalWriter:
    """The one writer of live events. With `quiet`, it logs no warning about rejects."""

    def __init__(self, journal: Journal, ids: Ids, settings: Settings, *, quiet: bool) -> None:
        self.journal, self._ids, self._hold_ms = journal, ids, settings.hold_ms
        calendar = Calendar(settings.zone, settings.window_ms)
        self.clock = HostClock(journal)
        reached = journal.clock_at(FOR_EVER)
        self._event_time = EventTimeClock(calendar, settings.grace_ms, journal.horizon(), reached)
        self._lock = threading.Lock()
        self._behind: set[object] = set()
        self._warn = (lambda _warning: None) if quiet else RepeatedWarnings(log)

    def submit(
        self,
        config: FeedConfig,
        deliveries: list[Delivery],
        bookmark: tuple[str, bytes] | None = None,
    ) -> None:
        """Returns once the events and the bookmark are on disk. It waits out a full disk."""
        with self._lock:
            now = self.clock.now()
            validator = replace(config.validator(self._ids, now), margin_ms=self.clock.margin_ms)
            commit = decode_messages(deliveries, config.feed, validator, self._hold_ms)
            self.clock.observe(commit.events, now)
            self._event_time.observe(commit.events, now + validator.margin_ms)
            commit.horizon = self._event_time.horizon
            commit.feed, commit.bookmark = config.name, bookmark
            self.journal.commit(self._ids.named(commit))
            self._ids.trim()
        which = "" if config.name == NATIVE else f" from {config.name}"
        for reason in filter(is_reject, +commit.rejects):
            self._warn(f"rejected{which}: {reason}; `mobstream export rejects` has the counts")

    @contextmanager
    def catching_up(self) -> Iterator[None]:
        """Time stands still meanwhile, since older events may yet be read."""
        self._behind.add(source := object())
        try:
            yield
        finally:
            self._behind.discard(source)

    def tick(self, elapsed_ms: float) -> None:
        """Let `elapsed_ms` of real time pass, and journal the event time if it has moved enough."""
        with self._lock:
            now = self.clock.earliest()
            clock = None if self._behind else self._event_time.advance(elapsed_ms, now)
            if clock is not None:
                self.journal.commit(Commit(clock=clock))
