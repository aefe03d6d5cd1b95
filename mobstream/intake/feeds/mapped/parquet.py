"""The rows of a Parquet file, for a mapping. Only the mapped columns are read."""

import io
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mobstream.files import column_name
from mobstream.intake.feeds.documents import Document
from mobstream.intake.feeds.feed import NotEvents
from mobstream.intake.feeds.mapped.tables import match_columns
from mobstream.intake.records import CHUNK_ROWS


def parquet_batches(stream: io.BufferedReader, paths: list[str] | None) -> Iterator[list[Document]]:
    """A path is a column, or leads into one that is nested. None stands for every column."""
    # Parquet's index is at its end, which a pipe or a gzip stream cannot jump to.
    direct = isinstance(stream, io.BufferedReader) and stream.seekable()
    source = stream if direct else pa.BufferReader(stream.read())
    try:
        file = pq.ParquetFile(source)
        header = file.schema_arrow.names
        names = set(map(column_name, header))
        tops = [p if column_name(p) in names else p.partition(".")[0] for p in paths or header]
        found = match_columns(header, tops)
        columns = list(dict.fromkeys(found.values()))
        for batch in file.iter_batches(CHUNK_ROWS, columns=columns, use_threads=False):
            cells = [_cells(batch.column(column)) for column in found.values()]
            yield [dict(zip(found, row, strict=True)) for row in zip(*cells, strict=True)]
    except (pa.ArrowException, OSError, ValueError, ArithmeticError, LookupError):
        raise NotEvents("a damaged or unfinished Parquet file") from None


def _cells(column: Any) -> list[Any]:
    cells: list[Any] = column.cast(_plain(column.type)).to_pylist()
    return [dict(pairs or ()) for pairs in cells] if pa.types.is_map(column.type) else cells


def _plain(kind: Any) -> Any:
    """The nearest type that JSON has. A time becomes ISO 8601, with an offset if it has a zone."""
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        return pa.string()
    if pa.types.is_decimal(kind):
        return pa.float64()
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(_plain(kind.value_type))
    return kind
