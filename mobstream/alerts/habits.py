"""Where each device spends its time, or with whom: as a habit, and so far today."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from mobstream.kernels.id_table import places_in
from mobstream.kernels.ranking import ranks
from mobstream.model.events import Array, distinct
from mobstream.model.state import conformed

# Set by hand; benchmarks/alerts.py measures the result.
_FADE = 0.93  # For each day of presence, so that a habit halves in about ten.
_FORGOTTEN = 0.01  # A row with no more weight than this is dropped.
KNOWN_WEIGHT = 0.1
"""A key with less weight than this, which three minutes at a place give, is still new."""
_ROWS = 1_000_000  # Shared evenly among the devices, within the bounds below.
_ROWS_A_DEVICE = (24, 256)
_VALUES = np.dtype([("weight", "<f4"), ("hours", "<f4"), ("when", "<u4"), ("point", "<f4", (3,))])


class Time(NamedTuple):
    """The time of one window, with at most one row for a device and key."""

    node: Array
    key: Array
    hours: Array
    when: Array
    """A bit for each hour of the local day."""
    point: Array
    """The mean of the fixes in a cell, as x, y and z in metres. It is 0 for other keys."""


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
    """The habit. `hours` and `when` are today's."""
    hours: Array
    when: Array
    point: Array

    @classmethod
    def restored(cls, rows: Array | None, key: str, devices: Array, unit_h: float) -> "Habits":
        """`key` is as it was given to `stored`, and `devices` are ascending."""
        rows = conformed(rows, _layout(key))
        device, *columns = (rows[name] for name in rows.dtype.names or ())
        return cls(len(devices), unit_h, devices.searchsorted(device).astype(np.int32), *columns)

    def stored(self, key: str, devices: Array) -> Array:
        """With `peer` for a key, erasure finds a device in the rows of others too."""
        rows = np.empty(len(self.node), _layout(key))
        rows["device"], rows[key] = devices[self.node], self.key
        for name in _VALUES.names or ():
            rows[name] = getattr(self, name)
        return rows

    def total(self, values: Array) -> Array:
        """The sum of the rows' values for each device."""
        return np.bincount(self.node, values, self.count).astype(np.float32)

    def evidence(self, hours: Array) -> Array:
        """The weight that so many hours add to a habit."""
        return np.log1p(hours / np.float32(self.unit_h))

    def new_share(self) -> Array:
        """The share of each device's day that went to keys which are new to it."""
        new = self.total(self.hours * (self.weight < KNOWN_WEIGHT))
        return np.asarray(new / np.maximum(self.total(self.hours), 1e-9))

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

    def renamed(self, node: Array, key: Array) -> "Habits":
        """Today stays as it is, and each row's past goes to another node and key."""
        today = Time(self.node, self.key, self.hours, self.when, self.point)
        return replace(self._cleared(), node=node, key=key).add_time(today)

    def where(self, kept: Array) -> "Habits":
        """With only the rows that `kept` marks."""
        rows = np.flatnonzero(kept)
        columns = {f.name: getattr(self, f.name)[rows] for f in fields(self)[2:]}
        return replace(self, **columns)

    def add_time(self, time: Time) -> "Habits":
        """With a window's time added to today. A key that is new to a device gets a row."""
        keys = distinct(np.append(distinct(self.key), time.key))
        old, new = (
            rows.node.astype(np.int64) << 32 | places_in(keys, rows.key) for rows in (self, time)
        )
        pairs = distinct(np.append(old, new))
        old, new = pairs.searchsorted(old), pairs.searchsorted(new)
        values = {name: np.zeros(len(pairs), _VALUES[name]) for name in _VALUES.names or ()}
        for name, column in values.items():
            column[old] = getattr(self, name)
        # A brief visit does not move the point of a place that is well known.
        moved = (time.hours > values["weight"][new]) | ~values["point"][new].any(axis=1)
        values["point"][new[moved]] = time.point[moved]
        values["hours"][new] += time.hours
        values["when"][new] |= time.when
        node, key = (pairs >> 32).astype(np.int32), keys[pairs & 0xFFFFFFFF]
        return Habits(self.count, self.unit_h, node, key, **values)

    def close_day(self, learned: Array) -> "Habits":
        """With today's time in the rows that `learned` marks added to the habits."""
        today = self.evidence(self.hours * learned)
        fade = np.where(self.total(today) > 0, np.float32(_FADE), np.float32(1))
        weight = self.weight * fade[self.node] + today
        most = int(np.clip(_ROWS // max(self.count, 1), *_ROWS_A_DEVICE))
        kept = (weight > _FORGOTTEN) & strongest(self.node, weight, most)
        return replace(self._cleared(), weight=weight).where(kept)

    def _cleared(self) -> "Habits":
        return replace(self, hours=np.zeros_like(self.hours), when=np.zeros_like(self.when))


def strongest(group: Array, values: Array, most: int) -> Array:
    """Mark the `most` highest values in each of some ascending groups; of equals, the first."""
    return ranks(group, values, most) < most


def _layout(key: str) -> np.dtype[np.void]:
    return np.dtype([("device", "<i8"), (key, "<i8"), *_VALUES.descr])
