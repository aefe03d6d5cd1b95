"""The time for which a network goes on listing a device that has walked off.

A controller ends such a stay only after its idle timeout. Many say that they did so, but not how
long the timeout is. No such stay can be shorter than it, and passers-by make many that are barely
longer, so it shows as a pile at the lower edge of their lengths.
"""

import numpy as np

from mobstream.contacts.stays import BY_DURATION, BY_LEAVE, Stays
from mobstream.model.events import IDLE_UNSTATED, MINUTE_MS, SECOND_MS, Array

_USUAL_TIMEOUT_MIN = 5  # The default of hostapd and of Cisco's controllers.
_LONGEST_TIMEOUT_MIN = 60
# The rest are set by hand.
_LEAST_PILE = 5  # Stays.
_PILE_RATIO = 3  # Of the pile's minute to the mean of the five that follow it.
_STRAY_SHARE = 0.1  # Of the pile: as many stays may be shorter, since reports get lost.
_REMEMBERED = 2000  # Stays. Past that, older ones fade.


def no_lengths() -> Array:
    """An empty count of idle stays by their length in whole minutes."""
    return np.zeros(_LONGEST_TIMEOUT_MIN + 6, np.float32)


def with_lengths(lengths: Array, length_ms: Array) -> Array:
    """The count, with further stays. One whose timeout was stated has that for its length."""
    minutes = length_ms // MINUTE_MS
    lengths = lengths + np.bincount(minutes[minutes < len(lengths)], minlength=len(lengths))
    return np.asarray(lengths * _REMEMBERED / max(lengths.sum(), _REMEMBERED), np.float32)


def idle_timeout_ms(lengths: Array) -> int:
    """The timeout that the lengths show, or the usual one if they show none.

    >>> passers_by, students = np.full(20, 610_000), np.arange(15, 60) * MINUTE_MS
    >>> idle_timeout_ms(with_lengths(no_lengths(), np.append(passers_by, students)))
    600000
    >>> idle_timeout_ms(with_lengths(no_lengths(), students))
    300000
    """
    for minute in range(1, _LONGEST_TIMEOUT_MIN + 1):
        pile, following = lengths[minute], lengths[minute + 1 : minute + 6].mean()
        if pile >= max(_LEAST_PILE, _PILE_RATIO * following):
            # A class that sits for 50 minutes makes a pile too, and no timeout is that long.
            plausible = minute <= 20 or minute in (30, 60)
            if plausible and lengths[:minute].sum() <= _STRAY_SHARE * pile:
                return minute * MINUTE_MS
    return _USUAL_TIMEOUT_MIN * MINUTE_MS


def unstated(stays: Stays) -> Array:
    """Mark the stays that ended at an idle timeout of unknown length."""
    return np.asarray(stays["idle_s"] == IDLE_UNSTATED)


def stated(stays: Stays) -> Array:
    """Mark those whose feed gave the length."""
    reported = (stays["ended_by"] == BY_LEAVE) | (stays["ended_by"] == BY_DURATION)
    return np.asarray(reported & (stays["idle_s"] > 0) & ~unstated(stays))


def departures(stays: Stays, timeout_ms: int) -> Array:
    """When each device really left. That may be before its stay, or the window, starts."""
    idle_ms = np.where(unstated(stays), timeout_ms, stays["idle_s"].astype(np.int32) * SECOND_MS)
    return np.asarray(stays["end"] - idle_ms, np.int32)
