"""Deciding when each window closes, from the journal's records alone."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mobstream.journal.records import Record
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import DAY_MS, KINDS, count_events, select


class Close(NamedTuple):
    """Close a window with the events that the journal holds up to position `seq`."""

    start: int
    end: int
    seq: int
    publish: bool
    provisional: bool = False
    """Only score the span, which trails an hour in a window that is still open."""


class Late(NamedTuple):
    """The events of journal record `seq` that reach into windows which have closed."""

    events: int
    windows: tuple[Window, ...]
    seq: int
    publish: bool


@dataclass
class Watermark:
    """The fields are snapshotted as they are, so they are part of the data format."""

    zone: str = "UTC"
    window_ms: int = DAY_MS
    grace_ms: int = 0
    reach_ms: dict[str, int] = field(default_factory=dict)
    publish: bool = False
    provisional_ms: int = 0
    unscored_hour: int = 0
    last_hour: int = 0
    closed_until: int = 0
    reopened_until: int = 0
    """How far windows had closed before a rewind."""
    waiting: set[tuple[int, int]] = field(default_factory=set)
    """Open windows that have events. A gap has none, so it makes no window."""

    def apply(self, record: Record) -> Iterator[Close | Late]:
        """Move on past a record, and yield the closes and late events that follow from it."""
        if record.kind in KINDS:
            yield from self._take_events(record)
        elif record.kind == "settings":
            settings = json.loads(record.body)
            calendar = Calendar(settings["timezone"] or "UTC", settings["window_ms"])
            if calendar != self._calendar:
                self.waiting.clear()  # A rewind follows, with the windows of the new calendar.
            self.zone, self.window_ms = calendar.zone, calendar.length_ms
            self.grace_ms, self.publish = settings["grace_ms"], settings["publish"]
            self.reach_ms = settings["reach_ms"]
            self.provisional_ms = settings["provisional_ms"]
        elif record.kind == "rewind":
            rewind = json.loads(record.body)
            self.reopened_until = max(self.reopened_until, self.closed_until)
            self.closed_until = min(self.closed_until, rewind["start"])
            self.waiting.update((start, end) for start, end in rewind["windows"])
        elif record.kind == "settle":
            until = max(json.loads(record.body)["until"], self.reopened_until)
            yield from self._close(until, record.seq)
            reached = self.reopened_until and self._calendar.window_at(self.reopened_until).start
            self.closed_until, self.reopened_until = max(self.closed_until, reached), 0
            yield from self._score(record.seq)
        if record.clock is not None:
            reached = self._calendar.window_at(record.clock - self.grace_ms).start
            yield from self._close(reached, record.seq)
            self.closed_until = max(self.closed_until, reached)
            if self.provisional_ms:
                hours = Calendar(self.zone, self.provisional_ms)
                if (hour := hours.window_at(record.clock - self.grace_ms).start) > self.last_hour:
                    self.unscored_hour = self.last_hour = hour
            # With nobody listening, as in a replay, only the last hour is worth scoring.
            if self.publish:
                yield from self._score(record.seq)

    @property
    def _calendar(self) -> Calendar:
        return Calendar(self.zone, self.window_ms)

    def _take_events(self, record: Record) -> Iterator[Late]:
        rows = record.rows
        touched = list(self._calendar.touched(rows, self.reach_ms.get(record.kind, 0)))
        self.waiting.update((start, end) for start, end in touched if end > self.closed_until)
        if closed := tuple(window for window in touched if window.end <= self.closed_until):
            late = select(rows, rows["ts"] < self.closed_until)
            yield Late(count_events(record.kind, late), closed, record.seq, self.publish)

    def _score(self, seq: int) -> Iterator[Close]:
        hour, self.unscored_hour = self.unscored_hour, 0
        if (
            hour
            and (window := self._calendar.window_at(hour)) in self.waiting
            and hour > window.start
        ):
            yield Close(hour - self.window_ms, hour, seq, self.publish, provisional=True)

    def _close(self, until: int, seq: int) -> Iterator[Close]:
        for start, end in sorted(window for window in self.waiting if window[1] <= until):
            self.waiting.remove((start, end))
            self.closed_until = max(self.closed_until, end)
            yield Close(start, end, seq, self.publish)
