"""How our SQLite files are opened and written."""

import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

Result = TypeVar("Result")
Patience: TypeAlias = Callable[[Exception], bool]
"""Told why a write failed, it waits, and says whether to try again."""

_BUSY_TIMEOUT_S = 60


class Database:
    """A file in WAL mode whose commits are on disk when they return, and whose deletes overwrite.

    Each thread has its own connection, so readers never wait for the writer.
    """

    def __init__(self, path: Path, schema: str, patience: Patience | None = None) -> None:
        self._path, self._patience = path, patience
        self._local = threading.local()
        self._opened: list[sqlite3.Connection] = []
        self._connection.executescript(f"PRAGMA page_size=8192; PRAGMA journal_mode=WAL; {schema}")

    @property
    def _connection(self) -> sqlite3.Connection:
        connection: sqlite3.Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            connection = self._local.connection = sqlite3.connect(
                self._path, _BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
            )
            connection.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
            self._opened.append(connection)
        return connection

    def query(self, sql: str, parameters: Sequence[object] = ()) -> sqlite3.Cursor:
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
                if not (self._patience and self._patience(error)):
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
        path.touch(mode=0o600)
        with closing(sqlite3.connect(path)) as copy:
            self._connection.backup(copy)

    def close(self) -> None:
        while self._opened:
            self._opened.pop().close()
