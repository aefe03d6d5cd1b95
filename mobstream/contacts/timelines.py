"""Where each device is at each instant of a window, by AP, by GPS and by fingerprint at once."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.model.events import MINUTE_MS, Array, Fixes, distinct, in_space, run_starts

GLOBE, PLAN = 0, 1
"""The frames of outdoor points: from latitude and longitude, or from x and y."""

POINT = np.dtype([("frame", "<i8"), ("x", "<f8"), ("y", "<f8"), ("z", "<f8")])
"""Metres. Indoors, the frame is the floor. Points in different frames are never near."""
Points: TypeAlias = NDArray[np.void]
SPAN = np.dtype([("device", "<i4"), ("start", "<i4"), ("end", "<i4"), ("point", "<i4")])
"""A time that a device spends at one point, in milliseconds from the start of the window."""
Spans: TypeAlias = NDArray[np.void]
SEGMENT = np.dtype([(name, "<i4") for name in ("device", "start", "end", "ap", "fix", "spot")])
"""A span in which nothing about a device changes. -1 stands for no AP, fix or indoor spot."""
Segments: TypeAlias = NDArray[np.void]


@dataclass(frozen=True)
class Track:
    """Spans by device and time, in each of which a device is at one of the points."""

    spans: Spans
    points: Points


def points(frame: Array | int, x: Array, y: Array, z: Array | float = 0.0) -> Points:
    """Points from their frames and their coordinates in metres."""
    result = np.empty(len(x), POINT)
    result["frame"], result["x"], result["y"], result["z"] = frame, x, y, z
    return result


def on_globe(lat: Array, lon: Array) -> Points:
    """Points in space, whose distances hold at the poles and across the date line."""
    return points(GLOBE, *in_space(lat, lon))


def outdoors(fixes: Fixes) -> Points:
    """The points of `GPS` rows. Latitude and longitude are used where a fix has both kinds."""
    plan = points(PLAN, fixes["x"], fixes["y"])
    return np.where(np.isnan(fixes["lat"]), plan, on_globe(fixes["lat"], fixes["lon"]))


def sampled(device: Array, ts: Array, hold_ms: int) -> Array:
    """The rows to use, of positions by device and time: the first and last of each minute.

    Of several at one instant, the first is used.
    """
    rows = np.flatnonzero(run_starts(device, ts))
    first = run_starts(device[rows], ts[rows] // min(hold_ms, MINUTE_MS))
    return np.asarray(rows[first | np.roll(first, -1)])


def held(device: Array, ts: Array, usable: Array, hold_ms: int, length_ms: int) -> Spans:
    """Each usable position holds until the device's next, or for `hold_ms`, within the window.

    `ts` counts from the start of the window.
    """
    end = np.minimum(ts + hold_ms, length_ms)
    followed = np.flatnonzero(device[1:] == device[:-1])
    end[followed] = np.minimum(end[followed], ts[followed + 1])
    start = np.maximum(ts, 0)
    kept = np.flatnonzero(usable & (end > start))
    spans = np.empty(len(kept), SPAN)
    spans["device"], spans["start"], spans["end"] = device[kept], start[kept], end[kept]
    spans["point"] = kept
    return spans


def segments(stays: Array, fixes: Spans, spots: Spans) -> Segments:
    """Cut time wherever one of a device's three lists of spans has a start or an end."""

    def instants(spans: Spans, edge: str) -> Array:
        return np.asarray(spans["device"].astype(np.int64) << 32 | spans[edge])

    layers = (("ap", stays, "ap"), ("fix", fixes, "point"), ("spot", spots, "point"))
    cuts = distinct(
        np.concatenate(
            [instants(spans, edge) for _, spans, _ in layers for edge in ("start", "end")]
        )
    )
    result = np.empty(max(len(cuts) - 1, 0), SEGMENT)
    result["device"] = cuts[:-1] >> 32
    result["start"], result["end"] = cuts[:-1].astype(np.int32), cuts[1:].astype(np.int32)
    for name, spans, column in layers:
        # The value steps up from -1 where a span starts, and back down where it ends.
        steps = np.zeros(len(cuts), np.int32)
        steps[cuts.searchsorted(instants(spans, "start"))] = spans[column] + 1
        steps[cuts.searchsorted(instants(spans, "end"))] -= spans[column] + 1
        result[name] = steps.cumsum(dtype=np.int32)[:-1] - 1
    return result.compress((result["ap"] >= 0) | (result["fix"] >= 0) | (result["spot"] >= 0))
