"""A day of the tidy campus, where each person is one device that always uses the nearest AP."""

from collections.abc import Iterator

import numpy as np

from mobstream.simulate import timetable
from mobstream.simulate.campus import build_campus
from mobstream.simulate.population import build_population
from mobstream.simulate.scenario import LocalDay, Scenario, Stream
from mobstream.simulate.timetable import Timetable, TrueStays, Truth


class TidyLife:
    """The same weekly routine, with no calendar and no incidents."""

    def __init__(self, scenario: Scenario, days: list[LocalDay]) -> None:
        self._scenario, self._days = scenario, days
        self.campus = build_campus(scenario.devices)
        self.population = build_population(scenario, self.campus, days)
        self._timetable = Timetable(self.campus, self.population, scenario.random(Stream.TIMETABLE))

    def days(self) -> Iterator[Truth]:
        """The days in order."""
        return map(self._day, range(len(self._days)))

    def rehearse(self) -> TrueStays:
        """The stays of a Monday."""
        rng = self._scenario.random(Stream.CALIBRATION)
        return timetable.split_visits(self.campus, self._visits(0, 0, rng), rng)

    def _day(self, index: int) -> Truth:
        rng = self._scenario.random(Stream.MOVEMENT, index)
        visits = self._visits(index, self._days[index].date.weekday(), rng)
        # No stay runs over either end of the simulation, or from a mover's old life into its new.
        everyone = np.arange(self._scenario.devices)
        appearing = everyone if index == 0 else self.population.movers(index)
        is_last = index == len(self._days) - 1
        vanishing = everyone if is_last else self.population.movers(index + 1)
        timetable.break_at_midnight(visits, appearing, vanishing, rng)
        stays = timetable.split_visits(self.campus, visits, rng)
        return Truth(stays=stays, whereabouts=stays, sensed=stays, in_use=everyone)

    def _visits(self, index: int, weekday: int, rng: np.random.Generator) -> TrueStays:
        day = self._days[index]
        places, arrival_s = self._timetable.plan(weekday, self.population.membership(index), rng)
        end_s = np.full(len(places), day.end_s)
        return timetable.plan_visits(self.campus, places, day.epoch_s(arrival_s), end_s)
