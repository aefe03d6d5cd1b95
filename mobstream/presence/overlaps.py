"""An index that finds the spans at a place that may overlap a given span, each exactly once.

Time is cut into slots. A span that overlaps the one asked about was either under way when that
one's first slot began, or starts in one of its slots. Both kinds lie in one range each.
"""

from typing import NamedTuple

import numpy as np

from mobstream.events import Array
from mobstream.kernels import inner, kernel

_MIN_CELLS = 1 << 16


class Overlaps(NamedTuple):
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
