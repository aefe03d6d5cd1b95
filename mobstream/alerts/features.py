"""What the alerts take from a window: each node's time at places, and with other nodes."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mobstream.alerts.habits import FAR_M, Time, beyond_one_pair, find_alternations, strongest
from mobstream.contacts.analysis import DeviceTimelines, cells_of, counted_fixes
from mobstream.contacts.stays import BY_TIMEOUT, BY_WINDOW
from mobstream.model import grid
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import DAY_MS, HOUR_MS, MINUTE_MS, Array, distinct, run_starts
from mobstream.model.ids import name_id
from mobstream.model.inventory import AccessPoint
from mobstream.settings.declarations import Settings

# Set by hand; benchmarks/alerts.py measures the result.
_BOUNCE_MS = 10 * MINUTE_MS  # A shorter stay between two at one other AP is left out.
_IN_PASSING_MS = 3 * MINUTE_MS  # So is any other stay shorter than this.
_BRIDGED_MS = 3 * HOUR_MS  # A shorter gap between two fixes at one spot counts as time there.
_SAME_SPOT_M = 1.5 * grid.CELL_M
_MOST_PEERS = 48  # The strongest contacts that are kept of each device.
_BLOCK = 1 << 18  # Stays worked on at a time, which bounds memory.


class ScoredDay(NamedTuple):
    """The local day that holds a window, or the window itself if that is longer."""

    start: int
    end: int
    number: int
    """Days since 1970."""
    weekday: int
    days: int

    @classmethod
    def of(cls, window: Window, settings: Settings) -> "ScoredDay":
        calendar = Calendar(settings.zone, max(settings.window_ms, DAY_MS))
        start, end = calendar.window_at(window.start)
        local = calendar.local(start)
        number = local.toordinal() - local.replace(1970, 1, 1).toordinal()
        return cls(start, end, number, local.weekday(), calendar.length_ms // DAY_MS)

    @property
    def weekend(self) -> bool:
        return self.weekday >= 5

    @property
    def slot_ms(self) -> int:
        """What a bit of `Time.when` stands for."""
        return self.days * HOUR_MS


class Alternations(NamedTuple):
    """Each time that a node was heard at `a`, `b`, `a` and `b`, by node."""

    node: Array
    when: Array
    a: Array
    b: Array


class DailyFeatures(NamedTuple):
    """What one window adds to the day of each of its nodes."""

    time: Time
    alternations: Alternations
    aps: dict[int, AccessPoint]
    """By key."""


def daily_features(
    timelines: DeviceTimelines, window: Window, aps: list[AccessPoint], settings: Settings
) -> DailyFeatures:
    """Each node's time at APs and in cells, less what was in passing, and its alternations."""
    stays = timelines.presence.stays
    day = ScoredDay.of(window, settings)
    clock = _Clock(window.start - day.start, day.slot_ms)
    keys = np.array([name_id(ap.name) for ap in aps], np.int64)
    floors = np.array([name_id(ap.floor_name or ap.name) for ap in aps], np.int64)
    cuts = distinct(stays["device"].searchsorted(stays["device"][::_BLOCK]))
    parts = [
        _at_aps(block, keys, floors, clock, settings.timeout_ms)
        for block in np.split(stays, cuts[1:])
    ]
    parts.append(_in_cells(*counted_fixes(timelines), clock))
    node = (timelines.present.cumsum() - 1).astype(np.int32)
    time, alternations = (
        list(map(np.concatenate, zip(*kind, strict=True))) for kind in zip(*parts, strict=True)
    )
    return DailyFeatures(
        Time(node[time[0]], *time[1:]),
        Alternations(node[alternations[0]], *alternations[1:]),
        dict(zip(keys.tolist(), aps, strict=True)),
    )


def top_contacts(adjacency: csr_array, nodes: Array) -> Time:
    """The strongest contacts of some nodes, keyed by the peer's node."""
    rows = adjacency[nodes]
    row = np.repeat(np.arange(len(nodes), dtype=np.int32), np.diff(rows.indptr))
    kept = strongest(row, rows.data, _MOST_PEERS)
    hours = (rows.data[kept] / HOUR_MS).astype(np.float32)
    return Time(nodes[row[kept]], rows.indices[kept], hours, np.zeros(len(hours), np.uint32))


class _Clock(NamedTuple):
    offset_ms: int
    """Of the window in its day."""
    slot_ms: int

    def bits(self, start: Array, end: Array) -> Array:
        first, last = (
            (ts.astype(np.int64) + self.offset_ms) // self.slot_ms
            for ts in (start, np.maximum(end - 1, start))
        )
        return np.asarray((2 << last) - (1 << first), np.uint32)


def _at_aps(
    stays: Array, keys: Array, floors: Array, clock: _Clock, timeout_ms: int
) -> tuple[Time, Alternations]:
    device, ap, start, end = (stays[name] for name in ("device", "ap", "start", "end"))
    # Polls make one stay into many short ones, so a run at one AP is judged whole.
    firsts = run_starts(device, ap)
    run = firsts.cumsum() - 1
    length_ms, bounce = np.bincount(run, end - start), np.zeros(firsts.sum(), bool)
    who, where = device[firsts], ap[firsts]
    bounce[1:-1] = (who[:-2] == who[2:]) & (where[:-2] == where[2:])
    kept = (length_ms >= np.where(bounce, _BOUNCE_MS, _IN_PASSING_MS))[run]
    kept |= (start == 0) | (stays["ended_by"] == BY_WINDOW)
    # A stay from yesterday that only runs out does not show that the device was here.
    kept &= (start + clock.offset_ms > 0) | (stays["ended_by"] != BY_TIMEOUT) | (end > timeout_ms)

    def apart_m(a: Array, b: Array) -> Array:
        return np.where(floors[ap[a]] == floors[ap[b]], FAR_M * (ap[a] != ap[b]), np.inf)

    a, b = find_alternations(device, start, apart_m)
    a, b = (rows[beyond_one_pair(device[a], ap[a], ap[b])] for rows in (a, b))
    alternations = Alternations(device[a], clock.bits(start[b], start[b]), keys[ap[a]], keys[ap[b]])
    return _summed(stays[kept], keys[ap[kept]], clock), alternations


def _in_cells(spans: Array, points: Array, clock: _Clock) -> tuple[Time, Alternations]:
    device, start, x, y, z = spans["device"], spans["start"], *(points[axis] for axis in "xyz")
    key = cells_of(points)

    def apart_m(a: Array, b: Array) -> Array:
        return np.asarray(np.hypot(np.hypot(x[a] - x[b], y[a] - y[b]), z[a] - z[b]))

    # Phones skip fixes while they lie still, so a gap between two at one spot counts too.
    rows = np.flatnonzero((np.diff(device) == 0) & (np.diff(start) < _BRIDGED_MS))
    rows = rows[apart_m(rows, rows + 1) < _SAME_SPOT_M]
    spans["end"][rows] = start[rows + 1]
    a, b = find_alternations(device, start, apart_m)
    alternations = Alternations(device[a], clock.bits(start[b], start[b]), key[a], key[b])
    return _summed(spans, key, clock), alternations


def _summed(spans: Array, key: Array, clock: _Clock) -> Time:
    order = np.lexsort((key, spans["device"]))
    device, start, end, key = (
        *(spans[name][order] for name in ("device", "start", "end")),
        key[order],
    )
    firsts = np.flatnonzero(run_starts(device, key))
    hours = (np.add.reduceat(end - start, firsts) / HOUR_MS).astype(np.float32)
    when = np.bitwise_or.reduceat(clock.bits(start, end), firsts)
    return Time(device[firsts], key[firsts], hours, when)
