"""Everything that a data directory stores, opened together, and a consistent copy of it."""

import shutil
from pathlib import Path

from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.files import sync
from mobstream.journal.database import ShouldRetry
from mobstream.journal.records import Journal
from mobstream.occupancy.store import LiveOccupancy
from mobstream.positioning.store import PositionStore
from mobstream.results.progress import Progress
from mobstream.results.provisional import ProvisionalStore
from mobstream.results.store import WindowStore

# Everything that a data directory stores, opened together.


class Archive:
    def __init__(self, data: DataDir, patience: ShouldRetry | None = None) -> None:
        self.data = data
        self.journal = Journal(data.journal_file, patience)
        self.progress = Progress(data.progress_file, patience)
        self.store = WindowStore(data.windows)
        self.occupancy = LiveOccupancy(self.progress.db)
        self.provisional = ProvisionalStore(data.provisional)
        self.positions = PositionStore(data.positions, self.progress, self.journal)

    def close(self) -> None:
        self.journal.close()
        self.progress.close()


# A consistent copy of a data directory, taken while the service runs or not.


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
        if data.watch_file.exists():
            shutil.copy(data.watch_file, copy.watch_file)
        archive.progress.db.copy_to(copy.progress_file)
        archive.journal.db.copy_to(copy.journal_file)
        for source, folder in ((data.windows, copy.windows), (data.positions, copy.positions)):
            shutil.copytree(source, folder, ignore=shutil.ignore_patterns(".*"))
    for path in target.rglob("*"):
        sync(path)
    data.copy_stamp(copy)  # Last, since no command opens a directory that lacks it.
