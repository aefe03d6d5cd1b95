"""Reading some rows of any table, and as little else as will do."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.errors import UserError
from mobstream.journal.records import FOR_EVER
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import SECOND_MS, Array
from mobstream.results.archive import Archive
from mobstream.results.erasure import labels_of
from mobstream.results.parquet import BATCH_ROWS, LazyChunk
from mobstream.results.tables import SCHEMAS, device_columns

EVERYTHING = Window(0, FOR_EVER)
Values = tuple[tuple[str, tuple[object, ...]], ...]
"""Each of these columns must have one of its values."""


class Device(NamedTuple):
    """The device that a query asks about."""

    id: int | None
    """None where the pseudonym key is not at hand."""
    labels: tuple[str, ...]
    """How the tables may show it."""

    @classmethod
    def of(cls, archive: Archive, device: int) -> "Device":
        return cls(device, tuple(labels_of(archive, device)))


class RowFilter(NamedTuple):
    """Which rows of a table are wanted. A row must meet every condition."""

    table: str
    span: Window = EVERYTHING
    """Rows with a `ts` must lie in it. Stays and windows need only overlap it."""
    device: Device | None = None
    """Named in any column."""
    values: Values = ()
    any_of: tuple[Values, ...] = ()
    """If there are any, one of them must hold, as when a place may be in either of two columns."""

    def apply(self, chunk: LazyChunk) -> pa.Table:
        """The other columns are read only if some row passes."""
        devices = device_columns(self.table) if self.device else []
        tested = [*devices, *(name for each in (self.values, *self.any_of) for name, _ in each)]
        if not (first := list(dict.fromkeys(tested + ["ts"] * self._timed))):
            return self._overlapping(chunk.read(None))
        rows = chunk.read(first)
        if not (kept := self.passing(rows)).any():
            return SCHEMAS[self.table].empty_table()
        if others := [name for name in SCHEMAS[self.table].names if name not in rows.column_names]:
            rest = chunk.read(others)
            for name in others:
                rows = rows.append_column(name, rest[name])
        rows = rows.select(SCHEMAS[self.table].names)
        rows = rows if kept.all() else rows.take(np.flatnonzero(kept))
        return self._overlapping(rows.cast(SCHEMAS[self.table]))

    def passing(self, rows: pa.Table) -> Array:
        """Mark the rows that have the device and the values asked for, and a `ts` in the span."""
        kept = _has(rows, self.values)
        if self.device:
            devices = device_columns(self.table)
            kept &= np.any(
                [_is_one_of(rows[column], self.device.labels) for column in devices], axis=0
            )
        if self.any_of:
            kept &= np.any([_has(rows, values) for values in self.any_of], axis=0)
        if self._timed:
            ts = milliseconds(rows["ts"])
            kept &= (ts >= self.span.start) & (ts < self.span.end)
        return kept

    @property
    def _timed(self) -> bool:
        return "ts" in SCHEMAS[self.table].names and self.span != EVERYTHING

    def _overlapping(self, rows: pa.Table) -> pa.Table:
        if self.table != "stays" or self.span == EVERYTHING:
            return rows
        start, end = milliseconds(rows["start"]), milliseconds(rows["end"])
        kept = (start < self.span.end) & ((end > self.span.start) | (start >= self.span.start))
        return rows if kept.all() else rows.filter(kept)


def chunks(
    archive: Archive, wanted: RowFilter, calendar: Calendar, at: int = 0
) -> Iterator[LazyChunk]:
    """The chunks that may hold wanted rows, from the one `at` on. They may hold others too."""
    return archive.store_of(wanted.table).chunks(wanted, calendar, at)


def passing_chunks(archive: Archive, wanted: RowFilter, calendar: Calendar) -> Iterator[LazyChunk]:
    """As `chunks`, but each gives only the wanted rows."""

    def read(chunk: LazyChunk, _columns: object) -> pa.Table:
        return wanted.apply(chunk)

    return (each._replace(read=partial(read, each)) for each in chunks(archive, wanted, calendar))


def read_table(archive: Archive, wanted: RowFilter, calendar: Calendar) -> Iterator[pa.Table]:
    """The wanted rows in parts, none of them empty. A device needs a table about devices."""
    if wanted.device and not device_columns(wanted.table):
        raise UserError(f"{wanted.table} says nothing about single devices; leave out --device")
    return (
        rows.slice(first, BATCH_ROWS)
        for rows in map(wanted.apply, chunks(archive, wanted, calendar))
        for first in range(0, len(rows), BATCH_ROWS)
    )


def chunks_by_time(parts: Iterable[pa.Table]) -> Iterator[LazyChunk]:
    """A chunk for each run of parts that begin at one `ts`."""
    for at, alike in groupby(filter(len, parts), lambda rows: rows["ts"][0].value):
        yield LazyChunk.of(at, pa.concat_tables(alike))


def span_of(when: str, calendar: Calendar, option: str = "--window") -> Window:
    """The windows that a local date touches, or the one that holds an instant."""
    start, end = calendar.parse_span(when, option)
    return Window(calendar.window_at(start).start, calendar.window_at(end - SECOND_MS).end)


def latest_window(archive: Archive, calendar: Calendar) -> Window:
    """The last that has closed. Empty if none has."""
    windows = archive.store.windows()
    return calendar.window_at(windows[-1].start) if windows else Window(0, 0)


def milliseconds(times: pa.ChunkedArray) -> Array:
    """A column of timestamps as epoch milliseconds."""
    return np.asarray(times.cast(pa.int64()).to_numpy())


def _has(rows: pa.Table, values: Values) -> Array:
    kept = np.ones(len(rows), bool)
    for column, allowed in values:
        kept &= _is_one_of(rows[column], allowed)
    return kept


def _is_one_of(column: pa.ChunkedArray, values: tuple[object, ...]) -> Array:
    marks = [np.empty(0, bool)]
    for cells in column.chunks:
        if pa.types.is_dictionary(cells.type):
            words = pc.is_in(cells.dictionary, pa.array(values, pa.string()))
            marks.append(_coded(cells.indices, pc.indices_nonzero(words).to_numpy()))
        else:
            marks.append(np.asarray(pc.is_in(cells, pa.array(values, cells.type))))
    return np.concatenate(marks)


def _coded(indices: pa.Array, codes: Array) -> Array:
    numbers = (indices.fill_null(-1) if indices.null_count else indices).to_numpy()
    return np.asarray(numbers == int(codes[0]) if len(codes) == 1 else np.isin(numbers, codes))
