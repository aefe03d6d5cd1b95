"""Closed windows on disk: one folder each, which appears whole, by one rename."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mobstream.events import SECOND_MS, Array
from mobstream.files import sync
from mobstream.results.state import STATE, read_state

if TYPE_CHECKING:
    import pyarrow as pa

    from mobstream.results.parquet import Piece

_STAMP = "%Y%m%dT%H%M%SZ"
_FOLDER = re.compile(r"(\d{8}T\d{6}Z)_r(\d+)")


@dataclass(frozen=True, order=True)
class StoredWindow:
    start: int
    revision: int
    folder: Path

    @property
    def manifest(self) -> dict[str, Any]:
        """The window's row of the `windows` table, and the digest of what it was made from."""
        try:
            return dict(json.loads((self.folder / "manifest.json").read_bytes()))
        except FileNotFoundError:
            if newer := self._successor():
                return newer.manifest
            raise

    def parts(self, name: str, columns: list[str] | None = None) -> Iterator["pa.Table"]:
        """A table in parts. There are none if it has expired, or its analysis failed."""
        from mobstream.results import parquet

        try:
            return parquet.read(self.folder / f"{name}.parquet", name, columns)
        except FileNotFoundError:
            newer = self._successor()
            return newer.parts(name, columns) if newer else iter(())

    def pieces(self, name: str) -> list["Piece"]:
        """As `parts`, to be read at will."""
        from mobstream.results import parquet

        try:
            return parquet.pieces(self.folder / f"{name}.parquet", name, self.start)
        except FileNotFoundError:
            newer = self._successor()
            return newer.pieces(name) if newer else []

    def _successor(self) -> "StoredWindow | None":
        """The revision that has replaced this one since it was listed."""
        latest = Store(self.folder.parent).at(self.start)
        return latest if latest and latest.revision > self.revision else None

    def rows(self, name: str) -> list[dict[str, Any]]:
        """A table as one dict a row."""
        return [row for part in self.parts(name) for row in part.to_pylist()]

    def steps(self) -> list[str]:
        """The steps whose state is still stored."""
        return sorted(file.name.removesuffix(STATE) for file in self.folder.glob(f"[!.]*{STATE}"))

    def state(self, name: str) -> dict[str, Array]:
        """What a step handed on to the next window."""
        return read_state(self.folder / f"{name}{STATE}")


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def windows(self) -> list[StoredWindow]:
        """The latest revision of every window, in order."""
        return list({window.start: window for window in self._revisions()}.values())

    def at(self, start: int) -> StoredWindow | None:
        return max(self._revisions(_stamp(start)), default=None)

    def before(self, start: int) -> StoredWindow | None:
        earlier = [name for name in self._names() if name < _stamp(start)]
        return max(self._revisions(max(earlier).partition("_")[0])) if earlier else None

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
        # Renamed first, so that nobody sees half a window.
        shutil.rmtree(window.folder.rename(self._folder / f".old-{window.folder.name}"))

    def sweep(self) -> None:
        """Remove what a crash left behind."""
        for leftover in (*self._folder.glob(".draft-*"), *self._folder.glob(".old-*")):
            shutil.rmtree(leftover, ignore_errors=True)
        for window in set(self._revisions()) - set(self.windows()):
            self.remove(window)

    def _names(self) -> list[str]:
        return list(filter(_FOLDER.fullmatch, os.listdir(self._folder)))  # noqa: PTH208

    def _revisions(self, prefix: str = "") -> list[StoredWindow]:
        found = []
        for name in self._names():
            if name.startswith(prefix):
                stamp, _, revision = name.partition("_r")
                start = int(datetime.fromisoformat(stamp).timestamp()) * SECOND_MS
                found.append(StoredWindow(start, int(revision), self._folder / name))
        return sorted(found)


def _stamp(start: int) -> str:
    return datetime.fromtimestamp(start // SECOND_MS, UTC).strftime(_STAMP)
