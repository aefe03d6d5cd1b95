"""Closed windows on disk: one folder each, which appears whole, by one rename."""

import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.npyio import NpzFile

from mobstream.datadir import damage_mark
from mobstream.errors import DamagedFile
from mobstream.files import sync
from mobstream.model.events import DAY_MS, SECOND_MS
from mobstream.model.state import State, part_of
from mobstream.model.tables import table_specs

if TYPE_CHECKING:
    import pyarrow as pa

    from mobstream.results.parquet import LazyChunk

STATE = ".state.npz"
MANIFEST = "manifest.json"
_UNKNOWN: dict[str, Any] = {
    **dict.fromkeys(("events", "nodes", "edges", "capped", "refused", "coverage"), 0),
    **dict.fromkeys(("method", "failed", "new_share", "unknown_aps")),
    **dict.fromkeys(("forward_slack", "adaptive_slack")),
    "note": "this row was damaged, and its figures are lost",
}
_LONGEST_GAP_MS = 180 * DAY_MS
"""Longer than any vacation. A window that a wrong clock dates years back then affects no other."""
_STAMP = "%Y%m%dT%H%M%SZ"
_FOLDER = re.compile(r"(\d{8}T\d{6}Z)_r(\d+)")


@dataclass(frozen=True, order=True)
class StoredWindow:
    """One revision of a closed window. `start` is in epoch milliseconds."""

    start: int
    revision: int
    folder: Path

    @property
    def manifest(self) -> dict[str, Any]:
        """The window's row of the `windows` table, and what it was made from.

        If the file is damaged, the row comes from the table's own file, and the digest is empty.
        """
        if manifest := self.stored_manifest():
            return manifest
        if newer := self._successor():
            return newer.manifest
        try:
            [row] = self.rows("windows")
            row |= {name: round(row[name].timestamp() * SECOND_MS) for name in ("window", "end")}
        except (DamagedFile, ValueError):
            row = _UNKNOWN | {"window": self.start, "end": self.start, "revision": self.revision}
        return row | {"digest": "", "arrived": int(self.folder.stat().st_mtime * SECOND_MS)}

    def stored_manifest(self) -> dict[str, Any] | None:
        """None if the file is damaged or gone."""
        try:
            return dict(json.loads((self.folder / MANIFEST).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    def parts(self, name: str, columns: list[str] | None = None) -> Iterator["pa.Table"]:
        """A table in parts. There are none if it has expired, or its analysis failed."""
        from mobstream.results import parquet

        try:
            return parquet.read(self.folder / f"{name}.parquet", name, columns)
        except FileNotFoundError:
            newer = self._successor()
            return newer.parts(name, columns) if newer else iter(())

    def chunks(self, name: str) -> list["LazyChunk"]:
        """As `parts`, to be read at will."""
        from mobstream.results import parquet

        try:
            return parquet.chunks(self.folder / f"{name}.parquet", name, self.start)
        except FileNotFoundError:
            newer = self._successor()
            return newer.chunks(name) if newer else []

    def _successor(self) -> "StoredWindow | None":
        """The revision that has replaced this one since it was listed."""
        latest = WindowStore(self.folder.parent).at(self.start)
        return latest if latest and latest.revision > self.revision else None

    def rows(self, name: str) -> list[dict[str, Any]]:
        """A table as one dict a row."""
        return [row for part in self.parts(name) for row in part.to_pylist()]

    def expiring_files(self) -> list[Path]:
        """Those of its files that retention will take."""
        lasting = {"manifest", *(n for n, spec in table_specs().items() if spec.outlives_retention)}
        return [file for file in self.folder.iterdir() if file.stem not in lasting]

    def steps(self) -> list[str]:
        """The steps whose state is still stored."""
        return sorted(file.name.removesuffix(STATE) for file in self.folder.glob(f"[!.]*{STATE}"))

    def state(self, name: str, part: str | None = None, *, without: str | None = None) -> State:
        """What a step handed on to the next window, as `read_state` gives it."""
        return read_state(self.folder / f"{name}{STATE}", part, without=without)


class WindowStore:
    """The folder of closed windows. Each is found by its start, in epoch milliseconds."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def windows(self) -> list[StoredWindow]:
        """The latest revision of every window, in order."""
        return list({window.start: window for window in self._revisions()}.values())

    def at(self, start: int) -> StoredWindow | None:
        """The latest revision of the window that begins exactly at `start`, if there is one."""
        return max(self._revisions(_stamp(start)), default=None)

    def before(self, start: int) -> StoredWindow | None:
        """The window whose state the one at `start` carries on."""
        earlier = [name for name in self._names() if name < _stamp(start)]
        last = max(self._revisions(max(earlier).partition("_")[0])) if earlier else None
        return last if last and follows(last.start, start) else None

    def after(self, start: int) -> StoredWindow | None:
        """The first window that begins later."""
        later = [name for name in self._names() if name.partition("_")[0] > _stamp(start)]
        return max(self._revisions(min(later).partition("_")[0])) if later else None

    @contextmanager
    def committing(self, start: int, revision: int) -> Iterator[Path]:
        """Yield an empty folder to fill, which then takes the place of earlier revisions."""
        draft = self._folder / f".draft-{os.getpid()}"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
            for path in (*draft.iterdir(), draft):
                sync(path)
            superseded = self._revisions(_stamp(start))
            draft.rename(self._folder / f"{_stamp(start)}_r{revision}")
            sync(self._folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        for window in superseded:
            self.remove(window)

    def remove(self, window: StoredWindow) -> None:
        """Delete this revision's folder."""
        # Renamed first, so that nobody sees half a window.
        shutil.rmtree(window.folder.rename(self._folder / f".old-{window.folder.name}"))

    def sweep(self) -> None:
        """Remove what a crash left behind."""
        for leftover in (*self._folder.glob(".draft-*"), *self._folder.glob(".old-*")):
            shutil.rmtree(leftover, ignore_errors=True)
        for window in set(self._revisions()) - set(self.windows()):
            self.remove(window)

    def _names(self) -> list[str]:
        with os.scandir(self._folder) as entries:
            return [e.name for e in entries if _FOLDER.fullmatch(e.name) and e.is_dir()]

    def _revisions(self, prefix: str = "") -> list[StoredWindow]:
        found = []
        for name in self._names():
            if name.startswith(prefix):
                stamp, _, revision = name.partition("_r")
                start = int(datetime.fromisoformat(stamp).timestamp()) * SECOND_MS
                found.append(StoredWindow(start, int(revision), self._folder / name))
        return sorted(found)


def found_damaged(file: Path) -> DamagedFile:
    """The error to raise. A mark beside the file tells the next check, which reads only its end."""
    with suppress(OSError):
        damage_mark(file).touch()
    return DamagedFile(file)


def write_state(file: Path, state: State) -> None:
    """Write the arrays as an `.npz` file, in place. Use `files.replacing` to make it atomic."""
    with file.open("wb") as out:
        np.savez(out, allow_pickle=False, **state)


def read_state(file: Path, part: str | None = None, *, without: str | None = None) -> State:
    """The state, or the one `part` of it that was nested under that name, or all `without` one.

    It is empty if there is no such file. Raises `DamagedFile` if it fails its checksums.
    """
    try:
        with file.open("rb") as raw, NpzFile(raw) as arrays:
            if part:
                return part_of(arrays, part)
            return {key: arrays[key] for key in arrays if key.partition(".")[0] != without}
    except FileNotFoundError:
        return {}
    except (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError):
        raise found_damaged(file) from None


def follows(earlier: int, later: int) -> bool:
    """Whether a window is near enough to the one before it to carry on its state."""
    return later - earlier <= _LONGEST_GAP_MS


def _stamp(start: int) -> str:
    return datetime.fromtimestamp(start // SECOND_MS, UTC).strftime(_STAMP)
