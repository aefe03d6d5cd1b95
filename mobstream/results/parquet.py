"""Result tables as Parquet files that any reader sees as plain text, times and numbers."""

import json
import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from mobstream.model.state import State
from mobstream.results.store import MANIFEST, STATE, found_damaged, write_state
from mobstream.results.tables import SCHEMAS, TEXT, TIME, table_of_rows

BATCH_ROWS = 1 << 17  # Rows that are read at once. Set by hand, to bound memory.
_READING = {"pre_buffer": False, "page_checksum_verification": True}


class LazyChunk(NamedTuple):
    """A part of a table, not yet read. Chunks come in order of `at` and then `number`."""

    at: int
    number: int
    read: Callable[[list[str] | None], pa.Table]
    """Gives all columns; or at least those named, whose text may then be plain strings."""
    version: Hashable = None
    """If there is one, it changes whenever the rows do."""

    @classmethod
    def of(cls, at: int, rows: pa.Table) -> "LazyChunk":
        return cls(at, 0, lambda _columns: rows)


def _columns(name: str, *types: pa.DataType) -> list[str]:
    return [field.name for field in SCHEMAS[name] if field.type in types]


def write(path: Path, name: str, parts: Iterable[pa.Table]) -> None:
    """Write the parts as one file, with the schema of the table `name` and with checksums."""
    with pq.ParquetWriter(
        path,
        SCHEMAS[name],
        store_schema=False,
        write_statistics=False,
        write_page_checksum=True,
        use_dictionary=_columns(name, TEXT),
        dictionary_pagesize_limit=1 << 26,
        column_encoding=dict.fromkeys(_columns(name, TIME), "DELTA_BINARY_PACKED"),
    ) as writer:
        for part in parts:
            writer.write_table(part)


def write_summary(folder: Path, manifest: dict[str, Any]) -> None:
    """A window's manifest, and the row of the `windows` table that is part of it."""
    write(folder / "windows.parquet", "windows", [table_of_rows("windows", [manifest])])
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def read(path: Path, name: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Open the file now, so that it can be read even if it is replaced; then yield its parts."""
    source, schema = pa.OSFile(str(path)), _schema(name, columns)
    with _reading(path):
        file = _opened(source, name)

    def parts() -> Iterator[pa.Table]:
        with _reading(path):
            for batch in file.iter_batches(BATCH_ROWS, columns=schema.names, use_threads=False):
                yield _completed(batch, schema)

    return parts()


def chunks(path: Path, name: str, at: int) -> list[LazyChunk]:
    """As `read`, with a chunk for each row group."""
    source = pa.OSFile(str(path))
    with _reading(path):
        file, stat = _opened(source, name), os.fstat(source.fileno())

    def group(number: int, columns: list[str] | None) -> pa.Table:
        schema, reader = _schema(name, columns), file
        if columns and "device" in columns and file.metadata.num_rows <= BATCH_ROWS:
            # With about a row a device, building the dictionary is most of the work.
            reader = pq.ParquetFile(source, metadata=file.metadata, **_READING)
        with _reading(path):
            rows = reader.read_row_group(number, schema.names, use_threads=False)
        return _completed(rows, schema)

    return [
        LazyChunk(at, number, partial(group, number), (path, stat.st_ino, stat.st_mtime_ns, number))
        for number in range(file.num_row_groups)
    ]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None):  # Arrow reports a broken page as an OSError with none.
            raise
        raise found_damaged(path) from None


def _opened(source: pa.OSFile, name: str) -> pq.ParquetFile:
    stored = pq.read_metadata(source)
    texts = [column for column in _columns(name, TEXT) if column in stored.schema.names]
    return pq.ParquetFile(source, metadata=stored, read_dictionary=texts, **_READING)


def _schema(name: str, columns: list[str] | None) -> pa.Schema:
    return pa.schema([SCHEMAS[name].field(column) for column in columns or SCHEMAS[name].names])


def _completed(rows: pa.RecordBatch | pa.Table, schema: pa.Schema) -> pa.Table:
    """A column that was added after the file was written is null."""
    arrays = [
        rows[field.name] if field.name in rows.schema.names else pa.nulls(len(rows), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(arrays, schema.names)


class WindowDraft:
    """Fills a window's folder on a thread of its own, while the next table is being computed.

    Leaving it waits until every file is written, and raises what any of them met.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._writer = folder, ThreadPoolExecutor(1)
        self._written: list[Future[None]] = []
        self.names: list[str] = []
        """Of the files so far."""

    def __enter__(self) -> "WindowDraft":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._writer.shutdown(cancel_futures=error_type is not None)
        for written in () if error_type else self._written:
            written.result()

    def table(self, name: str, parts: Iterable[pa.Table]) -> None:
        """Queue a table to be written. `parts` is consumed later, on the writer's thread."""
        self._add(f"{name}.parquet", lambda file: write(file, name, parts))

    def state(self, step: str, state: State) -> None:
        """Queue the state that `step` hands on to the next window."""
        self._add(f"{step}{STATE}", lambda file: write_state(file, state))

    def _add(self, name: str, write: Callable[[Path], None]) -> None:
        self.names.append(name)
        self._written.append(self._writer.submit(write, self._folder / name))
