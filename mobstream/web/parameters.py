"""What the parameters of `/api/<table>` mean."""

import difflib
import re
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa

from mobstream.errors import UserError
from mobstream.model.calendar import Window
from mobstream.model.events import SECOND_MS
from mobstream.results.query import EVERYTHING, RowFilter, span_of
from mobstream.results.tables import SCHEMAS, TEXT, device_columns
from mobstream.settings import parsers
from mobstream.web.requests import ReadRequest, need_devices
from mobstream.web.view import View

DEFAULT_ROWS, MOST_ROWS = 1000, 10_000
_NUMBERED = ("group", "cluster", "rank")
_LATEST_MS = 2**45
_SECONDS_BELOW = 10**11
_GENERAL = {
    "site": "Which site, where the port serves several.",
    "limit": f"Rows in a page: {DEFAULT_ROWS:,} unless given, and {MOST_ROWS:,} at most.",
    "cursor": "Where to go on. Follow `next` rather than making one.",
    "format": "`json` or `csv`.",
}
_OF_TIME = {
    "since": "From this instant: ISO 8601, in the site's zone unless it has an offset; or epoch"
    " seconds or milliseconds.",
    "until": "Up to, and not including, this instant.",
    "window": "A local date, an instant within a window, or `latest`.",
}


class Cursor(NamedTuple):
    at: int = 0
    number: int = 0
    skip: int = 0
    """Rows of that piece that were already given."""


class Query(NamedTuple):
    sieve: RowFilter
    limit: int
    cursor: Cursor
    form: str


def parameters_of(table: str) -> dict[str, str]:
    """Those that a table takes, with their descriptions."""
    found = {} if table == "rejects" else dict(_OF_TIME)
    found |= dict.fromkeys(columns_of(table), "Rows with this value. Repeat it for any of several.")
    if device_columns(table):
        found["device"] = "Rows that name this device in any column, by its id or its pseudonym."
    return found | _GENERAL


def columns_of(table: str) -> list[str]:
    """Those that can be filtered on. Counts are not among them, since some are withheld."""
    return [
        field.name
        for field in SCHEMAS[table]
        if field.name != "device" and (field.type in (TEXT, pa.bool_()) or field.name in _NUMBERED)
    ]


def query_of(table: str, question: ReadRequest, view: View) -> Query:
    given, known, columns = defaultdict(list), parameters_of(table), columns_of(table)
    for name, value in question.parameters:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {near[0]}?" if near else f"it takes {', '.join(known)}"
            raise UserError(f"{table} has no parameter {name!r}; {hint}")
        if name in given and name not in columns:
            raise UserError(f"{name} can be given only once")
        given[name].append(value)
    one = {name: values[0] for name, values in given.items()}
    if "device" in one:
        need_devices(question.access, "the parameter device")
    try:
        name = "limit"
        limit = parsers.up_to(MOST_ROWS)(one.get(name, DEFAULT_ROWS))
        name = "format"
        form = parsers.one_of("json", "csv")(one.get(name, "json"))
        among = []
        for name in filter(given.__contains__, columns):
            among.append((name, tuple(_value(table, name, text) for text in given[name])))
    except ValueError as expected:
        raise UserError(f"{name} must be {expected}") from None
    device = view.device(one["device"]) if "device" in one else None
    sieve = RowFilter(table, _span(one, view), device, tuple(among))
    return Query(sieve, limit, _cursor(one.get("cursor"), table), form)


def instant_of(text: str, zone: str, name: str) -> int:
    """
    >>> [instant_of(t, "UTC", "since") for t in ("1736121600", "2025-01-06T01:00 01:00")]
    [1736121600000, 1736121600000]
    """
    try:
        if re.fullmatch(r"\d{1,15}(\.\d+)?", text):
            ts = float(text) * (SECOND_MS if float(text) < _SECONDS_BELOW else 1)
        else:
            moment = datetime.fromisoformat(_with_its_plus(text))
            ts = moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)).timestamp() * SECOND_MS
    except (ValueError, OverflowError):
        ts = -1
    if not 0 <= ts < _LATEST_MS:
        raise UserError(f"{name} must be a time such as 2026-10-05T09:30, or epoch seconds")
    return round(ts)


def window_of(text: str, view: View) -> Window:
    if text != "latest":
        return span_of(_with_its_plus(text), view.calendar, "window")
    windows = view.archive.store.windows()
    return view.calendar.window_at(windows[-1].start) if windows else Window(0, 0)


def _with_its_plus(text: str) -> str:
    """In an address, an offset's unescaped plus arrives as a space."""
    return re.sub(r"(?<=\d\d:\d\d)([\d.]*) (\d\d:?\d\d)$", r"\1+\2", text)


def _span(given: dict[str, str], view: View) -> Window:
    start, end = (
        instant_of(given[name], view.calendar.zone, name) if name in given else default
        for name, default in zip(("since", "until"), EVERYTHING, strict=True)
    )
    if start >= end:
        raise UserError("since must come before until")
    window = window_of(given["window"], view) if "window" in given else EVERYTHING
    start, end = max(start, window.start), min(end, window.end)
    return Window(start, end) if start < end else Window(0, 0)


def _value(table: str, column: str, text: str) -> object:
    kind = SCHEMAS[table].field(column).type
    if kind == TEXT:
        return text
    return parsers.flag(text) if kind == pa.bool_() else parsers.up_to(2**53, least=0)(text)


def _cursor(text: str | None, table: str) -> Cursor:
    if text is None:
        return Cursor()
    if re.fullmatch(r"(\d{1,15}\.){2}\d{1,15}", text):
        cursor = Cursor(*map(int, text.split(".")))
        if cursor.at < _LATEST_MS:
            return cursor
    raise UserError(f"that is no cursor of {table}; take it from `next`")
