"""A command's own small table, as CSV on stdout."""

import sys
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS
from mobstream.results import text


def print_csv(columns: Mapping[str, Any]) -> None:
    """Columns of text or numbers, as `export` would write them. NaN is unknown, so it is blank."""
    rows = pa.table({name: pa.array(cells, from_pandas=True) for name, cells in columns.items()})
    sys.stdout.buffer.write(text.csv_header(rows.schema))
    if len(rows):
        sys.stdout.buffer.write(text.csv_lines(rows, Calendar("UTC", DAY_MS)))
    sys.stdout.flush()
