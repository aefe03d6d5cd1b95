"""What the alerts take from a window: each node's time at places, and with other nodes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mobstream.alerts.habits import Time, strongest
from mobstream.contacts.analysis import DeviceTimelines, cells_of, counted_fixes
from mobstream.contacts.stays import BY_TIMEOUT, BY_WINDOW
from mobstream.kernels.id_table import places_in
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import DAY_MS, HOUR_MS, MINUTE_MS, Array, distinct, run_starts
from mobstream.model.ids import name_id
from mobstream.model.inventory import AccessPoint
from mobstream.settings.declarations import Settings

# Set by hand; benchmarks/alerts.py measures the result.
_IN_PASSING_MS = 3 * MINUTE_MS  # A shorter stay is left out.
_BRIDGED_MS = 3 * HOUR_MS  # A shorter gap between two fixes at one spot counts as time there.
_NEAR_M, _FAR_M = 60, 120  # Up to the first is one place, and beyond the second two.
_SHORTEST_CYCLE_MS = 3 * MINUTE_MS  # Anything quicker is a radio that cannot decide.
_LONGEST_TURN_MS = 65 * MINUTE_MS  # A slower return is no alternation.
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
    buildings = np.unique([ap.building or ap.name for ap in aps], return_inverse=True)[1]
    known = _Aps(keys, buildings, _in_space(timelines.presence.anchors))
    cuts = distinct(stays["device"].searchsorted(stays["device"][::_BLOCK]))
    parts = [
        _at_aps(block, known, clock, settings.timeout_ms) for block in np.split(stays, cuts[1:])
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
    when, point = np.zeros(len(hours), np.uint32), np.zeros((len(hours), 3), np.float32)
    return Time(nodes[row[kept]], rows.indices[kept], hours, when, point)


def find_alternations(
    device: Array, start_ms: Array, apart_m: Callable[[Array, Array], Array]
) -> tuple[Array, Array]:
    """The rows of the first A and B of each A, B, A, B, in sightings by device and time.

    `apart_m` takes two arrays of rows. A distance of NaN is neither near nor far.
    """
    rows = np.arange(len(device))
    moved = run_starts(device)
    moved[1:] |= ~(apart_m(rows[:-1], rows[1:]) <= _NEAR_M)
    rows = rows[moved]
    a, b, again = rows[:-2], rows[1:-1], rows[2:]
    back = (device[a] == device[again]) & (start_ms[again] - start_ms[b] < _LONGEST_TURN_MS)
    back &= (apart_m(a, again) <= _NEAR_M) & (apart_m(a, b) > _FAR_M)
    twice = back[:-1] & back[1:] & (start_ms[again[1:]] - start_ms[a[1:]] >= _SHORTEST_CYCLE_MS)
    return a[:-1][twice], b[:-1][twice]


class _Aps(NamedTuple):
    key: Array
    building: Array
    points: Array
    """On the globe, and then on the plan. NaN where the inventory has none."""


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


def _at_aps(stays: Array, aps: _Aps, clock: _Clock, timeout_ms: int) -> tuple[Time, Alternations]:
    device, ap, start, end = (stays[name] for name in ("device", "ap", "start", "end"))
    # Polls make one stay into many short ones, so a run at one AP is judged whole.
    run = run_starts(device, ap).cumsum() - 1
    kept = (np.bincount(run, end - start) >= _IN_PASSING_MS)[run]
    kept |= (start == 0) | (stays["ended_by"] == BY_WINDOW)
    # A stay from yesterday that only runs out does not show that the device was here.
    kept &= (start + clock.offset_ms > 0) | (stays["ended_by"] != BY_TIMEOUT) | (end > timeout_ms)

    def apart_m(a: Array, b: Array) -> Array:
        a, b, metres = ap[a], ap[b], np.zeros(len(a), np.float32)
        apart = np.flatnonzero(aps.building[a] != aps.building[b])
        x, y, z = (aps.points.take(a[apart], axis=1) - aps.points.take(b[apart], axis=1)).T
        metres[apart] = np.fmin(*np.sqrt(x * x + y * y + z * z).T)
        return metres

    key = aps.key[ap]
    a, b = find_alternations(device, start, apart_m)
    alternations = Alternations(device[a], clock.bits(start[b], start[b]), key[a], key[b])
    return _summed(stays.compress(kept), key[kept], None, clock), alternations


def _in_cells(spans: Array, points: Array, clock: _Clock) -> tuple[Time, Alternations]:
    device, start, key, point = spans["device"], spans["start"], cells_of(points), _in_space(points)

    def apart_m(a: Array, b: Array) -> Array:
        metres = np.linalg.norm(point[a] - point[b], axis=1)
        return np.where(points["frame"][a] == points["frame"][b], metres, np.nan)

    # Phones skip fixes while they lie still, so a gap between two at one spot counts too.
    rows = np.flatnonzero((np.diff(device) == 0) & (np.diff(start) < _BRIDGED_MS))
    rows = rows[apart_m(rows, rows + 1) < _FAR_M]
    spans["end"][rows] = start[rows + 1]
    a, b = find_alternations(device, start, apart_m)
    alternations = Alternations(device[a], clock.bits(start[b], start[b]), key[a], key[b])
    return _summed(spans, key, point, clock), alternations


def _in_space(points: Array) -> Array:
    """Raised by a metre, so that the plan's origin is not taken for no point at all."""
    return np.stack([points["x"], points["y"], points["z"] + 1], axis=-1, dtype=np.float32)


def _summed(spans: Array, key: Array, point: Array | None, clock: _Clock) -> Time:
    pair = spans["device"].astype(np.int64) << 32 | places_in(distinct(key), key)
    order = np.argsort(pair, kind="stable")
    device, start, end = (spans[name][order] for name in ("device", "start", "end"))
    firsts = np.flatnonzero(run_starts(pair[order]))
    hours = (np.add.reduceat(end - start, firsts) / HOUR_MS).astype(np.float32)
    when = np.bitwise_or.reduceat(clock.bits(start, end), firsts)
    mean = np.zeros((len(firsts), 3), np.float32)
    if point is not None:
        sums = np.add.reduceat(point[order], firsts, dtype=float)
        mean[:] = sums / np.diff(firsts, append=len(order))[:, None]
    return Time(device[firsts], key[order[firsts]], hours, when, mean)
