"""A day of the messy campus: people's plans, then their devices, then the network's sessions."""

from collections.abc import Iterator

import numpy as np

from mobstream.model.events import Array
from mobstream.simulate import timetable, usage
from mobstream.simulate.classes import build_society
from mobstream.simulate.devices import build_fleet, by_address
from mobstream.simulate.incidents import Incident, Planter
from mobstream.simulate.network import SESSION, Network, Sessions
from mobstream.simulate.rooms import build_rooms
from mobstream.simulate.routine import Routine
from mobstream.simulate.scenario import MINUTE_S, LocalDay, Scenario, Stream
from mobstream.simulate.spans import NOWHERE, as_dtype, divert, within
from mobstream.simulate.terms import TERM, day_kinds
from mobstream.simulate.timetable import MIDNIGHT_SPREAD_S, STAY, TrueStays, Truth

_TURN_H = (3.0, 5.0)  # Between these, each person's plan gives way to the next day's.
_MOVING_HOUSE_S = 45 * MINUTE_S
_EVACUATING_S, _RETURNING_S = (30, 4 * MINUTE_S), (0, 8 * MINUTE_S)
_SESSION_BITS = 32  # A session's id is its day and its number in that day.


class MessyLife:
    """People, devices and a network that behave as on a real campus."""

    def __init__(self, scenario: Scenario, days: list[LocalDay]) -> None:
        self._scenario, self._days = scenario, days
        self.campus, self.rooms = campus, rooms = build_rooms(scenario.people)
        self.kinds = day_kinds(days, scenario.random(Stream.CALENDAR))
        self.society = society = build_society(scenario, campus, rooms, days)
        self.fleet = fleet = build_fleet(scenario, rooms, days)
        self.population = by_address(scenario, society.population, fleet)
        self.incidents = Planter(
            scenario, campus, rooms, society, fleet, self.population.names, days, self.kinds
        ).plant()
        self.network = Network(scenario, campus, fleet, self.incidents)
        self._routine = Routine(scenario, rooms, society, days, self.kinds)
        self._turn_h = scenario.random(Stream.NIGHTS).uniform(*_TURN_H, scenario.people)

    def days(self) -> Iterator[Truth]:
        """The days in order. What runs past midnight is held over for the next."""
        people, sessions = np.empty(0, STAY), np.empty(0, SESSION)
        left = np.zeros(self._scenario.devices, bool)
        for index, day in enumerate(self._days):
            rng = self._scenario.random(Stream.MOVEMENT, index)
            today = [incident for incident in self.incidents if incident.day_index == index]
            routine = (self.kinds[index], day.date.weekday())
            new_people, new_sessions, left = self._live(index, *routine, today, left, rng)
            people = np.concatenate([people[people["end"] > day.start_s], new_people])
            people = people.take(np.argsort(people["device"], kind="stable"))
            held = sessions[sessions["closed"] > day.start_s]
            sessions = self.network.settle(np.concatenate([held, new_sessions]))
            if index == len(self._days) - 1:
                sessions = _end_by_midnight(sessions, day)
            yield self._truth(index, within(people, day), sessions)

    def rehearse(self) -> TrueStays:
        """The stays of a Monday in term."""
        rng = self._scenario.random(Stream.CALIBRATION)
        nothing_left = np.zeros(self._scenario.devices, bool)
        index = self.kinds.index(TERM)
        stays = self.network.settle(self._live(index, TERM, 0, [], nothing_left, rng)[1])
        # The first plan of a run begins at midnight, and so is longer than a day.
        stays["start"] = stays["start"].clip(min=self._days[index].clock_s(self._turn_h.mean()))
        return stays.compress(stays["start"] < stays["end"])

    def _truth(self, index: int, people: TrueStays, sessions: Sessions) -> Truth:
        sensing = np.flatnonzero(self.population.gps_devices | self.population.scan_devices)
        return Truth(
            stays=within(sessions, self._days[index]),
            whereabouts=people,
            sensed=usage.carried(people, self.fleet, sensing),
            in_use=self.fleet.in_use(index),
            sessions=sessions,
        )

    def _live(
        self,
        index: int,
        kind: str,
        weekday: int,
        incidents: list[Incident],
        was_left: Array,
        rng: np.random.Generator,
    ) -> tuple[TrueStays, Sessions, Array]:
        """One plan's whereabouts and sessions, and the laptops that are left on at its end."""
        campus, fleet, day = self.campus, self.fleet, self._days[index]
        plan = self._routine.plan(index, kind, weekday, incidents, rng)
        from_s, until_s = day.clock_s(self._turn_h), day.clock_s(self._turn_h + 24)
        if index == 0:
            from_s = day.start_s + rng.integers(1, MIDNIGHT_SPREAD_S, len(from_s))
        arrival_s = day.clock_s(plan.arrival_h)
        arrival_s[:, 0] = from_s
        arrival_s[self.society.population.movers(index), 0] += _MOVING_HOUSE_S
        visits = timetable.plan_visits(campus, plan.places, arrival_s, until_s)
        for incident in incidents:
            if incident.kind == "evacuation":
                visits = self._evacuate(visits, incident, rng)
        people = timetable.split_visits(campus, visits, rng)

        clones = [incident for incident in incidents if incident.kind == "clone"]
        cloned = [clone.subject for clone in clones]
        uses = usage.computers(visits, campus, self.rooms, fleet, day, rng)
        span_s = (from_s, until_s)
        uses, left = usage.leave_behind(uses, visits, campus, fleet, plan, span_s, was_left, rng)
        awake = [
            usage.phones(people, campus, fleet, self._scenario.habits, day, cloned, rng),
            uses,
            usage.equipment(campus, fleet, day, span_s),
        ]
        own = self.network.roam(self._as_sessions(np.concatenate(awake)), rng)
        own["device"] = fleet.in_use(index)[own["device"]]
        passing = self._as_sessions(usage.passers_by(campus, fleet, index, day, rng))
        columns = [(clone.subject, clone.ap, clone.start_s, clone.end_s) for clone in clones]
        device, ap, start_s, end_s = np.array(columns, np.int64).reshape(-1, 4).T
        copies = self._as_sessions(usage.stays_at(campus, device, ap, start_s, end_s))
        copies["copy"] = True

        sessions = self.network.avoid_dead_aps(np.concatenate([own, passing, copies]), rng)
        self.network.linger(sessions, rng)
        sessions["id"] = (index << _SESSION_BITS) + rng.permutation(len(sessions))
        for column in ("start", "end", "closed", "expires"):
            # A stay that ended on the stroke of midnight would have its leave in another day.
            sessions[column] += sessions[column] == day.end_s
        return people, sessions, left

    def _as_sessions(self, stays: TrueStays) -> Sessions:
        sessions = as_dtype(stays, SESSION)
        sessions["floor"] = self.campus.aps["floor"][stays["ap"]]
        return sessions

    def _evacuate(
        self, visits: TrueStays, evacuation: Incident, rng: np.random.Generator
    ) -> TrueStays:
        row = np.flatnonzero(self.campus.aps["building"][visits["ap"]] == evacuation.subject)
        inside = visits["start"][row] < evacuation.start_s
        out_s = evacuation.start_s + inside * rng.integers(*_EVACUATING_S, len(row))
        back_s = evacuation.end_s + rng.integers(*_RETURNING_S, len(row))
        visits = divert(visits, row, out_s, back_s, NOWHERE)
        # What is left of a visit may be too short to get past the door.
        return visits.compress(visits["end"] - visits["start"] >= timetable.AT_DOOR_S[1])


def _end_by_midnight(sessions: Sessions, day: LocalDay) -> Sessions:
    """No session runs over the end of the simulation."""
    last_s = day.end_s - 1 - sessions["device"].astype(np.int64) % MIDNIGHT_SPREAD_S
    for column in ("end", "closed"):
        sessions[column] = np.minimum(sessions[column], last_s)
    return sessions.compress(sessions["start"] < sessions["end"])
