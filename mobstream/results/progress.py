"""Work in hand that must survive a crash: windows to close or publish, positions and alerts.

Windows and positions are keyed by journal position, so the dataflow may hand one over again.
"""

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mobstream.alerts.store import AlertStore
from mobstream.journal.database import Database, ShouldRetry
from mobstream.journal.records import FOR_EVER, now_ms
from mobstream.model.events import (
    DAY_MS,
    MINUTE_MS,
    Array,
    concatenate,
    devices_in,
    distinct,
    involving,
    select,
)
from mobstream.model.ids import tombstone
from mobstream.results import closes

SOURCES = ("gps", "scan", "ap")
POSITION = np.dtype(
    [
        ("ts", "<i8"),
        ("device", "<i8"),
        ("source", "i1"),
        *((name, "<f8") for name in ("x", "y", "lat", "lon")),
        ("floor", "<i8"),  # The id of a name, or -1.
        ("building", "<i8"),
        ("error_m", "<f4"),
    ]
)
UNSENT_POSITIONS_EXPIRE_MS = 60 * MINUTE_MS
LOCATED = "located up to"
"""A counter: the journal position up to which every position is stored."""
WATCHED = "watched up to"
"""A counter: the journal position of the stored live state."""
TOLD = "alerts delivered up to"
"""A counter: live alerts up to this journal position are stored again, but not delivered again."""
LATE_COUNTED = "late events counted up to"
IN_STEP = "in step with the snapshots"
"""A counter. Until it is 1, this file may lack what the snapshots take as done."""

_SCHEMA = """
CREATE TABLE IF NOT EXISTS positions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, seq INTEGER, part INTEGER, arrived INTEGER, day INTEGER,
    growing INTEGER, last_ts INTEGER, body BLOB, UNIQUE (seq, part, growing, day));
CREATE INDEX IF NOT EXISTS by_day ON positions (day, last_ts);
CREATE TABLE IF NOT EXISTS memories (device INTEGER PRIMARY KEY, arrived INTEGER, body BLOB);
CREATE TABLE IF NOT EXISTS unsent_positions (id INTEGER PRIMARY KEY, due INTEGER, expires INTEGER);
CREATE TABLE IF NOT EXISTS sent_scans (
    ts INTEGER, device INTEGER, arrived INTEGER, PRIMARY KEY (ts, device)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS sent_by_age ON sent_scans (arrived);
CREATE TABLE IF NOT EXISTS position_days (day INTEGER PRIMARY KEY, arrived INTEGER);
CREATE TABLE IF NOT EXISTS alerts (
    id TEXT PRIMARY KEY, ts INTEGER, kind TEXT, subject TEXT, severity TEXT, reason TEXT,
    about TEXT, end INTEGER, peer TEXT, places TEXT, silenced INTEGER, window INTEGER,
    arrived INTEGER);
CREATE INDEX IF NOT EXISTS alerts_by_time ON alerts (ts);
CREATE INDEX IF NOT EXISTS alerts_by_kind ON alerts (kind);
CREATE INDEX IF NOT EXISTS alerts_by_subject ON alerts (subject);
CREATE INDEX IF NOT EXISTS open_alerts ON alerts (ts) WHERE end IS NULL;
CREATE TABLE IF NOT EXISTS deliveries (outlet TEXT, id TEXT, PRIMARY KEY (outlet, id));
CREATE TABLE IF NOT EXISTS silences (
    number INTEGER PRIMARY KEY AUTOINCREMENT, device TEXT, place TEXT, kind TEXT, start INTEGER,
    end INTEGER);
CREATE TABLE IF NOT EXISTS live_occupancy (
    last INTEGER, level INTEGER, first INTEGER, arrived INTEGER, body BLOB,
    PRIMARY KEY (last, level));
CREATE TABLE IF NOT EXISTS live_flows (hour INTEGER PRIMARY KEY, arrived INTEGER, body BLOB);
CREATE TABLE IF NOT EXISTS forgotten (tombstone INTEGER PRIMARY KEY, upto INTEGER);
CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, value INTEGER);
"""
_FORGOTTEN = "SELECT tombstone FROM forgotten WHERE upto >= ?"
_SETTLED = "id NOT IN (SELECT id FROM unsent_positions WHERE expires > ?)"


class OutOfOrder(NamedTuple):
    """Positions that are older than their device's latest: out of order, or repeated."""

    rows: Array
    slack_ms: Array
    """Each is a repeat if its device has a stored position at its time, or this long before."""


class PositionBatch(NamedTuple):
    """The `POSITION` rows that one part of a journal record gave."""

    seq: int
    part: int
    arrived: int
    publish: bool
    rows: Array
    growing: Array
    """From scans that other APs' reports may join for `gather_ms`. A later row replaces each."""
    gather_ms: int
    doubtful: OutOfOrder
    memories: dict[int, bytes]


class UnsentPositions(NamedTuple):
    id: int
    key: str
    """The same whenever these positions are computed again."""
    arrived: int
    growing: bool
    rows: Array


class Progress:
    def __init__(self, path: Path, patience: ShouldRetry | None = None) -> None:
        self.db = Database(path, closes.SCHEMA + _SCHEMA, patience)
        self.closes = closes.CloseQueue(self.db)
        self.alerts = AlertStore(self.db)

    def close(self) -> None:
        self.db.close()

    def add_positions(self, batches: list[PositionBatch]) -> None:
        self.db.write(lambda db: _add_all(db, batches))

    def unsent_positions(self, *, due: bool = True, limit: int = 64) -> list[UnsentPositions]:
        """Those that are due to be sent; or else all that wait for their scans to stop growing."""
        rows = self.db.query(
            "SELECT id, arrived || '/' || seq || '/' || part || '/' || growing || '/' || day,"
            " arrived, growing, body"
            " FROM unsent_positions CROSS JOIN positions USING (id)"
            f" WHERE expires > ?1 AND {'due <= ?1' if due else 'growing'} ORDER BY id LIMIT ?2",
            (now_ms(), limit),
        )
        return [
            UnsentPositions(i, key, arrived, bool(grows), np.frombuffer(body, POSITION))
            for i, key, arrived, grows, body in rows
        ]

    def next_due_ms(self) -> int | None:
        due: int | None = self.db.value(
            "SELECT min(due) FROM unsent_positions WHERE expires > ?", (now_ms(),)
        )
        return due

    def positions_since(self, day: int, ts: int) -> Array:
        """At least the day's batched positions from `ts` on."""
        rows = self.db.query("SELECT body FROM positions WHERE day = ? AND last_ts >= ?", (day, ts))
        return concatenate([np.frombuffer(body, POSITION) for (body,) in rows], POSITION)

    def memories(self) -> dict[int, bytes]:
        return dict(self.db.query("SELECT device, body FROM memories"))

    def was_sent(self, scan: tuple[int, int]) -> bool:
        """For the time and device of a scan that was growing."""
        return bool(self.db.value("SELECT 1 FROM sent_scans WHERE ts = ? AND device = ?", scan))

    def mark_positions_sent(self, batches: list[UnsentPositions]) -> None:
        def mark(db: sqlite3.Connection) -> None:
            for batch in batches:
                db.execute("DELETE FROM unsent_positions WHERE id = ?", (batch.id,))
                if batch.growing:
                    arrived = batch.arrived
                    db.execute("DELETE FROM sent_scans WHERE arrived < ?", (arrived - MINUTE_MS,))
                    # Read again, in case one of its devices has been forgotten meanwhile.
                    for (body,) in db.execute(
                        "SELECT body FROM positions WHERE id = ?", (batch.id,)
                    ).fetchall():
                        scans = np.frombuffer(body, POSITION)[["ts", "device"]].tolist()
                        db.executemany(
                            f"INSERT OR REPLACE INTO sent_scans VALUES (?,?,{arrived})", scans
                        )

        self.db.write(mark)

    def postpone_positions(self, batches: list[UnsentPositions]) -> None:
        """Each waits as long again as it has waited so far, and a second at least."""
        now = now_ms()
        rows = [(now + max(now - batch.arrived, 1000), batch.id) for batch in batches]
        sql = "UPDATE unsent_positions SET due = ? WHERE id = ?"
        self.db.write(lambda db: db.executemany(sql, rows))

    def position_days(self) -> list[int]:
        """The UTC days, counted from 1970, that have batches here."""
        return [day for (day,) in self.db.query("SELECT DISTINCT day FROM positions ORDER BY 1")]

    def positions_of(self, day: int, *, settled: bool = False) -> tuple[list[int], Array]:
        """A day's batches, in journal order; with `settled`, only those not waiting to be sent."""
        sql = f"SELECT id, body FROM positions WHERE day = ? AND {_SETTLED} ORDER BY seq, id"
        rows = self.db.query(sql, (day, now_ms() if settled else FOR_EVER)).fetchall()
        batches = [np.frombuffer(body, POSITION) for _, body in rows]
        return [batch for batch, _ in rows], concatenate(batches, POSITION)

    def drop_positions(self, batches: Iterable[int]) -> None:
        ids = [(batch,) for batch in batches]

        def drop(db: sqlite3.Connection) -> None:
            db.executemany("DELETE FROM positions WHERE id = ?", ids)
            db.executemany("DELETE FROM unsent_positions WHERE id = ?", ids)

        self.db.write(drop)

    def forgotten(self, seq: int) -> set[int]:
        """The tombstones of the devices that were erased after this position in the journal."""
        return {value for (value,) in self.db.query(_FORGOTTEN, (seq,))}

    def counter(self, name: str) -> int | None:
        value: int | None = self.db.value("SELECT value FROM counters WHERE name = ?", (name,))
        return value

    def set_counter(self, name: str, value: int) -> None:
        self.db.change("INSERT OR REPLACE INTO counters VALUES (?,?)", (name, value))


def _add_all(db: sqlite3.Connection, batches: list[PositionBatch]) -> None:
    for batch in batches:
        _add_positions(db, batch)


def _add_positions(db: sqlite3.Connection, found: PositionBatch) -> None:
    # The batch may have been on its way here while one of its devices was being forgotten.
    gone = []
    if tombstones := {value for (value,) in db.execute(_FORGOTTEN, (found.seq,))}:
        devices = {*devices_in([found.rows, found.growing]).tolist(), *found.memories}
        gone = [device for device in devices if tombstone(device) in tombstones]
    db.executemany(
        "INSERT OR REPLACE INTO memories VALUES (?,?,?)",
        [
            (device, found.arrived, body)
            for device, body in found.memories.items()
            if device not in gone
        ],
    )
    for growing, batch in enumerate((found.rows, found.growing)):
        if not len(rows := select(batch, ~involving(batch, gone)) if gone else batch):
            continue
        # A scan that began before midnight may grow after it, and belongs to the day before.
        days = rows["ts"] // DAY_MS
        for day in distinct(days).tolist():
            _add_batch(db, found, growing, day, select(rows, days == day))


def _add_batch(
    db: sqlite3.Connection, found: PositionBatch, growing: int, day: int, rows: Array
) -> None:
    where = (found.seq, found.part, found.arrived, day, growing, int(rows["ts"].max()))
    sql = "INSERT OR IGNORE INTO positions VALUES (NULL,?,?,?,?,?,?,?)"
    added = db.execute(sql, (*where, rows.view("u1").data))
    if added.rowcount and found.publish:
        due = found.arrived + found.gather_ms if growing else 0
        values = (added.lastrowid, due, found.arrived + UNSENT_POSITIONS_EXPIRE_MS)
        db.execute("INSERT INTO unsent_positions VALUES (?,?,?)", values)
    db.execute(
        "INSERT INTO position_days VALUES (?,?2)"
        " ON CONFLICT DO UPDATE SET arrived = ?2 WHERE arrived < ?2",
        (day, found.arrived),
    )
