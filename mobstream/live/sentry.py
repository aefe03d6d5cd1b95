"""Live alerts on feeds, APs and crowds, and the baselines behind them, an hour at a time."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec
import numpy as np

from mobstream.alerts import silence, surge
from mobstream.alerts.alert import Alert
from mobstream.alerts.outages import Cause, Outages, Source, no_sources
from mobstream.config import Settings
from mobstream.events import Array
from mobstream.live.census import Count
from mobstream.live.radios import Radios, described
from mobstream.live.stowing import stow, unstow
from mobstream.presence.disclosure import shown_counts
from mobstream.presence.levels import FLOOR, Places
from mobstream.presence.usual import Expected, Usual
from mobstream.results.state import State

_LEAST_FEED_MIN, _LEAST_AP_MIN = 5, 10
_LEAST_MISSED = 20.0
_WARM_DAYS = {"feeds": 2, "aps": 3, "peaks": 3}
_BASELINES = ("feeds", "aps", "peaks")


class _Notes(msgspec.Struct):
    causes: dict[str, dict[int, Cause]] = {}
    crowds: list[surge.Crowd] = []
    highest: dict[int, float] = {}
    this_hour: list[int] = []


class Sentry:
    """It learns each feed's and AP's longest gap in an hour, and each place's peak."""

    def __init__(self, state: State) -> None:
        notes = unstow(state, _Notes)
        self._usual = {n: Usual(state.get(f"{n}.ids"), state.get(f"{n}.usual")) for n in _BASELINES}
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
        state = stow(
            _Notes(causes, self._surges.crowds, self._surges.highest, self._surges.this_hour)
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

    def know(self, radios: Radios, feeds: dict[int, Source]) -> None:
        if len(feeds) != len(self._outages["feeds"].described):
            self._follow("feeds", np.array(list(feeds), np.int64), list(feeds.values()))
        places = radios.places
        if places is self._places:
            return
        self._places = places
        aps = sorted(radios.counted(), key=lambda ap: ap.name)
        sources = [Source(ap.name, ap.building, described(ap)) for ap in aps]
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
        radios: Radios,
        usual: Expected,
    ) -> Iterator[Alert]:
        """For minutes from `first`, in the hour that starts at `local`. `usual` is occupancy's."""
        feeds, aps = self._outages["feeds"], self._outages["aps"]
        devices, never = count.counts.devices, np.zeros(feeds_heard.shape, bool)
        # A feed has no clients to count, so each minute of its silence weighs the same.
        present = np.full(feeds_heard.shape, silence.BUSY, np.int32)
        minutes = silence.Minutes(first, feeds_heard, present, never, never[:, 0].copy())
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
        minutes = silence.Minutes(
            first, heard, present, deaf, silence.deserted(present, usual.mean[:size])
        )
        busy = ((usual.mean - 2 * usual.deviation >= silence.BUSY) & (usual.weeks > 1))[:size]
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

    def end_hour(self, local: datetime, peak: Array, quiet: bool, radios: Radios) -> Array | bool:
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
            silence.end_hour(sources)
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

    def _follow(self, name: str, ids: Array, sources: list[Source]) -> None:
        self._outages[name].among(ids, sources)
        self._usual[name] = self._usual[name].among(ids)

    def _limits(
        self, name: str, gaps: Expected, busy: Array | bool, now: int, least_min: Array
    ) -> silence.Limits:
        longest = np.where(_warm(gaps, name), gaps.mean + 2 * gaps.deviation, np.nan)
        sources = self._outages[name].sources
        return silence.limits(sources, longest, gaps.weeks, busy, now, least_min)


def _warm(expected: Expected, name: str) -> Array:
    return np.asarray(expected.days + expected.weeks >= _WARM_DAYS[name])


def _silent_for(heard: Array, before: Array) -> Array:
    """For each minute and source, how many minutes it has not been heard."""
    minute = np.arange(len(heard))[:, None]
    return np.asarray(minute - np.maximum.accumulate(np.where(heard, minute, -1 - before), axis=0))
