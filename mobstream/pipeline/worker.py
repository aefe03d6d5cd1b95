"""The worker process: its jobs, and repairing the damaged files that they meet.

It closes windows, so that seconds of computing never stall the intake. A damaged file is set
aside, and derived again from the journal.
"""

import sqlite3
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mobstream.alerts.store import AlertStore
from mobstream.contacts.deduplicate import DeviceIndex
from mobstream.datadir import DataDir, damage_mark, set_aside
from mobstream.embedding.store import ProvisionalStore
from mobstream.errors import DamagedFile
from mobstream.intake.replay import last_rebuild
from mobstream.journal.config import ConfigSnapshot
from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS
from mobstream.pipeline.close_window import close_window
from mobstream.pipeline.provisional import update_open_window
from mobstream.pipeline.rebuild import locate_scans_again
from mobstream.positioning.live import LivePositioning
from mobstream.positioning.queue import PositionQueue
from mobstream.positioning.store import PositionStore
from mobstream.processes import (
    LARGE_WORKER_MIB,
    give_back_memory,
    keep_freed_memory,
    keep_pandas_out,
)
from mobstream.results import parquet
from mobstream.results.archive import Archive
from mobstream.results.progress import IN_STEP
from mobstream.results.retention import Cutoffs, expire
from mobstream.results.store import MANIFEST, STATE, StoredWindow

_SUMMARY = {MANIFEST, "windows.parquet"}
"""Each of these can be written again from the other."""


class Repair:
    """For the worker, which must hold the lock on the results."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._journal, self._data = archive, archive.journal, archive.data
        self._config = ConfigSnapshot.latest(archive.journal)

    def everything(self) -> None:
        """Look at the end of every file, which shows one that is cut short."""
        archive = self._archive
        windows = archive.store.windows()
        for window, following in zip(windows, [*windows[1:], None], strict=False):
            self._check(window, following)
        unfolded = archive.of(PositionQueue).days()
        for day in archive.of(PositionStore).days():
            file = archive.of(PositionStore).file(day)
            if not _is_whole(file) and (file.exists() or day not in unfolded):
                self.file(file)
        for file in archive.of(ProvisionalStore).files().values():
            if not _is_whole(file):
                self.file(file)
        if not archive.progress.counter(IN_STEP):
            for window in windows:
                archive.of(AlertStore).post(window, outlets=())

    def file(self, path: Path) -> None:
        """Raises `DamagedFile` if it is of no kind that can be repaired here."""
        if path.parent == self._data.positions:
            self._positions(path)
        elif path == self._data.live_state_file:
            set_aside(path, self._data.damaged, "it is derived again from the journal")
        elif path.parent == self._data.provisional:
            set_aside(path, self._data.damaged, "the next hour's scores take its place")
        elif found := [w for w in self._archive.store.windows() if w.folder == path.parent]:
            self._window(found[0], {path.name})
        else:
            raise DamagedFile(path)

    def before(self, start: int, seq: int) -> None:
        """Derive again what the window at `start` is to be made from, if that is damaged."""
        store, chain = self._archive.store, list[Window]()
        while previous := store.before(start):
            self._check(previous, store.after(previous.start))
            if previous.manifest["digest"] or not self._has_events(previous):
                break
            chain.append(self._config.calendar.window_at(start := previous.start))
        for window in reversed(chain):
            close_window(self._archive, window, seq, revising=True)

    def _check(self, window: StoredWindow, following: StoredWindow | None) -> None:
        present = {file.name for file in window.folder.iterdir()}
        manifest = window.stored_manifest()
        bad = {name for name in present if not _is_whole(window.folder / name)}
        bad |= (_SUMMARY - present) | (set() if manifest else {MANIFEST})
        if manifest and manifest["digest"] and window.expiring_files():
            missing = set(manifest.get("files", ())) - present
            # Retention takes a window's state with the events of the one after it.
            if missing and all(map(self._has_events, filter(None, (window, following)))):
                bad |= missing
        if bad:
            self._window(window, bad)

    def _window(self, window: StoredWindow, names: set[str]) -> None:
        span = self._config.calendar.window_at(window.start)
        manifest = window.manifest
        if manifest["end"] == window.start:
            manifest["end"] = span.end
        if "set_up" not in manifest and (
            seq := self._archive.progress.closes.closed_at(span.start)
        ):
            manifest["set_up"] = seq
        lost = ", ".join(sorted(names - _SUMMARY))
        if self._has_events(window):
            consequence, manifest["digest"] = "its window is derived again", ""
            publish = self._config.publish
            self._archive.progress.closes.mark_stale([span], publish=publish, anew=True)
        elif lost:
            consequence = "it cannot be derived again, since retention has taken its events"
            manifest["note"] = "; ".join(filter(None, (manifest.get("note"), f"{lost} is lost")))
        else:
            consequence = "it is written again"
        for name in sorted(names & _SUMMARY):
            set_aside(window.folder / name, self._data.damaged, consequence)
        # The empty digest is stored first, so that a crash cannot leave the window looking whole.
        parquet.write_summary(window.folder, manifest)
        for name in sorted(names - _SUMMARY):
            set_aside(window.folder / name, self._data.damaged, consequence)

    def _has_events(self, window: StoredWindow) -> bool:
        start, end = self._config.calendar.window_at(window.start)
        hold_ms = self._config.settings.hold_ms
        return start == window.start and not self._journal.has_expired(start - hold_ms, end)

    def _positions(self, file: Path) -> None:
        """Locate the journal again from its start, since a track depends on all before it."""
        archive, journal = self._archive, self._journal
        store = archive.of(PositionStore)
        [day] = [day for day in store.days() if store.file(day) == file]
        # A scan that began before midnight may grow after it.
        sql = "SELECT max(seq) FROM records INDEXED BY by_time WHERE last_end >= ? AND first_ts < ?"
        last = journal.db.value(sql, (day * DAY_MS, (day + 2) * DAY_MS)) or 0
        positioning, seq, part = LivePositioning(), 0, -time.time_ns()
        positioning.apply(journal.all_names())
        while seq < last and (records := journal.after(seq)):
            seq, found = records[-1].seq, (positioning.apply(record, part) for record in records)
            archive.of(PositionQueue).add_new(
                [each.of_day(day)._replace(publish=False, memories={}) for each in found if each]
            )
        locate_scans_again(archive, last_rebuild(journal), day)
        whole = not journal.has_expired(day * DAY_MS, (day + 1) * DAY_MS)
        consequence = "it is derived again" + ("" if whole else ", as far as its events are kept")
        set_aside(file, self._data.damaged, consequence)
        if day in archive.of(PositionQueue).days():
            store.fold((day + 1) * DAY_MS)
        else:
            store.drop(day)


def _is_whole(file: Path) -> bool:
    """Both formats are written with their index last. A reader marks damage further in."""
    if damage_mark(file).exists():
        return False
    if file.name.endswith(STATE):
        return zipfile.is_zipfile(file)
    if file.suffix != ".parquet":
        return True
    if not file.exists() or (size := file.stat().st_size) < 12:
        return False
    with file.open("rb", buffering=0) as raw:
        raw.seek(size - 4)
        return raw.read() == b"PAR1"


class Worker:
    """Its jobs are the methods after `run`. Positions in the journal are called `seq`."""

    def __init__(self, data_path: Path) -> None:
        keep_freed_memory(LARGE_WORKER_MIB)
        keep_pandas_out()
        self.archive, self._worked = Archive(DataDir(data_path)), False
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
            self._worked = True
            give_back_memory(LARGE_WORKER_MIB)

    def idle(self) -> None:
        """Between jobs the worker holds on to nothing that it has freed."""
        if self._worked:
            self._worked = False
            give_back_memory(0)

    def check_files(self) -> None:
        Repair(self.archive).everything()

    def close_window(self, window: Window, seq: int, revising: bool) -> None:
        """Repair what the window is made from, close it, and file the positions up to its end."""
        Repair(self.archive).before(window.start, seq)
        close_window(self.archive, window, seq, revising=revising)
        self.file_positions(window.end)

    def score_provisionally(self, trailing: Window, seq: int) -> None:
        """Score the `trailing` span, and refresh the routes, from the journal up to `seq`."""
        Repair(self.archive).before(trailing.end, seq)
        update_open_window(self.archive, trailing, seq)

    def file_positions(self, before: int) -> None:
        """Move queued positions into the files of the UTC days that end by `before` (epoch ms)."""
        self.archive.of(PositionStore).fold(before)

    def expire(self, events_ms: int, results_ms: int, seq: int, waiting: Sequence[Window]) -> None:
        """Apply the two retention periods. `Cutoffs` explains `seq` and `waiting`."""
        expire(self.archive, Cutoffs.now(self.archive.journal, events_ms, results_ms, seq, waiting))
