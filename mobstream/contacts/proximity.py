"""Time in contact by position. Each instant counts once, for the first way that it qualifies."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mobstream.contacts.stays import Stays
from mobstream.contacts.timelines import GLOBE, PLAN, Points, Segments, Track, segments
from mobstream.kernels import inner, kernel
from mobstream.model.events import Array

_MIN_CELLS = 1 << 16  # The least `cell_budget`. Set by hand; it trades memory for speed.

SAME_AP, FIX_TO_FIX, FIX_TO_AP, AP_TO_FIX, INDOORS, APART = range(6)
"""The ways in which two devices can be in contact, in the order in which they are tried."""
_MIN_SIDE = 8  # The fewest cells along a side of the search grid. Set by hand.


class Overlaps(NamedTuple):
    """An index that finds the spans at a place that may overlap a given span, each exactly once.

    Time is cut into slots. A span that overlaps the one asked about was either under way when that
    one's first slot began, or starts in one of its slots. Both kinds lie in one range each.
    """

    slot_ms: int
    slots: int
    offsets: Array
    """For each place, the ranges of its slots: first those under way, then those that start."""
    entries: Array
    """Rows of (item, start, end)."""


def slot_count(start: Array, end: Array, length_ms: int) -> int:
    """Slots half as long as the mean span: finer ones cost more memory than they save time."""
    mean_ms = float(np.mean(end - start)) if len(start) else length_ms
    return int(min(2 * length_ms / mean_ms, 2000))


def cell_budget(spans: int) -> int:
    """How many places times slots an index of that many spans may have."""
    return max(_MIN_CELLS, spans)


def index_spans(
    place: Array, item: Array, start: Array, end: Array, places: int, length_ms: int
) -> Overlaps:
    """Index spans by their place, a number below `places`, and by time within `length_ms`."""
    slots = max(1, min(slot_count(start, end, length_ms), cell_budget(len(start)) // places))
    slot_ms = -(-length_ms // slots)
    spans = tuple(np.ascontiguousarray(column, np.int32) for column in (place, item, start, end))
    offsets = np.zeros(2 * places * slots + 2, np.int64)
    entries = np.empty((0, 3), np.int32)
    _scatter(spans, slot_ms, slots, offsets[2:], entries)
    offsets.cumsum(out=offsets)
    entries = np.empty((offsets[-1], 3), np.int32)
    _scatter(spans, slot_ms, slots, offsets[1:], entries)
    return Overlaps(slot_ms, slots, offsets, entries)


@inner
def candidates(index: Overlaps, place: int, start: int, end: int, starting: int) -> tuple[int, int]:
    """The range of entries under way (`starting` is 0) or starting (1) in a span's slots."""
    base = (2 * place + starting) * index.slots
    first = start // index.slot_ms
    last = (end - 1) // index.slot_ms if starting else first
    return index.offsets[base + first], index.offsets[base + last + 1]


@kernel
def _scatter(
    spans: tuple[Array, ...],
    slot_ms: int,
    slots: int,
    cursors: Array,
    entries: Array,
) -> None:
    """One pass of a counting sort: it only counts while `entries` is empty."""
    place, item, start, end = spans
    for span in range(len(place)):
        first = start[span] // slot_ms
        for slot in range(first, (end[span] - 1) // slot_ms + 1):
            cell = (2 * place[span] + (slot == first)) * slots + slot
            if len(entries):
                entries[cursors[cell], 0] = item[span]
                entries[cursors[cell], 1] = start[span]
                entries[cursors[cell], 2] = end[span]
            cursors[cell] += 1


class Whereabouts(NamedTuple):
    """Every device's segments, the points that they refer to, and the radii of contact."""

    segments: Segments
    offsets: Array
    """The range of each device's segments."""
    fixes: Points
    spots: Points
    anchors: Points
    """The point of each AP in each outdoor frame; NaN where it has none."""
    radius_m: float
    indoor_radius_m: float


class Search(NamedTuple):
    """A grid of cells one radius wide, wrapped round so that any area fits in a small table."""

    side: int
    spans: Overlaps
    queries: Array
    """Rows of (segment, way, cell), by segment."""
    offsets: Array
    """The range of each device's queries."""


def whereabouts(
    devices: int,
    stays: Stays,
    gps: Track,
    indoor: Track,
    anchors: Points,
    radii_m: tuple[float, float],
) -> Whereabouts:
    """Join the stays and tracks of so many `devices`. `radii_m` are for outdoors and indoors."""
    timeline = segments(stays, gps.spans, indoor.spans)
    offsets = timeline["device"].searchsorted(np.arange(devices + 1, dtype=np.int32))
    return Whereabouts(timeline, offsets, gps.points, indoor.points, anchors, *map(float, radii_m))


@dataclass(frozen=True)
class _Layer:
    """Segments that have one kind of point, and the layers in which each looks for contacts."""

    members: Array
    points: Points
    which: Array
    """The point of each member."""
    looks: list[tuple[int, int]]
    """Pairs of a way and the number of a layer."""


def _layers(where: Whereabouts) -> list[_Layer]:
    """Indoor spots; then, for each frame that fixes use, those fixes and the APs in that frame."""
    timeline = where.segments
    with_fix, with_spot = (np.flatnonzero(timeline[name] >= 0) for name in ("fix", "spot"))
    layers = [_Layer(with_spot, where.spots, timeline["spot"][with_spot], [(INDOORS, 0)])]
    for frame in (GLOBE, PLAN):
        fixed = with_fix[where.fixes["frame"][timeline["fix"][with_fix]] == frame]
        if len(fixed):
            fixes, aps = len(layers), len(layers) + 1
            known = np.append(~np.isnan(where.anchors[frame]["x"]), False)
            anchored = np.flatnonzero(known[timeline["ap"]]).astype(np.int32)
            looks = [(FIX_TO_FIX, fixes), (FIX_TO_AP, aps)][: 2 if len(anchored) else 1]
            layers += [
                _Layer(fixed, where.fixes, timeline["fix"][fixed], looks),
                _Layer(
                    anchored, where.anchors[frame], timeline["ap"][anchored], [(AP_TO_FIX, fixes)]
                ),
            ]
    return layers


def plan_search(where: Whereabouts, length_ms: int) -> Search:
    """Index every segment that has a point, and list what to look for around each."""
    layers = _layers(where)
    listed = np.concatenate([layer.members for layer in layers], dtype=np.int32)
    start, end = where.segments["start"][listed], where.segments["end"][listed]
    cells = cell_budget(len(listed)) / slot_count(start, end, length_ms) / len(layers)
    side = max(int(math.sqrt(cells)), _MIN_SIDE)
    plane = _plane(where.fixes[where.fixes["frame"] == GLOBE])
    places, queries = [], []
    for number, layer in enumerate(layers):
        width_m = where.radius_m if number else where.indoor_radius_m
        cell = _cells(layer.points, plane if number else None, width_m, side)[layer.which]
        places.append(cell + number * side**2)
        for way, target in layer.looks:
            columns = (layer.members, np.full(len(cell), way, np.int8), cell + target * side**2)
            queries.append(np.stack(columns, axis=1, dtype=np.int32))
    index = index_spans(
        np.concatenate(places), listed, start, end, len(layers) * side**2, length_ms
    )
    asked = np.concatenate(queries)
    asked = asked.take(asked[:, 0].argsort(kind="stable"), axis=0)
    return Search(side, index, asked, asked[:, 0].searchsorted(where.offsets.astype(np.int32)))


def _plane(globe_points: Points) -> Array:
    """Two axes along the ground in the middle of the fixes. Projecting never adds distance."""
    if not len(globe_points):
        return np.eye(3)[:2]
    up = np.array([[np.median(globe_points[axis]) for axis in "xyz"]])
    return np.asarray(np.linalg.svd(up)[2][1:])


def _cells(points: Points, plane: Array | None, width_m: float, side: int) -> Array:
    xyz = np.nan_to_num(np.stack([points[axis] for axis in "xyz"], axis=1))
    flat = xyz[:, :2]
    if plane is not None:
        flat = np.where((points["frame"] == GLOBE)[:, None], xyz @ plane.T, flat)
    # The margin keeps two points exactly one radius apart in adjacent cells despite rounding.
    column, row = np.floor(flat / (width_m * 1.000001)).astype(np.int64).T
    # Floors are shifted against each other, so that they do not pile up in the same cells.
    column, row = column + 7 * points["frame"], row + 3 * points["frame"]
    return np.asarray(column % side * side + row % side, np.int32)


@inner
def _near(one: Any, other: Any, radius_m: float) -> bool:
    squared = (one.x - other.x) ** 2 + (one.y - other.y) ** 2 + (one.z - other.z) ** 2
    return bool(one.frame == other.frame and squared <= radius_m**2)


@inner
def _way(
    mine: Any,
    theirs: Any,
    fixes: Points,
    spots: Points,
    anchors: Points,
    radii_m: tuple[float, float],
) -> int:
    """The first way in which two segments are in contact while they overlap."""
    if mine.ap >= 0 and mine.ap == theirs.ap:
        return SAME_AP
    if mine.fix >= 0:
        fix = fixes[mine.fix]
        if theirs.fix >= 0 and _near(fix, fixes[theirs.fix], radii_m[0]):
            return FIX_TO_FIX
        if theirs.ap >= 0 and _near(fix, anchors[fix.frame, theirs.ap], radii_m[0]):
            return FIX_TO_AP
    if theirs.fix >= 0 and mine.ap >= 0:
        fix = fixes[theirs.fix]
        if _near(fix, anchors[fix.frame, mine.ap], radii_m[0]):
            return AP_TO_FIX
    if mine.spot >= 0 and theirs.spot >= 0:
        return INDOORS if _near(spots[mine.spot], spots[theirs.spot], radii_m[1]) else APART
    return APART


@inner
def add_nearby(
    where: Whereabouts, search: Search, device: int, contact_ms: Array, met: Array, count: int
) -> int:
    """Add one device's time near each other device, other than at one AP. New ones go in `met`."""
    timeline, _, fixes, spots, anchors, radius_m, indoor_radius_m = where
    side, index, queries, offsets = search
    for query in range(offsets[device], offsets[device + 1]):
        mine, way, cell = timeline[queries[query, 0]], queries[query, 1], queries[query, 2]
        layer, column, row = cell // side**2, cell // side % side, cell % side
        for step in range(18):
            around = (column + step // 6 - 1) % side * side + (row + step // 2 % 3 - 1) % side
            low, high = candidates(index, layer * side**2 + around, mine.start, mine.end, step % 2)
            found = index.entries[low:high]
            for entry in range(len(found)):
                overlap_ms = min(mine.end, found[entry, 2]) - max(mine.start, found[entry, 1])
                if overlap_ms <= 0:
                    continue
                theirs = timeline[found[entry, 0]]
                if _way(mine, theirs, fixes, spots, anchors, (radius_m, indoor_radius_m)) == way:
                    met[count] = theirs.device
                    count += contact_ms[theirs.device] == 0
                    contact_ms[theirs.device] += overlap_ms
    return count


def inferred_spans(where: Whereabouts, a: Array, b: Array, start: Array, end: Array) -> Array:
    """Within each span, when devices `a` and `b` are in contact by AP or position.

    Returns rows of (the span's number, start, end).
    """
    found = np.empty((4 * len(a), 3), np.int32)
    while (count := _walk_together(where, (a, b, start, end), found)) > len(found):
        found = np.empty((count, 3), np.int32)
    return found[:count]


@kernel
def _walk_together(where: Whereabouts, spans: tuple[Array, ...], found: Array) -> int:
    """Counts all the rows, and fills in those that fit."""
    timeline, offsets, fixes, spots, anchors, radius_m, indoor_radius_m = where
    (a, b, start, end), count = spans, 0
    for span in range(len(a)):
        i = _first_after(timeline, offsets[a[span]], offsets[a[span] + 1], start[span])
        j = _first_after(timeline, offsets[b[span]], offsets[b[span] + 1], start[span])
        reached = -1
        while i < offsets[a[span] + 1] and j < offsets[b[span] + 1]:
            mine, theirs = timeline[i], timeline[j]
            begin = max(mine.start, theirs.start, start[span])
            if begin >= end[span]:
                break
            stop, radii_m = min(mine.end, theirs.end, end[span]), (radius_m, indoor_radius_m)
            if stop > begin and _way(mine, theirs, fixes, spots, anchors, radii_m) != APART:
                count += begin != reached
                if count <= len(found):
                    if begin != reached:
                        found[count - 1, 0], found[count - 1, 1] = span, begin
                    found[count - 1, 2] = stop
                reached = stop
            i, j = i + (mine.end <= theirs.end), j + (theirs.end <= mine.end)
    return count


@inner
def _first_after(timeline: Segments, low: int, high: int, instant: int) -> int:
    while low < high:
        middle = (low + high) // 2
        if timeline[middle].end <= instant:
            low = middle + 1
        else:
            high = middle
    return low
