"""Result tables as Parquet files that any reader sees as plain text, times and numbers."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mobstream.results.tables import SCHEMAS, TEXT, TIME

BATCH_ROWS = 1 << 17


def _columns(name: str, *types: pa.DataType) -> list[str]:
    return [field.name for field in SCHEMAS[name] if field.type in types]


def write(path: Path, name: str, parts: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(
        path,
        SCHEMAS[name],
        store_schema=False,
        write_statistics=False,
        use_dictionary=_columns(name, TEXT),
        dictionary_pagesize_limit=1 << 26,
        column_encoding=dict.fromkeys(_columns(name, TIME), "DELTA_BINARY_PACKED"),
    ) as writer:
        for part in parts:
            writer.write_table(part)


def write_summary(folder: Path, manifest: dict[str, Any]) -> None:
    """A window's manifest, and the row of the `windows` table that is part of it."""
    write(
        folder / "windows.parquet",
        "windows",
        [pa.Table.from_pylist([manifest], SCHEMAS["windows"])],
    )
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")


def read(path: Path, name: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Open the file now, so that it can be read even if it is replaced; then yield its parts."""
    source = pa.OSFile(str(path))
    stored = pq.read_metadata(source)
    texts = [column for column in _columns(name, TEXT) if column in stored.schema.names]
    file = pq.ParquetFile(source, metadata=stored, read_dictionary=texts, pre_buffer=False)
    schema = pa.schema([SCHEMAS[name].field(column) for column in columns or SCHEMAS[name].names])
    batches = file.iter_batches(BATCH_ROWS, columns=schema.names, use_threads=False)
    return (_completed(batch, schema) for batch in batches)


def _completed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    """A column that was added after the file was written is null."""
    arrays = [
        batch[field.name] if field.name in batch.schema.names else pa.nulls(len(batch), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(arrays, schema.names)
