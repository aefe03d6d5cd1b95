"""Closing the closed windows again, from the events that are stored now."""

import threading
import time
from contextlib import closing
from dataclasses import dataclass

from mobstream.datadir import DataDir
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.replay import reopen, settle, windows_from
from mobstream.journal.config import in_force
from mobstream.journal.records import Journal
from mobstream.model.calendar import Calendar
from mobstream.model.events import concatenate
from mobstream.positioning.live import LivePositioning
from mobstream.positioning.queue import POSITION, PositionQueue
from mobstream.results.archive import Archive
from mobstream.results.store import WindowStore
from mobstream.settings.declarations import Settings


@dataclass
class Rebuild:
    """The intake of `mobstream rebuild`: it adds no event, and has every window closed again."""

    settings: Settings
    data: DataDir
    endless = leave_open = False
    incomplete = 0
    """Windows that stay as they are, because retention has taken some of their events."""

    def run(self, journal: Journal, ids: Ids, stop: threading.Event) -> None:
        """Reopen the windows, remove those of another calendar, and locate the scans again."""
        calendar = Calendar(self.settings.zone, self.settings.window_ms)
        store = WindowStore(self.data.windows)
        stored = {window: window.manifest["end"] for window in store.windows()}
        hold_ms = self.settings.hold_ms
        kept = [w for w, end in stored.items() if journal.has_expired(w.start - hold_ms, end)]
        self.incomplete = len(kept)
        other = [w for w, end in stored.items() if calendar.window_at(w.start) != (w.start, end)]
        start = 0
        if kept and other:
            # On a new calendar, go on from the first window that has all its events.
            first = calendar.window_at(stored[kept[-1]])
            while journal.has_expired(first.start - hold_ms, first.end):
                first = calendar.window_at(first.end)
            start = first.start
        to_close = windows_from(journal, self.settings, start)
        for window in other:
            if window.start >= start and window not in kept:
                store.remove(window)
        reopen(journal, *to_close, rebuilding=True)
        last_end = journal.last_end() or 0
        nothing_open = last_end <= max(stored.values(), default=0)
        settle(journal, calendar.window_at(last_end).end if other and nothing_open else 0)
        with closing(Archive(self.data)) as archive:
            locate_scans_again(archive, journal.last_seq(), stop=stop)


def locate_scans_again(
    archive: Archive, seq: int, day: int | None = None, stop: threading.Event | None = None
) -> None:
    """Locate the scans up to `seq` with the radio map of then, which may be newer than they are.

    With a UTC `day`, only its positions are stored.
    """
    positioning, journal = LivePositioning(), archive.journal
    for record in in_force(journal, seq):
        positioning.apply(record)
    # A negative part is this call's own, so that its rows come after the earlier ones.
    part = -time.time_ns()
    for record in journal.of_kind("scan"):
        if record.seq > seq or (stop and stop.is_set()):
            return
        if found := positioning.apply(record, part):
            rows = concatenate([found.out_of_order.rows, found.rows], POSITION)
            again = found._replace(rows=rows, publish=False, memories={})
            archive.of(PositionQueue).add([again if day is None else again.of_day(day)])
