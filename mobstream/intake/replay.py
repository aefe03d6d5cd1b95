"""Files as a source: all sorted together by time, then journalled as if they were live."""

import json
import sys
import tempfile
import threading
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from typing import cast

from mobstream.config import Settings
from mobstream.events import KINDS, count_events
from mobstream.files import GZIP_ERRORS, inflate, open_raw
from mobstream.intake.channels import Channel
from mobstream.intake.feeds.feed import NotEvents, Origin
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.sorter import Sorter
from mobstream.journal import FOR_EVER, Commit, Journal, now_ms
from mobstream.windows import Calendar, Window

STDIN = Path("-")


@dataclass
class Tally:
    """How a replay is going. Other threads read it."""

    bytes_read: int = 0
    events: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(KINDS, 0)))
    rejects: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    """Files that could not be read to the end."""
    windows: set[int] | None = None
    """The starts of the windows that it touches, known once everything is journalled."""


@dataclass
class Replay:
    paths: list[Path]
    channel: Channel
    settings: Settings
    scratch: Path
    leave_open: bool = False
    tally: Tally = field(default_factory=Tally)
    endless = False

    def run(self, journal: Journal, ids: Ids, stop: threading.Event) -> None:
        with tempfile.TemporaryFile(dir=self.scratch) as spill:
            sorter = Sorter(spill)
            # A feed may remember sessions, so the order must not depend on the command line.
            for path in sorted(self.paths):
                self._read(path, ids, sorter, stop)
            if not stop.is_set():
                journal.commit(
                    ids.named(Commit(rejects=self.tally.rejects, feed=self.channel.name))
                )
                self._journal(sorter, journal, ids, stop)

    def _read(self, path: Path, ids: Ids, sorter: Sorter, stop: threading.Event) -> None:
        tally, before = self.tally, self.tally.bytes_read
        found = tally.events.total() + tally.rejects.total()
        try:
            with _opened(path) as raw:
                changed_ms = now_ms() if path == STDIN else int(path.stat().st_mtime * 1000)
                origin = Origin(changed_ms, live=False, file=path)
                for records in self.channel.feed.read(inflate(raw), origin, tally.rejects):
                    if stop.is_set():
                        return
                    events = self.channel.decoder(ids, now_ms()).decode(records, tally.rejects)
                    sorter.add(events)
                    tally.events.update({k: count_events(k, rows) for k, rows in events.items()})
                    if not raw.closed and raw.seekable():
                        tally.bytes_read = before + raw.tell()
        except NotEvents as error:
            tally.faults.append(f"{path} is {error}")
        except GZIP_ERRORS as error:
            tally.faults.append(f"{path} is a damaged gzip file, read up to the damage: {error}")
        else:
            if found == tally.events.total() + tally.rejects.total():
                tally.faults.append(f"{path} holds no events")

    def _journal(self, sorter: Sorter, journal: Journal, ids: Ids, stop: threading.Event) -> None:
        calendar = Calendar(self.settings.zone, self.settings.window_ms)
        reopened: set[Window] | None = None
        windows: set[Window] = set()
        for events in sorter.in_order():
            if stop.is_set():
                return
            if reopened is None:
                earliest = min(int(rows["ts"][0]) for rows in events.values())
                reopened = reopen(journal, *windows_from(journal, self.settings, earliest))
            windows.update(window for rows in events.values() for window in calendar.touched(rows))
            newest = max(int(rows["ts"][-1]) for rows in events.values())
            journal.commit(ids.named(Commit(events, min(newest, now_ms()), feed=self.channel.name)))
        if reopened is not None:
            settle(journal, 0 if self.leave_open else max(windows).end)
            self.tally.windows = {window.start for window in windows | reopened}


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


def reopen(journal: Journal, start: int, windows: set[Window]) -> set[Window]:
    """Open again all windows from `start`, since each depends on those before it."""
    journal.note("rewind", json.dumps({"start": start, "windows": sorted(windows)}).encode())
    return windows


def settle(journal: Journal, until: int = 0) -> None:
    """Close the windows that were reopened, and any others that end by `until`."""
    journal.note("settle", json.dumps({"until": until}).encode())


def _opened(path: Path) -> AbstractContextManager[BufferedReader]:
    return nullcontext(cast(BufferedReader, sys.stdin.buffer)) if path == STDIN else open_raw(path)
