"""Picking rows out of a table's pieces, reading as little as will do."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.model.calendar import Window
from mobstream.model.events import Array
from mobstream.occupancy.places import LEVELS
from mobstream.results.export import EVERYTHING, Selection
from mobstream.results.parquet import LazyChunk
from mobstream.results.tables import SCHEMAS, device_columns


class Device(NamedTuple):
    id: int | None
    """None where the pseudonym key is not at hand."""
    labels: tuple[str, ...]


class RowFilter(NamedTuple):
    table: str
    span: Window = EVERYTHING
    """Rows with a `ts` must lie in it. Stays and windows need only overlap it."""
    device: Device | None = None
    """Named in any column."""
    among: tuple[tuple[str, tuple[object, ...]], ...] = ()
    """Each of these columns must have one of its values."""

    @property
    def selection(self) -> Selection:
        asked = dict(self.among).get("level", LEVELS)
        levels = tuple(level for level in LEVELS if level in asked)
        return Selection(self.span, self.device.id if self.device else None, levels)

    def sift(self, piece: LazyChunk) -> pa.Table:
        """The other columns are read only if some row passes."""
        devices = device_columns(self.table) if self.device else []
        tested = [*devices, *(column for column, _ in self.among)]
        if not (first := list(dict.fromkeys(tested + ["ts"] * self._timed))):
            return self._overlapping(piece.read(None))
        rows = piece.read(first)
        if not (kept := self.passing(rows)).any():
            return SCHEMAS[self.table].empty_table()
        if others := [name for name in SCHEMAS[self.table].names if name not in rows.column_names]:
            rest = piece.read(others)
            for name in others:
                rows = rows.append_column(name, rest[name])
        rows = rows.select(SCHEMAS[self.table].names)
        rows = rows if kept.all() else rows.take(np.flatnonzero(kept))
        return self._overlapping(rows.cast(SCHEMAS[self.table]))

    def passing(self, rows: pa.Table) -> Array:
        """Mark the rows that have the device and the values asked for, and a `ts` in the span."""
        kept = np.ones(len(rows), bool)
        if self.device:
            devices = device_columns(self.table)
            kept = np.any([_among(rows[column], self.device.labels) for column in devices], axis=0)
        for column, values in self.among:
            kept &= _among(rows[column], values)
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


def milliseconds(times: pa.ChunkedArray) -> Array:
    return np.asarray(times.cast(pa.int64()).to_numpy())


def _among(column: pa.ChunkedArray, values: tuple[object, ...]) -> Array:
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
