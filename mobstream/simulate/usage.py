"""When the messy campus's devices are awake, and where they truly are then.

Each function gives `STAY` rows at the nearest AP. All the numbers are plausible ones, set by hand.
"""

import numpy as np

from mobstream.model.events import Array
from mobstream.simulate.campus import BUILDING_PITCH_M, CELL_M, Campus
from mobstream.simulate.devices import FIXED, LAPTOP, PHONE, TABLET, TV, Fleet
from mobstream.simulate.habits import Habits
from mobstream.simulate.rooms import Rooms
from mobstream.simulate.routine import Plan
from mobstream.simulate.scenario import HOUR_S, MINUTE_S, LocalDay
from mobstream.simulate.spans import NOWHERE, divert
from mobstream.simulate.timetable import LONGEST_WALK_S, STAY, TrueStays

# The chance that a laptop is opened on a visit to each kind of room.
_OPENED = {"theatre": 0.55, "seminar": 0.5, "meeting": 0.5, "reading": 0.88, "office": 0.95}
_OPENED |= {"flat": 0.65, "dining": 0.15, "lobby": 0.0}
_TABLET_USE = 0.5  # As a share of a laptop's.
_NAP_SHARE = 0.35  # Of the uses of a laptop, those that it sleeps through a part of.
_LEFT_SHARE = 0.6  # Of its owner's days, those on which a laptop that is left on stays behind.
_STICKING_SHARE = 0.6  # Of a sticky phone's entries.
# The hours between which a doze begins, and those between which it ends.
_DOZING_H = (((0.0, 0.0), (6.0, 8.0)), ((23.5, 26.0), (30.0, 30.0)))
_PASSING_S = (4, 40)
_PASSING_M = 20.0  # From a lobby's AP to the path outside.


def carried(stays: TrueStays, fleet: Fleet, devices: Array) -> TrueStays:
    """The stays of the devices' owners, as those of the devices. Nobody may own two of them."""
    owner = fleet.devices["owner"][devices]
    device_of = np.full(max(stays["device"].max(initial=0), owner.max(initial=0)) + 1, -1)
    device_of[owner] = devices
    own = stays.compress(device_of[stays["device"]] >= 0)
    own["device"] = device_of[own["device"]]
    return own


def phones(
    whereabouts: TrueStays,
    campus: Campus,
    fleet: Fleet,
    habits: Habits,
    day: LocalDay,
    needed: list[int],
    rng: np.random.Generator,
) -> TrueStays:
    """Phones go where their owners go, and lobbies hear them on the way."""
    switched_on = rng.random(len(fleet.devices)) >= habits.wifi_off_share
    switched_on[needed] = True
    devices = np.flatnonzero((fleet.devices["kind"] == PHONE) & switched_on)
    stays = carried(whereabouts, fleet, devices)
    glimpses = _glimpses(stays, campus, habits, rng)

    door = campus.first_ap[campus.aps["building"][stays["ap"]]]
    entering = (stays["ap"] == door) & (np.roll(stays["end"], 1) != stays["start"])
    sticks = fleet.sticky[stays["device"]] & (rng.random(len(stays)) < _STICKING_SHARE)
    unheard = entering & ~sticks & (rng.random(len(stays)) >= habits.lobby_share)
    seated = np.roll(entering & sticks, 1) & (np.roll(stays["end"], 1) == stays["start"])
    stays, door, seated = stays[~unheard], door[~unheard], np.flatnonzero(seated[~unheard])
    start_s = stays["start"][seated]
    stuck_s = rng.lognormal(np.log(20 * MINUTE_S), 0.9, len(seated)).astype(np.int64)
    stays = divert(stays, seated, start_s, start_s + stuck_s, door[seated])

    # Some phones drop off the network while their owners sleep, at both ends of the plan.
    for edges_h in _DOZING_H:
        row = np.flatnonzero(fleet.dozes[stays["device"]])
        hours = (rng.uniform(*between, len(fleet.devices)) for between in edges_h)
        start_s, end_s = (day.clock_s(hour)[stays["device"][row]] for hour in hours)
        stays = divert(stays, row, start_s, end_s, NOWHERE)
    return np.concatenate([stays, glimpses])


def _glimpses(
    stays: TrueStays, campus: Campus, habits: Habits, rng: np.random.Generator
) -> TrueStays:
    """A few seconds at the lobby on the way out, and at one that is passed half way."""
    following, building = np.roll(stays, -1), campus.aps["building"][stays["ap"]]
    same = following["device"] == stays["device"]
    gap_s = np.where(same, following["start"] - stays["end"], HOUR_S)
    leaves = (gap_s > 2 * _PASSING_S[1]) & ~stays["carried_out"]
    out = np.flatnonzero(leaves & (rng.random(len(stays)) < habits.lobby_share))

    plot = np.round(campus.corner_m / BUILDING_PITCH_M).astype(int)
    building_on = np.full(plot.max(axis=0) + 1, -1)
    building_on[tuple(plot.T)] = np.arange(len(plot))
    ahead = np.roll(building, -1)
    half_way = (plot[building] + plot[ahead] + rng.integers(2, size=(len(stays), 2))) // 2
    passed = building_on[tuple(half_way.T)]
    passes = leaves & (gap_s <= LONGEST_WALK_S) & (passed >= 0)
    passes &= (passed != building) & (passed != ahead)
    past = np.flatnonzero(passes & (rng.random(len(stays)) < habits.lobby_share / 2))
    return _at_doors(
        campus,
        stays["device"][np.append(out, past)],
        np.append(building[out], passed[past]),
        np.append(stays["end"][out], stays["end"][past] + gap_s[past] // 2),
        rng,
    )


def _at_doors(
    campus: Campus, device: Array, building: Array, start_s: Array, rng: np.random.Generator
) -> TrueStays:
    end_s = start_s + rng.integers(*_PASSING_S, len(device))
    stays = stays_at(campus, device, campus.first_ap[building], start_s, end_s)
    stays["y"] -= _PASSING_M
    return stays


def stays_at(campus: Campus, device: Array, ap: Array, start_s: Array, end_s: Array) -> TrueStays:
    """Stays at spots that depend only on the device and the AP."""
    stays = np.zeros(len(device), STAY)
    stays["device"], stays["ap"], stays["start"], stays["end"] = device, ap, start_s, end_s
    for axis, step in (("x", 0.7549), ("y", 0.5698)):  # These steps fill a square evenly.
        stays[axis] = campus.aps[axis][ap] + (device * step % 1 - 0.5) * CELL_M
    return stays


def computers(
    visits: TrueStays,
    campus: Campus,
    rooms: Rooms,
    fleet: Fleet,
    day: LocalDay,
    rng: np.random.Generator,
) -> TrueStays:
    """Laptops and tablets are opened minutes after arrival, and sleep when they are not used."""
    kind = fleet.devices["kind"]
    each = [carried(visits, fleet, np.flatnonzero(kind == one)) for one in (LAPTOP, TABLET)]
    uses = np.concatenate(each)
    chance = np.array([_OPENED[use] for use in rooms.use.tolist()])[rooms.of_ap[uses["ap"]]]
    chance *= np.where(kind[uses["device"]] == TABLET, _TABLET_USE, 1)
    uses = uses.compress(rng.random(len(uses)) < chance)
    count = len(uses)
    opened_s = uses["start"] + MINUTE_S + rng.exponential(4 * MINUTE_S, count).astype(np.int64)
    opened_s = np.maximum(opened_s, day.clock_s(rng.uniform(7, 9.5, count)) * uses["carried_in"])
    shut_s = uses["end"] - rng.integers(10, 3 * MINUTE_S, count)
    shut_s = np.minimum(shut_s, day.clock_s(rng.normal(23.5, 1, count).clip(max=26)))
    uses = stays_at(campus, uses["device"], uses["ap"], opened_s, shut_s)
    uses = uses.compress(opened_s < shut_s)

    length_s = uses["end"] - uses["start"]
    row = np.flatnonzero(rng.random(len(uses)) < _NAP_SHARE * np.sqrt(length_s / HOUR_S))
    begins, lasts = rng.uniform([[0.2], [0.1]], [[0.9], [0.5]], (2, len(row))) * length_s[row]
    asleep_s = uses["start"][row] + begins.astype(np.int64)
    return divert(uses, row, asleep_s, asleep_s + lasts.astype(np.int64), NOWHERE)


def leave_behind(
    uses: TrueStays,
    visits: TrueStays,
    campus: Campus,
    fleet: Fleet,
    plan: Plan,
    span_s: tuple[Array, Array],
    was_left: Array,
    rng: np.random.Generator,
) -> tuple[TrueStays, Array]:
    """Leave some laptops on at their owners' desks or beds, until the owners pick them up.

    `span_s` is each person's plan. Returns the uses, and a mask of the devices still left there.
    """
    owner, count = fleet.devices["owner"], len(fleet.devices)
    base, from_s, until_s = plan.base[owner], span_s[0][owner], span_s[1][owner]
    there = carried(visits, fleet, np.flatnonzero(fleet.left_on))
    there = there.compress(there["ap"] == base[there["device"]])
    visited, first = np.unique(there["device"], return_index=True)
    comes = np.isin(np.arange(count), visited)
    was_left = was_left & (base >= 0)
    is_left = np.where(comes, rng.random(count) < _LEFT_SHARE, was_left) & ~plan.moved_out[owner]
    start_s, end_s = from_s.copy(), from_s.copy()
    start_s[visited], end_s[visited] = there["start"][first], there["end"][first]
    start_s, end_s = np.where(was_left, from_s, start_s), np.where(is_left, until_s, end_s)
    end_s = np.where(was_left | is_left, end_s, start_s)

    row = np.flatnonzero(fleet.left_on[uses["device"]])
    uses = divert(uses, row, start_s[uses["device"][row]], end_s[uses["device"][row]], NOWHERE)
    left = np.flatnonzero(start_s < end_s)
    idle = stays_at(campus, left, base[left], start_s[left], end_s[left])
    return np.concatenate([uses, idle]), is_left


def equipment(
    campus: Campus, fleet: Fleet, day: LocalDay, span_s: tuple[Array, Array]
) -> TrueStays:
    """Always on, but for every other TV, which a timer turns off for the night."""
    device = np.flatnonzero(fleet.devices["role"] == FIXED)
    timed = (fleet.devices["kind"][device] == TV) & (device % 2 == 0)
    start_s, end_s = (
        np.where(timed, day.clock_s(np.array(hour)) + device % 600, np.resize(edge_s, len(device)))
        for hour, edge_s in zip((7, 22), span_s, strict=True)
    )
    return stays_at(campus, device, fleet.fixed_ap[device], start_s, end_s)


def passers_by(
    campus: Campus, fleet: Fleet, index: int, day: LocalDay, rng: np.random.Generator
) -> TrueStays:
    """Strangers at one to three lobbies, minutes apart. Some were here on an earlier day."""
    first, today, tomorrow = fleet.first_passer[[0, index, index + 1]]
    again = rng.choice(today - first, min(today - first, (tomorrow - today) // 5), replace=False)
    device = np.append(np.arange(today, tomorrow), first + again)
    start_s = day.clock_s(rng.triangular(6.5, 14, 23, len(device)))
    door = rng.integers(len(campus.first_ap), size=len(device))
    who, step = np.nonzero(np.arange(3) < rng.integers(1, 4, (len(device), 1)))
    building = door[who] + step
    onward = building < len(campus.first_ap)
    who, step, building = who[onward], step[onward], building[onward]
    return _at_doors(campus, device[who], building, start_s[who] + step * 4 * MINUTE_S, rng)
