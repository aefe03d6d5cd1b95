"""The worker process. It closes windows, so that seconds of computing never stall the intake."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mobstream.contacts.deduplicate import DeviceIndex
from mobstream.datadir import DataDir
from mobstream.errors import DamagedFile
from mobstream.model.calendar import Window
from mobstream.pipeline.close_window import close_window, score_provisionally
from mobstream.pipeline.repair import Repair
from mobstream.positioning.store import PositionStore
from mobstream.processes import give_back_memory
from mobstream.results.archive import Archive
from mobstream.results.retention import Cutoffs, expire


class Worker:
    """Its jobs are the methods after `run`. Positions in the journal are called `seq`."""

    def __init__(self, data_path: Path) -> None:
        self.archive = Archive(DataDir(data_path))
        with self.archive.data.rewriting():
            self.archive.store.sweep()
        DeviceIndex(np.arange(1))  # numba's own start-up is then over before the first job.

    def run(self, job: str, *arguments: object) -> str | None:
        """Do a job, repairing the damaged files that it meets. Returns why it failed, if it did."""
        try:
            with self.archive.data.rewriting():
                while True:
                    try:
                        getattr(self, job)(*arguments)
                    except DamagedFile as damaged:
                        Repair(self.archive).file(damaged.path)
                    else:
                        return None
        except (OSError, sqlite3.Error, MemoryError, DamagedFile) as error:
            return str(error) or "out of memory"
        finally:
            give_back_memory()

    def check_files(self) -> None:
        Repair(self.archive).everything()

    def close_window(self, window: Window, seq: int, revising: bool) -> None:
        Repair(self.archive).before(window.start, seq)
        close_window(self.archive, window, seq, revising=revising)
        self.file_positions(window.end)

    def score_provisionally(self, trailing: Window, seq: int) -> None:
        Repair(self.archive).before(trailing.end, seq)
        score_provisionally(self.archive, trailing, seq)

    def file_positions(self, before: int) -> None:
        self.archive.of(PositionStore).fold(before)

    def expire(self, events_ms: int, results_ms: int, seq: int, waiting: Sequence[Window]) -> None:
        expire(self.archive, Cutoffs.now(self.archive.journal, events_ms, results_ms, seq, waiting))
