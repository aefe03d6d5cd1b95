"""How our SQLite files are opened and written."""

import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from mobstream.errors import DamagedFile

Result = TypeVar("Result")
ShouldRetry: TypeAlias = Callable[[Exception], bool]
"""Told why a write failed, it waits, and says whether to try again."""

_BUSY_TIMEOUT_S = 60  # How long to wait for another writer. Set by hand.


def is_intact(path: Path, table: str | None = None) -> bool:
    """Whether SQLite finds every page of a file in order, and `table` in it. It reads them all."""
    try:
        with closing(sqlite3.connect(path, _BUSY_TIMEOUT_S)) as db:
            tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master")]
            verdict = db.execute("PRAGMA quick_check(1)").fetchone()
            return verdict == ("ok",) and table in (None, *tables)
    except sqlite3.DatabaseError as error:
        if _is_damage(error):
            return False
        raise


def _is_damage(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Database:
    """A file in WAL mode whose commits are on disk when they return, and whose deletes overwrite.

    Each thread has its own connection, so readers never wait for the writer.
    """

    def __init__(self, path: Path, schema: str, should_retry: ShouldRetry | None = None) -> None:
        self._path, self._should_retry = path, should_retry
        self._local = threading.local()
        self._opened: list[sqlite3.Connection] = []
        try:
            pragmas = "PRAGMA page_size=8192; PRAGMA journal_mode=WAL"
            self._connection.executescript(f"{pragmas}; {schema}")
        except sqlite3.DatabaseError as error:
            self.close()
            raise DamagedFile(path) if _is_damage(error) else error from None

    @property
    def _connection(self) -> sqlite3.Connection:
        connection: sqlite3.Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            connection = self._local.connection = sqlite3.connect(
                self._path, _BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
            )
            self._opened.append(connection)
            connection.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
        return connection

    def create(self, schema: str) -> None:
        """Make further tables, unless they are there. It cannot be part of a transaction."""
        self._connection.executescript(schema)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> sqlite3.Cursor:
        """Run a statement that only reads."""
        return self._connection.execute(sql, parameters)

    def value(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        """The first column of the first row, or None."""
        rows = self.query(sql, parameters).fetchall()
        return rows[0][0] if rows else None

    def write(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """Do `work` in one transaction. It is called again after a failure that is waited out."""
        while True:
            try:
                with self._connection as connection:
                    connection.execute("BEGIN IMMEDIATE")
                    return work(connection)
            except sqlite3.OperationalError as error:
                if not (self._should_retry and self._should_retry(error)):
                    raise

    def change(self, sql: str, parameters: Sequence[object] = ()) -> int:
        """One statement as a transaction. Returns how many rows it changed."""
        return self.write(lambda db: db.execute(sql, parameters).rowcount)

    def wipe_log(self) -> None:
        """Empty the write-ahead log, which still holds the old form of changed pages."""
        for _ in range(5):
            if not self.value("PRAGMA wal_checkpoint(TRUNCATE)"):
                return
            time.sleep(0.2)  # Another checkpoint may be under way.
        raise sqlite3.OperationalError(f"a reader is holding {self._path.name} open")

    def copy_to(self, path: Path) -> None:
        """Write a consistent copy, even while others write. Only the owner can read a new file."""
        path.touch(mode=0o600)
        with closing(sqlite3.connect(path)) as copy:
            self._connection.backup(copy)

    def close(self) -> None:
        while self._opened:
            self._opened.pop().close()
