"""Live occupancy: the APs that are known, and their stays, counted minute by minute."""

from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from mobstream.contacts import lingering, roles, timelines
from mobstream.contacts.deduplicate import in_order
from mobstream.contacts.stays import CARRY, last_word, no_carry, walk
from mobstream.contacts.strangers import surplus_aps
from mobstream.kernels.id_table import IdTable
from mobstream.model.calendar import Window
from mobstream.model.events import (
    ASSOC,
    CONCURRENT,
    DAY_MS,
    HOUR_MS,
    LEAVE,
    MAX_DURATION_MS,
    MINUTE_MS,
    WHOLE_STAY,
    Array,
    by_time,
    concatenate,
    ends,
    run_starts,
    select,
)
from mobstream.model.ids import name_id
from mobstream.model.inventory import AccessPoint, Inventory
from mobstream.model.state import State, decode_state, encode_state, nested, part_of
from mobstream.occupancy import counting
from mobstream.occupancy.disclosure import Disclosure
from mobstream.occupancy.people import DeviceMix, people_of
from mobstream.occupancy.places import AP, SITE, Places, place_path, places_among
from mobstream.settings.declarations import Settings

# The limits are set by hand, to bound the state that a faulty feed can cause.
MAX_RADIOS = 50_000
"""Events under further AP names count only when their window closes."""
_KEPT_MS = 35 * DAY_MS  # An AP name that is silent this long is dropped.
_SILENCE_A_LIFETIME = 7
"""An AP is a stranger again once it has been silent this many times as long as it was heard."""
_REGULARS_KEPT_MS = 7 * DAY_MS  # Long enough to know a device again after a weekend or a holiday.
_AGAIN = -1  # See `RADIO`.
STALE_MS = 15 * MINUTE_MS
"""An event that was over this long ago does not show that its source is alive."""
ARRIVAL = np.dtype([("device", "<i8"), ("arrived", "<i8")])
RADIO = np.dtype([(name, "<i8") for name in ("id", "first", "last", "source", "sole")])
"""A name that an AP goes by: when it was heard, and the source that last told of it.

`sole` is a checksum of its one event so far, or `_AGAIN` once there has been another. It is part
of the data format.
"""
AP_LOCATION = np.dtype(
    [
        *((name, "<i8") for name in ("id", "building", "floor", "frame")),
        *((name, "<f8") for name in ("x", "y", "z")),
    ]
)
"""What the inventory says of an AP. An unknown id is 0, and an unknown coordinate NaN."""


class ApRegistry:
    """The APs of the inventory and the others that have reported. `rows` are stored `RADIO`s."""

    def __init__(self, rows: Array, names: dict[int, str], inventory: Inventory, site: str) -> None:
        self.heard = IdTable(rows)
        self._names, self._inventory, self._site = names, inventory, site
        self._surplus = np.empty(0, bool)
        """Marks the APs that are no places. Those added since the last review are places."""
        self.aps: list[AccessPoint] = []
        self.locations = IdTable(
            np.empty(0, AP_LOCATION), np.array([(0, 0, 0, 0, *[np.nan] * 3)], AP_LOCATION)
        )
        """In the order of `aps`."""
        self.ap_of_radio = np.empty(0, np.int64)
        self._add(inventory.aps)
        self._name_new()

    def register(self, events: Array, source: int) -> tuple[Array, Array]:
        """The `ASSOC` rows, in order of time, that are within the limit; and the id of each AP."""
        radio = self.heard.row_indices(events["ap"])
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
        return events, self.locations.rows["id"][self.ap_of_radio[radio]]

    def review(self, now: int) -> None:
        """Decide which APs are places: all but the strangers that there is no room for."""
        rows, regular = self.heard.rows, np.zeros(len(self.aps), bool)
        longest_silence_ms = HOUR_MS + _SILENCE_A_LIFETIME * (rows["last"] - rows["first"])
        lively = (rows["sole"] == _AGAIN) & (now - rows["last"] <= longest_silence_ms)
        regular[self.ap_of_radio[lively]] = regular[: len(self._inventory.aps)] = True
        surplus = surplus_aps(self.known_since(), ~regular)
        if not np.array_equal(surplus, self._surplus):
            self._surplus = surplus
            self._forget_places()

    def release(self, now: int, needed: Array) -> None:
        """Put out of use the surplus names that have been silent for a day and are not `needed`."""
        rows = self.heard.rows
        idle = (rows["last"] < now - DAY_MS) & ~np.isin(rows["id"], needed)
        rows["last"][idle & self._surplus[self.ap_of_radio]] = 0

    def in_use(self, now: int) -> Array:
        """The `RADIO` rows that were heard within `_KEPT_MS` before the event time `now`."""
        return np.asarray(self.heard.rows[self.heard.rows["last"] > now - _KEPT_MS])

    def describe(self, ap_id: int) -> tuple[str, ...]:
        """An AP's name, and those of its places."""
        number = self.locations.row_indices(np.array([ap_id]))[0]
        return place_path(self.aps[number]) if number < len(self.aps) else ("an AP that is gone",)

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

    @cached_property
    def disclosure(self) -> Disclosure:
        return Disclosure(self.places, self.aps)

    def _forget_places(self) -> None:
        for cached in ("places", "disclosure"):
            self.__dict__.pop(cached, None)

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
        self.locations.keep(
            np.arange(len(self.locations)) < len(self.aps)
        )  # Those merely asked for.
        numbers = self.locations.row_indices(np.array([name_id(ap.name) for ap in aps], np.int64))
        if new := {
            n: ap for n, ap in zip(numbers.tolist(), aps, strict=True) if n >= len(self.aps)
        }:
            _fill(self.locations.rows[len(self.aps) :], list(new.values()))
            self.aps += new.values()
            self._surplus = np.append(self._surplus, np.zeros(len(new), bool))
            self._forget_places()
        return numbers


def _fill(locations: Array, aps: list[AccessPoint]) -> None:
    locations["building"] = [name_id(ap.building) if ap.building else 0 for ap in aps]
    locations["floor"] = [name_id(floor) if (floor := ap.floor_name) else 0 for ap in aps]
    where = [(name, "<f8") for name in ("lat", "lon", "x", "y")]
    points = timelines.outdoors(np.array([(ap.lat, ap.lon, ap.x, ap.y) for ap in aps], where))
    for name in ("frame", "x", "y", "z"):
        locations[name] = points[name]


class Count(NamedTuple):
    """The devices at each place in some minutes, and the events behind them."""

    counts: counting.Counts
    heard: Array
    """For each minute and place that is an AP: how many events it reported."""
    serving: Array
    """Those of them that show a client at it."""
    follow_ups: Array
    """Those about a device whose last event was there too: keep-alives and leaves."""


class OccupancyCounter:
    """Finds the same stays as a window's close does, minute by minute as the clock moves."""

    def __init__(self, state: State) -> None:
        self._carry = IdTable(state.get("carry", np.empty(0, CARRY)), no_carry(np.zeros(1)))
        self._visits = IdTable(state.get("visits", np.empty(0, counting.VISIT)))
        self._arrivals = IdTable(state.get("arrivals", np.empty(0, ARRIVAL)))
        self._history = IdTable(state.get("history", np.empty(0, roles.HISTORY)))
        self._site = decode_state(roles.SiteHistory, part_of(state, "site"))
        self._mix = decode_state(DeviceMix, part_of(state, "mix"))
        self._waiting = [state["waiting"]] if len(state.get("waiting", ())) else []
        """Events that the clock has not passed, each batch in order of time."""
        self._newest_arrival = int(self._arrivals.rows["arrived"].max(initial=0))

    def stored(self) -> State:
        return {
            "carry": self._carry.rows,
            "visits": self._visits.rows,
            "arrivals": self._arrivals.rows,
            "history": self._history.rows,
            "waiting": by_time(concatenate(self._waiting, ASSOC)),
            **nested(site=encode_state(self._site), mix=encode_state(self._mix)),
        }

    @property
    def first_stay(self) -> int:
        """When the site's first stay began, or 0."""
        return self._site.first

    @property
    def lingering_ms(self) -> int:
        """The site's idle timeout, as far as it has shown."""
        return lingering.idle_timeout_ms(self._site.idle_lengths)

    def add(self, events: Array, arrived: int) -> None:
        """Hold `ASSOC` rows, in order of time, until `count` reaches them."""
        if len(events):
            self._waiting.append(events)
            self._newest_arrival = arrived

    def waiting(self) -> int:
        return sum(map(len, self._waiting))

    def radios(self) -> Array:
        """The AP names that its stays and waiting events refer to, with repeats."""
        return np.concatenate([self._carry.rows["radio"], *(rows["ap"] for rows in self._waiting)])

    def count(self, minutes: range, registry: ApRegistry, settings: Settings) -> Count:
        """Take in the events up to and including the last of these instants, and count at each."""
        span = Window(minutes.start - MINUTE_MS + 1, minutes[-1] + 1)
        events, device = in_order(self._due(span), self._carry)
        carry = self._carry.rows
        if len(late := np.flatnonzero(events["ts"] < span.start)):
            # What is older than a device's last word has been overtaken.
            stale = events["ts"][late] < last_word(carry)[device[late]]
            kept = np.ones(len(events), bool)
            kept[late[stale & (events["action"][late] != WHOLE_STAY)]] = False
            events, device = select(events, kept), device[kept]
            late = np.flatnonzero(events["ts"] < span.start)
        for table in (self._visits, self._arrivals, self._history):
            table.row_indices(carry["device"][len(table) :])
        self._arrivals.rows["arrived"][device] = self._newest_arrival
        order = registry.heard.rows["id"].argsort()
        ascending, ap_of_radio = registry.heard.rows["id"][order], registry.ap_of_radio[order]
        offsets = device.searchsorted(np.arange(len(carry) + 1, dtype=np.int32))
        before, firsts = np.roll(events["ap"], 1), run_starts(device)
        before[firsts] = carry["radio"][device[firsts]]
        stays = walk(events, offsets, carry, ascending, ap_of_radio, span, settings.timeout_ms)
        places, history, visits = registry.places, self._history.rows, self._visits.rows
        roles.note_accounts(history, events, device, settings.accounts)
        aps = registry.locations.rows[list(roles.AP_PLACE.names or ())].astype(roles.AP_PLACE)
        found = roles.attend(stays, span, aps, history, self._site)
        known = (found, history, self._mix, visits["until"][:, SITE])
        people = people_of(stays, span, aps["building"].copy(), *known)
        counts = counting.count(stays, people, (span.start, minutes), places, visits)
        # The first column takes the APs that are no places.
        width = places.level.searchsorted(AP + 1) + 1
        cell = places.of_ap[registry.ap_of_radio, AP][registry.heard.row_indices(events["ap"])] + 1
        cell = cell + ((events["ts"] - span.start) // MINUTE_MS).clip(min=0) * width
        cell[late[ends(events[late]) < span.start - STALE_MS]] = 0
        serving = cell[(events["action"] != LEAVE) & (events["action"] != CONCURRENT)]
        cells = (cell, serving, cell[(events["ap"] == before) & (events["action"] != WHOLE_STAY)])
        tallies = (np.bincount(each, minlength=len(minutes) * width) for each in cells)
        return Count(counts, *(each.reshape(-1, width)[:, 1:] for each in tallies))

    def end_day(self, now: int, timeout_ms: int) -> None:
        """Forget the devices with no stay under way that have been silent for a day or more.

        One that has been here for over two days is kept longer, for the sake of its role.
        """
        carry = self._carry.rows
        history = self._history.take(carry["device"])
        kept_ms = np.where(
            history["last"] - history["first"] > 2 * DAY_MS, _REGULARS_KEPT_MS, DAY_MS
        )
        over = np.maximum(last_word(carry) + np.maximum(kept_ms, timeout_ms), carry["stated_end"])
        self._keep(over > now)

    def drop(self, devices: Array) -> None:
        """Forget the devices with these ids, and their waiting events."""
        self._keep(~np.isin(self._carry.rows["device"], devices))
        batches = (select(rows, ~np.isin(rows["device"], devices)) for rows in self._waiting)
        self._waiting = list(filter(len, batches))

    def expire(self, arrived_before: int) -> None:
        """Forget the devices whose last event arrived before this time, in epoch ms."""
        self._keep(self._arrivals.rows["arrived"] >= arrived_before)
        if self._newest_arrival < arrived_before:
            self._waiting = []

    def _keep(self, wanted: Array) -> None:
        self._history.row_indices(self._carry.rows["device"][len(self._history) :])
        for table in (self._carry, self._visits, self._arrivals, self._history):
            table.keep(wanted)

    def _due(self, span: Window) -> Array:
        cuts = [rows["ts"].searchsorted(span.end) for rows in self._waiting]
        due = concatenate(
            [rows[:cut] for rows, cut in zip(self._waiting, cuts, strict=True)], ASSOC
        )
        rest = (rows[cut:] for rows, cut in zip(self._waiting, cuts, strict=True))
        self._waiting = list(filter(len, rest))
        if len(due) and due["ts"].min() < span.start - DAY_MS:
            recent = (ends(due) >= span.start - DAY_MS) & (
                due["ts"] > span.end - 2 * MAX_DURATION_MS
            )
            return select(due, recent)
        return due
