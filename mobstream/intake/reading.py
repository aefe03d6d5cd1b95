"""Reading files, or stretches of them, into a sorter."""

import io
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, cast

from mobstream.events import KINDS, count_events
from mobstream.files import GZIP_ERRORS, inflate, open_raw
from mobstream.intake.channels import Channel
from mobstream.intake.feeds.feed import NotEvents, Origin
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.sorter import Sorter
from mobstream.journal import now_ms

STDIN = Path("-")


class Stretch(NamedTuple):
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
    channel: Channel,
    ids: Ids,
    sorter: Sorter,
    tally: Tally,
    stop: threading.Event,
) -> None:
    path, before = stretch.path, tally.bytes_read - stretch.start
    found = tally.events.total() + tally.rejects.total()
    try:
        with _opened(stretch) as raw:
            changed_ms = now_ms() if path == STDIN else int(path.stat().st_mtime * 1000)
            origin = Origin(changed_ms, live=False, file=path)
            for records in channel.feed.read(inflate(raw), origin, tally.rejects):
                if stop.is_set():
                    return
                events = channel.decoder(ids, now_ms()).decode(records, tally.rejects)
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
