"""The APs that live analyses know: those of the inventory, and the others that have been heard."""

from functools import cached_property
from itertools import compress

import numpy as np

from mobstream.alerts.handovers import SPOT
from mobstream.events import DAY_MS, LEAVE, Array
from mobstream.inventory import AccessPoint, Inventory
from mobstream.kernels.ledger import Ledger
from mobstream.names import name_id
from mobstream.presence import timeline
from mobstream.presence.counts import HOUR_MS
from mobstream.presence.levels import AP, Places, floor_name
from mobstream.presence.strangers import places_among, surplus_aps

MAX_RADIOS = 50_000
"""Events under further AP names count only when their window closes."""
_KEPT_MS = 35 * DAY_MS
_SILENCE_A_LIFETIME = 7
"""An AP is a stranger again once it has been silent this many times as long as it was heard."""
_AGAIN = -1
RADIO = np.dtype([(name, "<i8") for name in ("id", "first", "last", "source", "leaves", "sole")])
"""A name that an AP goes by: the source that last told of it, and whether it reports leaves.

`sole` is a checksum of its one event so far, or `_AGAIN` once there has been another. It is part
of the data format.
"""


class Radios:
    def __init__(self, rows: Array, names: dict[int, str], inventory: Inventory, site: str) -> None:
        self.heard = Ledger(rows if rows.dtype == RADIO else _from_format_1(rows))
        self._names, self._inventory, self._site = names, inventory, site
        self._surplus = np.empty(0, bool)
        """Marks the APs that are no places. Those added since the last review are places."""
        self.aps: list[AccessPoint] = []
        self.spots = Ledger(np.empty(0, SPOT), np.array([(0, 0, 0, 0, *[np.nan] * 3)], SPOT))
        """In the order of `aps`."""
        self.ap_of_radio = np.empty(0, np.int64)
        self._add(inventory.aps)
        self._name_new()

    def note(self, events: Array, source: int) -> tuple[Array, Array]:
        """The `ASSOC` rows, in order of time, that are within the limit; and the id of each AP."""
        radio = self.heard.numbers(events["ap"])
        if len(self.heard) > MAX_RADIOS:
            self.heard.keep(np.arange(len(self.heard)) < MAX_RADIOS)
            events, radio = events[radio < MAX_RADIOS], radio[radio < MAX_RADIOS]
        rows = self.heard.rows
        checksum = (events["ts"] + events["device"]) & 0xFFFF
        if len(rows) > len(self.ap_of_radio):
            new = np.flatnonzero(radio >= len(self.ap_of_radio))[::-1]
            rows["first"][radio[new]] = events["ts"][new]
            rows["sole"][radio[new]] = checksum[new]
            self._name_new()
        touched = np.flatnonzero(np.bincount(radio))
        if (rows["sole"][touched] != _AGAIN).any():
            other = (rows["sole"][radio] != checksum) | (rows["first"][radio] != events["ts"])
            rows["sole"][radio[other]] = _AGAIN
        last = rows["last"].copy()
        np.maximum.at(last, radio, events["ts"].astype(np.int64))
        rows["last"] = last
        rows["source"][touched] = source
        if not rows["leaves"][touched].all():
            rows["leaves"][radio[events["action"] == LEAVE]] = 1
        return events, self.spots.rows["id"][self.ap_of_radio[radio]]

    def review(self, now: int) -> None:
        """Decide which APs are places: all but the strangers that there is no room for."""
        rows, regular = self.heard.rows, np.zeros(len(self.aps), bool)
        patience_ms = HOUR_MS + _SILENCE_A_LIFETIME * (rows["last"] - rows["first"])
        lively = (rows["sole"] == _AGAIN) & (now - rows["last"] <= patience_ms)
        regular[self.ap_of_radio[lively]] = regular[: len(self._inventory.aps)] = True
        surplus = surplus_aps(self.known_since(), ~regular)
        if not np.array_equal(surplus, self._surplus):
            self._surplus = surplus
            self.__dict__.pop("places", None)

    def release(self, now: int, needed: Array) -> None:
        """Put out of use the surplus names that have been silent for a day and are not `needed`."""
        rows = self.heard.rows
        idle = (rows["last"] < now - DAY_MS) & ~np.isin(rows["id"], needed)
        rows["last"][idle & self._surplus[self.ap_of_radio]] = 0

    def in_use(self, now: int) -> Array:
        return np.asarray(self.heard.rows[self.heard.rows["last"] > now - _KEPT_MS])

    def describe(self, ap_id: int) -> tuple[str, ...]:
        """An AP's name, floor and building."""
        found = np.flatnonzero(self.spots.rows["id"][: len(self.aps)] == ap_id)
        return described(self.aps[found[0]]) if len(found) else ("an AP that is gone",)

    def known_since(self) -> Array:
        """For each AP. Those of the inventory have always been."""
        since = np.full(len(self.aps), np.iinfo(np.int64).max)
        np.minimum.at(since, self.ap_of_radio, self.heard.rows["first"])
        since[: len(self._inventory.aps)] = 0
        return since

    def of_places(self, column: str) -> Array:
        """For each place that is an AP, the largest value among its names."""
        values = np.zeros(len(self.places) + 1, np.int64)
        np.maximum.at(values, self.places.of_ap[self.ap_of_radio, AP], self.heard.rows[column])
        return values[: self.places.level.searchsorted(AP + 1)]

    @cached_property
    def places(self) -> Places:
        return places_among(self.aps, self._surplus, self._site)

    def counted(self) -> list[AccessPoint]:
        """The APs that are places."""
        return list(compress(self.aps, self.places.of_ap[:, AP] >= 0))

    def _name_new(self) -> None:
        names = [
            self._names[radio] for radio in self.heard.rows["id"][len(self.ap_of_radio) :].tolist()
        ]
        numbers = self._add([self._inventory.find(name) or AccessPoint(name) for name in names])
        self.ap_of_radio = np.append(self.ap_of_radio, numbers)

    def _add(self, aps: list[AccessPoint]) -> Array:
        self.spots.keep(np.arange(len(self.spots)) < len(self.aps))  # Those merely asked for.
        numbers = self.spots.numbers(np.array([name_id(ap.name) for ap in aps], np.int64))
        if new := {
            n: ap for n, ap in zip(numbers.tolist(), aps, strict=True) if n >= len(self.aps)
        }:
            _fill(self.spots.rows[len(self.aps) :], list(new.values()))
            self.aps += new.values()
            self._surplus = np.append(self._surplus, np.zeros(len(new), bool))
            self.__dict__.pop("places", None)
        return numbers


def _from_format_1(old: Array) -> Array:
    rows = np.zeros(len(old), RADIO)
    for name in old.dtype.names or ():
        rows[name] = old[name]
    rows["sole"][rows["last"] > rows["first"]] = _AGAIN
    return rows


def described(ap: AccessPoint) -> tuple[str, ...]:
    return tuple(filter(None, (ap.name, floor_name(ap), ap.building)))


def _fill(spots: Array, aps: list[AccessPoint]) -> None:
    spots["building"] = [name_id(ap.building) if ap.building else 0 for ap in aps]
    spots["floor"] = [name_id(floor) if (floor := floor_name(ap)) else 0 for ap in aps]
    where = [(name, "<f8") for name in ("lat", "lon", "x", "y")]
    points = timeline.outdoors(np.array([(ap.lat, ap.lon, ap.x, ap.y) for ap in aps], where))
    for name in ("frame", "x", "y", "z"):
        spots[name] = points[name]
