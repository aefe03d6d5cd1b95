"""How far each source, an AP or a feed, has been silent beyond what is usual for it.

Three things tell:

- The hour. A source that is never quiet for long at this hour of the week has stopped.
- Clients that stay. Far more device-minutes than ever before have passed with no word from them.
- Clients that vanish. Many have turned up elsewhere, and the AP has reported none of them leaving.

The last two need only a day of history, and a holiday or a cancelled lecture does not mislead them.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.kernels import inner, kernel
from mobstream.model.events import DAY_MS, MINUTE_MS, Array

# Set by hand; benchmarks/live_alerts.py measures the result.
BUSY = 10  # Devices at an AP.
_FEW = 3  # With this many clients still there, a source has stopped abruptly.
_LIVELY_GAP_MIN = 45  # An hour is lively if its longest gap is usually shorter.
_SLOW_MIN = 60  # The extra time that an idle source gets to wake.
_RECORD_KEPT = 0.998  # An hour, so that it halves in two weeks.
_ROUTINE_ALARMS = 2.5  # With more recent alerts than this, a source's silences count as usual.
_DESERTED = 0.2  # The share of the usual load that is missing on a holiday.
_SLOWEST_POLL_MIN = 30  # A longer pause counts as this long towards `pace`.
_LEAST_ACTIVE_MIN = 30  # Minutes with an event, before a source is judged by its clients.

SOURCE = np.dtype(
    [
        ("id", "<i8"),
        ("born", "<i8"),  # The first minute with an event, and the last.
        ("heard", "<i8"),
        ("cause", "<i8"),  # The number of the open alert that accounts for its silence.
        ("active", "<i4"),  # Minutes with an event.
        ("pace", "<f4"),  # Its usual pause lately, in minutes: a poll's interval less one.
        ("rate", "<f4"),  # Events a minute, lately.
        ("present", "<f4"),  # A minute ago.
        ("clients", "<f4"),  # When it was last heard; 0 if that count is stale.
        ("recent", "<f4"),  # The most clients of the last few minutes, now and when last heard.
        ("before", "<f4"),
        ("quiet", "<f4"),  # Minutes of silence, and those of them in lively hours.
        ("overdue", "<f4"),
        ("unheard", "<f4"),  # Device-minutes of silence.
        ("vanished", "<f4"),
        ("most_overdue", "<f4"),  # Of silences that were no fault. These fade.
        ("most_unheard", "<f4"),
        ("most_vanished", "<f4"),
        ("alarms", "<f4"),
        ("gap", "<f4"),  # Minutes of silence within this hour, and the longest.
        ("longest", "<f4"),
        ("score", "<f4"),  # Now, and the highest today.
        ("highest", "<f4"),
        ("suspect", "?"),  # This hour is no usual one.
    ]
)
"""It is part of the data format."""
SourceRows: TypeAlias = NDArray[np.void]


class Limits(NamedTuple):
    """For each source, what gives a score of 1 in this hour. Infinite where nothing does."""

    abrupt_min: Array
    """Where it stopped with clients still there."""
    drained_min: Array
    """Where it stopped as its clients left, which they may have done because it died."""
    gradual_min: Array
    """Where it was idle, and has not woken."""
    unheard: Array
    vanished: Array
    least_min: Array
    least_events: float = 0.0
    """So many must have been missed, at its recent rate. A few devices' silence is no fault."""


class SourceMinutes(NamedTuple):
    """A row for each minute from `first`, and a column for each source."""

    first: int
    heard: Array
    """How many events."""
    present: Array
    feed_down: Array
    """Its feed is silent, so its own silence says nothing."""
    deserted: Array
    """For each minute: many places that are usually busy are empty, as on a holiday."""


def limits(
    sources: SourceRows,
    gap_min: Array,
    weeks: Array,
    busy: Array | bool,
    now: int,
    least_min: Array,
) -> Limits:
    """`gap_min` is the longest gap to be expected in this hour, or NaN during the warm-up."""
    abrupt = np.maximum(2 * gap_min.astype(np.float64) + 5, least_min)
    abrupt[~(gap_min < _LIVELY_GAP_MIN)] = np.inf
    settled = (sources["born"] > 0) & (sources["born"] <= now - DAY_MS)
    settled &= sources["active"] >= _LEAST_ACTIVE_MIN

    def twice_the_record(records: Array, least: float) -> Array:
        known = np.sort(records[records > 0])
        typical = known[len(known) // 2] if len(known) else 0
        return np.where(
            settled, np.maximum(2.0 * records, max(2 * typical, least)), np.float64("inf")
        )

    return Limits(
        abrupt,
        np.where(weeks > 0, abrupt, np.inf),
        np.where(busy, abrupt + _SLOW_MIN, np.inf),
        twice_the_record(sources["most_unheard"], 8 * BUSY),
        twice_the_record(sources["most_vanished"], BUSY),
        least_min,
    )


def deserted(present: Array, usual: Array) -> Array:
    """For each minute: whether much of the usual load is missing, beyond that of any one AP."""
    missing = (present == 0) * np.where(usual >= BUSY, usual, 0)
    return np.asarray(missing.sum(1) - missing.max(1) > _DESERTED * np.nansum(usual))


def end_hour(sources: SourceRows) -> None:
    """Fade each source's records and clear its counts for the hour, in place."""
    for fading in ("most_unheard", "most_vanished", "alarms"):
        sources[fading] *= _RECORD_KEPT
    sources["gap"] = sources["longest"] = sources["suspect"] = 0


@kernel
def score_inactivity(
    sources: SourceRows, minutes: SourceMinutes, limit: Limits, threshold: float, row: int
) -> int:
    """Go on from `row`, up to and including a minute that needs a decision. Returns the next row.

    That is one in which a score passes the threshold, or a source with a `cause` is heard.
    """
    while row < len(minutes.heard):
        ts, decide = minutes.first + row * MINUTE_MS, False
        for index in range(len(sources)):
            source, present = sources[index], minutes.present[row, index]
            heard, feed_down = minutes.heard[row, index], minutes.feed_down[row, index]
            source.recent = max(present, source.recent * 0.75)
            source.most_overdue *= 0.99
            source.gap = 0 if heard else source.gap + 1
            source.longest = max(source.longest, source.gap)
            source.suspect |= source.cause != 0 or minutes.deserted[row]
            if heard:
                decide |= source.cause != 0
                # Each event accounts for one departure at most.
                source.rate += 0.1 * (heard / (source.quiet + 1) - source.rate)
                _note_heard(source, ts, max(present, source.present - heard))
            elif feed_down:
                _learn_silence(source)
                source.clients = source.before = 0
            source.present = present
            if heard or feed_down or not source.born:
                source.quiet = source.overdue = source.unheard = source.vanished = source.score = 0
                continue
            source.score = _score(source, present, minutes.deserted[row], limit, index)
            if not source.cause:
                source.highest = max(source.highest, source.score)
                decide |= source.score >= threshold
        row += 1
        if decide:
            break
    return row


@inner
def _note_heard(source: Any, ts: int, clients: float) -> None:
    source.born, source.heard, source.active = source.born or ts, ts, source.active + 1
    source.clients, source.before = clients, source.recent
    source.pace += 0.2 * (min(source.quiet, _SLOWEST_POLL_MIN) - source.pace)
    _learn_silence(source)
    source.most_overdue = max(source.most_overdue, min(source.overdue, 15))


@inner
def _learn_silence(source: Any) -> None:
    """One that raised an alert was no fault either if it ended soon after, or keeps recurring."""
    source.alarms += source.cause != 0 and source.quiet > 0
    if not source.cause or source.score < 2 or source.alarms > _ROUTINE_ALARMS:
        source.most_unheard = max(source.most_unheard, source.unheard)
        source.most_vanished = max(source.most_vanished, source.vanished)


@inner
def _score(source: Any, present: int, deserted: bool, limit: Limits, index: int) -> float:
    least_min = limit.least_min[index]
    source.quiet += 1
    source.overdue = source.overdue + 1 if limit.abrupt_min[index] < np.inf else 0
    staying = min(present, source.clients)
    source.unheard += staying * (staying >= BUSY)
    if least_min <= source.quiet <= 2 * least_min:
        source.vanished = source.clients - staying
    allowed_min = np.inf if deserted else limit.gradual_min[index]
    if source.overdue == source.quiet and staying >= _FEW:
        allowed_min = limit.abrupt_min[index]
    elif source.overdue == source.quiet and source.before >= BUSY and not deserted:
        allowed_min = limit.drained_min[index]
    by_hour = source.overdue / max(allowed_min, 2 * source.most_overdue)
    by_clients = source.unheard / limit.unheard[index] + source.vanished / limit.vanished[index]
    least_min = max(least_min, limit.least_events / source.rate)
    return float(min(max(by_clients, by_hour), source.quiet / least_min))
