"""The `occupancy` and `flows` tables, and their live rows, which last until their window closes."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from mobstream.journal.database import Database
from mobstream.journal.records import now_ms
from mobstream.model.events import MINUTE_MS, Array
from mobstream.occupancy.places import LEVELS, Flows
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


class LiveOccupancy:
    """Each level is a row of its own, so that a day of buildings is read without its APs."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, blocks: Sequence[OccupancyMinutes]) -> None:
        def add(db: sqlite3.Connection) -> None:
            for block in blocks:
                _add(db, block)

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

    def flows_between(self, start: int, end: int) -> Iterator[pa.Table]:
        sql = "SELECT body FROM live_flows WHERE hour >= ? AND hour < ? ORDER BY hour"
        for (body,) in self._db.query(sql, (start, end)).fetchall():
            names, *columns = msgspec.msgpack.decode(body)
            yield flows_table(Flows(*(np.array(column, np.int64) for column in columns)), names)


def _add(db: sqlite3.Connection, block: OccupancyMinutes) -> None:
    for level in np.unique(block.level).tolist():
        places = slice(*block.level.searchsorted([level, level + 1]))
        numbers = np.vstack([block.usual, block.devices, block.dwell_s])[:, places]
        body = msgspec.msgpack.encode([block.names[places], numbers.astype("<f4").tobytes()])
        row = (block.last, level, block.first, now_ms(), body)
        db.execute("INSERT OR REPLACE INTO live_occupancy VALUES (?,?,?,?,?)", row)
    if len(block.flows.hour):
        used, which = np.unique(block.flows[1:3], return_inverse=True)
        ends = which.reshape(2, -1)
        flows = block.flows._replace(origin=ends[0], destination=ends[1])
        body = msgspec.msgpack.encode(
            [[block.names[n] for n in used], *(c.tolist() for c in flows)]
        )
        hour = int(block.flows.hour[0])
        db.execute("INSERT OR REPLACE INTO live_flows VALUES (?,?,?)", (hour, now_ms(), body))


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
