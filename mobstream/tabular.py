"""Delimited text as people save it: any usual separator, title rows, empty rows, loose headers."""

import csv
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 30
_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+(e[+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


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


@dataclass(frozen=True)
class Sheet:
    """A table being read. `rows` leaves out empty rows; a row may be shorter than `header`."""

    header: list[str]
    """The header cells as written, trimmed."""
    rows: Iterator[list[str]]
    decimal_comma: bool
    """Semicolons separate the cells where the comma is the decimal mark."""

    @property
    def columns(self) -> list[str]:
        return [column_name(cell) for cell in self.header]


def read_sheet(lines: Iterable[str], is_header: Callable[[set[str]], bool]) -> Sheet | None:
    """Find the first line whose column names satisfy `is_header`, and read on from there.

    Returns None if none of the first 30 lines does. Reading `rows` may raise `csv.Error`.
    """
    lines = iter(lines)
    for line in itertools.islice(lines, _MAX_TITLE_LINES):
        if len(line) > csv.field_size_limit() * 8:
            break
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            header = [cell.strip().strip('"').strip() for cell in line.split(separator)]
            if is_header({column_name(cell) for cell in header}):
                header = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
                filled = (row for row in rows if "".join(row).strip())
                return Sheet([cell.strip() for cell in header], filled, separator == ";")
    return None
