"""Opening users' files, and writing ours so that a crash leaves the old one or the new one."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from mobstream.errors import UserError

GZIP_MAGIC = b"\x1f\x8b"
GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)


def inflate(raw: io.BufferedReader) -> io.BufferedReader:
    """The stream itself, or its content if it is gzipped."""
    gzipped = raw.peek(2).startswith(GZIP_MAGIC)
    return cast(io.BufferedReader, gzip.GzipFile(fileobj=raw)) if gzipped else raw


def as_text(stream: IO[bytes]) -> io.TextIOWrapper:
    """Read as UTF-8. A bad byte becomes U+FFFD, which costs only the name that it is in."""
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace", newline="")


def open_raw(path: Path) -> io.BufferedReader:
    try:
        return path.open("rb")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


@contextmanager
def open_input(path: Path) -> Iterator[io.BufferedReader]:
    """Open a plain or gzipped file. Failing to open or inflate it is a `UserError`."""
    with open_raw(path) as raw:
        try:
            yield inflate(raw)
        except GZIP_ERRORS as error:
            raise UserError(f"{path} is a damaged gzip file: {error}") from None


def sync(path: Path) -> None:
    """Flush a file or a folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft path to write, and then move it over `path` durably."""
    draft = path.with_name(f".{path.name}.draft")
    yield draft
    sync(draft)
    draft.replace(path)
    sync(path.parent)
