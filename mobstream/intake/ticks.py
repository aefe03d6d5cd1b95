"""Telling event time from a live stream. It never jumps to the wall clock.

Once a second, the clock moves to the newest event time of the second before. It is held back
while a sender is catching up, and it runs on by itself while nothing newer arrives, so that a
quiet night closes the day.
"""

from dataclasses import dataclass

from mobstream.events import MINUTE_MS, SECOND_MS, Events, ends
from mobstream.windows import Calendar

_BEAT_MS = SECOND_MS
_CATCHING_UP = 2
"""A sender that is behind and gains less than this on real time has a wrong clock."""


@dataclass
class Ticks:
    calendar: Calendar
    grace_ms: int
    horizon: int
    """The latest instant known to have come: an event's start, its stated end, or a tick."""
    _newest: int = 0
    _newest_before: int = 0
    _oldest: int | None = None
    _behind_at: int | None = None
    _elapsed_ms: float = 0
    _idle_ms: float = 0
    _written: int = 0

    def heard(self, events: Events, now_ms: int) -> None:
        for rows in events.values():
            over = ends(rows)
            self._newest = max(self._newest, min(int(rows["ts"].max()), now_ms))
            self._oldest = min(int(over.min()), self._oldest or now_ms)
            # An end that was clipped to the present says nothing about time.
            horizon = max(self._newest, int(over.max(initial=0, where=over < now_ms)))
            if horizon > self.horizon:
                self.horizon, self._idle_ms = horizon, 0

    def passed(self, elapsed_ms: float, now_ms: int) -> int | None:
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
        self._written = clock
        return clock

    def _beat(self, elapsed_ms: float) -> int:
        oldest, self._oldest = self._oldest, None
        settled, self._newest_before = self._newest_before, self._newest
        behind = oldest is not None and oldest < self._newest - self.grace_ms
        was_at, self._behind_at = self._behind_at, oldest if behind else None
        if behind and oldest and (was_at is None or oldest - was_at > _CATCHING_UP * elapsed_ms):
            return min(settled, oldest)
        if settled < self._newest:
            return settled
        # Ends count only once the stream pauses, since a trace may be in order of starts.
        self._idle_ms += elapsed_ms
        return self.horizon + round(self._idle_ms)
