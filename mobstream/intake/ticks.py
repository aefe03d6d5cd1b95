"""Moving event time on while nothing arrives, so that a quiet night closes the day."""

from dataclasses import dataclass

from mobstream.events import MINUTE_MS, SECOND_MS
from mobstream.windows import Calendar

_QUIET_AFTER_MS = SECOND_MS


@dataclass
class Ticks:
    """Event time is the newest event's time plus the time spent connected and idle since.

    It never jumps to the wall clock, so a backlog or last year's trace is not made late.
    """

    calendar: Calendar
    grace_ms: int
    newest: int | None
    _idle_ms: float = 0
    _quiet_ms: float = 0
    _written: int = 0

    def heard(self, clock: int | None) -> None:
        """Messages arrived, whose newest event is at `clock`."""
        self._quiet_ms = 0
        if clock is not None and (self.newest is None or clock > self.newest):
            self.newest, self._idle_ms, self._written = clock, 0, clock

    def idled(self, elapsed_ms: float, now_ms: int) -> int | None:
        """The clock to write, if it closes a window or none was written for a minute."""
        was_quiet = self._quiet_ms >= _QUIET_AFTER_MS
        self._quiet_ms += elapsed_ms
        if self.newest is None or self._quiet_ms < _QUIET_AFTER_MS:
            return None
        self._idle_ms += elapsed_ms if was_quiet else self._quiet_ms
        clock = min(self.newest + round(self._idle_ms), now_ms)
        written = max(self._written, self.newest)
        closes_at = self.calendar.window_at(written - self.grace_ms).end + self.grace_ms
        if clock < min(closes_at, written + MINUTE_MS):
            return None
        self._written = clock
        return clock
