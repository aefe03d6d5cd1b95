"""Telling people's devices from fixed equipment and from passers-by, by their stays."""

import numpy as np

from mobstream.events import DAY_MS, MINUTE_MS, Array, run_starts

ROLES = ("personal", "fixed", "passer-by")
PERSONAL, FIXED, PASSER_BY = range(len(ROLES))
_BRIEF_MS = 2 * MINUTE_MS
_ALWAYS = 0.95
_SHORTEST_DAY_MS = DAY_MS - 60 * MINUTE_MS


def roles(stays: Array, otherwise_seen: Array, length_ms: int) -> Array:
    """Fixed is at one AP nearly all day. A passer-by is known only from brief stays."""
    device, count = stays["device"], len(otherwise_seen)
    time_ms = np.bincount(device, stays["end"] - stays["start"], count)
    moves = np.bincount(device[run_starts(device, stays["ap"])], minlength=count) - 1
    found = np.full(count, PERSONAL, np.int8)
    found[(time_ms < _BRIEF_MS) & ~otherwise_seen & (length_ms > 10 * _BRIEF_MS)] = PASSER_BY
    found[(time_ms >= _ALWAYS * length_ms) & (moves == 0) & (length_ms >= _SHORTEST_DAY_MS)] = FIXED
    return found
