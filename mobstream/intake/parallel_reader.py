"""Reading files into a sorter; large ones in several processes, as decoding holds Python's lock.

Only our own format is shared out: other feeds remember sessions from one record to the next.
"""

import io
import os
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from mobstream.errors import UserError
from mobstream.files import GZIP_ERRORS, GZIP_MAGIC, inflate, open_raw
from mobstream.intake.dates import YEAR_LAST, Dates, Undecided
from mobstream.intake.feed_config import FeedConfig
from mobstream.intake.feeds.feed import NotEvents, Origin, head_of
from mobstream.intake.feeds.native import Native
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.records import MAX_RECORD_BYTES, is_json
from mobstream.intake.sorter import Sorter
from mobstream.journal.records import now_ms
from mobstream.model.events import KINDS, count_events
from mobstream.processes import CORES, ChildDied, ChildProcess, keep_freed_memory

STDIN = Path("-")
# Set by hand, so that each further process has enough work to repay its start.
LEAST_SHARE_BYTES = 64 << 20
_MOST_READERS = 8
_FREED_MIB = 64  # A few batches' arrays.
_GZIP_RATIO = 10  # A guess at how much a gzipped file inflates.


class Stretch(NamedTuple):
    """A file's bytes from `start` up to, and excluding, `stop`. None means the whole file."""

    path: Path
    start: int = 0
    stop: int | None = None


@dataclass
class Tally:
    """How a replay is going. Other threads read it."""

    bytes_read: int = 0
    """By this process, which is one of `readers` with equal shares."""
    readers: int = 1
    events: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(KINDS, 0)))
    rejects: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    """Files that could not be read to the end."""
    windows: set[int] | None = None
    """The starts of the windows that it touches, known once everything is journalled."""


def read(
    stretch: Stretch,
    config: FeedConfig,
    ids: Ids,
    sorter: Sorter,
    tally: Tally,
    stop: threading.Event,
) -> None:
    """Add a stretch's events to `sorter`. Rejects and unreadable files are noted in `tally`.

    A file whose dates cannot be read safely adds nothing.
    """
    keep_freed_memory(_FREED_MIB)
    path, roll_back = stretch.path, sorter.checkpoint()
    before = tally.bytes_read, tally.events.copy(), tally.rejects.copy()
    dates: Dates | None = Dates(config.day_first, whole_file=True)
    fault = None
    while dates:
        try:
            _read_once(stretch, config, ids, dates, sorter, tally, stop)
        except NotEvents as error:
            fault = f"is {error}"
        except GZIP_ERRORS as error:
            fault = f"is a damaged gzip file, read up to the damage: {error}"
        try:
            if not (dates := dates.second_reading()):
                break
            if not _regular(path):
                raise Undecided("shows too late how to read its dates, and cannot be read twice")
        except Undecided as error:
            dates, fault = None, f"{error}; none of it is used"
            if "day/month" in fault or not _regular(path):
                fault += f". Add --set feeds.{config.name}.date_order=day-first, or month-first"
        roll_back()
        tally.bytes_read = before[0]
        tally.events, tally.rejects = before[1].copy(), before[2].copy()
    if fault or (tally.events, tally.rejects) == before[1:]:
        tally.faults.append(f"{path} {fault or 'holds no events'}")


def _read_once(
    stretch: Stretch,
    config: FeedConfig,
    ids: Ids,
    dates: Dates,
    sorter: Sorter,
    tally: Tally,
    stop: threading.Event,
) -> None:
    path, before = stretch.path, tally.bytes_read - stretch.start
    with _opened(stretch) as raw:
        changed_ms = now_ms() if path == STDIN else int(path.stat().st_mtime * 1000)
        origin = Origin(changed_ms, live=False, file=path)
        for records in config.feed.read(inflate(raw), origin, tally.rejects):
            if stop.is_set():
                return
            events = config.validator(ids, now_ms()).decode(records, tally.rejects, dates)
            sorter.add(events)
            tally.events.update({kind: count_events(kind, rows) for kind, rows in events.items()})
            if not raw.closed and raw.seekable():
                tally.bytes_read = before + raw.tell()


class _UpTo(io.FileIO):
    stop: int

    def readinto(self, buffer: Any) -> int:
        return super().readinto(memoryview(buffer)[: self.stop - self.tell()])


@contextmanager
def _opened(stretch: Stretch) -> Iterator[io.BufferedReader]:
    if stretch.path == STDIN:
        yield cast(io.BufferedReader, sys.stdin.buffer)
    elif stretch.stop is None:
        with open_raw(stretch.path) as whole:
            yield whole
    else:
        with _UpTo(stretch.path) as file:
            file.stop = stretch.stop
            file.seek(stretch.start)
            yield io.BufferedReader(file)


def shares(paths: list[Path], config: FeedConfig, ids: Ids) -> list[list[Stretch]]:
    """The input in order, cut into about equal shares. Only lines of JSON are cut within a file."""
    whole = [[Stretch(path) for path in paths]]
    # What an excluded AP reported also bears on the events that follow it.
    if type(config.feed) is not Native or ids.places or not all(map(_regular, paths)):
        return whole
    sizes = [path.stat().st_size * (_GZIP_RATIO if path.suffix == ".gz" else 1) for path in paths]
    if (count := min(CORES, _MOST_READERS, sum(sizes) // LEAST_SHARE_BYTES)) < 2:
        return whole
    found: list[list[Stretch]] = [[] for _ in range(count)]
    before, each = 0, sum(sizes) // count + 1
    for path, size in zip(paths, sizes, strict=True):
        cuts = _cuts(path, range(each - before % each, size, each))
        for start, stop in zip([0, *cuts], [*cuts, size], strict=True):
            stretch = Stretch(path, start, stop) if cuts else Stretch(path)
            found[(before + (start + stop) // 2) // each].append(stretch)
        before += size
    return list(filter(None, found))


def _regular(path: Path) -> bool:
    return path != STDIN and path.is_file() and not path.is_relative_to("/dev")


def _cuts(path: Path, wanted: range) -> list[int]:
    """Where the first object that begins a line is, from each wanted offset on."""
    cuts = set()
    with open_raw(path) as file:
        head = head_of(file)
        # The order of day and month is decided for the whole file.
        alike = is_json(head) and not YEAR_LAST.search(head.decode(errors="replace"))
        for offset in wanted if alike and not head.startswith(GZIP_MAGIC) else ():
            file.seek(offset)
            if (found := file.read(MAX_RECORD_BYTES).find(b"\n{")) >= 0:
                cuts.add(offset + found + 1)
    return sorted(cuts)


class ShareReader:
    """Another process, which sorts its share into a file that both have open."""

    def __init__(
        self, share: list[Stretch], config: FeedConfig, ids: Ids, scratch: Path, stack: ExitStack
    ) -> None:
        spill = stack.enter_context(tempfile.TemporaryFile(dir=scratch)).fileno()  # noqa: SIM115
        work = (share, replace(config, secret=None), ids, spill)
        self._child = ChildProcess(f"{__name__}:_Share", *work, files=[spill])
        stack.callback(self._child.close)
        self._child.ask("read")

    def finish(self, ids: Ids, sorter: Sorter, tally: Tally, stop: threading.Event) -> None:
        """Wait for it, and add what it has read."""
        while not self._child.has_answered(within_s=0.2):
            if stop.is_set():
                return
        try:
            found = self._child.answer()
        except ChildDied as how:
            raise UserError(
                f"a process that was reading the files {how}; nothing is stored"
            ) from None
        if isinstance(found, Exception):
            raise found
        names, runs, theirs = found
        ids.learn(names)
        sorter.extend(runs)
        tally.events.update(theirs.events)
        tally.rejects.update(theirs.rejects)
        tally.faults += theirs.faults


class _Share(NamedTuple):
    stretches: list[Stretch]
    config: FeedConfig
    ids: Ids
    spill: int

    def read(self) -> object:
        try:
            with os.fdopen(self.spill, "wb") as spill:
                sorter, tally = Sorter(spill, held_bytes=0), Tally()
                for stretch in self.stretches:
                    read(stretch, self.config, self.ids, sorter, tally, threading.Event())
                return self.ids.names(), sorter.runs(), tally
        except (OSError, UserError) as error:
            return error
