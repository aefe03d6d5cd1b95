"""The signal strength of each AP's clients, hour by hour."""

import math
from typing import NamedTuple

import numpy as np

from mobstream.kernels import kernel
from mobstream.model.calendar import Window
from mobstream.model.events import HOUR_MS, Array, Associations


class Reception(NamedTuple):
    """A row for each AP, and a column for each hour from the window's start."""

    readings: Array
    mean_dbm: Array
    """NaN where there are no readings."""
    devices: Array
    """How many devices gave each AP's readings."""


def reception_of(events: Associations, ap: Array, aps: int, window: Window) -> Reception:
    """Of the events in the window that give a strength. `ap` numbers each one's AP, under `aps`.

    The events of one device are consecutive.
    """
    shape = (aps, -(-(window.end - window.start) // HOUR_MS))
    readings, total_dbm = np.zeros(shape, np.int64), np.zeros(shape)
    devices = np.zeros(aps, np.int64)
    if len(events):
        latest = np.empty(aps, np.int64)
        _add_up(events, ap, window.start, window.end, latest, (readings, total_dbm, devices))
    return Reception(readings, total_dbm / np.where(readings, readings, np.nan), devices)


@kernel
def _add_up(
    events: Associations,
    ap: Array,
    start: int,
    end: int,
    latest: Array,
    sums: tuple[Array, Array, Array],
) -> None:
    """`latest` is the device that each AP last heard."""
    readings, total_dbm, devices = sums
    for row in range(len(events)):
        event, at = events[row], ap[row]
        if start <= event["ts"] < end and not math.isnan(event["rssi_dbm"]):
            hour = (event["ts"] - start) // HOUR_MS
            readings[at, hour] += 1
            total_dbm[at, hour] += event["rssi_dbm"]
            devices[at] += devices[at] == 0 or latest[at] != event["device"]
            latest[at] = event["device"]
