"""The messy campus's devices: who owns them, how they sign in, and the addresses they use."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.model.events import Array
from mobstream.simulate.population import OFF_CAMPUS, Population, mac_addresses, share_of
from mobstream.simulate.rooms import Rooms
from mobstream.simulate.scenario import LocalDay, Scenario, Stream
from mobstream.simulate.terms import WEEKDAYS

KINDS = ("phone", "laptop", "tablet", "printer", "tv", "sensor")
PHONE, LAPTOP, TABLET, PRINTER, TV, SENSOR = range(len(KINDS))
ROLES = ("personal", "fixed", "passer-by")
PERSONAL, FIXED, PASSER_BY = range(len(ROLES))
SSIDS = ("eduroam", "campus-things", "campus-guest")
_EDUROAM, _THINGS, _GUEST = range(len(SSIDS))
_COMMON_ACCOUNTS = ("", "anonymous@example.edu", "equipment@example.edu", "anonymous@example.org")
NO_ACCOUNT, _ANONYMOUS, _EQUIPMENT, _ANONYMOUS_VISITOR = range(len(_COMMON_ACCOUNTS))
NOBODY = -1

# Plausible values, set by hand and fitted to no trace.
_LAPTOP_SHARE = 0.85  # The most of the people with a phone who have a laptop too.
_EQUIPMENT_ROOMS = {
    PRINTER: ("office", "reading", "lobby"),
    TV: ("seminar", "theatre", "lobby", "flat", "meeting"),
    SENSOR: ("seminar", "theatre", "reading", "dining", "office"),
}
_WEEKEND_PASSERS_SHARE = 0.6
_FORTNIGHT_DAYS = 14

ADDRESS = np.dtype(
    [
        ("device", "i4"),
        ("owner", "i4"),
        ("account", "i4"),
        ("kind", "i1"),
        ("role", "i1"),
        ("ssid", "i1"),
    ]
)
"""A MAC address. `device` is its device's first address, and `owner` a person or `NOBODY`. The
rest are indexes into `Fleet.accounts`, `KINDS`, `ROLES` and `SSIDS`.
"""
Addresses: TypeAlias = NDArray[np.void]


@dataclass(frozen=True)
class Fleet:
    """Every address of a run. A device's index is that of its first address.

    Those come first, then the later addresses of phones, then the passers-by. The arrays from
    `fixed_ap` to `dozes` have a row for each device.
    """

    addresses: Addresses
    accounts: Array
    fixed_ap: Array
    mac_days: Array
    """How many days an address lasts."""
    mac_age: Array
    second_mac: Array
    pingpongs: Array
    sticky: Array
    left_on: Array
    dozes: Array
    first_passer: Array
    """The passers-by of day `i` are the addresses from `first_passer[i]` to the next."""

    @property
    def devices(self) -> Addresses:
        """The first address of each device."""
        return self.addresses[: len(self.fixed_ap)]

    @property
    def steady_phones(self) -> Array:
        """The phones that keep one address for the whole run."""
        return np.flatnonzero((self.devices["kind"] == PHONE) & (self.second_mac < 0))

    def in_use(self, day_index: int) -> Array:
        """The address that each device has by daylight."""
        changes = (day_index + self.mac_age) // self.mac_days
        return np.where(changes == 0, np.arange(len(changes)), self.second_mac + changes - 1)


def build_fleet(scenario: Scenario, rooms: Rooms, days: list[LocalDay]) -> Fleet:
    """Exactly `scenario.devices` devices, and the addresses that come on top."""
    habits, rng, count = scenario.habits, scenario.random(Stream.DEVICES), scenario.devices
    devices = _share_out(scenario, rng)
    kind, personal = devices["kind"], devices["role"] == PERSONAL
    fixed_ap = np.full(count, OFF_CAMPUS)
    for equipment, uses in _EQUIPMENT_ROOMS.items():
        where = np.flatnonzero(kind == equipment)
        fixed_ap[where] = rng.choice(rooms.aps_of_use(*uses).ravel(), len(where))

    def some(among: Array, share: float) -> Array:
        chosen = rng.permutation(np.flatnonzero(among))[: int(among.sum() * share)]
        return np.isin(np.arange(count), chosen)

    phones = kind == PHONE
    daily = some(phones, habits.daily_mac_share)
    fortnightly = some(phones & ~daily, habits.fortnightly_mac_share)
    mac_days = np.select([daily, fortnightly], [1, _FORTNIGHT_DAYS], len(days))
    mac_age = fortnightly * rng.integers(_FORTNIGHT_DAYS, size=count)
    changes = (len(days) - 1 + mac_age) // mac_days
    second_mac = np.where(changes > 0, count + np.cumsum(changes) - changes, -1)

    busy = [1 if day.date.weekday() < WEEKDAYS else _WEEKEND_PASSERS_SHARE for day in days]
    passing = rng.poisson(np.array(busy) * habits.passers_by * scenario.people)
    first_passer = count + changes.sum() + np.append(0, np.cumsum(passing))
    accounts = [*_COMMON_ACCOUNTS, *(f"u{n:06}@example.edu" for n in range(scenario.people))]
    passers = np.zeros(passing.sum(), ADDRESS)
    passers["device"] = first_passer[0] + np.arange(len(passers))
    passers["owner"], passers["role"] = NOBODY, PASSER_BY
    # A third each are guests, anonymous visitors, and visitors with names of their own.
    manner = rng.integers(3, size=len(passers))
    named = len(accounts) + np.cumsum(manner == 2) - 1
    passers["account"] = np.choose(manner, [NO_ACCOUNT, _ANONYMOUS_VISITOR, named])
    passers["ssid"] = np.where(manner == 0, _GUEST, _EDUROAM)
    accounts += [f"v{n:06}@example.org" for n in range((manner == 2).sum())]
    return Fleet(
        addresses=np.concatenate([devices, np.repeat(devices, changes), passers]),
        accounts=np.array(accounts, object),
        fixed_ap=fixed_ap,
        mac_days=mac_days,
        mac_age=mac_age,
        second_mac=second_mac,
        pingpongs=some(personal, habits.pingpong_share) | some(~personal, habits.drifting_share),
        sticky=some(phones, habits.sticky_share),
        left_on=some(kind == LAPTOP, habits.left_on_share),
        dozes=some(phones, habits.dozing_share),
        first_passer=first_passer,
    )


def _share_out(scenario: Scenario, rng: np.random.Generator) -> Addresses:
    """Phones first, then laptops, then tablets. What is left over is equipment."""
    habits, people = scenario.habits, scenario.people
    own = scenario.devices - int(people * habits.equipment)
    phones = rng.permutation(people)[int(people * habits.no_device_share) :][:own]
    spare = own - len(phones)
    laptops = rng.permutation(phones)[: round(min(0.85 * spare, _LAPTOP_SHARE * len(phones)))]
    tablets = rng.permutation(phones)[: spare - len(laptops)]
    owner = np.concatenate([phones, laptops, tablets])
    devices = np.zeros(scenario.devices, ADDRESS)
    personal, fixed = devices[: len(owner)], devices[len(owner) :]
    personal["owner"] = owner
    personal["kind"] = np.repeat([PHONE, LAPTOP, TABLET], [len(phones), len(laptops), len(tablets)])
    anonymous = (rng.random(people) < habits.anonymous_share)[owner]
    guest = rng.random(len(owner)) < habits.guest_share
    own_account = len(_COMMON_ACCOUNTS) + owner
    personal["account"] = np.select([guest, anonymous], [NO_ACCOUNT, _ANONYMOUS], own_account)
    personal["ssid"] = np.where(guest, _GUEST, _EDUROAM)
    fixed["owner"], fixed["role"] = NOBODY, FIXED
    fixed["account"], fixed["ssid"] = _EQUIPMENT, _THINGS
    fixed["kind"] = rng.choice(list(_EQUIPMENT_ROOMS), len(fixed))
    devices = devices[rng.permutation(len(devices))]
    devices["device"] = np.arange(len(devices))
    return devices


def by_address(scenario: Scenario, people: Population, fleet: Fleet) -> Population:
    """The population with a row for each address, which has its owner's groups and moves."""
    rng, owner = scenario.random(Stream.ADDRESSES), fleet.addresses["owner"]
    membership = people.first_membership[owner]
    membership[owner == NOBODY] = (NOBODY, NOBODY, OFF_CAMPUS)
    move_of = np.full(scenario.people + 1, -1)  # The last is for `NOBODY`.
    move_of[people.moves["device"]] = np.arange(len(people.moves))
    moving = np.flatnonzero(move_of[owner] >= 0)
    moves = people.moves[move_of[owner[moving]]]
    moves["device"] = moving

    def phones_with_app(share: float) -> Array:
        # Residents are favoured, so that even a small campus has positions at the weekend.
        phones = fleet.steady_phones
        order = np.argsort(rng.random(len(phones)) + 0.3 * (membership["home"][phones] < 0))
        return np.isin(np.arange(len(owner)), phones[order[: share_of(scenario.devices, share)]])

    return replace(
        people,
        names=mac_addresses(len(owner), rng),
        hubs=people.hubs[owner] & (owner != NOBODY),
        gps_devices=phones_with_app(scenario.gps_share),
        scan_devices=phones_with_app(scenario.scan_share),
        timer_phase_s=rng.integers(2**31, size=len(owner)),
        first_membership=membership,
        moves=moves,
    )
