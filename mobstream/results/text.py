"""Tables as CSV and JSON, built a column at a time, and the JSON Schema of their rows."""

import json
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.model.calendar import Calendar
from mobstream.model.events import MINUTE_MS
from mobstream.results.tables import SCHEMAS, TIME

_FORMULA = re.compile(r"[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_OFFSET_STEP_MS = 15 * MINUTE_MS  # Zones change their offset only at such instants.
Schema: TypeAlias = dict[str, Any]


def csv_header(schema: pa.Schema) -> bytes:
    return ",".join(schema.names).encode() + b"\n"


def csv_lines(table: pa.Table, calendar: Calendar) -> pa.Buffer:
    """Null is an empty cell. Text that a spreadsheet would run starts with an apostrophe."""
    parts: list[pa.Array | str] = []
    for column in table.columns:
        cells = _cells(column.combine_chunks(), calendar, _csv_text).fill_null("")
        parts += ['"', cells, '",'] if pa.types.is_list(column.type) else [cells, ","]
    parts[-1] = parts[-1][:-1] + "\n"
    return joined(parts)


def json_objects(table: pa.Table, calendar: Calendar, after_each: str) -> pa.Buffer:
    """Each row as a JSON object followed by `after_each`. Times are in the calendar's zone."""
    parts: list[pa.Array | str] = []
    glue = "{"
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = _cells(column.combine_chunks(), calendar, _json_text)
        quote = '"' if pa.types.is_timestamp(column.type) else ""
        if quote and cells.null_count:
            cells, quote = pc.binary_join_element_wise(quote, cells, quote, ""), ""
        parts += [f'{glue}"{name}":{quote}', cells.fill_null("null")]
        glue = quote + ","
    return joined([*parts, glue[:-1] + "}" + after_each])


def _csv_text(value: str) -> str:
    if _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        value = "'" + value
    return '"' + value.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', value) else value


def _json_text(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)


def _cells(column: pa.Array, calendar: Calendar, spell: Callable[[str], str]) -> pa.Array:
    if column.type in (pa.string(), pa.large_string()):
        column = column.dictionary_encode()
    if pa.types.is_dictionary(column.type):
        used = column.indices.dictionary_encode()
        words = column.dictionary.take(used.dictionary).to_pylist()
        return pa.array(map(spell, words), pa.string()).take(used.indices)
    if pa.types.is_timestamp(column.type):
        instants = column.cast(pa.int64()).dictionary_encode()
        return _iso(instants.dictionary, calendar).take(instants.indices)
    if pa.types.is_list(column.type):
        numbers = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
        return pc.binary_join_element_wise("[", numbers, "]", "")
    return column.cast(pa.string())


def _iso(instants: pa.Array, calendar: Calendar) -> pa.Array:
    """ISO 8601 with the site's offset, and milliseconds only where there are any."""
    ts = instants.to_numpy()
    steps, step = np.unique(ts // _OFFSET_STEP_MS, return_inverse=True)
    moments = [calendar.local(int(s) * _OFFSET_STEP_MS) for s in steps]
    offsets_ms = np.array(
        [(m.utcoffset() or timedelta()) // timedelta(milliseconds=1) for m in moments], np.int64
    )
    local = pa.array(ts + offsets_ms[step]).cast(pa.timestamp("ms")).cast(pa.string())
    local = pc.replace_substring(pc.binary_replace_slice(local, 10, 11, "T"), ".000", "")
    suffixes = pa.array([moment.isoformat()[19:] for moment in moments], pa.string()).take(step)
    return pc.binary_join_element_wise(local, suffixes, "")


def joined(parts: list[pa.Array | str]) -> pa.Buffer:
    """The rows lie end to end in Arrow's buffer, which is therefore the text of them all."""
    rows = pc.binary_join_element_wise(*parts, "")
    return rows.buffers()[2][: np.frombuffer(rows.buffers()[1], np.int32)[len(rows)]]


def row_schema(name: str) -> Schema:
    """Every column is there and may be null. Others are allowed, so that columns can be added."""
    cells = {field.name: cell_schema(field.type) for field in SCHEMAS[name]}
    return object_of(
        **{key: cell | {"type": [cell["type"], "null"]} for key, cell in cells.items()}
    )


def cell_schema(kind: pa.DataType) -> Schema:
    """The JSON Schema of a value of an Arrow type."""
    if kind == TIME:
        return {"type": "string", "format": "date-time"}
    if pa.types.is_list(kind):
        return {"type": "array", "items": cell_schema(kind.value_type)}
    if pa.types.is_floating(kind):
        return {"type": "number"}
    return {"type": {pa.bool_(): "boolean", pa.int64(): "integer"}.get(kind, "string")}


def object_of(**properties: Schema) -> Schema:
    """The JSON Schema of an object that must have all of these properties."""
    return {"type": "object", "properties": properties, "required": list(properties)}
