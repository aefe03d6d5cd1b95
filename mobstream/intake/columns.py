"""Checked columns from a batch of records, with no Python code run per record on clean input.

A `Shape` is one of our own events as it is usually written, which decodes twice as fast as a
free-form object. Text with anything else in it, such as another key or a number in quotes, is read
as plain records. The same checks apply to both.
"""

import itertools
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from math import nan
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec
import numpy as np

from mobstream.files import parse_number
from mobstream.intake.records import Record, json_records
from mobstream.model.events import Array

_Name: TypeAlias = str | int
_Number: TypeAlias = float | None
_MAX_CHARACTERS = 500_000 * 64  # The most that one `Codes` caches. Set by hand, to bound memory.
_NOT_TEXT = object()
# Spelt out, since Python then reads the attribute twice as fast as `attrgetter` does.
_COMMON: dict[str, Callable[[Sequence[Any]], list[Any]]] = {
    "ts": lambda records: [record.ts for record in records],
    "device": lambda records: [record.device for record in records],
    "ap": lambda records: [record.ap for record in records],
    "event": lambda records: [record.event for record in records],
    "rssi": lambda records: [record.rssi for record in records],
    "duration_s": lambda records: [record.duration_s for record in records],
    "timeout_s": lambda records: [record.timeout_s for record in records],
    "account": lambda records: [record.account for record in records],
    "timed_out": lambda records: [record.timed_out for record in records],
    "idle_s": lambda records: [record.idle_s for record in records],
}


class Shape(msgspec.Struct, tag_field="type", tag=str.lower, forbid_unknown_fields=True, gc=False):
    """An event in our own format. Each `type` has a subclass; see docs/reference/events.md."""

    ts: float | str


class BareAssoc(Shape, tag="assoc"):
    """An `Assoc` with none of the fields that only some networks give, which then cost nothing."""

    device: _Name
    ap: _Name
    event: Literal["join", "leave", "seen", "concurrent"] = "seen"
    rssi: _Number = nan
    duration_s: _Number = nan
    timeout_s: _Number = nan


class Assoc(BareAssoc, tag="assoc"):
    """An association event, with `rssi` in dBm."""

    account: _Name | None = None
    ssid: _Name | None = None
    timed_out: bool | None = None
    idle_s: _Number = nan


class Scan(Shape):
    """A scan: dBm by radio, and a `heading` in degrees."""

    device: _Name
    rssi: dict[str, float]
    heading: _Number = nan


class Gps(Shape):
    """A fix, in degrees or in metres on the site's plan."""

    device: _Name
    lat: _Number = nan
    lon: _Number = nan
    x: _Number = nan
    y: _Number = nan
    accuracy_m: _Number = nan


class Contact(Shape):
    """Two devices that were near each other."""

    device: _Name
    peer: _Name
    duration_s: float


class Spectrum(Shape):
    """A capture of evenly spaced frequency bins."""

    ap: _Name
    start_mhz: float
    step_mhz: float
    dbm: list[float]


Event: TypeAlias = Assoc | Scan | Gps | Contact | Spectrum
SHAPES: dict[str, type[Shape]] = {
    str(shape.__struct_config__.tag): shape for shape in (Assoc, Scan, Gps, Contact, Spectrum)
}
_Bare: TypeAlias = BareAssoc | Scan | Gps | Contact | Spectrum
_LINES = msgspec.json.Decoder(_Bare).decode_lines, msgspec.json.Decoder(Event).decode_lines
_ARRAY = msgspec.json.Decoder(list[_Bare]).decode, msgspec.json.Decoder(list[Event]).decode


def shaped_records(text: bytes, rejects: Counter[str]) -> Sequence[Shape | Record]:
    """Decode JSON as `Shape`s, or as plain records if any part of it fits no shape."""
    for decode in _ARRAY if text[:1] == b"[" else _LINES:
        try:
            shapes: Sequence[Shape] = decode(text)
        except (ValueError, RecursionError):
            continue
        return shapes
    return json_records(text, rejects)


class NotNow(ValueError):
    """Refuses a value that may be accepted another time."""


class Codes:
    """Remembers what `convert` makes of each value: a code from 0, or a reason for refusing it.

    Reason `i` has the code `-1 - i`. Text of over `longest` characters is converted every time.
    """

    def __init__(self, convert: Callable[[object], int], longest: int = 64) -> None:
        self._convert, self._longest = convert, longest
        self._known: dict[object, int] = {}
        self.reasons: list[str] = []

    def clear(self) -> None:
        self._known.clear()

    def __getitem__(self, value: object) -> int:
        # Only text is remembered, because 1 and true are one key to a dict.
        value = (
            str(value)
            if type(value) is int
            else _NOT_TEXT
            if isinstance(value, list | dict)
            else value
        )
        if (code := self._known.get(value)) is not None:
            return code
        try:
            code = self._convert(value)
        except ValueError as error:
            if str(error) not in self.reasons:
                self.reasons.append(str(error))
            code = -1 - self.reasons.index(str(error))
            if isinstance(error, NotNow):
                return code
        if value is None or (type(value) is str and len(value) <= self._longest):
            if len(self._known) * self._longest >= _MAX_CHARACTERS:
                self.clear()
            self._known[value] = code
        return code

    def of(self, values: Sequence[object]) -> Array:
        """The code of each value, which is negative if the value is refused."""
        try:
            codes = list(map(self._known.get, values))
        except TypeError:
            codes = [None] * len(values)
        try:
            packed = struct.pack(f"{len(codes)}q", *codes)
        except struct.error:
            if set(map(type, values)) == {int}:
                return self.of(list(map(str, values)))
            pairs = zip(values, codes, strict=True)
            return np.array([self[v] if code is None else code for v, code in pairs], np.int64)
        return np.frombuffer(packed, np.int64)


def numbers(values: "Sequence[Any] | Array | Words") -> tuple[Array, dict[int, str]]:
    """Floats, NaN for a blank or a fault, and what is wrong at each faulty position.

    >>> numbers([1, "2.5", None, "x"])
    (array([1. , 2.5, nan, nan]), {3: 'is not a number'})
    """
    if isinstance(values, np.ndarray):
        return values, {}
    if isinstance(values, Words):
        return values.by_row(*numbers(values.words))
    if set(map(type, values)) <= {int, float, str, type(None)}:
        try:
            floats = np.array(
                [None if v == "" else v for v in values] if "" in values else values, float
            )
        except (ValueError, OverflowError):
            pass
        else:
            if not np.isinf(floats).any():
                return floats, {}
    floats, faults = np.full(len(values), np.nan), {}
    for index, value in enumerate(values):
        try:
            floats[index] = parse_number(value)
        except ValueError as error:
            faults[index] = str(error)
    return floats, faults


class Columns:
    """Records that are read a column at a time. Each is rejected for its first fault only."""

    def __init__(self, records: Sequence[Any], keys: set[str], rejects: Counter[str]) -> None:
        self.records, self.keys, self.rejects = records, keys, rejects
        self.ok = np.ones(len(records), bool)

    def subset(self, mask: Array) -> "Columns":
        """The records where `mask` is true. Their rejects go to the same counter."""
        records = self.records if mask.all() else list(itertools.compress(self.records, mask.data))
        return Columns(records, self.keys, self.rejects)

    def values(self, key: str) -> list[Any]:
        """Each record's value for `key`, or None where it has none."""
        if key not in self.keys:
            return [None] * len(self.records)
        return list(map(dict.get, self.records, itertools.repeat(key)))

    def has(self, key: str) -> Array:
        """Mark the records that have `key`, even if its value is None."""
        return np.array([key in record for record in self.records])

    def numeric(self, key: str) -> "list[Any] | Array | Words":
        """As `values`, or as floats if they are known to be nothing else, or as words."""
        return self.values(key)

    def coded(self, key: str, codes: Codes) -> Array:
        """The code of each record's value for `key`, which is negative if it is refused."""
        return codes.of(self.values(key))

    def reject(self, mask: Array, reason: str) -> None:
        """Reject the records in `mask`, counting those that were not yet rejected."""
        if count := int(np.count_nonzero(mask & self.ok)):
            self.rejects[reason] += count
            self.ok &= ~mask

    def reject_faults(self, key: str, faults: dict[int, str]) -> None:
        """Reject the records whose indices are in `faults`, each for its own reason."""
        if not faults:
            return
        self.rejects.update(f"{key} {fault}" for index, fault in faults.items() if self.ok[index])
        self.ok[list(faults)] = False

    def codes(self, key: str, codes: Codes) -> Array:
        """The column as codes. A record whose value `codes` refuses is rejected."""
        column = self.coded(key, codes)
        if len(column) and column.min() < 0:
            for index, reason in enumerate(codes.reasons):
                self.reject(column == -1 - index, f"{key} {reason}")
        return column

    def numbers(self, key: str) -> Array:
        """NaN where the column is blank. A record with anything but a number is rejected."""
        if key not in self.keys:
            return np.full(len(self.records), np.nan)
        column, faults = numbers(self.numeric(key))
        self.reject_faults(key, faults)
        return column

    def rows(self, dtype: np.dtype[Any], **columns: Array) -> Array:
        """The records that have passed, as a record array."""
        rows = np.empty(np.count_nonzero(self.ok), dtype)
        for name, column in columns.items():
            rows[name] = column if len(rows) == len(column) else column[self.ok]
        return rows


class ShapedColumns(Columns):
    """Records of one `Shape`, whose types the JSON decoder has checked."""

    def __init__(self, records: Sequence[Any], rejects: Counter[str]) -> None:
        super().__init__(records, set(records[0].__struct_fields__), rejects)

    def values(self, key: str) -> list[Any]:
        if key not in self.keys:
            return super().values(key)
        quick = _COMMON.get(key)
        return quick(self.records) if quick else list(map(attrgetter(key), self.records))

    def numeric(self, key: str) -> list[Any] | Array:
        values = self.values(key)
        try:
            return np.frombuffer(struct.pack(f"{len(values)}d", *values))
        except struct.error:
            return values


class Words(NamedTuple):
    """A column whose row `i` is `words[index[i]]`. Other columns may share the words."""

    words: list[Any]
    index: Array  # type: ignore[assignment]

    def each(self, function: Callable[..., Any]) -> Array:
        """What `function` makes of each row. It is called once for each word."""
        return np.array(list(map(function, self.words))).take(self.index)

    def used(self) -> "Words":
        """The same column without the words that no row has."""
        used = np.zeros(len(self.words), bool)
        used[self.index] = True
        if used.all():
            return self
        return Words(
            list(itertools.compress(self.words, used.data)), (used.cumsum() - 1)[self.index]
        )

    def cells(self) -> list[Any]:
        """Each row's word."""
        return list(np.fromiter(self.words, object, len(self.words)).take(self.index).tolist())

    def by_row(self, values: Array, faults: dict[int, str]) -> tuple[Array, dict[int, str]]:
        """From the values and the faults of the words, those of the rows."""
        rows = np.flatnonzero(np.isin(self.index, list(faults))).tolist() if faults else []
        return values.take(self.index), {row: faults[self.index[row]] for row in rows}


class ColumnBatch(Sequence[Any]):
    """Records of one `kind` that a feed has read as columns. A missing number is NaN."""

    def __init__(self, kind: str, rows: int, columns: dict[str, Array | Words]) -> None:
        self.kind, self._rows, self.columns = kind, rows, columns

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[each] for each in range(self._rows)[row]]
        cells = {
            key: column.words[column.index[row]]
            if isinstance(column, Words)
            else column[row].item()
            for key, column in self.columns.items()
        }
        return {key: cell for key, cell in cells.items() if cell is not None and cell == cell}


class BatchColumns(Columns):
    """Those of a `ColumnBatch`. Each distinct word is looked up once."""

    def __init__(self, batch: ColumnBatch, rejects: Counter[str]) -> None:
        super().__init__(batch, set(batch.columns), rejects)
        self._columns = batch.columns

    def values(self, key: str) -> list[Any]:
        if isinstance(column := self._columns.get(key), Words):
            return column.cells()
        return super().values(key) if column is None else list(column.tolist())

    def has(self, key: str) -> Array:
        return np.full(len(self.ok), key in self.keys)

    def numeric(self, key: str) -> list[Any] | Array | Words:
        if (column := self._columns.get(key)) is None:
            return np.full(len(self.ok), nan)
        return column.used() if isinstance(column, Words) else column

    def coded(self, key: str, codes: Codes) -> Array:
        if (column := self._columns.get(key)) is None:
            return np.full(len(self.ok), codes[None])
        if not isinstance(column, Words):
            return super().coded(key, codes)
        used, code = np.zeros(len(column.words), bool), np.empty(len(column.words), np.int64)
        used[column.index] = True
        code[used] = codes.of(list(itertools.compress(column.words, used.data)))
        return code.take(column.index)
