"""The columns of each result table, and building tables from arrays."""

from typing import Any

import numpy as np
import pyarrow as pa

from mobstream.events import Array

TIME = pa.timestamp("ms", "UTC")
TEXT = pa.dictionary(pa.int32(), pa.string())
_COUNT, _SCORE, _REAL = pa.int64(), pa.float32(), pa.float64()

SCHEMAS: dict[str, pa.Schema] = {
    name: pa.schema(columns)
    for name, columns in {
        "windows": {
            "window": TIME,
            "end": TIME,
            **dict.fromkeys(("events", "nodes", "edges", "capped"), _COUNT),
            "coverage": _REAL,
            "method": TEXT,
            "revision": _COUNT,
            "failed": TEXT,
            "forward_slack": _REAL,
            "new_share": _REAL,
            "unknown_aps": TEXT,
        },
        "stays": {"device": TEXT, "ap": TEXT, "start": TIME, "end": TIME, "ended_by": TEXT},
        "edges": {"window": TIME, "a": TEXT, "b": TEXT, "seconds": _REAL},
        "nodes": {
            "window": TIME,
            "device": TEXT,
            **dict.fromkeys(("mobility", "importance", "importance_pct", "contact_change"), _SCORE),
            "degree": _COUNT,
        },
        "embeddings": {"window": TIME, "device": TEXT, "vector": pa.list_(_SCORE)},
        "positions": {
            "ts": TIME,
            "device": TEXT,
            "source": TEXT,
            **dict.fromkeys(("x", "y", "lat", "lon"), _REAL),
            "floor": TEXT,
            "building": TEXT,
            "error_m": _SCORE,
        },
        "rejects": {"feed": TEXT, "reason": TEXT, "count": _COUNT},
    }.items()
}


def text(codes: Array, labels: pa.Array | list[str | None] | list[str]) -> pa.Array:
    """A text column whose row `i` is `labels[codes[i]]`."""
    labels = pa.array(labels, pa.string())
    missing = labels.is_null().to_numpy(zero_copy_only=False)[codes] if labels.null_count else None
    indices = pa.array(codes.astype(np.int32, copy=False), mask=missing)
    return pa.DictionaryArray.from_arrays(indices, labels.fill_null(""), safe=False)


def table(name: str, **columns: Any) -> pa.Table:
    """A table from Arrow or NumPy columns. NaN becomes null, and a number fills its column."""
    length = max(len(column) for column in columns.values() if not np.isscalar(column))
    arrays = []
    for field in SCHEMAS[name]:
        column = columns[field.name]
        if np.isscalar(column):
            column = np.full(length, column)
        if isinstance(column, np.ndarray) and column.ndim == 2:
            offsets = np.arange(length + 1, dtype=np.int32) * column.shape[1]
            column = pa.ListArray.from_arrays(offsets, column.ravel())
        elif isinstance(column, np.ndarray):
            column = pa.array(np.ascontiguousarray(column), from_pandas=True)
        arrays.append(column.cast(field.type, safe=False))
    return pa.Table.from_arrays(arrays, schema=SCHEMAS[name])
