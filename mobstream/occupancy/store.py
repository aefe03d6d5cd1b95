"""The `occupancy` and `flows` tables, and their live rows, which last until their window closes."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from mobstream.journal.host_clock import Cutoff
from mobstream.model.calendar import Calendar
from mobstream.model.events import MINUTE_MS, Array
from mobstream.occupancy.places import LEVELS, Flows
from mobstream.results.archive import FeatureStore
from mobstream.results.parquet import LazyChunk
from mobstream.results.query import RowFilter, chunks_by_time
from mobstream.results.store import StoredWindow
from mobstream.results.tables import table, text


class OccupancyMinutes(NamedTuple):
    """Consecutive minutes within an hour: a row for each, and a column for each place."""

    first: int
    level: Array
    names: list[str]
    devices: Array
    usual: Array
    """One row, which holds for the hour."""
    dwell_s: Array
    flows: Flows
    """Of the hour so far."""

    @property
    def last(self) -> int:
        return self.first + (len(self.devices) - 1) * MINUTE_MS


def occupancy_table(
    ts: Array, level: Array, names: list[str], devices: Array, usual: Array, dwell_s: Array
) -> pa.Table:
    """From a row for each instant and a column for each place."""
    return table(
        "occupancy",
        ts=np.repeat(ts, len(names)),
        level=text(np.tile(level, len(ts)), list(LEVELS)),
        place=text(np.tile(np.arange(len(names), dtype=np.int32), len(ts)), names),
        devices=devices.ravel(),
        usual=np.broadcast_to(usual.round(1), devices.shape).ravel(),
        dwell_s=dwell_s.ravel(),
    )


def flows_table(flows: Flows, names: list[str]) -> pa.Table:
    """Rows of `flows`. `names` are those of the places that `flows` gives by number."""
    used, which = np.unique(np.append(flows.origin, flows.destination), return_inverse=True)
    origin, destination = (text(end, [names[n] for n in used]) for end in np.split(which, 2))
    return table(
        "flows",
        ts=flows.hour,
        origin=origin,
        target=destination,
        moves=flows.moves,
        dwell_s=flows.dwell_s,
    )


class LiveOccupancy(FeatureStore):
    """Each level is a row of its own, so that a day of buildings is read without its APs."""

    SCHEMA = """
CREATE TABLE IF NOT EXISTS live_occupancy (
    last INTEGER, level INTEGER, first INTEGER, arrived INTEGER, body BLOB,
    PRIMARY KEY (last, level));
CREATE TABLE IF NOT EXISTS live_flows (hour INTEGER PRIMARY KEY, arrived INTEGER, body BLOB);
"""

    def add(self, blocks: Sequence[OccupancyMinutes]) -> None:
        def add(db: sqlite3.Connection) -> None:
            for block in blocks:
                _add(db, block, self._now())

        if blocks:
            self._db.write(add)

    def drop_before(self, end: int) -> None:
        self._db.change("DELETE FROM live_occupancy WHERE last < ?", (end,))
        self._db.change("DELETE FROM live_flows WHERE hour + 3600000 <= ?", (end,))

    def newest(self) -> int | None:
        """The last minute that has rows."""
        last: int | None = self._db.value("SELECT max(last) FROM live_occupancy")
        return last

    def between(self, start: int, end: int, levels: Sequence[str] = LEVELS) -> Iterator[pa.Table]:
        """In order of time, level and place."""
        wanted = ", ".join(str(LEVELS.index(level)) for level in levels)
        sql = "SELECT DISTINCT last FROM live_occupancy WHERE last >= ? AND first < ? ORDER BY 1"
        for (last,) in self._db.query(sql, (start, end)).fetchall():
            sql = "SELECT first, level, body FROM live_occupancy WHERE last = ?"
            rows = self._db.query(
                f"{sql} AND level IN ({wanted}) ORDER BY level", (last,)
            ).fetchall()
            if rows:
                ts = np.arange(max(first for first, _, _ in rows), last + 1, MINUTE_MS)
                yield _unpacked(ts, (ts >= start) & (ts < end), [row[1:] for row in rows])

    def chunks(self, wanted: RowFilter, calendar: Calendar, at: int) -> Iterator[LazyChunk]:
        """Those of the closed windows, and then the live ones."""
        closed_until = [window.manifest["end"] for window in self._archive.store.windows()[-1:]]
        yield from super().chunks(wanted, calendar, at)
        start, end = max([wanted.span.start, at, *closed_until]), wanted.span.end
        if wanted.table == "flows":
            yield from chunks_by_time(self.flows_between(start, end))
        else:
            yield from chunks_by_time(self.between(start, end, levels_of(wanted)))

    def expire(
        self, events: Cutoff, results: Cutoff, old: list[StoredWindow], kept: list[StoredWindow]
    ) -> None:
        for name in ("live_occupancy", "live_flows"):
            self._db.change(f"DELETE FROM {name} WHERE {results.sql()}")

    def flows_between(self, start: int, end: int) -> Iterator[pa.Table]:
        sql = "SELECT body FROM live_flows WHERE hour >= ? AND hour < ? ORDER BY hour"
        for (body,) in self._db.query(sql, (start, end)).fetchall():
            names, *columns = msgspec.msgpack.decode(body)
            yield flows_table(Flows(*(np.array(column, np.int64) for column in columns)), names)


def levels_of(wanted: RowFilter) -> list[str]:
    """The levels that a filter lets through."""
    asked = dict(wanted.values).get("level", LEVELS)
    return [level for level in LEVELS if level in asked]


def _add(db: sqlite3.Connection, block: OccupancyMinutes, arrived: int) -> None:
    for level in np.unique(block.level).tolist():
        places = slice(*block.level.searchsorted([level, level + 1]))
        numbers = np.vstack([block.usual, block.devices, block.dwell_s])[:, places]
        body = msgspec.msgpack.encode([block.names[places], numbers.astype("<f4").tobytes()])
        row = (block.last, level, block.first, arrived, body)
        db.execute("INSERT OR REPLACE INTO live_occupancy VALUES (?,?,?,?,?)", row)
    if len(block.flows.hour):
        used, which = np.unique(block.flows[1:3], return_inverse=True)
        ends = which.reshape(2, -1)
        flows = block.flows._replace(origin=ends[0], destination=ends[1])
        body = msgspec.msgpack.encode(
            [[block.names[n] for n in used], *(c.tolist() for c in flows)]
        )
        hour = int(block.flows.hour[0])
        db.execute("INSERT OR REPLACE INTO live_flows VALUES (?,?,?)", (hour, arrived, body))


def _unpacked(ts: Array, wanted: Array, levels: list[tuple[int, bytes]]) -> pa.Table:
    names, level, blocks = [], [], []
    for number, body in levels:
        places, numbers = msgspec.msgpack.decode(body)
        names += places
        level += [number] * len(places)
        blocks.append(np.frombuffer(numbers, "<f4").reshape(-1, len(places)))
    whole = np.hstack(blocks)
    devices, dwell_s = (half[wanted] for half in np.split(whole[1:], 2))
    return occupancy_table(ts[wanted], np.array(level), names, devices, whole[0], dwell_s)
