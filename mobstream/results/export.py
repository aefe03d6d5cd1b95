"""Reading the tables of a data directory, while a service runs or not."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mobstream.alerts.store import StoredAlert
from mobstream.errors import UserError
from mobstream.journal.records import FOR_EVER, Journal, Record
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import (
    ABOUT_DEVICES,
    DAY_MS,
    MAX_DURATION_MS,
    SECOND_MS,
    WHOLE_STAY,
    Array,
    involving,
    select,
)
from mobstream.model.ids import pseudonym
from mobstream.occupancy.places import LEVELS
from mobstream.positioning.store import named, within
from mobstream.results import text
from mobstream.results.archive import Archive
from mobstream.results.erasure import labels_of
from mobstream.results.parquet import BATCH_ROWS, LazyChunk
from mobstream.results.tables import SCHEMAS, TABLES, about, device_columns, plain_schema, table
from mobstream.results.tables import text as text_column

EVERYTHING = Window(0, FOR_EVER)
ACTIONS: list[str | None] = ["leave", "seen", "join", None]
"""The `event` of each `action` of an association. A whole stay has none."""
ALL = "all"
"""In place of a table: every table that names devices, as JSON lines."""


class Selection(NamedTuple):
    span: Window = EVERYTHING
    device: int | None = None
    levels: tuple[str, ...] = LEVELS
    """Live occupancy is read only at these."""


def span_of(when: str, calendar: Calendar, option: str = "--window") -> Window:
    """The windows that a local date touches, or the one that holds an instant."""
    start, end = calendar.named(when, option)
    return Window(calendar.window_at(start).start, calendar.window_at(end - SECOND_MS).end)


def alerts_table(alerts: list[StoredAlert], calendar: Calendar) -> pa.Table:
    rows = [
        alert._asdict()
        | {"id": alert.id, "window": calendar.window_at(alert.ts).start, "silenced": silenced}
        for alert, silenced in alerts
    ]
    return pa.Table.from_pylist(rows, SCHEMAS["alerts"])


def read_table(
    archive: Archive, name: str, calendar: Calendar, wanted: Selection
) -> Iterator[pa.Table]:
    """A table in parts, none of them empty."""
    wholes = (piece.read(None) for piece in chunks(archive, name, calendar, wanted))
    if name == "positions":
        wholes = (within(rows, *wanted.span) for rows in wholes)
    parts = (
        rows.slice(first, BATCH_ROWS)
        for rows in wholes
        for first in range(0, len(rows), BATCH_ROWS)
    )
    if wanted.device is None:
        return parts
    if not device_columns(name):
        raise UserError(f"{name} says nothing about single devices; leave out --device")
    labels = labels_of(archive, wanted.device)

    def mentioned(part: pa.Table) -> Array:
        return np.asarray(np.any([about(part, name, label) for label in labels], axis=0))

    theirs = (part.filter(mentioned(part)) for part in parts)
    return filter(len, theirs)


def chunks(
    archive: Archive, name: str, calendar: Calendar, wanted: Selection, at: int = 0
) -> Iterator[LazyChunk]:
    """The pieces that may hold wanted rows, from the one `at` on. They may hold others too."""
    if name == "events":
        yield from _event_pieces(archive.journal, wanted, at)
        return
    start, end = max(wanted.span.start, at), wanted.span.end
    if name == "rejects":
        rows = [
            dict(zip(SCHEMAS[name].names, row, strict=True)) for row in archive.journal.rejects()
        ]
        yield LazyChunk.of(0, pa.Table.from_pylist(rows, SCHEMAS[name]))
    elif name == "alerts":
        yield from _alert_pieces(archive, calendar, start, end)
    elif name == "positions":
        yield from archive.positions.pieces(start, end, wanted.device)
    elif name == "nodes_provisional":
        yield from _by_time(archive.provisional.between(start, end))
    else:
        windows = archive.store.windows()
        first = start and calendar.window_at(start).start
        for window in windows:
            if first <= window.start < end:
                yield from window.pieces(name)
        if name in ("occupancy", "flows"):
            live = archive.occupancy
            start = max([start, *(window.manifest["end"] for window in windows[-1:])])
            if name == "flows":
                yield from _by_time(live.flows_between(start, end))
            else:
                yield from _by_time(live.between(start, end, wanted.levels))


def _alert_pieces(
    archive: Archive, calendar: Calendar, start: int, end: int
) -> Iterator[LazyChunk]:
    """A day at a time."""
    db, between = archive.progress.db, "FROM alerts WHERE ts >= ? AND ts < ?"

    def read(span: Window, _columns: object) -> pa.Table:
        return alerts_table(archive.progress.alerts.between(*span), calendar)

    while (first := db.value(f"SELECT min(ts) {between}", (start, end))) is not None:
        span = Window(first, start := min(first + DAY_MS, end))
        sql = f"SELECT count(*), count(end), total(arrived % {DAY_MS}), total(silenced) {between}"
        yield LazyChunk(first, 0, partial(read, span), (span, *db.query(sql, span).fetchall()))


def _by_time(parts: Iterable[pa.Table]) -> Iterator[LazyChunk]:
    for at, alike in groupby(filter(len, parts), lambda rows: rows["ts"][0].value):
        yield LazyChunk.of(at, pa.concat_tables(alike))


def _event_pieces(journal: Journal, wanted: Selection, at: int) -> Iterator[LazyChunk]:
    """In order of arrival. A piece is `at` the position of its first record."""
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


def _events_of(records: list[Record], wanted: Selection, journal: Journal) -> pa.Table:
    tables, order = [SCHEMAS["events"].empty_table()], [np.empty(0, np.int64)]
    for kind, dtype in ABOUT_DEVICES.items():
        own = [record for record in records if record.kind == kind]
        rows = np.frombuffer(b"".join(record.body for record in own), dtype)
        kept = (rows["ts"] >= wanted.span.start) & (rows["ts"] < wanted.span.end)
        if wanted.device is not None:
            kept &= involving(rows, [wanted.device])
        if kept.any():
            tables.append(_events(kind, select(rows, kept), journal))
            order.append(np.repeat([r.seq for r in own], [len(r.rows) for r in own])[kept])
    return pa.concat_tables(tables).take(np.concatenate(order).argsort(kind="stable"))


def _events(kind: str, rows: Array, journal: Journal) -> pa.Table:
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
    archive: Archive, name: str, wanted: Selection, form: str, calendar: Calendar, out: IO[bytes]
) -> int:
    """Write a table as csv, jsonl or parquet, and return the number of rows."""
    if name == ALL:
        return sum(
            _write_json_lines(read_table(archive, each, calendar, wanted), each, calendar, out)
            for each in filter(device_columns, TABLES)
        )
    if name not in TABLES:
        raise UserError(f"there is no table {name!r}; the tables are {', '.join(TABLES)}")
    parts, count = read_table(archive, name, calendar, wanted), 0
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
