"""Work in hand that must survive a crash: windows to close or publish, and recent positions.

Both are keyed by journal position, so the dataflow may hand over the same item again.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mobstream.database import Database
from mobstream.events import DAY_MS, MINUTE_MS, Array, concatenate
from mobstream.journal import now_ms

SOURCES = ("gps", "scan")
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
UNSENT_POSITIONS_EXPIRE_MS = 15 * MINUTE_MS

_SCHEMA = """
CREATE TABLE IF NOT EXISTS closes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, start INTEGER, end INTEGER, seq INTEGER,
    unsent INTEGER, closed INTEGER DEFAULT 0, UNIQUE (seq, start));
CREATE INDEX IF NOT EXISTS to_close ON closes (id) WHERE NOT closed;
CREATE INDEX IF NOT EXISTS to_send ON closes (id) WHERE unsent;
CREATE TABLE IF NOT EXISTS positions (seq INTEGER PRIMARY KEY, day INTEGER, body BLOB);
CREATE INDEX IF NOT EXISTS by_day ON positions (day);
CREATE TABLE IF NOT EXISTS unsent_positions (seq INTEGER PRIMARY KEY, expires INTEGER);
"""
_SETTLED = "seq NOT IN (SELECT seq FROM unsent_positions WHERE expires > ?)"


class Job(NamedTuple):
    id: int
    start: int
    end: int
    seq: int


class Located(NamedTuple):
    """The `POSITION` rows that one journal record gave."""

    seq: int
    rows: Array
    publish: bool


class Progress:
    def __init__(self, path: Path) -> None:
        self._db = Database(path, _SCHEMA)

    def close(self) -> None:
        self._db.close()

    def queue_closes(self, closes: Iterable[tuple[int, int, int, bool]]) -> None:
        with self._db.transaction() as db:
            sql = "INSERT OR IGNORE INTO closes (start, end, seq, unsent) VALUES (?,?,?,?)"
            db.executemany(sql, closes)

    def next_to_close(self) -> Job | None:
        return next(iter(self._jobs("NOT closed", limit=1)), None)

    def next_to_send(self) -> Job | None:
        return next(iter(self._jobs("unsent AND closed", limit=1)), None)

    def closed_after(self, job_id: int) -> list[Job]:
        return self._jobs(f"id > {job_id:d} AND closed", limit=100)

    def mark_closed(self, job: Job) -> None:
        self._db.execute("UPDATE closes SET closed = 1 WHERE id = ?", (job.id,))

    def mark_sent(self, job: Job) -> None:
        self._db.execute("UPDATE closes SET unsent = 0 WHERE id = ?", (job.id,))

    def _jobs(self, condition: str, limit: int) -> list[Job]:
        sql = f"SELECT id, start, end, seq FROM closes WHERE {condition} ORDER BY id LIMIT ?"
        return [Job(*row) for row in self._db.execute(sql, (limit,))]

    def add_positions(self, batches: list[Located]) -> None:
        expires = now_ms() + UNSENT_POSITIONS_EXPIRE_MS
        with self._db.transaction() as db:
            for seq, rows, publish in batches:
                values = (seq, int(rows["ts"][0]) // DAY_MS, rows.view("u1").data)
                added = db.execute(
                    "INSERT OR IGNORE INTO positions VALUES (?,?,?)", values
                ).rowcount
                if added and publish:
                    db.execute(
                        "INSERT OR IGNORE INTO unsent_positions VALUES (?,?)", (seq, expires)
                    )

    def unsent_positions(self) -> list[tuple[int, Array]]:
        rows = self._db.execute(
            "SELECT seq, body FROM unsent_positions JOIN positions USING (seq)"
            " WHERE expires > ? ORDER BY seq LIMIT 32",
            (now_ms(),),
        )
        return [(seq, np.frombuffer(body, POSITION)) for seq, body in rows]

    def mark_positions_sent(self, seqs: Iterable[int]) -> None:
        with self._db.transaction() as db:
            db.executemany("DELETE FROM unsent_positions WHERE seq = ?", [(seq,) for seq in seqs])

    def position_days(self) -> list[int]:
        """The UTC days, counted from 1970, that have positions here."""
        return [day for (day,) in self._db.execute("SELECT DISTINCT day FROM positions ORDER BY 1")]

    def positions_of(self, day: int, *, settled: bool = False) -> tuple[list[int], Array]:
        """A day's batches, in journal order; with `settled`, only those not waiting to be sent."""
        sql = f"SELECT seq, body FROM positions WHERE day = ? AND {_SETTLED} ORDER BY seq"
        rows = self._db.execute(sql, (day, now_ms() if settled else 2**62)).fetchall()
        batches = [np.frombuffer(body, POSITION) for _, body in rows]
        return [seq for seq, _ in rows], concatenate(batches, POSITION)

    def drop_positions(self, seqs: list[int]) -> None:
        with self._db.transaction() as db:
            for table in ("positions", "unsent_positions"):
                db.executemany(f"DELETE FROM {table} WHERE seq = ?", [(seq,) for seq in seqs])
