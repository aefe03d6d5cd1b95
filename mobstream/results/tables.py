"""The columns of each result table, and building tables from arrays."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.model.events import Array

TIME = pa.timestamp("ms", "UTC")
TEXT = pa.dictionary(pa.int32(), pa.string())
_DEVICE_COLUMNS = ("device", "a", "b", "peer", "destination", "subject")
FOUND = "found_alerts"
"""A window's own alerts, on their way to `alerts`. Users never see it."""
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
            "refused": _COUNT,
            "note": TEXT,
        },
        "stays": {"device": TEXT, "ap": TEXT, "start": TIME, "end": TIME, "ended_by": TEXT},
        "edges": {"window": TIME, "a": TEXT, "b": TEXT, "seconds": _REAL},
        "nodes": {
            "window": TIME,
            "device": TEXT,
            **dict.fromkeys(("mobility", "importance", "importance_pct", "contact_change"), _SCORE),
            "degree": _COUNT,
            "role": TEXT,
        },
        "nodes_provisional": {
            "window": TIME,
            "ts": TIME,
            "device": TEXT,
            **dict.fromkeys(("mobility", "importance", "importance_pct", "contact_change"), _SCORE),
            "degree": _COUNT,
            "role": TEXT,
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
        "groups": {"window": TIME, "device": TEXT, "group": _COUNT},
        "group_places": {
            "window": TIME,
            "group": _COUNT,
            "devices": _COUNT,
            "rank": _COUNT,
            "place": TEXT,
            "weight": _SCORE,
        },
        "signals": {
            "window": TIME,
            "ap": TEXT,
            "profile": TEXT,
            "cluster": _COUNT,
            "finding": TEXT,
        },
        "building_hours": {"ts": TIME, "building": TEXT, "devices": _COUNT},
        "occupancy": {
            "ts": TIME,
            "level": TEXT,
            "place": TEXT,
            "devices": _COUNT,
            "usual": _SCORE,
            "dwell_s": _SCORE,
        },
        "flows": {"ts": TIME, "origin": TEXT, "target": TEXT, "moves": _COUNT, "dwell_s": _SCORE},
        "routes": {"window": TIME, "device": TEXT, "destination": TEXT, "utility": _SCORE},
        "relays": {"window": TIME, "device": TEXT, "rank": _COUNT, "utility": _SCORE},
        "alerts": {
            "id": TEXT,
            "ts": TIME,
            "window": TIME,
            **dict.fromkeys(("kind", "subject", "severity", "reason"), TEXT),
            "end": TIME,
            "about": TEXT,
            "peer": TEXT,
            "silenced": pa.bool_(),
        },
        FOUND: {
            "ts": _COUNT,
            **dict.fromkeys(("kind", "subject", "severity", "reason", "about"), TEXT),
            "end": _COUNT,
            **dict.fromkeys(("peer", "places"), TEXT),
        },
        "events": {
            "type": TEXT,
            "ts": TIME,
            **dict.fromkeys(("device", "peer", "ap", "event"), TEXT),
            **dict.fromkeys(("rssi", "heading"), _SCORE),
            **dict.fromkeys(("duration_s", "lat", "lon", "x", "y", "accuracy_m"), _REAL),
        },
        "rejects": {"feed": TEXT, "reason": TEXT, "count": _COUNT},
    }.items()
}

TABLES = tuple(name for name in SCHEMAS if name != FOUND)
"""Those that users can ask for."""
AGGREGATES = ("windows", "building_hours")
"""The tables of a window that say nothing about single devices, and outlive retention."""


def plain_schema(name: str, zone: str) -> pa.Schema:
    """A table as users get it: plain text, and times in the site's zone."""
    plain = {TEXT: pa.string(), TIME: pa.timestamp("ms", zone)}
    return pa.schema([(field.name, plain.get(field.type, field.type)) for field in SCHEMAS[name]])


def device_columns(name: str) -> list[str]:
    return [column for column in SCHEMAS[name].names if column in _DEVICE_COLUMNS]


def about(rows: pa.Table, name: str, label: str) -> Array:
    """Mark the rows that name a device in any column."""
    found = np.zeros(len(rows), bool)
    for column in device_columns(name):
        cells = rows[column].combine_chunks()
        same = pc.equal(cells.dictionary, label).take(cells.indices).fill_null(False)
        found |= same.to_numpy(zero_copy_only=False)
    return found


def text(codes: Array, labels: pa.Array | list[str | None] | list[str]) -> pa.Array:
    """A text column whose row `i` is `labels[codes[i]]`."""
    labels = pa.array(labels, pa.string())
    missing = labels.is_null().to_numpy(zero_copy_only=False)[codes] if labels.null_count else None
    indices = pa.array(codes.astype(np.int32, copy=False), mask=missing)
    return pa.DictionaryArray.from_arrays(indices, labels.fill_null(""), safe=False)


def table(name: str, **columns: Any) -> pa.Table:
    """A table from Arrow or NumPy columns. NaN is null; a number fills its column.

    A column that is left out is null.
    """
    length = max(len(column) for column in columns.values() if not np.isscalar(column))
    arrays = []
    for field in SCHEMAS[name]:
        column = columns.get(field.name)
        if column is None:
            column = pa.nulls(length, field.type)
        elif np.isscalar(column):
            column = np.full(length, column)
        if isinstance(column, np.ndarray) and column.ndim == 2:
            offsets = np.arange(length + 1, dtype=np.int32) * column.shape[1]
            column = pa.ListArray.from_arrays(offsets, column.ravel())
        elif isinstance(column, np.ndarray):
            column = pa.array(np.ascontiguousarray(column), from_pandas=True)
        arrays.append(column.cast(field.type, safe=False))
    return pa.Table.from_arrays(arrays, schema=SCHEMAS[name])
