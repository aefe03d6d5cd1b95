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
    file = pq.ParquetFile(path, read_dictionary=_columns(name, TEXT), pre_buffer=False)
    batches = file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
    return (pa.Table.from_batches([batch]) for batch in batches)
