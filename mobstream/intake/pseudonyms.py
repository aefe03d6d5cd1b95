"""Turning names into ids, and leaving out the devices, places and networks that are never recorded.

An account's name goes no further than this module. With a key, neither does a device's.
"""

import math
from bisect import bisect_left
from collections import Counter
from dataclasses import replace

import numpy as np

from mobstream.intake.columns import Codes, Columns, NotNow
from mobstream.journal.records import Commit
from mobstream.model.events import (
    DAY_MS,
    Array,
    Events,
    Fixes,
    ScanReadings,
    count_events,
    devices_in,
    in_space,
    run_starts,
    select,
)
from mobstream.model.ids import (
    account_id,
    account_name,
    ap_name,
    clean_name,
    device_id,
    device_name,
    name_id,
    no_placeholder,
    radio_id,
)
from mobstream.model.inventory import Inventory
from mobstream.settings.declarations import Settings

_REPORT = ["device", "ts", "rssi_dbm"]
# The sizes below are set by hand, to bound memory.
_MAX_DEVICES = 100_000
AT_EXCLUDED_PLACE = "position is at an excluded place"
_MAX_DEVICE_NAMES = 500_000
_MAX_KNOWN = 1_000_000
_LONGEST_CACHED_ACCOUNT = 160  # In characters. A Chargeable-User-Identity is often a long hash.
_APS_A_DAY = 50_000
"""As many as live occupancy takes in."""
_NEW_A_COMMIT = 1000  # New names that a commit may still bring once the day's are used up.
_NAME_CHARACTERS = 40
"""A stored name counts once for each this many, which take as much memory as its bookkeeping."""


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
        self._in_space = in_space(lat, lon).T

    def __bool__(self) -> bool:
        return bool(self._names)

    def has_ap(self, name: str) -> bool:
        """For a name that `ap_name` has cleaned. A trailing SSID does not hide an AP."""
        folded = name.casefold()
        named = folded in self._names or folded.partition(":")[0] in self._names
        return named or self._inventory.find(name) in self._aps

    def near(self, fixes: Fixes) -> Array:
        """Mark the fixes within the contact radius of an excluded AP."""
        points, found = in_space(fixes["lat"], fixes["lon"]), np.zeros(len(fixes), bool)
        for ap, x, y in zip(self._in_space, self._x, self._y, strict=True):
            found |= ((points - ap[:, None]) ** 2).sum(axis=0) <= self._radius_m**2
            found |= np.hypot(fixes["x"] - x, fixes["y"] - y) <= self._radius_m
        return found


def strongest_at(readings: ScanReadings, radios: list[int]) -> Array:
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

    def beside(self, readings: ScanReadings, there: Array) -> Array:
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


def _network(ssid: object) -> str:
    try:
        return clean_name(ssid).casefold()
    except ValueError:
        return ""


class _Ration:
    """Room for new ids, each of which costs memory for days. It has no limit until `renew`.

    Once a day's room is used up, each commit still gets a little, for the real newcomers.
    """

    def __init__(self, a_day: int) -> None:
        self._a_day, self._room, self._day = a_day, math.inf, 0
        self._known: set[int] = set()

    def renew(self, now_ms: int) -> None:
        if (day := now_ms // DAY_MS) != self._day:
            self._room, self._day = self._a_day, day
        self._room = max(self._room, _NEW_A_COMMIT)
        if len(self._known) > _MAX_KNOWN:
            self._known.clear()

    def admit(self, code: int, stored_name: str) -> None:
        """Raises `NotNow` for a new id that there is no room for."""
        if self._day and code not in self._known:
            if self._room <= 0:
                raise NotNow("is one of too many new names")
            self._room -= max(len(stored_name) / _NAME_CHARACTERS, 1)
            self._known.add(code)


class Ids:
    """The ids of devices, accounts, APs and radios. What is excluded gets none, and is rejected.

    Without `key`, devices keep their names, and accounts are used only if there is `account_key`.
    """

    def __init__(
        self,
        key: bytes,
        settings: Settings | None = None,
        inventory: Inventory | None = None,
        account_key: bytes = b"",
    ) -> None:
        settings = settings or Settings()
        self._key = key
        self._account_key = (account_key or key) if settings.accounts else b""
        self._accounts = Codes(self._account, _LONGEST_CACHED_ACCOUNT)
        self._accounts_as_devices: Codes | None = None
        self._ssids = set(map(_network, settings.exclude_ssids)) - {""}
        self.excluded_ssids = Codes(self._is_excluded_ssid) if self._ssids else None
        self._excluded = {device_id(name, key) for name in settings.exclude_devices}
        self.in_clear = {device_id(name, key) for name in settings.keep_names}
        self.places = ExcludedPlaces(
            settings.exclude_places, inventory or Inventory([]), settings.radius_m
        )
        self._reports = ReportsFromThere(settings.gather_ms)
        self._excluded_radios: set[int] = set()
        self._unsaved_aps: dict[int, str] = {}
        self._inventory = inventory or Inventory([])
        self._new_aps = _Ration(_APS_A_DAY)
        self._new_devices = _Ration(max(settings.max_new_devices, Settings().max_new_devices))
        self._device_names: dict[int, str] = {}
        self.devices, self.aps, self.radios = map(Codes, (self._device, self._ap, self._radio))

    def accounts(self, columns: Columns, device: Array) -> Array:
        """The id of each record's account, or 0."""
        if not (self._account_key and "account" in columns.keys):
            return np.zeros(len(device), np.int64)
        ids = columns.coded("account", self._accounts)
        if self._accounts_as_devices:
            return np.where(columns.coded("account", self._accounts_as_devices) == device, 0, ids)
        return ids

    def screen(self, events: Events, rejects: Counter[str]) -> Events:
        """Leave out the scans and fixes that were taken at excluded places."""
        if not self.places:
            return events
        for kind in {"scan", "gps"}.intersection(events):
            rows, radios = events[kind], list(self._excluded_radios)
            there = self.places.near(rows) if kind == "gps" else strongest_at(rows, radios)
            if kind == "scan":
                there |= self._reports.beside(rows, there)
            rejects[AT_EXCLUDED_PLACE] += count_events(kind, rows[there])
            events[kind] = select(rows, ~there)
        return {kind: rows for kind, rows in events.items() if len(rows)}

    def ration(self, now_ms: int) -> None:
        """Limit the new devices and AP names of the coming commit."""
        self._new_devices.renew(now_ms)
        self._new_aps.renew(now_ms)

    def named(self, commit: Commit) -> Commit:
        """The commit with the names that must be stored along with it."""
        aps, self._unsaved_aps = self._unsaved_aps, {}
        known = self._device_names
        present = devices_in(commit.events.values()).tolist() if known else []
        names = {device: known[device] for device in present if device in known}
        return replace(commit, names=aps, device_names=names)

    def names(self) -> tuple[dict[int, str], dict[int, str]]:
        """Those still to be stored, for another `Ids` to `learn`."""
        return self._unsaved_aps, self._device_names

    def learn(self, names: tuple[dict[int, str], dict[int, str]]) -> None:
        """Take over the AP and device names that another `Ids` has yet to store."""
        self._unsaved_aps |= names[0]
        self._device_names |= names[1]

    def trim(self) -> None:
        """Bound memory. Call it only when every event decoded so far has been committed."""
        if len(self._device_names) > _MAX_DEVICE_NAMES:
            self._device_names.clear()
            self.devices.clear()

    def _device(self, value: object) -> int:
        name = no_placeholder(device_name(value))
        device = name_id(name, self._key)
        if device in self._excluded:
            raise ValueError("is excluded")
        self._new_devices.admit(device, "" if self._key else name)
        if not self._key or device in self.in_clear:
            self._device_names[device] = name
        return device

    def _account(self, value: object) -> int:
        # Twelve digits are a MAC address if they are the device's own, and else a person's number.
        if (
            not self._accounts_as_devices
            and len(name := account_name(value)) == 12
            and name.isdigit()
        ):
            self._accounts_as_devices = Codes(self._as_device, _LONGEST_CACHED_ACCOUNT)
        return account_id(value, self._account_key)

    def _as_device(self, value: object) -> int:
        return name_id(device_name(value), self._key)

    def _is_excluded_ssid(self, value: object) -> int:
        return _network(value) in self._ssids

    def _ap(self, value: object) -> int:
        name = no_placeholder(ap_name(value))
        if self.places.has_ap(name):
            raise ValueError("is excluded")
        code = name_id(name)
        if not self._inventory.find(name):
            self._new_aps.admit(code, name)
        self._unsaved_aps[code] = name
        return code

    def _radio(self, value: object) -> int:
        radio = radio_id(no_placeholder(ap_name(value)))
        if self.places and self.places.has_ap(ap_name(value)):
            self._excluded_radios.add(radio)
        return radio
