"""The files of a followed log: those that are written to, and what rotation has made of them."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
from collections.abc import Container
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from mobstream.files import GZIP_ERRORS

DAMAGE = (*GZIP_ERRORS, lzma.LZMAError)
"""What reading a compressed file raises if it is damaged, or still being written."""
_COMPRESSED = re.compile(rb"(\x1f\x8b)|(BZh[1-9]1AY&SY)|(\xfd7zXZ\x00)")
_COMPRESSED_NAME = re.compile(r"\.(gz|bz2|xz)$")
# logrotate's count or `dateext`, which its `extension` option puts before the file's own ending.
_ROTATED_NAME = re.compile(r"(\.\d{1,4}|\.old|[-._]\d{4}-?\d\d-?\d\d[-_T\d]*)(?=(\.[a-z]+)?$)")


class LogFile(NamedTuple):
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
