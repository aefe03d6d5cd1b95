"""Work in hand that must survive a crash: the windows to close, revise or publish, and counters.

All of it follows from the journal. The dataflow may hand over a close or a late record again after
a restart, which changes nothing. Features keep tables of their own in the same file.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from mobstream.journal.database import Database, ShouldRetry
from mobstream.model.calendar import Window

LOCATED = "located up to"
"""A counter: the journal position up to which every position is stored."""
LIVE_STATE_AT = "watched up to"
"""A counter: the journal position of the stored live state."""
DELIVERED = "alerts delivered up to"
"""A counter: live alerts up to this journal position are stored again, but not delivered again."""
LATE_COUNTED = "late events counted up to"
"""A counter: late events up to this journal position are already among the rejects."""
IN_STEP = "in step with the snapshots"
"""A counter. Until it is 1, this file may lack what the snapshots take as done."""
PEOPLE_FROM = "people counted from"
"""A counter: the time up to which release 0.1.0 made the occupancy, which had no people."""
LAST_ERASURE = "last erasure"
"""A counter that changes with each `forget`, so that readers drop what they have cached."""

_SCHEMA = """
CREATE TABLE IF NOT EXISTS closes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, start INTEGER, end INTEGER, seq INTEGER,
    unsent INTEGER, provisional INTEGER, closed INTEGER DEFAULT 0, UNIQUE (seq, start));
CREATE INDEX IF NOT EXISTS to_close ON closes (id) WHERE NOT closed;
CREATE INDEX IF NOT EXISTS to_send ON closes (id) WHERE unsent;
CREATE TABLE IF NOT EXISTS stale (
    start INTEGER PRIMARY KEY, end INTEGER, seq INTEGER, publish INTEGER, revision INTEGER);
CREATE TABLE IF NOT EXISTS forgotten (tombstone INTEGER PRIMARY KEY, upto INTEGER);
CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, value INTEGER);
"""
_INSERT = "INSERT OR IGNORE INTO closes VALUES (NULL,?,?,?,?,?,0)"


class Progress:
    """The file `progress.db`."""

    def __init__(self, path: Path, should_retry: ShouldRetry | None = None) -> None:
        self.db = Database(path, _SCHEMA, should_retry)
        self.closes = CloseQueue(self.db)

    def close(self) -> None:
        self.db.close()

    def forgotten(self, seq: int) -> set[int]:
        """The tombstones of the devices that were erased after this position in the journal."""
        sql = "SELECT tombstone FROM forgotten WHERE upto >= ?"
        return {value for (value,) in self.db.query(sql, (seq,))}

    def counter(self, name: str) -> int | None:
        """None if it has never been set."""
        value: int | None = self.db.value("SELECT value FROM counters WHERE name = ?", (name,))
        return value

    def set_counter(self, name: str, value: int) -> None:
        self.db.change("INSERT OR REPLACE INTO counters VALUES (?,?)", (name, value))


class Job(NamedTuple):
    """A window to close, revise or score provisionally. It is `unsent` until it is published."""

    id: int
    start: int
    end: int
    seq: int | None
    """The journal position to close at. A revision has none, since it takes all that has come."""
    provisional: bool
    unsent: bool

    @property
    def window(self) -> Window:
        return Window(self.start, self.end)


class CloseQueue:
    """Jobs are done in order. A stale window waits apart until it is made a job."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, closes: Sequence[tuple[int, int, int, bool, bool]]) -> None:
        """Provisional scores that are still waiting give way to anything newer."""

        def queue(db: sqlite3.Connection) -> None:
            for close in closes:
                if (added := db.execute(_INSERT, close)).rowcount:
                    sql = "UPDATE closes SET closed = 1, unsent = 0 WHERE NOT closed"
                    db.execute(f"{sql} AND provisional AND id < ?", (added.lastrowid,))

        self._db.write(queue)

    def next_to_close(self) -> Job | None:
        return next(iter(self._jobs("NOT closed", limit=1)), None)

    def next_to_send(self, without: Iterable[Job] = ()) -> Job | None:
        """The oldest job that is closed and not yet published, apart from those in `without`."""
        others = f"id NOT IN ({', '.join(f'{job.id:d}' for job in without)})"
        return next(iter(self._jobs(f"unsent AND closed AND {others}", limit=1)), None)

    def closed_after(self, job_id: int) -> list[Job]:
        """Up to 100 closed jobs after `job_id`, in order, leaving out provisional ones."""
        return self._jobs(f"id > {job_id:d} AND closed AND NOT provisional", limit=100)

    def last_id(self) -> int:
        return int(self._db.value("SELECT seq FROM sqlite_sequence WHERE name = 'closes'") or 0)

    def mark_closed(self, job: Job) -> None:
        """Note that the job's window is stored, so that it is not closed again."""
        self._db.change("UPDATE closes SET closed = 1 WHERE id = ?", (job.id,))

    def mark_sent(self, job: Job) -> None:
        """Note that the job's results no longer wait to be published."""
        self._db.change("UPDATE closes SET unsent = 0 WHERE id = ?", (job.id,))

    def closed_at(self, start: int) -> int | None:
        """The journal position of a window's latest close, revisions aside, if it is remembered."""
        sql = "SELECT max(seq) FROM closes WHERE start = ? AND closed AND NOT provisional"
        seq: int | None = self._db.value(sql, (start,))
        return seq

    def waiting(self) -> list[Window]:
        """The windows that are queued to close."""
        sql = "SELECT DISTINCT start, end FROM closes WHERE NOT closed AND NOT provisional"
        return list(map(Window._make, self._db.query(sql)))

    def stale(self) -> list[Window]:
        """The closed windows that wait to be revised, in order."""
        return list(map(Window._make, self._db.query("SELECT start, end FROM stale ORDER BY 1")))

    def mark_stale(
        self, windows: Iterable[Window], *, publish: bool, seq: int = 0, anew: bool = False
    ) -> None:
        """Note that windows lack the journal record `seq`.

        With `anew`, each counts as changed even if closing it again makes no new revision.
        """
        windows = list(windows)
        self._db.write(lambda db: _mark_stale(db, windows, publish, seq, anew))

    def begin_revision(self, window: Window, stored_revision: int) -> None:
        """Make a stale window a job."""

        def begin(db: sqlite3.Connection) -> None:
            sql = "UPDATE stale SET revision = coalesce(revision, ?) WHERE start = ?"
            values = (stored_revision, window.start)
            [(publish,)] = db.execute(f"{sql} RETURNING publish", values).fetchall()
            db.execute(_INSERT, (*window, None, publish, False))

        self._db.write(begin)

    def end_revision(
        self, job: Job, seq: int, stored_revision: int, following: Window | None
    ) -> None:
        """The window now has the events up to `seq`. If it changed, the one after it is stale."""

        def end(db: sqlite3.Connection) -> None:
            sql = "SELECT revision FROM stale WHERE start = ?"
            if db.execute(sql, (job.start,)).fetchone() == (stored_revision,):
                db.execute("DELETE FROM closes WHERE id = ?", (job.id,))
            else:
                db.execute("UPDATE closes SET closed = 1 WHERE id = ?", (job.id,))
                if job.unsent:  # An absent broker gets only the latest revision.
                    sql = "UPDATE closes SET unsent = 0 WHERE unsent AND NOT provisional"
                    db.execute(f"{sql} AND start = ? AND id < ?", (job.start, job.id))
                _mark_stale(db, [following] if following else [], job.unsent, 0, False)
            db.execute("DELETE FROM stale WHERE start = ? AND seq <= ?", (job.start, seq))
            db.execute("UPDATE stale SET revision = NULL WHERE start = ?", (job.start,))

        self._db.write(end)

    def put_off(self, job: Job) -> None:
        """Let a window that cannot close wait among the stale ones, so that later ones can."""

        def put_off(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM closes WHERE id = ?", (job.id,))
            _mark_stale(db, [job.window], job.unsent, 0, job.seq is not None)

        self._db.write(put_off)

    def drop_done(self, before_seq: int) -> None:
        """Forget the finished jobs that the dataflow will not hand over again."""
        first_kept = f"SELECT min(id) FROM closes WHERE seq >= {before_seq:d}"
        old = f"seq < {before_seq:d} OR seq IS NULL AND id < ({first_kept})"
        self._db.change(f"DELETE FROM closes WHERE closed AND NOT unsent AND ({old})")

    def _jobs(self, condition: str, limit: int) -> list[Job]:
        sql = f"SELECT {', '.join(Job._fields)} FROM closes WHERE {condition} ORDER BY id LIMIT ?"
        return [Job(*row) for row in self._db.query(sql, (limit,))]


def _mark_stale(
    db: sqlite3.Connection, windows: list[Window], publish: bool, seq: int, anew: bool
) -> None:
    db.executemany(
        "INSERT INTO stale VALUES (?,?2,?3,?4,?5) ON CONFLICT DO UPDATE SET end = ?2,"
        " seq = max(seq, ?3), publish = publish OR ?4, revision = coalesce(?5, revision)",
        [(*window, seq, publish, 0 if anew else None) for window in windows],
    )
