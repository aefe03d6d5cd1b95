"""Planted incidents: dead APs, cloned addresses, crowds and evacuations."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mobstream.model.events import Array
from mobstream.simulate.campus import Campus
from mobstream.simulate.classes import FIRST_HOUR, Society
from mobstream.simulate.devices import FIXED, NOBODY, TV, Fleet
from mobstream.simulate.rooms import Rooms
from mobstream.simulate.scenario import LONG_RUN_DAYS, SETTLING_DAYS, LocalDay, Scenario, Stream
from mobstream.simulate.terms import TERM, WEEKDAYS
from mobstream.simulate.timetable import NO_CLASS

# How many of each there are in four weeks, unless the scenario says. Set by hand.
_USUAL = {"dead_aps": 4, "clones": 6, "crowds": 3, "evacuations": 2}
_USUAL_DAYS, _FEWEST = 28, 2
_TRIES = 20  # To find a time and place that no other incident has.


@dataclass(frozen=True)
class Incident:
    """Something planted, over [start_s, end_s).

    `kind` is `dead_ap`, `clone`, `crowd` or `evacuation`, and `subject` is the index of the AP,
    device, room or building. `start_h` and `end_h` are hours on the clock of day `day_index`.
    """

    kind: str
    subject: int
    building: int
    """Where it happens. For a clone, where the copy is."""
    day_index: int
    start_h: float
    end_h: float
    start_s: int = 0
    end_s: int = 0
    name: str = ""
    """The subject as the events and the inventory name it."""
    idle: bool = False
    """Whether a dead AP died at night or at the weekend."""
    silent: bool = False
    """Whether the controller says nothing of a dead AP's clients."""
    ap: int = -1
    """The AP that a clone's copy uses."""
    person: int = NOBODY
    """The owner of a cloned device."""
    size: int = 0
    """How many people a crowd would draw on a campus with enough of them."""


@dataclass(frozen=True)
class Planter:
    """Chooses the times and subjects of a run's incidents."""

    scenario: Scenario
    campus: Campus
    rooms: Rooms
    society: Society
    fleet: Fleet
    device_names: Array
    days: list[LocalDay]
    kinds: list[str]

    def plant(self) -> list[Incident]:
        """The incidents, in order of time."""
        rng = self.scenario.random(Stream.INCIDENTS)
        long_run = len(self.days) >= LONG_RUN_DAYS
        later = range(SETTLING_DAYS if long_run else len(self.days) // 2, len(self.days))
        working = [index for index in later if self._is_taught(index)] or list(later)
        makers = (self._dead_ap, self._clone, self._crowd, self._evacuation)
        planted: list[Incident] = []
        for (option, usual), make in zip(_USUAL.items(), makers, strict=True):
            count = getattr(self.scenario, option)
            if count is None:
                count = long_run * max(_FEWEST, math.ceil(usual * len(later) / _USUAL_DAYS))
            for number in range(count):
                for attempt in range(2 * _TRIES):
                    new = self._timed(make(number, int(rng.choice(working)), later, rng))
                    # A subject is used twice only if a new one is hard to find.
                    repeats = attempt < _TRIES and any(new.name == old.name for old in planted)
                    if not repeats and not any(_clash(new, old) for old in planted):
                        break
                planted.append(new)
        return sorted(planted, key=lambda incident: incident.start_s)

    def _is_taught(self, index: int) -> bool:
        return self.kinds[index] == TERM and self.days[index].date.weekday() < WEEKDAYS

    def _timed(self, incident: Incident) -> Incident:
        day = self.days[incident.day_index]
        start_s, end_s = day.clock_s(np.array([incident.start_h, incident.end_h])).tolist()
        return replace(incident, start_s=start_s, end_s=min(end_s, self.days[-1].end_s))

    def _busy_room(self, index: int, rng: np.random.Generator) -> tuple[int, float]:
        """A room and an hour at which it is in use: a class, or else a library after lunch."""
        booked = self.society.booked[self.days[index].date.weekday() % WEEKDAYS]
        hour, cohort = np.nonzero(booked != NO_CLASS)
        if len(hour) and rng.random() < 0.65:
            at = rng.integers(len(hour))
            return int(booked[hour[at], cohort[at]]), FIRST_HOUR + hour[at] + rng.uniform(0.2, 0.6)
        return int(rng.choice(self.rooms.of_use("reading").ravel())), rng.uniform(14, 16)

    def _dead_ap(self, number: int, index: int, later: range, rng: np.random.Generator) -> Incident:
        room, start_h = self._busy_room(index, rng)
        ap = int(self.rooms.seat(room, rng.integers(2**16, size=1))[0])
        # It stays dead for hours after it is first missed, and sometimes for days.
        end_h = start_h + math.exp(rng.uniform(math.log(4), math.log(80)))
        idle = number % 2 == 0
        if idle:
            start_h = rng.uniform(1.5, 5.5)
            if self.days[index].date.weekday() == 0 and index - 1 in later:
                index, start_h, end_h = index - 1, rng.uniform(6, 22), end_h + 24
        building, name = int(self.rooms.building[room]), str(self.campus.ap_names[ap])
        dead = Incident("dead_ap", ap, building, index, start_h, end_h, name=name, idle=idle)
        return replace(dead, silent=number % 4 in (0, 3))

    def _clone(self, number: int, index: int, _: range, rng: np.random.Generator) -> Incident:
        devices, phones = self.fleet.devices, self.fleet.steady_phones
        membership = self.society.population.membership(index)[devices["owner"]]
        staff = self.society.staff_cohort[membership["group"]]
        base = np.where(staff, self.society.office[membership["circle"]], membership["home"])
        base = np.where(devices["role"] == FIXED, self.fleet.fixed_ap, base)
        pool = phones[base[phones] >= 0]
        equipment = np.flatnonzero((devices["role"] == FIXED) & (devices["kind"] != TV))
        if len(equipment) and (number % 3 == 2 or not len(pool)):
            pool = equipment
        device = int(rng.choice(pool if len(pool) else phones))

        aps = self.campus.aps
        away_m = np.hypot(aps["x"] - aps["x"][base[device]], aps["y"] - aps["y"][base[device]])
        ap = int(rng.choice(np.flatnonzero(away_m >= np.quantile(away_m, 0.6))))
        start_h = rng.uniform(9, 13)
        clone = Incident(
            "clone", device, int(aps["building"][ap]), index, start_h, start_h + rng.uniform(2, 5)
        )
        name, owner = str(self.device_names[device]), int(devices["owner"][device])
        return replace(clone, name=name, ap=ap, person=owner)

    def _crowd(self, number: int, index: int, _: range, rng: np.random.Generator) -> Incident:
        # A theatre after classes, or the dining room between meals.
        use, starts_h = ("dining", [15, 15.5]) if number % 3 == 2 else ("theatre", [18.5, 19, 20])
        room = int(rng.choice(self.rooms.of_use(use).ravel()))
        building, start_h = int(self.rooms.building[room]), float(rng.choice(starts_h))
        return Incident(
            *("crowd", room, building, index, start_h, start_h + float(rng.choice([1, 1.5, 2]))),
            name=f"{self.campus.building_names[building]}/{self.rooms.names[room]}",
            size=round(self.rooms.capacity[room] * rng.uniform(0.8, 1.4)),
        )

    def _evacuation(self, _number: int, index: int, _: range, rng: np.random.Generator) -> Incident:
        room, start_h = self._busy_room(index, rng)
        building, start_h = int(self.rooms.building[room]), min(start_h, rng.uniform(14, 15))
        end_h, name = start_h + rng.uniform(0.5, 1.5), str(self.campus.building_names[building])
        return Incident("evacuation", building, building, index, start_h, end_h, name=name)


def _clash(one: Incident, other: Incident) -> bool:
    """Whether one would hide the other, or be taken for it."""
    at_once = one.start_s < other.end_s and other.start_s < one.end_s
    return at_once and (one.name == other.name or one.building == other.building)
