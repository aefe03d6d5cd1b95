"""Places at which nothing is recorded."""

import math
from bisect import bisect_left

import numpy as np

from mobstream.events import Array, run_starts
from mobstream.inventory import Inventory
from mobstream.names import ap_name
from mobstream.presence.timeline import on_globe

_REPORT = ["device", "ts", "rssi_dbm"]
_MAX_DEVICES = 100_000


class ExcludedPlaces:
    """APs, by any of their names, and whole buildings."""

    def __init__(self, places: tuple[str, ...], inventory: Inventory, radius_m: float) -> None:
        self._inventory, self._radius_m = inventory, radius_m
        self._names = {ap_name(place).casefold() for place in places}
        listed = {inventory.find(name) for name in self._names}
        self._aps = {
            ap
            for ap in inventory.aps
            if ap in listed or (ap.building or "").casefold() in self._names
        }
        buildings = {(ap.building or "").casefold() for ap in self._aps}
        self.unmatched = sorted(n for n in self._names - buildings if not inventory.find(n))
        """Names that the inventory lacks. They match only an AP of just that name."""
        coordinates = [(ap.lat, ap.lon, ap.x, ap.y) for ap in self._aps]
        lat, lon, self._x, self._y = np.array(coordinates, float).reshape(-1, 4).T
        self._on_globe = on_globe(lat, lon)

    def __bool__(self) -> bool:
        return bool(self._names)

    def has_ap(self, name: str) -> bool:
        """For a name that `ap_name` has cleaned. A trailing SSID does not hide an AP."""
        folded = name.casefold()
        named = folded in self._names or folded.partition(":")[0] in self._names
        return named or self._inventory.find(name) in self._aps

    def near(self, fixes: Array) -> Array:
        """Mark the fixes within the contact radius of an excluded AP."""
        points, found = on_globe(fixes["lat"], fixes["lon"]), np.zeros(len(fixes), bool)
        for ap, x, y in zip(self._on_globe, self._x, self._y, strict=True):
            found |= sum((points[axis] - ap[axis]) ** 2 for axis in "xyz") <= self._radius_m**2
            found |= np.hypot(fixes["x"] - x, fixes["y"] - y) <= self._radius_m
        return found


def strongest_at(readings: Array, radios: list[int]) -> Array:
    """Mark every reading of the scans in which none is stronger than one of the radios."""
    order = np.lexsort((readings["ts"], readings["device"]))
    scan = np.empty(len(readings), np.int64)
    scan[order] = run_starts(readings["device"][order], readings["ts"][order]).cumsum() - 1
    strongest = np.full(len(readings), -np.inf)
    np.maximum.at(strongest, scan, readings["rssi_dbm"])
    there = np.isin(readings["radio"], radios) & (readings["rssi_dbm"] == strongest[scan])
    return np.isin(scan, scan[there])


class ReportsFromThere:
    """Once an excluded AP has reported a device, weaker reports of that moment would place it."""

    def __init__(self, gather_ms: int) -> None:
        self._gather_ms = gather_ms
        self._latest: dict[int, tuple[int, float]] = {}

    def beside(self, readings: Array, there: Array) -> Array:
        """Mark the reports that belong with those marked `there`, now or just before."""
        known: dict[int, list[tuple[int, float]]] = {}
        for device, ts, dbm in sorted(readings[there & (readings["alone"] > 0)][_REPORT].tolist()):
            known.setdefault(device, []).append((ts, dbm))
        found = np.zeros(len(readings), bool)
        rows = np.flatnonzero(readings["alone"])
        for row, (device, ts, dbm) in zip(rows, readings[rows][_REPORT].tolist(), strict=True):
            reports = known.get(device, [])
            first = bisect_left(reports, (ts - self._gather_ms, -math.inf))
            stop = bisect_left(reports, (ts + self._gather_ms, math.inf))
            near = [*reports[first:stop], self._latest.get(device, (0, 0.0))]
            found[row] = any(abs(ts - at) <= self._gather_ms and dbm <= its for at, its in near)
        if len(self._latest) > _MAX_DEVICES:
            self._latest.clear()
        self._latest |= {device: reports[-1] for device, reports in known.items()}
        return found
