"""Turning names into ids. With a key, a device's name goes no further than this."""

import math
from collections import Counter
from dataclasses import replace

from mobstream.config import Settings
from mobstream.events import DAY_MS, Events, count_events, devices_in, select
from mobstream.intake.exclusions import ExcludedPlaces, ReportsFromThere, strongest_at
from mobstream.intake.feeds.columns import Codes, NotNow
from mobstream.inventory import Inventory
from mobstream.journal import Commit
from mobstream.names import ap_name, device_id, device_name, name_id, radio_id

AT_EXCLUDED_PLACE = "position is at an excluded place"
_MAX_DEVICE_NAMES = 500_000
_LEAST_NAME_BYTES = 40
"""A shorter name costs as much to hold."""
_NAME_BYTES_A_DAY, _NAME_BYTES_A_COMMIT = 50_000 * _LEAST_NAME_BYTES, 1000 * _LEAST_NAME_BYTES
"""As many new AP names as live occupancy takes in. Past those, real new APs must still get in."""
_MAX_AP_NAMES = 500_000


class Ids:
    """The ids of devices, APs and radios. What is excluded gets none, and is rejected."""

    def __init__(
        self, key: bytes, settings: Settings | None = None, inventory: Inventory | None = None
    ) -> None:
        settings = settings or Settings()
        self._key = key
        self._excluded = {device_id(name, key) for name in settings.exclude_devices}
        self.in_clear = {device_id(name, key) for name in settings.keep_names}
        self.places = ExcludedPlaces(
            settings.exclude_places, inventory or Inventory([]), settings.radius_m
        )
        self._reports = ReportsFromThere(settings.gather_ms)
        self._excluded_radios: set[int] = set()
        self._unsaved_aps: dict[int, str] = {}
        self._inventory = inventory or Inventory([])
        self._known_aps: set[int] = set()
        self._name_room, self._name_day = math.inf, 0
        self._device_names: dict[int, str] = {}
        self.devices, self.aps, self.radios = map(Codes, (self._device, self._ap, self._radio))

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
        """Limit the new AP names of the coming commit, since each is stored and held for good."""
        if (day := now_ms // DAY_MS) != self._name_day:
            self._name_room, self._name_day = _NAME_BYTES_A_DAY, day
        self._name_room = max(self._name_room, _NAME_BYTES_A_COMMIT)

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
        self._unsaved_aps |= names[0]
        self._device_names |= names[1]

    def trim(self) -> None:
        """Bound memory. Call it only when every event decoded so far has been committed."""
        if len(self._device_names) > _MAX_DEVICE_NAMES:
            self._device_names.clear()
            self.devices.clear()
        if len(self._known_aps) > _MAX_AP_NAMES:
            self._known_aps.clear()

    def _device(self, value: object) -> int:
        name = device_name(value)
        device = name_id(name, self._key)
        if device in self._excluded:
            raise ValueError("is excluded")
        if not self._key or device in self.in_clear:
            self._device_names[device] = name
        return device

    def _ap(self, value: object) -> int:
        name = ap_name(value)
        if self.places.has_ap(name):
            raise ValueError("is excluded")
        if (code := name_id(name)) not in self._known_aps and not self._inventory.find(name):
            if self._name_room <= 0:
                raise NotNow("is one of too many new names")
            self._name_room -= max(len(name), _LEAST_NAME_BYTES)
            self._known_aps.add(code)
        self._unsaved_aps[code] = name
        return code

    def _radio(self, value: object) -> int:
        radio = radio_id(value)
        if self.places and self.places.has_ap(ap_name(value)):
            self._excluded_radios.add(radio)
        return radio
