"""Live alerts: on feeds, APs and crowds each minute, and on devices as their events come."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import numpy as np

from mobstream.alerts import hops, inactivity, surge
from mobstream.alerts.baseline import Expected, SeasonalBaseline
from mobstream.alerts.declarations import DEVICE_DETECTORS, PLACE_DETECTORS, Detector
from mobstream.alerts.hops import Handovers
from mobstream.alerts.outages import Cause, EventSource, Outages, no_sources
from mobstream.alerts.thresholds import Threshold
from mobstream.alerts.travel import Flapping, Travel
from mobstream.contacts.timelines import outdoors
from mobstream.model.alert import SITE, Alert
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import DAY_MS, MINUTE_MS, Array
from mobstream.model.state import State, decode_state, encode_state, nested, part_of
from mobstream.occupancy.disclosure import shown_counts
from mobstream.occupancy.live import ApRegistry, Count
from mobstream.occupancy.places import FLOOR, ROOM, Places, place_path
from mobstream.settings.declarations import Settings

# Set by hand; benchmarks/live_alerts.py measures the result.
_LEAST_FEED_MIN, _LEAST_AP_MIN = 5, 10  # The shortest silence that raises an alert.
_LEAST_MISSED = 20.0  # Events that a silent feed must have missed, at its recent rate.
_WARM_DAYS = {"feeds": 2, "aps": 3, "peaks": 3}  # Like days before a baseline is used.
_BASELINES = ("feeds", "aps", "peaks")


class PlaceDetector(ABC):
    """A live detector of places. A place's alert lasts while its score is over the threshold.

    Whatever it puts in `state` outlasts a restart.
    """

    def __init__(self, declared: Detector, state: State) -> None:
        self.declared, self.state = declared, state
        self.threshold = Threshold(declared, state.get("scores"))
        self.min_count = 1

    @abstractmethod
    def score(self, count: Count, places: Places, usual: Expected) -> Array:
        """A row for each minute of `count`, and a column for each place."""

    @abstractmethod
    def explain(self, place: str, score: float) -> str:
        """A sentence for aggregate readers, which must give away no count under `min_count`."""

    @abstractmethod
    def learn(self) -> None:
        """Take in a day that is over. Give `threshold.learn` each place's highest score."""


@dataclass
class _SiteState:
    causes: dict[str, dict[int, Cause]] = field(default_factory=dict)
    crowds: list[surge.Crowd] = field(default_factory=list)
    highest: dict[int, float] = field(default_factory=dict)
    this_hour: list[int] = field(default_factory=list)
    open_alerts: dict[str, dict[int, Alert]] = field(default_factory=dict)
    """Of each `PlaceDetector` by its name, and then by the id of the place."""


class SiteDetectors:
    """It learns each feed's and AP's longest gap in an hour, and each place's peak."""

    def __init__(self, state: State) -> None:
        scalars = decode_state(_SiteState, state)
        self._usual = {
            n: SeasonalBaseline(state.get(f"{n}.ids"), state.get(f"{n}.usual")) for n in _BASELINES
        }
        self._outages = {
            name: Outages(
                state.get(f"{name}.sources", no_sources()),
                state.get(f"{name}.past"),
                scalars.causes.get(name, {}),
                feeds=name == "feeds",
            )
            for name in ("feeds", "aps")
        }
        self._surges = surge.Surges(state.get("peaks.past"), scalars.crowds)
        self._surges.highest, self._surges.this_hour = scalars.highest, scalars.this_hour
        self._surges.latest = state.get("peaks.latest", self._surges.latest)
        self._places: Places | None = None
        self._open = scalars.open_alerts
        self._detectors: list[PlaceDetector] = [
            each.load()(each, part_of(state, each.name)) for each in PLACE_DETECTORS
        ]

    def stored(self) -> State:
        causes = {name: outages.causes for name, outages in self._outages.items()}
        state = encode_state(
            _SiteState(
                causes,
                self._surges.crowds,
                self._surges.highest,
                self._surges.this_hour,
                self._open,
            )
        )
        for each in self._detectors:
            state |= nested(**{each.declared.name: each.state | {"scores": each.threshold.past}})
        for name, usual in self._usual.items():
            state |= {f"{name}.ids": usual.ids, f"{name}.usual": usual.moments}
        for name, outages in self._outages.items():
            state |= {f"{name}.sources": outages.sources, f"{name}.past": outages.threshold.past}
        return state | {
            "peaks.past": self._surges.threshold.past,
            "peaks.latest": self._surges.latest,
        }

    def configure(self, settings: Settings) -> None:
        """Apply the false-alarm budget, `privacy.min_count` and the site's name."""
        detectors: list[Outages | surge.Surges | PlaceDetector]
        detectors = [*self._outages.values(), self._surges, *self._detectors]
        for detector in detectors:
            detector.threshold.set_budget(settings.budget)
            detector.min_count = settings.min_count
        self._outages["aps"].site = settings.site

    def set_sources(self, registry: ApRegistry, feeds: dict[int, EventSource]) -> None:
        """Follow these APs and feeds from now on, keeping what is known of each by its id."""
        if len(feeds) != len(self._outages["feeds"].described):
            self._follow("feeds", np.array(list(feeds), np.int64), list(feeds.values()))
        places = registry.places
        if places is self._places:
            return
        self._places = places
        aps = sorted(registry.counted(), key=lambda ap: ap.name)
        sources = [EventSource(ap.name, ap.building, place_path(ap)) for ap in aps]
        self._follow("aps", places.ids[: len(aps)], sources)
        self._crowdable = np.flatnonzero(~np.isin(places.level, (ROOM, FLOOR)))
        self._usual["peaks"] = self._usual["peaks"].reindex(places.ids[self._crowdable])
        self._within = [
            *map(place_path, aps),
            *((places.names[n],) for n in self._crowdable[len(aps) :]),
        ]

    def alerts(
        self,
        first: int,
        local: datetime,
        feeds_heard: Array,
        count: Count,
        registry: ApRegistry,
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
        feed = registry.of_places("source")
        heard, present, feed_down = map(
            np.ascontiguousarray, (count.heard, devices[:, :size], down[:, feed])
        )
        minutes = inactivity.SourceMinutes(
            first, heard, present, feed_down, inactivity.deserted(present, usual.mean[:size])
        )
        busy = ((usual.mean - 2 * usual.deviation >= inactivity.BUSY) & (usual.weeks > 1))[:size]
        least_min = np.maximum(pause_min[feed], _LEAST_AP_MIN)
        gaps = self._usual["aps"].at(local)
        limits = self._limits("aps", gaps, busy, first, least_min)
        # Without leaves, clients seem to stay when they have gone, unless the hour is always busy.
        unsure = (registry.of_places("leaves") == 0) & ~(gaps.mean + 2 * gaps.deviation < least_min)
        limits.unheard[unsure] = limits.vanished[unsure] = np.inf
        yield from aps.alerts(minutes, limits, usual.mean[:size])
        yield from self._surge_alerts(first, local, devices, registry)
        for detector in self._detectors:
            scores = detector.score(count, registry.places, usual)
            yield from self._place_alerts(detector, first, scores, registry.places)

    def _place_alerts(
        self, detector: PlaceDetector, first: int, scores: Array, places: Places
    ) -> Iterator[Alert]:
        kind, severity = detector.declared.kind, detector.declared.severity
        lasting = self._open.setdefault(detector.declared.name, {})
        for minute, row in enumerate(scores):
            ts = first + minute * MINUTE_MS
            over = {int(places.ids[n]): n for n in np.flatnonzero(row > detector.threshold.value)}
            for place in sorted(lasting.keys() - over.keys()):
                yield lasting.pop(place)._replace(end=ts)
            for place in sorted(over.keys() - lasting.keys()):
                name = places.names[over[place]]
                reason = detector.explain(name, row[over[place]])
                lasting[place] = Alert(ts, kind, name, severity, reason, SITE, places=(name,))
                yield lasting[place]

    def _surge_alerts(
        self, first: int, local: datetime, devices: Array, registry: ApRegistry
    ) -> Iterator[Alert]:
        peaks = self._usual["peaks"].at(local)
        peak = np.where(_warm(peaks, "peaks"), peaks.mean, np.nan)
        # A holiday fills the halls of residence as a Sunday does.
        sunday = self._usual["peaks"].at(local + timedelta(6 - local.weekday()))
        limit = surge.limits(
            peak, peaks.deviation, peaks.weeks, sunday.mean, registry.places.level[self._crowdable]
        )
        ids = self._usual["peaks"].ids

        def shown(row: int) -> Array:
            counts = shown_counts(
                devices[row], registry.places, registry.aps, self._surges.min_count
            )
            return np.asarray(counts[self._crowdable])

        yield from self._surges.alerts(
            first, devices[:, self._crowdable], limit, peak, ids, self._within, shown
        )

    def end_hour(
        self, local: datetime, peak: Array, quiet: bool, registry: ApRegistry
    ) -> Array | bool:
        """Learn from it, where `peak` is not NaN. Marks the places where it was no usual hour."""
        feeds, aps = self._outages["feeds"].sources, self._outages["aps"].sources
        cut_off = feeds["suspect"][registry.of_places("source")]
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

    def resolve_all(self, now: int) -> Iterator[Alert]:
        """End every condition, since nothing will follow them any longer."""
        for outages in self._outages.values():
            yield from (cause.alert._replace(end=now) for cause in outages.causes.values())
            outages.causes, outages.sources["cause"] = {}, 0
        yield from (crowd.alert._replace(end=now) for crowd in self._surges.crowds)
        for lasting in self._open.values():
            yield from (alert._replace(end=now) for alert in lasting.values())
        self._surges.crowds, self._open = [], {}

    def end_day(self) -> None:
        for outages in self._outages.values():
            outages.end_day()
        self._surges.end_day(len(self._usual["peaks"].ids))
        for detector in self._detectors:
            detector.learn()

    def _follow(self, name: str, ids: Array, sources: list[EventSource]) -> None:
        self._outages[name].reindex(ids, sources)
        self._usual[name] = self._usual[name].reindex(ids)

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


@dataclass
class _DeviceState:
    days: dict[str, Window] = field(default_factory=dict)
    spells: list[tuple[Alert, int]] = field(default_factory=list)
    longest: dict[int, int] = field(default_factory=dict)


class DeviceDetectors:
    """Turns each batch of events into hops, and runs the detectors that judge those."""

    def __init__(self, state: State) -> None:
        scalars = decode_state(_DeviceState, state)
        self._days = scalars.days
        self._travel = {kind: Travel(kind, state) for kind in DEVICE_DETECTORS}
        self._handovers = Handovers(state.get("uses"), state.get("pairs"))
        self._flapping = Flapping(state.get("flaps"), scalars.spells)
        self._flapping.longest = scalars.longest

    def stored(self) -> State:
        flapping = self._flapping
        return {
            **encode_state(
                _DeviceState(self._days, list(flapping.spells.values()), flapping.longest)
            ),
            **self._travel["assoc"].stored(),
            **self._travel["gps"].stored(),
            "uses": self._handovers.uses.rows,
            "pairs": self._handovers.pairs.rows,
            "flaps": flapping.threshold.past,
        }

    def configure(self, zone: str, budget: float) -> None:
        """Set the time zone in which days end, and `alerts.budget`. Call it before any event."""
        self._calendar = Calendar(zone, DAY_MS)
        self._flapping.threshold.set_budget(budget)
        for travel in self._travel.values():
            for detector in travel.detectors:
                detector.threshold.set_budget(budget)

    def of_associations(
        self, events: Array, ap: Array, arrived: int, registry: ApRegistry
    ) -> Iterator[Alert]:
        """The alerts of `ASSOC` rows in order of time. `ap` is the id of each row's AP."""
        travel = self._travel["assoc"]
        for day, device in self._by_day("assoc", events, arrived):
            found = hops.between_aps(events[day], device, ap[day], travel.last_sightings.rows)
            if len(found):
                self._handovers.judge(found, registry.locations)
                yield from travel.alerts(found, registry.describe)
                yield from self._flapping.alerts(
                    found, travel.last_sightings.rows, registry.describe
                )

    def of_fixes(self, fixes: Array, arrived: int, registry: ApRegistry) -> Iterator[Alert]:
        """The alerts of `GPS` rows in order of time. `arrived` is for `expire`, in epoch ms."""
        travel, points = self._travel["gps"], outdoors(fixes)
        for day, device in self._by_day("gps", fixes, arrived):
            found = hops.between_fixes(fixes[day], device, points[day], travel.last_sightings.rows)
            yield from travel.alerts(found, registry.describe)

    def ended(self, now: int) -> Iterator[Alert]:
        """The flapping alerts that have ended by the event time `now`, each given once."""
        return self._flapping.ended(now)

    def drop(self, devices: Array) -> None:
        """Forget the devices with these ids."""
        for travel in self._travel.values():
            travel.keep(~np.isin(travel.last_sightings.rows["device"], devices))

    def expire(self, arrived_before: int) -> None:
        """Forget the devices whose last event arrived before this time, in epoch ms."""
        for travel in self._travel.values():
            travel.keep(travel.last_sightings.rows["arrived"] >= arrived_before)

    def _by_day(self, kind: str, rows: Array, arrived: int) -> Iterator[tuple[slice, Array]]:
        """Rows a day at a time, with their last sightings. A late row counts to the day in hand."""
        travel, ts = self._travel[kind], np.maximum.accumulate(rows["ts"])
        day = self._days.get(kind, Window(0, 0))
        first = int(ts.searchsorted(day.start - DAY_MS))  # A backfill is no news.
        while first < len(ts):
            if ts[first] >= day.end:
                if day.end:
                    self._end_day(kind, day)
                day = self._days[kind] = self._calendar.window_at(int(ts[first]))
            part = slice(first, first := int(ts.searchsorted(day.end)))
            device = travel.last_sightings.row_indices(rows["device"][part])
            travel.last_sightings.rows["arrived"][device] = arrived
            yield part, device

    def _end_day(self, kind: str, day: Window) -> None:
        self._travel[kind].end_day(day)
        if kind == "assoc":
            self._flapping.end_day(day.end, len(self._handovers.uses))
            self._handovers.drop_unused(day.end)
