"""Files as a source: all sorted together by time, then journalled as if they were live."""

import json
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mobstream.intake.feed_config import FeedConfig
from mobstream.intake.parallel_reader import ShareReader, Tally, read, shares
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.sorter import Sorter
from mobstream.journal.records import FOR_EVER, Commit, Journal
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import DAY_MS, Events, count_events
from mobstream.processes import give_back_memory
from mobstream.settings.declarations import Settings

_STRAY_AFTER_MS = 14 * DAY_MS  # Events further ahead of the rest may be misdated. Set by hand.


@dataclass
class Replay:
    """The intake of `mobstream replay`. The sort spills into the folder `scratch`."""

    paths: list[Path]
    config: FeedConfig
    settings: Settings
    scratch: Path
    leave_open: bool = False
    before_storing: Callable[[], None] | None = None
    """Called once the files are read, if they gave any event."""
    tally: Tally = field(default_factory=Tally)
    endless = False

    def run(self, journal: Journal, ids: Ids, stop: threading.Event) -> None:
        """Read and sort every file, and then commit the events in order of time."""
        with self.sorted(ids, stop) as sorter:
            if not stop.is_set():
                if self.before_storing and self.tally.events.total():
                    self.before_storing()
                journal.commit(ids.named(Commit(rejects=self.tally.rejects, feed=self.config.name)))
                give_back_memory(0)  # That of the threads which read, before windows close.
                self._journal(sorter, journal, ids, stop)

    @contextmanager
    def sorted(self, ids: Ids, stop: threading.Event) -> Iterator[Sorter]:
        """The events of every file, which can be read for as long as this is entered."""
        with tempfile.TemporaryFile(dir=self.scratch) as spill, ExitStack() as stack:
            # A feed may remember sessions, so the order must not depend on the command line.
            mine, *others = shares(sorted(self.paths), self.config, ids)
            readers = [
                ShareReader(share, self.config, ids, self.scratch, stack) for share in others
            ]
            sorter, self.tally.readers = Sorter(spill), 1 + len(readers)
            for stretch in mine:
                read(stretch, self.config, ids, sorter, self.tally, stop)
            for reader in readers:
                reader.finish(ids, sorter, self.tally, stop)
            yield sorter

    def _journal(self, sorter: Sorter, journal: Journal, ids: Ids, stop: threading.Event) -> None:
        calendar = Calendar(self.settings.zone, self.settings.window_ms)
        reopened: set[Window] | None = None
        windows: set[Window] = set()
        strays = _Strays(journal.horizon())
        for events in sorter.in_order():
            if stop.is_set():
                return
            if reopened is None:
                earliest = min(int(rows["ts"][0]) for rows in events.values())
                reopened = reopen(journal, *windows_from(journal, self.settings, earliest))
            windows.update(window for rows in events.values() for window in calendar.touched(rows))
            newest = min(max(int(rows["ts"][-1]) for rows in events.values()), journal.now())
            clock = None if self.leave_open and strays.are(events, newest) else newest
            journal.commit(ids.named(Commit(events, clock, feed=self.config.name)))
        if reopened is not None:
            settle(journal, 0 if self.leave_open else max(windows).end)
            self.tally.windows = {window.start for window in windows | reopened}


class _Strays:
    """Tells the few lines of a backfill that are dated far ahead from the end of a long gap."""

    def __init__(self, reached: int) -> None:
        self._reached, self._days = reached, set[int]()
        self._before = self._beyond = 0

    def are(self, events: Events, newest: int) -> bool:
        """For each day's events in turn. What follows a gap must outnumber an average day's."""
        count = sum(count_events(kind, rows) for kind, rows in events.items())
        if self._reached and newest > self._reached + _STRAY_AFTER_MS:
            self._beyond += count
            if self._beyond <= max(self._before / max(len(self._days), 1), 1):
                return True
        self._reached, self._beyond = max(self._reached, newest), 0
        self._before += count
        self._days.add(newest // DAY_MS)
        return False


def windows_from(journal: Journal, settings: Settings, ts: int) -> tuple[int, set[Window]]:
    """The start of the window at `ts`, and the windows from there on that have events."""
    calendar = Calendar(settings.zone, settings.window_ms)
    start = calendar.window_at(ts).start
    windows = {
        window
        for kind, rows in journal.batches(
            start - max(settings.reach_ms.values()), FOR_EVER, FOR_EVER
        )
        for window in calendar.touched(rows, settings.reach_ms[kind])
        if window.start >= start
    }
    return start, windows


def reopen(
    journal: Journal, start: int, windows: set[Window], *, rebuilding: bool = False
) -> set[Window]:
    """Open again all windows from `start`, since each depends on those before it."""
    rewind = {"start": start, "windows": sorted(windows), "rebuilding": rebuilding}
    journal.note("rewind", json.dumps(rewind).encode())
    return windows


def last_rebuild(journal: Journal) -> int:
    """Its position in the journal, or 0. In format 1, only a rebuild went back to the year 1970."""
    for record in journal.history("rewind"):
        rewind = json.loads(record.body)
        if rewind.get("rebuilding", rewind["start"] <= 0):
            return record.seq
    return 0


def settle(journal: Journal, until: int = 0) -> None:
    """Close the windows that were reopened, and others that end by `until` and have ended."""
    until = min(until, journal.now())
    journal.note("settle", json.dumps({"until": until}).encode())
