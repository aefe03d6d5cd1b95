"""The newest rows of a table, found by reading it backwards, one span of time after another."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa

from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, MINUTE_MS
from mobstream.occupancy.store import LiveOccupancy
from mobstream.results.archive import Archive
from mobstream.results.parquet import LazyChunk
from mobstream.results.query import EVERYTHING, RowFilter, milliseconds
from mobstream.results.tables import SCHEMAS

Reader = Callable[[RowFilter], Iterator[LazyChunk]]
"""Gives chunks that hold only rows which pass the filter, and which the user may see."""

_SORTED_BY = {"stays": "start", "events": "ts"}
"""The tables that are not stored in order of time."""
_WITHOUT_INSTANTS = ("stays", "positions", "alerts", "events", "forecast", "rejects")
_STEPS_MS = [(2**n - 1) * MINUTE_MS for n in range(12)]  # From 0 to 34 hours.
_WINDOWS_BEFORE_LONGER_SPANS = 32
"""Each span lists all windows, so after this many they grow, and years take no quadratic time."""


class Newest(NamedTuple):
    """What a search has found, oldest first."""

    rows: pa.Table
    unread_before: int | None
    """If the search was stopped, the instant before which it has not looked."""


def has_instants(table: str) -> bool:
    """Whether the table describes the whole site again at each instant, hour or window."""
    return table not in _WITHOUT_INSTANTS


def newest_rows(
    archive: Archive,
    wanted: RowFilter,
    count: int,
    read: Reader,
    should_stop: Callable[[], bool] = lambda: False,
) -> Newest:
    """The last `count` rows that pass. `should_stop` is asked between spans."""
    parts, unread_before = [SCHEMAS[wanted.table].empty_table()], None
    # It stops only at edges that do not follow its own end, so that going on gets somewhere.
    stops = _file_edges(archive, wanted) | _steps(archive, wanted.table, EVERYTHING.end)
    edges = stops | _steps(archive, wanted.table, wanted.span.end)
    for span in _spans_backwards(wanted.span, edges):
        parts.append(rows := _last_rows(wanted._replace(span=span), count, read))
        if not (count := count - len(rows)):
            break
        if span.start > wanted.span.start and span.start in stops and should_stop():
            unread_before = span.start
            break
    return Newest(pa.concat_tables(reversed(parts)), unread_before)


def latest_instant(archive: Archive, wanted: RowFilter, read: Reader) -> Window:
    """The millisecond of the last `ts`, or else `window`, in the filter's span. It may be empty.

    The filter's other conditions play no part, so that "unusual" means unusual now.
    """
    # Every instant of `occupancy` has a row for the site.
    few = (("level", ("site",)),) if wanted.table == "occupancy" else ()
    rows = newest_rows(archive, RowFilter(wanted.table, wanted.span, values=few), 1, read).rows
    if not len(rows):
        return Window(0, 0)
    [ts] = milliseconds(rows["ts" if "ts" in rows.column_names else "window"]).tolist()
    return Window(ts, ts + 1)


def _last_rows(wanted: RowFilter, count: int, read: Reader) -> pa.Table:
    rows = SCHEMAS[wanted.table].empty_table()
    if column := _SORTED_BY.get(wanted.table):
        for chunk in read(wanted):
            if len(part := chunk.read(None)):
                part = _last_by(part, column, count)
                rows = _last_by(pa.concat_tables([rows, part]), column, count)
        return rows
    for chunk in reversed(list(read(wanted))):
        rows = pa.concat_tables([chunk.read(None).cast(rows.schema), rows])
        if len(rows) >= count:
            return rows.slice(len(rows) - count)
    return rows


def _last_by(rows: pa.Table, column: str, count: int) -> pa.Table:
    return rows.take(milliseconds(rows[column]).argsort(kind="stable")[-count:])


def _spans_backwards(span: Window, edges: set[int]) -> Iterator[Window]:
    """They cover the span without overlap."""
    start, end = span
    for edge in sorted(edges, reverse=True):
        if start < edge < end:
            yield Window(edge, end)
            end = edge
    yield Window(start, end)


def _file_edges(archive: Archive, wanted: RowFilter) -> set[int]:
    """Instants at which the table can be cut so that no file is read twice."""
    if wanted.table == "forecast":  # It is made anew for each span.
        return set()
    starts = [window.start for window in archive.store.windows() if window.start < wanted.span.end]
    edges, back = set[int](), 1
    while back <= len(starts):
        edges.add(starts[-back])
        back += 1 + back // _WINDOWS_BEFORE_LONGER_SPANS
    if wanted.table == "positions":  # Its files are UTC days.
        return {edge // DAY_MS * DAY_MS + days for edge in edges for days in (0, DAY_MS)}
    return edges


def _steps(archive: Archive, table: str, end: int) -> set[int]:
    """Instants ever further before `end`, for rows that are read as soon as they are listed."""
    if table == "occupancy":
        closed_until = sum(window.manifest["end"] for window in archive.store.windows()[-1:])
        newest = archive.of(LiveOccupancy).newest() or 0
    elif table in ("events", "nodes_provisional"):
        closed_until, newest = 0, max((feed.newest for feed in archive.journal.feeds()), default=0)
    else:
        return set()
    return {max(min(newest, end - 1) - step, closed_until) for step in _STEPS_MS}
