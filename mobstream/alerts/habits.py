"""Where each device spends its time, or with whom: as a habit, and so far today.

A day that raises an alert is not learned. What was strange in it is held aside, and becomes habit
only if it comes back: at once on the device's next day, or when it raises a second alert.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from mobstream.model.events import MINUTE_MS, Array, distinct, run_starts

# Set by hand; benchmarks/alerts.py measures the result.
_FADE = 0.93  # For each day of presence, so that a habit halves in about ten.
_FORGOTTEN = 0.01  # A row with no more weight than this is dropped.
_STRANGE = 4
"""A key is strange when its share of today is this many times its share of the habit."""
_ALIKE = 0.15  # A swap's `match` must exceed this, and lie less than this below a device's own.
_HELD_DAYS = 28  # How long what raised an alert is held aside.
_REPEATED = 1 / 3  # The share of the held hours that must recur to count as the same again.
_OLD_ROUTINE = 0.5
"""What the habit weighs, in days, once a new routine has taken over."""
_ROWS = 1_000_000  # Shared evenly among the devices, within the bounds below.
_ROWS_A_DEVICE = (24, 256)
NEAR_M, FAR_M = 60, 120  # Up to the first is one place, and beyond the second two.
_SHORTEST_CYCLE_MS = 3 * MINUTE_MS
"""Anything quicker is a radio that cannot decide."""
_LONGEST_TURN_MS = 65 * MINUTE_MS  # A slower return is no alternation.
_VALUES = [
    ("weight", "<f4"),
    ("hours", "<f4"),
    ("when", "<u4"),
    ("on_workday", "<u4"),
    ("on_weekend", "<u4"),
    ("held", "<f2"),
    ("held_on", "<u2"),
]


class Time(NamedTuple):
    """The time of one window, with at most one row for a device and key."""

    node: Array
    key: Array
    hours: Array
    when: Array
    """A bit for each hour of the local day."""


@dataclass(frozen=True)
class Habits:
    """A row for each device and key, in that order. A key is a place, or another device."""

    count: int
    """Of devices, which `node` numbers."""
    unit_h: float
    """Time counts as log(1 + time / unit), since staying on tells less than coming."""
    node: Array
    key: Array
    weight: Array
    hours: Array
    when: Array
    on_workday: Array
    on_weekend: Array
    """`when`, of the device's last ordinary day of that kind."""
    held: Array
    """Hours on the day of an alert, which is `held_on`."""
    held_on: Array

    @classmethod
    def restored(cls, rows: Array | None, devices: Array, unit_h: float) -> "Habits":
        """`devices` are ascending."""
        rows = np.empty(0, _layout("key")) if rows is None else rows
        device, *columns = (rows[name] for name in rows.dtype.names or ())
        return cls(len(devices), unit_h, devices.searchsorted(device).astype(np.int32), *columns)

    def stored(self, devices: Array, key: str) -> Array:
        """With `peer` for a key, erasure finds a device in the rows of others too."""
        rows = np.empty(len(self.node), _layout(key))
        rows["device"], rows[key] = devices[self.node], self.key
        for name, _ in _VALUES:
            rows[name] = getattr(self, name)
        return rows

    def total(self, values: Array) -> Array:
        """The sum of the rows' values for each device."""
        return np.bincount(self.node, values, self.count).astype(np.float32)

    def shares(self, values: Array) -> Array:
        """Each row's value as a share of its device's total."""
        return np.asarray(values / np.maximum(self.total(values), 1e-9)[self.node])

    def evidence(self, hours: Array) -> Array:
        """The weight that so many hours add to a habit."""
        return np.log1p(hours / np.float32(self.unit_h))

    def strange(self) -> Array:
        return np.asarray(self.shares(self.hours) > _STRANGE * self.shares(self.weight))

    def rows(self, device: int) -> slice:
        """The rows of one device, given by its number."""
        return slice(*self.node.searchsorted(np.array([device, device + 1], np.int32)))

    def match(self, device: int, other: int) -> float:
        """The Bhattacharyya overlap, from 0 to 1, of one device's day with another's habit."""
        mine, theirs = self.rows(device), self.rows(other)
        today, usual = self.evidence(self.hours[mine]), self.weight[theirs]
        _, here, there = np.intersect1d(self.key[mine], self.key[theirs], True, True)
        overlap = np.sqrt(today[here] * usual[there]).sum()
        return float(overlap and overlap / np.sqrt(today.sum() * usual.sum()))

    def swapped(self, a: int, b: int) -> bool:
        """Whether the days of two devices fit each other's habits better than their own."""
        seen = [(x, y) for x, y in ((a, b), (b, a)) if self.hours[self.rows(x)].any()]
        theirs = np.array([self.match(x, y) for x, y in seen])
        own = np.array([self.match(x, x) for x, _ in seen])
        return bool(theirs.sum() > own.sum() and (theirs > np.maximum(own - _ALIKE, _ALIKE)).all())

    def renamed(self, node: Array, key: Array) -> "Habits":
        """Today stays as it is, and each row's past goes to another node and key."""
        today = Time(self.node, self.key, self.hours, self.when)
        held = np.where(node == self.node, self.held, np.float16(0))
        return replace(self._cleared(), node=node, key=key, held=held).add_time(today)

    def where(self, kept: Array) -> "Habits":
        """With only the rows that `kept` marks."""
        columns = {f.name: getattr(self, f.name)[kept] for f in fields(self)[2:]}
        return replace(self, **columns)

    def add_time(self, time: Time) -> "Habits":
        """With a window's time added to today. A key that is new to a device gets a row."""
        keys = distinct(np.append(distinct(self.key), time.key))
        old, new = (
            rows.node.astype(np.int64) << 32 | keys.searchsorted(rows.key) for rows in (self, time)
        )
        pairs = distinct(np.append(old, new))
        old, new = pairs.searchsorted(old), pairs.searchsorted(new)
        values = {name: np.zeros(len(pairs), kind) for name, kind in _VALUES}
        for name, column in values.items():
            column[old] = getattr(self, name)
        values["hours"][new] += time.hours
        values["when"][new] |= time.when
        node, key = (pairs >> 32).astype(np.int32), keys[pairs & 0xFFFFFFFF]
        return Habits(self.count, self.unit_h, node, key, **values)

    def repeating(self, since: Array) -> Array:
        """Mark the devices that do again what raised an alert on their day `since`, or later."""
        held = np.where(self.held_on >= since[self.node], self.held, np.float32(0))
        return np.asarray(self.total(np.minimum(held, self.hours)) > _REPEATED * self.total(held))

    def close_day(
        self, day: int, weekend: bool, alerted: Array, repeating: Array, ignored: Array
    ) -> "Habits":
        """After the day. `alerted` and `repeating` mark devices, and `ignored` marks rows."""
        today = np.where(ignored, 0, self.evidence(self.hours))
        before = self.held > 0
        odd = alerted[self.node] & self.strange()
        adopted = before & (odd | repeating[self.node])
        today = np.where(alerted[self.node] & ~adopted, 0, today)
        today += np.where(adopted, self.evidence(self.held.astype(np.float32)), 0)
        ordinary = (self.total(today) > 0) & ~alerted
        fade, when = np.where(ordinary, _FADE, 1), ordinary[self.node]
        outweighed = _OLD_ROUTINE * self.total(today) / np.maximum(self.total(self.weight), 1e-9)
        fade = np.where(repeating, np.minimum(outweighed, 1), fade).astype(np.float32)
        # What a device has known stays known when its routine changes.
        faded = np.maximum(
            self.weight * fade[self.node],
            (self.weight > 0) * repeating[self.node] * np.float32(0.1),
        )
        held_on = np.where(odd, day, self.held_on).astype(np.uint16)
        held = np.where(odd, self.hours, self.held).astype(np.float16)
        held[adopted | (held_on < day - _HELD_DAYS)] = 0
        after = replace(
            self._cleared(),
            weight=faded + today,
            on_workday=np.where(when & (not weekend), self.when, self.on_workday),
            on_weekend=np.where(when & weekend, self.when, self.on_weekend),
            held=held,
            held_on=held_on,
        )
        return after._trimmed()

    def _cleared(self) -> "Habits":
        return replace(self, hours=np.zeros_like(self.hours), when=np.zeros_like(self.when))

    def _trimmed(self) -> "Habits":
        worth = self.weight + self.held
        most = int(np.clip(_ROWS // max(self.count, 1), *_ROWS_A_DEVICE))
        return self.where((worth > _FORGOTTEN) & strongest(self.node, worth, most))


def strongest(group: Array, values: Array, most: int) -> Array:
    """Mark the `most` highest values in each of some ascending groups; of equals, the first."""
    kept = np.bincount(group)[group] <= most
    crowded = np.flatnonzero(~kept)
    crowded = crowded[np.lexsort((-values[crowded], group[crowded]))]
    place = np.arange(len(crowded))
    kept[crowded] = place - np.maximum.accumulate(place * run_starts(group[crowded])) < most
    return kept


def _layout(key: str) -> np.dtype[np.void]:
    return np.dtype([("device", "<i8"), (key, "<i8"), *_VALUES])


def find_alternations(
    device: Array, start_ms: Array, apart_m: Callable[[Array, Array], Array]
) -> tuple[Array, Array]:
    """The rows of the first A and B of each A, B, A, B, in sightings by device and time.

    `apart_m` takes two arrays of rows.
    """
    rows = np.arange(len(device))
    moved = run_starts(device)
    moved[1:] |= apart_m(rows[:-1], rows[1:]) > NEAR_M
    rows = rows[moved]
    a, b, again = rows[:-2], rows[1:-1], rows[2:]
    back = (device[a] == device[again]) & (start_ms[again] - start_ms[b] < _LONGEST_TURN_MS)
    back &= (apart_m(a, again) <= NEAR_M) & (apart_m(a, b) > FAR_M)
    twice = back[:-1] & back[1:] & (start_ms[again[1:]] - start_ms[a[1:]] >= _SHORTEST_CYCLE_MS)
    return a[:-1][twice], b[:-1][twice]


def beyond_one_pair(device: Array, a: Array, b: Array) -> Array:
    """Mark the alternations outside each device's busiest pair of APs, which may be neighbours."""
    low, high = np.minimum(a, b), np.maximum(a, b)
    order = np.lexsort((high, low, device))
    starts = run_starts(device[order], low[order], high[order])
    pair = starts.cumsum() - 1
    marked = np.empty(len(device), bool)
    marked[order] = ~strongest(device[order][starts], np.bincount(pair), 1)[pair]
    return marked
