"""From association events to stays, the spans that a device spends at one AP.

A stay holds its start and not its end. It ends with its own leave, with an event at another AP,
with its stated duration, or `timeout_ms` after its last event. If the leave arrives after the
timeout, the stay is extended to it, from no earlier than the start of the leave's window.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.kernels import inner, kernel
from mobstream.model.calendar import Window
from mobstream.model.events import (
    CONCURRENT,
    JOIN,
    LEAVE,
    MAX_DURATION_MS,
    MAX_TIMEOUT_S,
    SECOND_MS,
    SEEN,
    WHOLE_STAY,
    Array,
    Associations,
)

ENDINGS = ("leave", "roam", "timeout", "duration", "window")
BY_LEAVE, BY_ROAM, BY_TIMEOUT, BY_DURATION, BY_WINDOW = range(len(ENDINGS))
NOWHERE = -1
_SAME_SESSION_MS = 5 * SECOND_MS  # Reports this close are of one session. Set by hand.
_MISSED_KEEP_ALIVES = 2.5  # One may be lost, and the next be late.

STAY = np.dtype(
    [
        *((name, "<i4") for name in ("device", "ap", "start", "end")),
        ("ended_by", "i1"),
        ("idle_s", "<u2"),
    ],
    align=True,
)
"""Devices and APs by their numbers in the window; times in milliseconds from its start.

`idle_s` is how long before the end the device had gone, as in an event.
"""
Stays: TypeAlias = NDArray[np.void]

CARRY = np.dtype(
    [
        ("device", "<i8"),
        ("radio", "<i8"),  # The AP's name as last joined, or NOWHERE.
        ("start", "<i8"),
        ("joined", "<i8"),
        ("heard", "<i8"),
        ("stated_end", "<i8"),
        ("parted", "<i8"),  # The last event of the stay before this one.
        ("open_ended", "<i8"),
        ("timeout_ms", "<i8"),  # Of its last event's feed, or 0.
    ]
)
"""What a window hands to the next about one device. It is part of the data format."""
Carries: TypeAlias = NDArray[np.void]


def find_stays(
    rows: Associations,
    offsets: Array,
    carry: Carries,
    radios: Array,
    ap_of_radio: Array,
    window: Window,
    timeout_ms: int,
) -> tuple[Stays, Carries]:
    """The stays within a window, by device and time, and what to carry into the next.

    Device `i` has the events `rows[offsets[i]:offsets[i + 1]]`, in order, and the state
    `carry[i]`. `radios` lists the AP names in both, ascending, and `ap_of_radio` their APs.
    """
    carry = carry.copy()
    stays = walk(rows, offsets, carry, radios, ap_of_radio, window, timeout_ms)
    return stays, carry[last_word(carry) > window.end - MAX_DURATION_MS]


def walk(
    rows: Associations,
    offsets: Array,
    carry: Carries,
    radios: Array,
    ap_of_radio: Array,
    span: Window,
    timeout_ms: int,
) -> Stays:
    """As `find_stays`, changing `carry` in place."""
    stays = np.empty(len(rows) + len(carry), STAY)
    return stays[: _walk(rows, offsets, carry, radios, ap_of_radio, *span, timeout_ms, stays)]


def last_word(carry: Carries) -> Array:
    """The time of each device's last event, in epoch milliseconds."""
    return np.asarray(np.maximum(carry["heard"], carry["parted"]))


def no_carry(ids: Array) -> Carries:
    """The state of devices about which nothing is known."""
    carry = np.zeros(len(ids), CARRY)
    carry["device"], carry["radio"] = ids, NOWHERE
    return carry


@kernel
def _walk(
    rows: Associations,
    offsets: Array,
    carry: Carries,
    radios: Array,
    ap_of_radio: Array,
    window_start: int,
    window_end: int,
    timeout_ms: int,
    stays: Stays,
) -> int:
    count = np.int64(0)
    for device in range(len(carry)):
        stay = carry[device]
        here = NOWHERE if stay.radio == NOWHERE else ap_of_radio[_find(radios, stay.radio)]
        # The gaps before its last two events, if they were keep-alives; and a whole stay's idling.
        pace_ms = earlier_pace_ms = stated_idle_s = np.int64(0)
        for event in rows[offsets[device] : offsets[device + 1]]:
            if event.action == CONCURRENT:
                continue
            ts, ap = event.ts, ap_of_radio[_find(radios, event.ap)]
            if ts < window_start:
                # A whole stay from an earlier window counts unless the device has since moved on.
                moved_on = here != NOWHERE and ap != here and ts <= stay.start
                if moved_on or ts < stay.parted:
                    continue
            expiry, ended_by = _expiry(stay, timeout_ms)
            if event.action == LEAVE:
                band_change = event.ap != stay.radio and ts - stay.joined <= SECOND_MS
                if ap != here or band_change or not (stay.open_ended or ts <= expiry):
                    continue
                expiry, ended_by = ts, BY_LEAVE
            elif ts < expiry:
                expiry, ended_by = ts, BY_ROAM
            if here != NOWHERE and (event.action == LEAVE or ap != here or ts > expiry):
                begin, end = stay.start - window_start, expiry - window_start
                idle_s = _idle_s(ended_by, expiry - stay.heard, pace_ms, earlier_pace_ms)
                idle_s += stated_idle_s * (ended_by == BY_DURATION)
                idle_s += event.idle_s * (ended_by == BY_LEAVE)
                count = _emit(stays, count, (device, here, begin, end, ended_by, idle_s))
                stay.parted = ts if event.action == LEAVE else stay.heard
                here = stay.radio = NOWHERE
            if event.action == LEAVE:
                continue
            if here == NOWHERE:
                here, stay.radio, stay.start, stay.heard = ap, event.ap, ts, ts
                stay.stated_end, stay.open_ended, stay.joined = ts, 1, 0
            # A join and a whole stay that start together are two reports of one session.
            same_session = abs(ts - stay.joined) <= _SAME_SESSION_MS
            if event.action == JOIN and (stay.open_ended or not same_session):
                stay.radio, stay.joined, stay.open_ended = event.ap, ts, 1
            elif event.action == WHOLE_STAY:
                if ts + event.duration_ms >= stay.stated_end:
                    stated_idle_s = event.idle_s
                stay.stated_end = max(stay.stated_end, ts + event.duration_ms)
                if same_session or not (stay.joined and stay.open_ended):
                    stay.joined, stay.open_ended = max(stay.joined, ts), 0
            if ts >= stay.heard:
                earlier_pace_ms, pace_ms = pace_ms, (ts - stay.heard) * (event.action == SEEN)
                stay.heard, stay.timeout_ms = ts, event.timeout_s * SECOND_MS
        if here != NOWHERE:
            expiry, ended_by = _expiry(stay, timeout_ms)
            if expiry > window_end:
                expiry, ended_by = window_end, BY_WINDOW
            begin, end = stay.start - window_start, expiry - window_start
            idle_s = _idle_s(ended_by, expiry - stay.heard, pace_ms, earlier_pace_ms)
            idle_s += stated_idle_s * (ended_by == BY_DURATION)
            count = _emit(stays, count, (device, here, begin, end, ended_by, idle_s))
    return int(count)


@inner
def _idle_s(ended_by: int, silent_ms: int, pace_ms: Any, earlier_pace_ms: Any) -> Any:
    """A device whose regular keep-alives have stopped had gone by the time the next was due."""
    regular = 4 * abs(pace_ms - earlier_pace_ms) < pace_ms
    overdue = ended_by == BY_ROAM and silent_ms > _MISSED_KEEP_ALIVES * pace_ms
    if not (regular and (ended_by == BY_TIMEOUT or overdue)):
        return 0
    return min(max(silent_ms - pace_ms, 0) // SECOND_MS, MAX_TIMEOUT_S)


@inner
def _expiry(stay: Any, timeout_ms: int) -> tuple[int, int]:
    """When and why a stay ends if nothing more is heard."""
    timeout_ms = stay.timeout_ms or timeout_ms
    if stay.open_ended and stay.heard + timeout_ms > stay.stated_end:
        return stay.heard + timeout_ms, BY_TIMEOUT
    return stay.stated_end, BY_DURATION


@inner
def _find(ascending: Array, value: int) -> int:
    low, size = 0, len(ascending)
    while size > 1:
        half = size >> 1
        low += half * (ascending[low + half] <= value)
        size -= half
    return low


@inner
def _emit(stays: Stays, count: Any, stay: tuple[int, int, int, int, int, int]) -> Any:
    """Add the part of a stay that is in the window, joined to the one before if they touch."""
    device, ap, start, end, ended_by, idle_s = stay
    start = max(start, 0)
    if end <= start:
        return count
    last = stays[max(count - 1, 0)]
    if not (count and last.device == device and last.ap == ap and last.end == start):
        last = stays[count]
        last.device, last.ap, last.start = device, ap, start
        count += 1
    last.end, last.ended_by, last.idle_s = end, ended_by, idle_s
    return count
