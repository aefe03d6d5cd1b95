"""Everything that a data directory stores, opened together, and a consistent copy of it."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.files import sync
from mobstream.journal.database import ShouldRetry
from mobstream.journal.host_clock import Cutoff
from mobstream.journal.records import Journal, now_ms
from mobstream.model.calendar import Calendar
from mobstream.model.tables import table_specs
from mobstream.results.progress import Progress
from mobstream.results.store import StoredWindow, WindowStore

if TYPE_CHECKING:
    from mobstream.results.parquet import LazyChunk
    from mobstream.results.query import RowFilter

Store = TypeVar("Store", bound="FeatureStore")


class Archive:
    """An open data directory. Any thread may use it, whether a service runs there or not.

    `should_retry` is asked after a write has failed, as on a full disk. `now` is the host's clock.
    """

    def __init__(
        self,
        data: DataDir,
        should_retry: ShouldRetry | None = None,
        now: Callable[[], int] = now_ms,
    ) -> None:
        self.data = data
        self.journal = Journal(data.journal_file, should_retry, now)
        self.progress = Progress(data.progress_file, should_retry)
        self.store = WindowStore(data.windows)
        self._stores: dict[type, Any] = {}

    def of(self, kind: type[Store]) -> Store:
        """A feature's own store, which is opened at its first use."""
        if kind not in self._stores:
            self._stores[kind] = kind(self)
        store: Store = self._stores[kind]
        return store

    def store_of(self, table: str) -> "FeatureStore":
        """The store that a table's declaration names."""
        name = table_specs()[table].store
        return self.of(resolve_name(f"mobstream.{name}") if name else FeatureStore)

    def feature_stores(self) -> list["FeatureStore"]:
        return list(dict.fromkeys(map(self.store_of, table_specs())))

    def close(self) -> None:
        self.journal.close()
        self.progress.close()


class FeatureStore:
    """What a feature keeps outside the windows' folders, and how that is read and deleted.

    As it stands, it serves a table that lies in those folders alone.
    """

    SCHEMA = ""
    """SQL that makes the feature's own tables in `progress.db`."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._db = archive, archive.progress.db
        self._now = archive.journal.now
        self._db.create(self.SCHEMA)

    def chunks(self, wanted: "RowFilter", calendar: Calendar, at: int) -> Iterator["LazyChunk"]:
        """The chunks that may hold wanted rows, from the one `at` on. They may hold others too."""
        start = max(wanted.span.start, at)
        first = start and calendar.window_at(start).start
        for window in self._archive.store.windows():
            if first <= window.start < wanted.span.end:
                yield from window.chunks(wanted.table)

    def forget(self, devices: list[int], labels: list[str]) -> Counter[str]:
        """Erase devices, which tables show by `labels`. Returns the rows removed from each."""
        return Counter()

    def expire(
        self, events: Cutoff, results: Cutoff, old: list[StoredWindow], kept: list[StoredWindow]
    ) -> None:
        """Delete what is past its retention period. The `old` windows are about to be emptied."""


def back_up(archive: Archive, target: Path) -> None:
    """The copy lacks the pseudonym key, and the snapshots, which the journal can stand in for."""
    data, copy = archive.data, DataDir(target)
    if copy.path.resolve().is_relative_to(data.path.resolve()):
        raise UserError("a backup cannot go inside the data directory")
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(target.iterdir()):
        raise UserError(f"{target} is not empty")
    with data.rewriting():
        # In this order, the journal has everything that the rest was made from.
        if data.live_state_file.exists():
            shutil.copy(data.live_state_file, copy.live_state_file)
        archive.progress.db.copy_to(copy.progress_file)
        archive.journal.db.copy_to(copy.journal_file)
        for source, folder in ((data.windows, copy.windows), (data.positions, copy.positions)):
            shutil.copytree(source, folder, ignore=shutil.ignore_patterns(".*"))
    for path in target.rglob("*"):
        sync(path)
    data.copy_stamp(copy)  # Last, since no command opens a directory that lacks it.
