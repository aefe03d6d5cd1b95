"""Cutting and joining arrays of stays. Each row covers [start, end) at one AP."""

import numpy as np

from mobstream.model.events import Array
from mobstream.simulate.scenario import LocalDay

NOWHERE = -1


def divert(stays: Array, row: Array, start_s: Array, end_s: Array, ap: Array | int) -> Array:
    """Move [start, end) of each `row` to another AP, or cut it out if that is `NOWHERE`.

    What lies outside the row is ignored. The parts of one row must not overlap.

    >>> from mobstream.simulate.timetable import STAY
    >>> stays = np.array([(0, 7, 0, 60, 0, 0, False, False)], STAY)
    >>> divert(stays, np.array([0]), np.array([10]), np.array([20]), 8)[["ap", "end"]].tolist()
    [(7, 10), (8, 20), (7, 60)]
    """
    start_s, end_s = np.maximum(start_s, stays["start"][row]), np.minimum(end_s, stays["end"][row])
    lasts = start_s < end_s
    row, other_ap = row[lasts], np.broadcast_to(ap, lasts.shape)[lasts]
    rows = np.concatenate([np.arange(len(stays)), row, row])
    ts = np.concatenate([stays["start"], end_s[lasts], start_s[lasts]])
    aps = np.concatenate([stays["ap"], stays["ap"][row], other_ap])
    # The sort is stable, so of two changes in one second the later in these lists holds.
    order = np.lexsort((ts, rows))
    rows, ts = rows[order], ts[order]
    parts = stays.take(rows)
    until_s = np.where(np.diff(rows, append=-1) == 0, np.roll(ts, -1), parts["end"])
    parts["carried_in"] &= ts == parts["start"]
    parts["carried_out"] &= until_s == parts["end"]
    parts["ap"], parts["start"], parts["end"] = aps[order], ts, until_s
    return parts.compress((parts["ap"] != NOWHERE) & (ts < until_s))


def runs(rows: Array, *keys: str) -> tuple[Array, Array]:
    """The first and last row of each run of rows that follow without a gap and share the keys."""
    begins = np.ones(len(rows), bool)
    begins[1:] = rows["start"][1:] != rows["end"][:-1]
    for key in keys:
        begins[1:] |= rows[key][1:] != rows[key][:-1]
    return np.flatnonzero(begins), np.flatnonzero(np.roll(begins, -1))


def within(stays: Array, day: LocalDay) -> Array:
    """The part of each stay that falls in the day, marked where it runs over midnight."""
    parts = stays.compress((stays["end"] > day.start_s) & (stays["start"] < day.end_s))
    parts["carried_in"] = parts["start"] < day.start_s
    parts["carried_out"] = parts["end"] > day.end_s
    for edge in ("start", "end"):
        parts[edge] = parts[edge].clip(day.start_s, day.end_s)
    return parts


def as_dtype(rows: Array, dtype: np.dtype[np.void]) -> Array:
    """The rows with other columns. Those of the same name are kept, and new ones are zero."""
    other = np.zeros(len(rows), dtype)
    for name in set(dtype.names or ()) & set(rows.dtype.names or ()):
        other[name] = rows[name]
    return other
