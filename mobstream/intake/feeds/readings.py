"""Telling signal strengths from the values that equipment sends for "no reading"."""

import numpy as np

from mobstream.events import Array

WEAKEST_DBM = -120.0


def is_reading(rssi_dbm: Array) -> Array:
    """True for a strength that a receiver can report: from -120 dBm up to, and excluding, 0.

    >>> is_reading(np.array([-70, 127, 0, 100, -128, np.nan])).tolist()
    [True, False, False, False, False, False]
    """
    return np.asarray((rssi_dbm >= WEAKEST_DBM) & (rssi_dbm < 0))
