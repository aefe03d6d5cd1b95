"""A record's start and length, from whichever of `ts`, `end` and `duration_s` it has."""

from datetime import tzinfo
from itertools import repeat
from typing import Any

import numpy as np

from mobstream.intake.columns import Columns, Words, numbers
from mobstream.intake.dates import Dates
from mobstream.intake.times import after_start, duration_s, epoch_ms, is_open, may_lack_date
from mobstream.model.events import DAY_MS, MINUTE_MS, SECOND_MS, Array

Faults = dict[str, dict[int, str]]
"""For each field, what is wrong with it in each record that cannot be used."""
_OPEN_BEFORE_MS, _OPEN_AFTER_MS = 2e8, 4e12  # Zero dates in any zone, and dates from 2096.


def start_and_duration(
    columns: Columns, zone: tzinfo | None, dates: Dates, *, lasting: bool
) -> tuple[Array, Array, Faults]:
    """Both in milliseconds. The duration is NaN where there is none, or records are not `lasting`.

    Of a start, an end and a duration, any two will do. With all three, the duration only says which
    of two times in the hour that autumn repeats is the end.
    """
    has_end = lasting and "end" in columns.keys
    ends = _ends(columns) if has_end else []
    dates.look_at(ends.words if isinstance(ends, Words) else ends)
    ts, faults = epoch_ms(columns.numeric("ts"), zone, dates)
    if not (lasting and (has_end or "duration_s" in columns.keys)):
        return ts, np.full(len(ts), np.nan), {"ts": faults}
    stated_ms, stated_faults = _durations_ms(columns, dates)
    if not has_end:
        return ts, stated_ms, {"ts": faults, "duration_s": stated_faults}

    if not isinstance(ends, Words):
        ends = list(map(after_start, ends, ts.tolist(), repeat(zone)))
    least_ms = ts + np.nan_to_num(stated_ms - MINUTE_MS).clip(min=0)
    end, end_faults = epoch_ms(ends, zone, dates, least_ms)
    cells = ends.cells() if isinstance(ends, Words) else ends
    end_faults = {row: fault for row, fault in end_faults.items() if cells[row] is not None}
    end[(end < _OPEN_BEFORE_MS) | (end > _OPEN_AFTER_MS)] = np.nan
    ended = ~np.isnan(end)
    end_faults |= dict.fromkeys(np.flatnonzero(end < ts).tolist(), "is before ts")
    # An open session that has lasted no time is one that has not been heard of since its start.
    stated_ms[~ended & (stated_ms == 0)] = np.nan
    duration_ms = np.where(ended & ~np.isnan(ts), end - ts, stated_ms)
    by_end = ended & np.isnan(ts) & (~np.isnan(stated_ms) | ("ts" not in columns.keys))
    ts[by_end] = (end - np.nan_to_num(stated_ms))[by_end]
    needed = np.isnan(duration_ms)
    return ts, duration_ms, {
        "end": end_faults,
        "ts": {row: fault for row, fault in faults.items() if not by_end[row]},
        "duration_s": {row: fault for row, fault in stated_faults.items() if needed[row]},
    }  # fmt: skip


def _ends(columns: Columns) -> list[Any] | Words:
    """None for a session that is open. They are words only if none depends on its row's start."""
    given = columns.numeric("end")
    values = given.words if isinstance(given, Words) else columns.values("end")
    ends = [None if is_open(end) else end for end in values]
    if not isinstance(given, Words):
        return ends
    words = Words(ends, given.index)
    return words.cells() if any(map(may_lack_date, ends)) else words


def _durations_ms(columns: Columns, dates: Dates) -> tuple[Array, dict[int, str]]:
    given = columns.numeric("duration_s")
    values, rows = given if isinstance(given, Words) else (given, slice(None))
    seconds, faults = numbers(values)
    # A spreadsheet that counts its dates in days does the same with its durations.
    if (
        dates.has_serials
        and (seconds > 0).any()
        and np.median((all_s := seconds[rows])[all_s > 0]) < 1
    ):
        seconds = np.rint(seconds.clip(-1, 1e3) * (DAY_MS / SECOND_MS))
    for row in list(faults):
        try:
            seconds[row] = duration_s(values[row])
            del faults[row]
        except ValueError as error:
            faults[row] = str(error)
    duration_ms = np.rint(seconds.clip(-1, 1e9) * SECOND_MS)
    return given.by_row(duration_ms, faults) if isinstance(given, Words) else (duration_ms, faults)
