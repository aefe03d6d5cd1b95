"""The `nodes_provisional` table: a file for each hour, kept for two windows."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from mobstream.files import replacing
from mobstream.journal.host_clock import Cutoff
from mobstream.model.calendar import Calendar
from mobstream.model.events import SECOND_MS
from mobstream.results import parquet
from mobstream.results.archive import Archive, FeatureStore
from mobstream.results.erasure import erase_from_folder
from mobstream.results.query import RowFilter, chunks_by_time
from mobstream.results.store import StoredWindow

TABLE = "nodes_provisional"


class ProvisionalStore(FeatureStore):
    """Keeps the scores of the open window so far, in the folder `provisional/`."""

    def __init__(self, archive: Archive) -> None:
        super().__init__(archive)
        self._folder = archive.data.provisional

    def files(self) -> dict[int, Path]:
        """By the instant that the scores are as of."""
        return dict(sorted((int(f.stem), f) for f in self._folder.glob("[0-9]*.parquet")))

    def write(self, ts: int, rows: pa.Table, keep_from: int) -> None:
        """Store the scores as of `ts`, and delete those from before `keep_from`."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with replacing(self._folder / f"{ts}.parquet") as draft:
            parquet.write(draft, TABLE, [rows])
        for earlier, file in self.files().items():
            if earlier < keep_from:
                file.unlink()

    def between(self, start: int, end: int) -> Iterator[pa.Table]:
        for ts, file in self.files().items():
            if start <= ts < end:
                with suppress(FileNotFoundError):
                    yield from parquet.read(file, TABLE)

    def chunks(self, wanted: RowFilter, calendar: Calendar, at: int) -> Iterator[parquet.LazyChunk]:
        return chunks_by_time(self.between(max(wanted.span.start, at), wanted.span.end))

    def forget(self, devices: list[int], labels: list[str]) -> Counter[str]:
        return erase_from_folder(self._folder, TABLE, labels)

    def expire(
        self, events: Cutoff, results: Cutoff, old: list[StoredWindow], kept: list[StoredWindow]
    ) -> None:
        for file in self.files().values():
            if events.passed(file.stat().st_mtime * SECOND_MS):
                file.unlink()
