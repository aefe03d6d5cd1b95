"""The site minute by minute, as the clock passes: its occupancy, and alerts on its places."""

from collections.abc import Iterator

import msgspec
import numpy as np

from mobstream.alerts.alert import Alert
from mobstream.alerts.outages import Source
from mobstream.config import Settings
from mobstream.events import MINUTE_MS, Array, ends, run_starts, select
from mobstream.kernels.ledger import Ledger
from mobstream.live.census import STALE_MS, Census
from mobstream.live.radios import Radios
from mobstream.live.sentry import Sentry
from mobstream.live.stowing import nested, part_of, stow, unstow
from mobstream.names import name_id
from mobstream.presence.counts import HOUR_MS
from mobstream.presence.levels import AP, flows
from mobstream.presence.occupancy import MOVE
from mobstream.presence.usual import Usual, unusually_quiet
from mobstream.results.occupancy import Minutes
from mobstream.results.state import State
from mobstream.windows import Calendar, Window

_LEAST_MINUTES = 45
"""An hour with fewer is not learned from."""
_SKIP_AFTER_MS = 26 * HOUR_MS
"""The rest of a longer gap in the events is passed over."""
_HOUR = np.dtype([("id", "<i8"), ("minutes", "<i4"), ("total", "<f8"), ("peak", "<f4")])


class _Notes(msgspec.Struct):
    now: int = 0
    last_heard: int = 0
    feeds: list[tuple[str, str]] = []


class Pulse:
    def __init__(self, state: State) -> None:
        notes = unstow(state, _Notes)
        self.now, self._last_heard = notes.now, notes.last_heard
        """The last minute that was counted."""
        self._feeds = {feed: number for number, feed in enumerate(notes.feeds)}
        self._heard = state.get("heard", np.empty((0, 3), np.int64))
        """Minutes still to come, each with a feed and how many events it has in it."""
        self._hour = state.get("hour", np.empty(0, _HOUR))
        self._moves = state.get("moves", np.empty(0, MOVE))
        self._usual = Usual(state.get("places"), state.get("usual"))
        self.census, self._sentry = (
            Census(part_of(state, "census")),
            Sentry(part_of(state, "sentry")),
        )

    def stored(self) -> State:
        return {
            **stow(_Notes(self.now, self._last_heard, list(self._feeds))),
            "heard": self._heard,
            "hour": self._hour,
            "moves": self._moves,
            "places": self._usual.ids,
            "usual": self._usual.moments,
            **nested(census=self.census.stored(), sentry=self._sentry.stored()),
        }

    def configure(self, settings: Settings) -> None:
        self._settings, self._hours = settings, Calendar(settings.zone, HOUR_MS)
        self._sentry.configure(settings)

    def heard(self, feed: str, kind: str, rows: Array) -> int:
        """Returns the number of this feed and kind."""
        number = self._feeds.setdefault((feed, kind), len(self._feeds))
        if kind in ("scan", "spectrum"):
            rows = select(rows, run_starts(rows["ts"], rows["device" if kind == "scan" else "ap"]))
        ts = rows["ts"]
        if ts.min() < self.now - STALE_MS:
            ts = np.maximum(ts, self.now)[ends(rows) >= self.now - STALE_MS]
        minute = -(-ts // MINUTE_MS)
        firsts = np.flatnonzero(run_starts(minute))
        found = (minute[firsts] * MINUTE_MS, firsts * 0 + number, np.diff(firsts, append=len(ts)))
        self._heard = np.vstack([self._heard, np.column_stack(found)])
        return number

    def advance(self, clock: int, radios: Radios) -> Iterator[Alert | Minutes]:
        """Count every minute before `clock`."""
        last = (clock - 1) // MINUTE_MS * MINUTE_MS
        while self.now < last and (self.now or len(self._heard)):
            if self.now >= self._last_heard + _SKIP_AFTER_MS or not self.now:
                self._skip_to(int(self._heard[:, 0].min(initial=last)))
            hour = self._hours.window_at(self.now + MINUTE_MS)
            minutes = range(self.now + MINUTE_MS, min(last + 1, hour.end), MINUTE_MS)
            yield from self._count(minutes, hour, radios)
            self.now = minutes[-1]
            if self.now + MINUTE_MS >= hour.end:
                self._end_hour(hour, radios)

    def _skip_to(self, minute: int) -> None:
        if minute > self.now + MINUTE_MS:
            self.now, self._hour, self._moves = minute - MINUTE_MS, self._hour[:0], self._moves[:0]

    def _count(self, minutes: range, hour: Window, radios: Radios) -> Iterator[Alert | Minutes]:
        radios.review(minutes.start)
        places, local = radios.places, self._hours.local(hour.start)
        if not np.array_equal(places.ids, self._hour["id"]):
            self._hour, self._usual = (
                Ledger(self._hour).take(places.ids),
                self._usual.among(places.ids),
            )
        count = self.census.count(minutes, radios, self._settings.timeout_ms)
        devices, dwell_s, moves = count.counts
        self._hour["minutes"] += len(minutes)
        self._hour["total"] += devices.sum(axis=0)
        self._hour["peak"] = np.maximum(self._hour["peak"], devices.max(axis=0))
        usual = self._usual.at(local)
        if len(radios.heard):
            self._moves = np.append(self._moves, moves)
            so_far = flows(self._moves, np.array([hour.start]), places)
            yield Minutes(
                minutes.start, places.level, places.names, devices, usual.mean, dwell_s, so_far
            )
        due = self._heard[:, 0] <= minutes[-1]
        (minute, feed, events), self._heard = self._heard[due].T, self._heard[~due]
        feeds_heard = np.zeros((len(minutes), len(self._feeds)), np.int64)
        np.add.at(feeds_heard, (((minute - minutes.start) // MINUTE_MS).clip(min=0), feed), events)
        self._last_heard = minutes[-1] if len(feed) else self._last_heard
        if "alerts" in self._settings.analyses:
            self._sentry.know(radios, self._sources())
            yield from self._sentry.alerts(minutes.start, local, feeds_heard, count, radios, usual)
        else:
            yield from self._sentry.stand_down(minutes.start)

    def _sources(self) -> dict[int, Source]:
        return {
            name_id(f"{feed} {kind}"): Source(f"{feed} ({kind})", feed, (feed,))
            for feed, kind in self._feeds
        }

    def _end_hour(self, hour: Window, radios: Radios) -> None:
        local, sums = self._hours.local(hour.start), self._hour
        known = sums["minutes"] >= _LEAST_MINUTES
        # In a replay, an AP may be known of before the clock reaches its first event.
        unborn = radios.places.of_ap[radios.known_since() > hour.start + HOUR_MS / 4, AP]
        known[unborn[unborn >= 0]] = False
        mean = np.where(known, sums["total"] / sums["minutes"], np.nan)
        quiet = bool(unusually_quiet(mean[-1:], self._usual.at(local).mean[-1:]).any())
        suspect: Array | bool = quiet
        if "alerts" in self._settings.analyses:
            suspect = self._sentry.end_hour(
                local, np.where(known, sums["peak"], np.nan), quiet, radios
            )
        self._usual.learn(local, mean, suspect)
        sums["minutes"] = sums["total"] = sums["peak"] = 0
        self._moves = self._moves[:0]
        if self._hours.local(hour.end).date() != local.date():
            self.census.end_day(self.now, self._settings.timeout_ms)
            radios.release(self.now, self.census.radios())
            self._sentry.end_day()
