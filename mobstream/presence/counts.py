"""How many devices were in each place, hour by hour."""

import numpy as np

from mobstream.events import MINUTE_MS, Array, distinct, run_starts

HOUR_MS = 60 * MINUTE_MS


def hourly_counts(stays: Array, place_of_ap: Array) -> tuple[Array, Array, Array]:
    """The hour of the window, the place, and its distinct devices; wherever there were any."""
    places = int(place_of_ap.max(initial=0)) + 1
    device, place = stays["device"], place_of_ap[stays["ap"]]
    first, last = stays["start"] // HOUR_MS, (stays["end"] - 1) // HOUR_MS
    fresh = np.flatnonzero(run_starts(device, place, first, last))
    hours = (last - first + 1)[fresh]
    stay = np.repeat(fresh, hours)
    hour = first[stay] + np.arange(len(stay)) - np.repeat(hours.cumsum() - hours, hours)
    cell = distinct((hour * places + place[stay]) << 32 | device[stay]) >> 32
    cells, devices = np.unique(cell, return_counts=True)
    return cells // places, cells % places, devices
