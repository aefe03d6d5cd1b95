"""Reading users' files as people save them, and writing ours so that a crash cannot tear them.

Delimited text may have any usual separator, title rows, empty rows and loosely spelt headers.
"""

import csv
import gzip
import io
import itertools
import math
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple, cast

from mobstream.errors import UserError

GZIP_MAGIC = b"\x1f\x8b"
GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)
MAX_TITLE_LINES = 30  # A header must be among so many first lines. Set by hand.
_SEPARATORS = ",;\t|"
_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "–", "—", "\\n"}
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+(e[+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def inflate(raw: io.BufferedReader) -> io.BufferedReader:
    """The stream itself, or its content if it is gzipped."""
    gzipped = raw.peek(2).startswith(GZIP_MAGIC)
    return cast(io.BufferedReader, gzip.GzipFile(fileobj=raw)) if gzipped else raw


def as_text(stream: IO[bytes]) -> io.TextIOWrapper:
    """Read as UTF-8. A bad byte becomes U+FFFD, which costs only the name that it is in."""
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace", newline="")


def open_raw(path: Path) -> io.BufferedReader:
    """Open a file without inflating it. Failing to is a `UserError`."""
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


def read_secret(path: str | Path, *, keep_spaces: bool = False) -> str:
    """The token or password in a UTF-8 file, without a byte order mark or the line's end.

    Spaces at its ends go too, unless `keep_spaces`. Raises `OSError` if the file cannot be read,
    and `UserError` if it is not text.
    """
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} must hold its secret as ASCII or UTF-8 text") from None
    return text.rstrip("\r\n") if keep_spaces else text.strip()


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


def column_name(text: str) -> str:
    """One spelling for a header cell or a JSON key.

    >>> column_name(" Duration (s) ")
    'duration_s'
    """
    return "_".join(re.findall(r"[^\W_]+", text.casefold()))


def parse_number(value: object, decimal_comma: bool = False) -> float:
    """A finite number from a cell or a JSON value, or NaN for a blank.

    `1,234` is a fraction only with `decimal_comma`. Otherwise it is ambiguous, and a `ValueError`.

    >>> parse_number("-72"), parse_number("52,1002"), parse_number("n/a")
    (-72.0, 52.1002, nan)
    """
    if value is None:
        return math.nan
    if isinstance(value, str):
        value = value.strip().lower().replace("−", "-")
        if value in _BLANKS:
            return math.nan
        if "," in value and _DECIMAL_COMMA.fullmatch(value):
            if _THOUSANDS.fullmatch(value) and not decimal_comma:
                raise ValueError("has a comma that may mark thousands or decimals")
            value = value.replace(",", ".")
    elif isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("is not a number")
    try:
        number = float(value)
    except (ValueError, OverflowError):
        raise ValueError("is not a number") from None
    if math.isinf(number):
        raise ValueError("is not a number")
    return number


class Sheet(NamedTuple):
    """A table being read. `rows` leaves out empty rows; a row may be shorter than `header`."""

    header: list[str]
    """The header cells as written, trimmed."""
    columns: list[str]
    """The same, as `column_name` spells them."""
    rows: Iterator[list[str]]
    decimal_comma: bool
    """Semicolons separate the cells where the comma is the decimal mark."""


@dataclass(frozen=True)
class Layout:
    """What a header line says about the lines under it."""

    header: list[str]
    separator: str

    @cached_property
    def columns(self) -> list[str]:
        return [column_name(cell) for cell in self.header]

    def sheet(self, lines: Iterable[str]) -> Sheet:
        """Read the `lines` that follow the header."""
        rows = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        filled = (row for row in rows if "".join(row).strip())
        return Sheet(self.header, self.columns, filled, self.separator == ";")


def read_layout(line: str, is_header: Callable[[set[str]], bool]) -> Layout | None:
    """None unless some separator cuts the line into column names that satisfy `is_header`."""
    for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
        if is_header(set(map(column_name, line.split(separator)))):
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            return Layout([cell.strip() for cell in header], separator)
    return None


def find_layout(lines: Iterator[str], layout_of: Callable[[str], Layout | None]) -> Layout | None:
    """Take lines up to and including the first that has a layout, if one of the first 30 does."""
    for line in itertools.islice(lines, MAX_TITLE_LINES):
        if len(line) > csv.field_size_limit() * 8:
            break
        if layout := layout_of(line):
            return layout
    return None


def read_sheet(lines: Iterable[str], is_header: Callable[[set[str]], bool]) -> Sheet | None:
    """Find the first line whose column names satisfy `is_header`, and read on from there.

    Returns None if none of the first 30 lines does. Reading `rows` may raise `csv.Error`.
    """
    lines = iter(lines)
    layout = find_layout(lines, lambda line: read_layout(line, is_header))
    return layout.sheet(lines) if layout else None
