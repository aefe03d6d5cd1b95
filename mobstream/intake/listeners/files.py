"""Following standard input, and logs: the files being written, and those already rotated."""

import bz2
import glob
import gzip
import io
import logging
import lzma
import os
import re
import select
import sys
import threading
import zlib
from collections.abc import Container
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from mobstream.errors import RepeatedWarnings
from mobstream.files import GZIP_ERRORS
from mobstream.intake.feed_config import FeedConfig
from mobstream.intake.feeds.feed import HEAD_BYTES
from mobstream.intake.messages import Delivery
from mobstream.intake.writer import JournalWriter
from mobstream.journal.records import FOR_EVER, now_ms

DAMAGE = (*GZIP_ERRORS, lzma.LZMAError)
"""What reading a compressed file raises if it is damaged, or still being written."""
_COMPRESSED = re.compile(rb"(\x1f\x8b)|(BZh[1-9]1AY&SY)|(\xfd7zXZ\x00)")
_COMPRESSED_NAME = re.compile(r"\.(gz|bz2|xz)$")
# logrotate's count or `dateext`, which its `extension` option puts before the file's own ending.
_ROTATED_NAME = re.compile(r"(\.\d{1,4}|\.old|[-._]\d{4}-?\d\d-?\d\d[-_T\d]*)(?=(\.[a-z]+)?$)")
log = logging.getLogger(__name__)
# The numbers below are set by hand.
_POLL_S = 0.25
_PIECE_BYTES = 1 << 21  # The most that is read for one commit.
_JUST_NOW_MS = 5000  # A file that was last written longer ago is a backlog, and not live.
_SPARE_MARKS = 64  # Of files that are gone, beside one for each file that is there.
_OWN_BYTES = 512  # A shorter start may be no more than a header, which every rotation has.
_MTIME_SLACK_MS = 2000  # The coarsest step of a file system's times.


class LogFile(NamedTuple):
    """A file that a feed follows, or a rotation of one, as it was when it was listed."""

    path: Path
    status: os.stat_result
    rotated_from: Path | None
    """The followed path that its name is made from. None if it is itself followed, or renamed."""
    followed: bool
    """Whether it matches a pattern, and is not named as compressed."""


def log_files(patterns: tuple[str, ...], known: Container[int]) -> list[LogFile]:
    """The files that match, and beside them their rotations and the `known` inodes.

    Rotations come first, and otherwise the oldest.
    """
    matching = {Path(p) for pattern in patterns for p in glob.glob(pattern)}  # noqa: PTH207
    paths = set(matching)
    for pattern in patterns:
        for folder in glob.glob(str(Path(pattern).parent)):  # noqa: PTH207
            with suppress(OSError), os.scandir(folder) as entries:
                paths |= {
                    Path(entry.path)
                    for entry in entries
                    if entry.inode() in known or _rotated_from(entry.path, patterns)
                }
    found: dict[int, LogFile] = {}
    for path in sorted(paths):
        with suppress(OSError):
            if path.is_file():
                status = path.stat()
                followed = path in matching and not _COMPRESSED_NAME.search(path.name)
                origin = None if followed else _rotated_from(str(path), patterns)
                if followed or status.st_ino not in found:
                    found[status.st_ino] = LogFile(path, status, origin, followed)
    return sorted(found.values(), key=lambda file: (file.followed, file.status.st_mtime_ns))


@lru_cache(1 << 14)
def _rotated_from(name: str, patterns: tuple[str, ...]) -> Path | None:
    path = Path(name)
    plain = _COMPRESSED_NAME.sub("", path.name)
    cuts = [plain[: cut.start()] + plain[cut.end() :] for cut in _ROTATED_NAME.finditer(plain)]
    for earlier in (plain, *cuts):
        if earlier and earlier != path.name and any(map((path.parent / earlier).match, patterns)):
            return path.parent / earlier
    return None


def content_of(raw: io.BufferedReader) -> io.BufferedIOBase:
    """The file itself, or what it holds if it is compressed with gzip, bzip2 or xz."""
    if not (magic := _COMPRESSED.match(raw.peek(10))):
        return raw
    return (
        gzip.GzipFile(fileobj=raw)
        if magic[1]
        else (bz2.BZ2File if magic[2] else lzma.LZMAFile)(raw)
    )


class Mark(NamedTuple):
    """How far a file's content is read, and how to know that content under any name."""

    offset: int
    checksum: int
    checked_bytes: int = 512
    """The checksum is of so many bytes at the start, or of all that were read if they are fewer."""
    compressed_bytes: int = 0
    """The size of a compressed file that is read to its end, and need not be inflated again."""

    @classmethod
    def at(cls, offset: int, head: bytes) -> "Mark":
        checked = min(offset, len(head))
        return cls(offset, zlib.crc32(head[:checked]), checked)

    def fits(self, head: bytes) -> bool:
        return self.checksum == zlib.crc32(head[: min(self.offset, self.checked_bytes)])


class EarlierRotations(NamedTuple):
    """The rotations that were there before the feed was followed, and are never read."""

    follow: int
    """A checksum of the patterns. Neither they nor any path is stored, as they may name hosts."""
    until_ms: int
    heads: set[int]
    """A checksum of each one's start, since compressing it may give it a new time."""


def follow_files(
    config: FeedConfig, writer: JournalWriter, stop: threading.Event, *, from_end: bool
) -> None:
    """Read a feed's files until `stop` is set; with `from_end`, only what is written from now on.

    The bookmarks are committed with the events, so a restart neither skips nor repeats.
    """
    follower = _LogFollower(config, writer, stop, from_end=from_end)
    log.info("following %s for %s", ", ".join(config.follow), config.name)
    warn, unchanged = RepeatedWarnings(log), set[tuple[int, int, int]]()
    while not stop.is_set():
        files = follower.look()
        if not any(file.followed for file in files):
            warn(f"no file matches the follow of {config.name} yet")
        looked_at, unchanged = unchanged, set()
        with writer.catching_up():
            for file in files:
                version = (file.status.st_ino, file.status.st_size, file.status.st_mtime_ns)
                try:
                    if version not in looked_at and not follower.read(file):
                        break  # It was rotated just now, and must be found before any newer one.
                except DAMAGE:
                    if now_ms() - file.status.st_mtime_ns // 1_000_000 > _JUST_NOW_MS:
                        warn(f"a compressed file of {config.name} is damaged; its rest is left out")
                except OSError as error:
                    warn(f"cannot read a file of {config.name}: {error.strerror or error}")
                    continue
                unchanged.add(version)
        stop.wait(_POLL_S)


class _LogFollower:
    def __init__(
        self, config: FeedConfig, writer: JournalWriter, stop: threading.Event, *, from_end: bool
    ) -> None:
        self._config, self._writer, self._stop = config, writer, stop
        stored = writer.journal.bookmark(config.name) or b"{}"
        self._marks = msgspec.json.decode(stored, type=dict[int, Mark])
        """By inode. Those of content that has left its inode are under -1, -2 and so on."""
        files = log_files(config.follow, self._marks)
        if from_end:
            self._marks = {
                file.status.st_ino: Mark.at(file.status.st_size, _head(file))
                for file in files
                if file.followed
            }
        self._history = self._recall_history(files)

    def look(self) -> list[LogFile]:
        """The files that there are now, in the order in which to read them."""
        if files := log_files(self._config.follow, self._marks):
            for inode in self._marks.keys() - {file.status.st_ino for file in files}:
                if inode >= 0:
                    self._retire(inode)
            retired = sorted(key for key in self._marks if key < 0)
            for key in retired[len(files) + _SPARE_MARKS :]:
                del self._marks[key]
        return files

    def read(self, file: LogFile) -> bool:
        """Commit the whole records that are new. False if the file has moved meanwhile."""
        inode, size = file.status.st_ino, file.status.st_size
        try:
            raw = file.path.open("rb")
        except FileNotFoundError:
            return False
        with raw:
            if os.fstat(raw.fileno()).st_ino != inode:
                return False
            content = content_of(raw)
            head, compressed = content.read(HEAD_BYTES), content is not raw
            if not file.followed and zlib.crc32(head) in self._history.heads:
                return True
            mark = self._marks.get(inode)
            if mark and (
                not mark.fits(head) or (file.followed and not compressed and mark.offset > size)
            ):
                self._retire(inode)  # It was truncated, or its inode now belongs to another file.
                mark = None
            if not (mark := mark or self._first_mark(file, head, compressed)):
                return True
            if mark.offset:
                self._marks[inode] = mark
            if compressed and mark.compressed_bytes == size:
                return True
            content.seek(mark.offset)
            offset, waiting = mark.offset, b""
            while not self._stop.is_set():
                waiting, damage = _filled(content, waiting)
                if not compressed and os.pread(raw.fileno(), len(head), 0) != head:
                    return False
                ended = compressed and len(waiting) < _PIECE_BYTES and not damage
                piece = (
                    waiting
                    if ended
                    else _whole_records(waiting, self._config.feed.record_end(head))
                )
                if piece or ended:
                    self._marks[inode] = Mark.at(offset + len(piece), head)._replace(
                        compressed_bytes=size * ended
                    )
                    self._submit(file, os.fstat(raw.fileno()), head if offset else b"", piece)
                if damage:
                    raise damage
                if ended or not piece:
                    break
                offset, waiting = offset + len(piece), waiting[len(piece) :]
                if (
                    len(head) < HEAD_BYTES
                ):  # It may have grown, and the mark should know more of it.
                    head = os.pread(raw.fileno(), HEAD_BYTES, 0)
        return True

    def _first_mark(self, file: LogFile, head: bytes, compressed: bool) -> Mark | None:
        """Where to start in a file that its inode says nothing of. None to leave it alone."""
        if file.followed and not compressed:
            return Mark.at(0, head)
        if not (head and file.rotated_from):
            return None
        if known := [mark for mark in self._marks.values() if mark.fits(head)]:
            return max(known, key=lambda mark: mark.offset)
        is_new = file.status.st_mtime_ns // 1_000_000 >= self._history.until_ms
        return Mark.at(0, head) if is_new else None

    def _retire(self, inode: int) -> None:
        """Keep its mark, since the content may turn up in a copy or in a compressed file."""
        self._marks[min(0, *self._marks) - 1] = self._marks[inode]
        del self._marks[inode]

    def _submit(self, file: LogFile, status: os.stat_result, head: bytes, piece: bytes) -> None:
        config, changed_ms = self._config, status.st_mtime_ns // 1_000_000
        backlog = now_ms() - changed_ms > _JUST_NOW_MS or len(piece) > _PIECE_BYTES // 2
        delivery = Delivery(
            (config.feed.preamble(head) if head else b"") + piece,
            file=file.rotated_from or file.path,
            changed_ms=changed_ms if backlog else None,
        )
        bookmark = (config.name, msgspec.json.encode(self._marks))
        self._writer.submit(config, [delivery] if piece else [], bookmark)

    def _recall_history(self, files: list[LogFile]) -> EarlierRotations:
        """As stored; or, the first time that these patterns are followed, as the files give it."""
        config, journal = self._config, self._writer.journal
        name, follow = f"{config.name}.history", zlib.crc32(msgspec.json.encode(config.follow))
        stored = journal.bookmark(name)
        if (
            stored
            and (history := msgspec.json.decode(stored, type=EarlierRotations)).follow == follow
        ):
            return history
        began_ms = FOR_EVER
        if not stored and journal.bookmark(config.name):
            # It was followed before any history was kept, at least until its last event came.
            arrivals = [row.arrived for row in journal.feeds() if row.feed == config.name]
            began_ms = max(arrivals, default=began_ms)
        heads, until_ms = set(), min(began_ms, now_ms())
        for file in files:
            changed_ms = file.status.st_mtime_ns // 1_000_000
            if file.followed:
                until_ms = min(until_ms, changed_ms)
            elif changed_ms <= began_ms:
                head, marks = _head(file), self._marks.values()
                if not any(mark.offset >= _OWN_BYTES and mark.fits(head) for mark in marks):
                    heads.add(zlib.crc32(head))
        history = EarlierRotations(follow, until_ms - _MTIME_SLACK_MS, heads)
        self._writer.submit(config, [], (name, msgspec.json.encode(history)))
        return history


def _head(file: LogFile) -> bytes:
    """The start of its content, or nothing if that cannot be read."""
    with suppress(OSError, *DAMAGE), file.path.open("rb") as raw:
        return content_of(raw).read(HEAD_BYTES)
    return b""


def _filled(content: io.BufferedIOBase, waiting: bytes) -> tuple[bytes, Exception | None]:
    """`waiting` with what follows it, up to a full piece; and the damage that ended it, if any."""
    piece = bytearray(waiting)
    try:
        while len(piece) < _PIECE_BYTES and (more := content.read1(_PIECE_BYTES - len(piece))):
            piece += more
    except DAMAGE as damage:
        return bytes(piece), damage
    return bytes(piece), None


def _whole_records(data: bytes, record_end: bytes) -> bytes:
    """Up to the last record's end; or all of a full piece that has none, to get past it."""
    before, end, _ = data.rpartition(record_end)
    return before + end if end or len(data) < _PIECE_BYTES else data


def follow_stdin(config: FeedConfig, writer: JournalWriter, stop: threading.Event) -> None:
    """Commit whole records from standard input until it ends or `stop` is set."""
    log.info("following stdin for %s", config.name)
    waiting, head, ended = b"", b"", False
    while not ended and not stop.is_set():
        if not select.select([sys.stdin], [], [], _POLL_S)[0]:
            continue
        data = os.read(sys.stdin.fileno(), _PIECE_BYTES)
        waiting, ended = waiting + data, not data
        record_end = config.feed.record_end(head + waiting[:HEAD_BYTES])
        if piece := waiting if ended else _whole_records(waiting, record_end):
            writer.submit(config, [Delivery(config.feed.preamble(head) + piece)])
            waiting, head = waiting[len(piece) :], (head + piece)[:HEAD_BYTES]
