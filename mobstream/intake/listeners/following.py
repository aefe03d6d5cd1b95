"""Files that are still being written, and standard input."""

import glob
import logging
import os
import select
import sys
import threading
import zlib
from pathlib import Path

import msgspec

from mobstream.files import GZIP_MAGIC
from mobstream.intake.channels import Channel
from mobstream.intake.feeds.feed import HEAD_BYTES
from mobstream.intake.funnel import Funnel
from mobstream.intake.messages import Delivery
from mobstream.journal import now_ms
from mobstream.notices import Notices

log = logging.getLogger(__name__)

_POLL_S = 0.25
_PIECE_BYTES = 1 << 21
_CHECKED_BYTES = 512
_JUST_NOW_MS = 5000

Bookmarks = dict[int, tuple[int, int]]
"""By inode: how far a file is read, and a checksum of its start. Paths may name hosts."""


def follow_files(
    channel: Channel, funnel: Funnel, stop: threading.Event, *, from_end: bool
) -> None:
    """The bookmarks are committed with the events, so a restart neither skips nor repeats."""
    stored = funnel.journal.bookmark(channel.name)
    marks: Bookmarks = msgspec.json.decode(stored, type=Bookmarks) if stored else {}
    if from_end:
        marks = {
            s.st_ino: (s.st_size, _checksum(_head(p), s.st_size)) for p, s in _files(channel, marks)
        }
    log.info("following %s for %s", ", ".join(channel.follow), channel.name)
    say, unchanged = Notices(log), set[tuple[int, int, int]]()
    while not stop.is_set():
        files = _files(channel, marks)
        if not files:
            say(f"no file matches the follow of {channel.name} yet")
        else:
            marks = {s.st_ino: marks[s.st_ino] for _, s in files if s.st_ino in marks}
        looked_at, unchanged = unchanged, set()
        with funnel.catching_up():
            for path, status in files:
                version = (status.st_ino, status.st_size, status.st_mtime_ns)
                try:
                    while version not in looked_at and not stop.is_set():
                        if not _read_piece(channel, funnel, path, status, marks):
                            break
                except OSError as error:
                    say(f"cannot read a file of {channel.name}: {error.strerror}")
                else:
                    unchanged.add(version)
        stop.wait(_POLL_S)


def _files(channel: Channel, marks: Bookmarks) -> list[tuple[Path, os.stat_result]]:
    """Oldest first: those that match, and those beside them that did until they were rotated."""
    paths = {Path(p) for pattern in channel.follow for p in glob.glob(pattern)}  # noqa: PTH207
    for folder in {path.parent for path in (*paths, *map(Path, channel.follow))}:
        if marks and folder.is_dir() and os.access(folder, os.R_OK):
            with os.scandir(folder) as entries:
                paths |= {Path(entry.path) for entry in entries if entry.inode() in marks}
    found = {}
    for path in sorted(paths):
        try:
            if path.is_file():
                status = path.stat()
                found[status.st_ino] = (path, status)
        except OSError:
            continue
    return sorted(found.values(), key=lambda file: file[1].st_mtime_ns)


def _matches(channel: Channel, path: Path) -> bool:
    return any(path.match(pattern) for pattern in channel.follow)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def _checksum(head: bytes, offset: int) -> int:
    return zlib.crc32(head[: min(offset, _CHECKED_BYTES)])


def _read_piece(
    channel: Channel, funnel: Funnel, path: Path, status: os.stat_result, marks: Bookmarks
) -> bool:
    """Commit the next whole records. False if there are none."""
    with path.open("rb") as file:
        now, head = os.fstat(file.fileno()), file.read(HEAD_BYTES)
        if now.st_ino != status.st_ino or head.startswith(GZIP_MAGIC):
            return False
        offset, checksum = marks.get(now.st_ino, (0, 0))
        if offset > now.st_size or checksum != _checksum(head, offset):
            # It was truncated, or its inode now belongs to another file.
            offset = 0
            marks.pop(now.st_ino, None)
            if not _matches(channel, path):
                return False
        file.seek(offset)
        piece = _whole_records(file.read(_PIECE_BYTES), channel.feed.record_end(head))
    if not piece:
        return False
    marks[now.st_ino] = (offset + len(piece), _checksum(head, offset + len(piece)))
    changed_ms = now.st_mtime_ns // 1_000_000
    backlog = now_ms() - changed_ms > _JUST_NOW_MS or len(piece) > _PIECE_BYTES // 2
    payload = (channel.feed.preamble(head) if offset else b"") + piece
    delivery = Delivery(payload, file=path, changed_ms=changed_ms if backlog else None)
    funnel.submit(channel, [delivery], (channel.name, msgspec.json.encode(marks)))
    return True


def _whole_records(data: bytes, record_end: bytes) -> bytes:
    """Up to the last record's end; or all of a full piece that has none, to get past it."""
    before, end, _ = data.rpartition(record_end)
    return before + end if end or len(data) < _PIECE_BYTES else data


def follow_stdin(channel: Channel, funnel: Funnel, stop: threading.Event) -> None:
    log.info("following stdin for %s", channel.name)
    waiting, head, ended = b"", b"", False
    while not ended and not stop.is_set():
        if not select.select([sys.stdin], [], [], _POLL_S)[0]:
            continue
        data = os.read(sys.stdin.fileno(), _PIECE_BYTES)
        waiting, ended = waiting + data, not data
        record_end = channel.feed.record_end(head + waiting[:HEAD_BYTES])
        if piece := waiting if ended else _whole_records(waiting, record_end):
            funnel.submit(channel, [Delivery(channel.feed.preamble(head) + piece)])
            waiting, head = waiting[len(piece) :], (head + piece)[:HEAD_BYTES]
