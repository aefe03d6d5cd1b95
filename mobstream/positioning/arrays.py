"""Scans from the tables that Python users hold: arrays, data frames and lists of dicts."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from mobstream.events import SCAN, Array, Scans, gather_scans
from mobstream.names import radio_id

_UNHEARD = (0, 100, 127)
_WEAKEST_DBM = -120


def column_names(table: Any) -> list[str] | None:
    """A data frame's column names, an array's column numbers, or None for a list of dicts."""
    if hasattr(table, "columns"):
        return [str(name) for name in table.columns]
    return None if _holds_dicts(table) else [str(n) for n in range(_grid(table).shape[1])]


def to_scans(table: Any, columns: Sequence[str] | None, heading_deg: Any = None) -> Scans:
    """A scan for each row, even one that heard nothing. `columns` names a wide table's columns."""
    radio_of = cache(_radio)
    if _holds_dicts(table):
        count = len(table)
        row = np.repeat(np.arange(count), [len(scan) for scan in table])
        radio = np.array([radio_of(ap) for scan in table for ap in scan], np.int64)
        rssi_dbm = _numbers([value for scan in table for value in scan.values()])
    else:
        grid = _grid(table)
        if columns is None:
            raise ValueError("X needs AP names, as in fit: give dicts or a data frame")
        if grid.shape[1] != len(columns):
            raise ValueError(f"X has {grid.shape[1]} columns, but fit had {len(columns)}")
        count = len(grid)
        row, column = np.nonzero(_is_heard(grid))
        radio = np.array([radio_of(ap) for ap in columns], np.int64)[column]
        rssi_dbm = grid[row, column]
    heard = _is_heard(rssi_dbm)
    if (wrong := heard & ~((rssi_dbm >= _WEAKEST_DBM) & (rssi_dbm < 0))).any():
        raise ValueError(
            f"row {row[wrong][0]} of X holds {rssi_dbm[wrong][0]:g}, which is neither a signal"
            f" from {_WEAKEST_DBM} to 0 dBm nor unheard (NaN, 0, 100 or 127)"
        )
    readings = np.zeros(heard.sum(), SCAN)
    readings["ts"], readings["radio"] = row[heard], radio[heard]
    readings["rssi_dbm"] = rssi_dbm[heard]
    heads, scans = gather_scans(readings)
    offsets = scans.offsets[heads["ts"].searchsorted(np.arange(count + 1))]
    headings = per_row(heading_deg, count, "heading").astype(np.float32) % 360
    return Scans(offsets, scans.radio, scans.rssi_dbm, headings)


def per_row(values: Any, count: int, name: str) -> Array:
    """One object for each row, from as many or from one for all. What is missing is None."""
    if hasattr(values, "isna"):
        values = np.where(values.isna(), np.array(None), np.asarray(values, object))
    column = np.asarray(values, object)
    if column.shape not in ((), (count,)):
        raise ValueError(f"{name} needs one value for each of the {count} rows of X")
    return np.where(column != column, np.array(None), np.broadcast_to(column, count))


def _radio(name: object) -> int:
    try:
        return radio_id(str(name))
    except ValueError as error:
        raise ValueError(f"an AP's name in X {error}") from None


def _is_heard(rssi_dbm: Array) -> Array:
    return np.asarray(~(np.isnan(rssi_dbm) | np.isin(rssi_dbm, _UNHEARD)))


def _holds_dicts(table: Any) -> bool:
    if isinstance(table, Mapping):
        raise ValueError("X is a list of scans: write [scan] for a single one")
    if hasattr(table, "columns") or hasattr(table, "toarray"):
        return False
    return all(isinstance(scan, Mapping) for scan in table)


def _grid(table: Any) -> Array:
    if hasattr(table, "toarray"):
        table = table.toarray()
    elif hasattr(table, "isna"):
        table = table.astype(float)  # NumPy cannot convert the NA of pandas.
    grid = _numbers(table)
    if grid.ndim != 2:
        raise ValueError("X needs a row for each scan and a column for each AP, or a list of dicts")
    return grid


def _numbers(values: Any) -> Array:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"X must hold only signals in dBm: {error}") from None
