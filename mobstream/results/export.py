"""Writing a table as CSV, JSON lines or Parquet, and the tables that come from the journal."""

from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mobstream.errors import UserError
from mobstream.journal.records import FOR_EVER, Journal, Record
from mobstream.model.calendar import Calendar
from mobstream.model.events import (
    ABOUT_DEVICES,
    DAY_MS,
    MAX_DURATION_MS,
    SECOND_MS,
    WHOLE_STAY,
    EventRows,
    involving,
    select,
)
from mobstream.model.ids import pseudonym
from mobstream.model.tables import table_names
from mobstream.results import text
from mobstream.results.archive import Archive, FeatureStore
from mobstream.results.parquet import LazyChunk
from mobstream.results.query import EVERYTHING, RowFilter, read_table
from mobstream.results.tables import (
    SCHEMAS,
    device_columns,
    named,
    plain_schema,
    table,
    table_of_rows,
)
from mobstream.results.tables import text as text_column

ACTIONS: list[str | None] = ["leave", "seen", "join", None, "concurrent"]
"""The `event` of each `action` of an association. A whole stay has none."""
ALL = "all"
"""In place of a table: every table that names devices, as JSON lines."""


class JournalTables(FeatureStore):
    """The tables `events` and `rejects`."""

    def chunks(self, wanted: RowFilter, calendar: Calendar, at: int) -> Iterator[LazyChunk]:
        journal = self._archive.journal
        if wanted.table == "events":
            return _event_chunks(journal, wanted, at)
        rows = [dict(zip(SCHEMAS["rejects"].names, row, strict=True)) for row in journal.rejects()]
        return iter([LazyChunk.of(0, table_of_rows("rejects", rows))])


def _event_chunks(journal: Journal, wanted: RowFilter, at: int) -> Iterator[LazyChunk]:
    """In order of arrival. A chunk is `at` the position of its first record."""
    (start, end), first, last = wanted.span, 0, FOR_EVER
    if wanted.span != EVERYTHING:
        sql = "SELECT min(seq), max(seq) FROM records INDEXED BY by_time"
        sql += " WHERE last_end >= ? AND last_end < ? AND first_ts < ?"
        bounds = (start, end + DAY_MS + MAX_DURATION_MS, end)
        [(first, last)] = journal.db.query(sql, bounds).fetchall()
    seq = max(at, first or 0) - 1
    while last and seq < last and (records := journal.after(seq)):
        yield LazyChunk.of(records[0].seq, _events_of(records, wanted, journal))
        seq = records[-1].seq


def _events_of(records: list[Record], wanted: RowFilter, journal: Journal) -> pa.Table:
    tables, order = [SCHEMAS["events"].empty_table()], [np.empty(0, np.int64)]
    for kind, dtype in ABOUT_DEVICES.items():
        own = [record for record in records if record.kind == kind]
        rows = np.frombuffer(b"".join(record.body for record in own), dtype)
        kept = (rows["ts"] >= wanted.span.start) & (rows["ts"] < wanted.span.end)
        if wanted.device and wanted.device.id is not None:
            kept &= involving(rows, [wanted.device.id])
        if kept.any():
            tables.append(_events(kind, select(rows, kept), journal))
            order.append(np.repeat([r.seq for r in own], [len(r.rows) for r in own])[kept])
    return pa.concat_tables(tables).take(np.concatenate(order).argsort(kind="stable"))


def _events(kind: str, rows: EventRows, journal: Journal) -> pa.Table:
    """Journal rows under the names that they came in with. A scan is one row a reading."""
    fields = rows.dtype.names or ()
    renamed = {"rssi_dbm": "rssi", "heading_deg": "heading"}
    columns = {renamed.get(field, field): rows[field] for field in fields}
    for field in {"device", "peer"}.intersection(fields):
        columns[field] = named(rows[field], journal, pseudonym)
    for field in {"ap", "radio"}.intersection(fields):
        columns["ap"] = named(rows[field], journal, lambda radio: f"r{radio:016x}")
    if "duration_ms" in fields:
        stated = rows["action"] == WHOLE_STAY if kind == "assoc" else True
        columns["duration_s"] = np.where(stated, rows["duration_ms"] / SECOND_MS, np.nan)
    if kind == "assoc":
        columns["event"] = text_column(rows["action"], ACTIONS)
    return table("events", type=text_column(np.zeros(len(rows), np.int32), [kind]), **columns)


def export(
    archive: Archive, wanted: RowFilter, form: str, calendar: Calendar, out: IO[bytes]
) -> int:
    """Write a table as csv, jsonl or parquet, and return the number of rows."""
    if (name := wanted.table) == ALL:
        return sum(
            _write_json_lines(
                read_table(archive, wanted._replace(table=each), calendar), each, calendar, out
            )
            for each in filter(device_columns, table_names())
        )
    check_table(name)
    return write_parts(name, read_table(archive, wanted, calendar), form, calendar, out)


def check_table(name: str) -> None:
    """Raise a `UserError` unless users can ask for this table."""
    if name not in table_names():
        raise UserError(f"there is no table {name!r}; the tables are {', '.join(table_names())}")


def write_parts(
    name: str, parts: Iterable[pa.Table], form: str, calendar: Calendar, out: IO[bytes]
) -> int:
    """As `export`, for rows that are already chosen."""
    count = 0
    if form == "jsonl":
        return _write_json_lines(parts, None, calendar, out)
    if form == "csv":
        out.write(text.csv_header(SCHEMAS[name]))
        for part in parts:
            out.write(text.csv_lines(part, calendar))
            count += len(part)
        return count
    schema = plain_schema(name, calendar.zone)
    with pq.ParquetWriter(out, schema) as writer:
        for part in parts:
            writer.write_table(part.cast(schema))
            count += len(part)
    return count


def _write_json_lines(
    parts: Iterable[pa.Table], tag: str | None, calendar: Calendar, out: IO[bytes]
) -> int:
    count = 0
    for part in parts:
        if tag:
            part = part.add_column(0, "table", text_column(np.zeros(len(part), np.int32), [tag]))
        out.write(text.json_objects(part, calendar, "\n"))
        count += len(part)
    return count
