"""Who is on campus: cohorts that share classes, circles of friends, hubs and planted movers."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.model.events import Array
from mobstream.simulate.campus import COMMONS, RESIDENCE, Campus
from mobstream.simulate.scenario import LocalDay, Scenario, Stream

OFF_CAMPUS = -1
# Plausible values, set by hand and fitted to no trace.
COHORT_SIZE = 25
CIRCLE_SIZE = 5
RESIDENT_SHARE = 0.65  # Of circles, those with a home on campus.
# Friendships across cohorts tie the quarters together.
OUTSIDE_FRIEND_SHARE = 0.1
HUB_SHARE = 0.02

MEMBERSHIP = np.dtype([("group", "i4"), ("circle", "i4"), ("home", "i4")])
"""`group` is the cohort, `circle` the friends, and `home` an AP or `OFF_CAMPUS`."""
Memberships: TypeAlias = NDArray[np.void]
MOVE = np.dtype([("device", "i4"), ("day_index", "i4"), ("before", "i4"), ("after", MEMBERSHIP)])
Moves: TypeAlias = NDArray[np.void]


@dataclass(frozen=True)
class Population:
    """Devices, known by their index. `hubs`, `gps_devices` and `scan_devices` are masks."""

    names: Array
    hubs: Array
    gps_devices: Array
    scan_devices: Array
    timer_phase_s: Array
    first_membership: Array
    moves: Moves
    cohort_quarter: Array
    circle_table: Array

    def membership(self, day_index: int) -> Memberships:
        """The `MEMBERSHIP` of each device, after the moves of that day and earlier."""
        membership = self.first_membership.copy()
        moved = self.moves[self.moves["day_index"] <= day_index]
        membership[moved["device"]] = moved["after"]
        return membership

    def movers(self, day_index: int) -> Array:
        """The devices for which this day is the first of a new routine."""
        return np.asarray(self.moves["device"][self.moves["day_index"] == day_index])


def build_population(scenario: Scenario, campus: Campus, days: list[LocalDay]) -> Population:
    """Draw the devices. Neither a device's index nor its name says anything about its group."""
    rng = scenario.random(Stream.POPULATION)
    devices = scenario.devices
    cohorts = max(min(devices, 2), round(devices / cohort_size(devices)))
    circles_a_cohort = max(1, round(devices / cohorts / CIRCLE_SIZE))
    circles = np.empty(cohorts * circles_a_cohort, MEMBERSHIP)
    circles["circle"] = np.arange(len(circles))
    circles["group"] = circles["circle"] // circles_a_cohort
    cohort_quarter = np.arange(cohorts) * campus.quarters // cohorts
    quarter = cohort_quarter[circles["group"]]

    flats, tables = campus.aps_of(RESIDENCE), campus.aps_of(COMMONS)
    # Spacing the commuters evenly leaves every cohort some residents, however small the campus.
    resident = circles["circle"] * RESIDENT_SHARE % 1 < RESIDENT_SHARE
    flat = flats[quarter, rng.integers(flats.shape[1], size=len(circles))]
    circles["home"] = np.where(resident, flat, OFF_CAMPUS)
    circle_table = tables[quarter, rng.integers(tables.shape[1], size=len(circles))]

    membership = circles[rng.permutation(devices) % len(circles)]
    outsiders = _pick(devices, int(devices * OUTSIDE_FRIEND_SHARE), rng)
    membership["group"][outsiders] = rng.permutation(membership["group"][outsiders])
    hubs = _pick(devices, share_of(devices, HUB_SHARE) if devices >= 10 else 0, rng)
    return Population(
        names=mac_addresses(devices, rng),
        hubs=hubs,
        gps_devices=_pick(devices, share_of(devices, scenario.gps_share), rng),
        scan_devices=_pick(devices, share_of(devices, scenario.scan_share), rng),
        timer_phase_s=rng.integers(2**31, size=devices),
        first_membership=membership,
        moves=_plant_moves(scenario, days, membership, circles, np.flatnonzero(~hubs)),
        cohort_quarter=cohort_quarter,
        circle_table=circle_table,
    )


def cohort_size(people: int) -> float:
    """Cohorts shrink on a small campus, so that there are still several to move between."""
    return min(COHORT_SIZE, 1.2 * math.sqrt(people))


def _plant_moves(
    scenario: Scenario,
    days: list[LocalDay],
    membership: Memberships,
    circles: Array,
    eligible: Array,
) -> Array:
    """Give each mover a day, and a circle in another cohort whose routine it takes up."""
    # From Tuesday to Friday the day before is a like day, against which a move can be seen.
    later = range(1, len(days))
    move_days = [index for index in later if 1 <= days[index].date.weekday() <= 4] or list(later)
    cohorts = int(circles["group"].max()) + 1
    if not move_days or cohorts == 1:
        return np.empty(0, MOVE)
    rng = scenario.random(Stream.MOVERS)
    devices = rng.permutation(eligible)[: share_of(scenario.devices, scenario.mover_share)]
    moves = np.empty(len(devices), MOVE)
    moves["device"] = devices
    moves["day_index"] = np.resize(move_days, len(moves))
    moves["before"] = membership["group"][devices]
    by_cohort = circles.reshape(cohorts, -1)
    for move, device in enumerate(devices):
        cohort = (moves["before"][move] + rng.integers(1, cohorts)) % cohorts
        if cohort == circles["group"][membership["circle"][device]] and cohorts > 2:
            # Its friends are there already, so this would be only half a move.
            cohort = rng.choice(np.setdiff1d(np.arange(cohorts), [cohort, moves["before"][move]]))
        moves["after"][move] = by_cohort[cohort, rng.integers(by_cohort.shape[1])]
    return moves


def share_of(devices: int, share: float) -> int:
    """That share of the devices, rounded up."""
    # Rounding first keeps 7% of 100 from becoming 8.
    return math.ceil(round(devices * share, 9))


def _pick(devices: int, count: int, rng: np.random.Generator) -> Array:
    return rng.permutation(devices) < count


def mac_addresses(devices: int, rng: np.random.Generator) -> Array:
    """Distinct unicast addresses with the locally administered bit, which no vendor owns."""
    numbers = rng.choice(2**40, devices, replace=False).tolist()
    return np.array(["02:" + number.to_bytes(5).hex(":") for number in numbers])
