"""A record's start and length, from whichever of `ts`, `end` and `duration_s` it has."""

from datetime import tzinfo
from itertools import repeat

import numpy as np

from mobstream.intake.columns import Columns, numbers
from mobstream.intake.dates import Dates
from mobstream.intake.times import after_start, duration_s, epoch_ms, is_open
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
    ends = [None if is_open(end) else end for end in columns.values("end")] if has_end else []
    dates.look_at(ends)
    ts, faults = epoch_ms(columns.numeric("ts"), zone, dates)
    if not (lasting and (has_end or "duration_s" in columns.keys)):
        return ts, np.full(len(ts), np.nan), {"ts": faults}
    stated_ms, stated_faults = _durations_ms(columns, dates)
    if not has_end:
        return ts, stated_ms, {"ts": faults, "duration_s": stated_faults}

    ends = list(map(after_start, ends, ts.tolist(), repeat(zone)))
    least_ms = ts + np.nan_to_num(stated_ms - MINUTE_MS).clip(min=0)
    end, end_faults = epoch_ms(ends, zone, dates, least_ms)
    end_faults = {row: fault for row, fault in end_faults.items() if ends[row] is not None}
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


def _durations_ms(columns: Columns, dates: Dates) -> tuple[Array, dict[int, str]]:
    values = columns.numeric("duration_s")
    seconds, faults = numbers(values)
    # A spreadsheet that counts its dates in days does the same with its durations.
    if dates.has_serials and (seconds > 0).any() and np.median(seconds[seconds > 0]) < 1:
        seconds = np.rint(seconds.clip(-1, 1e3) * (DAY_MS / SECOND_MS))
    for row in list(faults):
        try:
            seconds[row] = duration_s(values[row])
            del faults[row]
        except ValueError as error:
            faults[row] = str(error)
    return np.rint(seconds.clip(-1, 1e9) * SECOND_MS), faults
