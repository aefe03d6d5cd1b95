"""Live alerts: on feeds, APs and crowds each minute, and on devices as their events come."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import numpy as np

from mobstream.alerts import hops, inactivity, surge
from mobstream.alerts.hops import Handovers
from mobstream.alerts.outages import Cause, EventSource, Outages, no_sources
from mobstream.alerts.travel import Flapping, Travel
from mobstream.contacts.timelines import outdoors
from mobstream.model.alert import Alert
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import DAY_MS, Array
from mobstream.model.state import State, decode_state, encode_state, nested, part_of
from mobstream.occupancy.baseline import Expected, SeasonalBaseline
from mobstream.occupancy.disclosure import shown_counts
from mobstream.occupancy.live import ApRegistry, Count, described
from mobstream.occupancy.places import FLOOR, Places
from mobstream.settings.declarations import Settings

# Live alerts on feeds, APs and crowds, and the baselines behind them, an hour at a time.

_LEAST_FEED_MIN, _LEAST_AP_MIN = 5, 10
_LEAST_MISSED = 20.0
_WARM_DAYS = {"feeds": 2, "aps": 3, "peaks": 3}
_BASELINES = ("feeds", "aps", "peaks")


@dataclass
class _SiteState:
    causes: dict[str, dict[int, Cause]] = field(default_factory=dict)
    crowds: list[surge.Crowd] = field(default_factory=list)
    highest: dict[int, float] = field(default_factory=dict)
    this_hour: list[int] = field(default_factory=list)


class SiteDetectors:
    """It learns each feed's and AP's longest gap in an hour, and each place's peak."""

    def __init__(self, state: State) -> None:
        notes = decode_state(_SiteState, state)
        self._usual = {
            n: SeasonalBaseline(state.get(f"{n}.ids"), state.get(f"{n}.usual")) for n in _BASELINES
        }
        self._outages = {
            name: Outages(
                state.get(f"{name}.sources", no_sources()),
                state.get(f"{name}.past"),
                notes.causes.get(name, {}),
                feeds=name == "feeds",
            )
            for name in ("feeds", "aps")
        }
        self._surges = surge.Surges(state.get("peaks.past"), notes.crowds)
        self._surges.highest, self._surges.this_hour = notes.highest, notes.this_hour
        self._surges.latest = state.get("peaks.latest", self._surges.latest)
        self._places: Places | None = None

    def stored(self) -> State:
        causes = {name: outages.causes for name, outages in self._outages.items()}
        state = encode_state(
            _SiteState(causes, self._surges.crowds, self._surges.highest, self._surges.this_hour)
        )
        for name, usual in self._usual.items():
            state |= {f"{name}.ids": usual.ids, f"{name}.usual": usual.moments}
        for name, outages in self._outages.items():
            state |= {f"{name}.sources": outages.sources, f"{name}.past": outages.threshold.past}
        return state | {
            "peaks.past": self._surges.threshold.past,
            "peaks.latest": self._surges.latest,
        }

    def configure(self, settings: Settings) -> None:
        for detector in (self._outages["feeds"], self._outages["aps"], self._surges):
            detector.threshold.spend(settings.budget)
            detector.min_count = settings.min_count
        self._outages["aps"].site = settings.site

    def know(self, radios: ApRegistry, feeds: dict[int, EventSource]) -> None:
        if len(feeds) != len(self._outages["feeds"].described):
            self._follow("feeds", np.array(list(feeds), np.int64), list(feeds.values()))
        places = radios.places
        if places is self._places:
            return
        self._places = places
        aps = sorted(radios.counted(), key=lambda ap: ap.name)
        sources = [EventSource(ap.name, ap.building, described(ap)) for ap in aps]
        self._follow("aps", places.ids[: len(aps)], sources)
        self._crowdable = np.flatnonzero(places.level != FLOOR)
        self._usual["peaks"] = self._usual["peaks"].among(places.ids[self._crowdable])
        self._within = [
            *map(described, aps),
            *((places.names[n],) for n in self._crowdable[len(aps) :]),
        ]

    def alerts(
        self,
        first: int,
        local: datetime,
        feeds_heard: Array,
        count: Count,
        radios: ApRegistry,
        usual: Expected,
    ) -> Iterator[Alert]:
        """For minutes from `first`, in the hour that starts at `local`. `usual` is occupancy's."""
        feeds, aps = self._outages["feeds"], self._outages["aps"]
        devices, never = count.counts.devices, np.zeros(feeds_heard.shape, bool)
        # A feed has no clients to count, so each minute of its silence weighs the same.
        present = np.full(feeds_heard.shape, inactivity.BUSY, np.int32)
        minutes = inactivity.SourceMinutes(first, feeds_heard, present, never, never[:, 0].copy())
        # A feed that is polled pauses, and an AP is not silent until it has missed a poll.
        pause_min = np.maximum(feeds.sources["pace"].round() + 2.0, _LEAST_FEED_MIN, dtype=float)
        down = _silent_for(feeds_heard, feeds.sources["quiet"]) >= pause_min
        gaps = self._usual["feeds"].at(local)
        limits = self._limits("feeds", gaps, True, first, pause_min)
        yield from feeds.alerts(minutes, limits._replace(least_events=_LEAST_MISSED), gaps.mean + 1)
        if not (size := len(aps.sources)):
            return
        feed = radios.of_places("source")
        heard, present, deaf = map(
            np.ascontiguousarray, (count.heard, devices[:, :size], down[:, feed])
        )
        minutes = inactivity.SourceMinutes(
            first, heard, present, deaf, inactivity.deserted(present, usual.mean[:size])
        )
        busy = ((usual.mean - 2 * usual.deviation >= inactivity.BUSY) & (usual.weeks > 1))[:size]
        least_min = np.maximum(pause_min[feed], _LEAST_AP_MIN)
        gaps = self._usual["aps"].at(local)
        limits = self._limits("aps", gaps, busy, first, least_min)
        # Without leaves, clients seem to stay when they have gone, unless the hour is always busy.
        unsure = (radios.of_places("leaves") == 0) & ~(gaps.mean + 2 * gaps.deviation < least_min)
        limits.unheard[unsure] = limits.vanished[unsure] = np.inf
        yield from aps.alerts(minutes, limits, usual.mean[:size])
        peaks = self._usual["peaks"].at(local)
        peak = np.where(_warm(peaks, "peaks"), peaks.mean, np.nan)
        # A holiday fills the halls of residence as a Sunday does.
        sunday = self._usual["peaks"].at(local + timedelta(6 - local.weekday()))
        limit = surge.limits(
            peak, peaks.deviation, peaks.weeks, sunday.mean, radios.places.level[self._crowdable]
        )
        ids = self._usual["peaks"].ids

        def shown(row: int) -> Array:
            counts = shown_counts(devices[row], radios.places, radios.aps, self._surges.min_count)
            return np.asarray(counts[self._crowdable])

        yield from self._surges.alerts(
            first, devices[:, self._crowdable], limit, peak, ids, self._within, shown
        )

    def end_hour(
        self, local: datetime, peak: Array, quiet: bool, radios: ApRegistry
    ) -> Array | bool:
        """Learn from it, where `peak` is not NaN. Marks the places where it was no usual hour."""
        feeds, aps = self._outages["feeds"].sources, self._outages["aps"].sources
        cut_off = feeds["suspect"][radios.of_places("source")]
        suspect = np.full(len(peak), quiet or 2 * cut_off.sum() > len(aps))
        suspect[: len(aps)] |= aps["suspect"] | cut_off
        suspect[self._crowdable] |= np.isin(self._usual["peaks"].ids, self._surges.this_hour)
        self._surges.this_hour = [crowd.place for crowd in self._surges.crowds]
        observed = not len(peak) or not np.isnan(peak[-1])
        for name, sources, doubt in (
            ("feeds", feeds, feeds["suspect"] | quiet),
            ("aps", aps, suspect[: len(aps)]),
        ):
            longest = np.where((sources["born"] > 0) & observed, sources["longest"], np.nan)
            self._usual[name].learn(local, longest, doubt)
            inactivity.end_hour(sources)
        self._usual["peaks"].learn(local, peak[self._crowdable], suspect[self._crowdable])
        return suspect

    def stand_down(self, now: int) -> Iterator[Alert]:
        """End every condition, since nothing will follow them any longer."""
        for outages in self._outages.values():
            yield from (cause.alert._replace(end=now) for cause in outages.causes.values())
            outages.causes, outages.sources["cause"] = {}, 0
        yield from (crowd.alert._replace(end=now) for crowd in self._surges.crowds)
        self._surges.crowds = []

    def end_day(self) -> None:
        for outages in self._outages.values():
            outages.end_day()
        self._surges.end_day(len(self._usual["peaks"].ids))

    def _follow(self, name: str, ids: Array, sources: list[EventSource]) -> None:
        self._outages[name].among(ids, sources)
        self._usual[name] = self._usual[name].among(ids)

    def _limits(
        self, name: str, gaps: Expected, busy: Array | bool, now: int, least_min: Array
    ) -> inactivity.Limits:
        longest = np.where(_warm(gaps, name), gaps.mean + 2 * gaps.deviation, np.nan)
        sources = self._outages[name].sources
        return inactivity.limits(sources, longest, gaps.weeks, busy, now, least_min)


def _warm(expected: Expected, name: str) -> Array:
    return np.asarray(expected.days + expected.weeks >= _WARM_DAYS[name])


def _silent_for(heard: Array, before: Array) -> Array:
    """For each minute and source, how many minutes it has not been heard."""
    minute = np.arange(len(heard))[:, None]
    return np.asarray(minute - np.maximum.accumulate(np.where(heard, minute, -1 - before), axis=0))


# Live alerts that follow from single devices' movements, as each batch of events comes.


@dataclass
class _DeviceState:
    days: dict[str, Window] = field(default_factory=dict)
    spells: list[tuple[Alert, int]] = field(default_factory=list)
    longest: dict[int, int] = field(default_factory=dict)


class DeviceDetectors:
    def __init__(self, state: State) -> None:
        notes = decode_state(_DeviceState, state)
        self._days = notes.days
        self._travel = {kind: Travel(kind, part_of(state, kind)) for kind in ("assoc", "gps")}
        self._handovers = Handovers(state.get("uses"), state.get("pairs"))
        self._flapping = Flapping(state.get("flaps"), notes.spells)
        self._flapping.longest = notes.longest

    def stored(self) -> State:
        flapping = self._flapping
        return {
            **encode_state(
                _DeviceState(self._days, list(flapping.spells.values()), flapping.longest)
            ),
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
        self, events: Array, ap: Array, arrived: int, radios: ApRegistry
    ) -> Iterator[Alert]:
        travel = self._travel["assoc"]
        for day, device in self._by_day("assoc", events, arrived):
            found = hops.between_aps(events[day], device, ap[day], travel.trails.rows)
            if len(found):
                self._handovers.judge(found, radios.spots)
                yield from travel.alerts(found, radios.describe)
                yield from self._flapping.alerts(found, travel.trails.rows, radios.describe)

    def of_fixes(self, fixes: Array, arrived: int, radios: ApRegistry) -> Iterator[Alert]:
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
            device = travel.trails.row_indices(rows["device"][part])
            travel.trails.rows["arrived"][device] = arrived
            yield part, device

    def _end_day(self, kind: str, day: Window) -> None:
        self._travel[kind].end_day(*day)
        if kind == "assoc":
            self._flapping.end_day(day.end, len(self._handovers.uses))
            self._handovers.drop_unused(day.end)
