"""Reading one table of a data directory, while a service runs or not."""

from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timedelta
from typing import IO
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq

from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.events import SECOND_MS
from mobstream.journal import FOR_EVER, Journal
from mobstream.results import text
from mobstream.results.positions import Positions
from mobstream.results.progress import Progress
from mobstream.results.store import Store
from mobstream.results.tables import SCHEMAS, TEXT, TIME
from mobstream.windows import Calendar, Window

EVERYTHING = Window(0, FOR_EVER)


def span_of(when: str, calendar: Calendar) -> Window:
    """The windows that a local date touches, or the one that holds an instant."""
    try:
        first = datetime.fromisoformat(when)
    except ValueError:
        raise UserError(f"--window takes a date such as 2026-10-05, not {when!r}") from None
    if not 1970 < first.year < 9000:
        raise UserError(f"no window can be at {when}")
    first = first.replace(tzinfo=first.tzinfo or ZoneInfo(calendar.zone))
    last = first + timedelta(days=1, seconds=-1) if len(when) <= len("2026-10-05") else first
    start, end = (calendar.window_at(int(t.timestamp()) * SECOND_MS) for t in (first, last))
    return Window(start.start, end.end)


def read_table(data: DataDir, name: str, span: Window = EVERYTHING) -> Iterator[pa.Table]:
    """A table in parts, in order of time."""
    if name == "rejects":
        with closing(Journal(data.journal_file)) as journal:
            rows = [dict(zip(SCHEMAS[name].names, row, strict=True)) for row in journal.rejects()]
        yield pa.Table.from_pylist(rows, SCHEMAS[name])
    elif name == "positions":
        with (
            closing(Journal(data.journal_file)) as journal,
            closing(Progress(data.progress_file)) as progress,
        ):
            yield from Positions(data.positions, progress, journal).between(*span)
    else:
        for window in Store(data.windows).windows():
            if span.start <= window.start < span.end:
                yield from window.parts(name)


def export(
    data: DataDir, name: str, span: Window, form: str, calendar: Calendar, out: IO[bytes]
) -> int:
    """Write a table as csv, jsonl or parquet, and return the number of rows."""
    if name not in SCHEMAS:
        raise UserError(f"there is no table {name!r}; the tables are {', '.join(SCHEMAS)}")
    parts = filter(len, read_table(data, name, span))
    count = 0
    if form == "parquet":
        plain = {TEXT: pa.string(), TIME: pa.timestamp("ms", calendar.zone)}
        schema = pa.schema([(f.name, plain.get(f.type, f.type)) for f in SCHEMAS[name]])
        with pq.ParquetWriter(out, schema) as writer:
            for part in parts:
                writer.write_table(part.cast(schema))
                count += len(part)
        return count
    if form == "csv":
        out.write(text.csv_header(SCHEMAS[name]))
    for part in parts:
        is_csv = form == "csv"
        out.write(
            text.csv_lines(part, calendar) if is_csv else text.json_objects(part, calendar, "\n")
        )
        count += len(part)
    return count
