"""Checking `spectrum` events, and laying their bins out as rows."""

import msgspec
import numpy as np

from mobstream.events import SPECTRUM, Array, concatenate
from mobstream.intake.feeds.columns import Columns, numbers

MAX_BINS = 65_536
MAX_MHZ = 1e6
MAX_LEVEL_DB = 300


def spectrum_rows(columns: Columns, ts: Array, ap: Array) -> Array:
    start_mhz, step_mhz = columns.numbers("start_mhz"), columns.numbers("step_mhz")
    columns.reject(
        ~((start_mhz >= 0) & (start_mhz < MAX_MHZ)), "start_mhz is missing or out of range"
    )
    columns.reject(
        ~((step_mhz > 2e-6) & (step_mhz < MAX_MHZ)), "step_mhz is missing or out of range"
    )
    captures = []
    for index, value in enumerate(columns.values("dbm")):
        if not columns.ok[index]:
            continue
        dbm = _levels(value)
        if not 1 < len(dbm) <= MAX_BINS or not (np.abs(dbm) <= MAX_LEVEL_DB).all():
            columns.rejects[f"dbm is not a list of 2 to {MAX_BINS:,} levels"] += 1
            continue
        rows = np.empty(len(dbm), SPECTRUM)
        rows["ts"], rows["ap"], rows["centi_dbm"] = ts[index], ap[index], np.rint(dbm * 100)
        rows["hz"] = np.rint((start_mhz[index] + step_mhz[index] * np.arange(len(dbm))) * 1e6)
        rows["first"] = np.arange(len(dbm)) == 0
        captures.append(rows)
    return concatenate(captures, SPECTRUM)


def _levels(value: object) -> Array:
    """From a list, or from the same as JSON text in a cell."""
    if isinstance(value, str):
        try:
            value = msgspec.json.decode(value)
        except (ValueError, RecursionError):
            value = None
    return numbers(value[: MAX_BINS + 1])[0] if isinstance(value, list) else np.empty(0)
