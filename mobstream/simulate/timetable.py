"""Where everyone means to be in each slot of a day, and the true stays that follow.

A day's plan becomes stays by adding walks between buildings, doors, and moves about a floor.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.model.events import Array
from mobstream.simulate.campus import APS_A_FLOOR, CELL_M, COMMONS, TEACHING, Campus
from mobstream.simulate.population import OFF_CAMPUS, Memberships, Population
from mobstream.simulate.scenario import HOUR_S, MINUTE_S

WEEKDAYS, PERIODS = 5, 4
NO_CLASS = -1
# Plausible values, set by hand and fitted to no trace.
COHORTS_A_LECTURE = 4
ELECTIVE_DAYS = 3

ATTENDANCE = 0.93  # The chance that a device goes to a class.
COMMUTER_WEEKDAY_SHARE = 0.97  # The chance that a commuter comes in.
COMMUTER_WEEKEND_SHARE = 0.4
# The chance that a circle meets in a slot, and that a member then comes along.
LUNCH_SHARE, OUTING_SHARE, JOINING_SHARE = 0.85, 0.2, 0.9
# The chance that a circle meets anywhere on campus instead of at its usual table.
ELSEWHERE_SHARE = 0.1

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
"""A stay covers [start, end) at one spot. One that spans midnight is a row in each day, marked
`carried_out` in the first and `carried_in` in the second, each with its own spot.
"""
TrueStays: TypeAlias = NDArray[np.void]


@dataclass(frozen=True)
class Truth:
    """What happens in a day, before anything is reported. The first three hold `STAY` columns."""

    stays: TrueStays
    """The associations of each device."""
    whereabouts: TrueStays
    """Where each person is. The `device` column holds the person."""
    sensed: TrueStays
    """Where the devices that scan or take fixes are."""
    in_use: Array
    """The address of each device."""
    sessions: Array | None = None
    """On the messy campus, the `network.SESSION` rows that touch the day, uncut."""


class Activity(Enum):
    """What a slot of the day is for."""

    SLEEP = auto()
    CLASS = auto()
    LUNCH = auto()
    LEISURE = auto()


@dataclass(frozen=True)
class Slot:
    """People arrive up to `spread_min` either side of `hour`. A class period is two slots."""

    hour: float
    spread_min: int
    activity: Activity
    period: int = 0


# With the spreads at their worst, every slot is still longer than the longest walk.
SLOTS = (
    Slot(0.0, 0, Activity.SLEEP),
    Slot(7.75, 30, Activity.LEISURE),
    Slot(9.0, 6, Activity.CLASS, 0),
    Slot(9.75, 6, Activity.CLASS, 0),
    Slot(10.75, 6, Activity.CLASS, 1),
    Slot(11.5, 6, Activity.CLASS, 1),
    Slot(12.5, 20, Activity.LUNCH),
    Slot(13.75, 6, Activity.CLASS, 2),
    Slot(14.5, 6, Activity.CLASS, 2),
    Slot(15.5, 6, Activity.CLASS, 3),
    Slot(16.25, 6, Activity.CLASS, 3),
    Slot(17.25, 20, Activity.LEISURE),
    Slot(19.0, 30, Activity.LEISURE),
    Slot(21.5, 50, Activity.SLEEP),
)


class Timetable:
    """The classes of each cohort, which repeat weekly, and the rounds of the hubs.

    `rooms[weekday, period, cohort]` is an AP or `NO_CLASS`. A day has a lecture with cohorts of
    the same quarter, a seminar and a free period, and some days an elective with cohorts from
    anywhere.
    """

    def __init__(self, campus: Campus, population: Population, rng: np.random.Generator) -> None:
        self._population = population
        self._tables = campus.aps_of(COMMONS).ravel()
        self.rooms = _book_rooms(campus, population.cohort_quarter, rng)
        # A hub, like a tutor, joins the same people in the same slot each day. Its contacts are
        # then wide but steady, and it is not taken for a mover.
        self._hosts = rng.choice(
            np.flatnonzero(~population.hubs), (population.hubs.sum(), len(SLOTS))
        )

    def plan(
        self, weekday: int, membership: Memberships, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """By device and slot: the AP or `OFF_CAMPUS`, and the time of day of arrival in seconds."""
        home, devices = membership["home"], len(membership)
        working = weekday < WEEKDAYS
        comes = rng.random(devices) < (
            COMMUTER_WEEKDAY_SHARE if working else COMMUTER_WEEKEND_SHARE
        )
        present = (home != OFF_CAMPUS) | comes
        # Between engagements residents go home, and commuters wait at their circle's table.
        idle = np.where(home != OFF_CAMPUS, home, self._usual_table(membership))
        attends = rng.random((PERIODS, devices)) < ATTENDANCE
        breaks = [self._meet(membership, OUTING_SHARE, idle, rng) for _ in range(PERIODS)]

        places = np.empty((devices, len(SLOTS)), np.int32)
        for index, slot in enumerate(SLOTS):
            if slot.activity is Activity.SLEEP:
                place = home
            elif slot.activity is Activity.LEISURE:
                place = self._meet(membership, OUTING_SHARE, home, rng)
            elif slot.activity is Activity.LUNCH:
                place = self._meet(membership, LUNCH_SHARE, idle, rng)
            elif working:
                room = self.rooms[weekday, slot.period, membership["group"]]
                in_class = (room != NO_CLASS) & attends[slot.period]
                place = np.where(in_class, room, breaks[slot.period])
            else:
                place = breaks[slot.period]
            places[:, index] = np.where(present, place, OFF_CAMPUS)
        self._send_hubs_round(places, membership)

        hours, spread_min = np.array([(slot.hour, slot.spread_min) for slot in SLOTS]).T
        return places, hours * HOUR_S + rng.uniform(-1, 1, places.shape) * spread_min * MINUTE_S

    def _usual_table(self, membership: Memberships) -> Array:
        return np.asarray(self._population.circle_table[membership["circle"]])

    def _meet(
        self, membership: Memberships, share: float, otherwise: Array, rng: np.random.Generator
    ) -> Array:
        """Send a share of the circles to the commons, each to one table."""
        usual, circle = self._population.circle_table, membership["circle"]
        elsewhere = rng.random(len(usual)) < ELSEWHERE_SHARE
        table = np.where(elsewhere, rng.choice(self._tables, len(usual)), usual)
        meets = rng.random(len(usual)) < share
        joins = meets[circle] & (rng.random(len(circle)) < JOINING_SHARE)
        return np.where(joins, table[circle], otherwise)

    def _send_hubs_round(self, places: Array, membership: Memberships) -> None:
        """Put each hub with its hosts, or at the table of a host that is at home or away."""
        hosts = membership[self._hosts]
        place = places[self._hosts, np.arange(len(SLOTS))]
        private = (place == hosts["home"]) | (place == OFF_CAMPUS)
        place = np.where(private, self._usual_table(hosts), place)
        hubs = self._population.hubs
        awake = np.array([slot.activity is not Activity.SLEEP for slot in SLOTS])
        places[hubs] = np.where(awake, place, places[hubs])


def _book_rooms(campus: Campus, quarter: Array, rng: np.random.Generator) -> Array:
    cohorts = len(quarter)
    # Nobody is taught at the door, where everyone passes.
    halls = rng.permuted(campus.aps_of(TEACHING)[:, 1:], axis=1)
    rank = np.arange(cohorts) - np.searchsorted(quarter, quarter)
    together = int(np.clip(cohorts // 6, 2, COHORTS_A_LECTURE))
    lecture = halls[quarter, rank // together % halls.shape[1]]
    # With more cohorts than APs, neighbouring seminar rooms share one.
    seminar = halls[quarter, rank % halls.shape[1]]
    daily = np.stack([lecture, seminar, np.full(cohorts, NO_CLASS)])

    course = rng.permutation(cohorts) // together
    elective = np.resize(rng.permutation(halls.ravel()), cohorts)[course]
    held = rng.random((WEEKDAYS, cohorts)).argsort(axis=0)[:, course] < ELECTIVE_DAYS

    rooms = np.empty((WEEKDAYS, PERIODS, cohorts), np.int32)
    for weekday in range(WEEKDAYS):
        # A quarter orders its own classes. Electives span quarters, so all share their period.
        order = rng.random((len(daily), campus.quarters)).argsort(axis=0)[:, quarter]
        rooms[weekday] = np.insert(
            np.take_along_axis(daily, order, axis=0),
            rng.integers(PERIODS),
            np.where(held[weekday], elective, NO_CLASS),
            axis=0,
        )
    return rooms


def plan_visits(campus: Campus, places: Array, arrival_s: Array, end_s: Array) -> TrueStays:
    """One `STAY` for each run of slots at one AP, cut short by the walk to the next building.

    Times are epoch seconds. `end_s` is when each row of `places` ends.
    """
    changes = np.ones(places.shape, bool)
    changes[:, 1:] = places[:, 1:] != places[:, :-1]
    device, slot = np.nonzero(changes)
    visits = np.zeros(len(device), STAY)
    visits["device"], visits["ap"] = device, places[changes]
    visits["start"] = arrival_s[changes]
    visits["carried_in"] = slot == 0
    visits["carried_out"] = np.roll(slot == 0, -1)
    visits["end"] = np.where(visits["carried_out"], end_s[device], np.roll(visits["start"], -1))

    on_campus = visits["ap"] != OFF_CAMPUS
    corner_m = campus.corner_m[campus.aps["building"][visits["ap"]]]
    distance_m = np.linalg.norm(np.roll(corner_m, -1, axis=0) - corner_m, axis=1)
    walk_s = np.minimum(distance_m / WALKING_M_S, LONGEST_WALK_S).astype(np.int64)
    visits["end"] -= walk_s * (np.roll(on_campus, -1) & ~visits["carried_out"])
    return visits.compress(on_campus)


def break_at_midnight(
    visits: TrueStays, appearing: Array, vanishing: Array, rng: np.random.Generator
) -> None:
    """Make the given devices join just after the day starts, or leave just before it ends."""
    first = visits["carried_in"] & np.isin(visits["device"], appearing)
    last = visits["carried_out"] & np.isin(visits["device"], vanishing)
    margin_s = rng.integers(1, MIDNIGHT_SPREAD_S, len(visits))
    visits["start"] += margin_s * first
    visits["end"] -= margin_s * last
    visits["carried_in"] &= ~first
    visits["carried_out"] &= ~last


def split_visits(campus: Campus, visits: TrueStays, rng: np.random.Generator) -> TrueStays:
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
