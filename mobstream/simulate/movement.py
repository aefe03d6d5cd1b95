"""From a day's plan to true stays: walks between buildings, doors, and moves about a floor."""

import numpy as np

from mobstream.events import Array
from mobstream.simulate.campus import APS_A_FLOOR, CELL_M, Campus
from mobstream.simulate.clock import MINUTE_S, LocalDay
from mobstream.simulate.population import OFF_CAMPUS

WALKING_M_S = 1.4
# Whoever has further to go takes a bicycle.
LONGEST_WALK_S = 12 * MINUTE_S
AT_DOOR_S = (10, 45)
# The chance that a long visit is broken by a few minutes at another AP of the floor.
ERRAND_SHARE = 0.15
ERRAND_S = (20, 4 * MINUTE_S)
LONG_VISIT_S = 20 * MINUTE_S
# Devices that appear or vanish at midnight do so over this long, not all in one second.
MIDNIGHT_SPREAD_S = 5 * MINUTE_S

# A stay covers [start, end) at one spot. One that spans midnight is a row in each day, marked
# `carried_out` in the first and `carried_in` in the second, each with its own spot.
STAY = np.dtype(
    [
        ("device", "i4"),
        ("ap", "i4"),
        ("start", "i8"),
        ("end", "i8"),
        ("x", "f4"),
        ("y", "f4"),
        ("carried_in", "?"),
        ("carried_out", "?"),
    ]
)


def plan_visits(campus: Campus, day: LocalDay, places: Array, arrival_s: Array) -> Array:
    """One `STAY` for each run of slots at one AP, cut short by the walk to the next building."""
    changes = np.ones(places.shape, bool)
    changes[:, 1:] = places[:, 1:] != places[:, :-1]
    device, slot = np.nonzero(changes)
    visits = np.zeros(len(device), STAY)
    visits["device"], visits["ap"] = device, places[changes]
    visits["start"] = day.epoch_s(arrival_s[changes])
    visits["carried_in"] = slot == 0
    visits["carried_out"] = np.roll(slot == 0, -1)
    visits["end"] = np.where(visits["carried_out"], day.end_s, np.roll(visits["start"], -1))

    on_campus = visits["ap"] != OFF_CAMPUS
    corner_m = campus.corner_m[campus.aps["building"][visits["ap"]]]
    distance_m = np.linalg.norm(np.roll(corner_m, -1, axis=0) - corner_m, axis=1)
    walk_s = np.minimum(distance_m / WALKING_M_S, LONGEST_WALK_S).astype(np.int64)
    visits["end"] -= walk_s * (np.roll(on_campus, -1) & ~visits["carried_out"])
    return visits.compress(on_campus)


def break_at_midnight(
    visits: Array, appearing: Array, vanishing: Array, rng: np.random.Generator
) -> None:
    """Make the given devices join just after the day starts, or leave just before it ends."""
    first = visits["carried_in"] & np.isin(visits["device"], appearing)
    last = visits["carried_out"] & np.isin(visits["device"], vanishing)
    margin_s = rng.integers(1, MIDNIGHT_SPREAD_S, len(visits))
    visits["start"] += margin_s * first
    visits["end"] -= margin_s * last
    visits["carried_in"] &= ~first
    visits["carried_out"] &= ~last


def split_visits(campus: Campus, visits: Array, rng: np.random.Generator) -> Array:
    """True stays, by device and time. A visit is up to four: door, seat, errand, seat again."""
    ap, start_s, end_s, count = visits["ap"], visits["start"], visits["end"], len(visits)
    door = campus.first_ap[campus.aps["building"][ap]]
    from_indoors = np.roll(end_s, 1) == start_s
    from_indoors &= np.roll(visits["device"], 1) == visits["device"]
    enters = ~from_indoors & ~visits["carried_in"] & (ap != door)
    seated_s = start_s + enters * rng.integers(*AT_DOOR_S, count)

    cell = ap % APS_A_FLOOR
    neighbour = ap - cell + (cell + rng.integers(1, APS_A_FLOOR, count)) % APS_A_FLOOR
    has_errand = (end_s - start_s >= LONG_VISIT_S) & (rng.random(count) < ERRAND_SHARE)
    away_s = start_s + ((end_s - start_s) * rng.uniform(0.2, 0.7, count)).astype(np.int64)
    back_s = away_s + rng.integers(*ERRAND_S, count)
    away_s, back_s = np.where(has_errand, [away_s, back_s], end_s)

    bounds_s = np.stack([start_s, seated_s, away_s, back_s, end_s], axis=1)
    lasts = bounds_s[:, 1:] > bounds_s[:, :-1]
    visit, part = np.nonzero(lasts)
    stays = visits.take(visit)
    stays["ap"] = np.stack([door, ap, neighbour, ap], axis=1)[lasts]
    stays["start"], stays["end"] = bounds_s[:, :-1][lasts], bounds_s[:, 1:][lasts]
    stays["carried_in"] &= stays["start"] == start_s[visit]
    stays["carried_out"] &= stays["end"] == end_s[visit]
    for axis in "xy":
        # Parts 1 and 3 share an offset, so that an errand ends at the seat where it began.
        offset_m = rng.uniform(-CELL_M / 2, CELL_M / 2, (count, 2))[visit, part % 2]
        stays[axis] = campus.aps[axis][stays["ap"]] + offset_m
    return stays
