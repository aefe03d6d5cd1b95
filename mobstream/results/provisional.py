"""The `nodes_provisional` table: a file for each hour, kept for two windows."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from mobstream.files import replacing
from mobstream.results import parquet

TABLE = "nodes_provisional"


class ProvisionalStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def files(self) -> dict[int, Path]:
        """By the instant that the scores are as of."""
        return dict(sorted((int(f.stem), f) for f in self._folder.glob("[0-9]*.parquet")))

    def write(self, ts: int, rows: pa.Table, keep_from: int) -> None:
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
