"""The whole simulation: campus and people, then each day's plan, true stays and JSON events."""

import datetime as dt
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from mobstream.errors import UserError
from mobstream.model.events import Array
from mobstream.simulate import feeds, timetable
from mobstream.simulate.campus import UNHEARD, Campus, Radio, build_campus
from mobstream.simulate.feeds import (
    EVENT_NAMES,
    SimulatedAssociations,
    SimulatedFixes,
    SimulatedScans,
)
from mobstream.simulate.population import Memberships, build_population
from mobstream.simulate.scenario import LocalDay, Scenario, Stream, local_days
from mobstream.simulate.timetable import Timetable, TrueStays

_EVENTS_A_BLOCK = 16_384  # Turned into text at a time, which bounds memory.


class Renderer:
    """Turns rows into one line each, newline included. No name here needs escaping."""

    def __init__(self, campus: Campus, device_names: Array) -> None:
        self._devices = device_names.astype("S")
        self._aps = np.array([f'","ap":"{name}' for name in campus.ap_names], "S")
        self._events = np.array([f'","event":"{name}"' for name in EVENT_NAMES], "S")
        strengths = ["", *(f',"rssi":{-loss_db}' for loss_db in range(1, 128))]
        self._endings = np.array([strength + "}\n" for strength in strengths], "S")
        self._first_ap = campus.first_ap
        self._reading_keys = np.array([f'"{name}":' for name in campus.ap_names], "S")
        self._reading_values = np.array([f"{-loss_db}," for loss_db in range(128)], "S")

    def assoc(self, rows: SimulatedAssociations) -> list[bytes]:
        """A line of JSON for each association event."""
        seconds, second = np.unique(rows["ts"], return_inverse=True)
        openings = [b'{"type":"assoc","ts":%d,"device":"' % ts for ts in seconds.tolist()]
        text = _join(
            np.array(openings, "S")[second],
            self._devices[rows["device"]],
            self._aps[rows["ap"]],
            self._events[rows["event"]],
            self._endings[-rows["rssi_dbm"]],
        )
        return text.splitlines(keepends=True)

    def scans(self, rows: SimulatedScans) -> list[bytes]:
        """A line of JSON for each scan."""
        line = b'{"type":"scan","ts":%d,"device":"%b","rssi":{%b}}\n'
        devices = self._devices[rows["device"]].tolist()
        readings = self.readings(rows["building"], rows["rssi_dbm"])
        return [line % row for row in zip(rows["ts"].tolist(), devices, readings, strict=True)]

    def fixes(self, rows: SimulatedFixes) -> list[bytes]:
        """A line of JSON for each fix."""
        line = b'{"type":"gps","ts":%d,"device":"%b","lat":%.6f,"lon":%.6f,"accuracy_m":%d}\n'
        devices = self._devices[rows["device"]]
        columns = (rows["ts"], devices, rows["lat"], rows["lon"], rows["accuracy_m"])
        return [line % row for row in zip(*(column.tolist() for column in columns), strict=True)]

    def readings(self, building: Array, rssi_dbm: Array) -> list[bytes]:
        """The members of each scan's `rssi` object. Every scan must have heard an AP."""
        scan, column = np.nonzero(rssi_dbm != UNHEARD)
        ends_scan = np.diff(scan, append=-1) != 0
        text = _join(
            self._reading_keys[self._first_ap[building[scan]] + column],
            self._reading_values[-rssi_dbm[scan, column]],
            np.where(ends_scan, b"\n", b""),
        )
        return text.split(b",\n")[:-1]


def _join(*columns: Array) -> bytes:
    """Concatenate columns of strings row by row, with no Python work for each row.

    NumPy pads strings with NUL to a fixed width, so the text is the table's bytes without those.
    """
    return np.rec.fromarrays(columns).tobytes().replace(b"\0", b"")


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
    renderer: Renderer = field(repr=False)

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
        if batch < 1:
            raise UserError(f"batch must be 1 or more, not {batch}")
        return self._chunks(batch)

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


class Simulation:
    """A campus and its people. Each day depends only on the scenario, so `days` can be rerun."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.calendar = local_days(scenario.start, scenario.days, scenario.timezone)
        self.campus = build_campus(scenario.devices)
        self.radio = Radio(self.campus, scenario.random(Stream.RADIO))
        self.population = build_population(scenario, self.campus, self.calendar)
        self.timetable = Timetable(self.campus, self.population, scenario.random(Stream.TIMETABLE))
        self.renderer = Renderer(self.campus, self.population.names)
        self.device_names = self.population.names
        self.ap_names = self.campus.ap_names
        self.building_names = self.campus.building_names
        self.keep_alive_s = self._calibrate_keep_alive_s()

    def days(self) -> Iterator[Day]:
        """The days in order, each made when it is asked for."""
        return map(self._day, range(len(self.calendar)))

    def _day(self, index: int) -> Day:
        scenario, campus, population = self.scenario, self.campus, self.population
        local, membership = self.calendar[index], population.membership(index)
        stays = self._stays(index, membership)
        assoc = self._assoc(index, stays)
        scans = feeds.take_scans(
            stays, campus, population, self.radio, scenario.random(Stream.SCANS, index)
        )
        fixes = feeds.take_fixes(stays, campus, population, scenario.random(Stream.FIXES, index))
        rng = scenario.random(Stream.REPEATS, index)
        repeats = tuple(
            np.flatnonzero(rng.random(len(rows), np.float32) < scenario.repeat_share)
            for rows in (assoc, scans, fixes)
        )
        return Day(
            date=local.date,
            start_s=local.start_s,
            end_s=local.end_s,
            stays=stays,
            membership=membership,
            movers=population.movers(index),
            assoc=assoc,
            scans=scans,
            fixes=fixes,
            repeats=repeats,
            renderer=self.renderer,
        )

    def _stays(self, index: int, membership: Memberships) -> TrueStays:
        rng = self.scenario.random(Stream.MOVEMENT, index)
        local = self.calendar[index]
        visits = self._visits(local, local.date.weekday(), membership, rng)
        # No stay runs over either end of the simulation, or from a mover's old life into its new.
        everyone = np.arange(self.scenario.devices)
        appearing = everyone if index == 0 else self.population.movers(index)
        is_last = index == len(self.calendar) - 1
        vanishing = everyone if is_last else self.population.movers(index + 1)
        timetable.break_at_midnight(visits, appearing, vanishing, rng)
        return timetable.split_visits(self.campus, visits, rng)

    def _visits(
        self, local: LocalDay, weekday: int, membership: Memberships, rng: np.random.Generator
    ) -> Array:
        places, arrival_s = self.timetable.plan(weekday, membership, rng)
        return timetable.plan_visits(self.campus, local, places, arrival_s)

    def _assoc(self, index: int, stays: TrueStays) -> SimulatedAssociations:
        rng = self.scenario.random(Stream.ASSOCIATION, index)
        keys = np.concatenate(
            [
                feeds.keep_alives(stays, self.population.timer_phase_s, self.keep_alive_s),
                feeds.joins_and_leaves(stays, self.scenario, rng),
            ]
        )
        return feeds.report(keys, stays, self.campus, self.radio, rng)

    def _calibrate_keep_alive_s(self) -> int:
        """Rehearse a Monday. One interval then serves all days, as a controller's setting does."""
        rng = self.scenario.random(Stream.CALIBRATION)
        visits = self._visits(self.calendar[0], 0, self.population.first_membership, rng)
        stays = timetable.split_visits(self.campus, visits, rng)
        wanted_events = self.scenario.devices * self.scenario.events_per_device
        return feeds.keep_alive_interval_s(stays, wanted_events)
