"""The whole simulation: campus and people, then each day's plan, true stays and JSON events."""

import datetime as dt
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, pairwise

import numpy as np

from mobstream.errors import UserError
from mobstream.model.events import Array
from mobstream.simulate import feeds, presence
from mobstream.simulate.campus import Radio
from mobstream.simulate.feeds import LEAVE, SimulatedAssociations, SimulatedFixes, SimulatedScans
from mobstream.simulate.messy import MessyLife
from mobstream.simulate.population import Memberships
from mobstream.simulate.presence import Presence
from mobstream.simulate.radius import Accounting
from mobstream.simulate.rendering import Renderer
from mobstream.simulate.scenario import MINUTE_S, Scenario, Stream, local_days
from mobstream.simulate.spans import as_dtype
from mobstream.simulate.terms import TERM
from mobstream.simulate.tidy import TidyLife
from mobstream.simulate.timetable import STAY, TrueStays, Truth

HEAD_COUNT_S = 5 * MINUTE_S
_EVENTS_A_BLOCK = 16_384  # Turned into text at a time, which bounds memory.


@dataclass(frozen=True, eq=False)
class Day:
    """The local day from `start_s`, inclusive, to `end_s`, exclusive, in epoch seconds.

    Arrays name devices, APs and buildings by their index in `Simulation.device_names`,
    `.ap_names` and `.building_names`. `assoc`, `scans` and `fixes` hold each distinct event once,
    in time order, and `repeats` holds, for each of the three, the rows that are sent twice.
    """

    date: dt.date
    start_s: int
    end_s: int
    stays: TrueStays
    """`timetable.STAY` rows, by device and time."""
    membership: Memberships
    """A `population.MEMBERSHIP` row for each device."""
    movers: Array
    """The devices for which this day is the first in a new group."""
    assoc: SimulatedAssociations
    scans: SimulatedScans
    fixes: SimulatedFixes
    repeats: tuple[Array, ...]
    kind: str
    """`term`, `vacation`, `reading`, `exams` or `holiday`."""
    in_use: Array
    """The address that each of the campus's own devices has by daylight."""
    whereabouts: TrueStays
    """Where the people truly are: `STAY` rows at the nearest AP, whose `device` is a person."""
    simulation: "Simulation" = field(repr=False)
    accounting: Accounting | None = field(repr=False)

    @property
    def renderer(self) -> Renderer:
        """What turns the events into JSON."""
        return self.simulation.renderer

    @cached_property
    def presence(self) -> Presence:
        """`presence.PRESENCE` rows, by person and time. On the tidy campus every room is -1."""
        building = self.simulation.campus.aps["building"]
        return presence.by_room(self.whereabouts, self.simulation.room_of_ap, building)

    @property
    def walked_m(self) -> Array:
        """How far each person walked on campus."""
        return presence.walked_m(self.whereabouts, self.simulation.scenario.people)

    def head_counts(self, level: str, step_s: int = HEAD_COUNT_S) -> tuple[Array, Array]:
        """Instants from the day's start, and at each the people in every `room` or `building`."""
        names = {"room": self.simulation.room_names, "building": self.simulation.building_names}
        if level not in names:
            raise UserError(f"level must be room or building, not {level!r}")
        if step_s < 1:
            raise UserError(f"step_s must be 1 or more, not {step_s}")
        ts = np.arange(self.start_s, self.end_s, step_s)
        return ts, presence.head_counts(self.presence, level, len(names[level]), ts)

    @property
    def groups(self) -> Array:
        """The group of each device."""
        return self.membership["group"]

    @property
    def distinct_count(self) -> int:
        """The number of events, not counting repeats."""
        return len(self.assoc) + len(self.scans) + len(self.fixes)

    @property
    def event_count(self) -> int:
        """The number of lines that `json_lines` gives, repeats included."""
        return self.distinct_count + sum(map(len, self.repeats))

    def json_lines(self, batch: int) -> Iterator[bytes]:
        """Chunks of `batch` lines in time order. The last may be shorter, but is never empty."""
        return self._chunks(_checked(batch))

    def radius_records(self, batch: int) -> Iterator[bytes]:
        """The associations as a FreeRADIUS detail file, in chunks of up to `batch` records."""
        if self.accounting is None:
            raise UserError("the tidy campus has no RADIUS accounting; use the messy one")
        return self.accounting.records(_checked(batch))

    def _chunks(self, batch: int) -> Iterator[bytes]:
        pending: list[bytes] = []
        for lines in self._blocks():
            pending += lines
            whole = len(pending) - len(pending) % batch
            for at in range(0, whole, batch):
                yield b"".join(pending[at : at + batch])
            del pending[:whole]
        if pending:
            yield b"".join(pending)

    def _blocks(self) -> Iterator[list[bytes]]:
        """The lines of one stretch of time after another, so the day is never all text at once."""
        kinds = (self.assoc, self.scans, self.fixes)
        renderers = (self.renderer.assoc, self.renderer.scans, self.renderer.fixes)
        blocks = 1 + self.distinct_count // _EVENTS_A_BLOCK
        edges_s = np.linspace(self.start_s, self.end_s, blocks + 1).astype(np.int64).tolist()
        for start_s, end_s in pairwise(edges_s):
            lines: list[bytes] = []
            times = []
            for rows, repeats, render in zip(kinds, self.repeats, renderers, strict=True):
                # `searchsorted` would first copy the whole column out of the records.
                low, high = bisect_left(rows["ts"], start_s), bisect_left(rows["ts"], end_s)
                again = repeats[slice(*np.searchsorted(repeats, [low, high]))]
                sent = rows.take(np.sort(np.concatenate([np.arange(low, high), again])))
                lines += render(sent)
                times.append(sent["ts"])
            order = np.argsort(np.concatenate(times), kind="stable")
            yield np.array(lines, object)[order].tolist()


def _checked(batch: int) -> int:
    if batch < 1:
        raise UserError(f"batch must be 1 or more, not {batch}")
    return batch


class Simulation:
    """A campus and its people. The days depend only on the scenario, so `days` can be rerun.

    On the tidy campus `messy` and `fleet` are `None`, and there are no rooms or incidents.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.calendar = local_days(scenario.start, scenario.days, scenario.timezone)
        self.messy = messy = MessyLife(scenario, self.calendar) if scenario.messy else None
        self._life = messy or TidyLife(scenario, self.calendar)
        self.campus, self.population = self._life.campus, self._life.population
        self.device_names = self.population.names
        self.ap_names = self.campus.ap_names
        self.building_names = self.campus.building_names
        self.fleet = messy.fleet if messy else None
        self.incidents = messy.incidents if messy else []
        self.day_kinds = messy.kinds if messy else [TERM] * scenario.days
        self.room_names, self.room_of_ap = np.empty(0, str), np.full(len(self.ap_names), -1)
        if messy:
            building = self.building_names[messy.rooms.building]
            self.room_names = np.char.add(np.char.add(building, "/"), messy.rooms.names)
            self.room_of_ap = messy.rooms.of_ap
        self.radio = Radio(self.campus, scenario.random(Stream.RADIO))
        idle_s = scenario.habits.idle_timeout_s * scenario.habits.states_timeout
        self.renderer = Renderer(self.campus, self.device_names, self.fleet, idle_s)
        # One interval serves all days, as a controller's setting does.
        wanted_events = scenario.devices * scenario.events_per_device
        self.keep_alive_s = feeds.keep_alive_interval_s(self._life.rehearse(), wanted_events)

    def days(self) -> Iterator[Day]:
        """The days in order, each made when it is asked for."""
        return map(self._day, count(), self._life.days())

    def _day(self, index: int, truth: Truth) -> Day:
        scenario, campus, population = self.scenario, self.campus, self.population
        local, stays, accounting, outages = self.calendar[index], truth.stays, None, []
        assoc = self._assoc(index, stays)
        if self.messy and truth.sessions is not None:
            stays = as_dtype(stays[~stays["copy"]], STAY)
            accounting = Accounting(scenario, self.messy, index, local, truth.sessions)
            outages = self.messy.network.outages
        rng = scenario.random(Stream.SCANS, index)
        scans = feeds.take_scans(truth.sensed, campus, population, self.radio, outages, rng)
        rng = scenario.random(Stream.FIXES, index)
        fixes = feeds.take_fixes(truth.sensed, campus, population, rng)
        rng = scenario.random(Stream.REPEATS, index)
        repeats = tuple(
            np.flatnonzero(rng.random(len(rows), np.float32) < scenario.repeat_share)
            for rows in (assoc, scans, fixes)
        )
        movers = population.movers(index)
        return Day(
            date=local.date,
            start_s=local.start_s,
            end_s=local.end_s,
            stays=stays,
            membership=population.membership(index),
            movers=movers[np.isin(movers, truth.in_use)],
            assoc=assoc,
            scans=scans,
            fixes=fixes,
            repeats=repeats,
            kind=self.day_kinds[index],
            in_use=truth.in_use,
            whereabouts=truth.whereabouts,
            simulation=self,
            accounting=accounting,
        )

    def _assoc(self, index: int, stays: TrueStays) -> SimulatedAssociations:
        rng = self.scenario.random(Stream.ASSOCIATION, index)
        keys = np.concatenate(
            [
                feeds.keep_alives(stays, self.population.timer_phase_s, self.keep_alive_s),
                feeds.joins_and_leaves(stays, self.scenario, rng),
            ]
        )
        events = feeds.report(keys, stays, self.campus, self.radio, rng)
        if self.messy and self.messy.network.outages:
            is_leave, loses = events["event"] == LEAVE, self.scenario.lost_leave_share > 0
            return events[~self.messy.network.unsent(events["ts"], events["ap"], is_leave, loses)]
        return events
