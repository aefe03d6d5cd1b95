"""Filling a window's folder on a thread of its own, while the next table is being computed."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from mobstream.results import parquet
from mobstream.results.state import STATE, State, write_state


class Draft:
    """Leaving it waits until every file is written, and raises what any of them met."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._writer = folder, ThreadPoolExecutor(1)
        self._written: list[Future[None]] = []
        self.names: list[str] = []
        """Of the files so far."""

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._writer.shutdown(cancel_futures=error_type is not None)
        for written in () if error_type else self._written:
            written.result()

    def table(self, name: str, parts: Iterable[pa.Table]) -> None:
        self._add(f"{name}.parquet", lambda file: parquet.write(file, name, parts))

    def state(self, step: str, state: State) -> None:
        self._add(f"{step}{STATE}", lambda file: write_state(file, state))

    def _add(self, name: str, write: Callable[[Path], None]) -> None:
        self.names.append(name)
        self._written.append(self._writer.submit(write, self._folder / name))
