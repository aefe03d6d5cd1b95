"""The messy campus's people, and their weekly timetable. Classes change on the hour."""

from dataclasses import dataclass, replace

import numpy as np

from mobstream.model.events import Array
from mobstream.simulate.campus import Campus
from mobstream.simulate.population import OFF_CAMPUS, Population, build_population
from mobstream.simulate.rooms import Rooms
from mobstream.simulate.scenario import LocalDay, Scenario, Stream
from mobstream.simulate.terms import WEEKDAYS
from mobstream.simulate.timetable import NO_CLASS

FIRST_HOUR, HOURS = 9, 9
# Plausible values, set by hand and fitted to no trace.
_HOUR_WEIGHTS = np.array([3, 5, 5, 2, 1.5, 4, 4, 2.5, 1])
_LECTURES_A_DAY, _SEMINARS_A_DAY = 1.6, 1.4  # For a cohort, before clashes.
_DAY_LOAD = (1.0, 1.1, 0.7, 1.05, 0.75)
_DOUBLE_SHARE = 0.35  # Of classes, those that last two hours.
_ELECTIVE_SHARE = 0.2  # Of lectures, those with cohorts from anywhere.
_TEACHING_SHARE = 0.2  # Of a member of staff's hours, those in which it would teach its cohort.
_TRIES = 4


@dataclass(frozen=True)
class Society:
    """Who the people are. Here an index of `population` is a person, not a device."""

    population: Population
    staff_cohort: Array
    """A mask of the cohorts that are departments."""
    office: Array
    """The AP at which each circle works, if its people are staff."""
    booked: Array
    """By weekday, hour from `FIRST_HOUR` and cohort: a room or `NO_CLASS`."""
    teaches: Array
    """By weekday, hour and person: the cohort that it joins if it is staff or a hub, or -1."""


def build_society(
    scenario: Scenario, campus: Campus, rooms: Rooms, days: list[LocalDay]
) -> Society:
    """Draw the tidy campus's cohorts, circles, hubs and movers, and give them rooms."""
    habits, rng = scenario.habits, scenario.random(Stream.TIMETABLE)
    people = build_population(replace(scenario, devices=scenario.people), campus, days)
    cohorts, circles = len(people.cohort_quarter), len(people.circle_table)
    staff_cohort = _evenly(cohorts, habits.staff_share)
    cohort = np.arange(circles) // (circles // cohorts)
    quarter = people.cohort_quarter[cohort]

    def share_out(use: str, wanted: Array) -> Array:
        aps = rooms.aps_of_use(use)
        return np.asarray(aps[quarter, np.cumsum(wanted) % aps.shape[1]])

    resident = ~staff_cohort[cohort] & ~_evenly(circles, 1 - habits.resident_share)
    home = np.where(resident, share_out("flat", resident), OFF_CAMPUS)
    for membership in (people.first_membership, people.moves["after"]):
        membership["home"] = home[membership["circle"]]
    people = replace(people, circle_table=share_out("dining", np.ones(circles, bool)))

    shape = (WEEKDAYS, HOURS, scenario.people)
    students = np.flatnonzero(~staff_cohort)
    own = np.searchsorted(students, people.first_membership["group"])
    nearby = students[(own - rng.integers(1, 5, len(own))).clip(0)]
    teaches = np.where(rng.random(shape) < _TEACHING_SHARE, nearby, -1).astype(np.int32)
    teaches[..., people.hubs] = rng.choice(students, (HOURS, people.hubs.sum()))
    booked = _book_week(rooms, people.cohort_quarter, staff_cohort, rng)
    return Society(people, staff_cohort, share_out("office", staff_cohort[cohort]), booked, teaches)


def _evenly(count: int, share: float) -> Array:
    """A mask with that share spread evenly. The first is never in it."""
    return np.diff(np.floor(np.arange(count) * share + 0.5), prepend=0) > 0


def _book_week(rooms: Rooms, quarter: Array, staff: Array, rng: np.random.Generator) -> Array:
    booked = np.full((WEEKDAYS, HOURS, len(quarter)), NO_CLASS, np.int32)
    taken = np.zeros((WEEKDAYS, HOURS, len(rooms.names)), bool)
    hour_edges = np.cumsum(_HOUR_WEIGHTS) / _HOUR_WEIGHTS.sum()

    def book(weekday: int, cohorts: Array, choices: Array) -> None:
        for _ in range(_TRIES):
            first = int(hour_edges.searchsorted(rng.random()))
            hours = slice(first, first + 1 + (rng.random() < _DOUBLE_SHARE))
            free = choices[~taken[weekday, hours][:, choices].any(axis=0)]
            if len(free) and (booked[weekday, hours][:, cohorts] == NO_CLASS).all():
                room = free[rng.integers(len(free))]
                booked[weekday, hours, cohorts], taken[weekday, hours, room] = room, True
                return

    students = np.flatnonzero(~staff)
    by_quarter = (rooms.of_use(use) for use in ("theatre", "seminar", "meeting"))
    for number, (theatres, seminars, meeting) in enumerate(zip(*by_quarter, strict=True)):
        local = students[quarter[students] == number]
        for department in np.flatnonzero(staff & (quarter == number)):
            book(int(rng.integers(WEEKDAYS)), np.array([department]), meeting)
        for weekday, load in enumerate(_DAY_LOAD):
            places = load * _LECTURES_A_DAY * len(local)
            while places > 0:
                theatre = rng.choice(theatres, 1)
                pool = students if rng.random() < _ELECTIVE_SHARE else local
                # A theatre seats one cohort for each of its APs.
                cohorts = rng.permutation(pool)[: rooms.ap_count[theatre[0]]]
                book(weekday, cohorts, theatre)
                places -= len(cohorts)
            wanted = round(load * _SEMINARS_A_DAY * len(local))
            for cohort in np.resize(rng.permutation(local), wanted):
                book(weekday, np.array([cohort]), seminars)
    return booked
