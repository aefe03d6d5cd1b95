"""Result tables in Arrow: their schemas, and building them from arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from mobstream.journal.records import Journal
from mobstream.model.events import Array
from mobstream.model.tables import Column, table_specs

TIME = pa.timestamp("ms", "UTC")
TEXT = pa.dictionary(pa.int32(), pa.string())
_TYPES = {
    Column.TIME: TIME,
    Column.TEXT: TEXT,
    Column.DEVICE: TEXT,
    Column.COUNT: pa.int64(),
    Column.SCORE: pa.float32(),
    Column.REAL: pa.float64(),
    Column.FLAG: pa.bool_(),
    Column.VECTOR: pa.list_(pa.float32()),
}
SCHEMAS: dict[str, pa.Schema] = {
    name: pa.schema({column: _TYPES[kind] for column, kind in spec.columns.items()})
    for name, spec in table_specs().items()
}


def plain_schema(name: str, zone: str) -> pa.Schema:
    """A table as users get it: plain text, and times in the site's zone."""
    plain = {TEXT: pa.string(), TIME: pa.timestamp("ms", zone)}
    return pa.schema([(field.name, plain.get(field.type, field.type)) for field in SCHEMAS[name]])


def device_columns(name: str) -> list[str]:
    """The columns of a table that may name a device."""
    return table_specs()[name].device_columns


def text(codes: Array, labels: pa.Array | list[str | None] | list[str]) -> pa.Array:
    """A text column whose row `i` is `labels[codes[i]]`."""
    labels = pa.array(labels, pa.string())
    missing = labels.is_null().to_numpy(zero_copy_only=False)[codes] if labels.null_count else None
    indices = pa.array(codes.astype(np.int32, copy=False), mask=missing)
    return pa.DictionaryArray.from_arrays(indices, labels.fill_null(""), safe=False)


def named(ids: Array, journal: Journal, unnamed: Callable[[int], str | None]) -> pa.Array:
    """Ids as a text column. `unnamed` spells those that the journal has no name for."""
    values, codes = np.unique(ids, return_inverse=True)
    names = journal.names(values.tolist())
    return text(codes, [names.get(value) or unnamed(value) for value in values.tolist()])


def table(name: str, **columns: Any) -> pa.Table:
    """A table from Arrow or NumPy columns. NaN is null; a number fills its column.

    A column that is left out is null.
    """
    length = max(len(column) for column in columns.values() if not np.isscalar(column))
    arrays = []
    for field in SCHEMAS[name]:
        column = columns.get(field.name)
        if column is None:
            column = pa.nulls(length, field.type)
        elif np.isscalar(column):
            column = np.full(length, column)
        if isinstance(column, np.ndarray) and column.ndim == 2:
            offsets = np.arange(length + 1, dtype=np.int32) * column.shape[1]
            column = pa.ListArray.from_arrays(offsets, column.ravel())
        elif isinstance(column, np.ndarray):
            column = pa.array(np.ascontiguousarray(column), from_pandas=True)
        arrays.append(column.cast(field.type, safe=False))
    return pa.Table.from_arrays(arrays, schema=SCHEMAS[name])


def table_of_rows(name: str, rows: list[dict[str, Any]]) -> pa.Table:
    """A table from one dict a row. Other keys are ignored, and a missing one is null."""
    return pa.Table.from_pylist(rows, SCHEMAS[name])
