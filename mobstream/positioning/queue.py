"""Positions between being found and being published and filed. It needs no Arrow.

They are keyed by journal position, so the dataflow may hand a batch over again.
"""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.journal.records import FOR_EVER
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
from mobstream.results.archive import FeatureStore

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
Positions: TypeAlias = NDArray[np.void]
UNSENT_POSITIONS_EXPIRE_MS = 60 * MINUTE_MS  # Older ones are not published. Set by hand.
FILED = "positions filed up to"
"""A counter, set when this queue was lost: up to this journal position, the files are right."""
_SETTLED = "id NOT IN (SELECT id FROM unsent_positions WHERE expires > ?)"


class OutOfOrder(NamedTuple):
    """Positions that are older than their device's latest: out of order, or repeated."""

    rows: Positions
    slack_ms: Array
    """Each is a repeat if its device has a stored position at its time, or this long before."""


class PositionBatch(NamedTuple):
    """The `POSITION` rows that one part of a journal record gave."""

    seq: int
    part: int
    arrived: int
    publish: bool
    rows: Positions
    pending: Positions
    """From scans that other APs' reports may join for `gather_ms`. A later row replaces each."""
    gather_ms: int
    out_of_order: OutOfOrder
    memories: dict[int, bytes]

    def of_day(self, day: int) -> "PositionBatch":
        """With the rows of one UTC day alone."""
        rows, pending, older = (
            each["ts"] // DAY_MS == day
            for each in (self.rows, self.pending, self.out_of_order.rows)
        )
        return self._replace(
            rows=self.rows[rows],
            pending=self.pending[pending],
            out_of_order=OutOfOrder(*(column[older] for column in self.out_of_order)),
        )


class UnsentPositions(NamedTuple):
    """A stored batch that waits to be published. `pending` marks scans that may yet grow."""

    id: int
    key: str
    """The same whenever these positions are computed again."""
    arrived: int
    pending: bool
    rows: Positions


class QueuedDay(NamedTuple):
    """The ids of a UTC day's batches, and their rows: `newer` ones overrule the day's file."""

    batches: list[int]
    older: Positions
    """Found again after the queue was lost. The day's file may have better ones, from a rebuild."""
    newer: Positions


class PositionQueue(FeatureStore):
    """The batches that are not yet in a day's file, and what is remembered of each device."""

    # The column `growing` marks a batch of `pending` rows.
    SCHEMA = """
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
"""

    def add(self, batches: list[PositionBatch]) -> None:
        """Store them in one transaction, leaving out their rows that are out of order."""

        def add(db: sqlite3.Connection) -> None:
            for batch in batches:
                _add_positions(db, batch, self._archive.progress.forgotten(batch.seq))

        self._db.write(add)

    def add_new(self, batches: list[PositionBatch]) -> None:
        """As `add`, with those of the rows out of order that repeat no stored position."""
        waiting: list[PositionBatch] = []
        for found in batches:
            if len(found.out_of_order.rows):
                from mobstream.positioning.store import PositionStore

                self.add(waiting)
                waiting = []
                older = self._archive.of(PositionStore).not_stored(found.out_of_order)
                found = found._replace(rows=concatenate([older, found.rows], POSITION))
            waiting.append(found)
        self.add(waiting)

    def erase(self, device: int) -> int:
        """Remove a device, and return how many positions it had here."""
        return self._db.write(lambda db: _erase(db, device))

    def unsent(self, *, due: bool = True, limit: int = 64) -> list[UnsentPositions]:
        """Those that are due to be sent; or else all that wait for their scans to stop growing."""
        rows = self._db.query(
            "SELECT id, arrived || '/' || seq || '/' || part || '/' || growing || '/' || day,"
            " arrived, growing, body"
            " FROM unsent_positions CROSS JOIN positions USING (id)"
            f" WHERE expires > ?1 AND {'due <= ?1' if due else 'growing'} ORDER BY id LIMIT ?2",
            (self._now(), limit),
        )
        return [
            UnsentPositions(i, key, arrived, bool(grows), np.frombuffer(body, POSITION))
            for i, key, arrived, grows, body in rows
        ]

    def next_due_ms(self) -> int | None:
        due: int | None = self._db.value(
            "SELECT min(due) FROM unsent_positions WHERE expires > ?", (self._now(),)
        )
        return due

    def since(self, day: int, ts: int) -> Positions:
        """At least the day's batched positions from `ts` on."""
        rows = self._db.query(
            "SELECT body FROM positions WHERE day = ? AND last_ts >= ?", (day, ts)
        )
        return concatenate([np.frombuffer(body, POSITION) for (body,) in rows], POSITION)

    def memories(self) -> dict[int, bytes]:
        return dict(self._db.query("SELECT device, body FROM memories"))

    def was_sent(self, scan: tuple[int, int]) -> bool:
        """For the time and device of a scan that was growing."""
        return bool(self._db.value("SELECT 1 FROM sent_scans WHERE ts = ? AND device = ?", scan))

    def mark_sent(self, batches: list[UnsentPositions]) -> None:
        def mark(db: sqlite3.Connection) -> None:
            for batch in batches:
                db.execute("DELETE FROM unsent_positions WHERE id = ?", (batch.id,))
                if batch.pending:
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

        self._db.write(mark)

    def postpone(self, batches: list[UnsentPositions]) -> None:
        """Each waits as long again as it has waited so far, and a second at least."""
        now = self._now()
        rows = [(now + max(now - batch.arrived, 1000), batch.id) for batch in batches]
        sql = "UPDATE unsent_positions SET due = ? WHERE id = ?"
        self._db.write(lambda db: db.executemany(sql, rows))

    def days(self) -> list[int]:
        """The UTC days, counted from 1970, that have batches here."""
        return [day for (day,) in self._db.query("SELECT DISTINCT day FROM positions ORDER BY 1")]

    def of_day(self, day: int, *, settled: bool = False) -> QueuedDay:
        """A day's batches; with `settled`, only those that are not waiting to be sent."""
        filed = self._archive.progress.counter(FILED) or 0
        sql = "SELECT id, seq <= ? AND part >= 0, body FROM positions WHERE day = ?"
        values = (filed, day, self._now() if settled else FOR_EVER)
        rows = self._db.query(f"{sql} AND {_SETTLED} ORDER BY seq, id", values).fetchall()
        older, newer = (
            concatenate(
                [np.frombuffer(row[2], POSITION) for row in rows if row[1] == old], POSITION
            )
            for old in (True, False)
        )
        return QueuedDay([row[0] for row in rows], older, newer)

    def drop(self, batches: Iterable[int]) -> None:
        ids = [(batch,) for batch in batches]

        def drop(db: sqlite3.Connection) -> None:
            db.executemany("DELETE FROM positions WHERE id = ?", ids)
            db.executemany("DELETE FROM unsent_positions WHERE id = ?", ids)

        self._db.write(drop)


def _add_positions(db: sqlite3.Connection, found: PositionBatch, tombstones: set[int]) -> None:
    # The batch may have been on its way here while one of its devices was being forgotten.
    gone = []
    if tombstones:
        devices = {*devices_in([found.rows, found.pending]).tolist(), *found.memories}
        gone = [device for device in devices if tombstone(device) in tombstones]
    db.executemany(
        "INSERT OR REPLACE INTO memories VALUES (?,?,?)",
        [
            (device, found.arrived, body)
            for device, body in found.memories.items()
            if device not in gone
        ],
    )
    for pending, batch in enumerate((found.rows, found.pending)):
        if not len(rows := select(batch, ~involving(batch, gone)) if gone else batch):
            continue
        # A scan that began before midnight may grow after it, and belongs to the day before.
        days = rows["ts"] // DAY_MS
        for day in distinct(days).tolist():
            _add_batch(db, found, pending, day, select(rows, days == day))


def _add_batch(
    db: sqlite3.Connection, found: PositionBatch, pending: int, day: int, rows: Positions
) -> None:
    where = (found.seq, found.part, found.arrived, day, pending, int(rows["ts"].max()))
    sql = "INSERT OR IGNORE INTO positions VALUES (NULL,?,?,?,?,?,?,?)"
    added = db.execute(sql, (*where, rows.view("u1").data))
    if added.rowcount and found.publish:
        due = found.arrived + found.gather_ms if pending else 0
        values = (added.lastrowid, due, found.arrived + UNSENT_POSITIONS_EXPIRE_MS)
        db.execute("INSERT INTO unsent_positions VALUES (?,?,?)", values)
    db.execute(
        "INSERT INTO position_days VALUES (?,?2)"
        " ON CONFLICT DO UPDATE SET arrived = ?2 WHERE arrived < ?2",
        (day, found.arrived),
    )


def _erase(db: sqlite3.Connection, device: int) -> int:
    for table in ("memories", "sent_scans"):
        db.execute(f"DELETE FROM {table} WHERE device = ?", (device,))
    count = 0
    sql = "SELECT id FROM positions WHERE instr(body, ?)"
    for (batch,) in db.execute(sql, (device.to_bytes(8, "little"),)).fetchall():
        [body] = db.execute("SELECT body FROM positions WHERE id = ?", (batch,)).fetchone()
        rows = np.frombuffer(body, POSITION)
        rest = select(rows, rows["device"] != device)
        db.execute("UPDATE positions SET body = ? WHERE id = ?", (rest.tobytes(), batch))
        count += len(rows) - len(rest)
    return count
