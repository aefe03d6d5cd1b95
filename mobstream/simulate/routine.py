"""Where the messy campus's people go in a day, half an hour at a time.

A plan runs from the small hours of one night to those of the next, when nobody is on the move.
All the numbers here are plausible ones, set by hand and fitted to no trace.
"""

from dataclasses import dataclass

import numpy as np

from mobstream.model.events import Array
from mobstream.simulate.classes import FIRST_HOUR, HOURS, Society
from mobstream.simulate.incidents import Incident
from mobstream.simulate.population import OFF_CAMPUS, Memberships
from mobstream.simulate.rooms import Rooms
from mobstream.simulate.scenario import LocalDay, Scenario, Stream
from mobstream.simulate.terms import EXAMS, HOLIDAY, READING, TERM, VACATION, WEEKDAYS
from mobstream.simulate.timetable import LONGEST_WALK_S, NO_CLASS

_SLOT_H = 0.5
_SLOT_HOURS = np.arange(6.5, 26, _SLOT_H)
_SHORTEST_VISIT_H = (LONGEST_WALK_S + 120) / 3600
_CLASS_ARRIVAL_H = (-0.02, 0.05)  # The mean and standard deviation, from the hour.
_DINING_HOURS = (7.5, 20.0)
_OWN_LIBRARY_SHARE, _OWN_SEAT_SHARE = 0.85, 0.6
_LUNCH_SHARE = 0.55  # The chance that someone who is free lunches with its circle.
_WEEKEND_AWAY_SHARE = 0.2
_CROWD_SHARE = 0.4  # The most of the campus's people that one crowd draws.


@dataclass(frozen=True)
class Regime:
    """What a kind of day is like: the shares that come or stay, and the library's day."""

    residents: float
    commuters: float
    """Of those with no class to go to."""
    staff: float
    study: float
    """How much the library draws, where a day in term is 1."""
    library_hours: tuple[float, float]


_WEEKDAY = {
    TERM: Regime(1.0, 0.3, 0.86, 1.0, (8, 23)),
    READING: Regime(0.7, 0.35, 0.75, 1.6, (8, 23)),
    EXAMS: Regime(0.95, 0.5, 0.8, 2.0, (8, 24)),
    VACATION: Regime(0.2, 0.06, 0.6, 0.6, (9, 17)),
    HOLIDAY: Regime(0.9, 0.04, 0.03, 0.5, (11, 17)),
}
# What a free person does next: its base, the library, the dining room, or the town.
_BASE, _LIBRARY, _DINING, _TOWN = range(4)
_RESIDENT, _COMMUTER, _STAFF = range(3)
_LIKING = np.array([[5, 2.2, 0.5, 1.0], [0, 5, 1.6, 1.0], [14, 0.2, 0.4, 0.5]])
_MEAN_SLOTS = np.array([3.5, 4.0, 1.4, 3.0])


@dataclass(frozen=True)
class Plan:
    """By person and slot, the AP or `OFF_CAMPUS` and the hour of arrival. Slot 0 is the night.

    `base` is the AP of each person's desk or bedroom. `moved_out` marks the residents who sleep
    elsewhere tonight.
    """

    places: Array
    arrival_h: Array
    base: Array
    moved_out: Array


class Routine:
    """The lasting ways of each person, from which each day's plan is drawn."""

    def __init__(
        self,
        scenario: Scenario,
        rooms: Rooms,
        society: Society,
        days: list[LocalDay],
        kinds: list[str],
    ) -> None:
        self._scenario, self._rooms, self._society = scenario, rooms, society
        self._days, self._kinds = days, kinds
        rng, people = scenario.random(Stream.WAYS), scenario.people
        self._attachment = rng.random(people)  # The lowest stay on through a vacation.
        self._lateness_h = rng.normal(0, 0.6, people)
        self._studious = rng.gamma(2.5, 0.4, people)
        self._own_seat = rng.integers(2**16, size=people)
        attendance = scenario.habits.attendance
        self._diligence = rng.beta(6 * attendance, 6 * (1 - attendance), people)
        self._lunch_h = rng.choice([12, 12.5, 12.5, 13, 13, 13.5], len(society.office))
        self._libraries = rooms.aps_of_use("reading")

    def plan(
        self,
        index: int,
        kind: str,
        weekday: int,
        incidents: list[Incident],
        rng: np.random.Generator,
    ) -> Plan:
        """The plan of a day, with the crowds among its incidents."""
        society, regime = self._society, _regime(kind, weekday)
        membership = society.population.membership(index)
        home, people = membership["home"], len(membership)
        staff = society.staff_cohort[membership["group"]]
        base = np.where(staff, society.office[membership["circle"]], home)
        slept, sleeps = ((home != OFF_CAMPUS) & self._in_residence(index + n) for n in (0, 1))
        manner = np.where(staff, _STAFF, np.where(slept | sleeps, _RESIDENT, _COMMUTER))
        classes = self._classes(kind, weekday, membership, staff, rng)
        from_h, until_h = self._hours_about(regime, manner, slept, sleeps, classes, rng)
        # A clone shows only while the true device is there too.
        needed = np.isin(np.arange(people), [incident.person for incident in incidents])
        from_h[needed], until_h[needed] = 8, 18
        seat = rng.integers(2**16, size=people)
        table = society.population.circle_table[membership["circle"]]
        lunch_h = np.where(
            rng.random(people) < _LUNCH_SHARE, self._lunch_h[membership["circle"]], np.inf
        )
        crowds = [
            (crowd, rng.permutation(people)[: min(crowd.size, int(_CROWD_SHARE * people) + 1)])
            for crowd in incidents
            if crowd.kind == "crowd"
        ]

        places = np.empty((people, 1 + len(_SLOT_HOURS)), np.int32)
        arrival_h = np.zeros(places.shape)
        places[:, 0] = np.where(slept, home, OFF_CAMPUS)
        pastime, spot = np.full(people, _TOWN), np.full(people, OFF_CAMPUS)
        bored_h, arrived_h = np.zeros(people), np.zeros(people)
        was_timed = np.zeros(people, bool)
        for slot, hour in enumerate(_SLOT_HOURS, 1):
            appeal = _appeal(regime, hour)
            about = (from_h <= hour) & (hour < until_h)
            who = np.flatnonzero(about & ((bored_h <= hour) | (appeal[pastime] == 0)))
            liking = _LIKING[manner[who]] * appeal
            liking[:, _LIBRARY] *= self._studious[who]
            liking[needed[who], _TOWN] = 0
            edges = liking.cumsum(axis=1)
            pastime[who] = (edges < rng.random((len(who), 1)) * edges[:, -1:]).sum(axis=1)
            desk = self._library_seat(who, membership, rng)
            spot[who] = np.choose(pastime[who], [base[who], desk, table[who], OFF_CAMPUS])
            bored_h[who] = hour + _SLOT_H * rng.gamma(2, (_MEAN_SLOTS[pastime[who]] - 0.5) / 2)
            lunching = np.flatnonzero(lunch_h == hour)
            pastime[lunching], spot[lunching] = _DINING, table[lunching]
            bored_h[lunching] = hour + rng.uniform(0.2, 1, len(lunching))

            indoors = np.where(hour < from_h, slept, sleeps)
            place = np.where(about, spot, np.where(indoors, home, OFF_CAMPUS))
            room = np.full(people, NO_CLASS)
            if 0 <= hour - FIRST_HOUR < HOURS:
                room = np.where(about, classes[int(hour) - FIRST_HOUR], NO_CLASS)
            for crowd, guests in crowds:
                if crowd.start_h <= hour < crowd.end_h:
                    room[guests] = crowd.subject
            timed = room != NO_CLASS
            places[:, slot] = np.where(timed, self._rooms.seat(room, seat), place)
            bored_h[timed] = 0

            off_h = np.where(
                timed | was_timed,
                rng.normal(*_CLASS_ARRIVAL_H, people).clip(-_SLOT_H / 2, _SLOT_H / 2),
                rng.uniform(-_SLOT_H / 2, _SLOT_H / 2, people),
            )
            arrival_h[:, slot] = np.maximum(hour + off_h, arrived_h + _SHORTEST_VISIT_H)
            moves = places[:, slot] != places[:, slot - 1]
            arrived_h, was_timed = np.where(moves, arrival_h[:, slot], arrived_h), timed
        return Plan(places, arrival_h, base, (home != OFF_CAMPUS) & ~sleeps & ~staff)

    def _in_residence(self, index: int) -> Array:
        """Who, if it has a bed on campus, is in it on the night before a day."""
        index = min(index, len(self._days) - 1)
        weekday = self._days[index].date.weekday()
        stays = self._attachment < _WEEKDAY[self._kinds[index]].residents
        if weekday >= WEEKDAYS:
            # Both nights of a weekend make the same draw.
            rng = self._scenario.random(Stream.WEEKENDS, index + 6 - weekday)
            stays &= rng.random(len(stays)) >= _WEEKEND_AWAY_SHARE
        return stays

    def _classes(
        self,
        kind: str,
        weekday: int,
        membership: Memberships,
        staff: Array,
        rng: np.random.Generator,
    ) -> Array:
        """By hour and person, the room of the class that it attends."""
        if kind != TERM or weekday >= WEEKDAYS:
            return np.full((HOURS, len(membership)), NO_CLASS)
        booked, teaches = self._society.booked[weekday], self._society.teaches[weekday]
        own = booked[:, membership["group"]]
        taught = np.take_along_axis(booked, teaches, axis=1)
        tutor = (staff | self._society.population.hubs) & (teaches >= 0) & (taught != NO_CLASS)
        room = np.where(tutor, taught, own)
        # Weather and deadlines move everyone's attendance together.
        attends = rng.random(room.shape) < self._diligence * rng.normal(1, 0.03)
        for hour in range(1, HOURS):
            attends[hour] = np.where(room[hour] == room[hour - 1], attends[hour - 1], attends[hour])
        return np.where(attends | tutor, room, NO_CLASS)

    def _hours_about(
        self,
        regime: Regime,
        manner: Array,
        slept: Array,
        sleeps: Array,
        classes: Array,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """When each person comes in or gets up, and when it goes away or to bed."""
        people, staff = len(manner), manner == _STAFF
        from_h = np.where(staff, 8.5, np.where(slept, 8.8, 10.3)) + self._lateness_h
        from_h += rng.normal(0, np.where(staff, 0.3, 0.8))
        from_h = np.where(sleeps & ~slept, rng.uniform(13, 21, people), from_h)
        until_h = from_h + np.where(staff, rng.normal(8.3, 0.8, people), rng.gamma(5, 1, people))
        until_h = np.where(sleeps, rng.normal(22.3, 1, people) + self._lateness_h, until_h)

        taught = classes != NO_CLASS
        first_h = FIRST_HOUR + taught.argmax(axis=0)
        last_h = FIRST_HOUR + HOURS - taught[::-1].argmax(axis=0)
        has_class = taught.any(axis=0)
        chance = np.where(staff, regime.staff, regime.commuters) * rng.normal(1, 0.03)
        anyway = slept | sleeps | (rng.random(people) < chance)
        from_h, until_h = np.where(anyway, from_h, np.inf), np.where(anyway, until_h, 0)
        before_h, after_h = rng.exponential([[0.5], [0.9]], (2, people))
        from_h = np.where(has_class, np.minimum(from_h, first_h - before_h), from_h)
        until_h = np.where(has_class, np.maximum(until_h, last_h + after_h - 0.4), until_h)
        return from_h.clip(min=7), until_h.clip(max=_SLOT_HOURS[-1])

    def _library_seat(self, who: Array, membership: Memberships, rng: np.random.Generator) -> Array:
        quarters, seats = self._libraries.shape
        own = self._society.population.cohort_quarter[membership["group"][who]]
        strays = rng.random((2, len(who))) > [[_OWN_LIBRARY_SHARE], [_OWN_SEAT_SHARE]]
        quarter = (own + strays[0] * rng.choice([-1, 1], len(who))) % quarters
        seat = (self._own_seat[who] + strays[1] * rng.integers(seats, size=len(who))) % seats
        return np.asarray(self._libraries[quarter, seat])


def _regime(kind: str, weekday: int) -> Regime:
    usual = _WEEKDAY[kind]
    if weekday < WEEKDAYS:
        return usual
    hours = (10, 16 if kind == VACATION else 19)
    return Regime(usual.residents, usual.commuters / 3, 0.04, usual.study * 0.6, hours)


def _appeal(regime: Regime, hour: float) -> Array:
    """How much each pastime draws at an hour. A place that is shut draws nobody."""
    opens_h, shuts_h = regime.library_hours
    study = regime.study * (opens_h < hour < shuts_h) * (0.5 if hour >= 18 else 1)
    mealtime = hour < 9 or 12 <= hour < 14 or 17.5 <= hour < 19.5
    dining = (_DINING_HOURS[0] < hour < _DINING_HOURS[1]) * (4 if mealtime else 1)
    return np.array([1, study, dining, 1.6 if hour >= 19 else 1])
