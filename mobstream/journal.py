"""The journal: every accepted event and change of set-up, in order. It determines all results.

A record holds a column batch of one kind of event from one UTC day, or it is a control record.
"""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from mobstream.database import Database
from mobstream.events import DAY_MS, KINDS, MAX_DURATION_MS, Array, Events, ends, select

Control: TypeAlias = Literal["settings", "inventory", "survey", "rewind", "settle"]

_SCHEMA = """
CREATE TABLE IF NOT EXISTS records (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, arrived INTEGER NOT NULL,
    first_ts INTEGER, last_end INTEGER, clock INTEGER, body BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS by_time ON records (last_end, first_ts, kind) WHERE last_end IS NOT NULL;
CREATE INDEX IF NOT EXISTS controls ON records (kind) WHERE last_end IS NULL;
CREATE TABLE IF NOT EXISTS names (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS rejects (
    feed TEXT, reason TEXT, count INTEGER NOT NULL, PRIMARY KEY (feed, reason));
"""
_INSERT = (
    "INSERT INTO records (kind, arrived, first_ts, last_end, clock, body) VALUES (?,?,?,?,?,?)"
)
_SELECT = "SELECT seq, kind, arrived, clock, body FROM records"
_READ_BYTES = 4 << 20
_READ_RECORDS = 500
FOR_EVER = 2**62


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Record(NamedTuple):
    seq: int
    kind: str
    arrived: int
    clock: int | None
    """Event time has reached this once the record is applied. Set on the last of a commit."""
    body: bytes

    @property
    def rows(self) -> Array:
        return np.frombuffer(self.body, KINDS[self.kind])


@dataclass
class Commit:
    """What goes into the journal together or not at all."""

    events: Events = field(default_factory=dict)
    clock: int | None = None
    names: dict[int, str] = field(default_factory=dict)
    rejects: Counter[str] = field(default_factory=Counter)
    feed: str = "events"


class Journal:
    def __init__(self, path: Path) -> None:
        self._db = Database(path, _SCHEMA)

    def close(self) -> None:
        self._db.close()

    def commit(self, commit: Commit) -> None:
        """Returns once everything is on disk. A clock with no events is written as a tick."""
        arrived = now_ms()
        records: list[list[Any]] = [
            [kind, arrived, int(day["ts"].min()), int(ends(day).max()), None, day.view("u1").data]
            for kind, rows in commit.events.items()
            for day in _by_utc_day(rows)
        ]
        if commit.clock is not None:
            records = records or [["tick", arrived, None, None, None, b""]]
            records[-1][4] = commit.clock
        with self._db.transaction() as db:
            db.executemany(_INSERT, records)
            db.executemany("INSERT OR IGNORE INTO names VALUES (?,?)", commit.names.items())
            db.executemany(
                "INSERT INTO rejects VALUES (?,?,?)"
                " ON CONFLICT DO UPDATE SET count = count + excluded.count",
                [(commit.feed, reason, count) for reason, count in (+commit.rejects).items()],
            )

    def note(self, kind: Control, body: bytes) -> None:
        """Append a control record."""
        self._db.execute(_INSERT, (kind, now_ms(), None, None, None, body))

    def latest(self, kind: Control, upto: int = FOR_EVER) -> Record | None:
        """The control record of a kind that is in force at position `upto`."""
        rows = self._db.execute(
            f"{_SELECT} INDEXED BY controls"
            " WHERE last_end IS NULL AND kind = ? AND seq <= ? ORDER BY seq DESC LIMIT 1",
            (kind, upto),
        ).fetchall()
        return Record(*rows[0]) if rows else None

    def after(self, seq: int) -> list[Record]:
        """The next few records."""
        records, size = [], 0
        cursor = self._db.execute(
            f"{_SELECT} WHERE seq > ? ORDER BY seq LIMIT ?",
            (seq, _READ_RECORDS),
        )
        for row in cursor:
            records.append(Record(*row))
            if (size := size + len(row[-1])) > _READ_BYTES:
                break
        cursor.close()
        return records

    def batches(self, start: int, end: int, upto: int) -> Iterator[tuple[str, Array]]:
        """The events up to position `upto` that start in, or last into, `start` to `end`."""
        for kind, body in self._db.execute(
            "SELECT kind, body FROM records INDEXED BY by_time"
            " WHERE last_end >= ? AND last_end < ? AND first_ts < ? AND seq <= ?",
            (start, end + DAY_MS + MAX_DURATION_MS, end, upto),
        ):
            yield kind, np.frombuffer(body, KINDS[kind])

    def between(self, start: int, end: int, upto: int) -> Events:
        """As `batches`, in one array a kind, with no event that lies wholly outside."""
        bodies = {kind: bytearray() for kind in KINDS}
        for kind, rows in self.batches(start, end, upto):
            bodies[kind] += rows.view("u1").data
        events = {}
        for kind, dtype in KINDS.items():
            rows = np.frombuffer(bodies.pop(kind), dtype)
            inside = (rows["ts"] < end) & ((rows["ts"] >= start) | (ends(rows) > start))
            events[kind] = select(rows, inside)
        return events

    def last_end(self) -> int | None:
        """When the last stored event is over. None if there are no events."""
        last: int | None = self._db.value(
            "SELECT max(last_end) FROM records WHERE last_end IS NOT NULL"
        )
        return last

    def clock(self) -> int | None:
        """The event time that was last written."""
        clock: int | None = self._db.value(
            "SELECT clock FROM records WHERE clock IS NOT NULL ORDER BY seq DESC LIMIT 1"
        )
        return clock

    def names(self, ids: Iterable[int]) -> dict[int, str]:
        """The stored names among `ids`. A pseudonymised device has none."""
        sql = "SELECT id, name FROM names WHERE id IN (SELECT value FROM json_each(?))"
        return dict(self._db.execute(sql, (json.dumps(list(ids)),)))

    def rejects(self) -> list[tuple[str, str, int]]:
        return self._db.execute("SELECT * FROM rejects ORDER BY feed, reason").fetchall()


def _by_utc_day(rows: Array) -> Iterator[Array]:
    days = rows["ts"] // DAY_MS
    if len(rows) and days.min() == days.max():
        yield rows
    elif len(rows):
        order = days.argsort(kind="stable")
        yield from np.split(rows.take(order), np.flatnonzero(np.diff(days[order])) + 1)
