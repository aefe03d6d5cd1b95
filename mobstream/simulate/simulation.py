"""The whole path: campus and people, then for each day a plan, true stays and events."""

from collections.abc import Iterator

import numpy as np

from mobstream.events import Array
from mobstream.simulate import association, movement, sensors
from mobstream.simulate.campus import build_campus
from mobstream.simulate.clock import LocalDay, local_days
from mobstream.simulate.day import Day
from mobstream.simulate.population import build_population
from mobstream.simulate.radio import Radio
from mobstream.simulate.rendering import Renderer
from mobstream.simulate.scenario import Scenario, Stream
from mobstream.simulate.timetable import Timetable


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
        scans = sensors.take_scans(
            stays, campus, population, self.radio, scenario.random(Stream.SCANS, index)
        )
        fixes = sensors.take_fixes(stays, campus, population, scenario.random(Stream.FIXES, index))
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

    def _stays(self, index: int, membership: Array) -> Array:
        rng = self.scenario.random(Stream.MOVEMENT, index)
        local = self.calendar[index]
        visits = self._visits(local, local.date.weekday(), membership, rng)
        # No stay runs over either end of the simulation, or from a mover's old life into its new.
        everyone = np.arange(self.scenario.devices)
        appearing = everyone if index == 0 else self.population.movers(index)
        is_last = index == len(self.calendar) - 1
        vanishing = everyone if is_last else self.population.movers(index + 1)
        movement.break_at_midnight(visits, appearing, vanishing, rng)
        return movement.split_visits(self.campus, visits, rng)

    def _visits(
        self, local: LocalDay, weekday: int, membership: Array, rng: np.random.Generator
    ) -> Array:
        places, arrival_s = self.timetable.plan(weekday, membership, rng)
        return movement.plan_visits(self.campus, local, places, arrival_s)

    def _assoc(self, index: int, stays: Array) -> Array:
        rng = self.scenario.random(Stream.ASSOCIATION, index)
        keys = np.concatenate(
            [
                association.keep_alives(stays, self.population.timer_phase_s, self.keep_alive_s),
                association.joins_and_leaves(stays, self.scenario, rng),
            ]
        )
        return association.report(keys, stays, self.campus, self.radio, rng)

    def _calibrate_keep_alive_s(self) -> int:
        """Rehearse a Monday. One interval then serves all days, as a controller's setting does."""
        rng = self.scenario.random(Stream.CALIBRATION)
        visits = self._visits(self.calendar[0], 0, self.population.first_membership, rng)
        stays = movement.split_visits(self.campus, visits, rng)
        wanted_events = self.scenario.devices * self.scenario.events_per_device
        return association.keep_alive_interval_s(stays, wanted_events)
