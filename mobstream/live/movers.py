"""Live alerts that follow from single devices' movements, as each batch of events comes."""

from collections.abc import Iterator

import msgspec
import numpy as np

from mobstream.alerts import hops
from mobstream.alerts.alert import Alert
from mobstream.alerts.flapping import Flapping
from mobstream.alerts.handovers import Handovers
from mobstream.alerts.travel import Travel
from mobstream.events import DAY_MS, Array
from mobstream.live.radios import Radios
from mobstream.live.stowing import nested, part_of, stow, unstow
from mobstream.presence.timeline import outdoors
from mobstream.results.state import State
from mobstream.windows import Calendar, Window


class _Notes(msgspec.Struct):
    days: dict[str, Window] = {}
    spells: list[tuple[Alert, int]] = []
    longest: dict[int, int] = {}


class Movers:
    def __init__(self, state: State) -> None:
        notes = unstow(state, _Notes)
        self._days = notes.days
        self._travel = {kind: Travel(kind, part_of(state, kind)) for kind in ("assoc", "gps")}
        self._handovers = Handovers(state.get("uses"), state.get("pairs"))
        self._flapping = Flapping(state.get("flaps"), notes.spells)
        self._flapping.longest = notes.longest

    def stored(self) -> State:
        flapping = self._flapping
        return {
            **stow(_Notes(self._days, list(flapping.spells.values()), flapping.longest)),
            **nested(**{kind: travel.stored() for kind, travel in self._travel.items()}),
            "uses": self._handovers.uses.rows,
            "pairs": self._handovers.pairs.rows,
            "flaps": flapping.threshold.past,
        }

    def configure(self, zone: str, budget: float) -> None:
        self._calendar = Calendar(zone, DAY_MS)
        self._flapping.threshold.spend(budget)
        for travel in self._travel.values():
            travel.spend(budget)

    def of_associations(
        self, events: Array, ap: Array, arrived: int, radios: Radios
    ) -> Iterator[Alert]:
        travel = self._travel["assoc"]
        for day, device in self._by_day("assoc", events, arrived):
            found = hops.between_aps(events[day], device, ap[day], travel.trails.rows)
            if len(found):
                self._handovers.judge(found, radios.spots)
                yield from travel.alerts(found, radios.describe)
                yield from self._flapping.alerts(found, travel.trails.rows, radios.describe)

    def of_fixes(self, fixes: Array, arrived: int, radios: Radios) -> Iterator[Alert]:
        travel, points = self._travel["gps"], outdoors(fixes)
        for day, device in self._by_day("gps", fixes, arrived):
            found = hops.between_fixes(fixes[day], device, points[day], travel.trails.rows)
            yield from travel.alerts(found, radios.describe)

    def ended(self, now: int) -> Iterator[Alert]:
        return self._flapping.ended(now)

    def drop(self, devices: Array) -> None:
        for travel in self._travel.values():
            travel.trails.keep(~np.isin(travel.trails.rows["device"], devices))

    def expire(self, arrived_before: int) -> None:
        for travel in self._travel.values():
            travel.trails.keep(travel.trails.rows["arrived"] >= arrived_before)

    def _by_day(self, kind: str, rows: Array, arrived: int) -> Iterator[tuple[slice, Array]]:
        """Rows a day at a time, with their trails. A row that is late counts to the day in hand."""
        travel, ts = self._travel[kind], np.maximum.accumulate(rows["ts"])
        day = self._days.get(kind, Window(0, 0))
        first = int(ts.searchsorted(day.start - DAY_MS))  # A backfill is no news.
        while first < len(ts):
            if ts[first] >= day.end:
                if day.end:
                    self._end_day(kind, day)
                day = self._days[kind] = self._calendar.window_at(int(ts[first]))
            part = slice(first, first := int(ts.searchsorted(day.end)))
            device = travel.trails.numbers(rows["device"][part])
            travel.trails.rows["arrived"][device] = arrived
            yield part, device

    def _end_day(self, kind: str, day: Window) -> None:
        self._travel[kind].end_day(*day)
        if kind == "assoc":
            self._flapping.end_day(day.end, len(self._handovers.uses))
            self._handovers.drop_unused(day.end)
