"""Live alerts: on feeds, APs and crowds each minute, and on devices as their events come."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from mobstream.alerts import hops, inactivity
from mobstream.alerts.crowds import Minutes, PlaceDetector
from mobstream.alerts.declarations import DEVICE_DETECTORS, PLACE_DETECTORS
from mobstream.alerts.hops import PAIR, Handovers
from mobstream.alerts.outages import SilentAps, SilentFeeds
from mobstream.alerts.travel import Flapping, Travel
from mobstream.contacts.timelines import outdoors
from mobstream.model.alert import Alert
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import DAY_MS, Array
from mobstream.model.state import State, conformed, decode_state, encode_state, nested, part_of
from mobstream.occupancy.live import ApRegistry, Count
from mobstream.occupancy.missing import missing_devices
from mobstream.occupancy.places import Places


class SiteDetectors:
    """Runs the detectors of feeds, APs and places on each minute's counts."""

    def __init__(self, state: State) -> None:
        self._feeds = decode_state(SilentFeeds, part_of(state, "silent_feeds"))
        self._aps = decode_state(SilentAps, part_of(state, "silent_aps"))
        self._detectors: list[PlaceDetector] = [
            each.load()(each, part_of(state, each.name)) for each in PLACE_DETECTORS
        ]
        self._places: Places | None = None

    def stored(self) -> State:
        states = {each.declared.name: each.stored() for each in self._detectors}
        silences = {"silent_feeds": self._feeds, "silent_aps": self._aps}
        return nested(**states, **{name: encode_state(each) for name, each in silences.items()})

    def alerts(
        self,
        minutes: Minutes,
        count: Count,
        feeds: tuple[list[tuple[str, str]], Array],
    ) -> Iterator[Alert]:
        """`feeds` are their names, and their events each minute."""
        rows, registry, (names, events) = minutes.occupancy, minutes.registry, feeds
        down, places = np.zeros(events.shape, bool), registry.places
        yield from self._feeds.alerts(rows.instants[0], minutes.hour, events, names, down)
        if places is not self._places:
            self._places, aps = places, sorted(registry.counted(), key=lambda ap: ap.name)
            site, min_count = minutes.settings.site, minutes.settings.min_count
            self._aps.follow(places.ids[: len(aps)], aps, site, min_count)
        if size := len(self._aps.silences):
            devices = count.counts.devices
            missing = missing_devices(devices, rows.usual[rows.usual_row], minutes.settled, places)
            feed_down = down[:, registry.of_places("source")]
            matrices = (*count[1:], devices[:, :size], missing, feed_down)
            found = inactivity.ApMinutes(rows.instants[0], *map(np.ascontiguousarray, matrices))
            yield from self._aps.alerts(found)
            for detector in self._detectors:
                yield from detector.alerts(minutes)

    def end_hour(self, hour: datetime, age_ms: int) -> None:
        """`age_ms` is the time since the site's first stay."""
        self._feeds.end_hour(hour)
        self._aps.end_hour(age_ms)

    def end_day(self) -> None:
        inactivity.fade_records(self._aps.silences)
        for detector in self._detectors:
            detector.learn()

    def resolve_all(self, now: int) -> Iterator[Alert]:
        """End every condition, since nothing will follow them any longer."""
        still_open = [*self._aps.resolve_all(), *(alert for alert, _ in self._feeds.open)]
        self._feeds.open = []
        for detector in self._detectors:
            still_open += detector.standing.open()
            detector.standing.alerts = {}
        return (alert._replace(end=now) for alert in still_open)


@dataclass
class _DeviceState:
    days: dict[str, Window] = field(default_factory=dict)
    flapping: Flapping = field(default_factory=Flapping)


class DeviceDetectors:
    """Turns each batch of events into hops, and runs the detectors that judge those."""

    def __init__(self, state: State) -> None:
        self._state = decode_state(_DeviceState, state)
        self._days, self._flapping = self._state.days, self._state.flapping
        self._travel = {kind: Travel(kind, state) for kind in DEVICE_DETECTORS}
        self._handovers = Handovers(conformed(state.get("pairs"), PAIR))

    def stored(self) -> State:
        return {
            **encode_state(self._state),
            **self._travel["assoc"].stored(),
            **self._travel["gps"].stored(),
            "pairs": self._handovers.pairs.rows,
        }

    def configure(self, zone: str, budget: float) -> None:
        """Set the time zone in which days end, and `alerts.budget`. Call it before any event."""
        self._calendar = Calendar(zone, DAY_MS)
        for travel in self._travel.values():
            for detector in travel.detectors:
                detector.threshold.set_budget(budget)

    def of_associations(
        self, events: Array, ap: Array, arrived: int, registry: ApRegistry, lingering_ms: int
    ) -> Iterator[Alert]:
        """The alerts of `ASSOC` rows in order of time. `ap` is the id of each row's AP."""
        travel = self._travel["assoc"]
        for detector in travel.detectors:
            detector.lingering_ms = lingering_ms
        for day, device in self._by_day("assoc", events, arrived):
            sightings = travel.last_sightings.rows
            found = hops.between_aps(events[day], device, ap[day], sightings, lingering_ms)
            if len(found):
                self._handovers.judge(found, registry.locations, sightings, lingering_ms)
                yield from travel.alerts(found, registry.describe)
                yield from self._flapping.alerts(found, sightings, registry.describe)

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
            self._flapping.clients = {}
            self._handovers.drop_unused(day.end)
