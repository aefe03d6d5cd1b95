"""How far each source, an AP or a feed, has been silent beyond what is usual for it.

Two things tell. The hour: a source that is never quiet for long at this hour of the week has
stopped. And its clients: devices are still associated, and far more device-minutes have passed
without a word from any of them than ever before. The second needs only a day of history, and is
not misled by a holiday or a cancelled lecture, which leave an AP without clients.
"""

from typing import NamedTuple

import numpy as np

from mobstream.events import DAY_MS, MINUTE_MS, Array
from mobstream.kernels import kernel

BUSY = 10
"""Devices at an AP."""
_FEW = 3
_LIVELY_GAP_MIN = 45
_SLOW_MIN = 60
_RECORD_KEPT = 0.998  # An hour, so that it halves in two weeks.

SOURCE = np.dtype(
    [
        *((name, "<i8") for name in ("id", "born", "heard", "cause")),
        *((name, "<f4") for name in ("recent", "before", "unheard", "record", "lately")),
        *((name, "<f4") for name in ("quiet", "overdue", "gap", "longest", "score", "highest")),
        ("suspect", "?"),
    ]
)
"""It is part of the data format.

`heard` is the last minute with an event, and `before` the devices there were about then. `quiet`
counts the minutes since, `overdue` those of them in lively hours, and `unheard` the device-minutes;
`record` is the most of those that was no fault. `gap` and `longest` count within the hour only.
`cause` is the number of the open alert that accounts for it.
"""


class Limits(NamedTuple):
    """For each source, what gives a score of 1 in this hour. Infinite where nothing does."""

    abrupt_min: Array
    """Minutes, where it stopped with clients still there."""
    drained_min: Array
    """Where it stopped as its clients went, which they may have done because it died."""
    gradual_min: Array
    """Where it was idle, and has not woken."""
    unheard: Array
    least_min: int


class Minutes(NamedTuple):
    """A row for each minute from `first`, and a column for each source."""

    first: int
    heard: Array
    present: Array
    deaf: Array
    """Its feed is silent, so its own silence says nothing."""
    emptied: Array
    """For each minute: the whole site is unusually empty."""


def limits(
    sources: Array, gap_min: Array, weeks: Array, busy: Array | bool, now: int, least_min: int
) -> Limits:
    """`gap_min` is the longest gap to be expected in this hour, or NaN during the warm-up."""
    abrupt = np.where(gap_min < _LIVELY_GAP_MIN, np.maximum(2 * gap_min + 5, least_min), np.inf)
    records = sources["record"]
    typical = np.quantile(records[records > 0], 0.75) if records.any() else 0
    unheard = 2 * np.maximum(records, max(typical, 4 * BUSY))
    settled = (sources["born"] > 0) & (sources["born"] <= now - DAY_MS)
    return Limits(
        abrupt.astype(np.float64),
        np.where(weeks > 0, abrupt, np.inf).astype(np.float64),
        np.where(busy, abrupt + _SLOW_MIN, np.inf).astype(np.float64),
        np.where(settled, unheard, np.inf).astype(np.float64),
        least_min,
    )


def end_hour(sources: Array) -> None:
    sources["record"] *= _RECORD_KEPT
    sources["gap"] = sources["longest"] = sources["suspect"] = 0


@kernel
def listen(sources: Array, minutes: Minutes, limit: Limits, threshold: float, row: int) -> int:
    """Go on from `row`, up to and including a minute that needs a decision. Returns the next row.

    That is one in which a score passes the threshold, or a source with a `cause` is heard.
    """
    while row < len(minutes.heard):
        ts, decide = minutes.first + row * MINUTE_MS, False
        for index in range(len(sources)):
            source, present = sources[index], minutes.present[row, index]
            heard = minutes.heard[row, index]
            source.recent = max(present, source.recent * 0.75)
            source.lately *= 0.99
            if heard:
                source.born, source.heard, source.before = source.born or ts, ts, source.recent
                source.gap = 0
                decide |= source.cause != 0
                if not source.cause:
                    source.record = max(source.record, source.unheard)
                    source.lately = max(source.lately, source.overdue)
            else:
                source.gap += 1
                source.longest = max(source.longest, source.gap)
            source.suspect |= source.cause != 0 or minutes.deaf[row, index]
            if heard or minutes.deaf[row, index] or not source.born:
                source.quiet = source.overdue = source.unheard = source.score = 0
                continue
            source.quiet += 1
            source.overdue = source.overdue + 1 if limit.abrupt_min[index] < np.inf else 0
            by_clients = 0.0
            if present >= BUSY:
                source.unheard += present
                by_clients = source.unheard / limit.unheard[index]
            allowed_min = np.inf if minutes.emptied[row] else limit.gradual_min[index]
            if source.overdue == source.quiet and present >= _FEW:
                allowed_min = limit.abrupt_min[index]
            elif (
                source.overdue == source.quiet
                and source.before >= BUSY
                and not minutes.emptied[row]
            ):
                allowed_min = limit.drained_min[index]
            by_hour = source.overdue / max(allowed_min, 2 * source.lately)
            source.score = min(max(by_clients, by_hour), source.quiet / limit.least_min)
            if not source.cause:
                source.highest = max(source.highest, source.score)
                decide |= source.score >= threshold
        row += 1
        if decide:
            break
    return row
