"""Live occupancy and alerts, from the journal's records alone.

The state is large and is about devices, so it stays out of the dataflow's snapshots. It is written
to a file now and then, with the journal position that it has reached. After a restart the records
from there on give the same alerts again, and storing an alert twice is harmless.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
import numpy as np

from mobstream.alerts.crowds import Minutes
from mobstream.alerts.live import DeviceDetectors, SiteDetectors
from mobstream.journal import config
from mobstream.journal.records import Record
from mobstream.model.alert import Alert
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import (
    DAY_MS,
    HOUR_MS,
    KINDS,
    MINUTE_MS,
    Array,
    EventRows,
    by_time,
    concatenate,
    devices_in,
    ends,
    run_starts,
    select,
)
from mobstream.model.ids import tombstone
from mobstream.model.state import State, decode_state, encode_state, nested, part_of
from mobstream.occupancy.counting import MOVE
from mobstream.occupancy.live import RADIO, STALE_MS, ApRegistry, OccupancyCounter
from mobstream.occupancy.people import WHOLE
from mobstream.occupancy.places import flows
from mobstream.occupancy.store import Occupancy, OccupancyMinutes
from mobstream.occupancy.usual import Usual
from mobstream.pipeline.live_output import CHECKPOINT, RESUME, LiveOutput

# The two limits below are set by hand.
_SKIP_AFTER_MS = 26 * HOUR_MS
"""The rest of a longer gap in the events is passed over."""
_MOST_WAITING = 4_000_000
"""With more events than this ahead of a clock that is held back, the minutes go on without it."""


@dataclass
class _MinuteState:
    now: int = 0
    last_heard: int = 0
    feeds: list[tuple[str, str]] = field(default_factory=list)


class MinuteAggregator:
    """The site minute by minute, as the clock passes: its occupancy, and alerts on its places."""

    def __init__(self, state: State) -> None:
        scalars = decode_state(_MinuteState, state)
        self.now, self._last_heard = scalars.now, scalars.last_heard
        """The last minute that was counted."""
        self._feeds = {feed: number for number, feed in enumerate(scalars.feeds)}
        self._upcoming = state.get("heard", np.empty((0, 3), np.int64))
        """Minutes still to come, each with a feed and how many events it has in it."""
        self._moves = state.get("moves", np.empty(0, MOVE))
        self._usual = Usual(part_of(state, "usual"))
        self.counter = OccupancyCounter(part_of(state, "census"))
        self._detectors = SiteDetectors(part_of(state, "sentry"))

    def stored(self) -> State:
        return {
            **encode_state(_MinuteState(self.now, self._last_heard, list(self._feeds))),
            "heard": self._upcoming,
            "moves": self._moves,
            **nested(usual=self._usual.stored()),
            **nested(census=self.counter.stored(), sentry=self._detectors.stored()),
        }

    def configure(self, snapshot: config.ConfigSnapshot) -> None:
        """Take the settings in force. Call it before the first `advance`."""
        settings = snapshot.settings
        self._usual.configure(
            settings.zone, snapshot.periods, settings.min_count, settings.people_scale
        )
        self._settings, self._hours = settings, Calendar(settings.zone, HOUR_MS)

    def observe(self, feed: str, kind: str, rows: EventRows) -> int:
        """Note in which minutes a feed has events. Returns the number of this feed and kind."""
        number = self._feeds.setdefault((feed, kind), len(self._feeds))
        if kind in ("scan", "spectrum"):
            rows = select(rows, run_starts(rows["ts"], rows["device" if kind == "scan" else "ap"]))
        ts = rows["ts"]
        if ts.min() < self.now - STALE_MS:
            ts = np.maximum(ts, self.now)[ends(rows) >= self.now - STALE_MS]
        minute = -(-ts // MINUTE_MS)
        firsts = np.flatnonzero(run_starts(minute))
        found = (minute[firsts] * MINUTE_MS, firsts * 0 + number, np.diff(firsts, append=len(ts)))
        self._upcoming = np.vstack([self._upcoming, np.column_stack(found)])
        return number

    def advance(self, clock: int, registry: ApRegistry) -> Iterator[Alert | OccupancyMinutes]:
        """Count every minute before `clock`."""
        last = (clock - 1) // MINUTE_MS * MINUTE_MS
        while self.now < last and (self.now or len(self._upcoming)):
            if self.now >= self._last_heard + _SKIP_AFTER_MS or not self.now:
                self._skip_to(int(self._upcoming[:, 0].min(initial=last)))
            hour = self._hours.window_at(self.now + MINUTE_MS)
            minutes = range(self.now + MINUTE_MS, min(last + 1, hour.end), MINUTE_MS)
            yield from self._count(minutes, hour, registry)
            self.now = minutes[-1]
            if self.now + MINUTE_MS >= hour.end:
                self._end_hour(hour, registry)

    def _skip_to(self, minute: int) -> None:
        if minute > self.now + MINUTE_MS:
            self.now, self._moves = minute - MINUTE_MS, self._moves[:0]

    def _count(
        self, minutes: range, hour: Window, registry: ApRegistry
    ) -> Iterator[Alert | OccupancyMinutes]:
        registry.review(minutes.start)
        places, settings = registry.places, self._settings
        count = self.counter.count(minutes, registry, settings)
        devices, people, _, moves = count.counts
        self._usual.follow(places.ids, places.level)
        expected = self._usual.judge(minutes, devices, people, self.counter.first_stay)
        rows = Occupancy.of(minutes, places, count.counts, expected, settings.people_scale)
        if len(registry.heard):
            self._moves = np.append(self._moves, moves)
            so_far = flows(
                self._moves, np.array([hour.start]), places, settings.people_scale / WHOLE
            )
            yield OccupancyMinutes(rows, so_far)
        due = self._upcoming[:, 0] <= minutes[-1]
        (minute, feed, events), self._upcoming = self._upcoming[due].T, self._upcoming[~due]
        feed_events = np.zeros((len(minutes), len(self._feeds)), np.int64)
        np.add.at(feed_events, (((minute - minutes.start) // MINUTE_MS).clip(min=0), feed), events)
        self._last_heard = minutes[-1] if len(feed) else self._last_heard
        if "alerts" in settings.analyses:
            seen = Minutes(
                rows, expected.settled, self._hours.local(hour.start), registry, settings
            )
            yield from self._detectors.alerts(seen, count, (list(self._feeds), feed_events))
        else:
            yield from self._detectors.resolve_all(minutes.start)

    def _end_hour(self, hour: Window, registry: ApRegistry) -> None:
        local, self._moves = self._hours.local(hour.start), self._moves[:0]
        if "alerts" in self._settings.analyses:
            self._detectors.end_hour(local, hour.end - (self.counter.first_stay or hour.end))
        if self._hours.local(hour.end).date() != local.date():
            self.counter.end_day(self.now, self._settings.timeout_ms)
            registry.release(self.now, self.counter.radios())
            self._detectors.end_day()


class LiveAnalytics:
    """Feeds the journal's records to the minute counts and to the detectors of single devices."""

    def __init__(self) -> None:
        self._config = config.ConfigSnapshot()
        self._names: dict[int, str] = {}
        self._batch: list[Record] = []
        self._by_tombstone: dict[int, int] = {}
        """Kept through a run of erasures, since an account may have had many devices."""
        self._alerts: list[Alert] = []
        self._minutes: list[OccupancyMinutes] = []
        self._closed_until = 0
        """Minutes before it are in closed windows, so they are not kept."""
        self._resume({})

    def apply(self, records: list[Record]) -> list[LiveOutput]:
        """However records are grouped into calls, the alerts are the same."""
        found = []
        for record in records:
            if record.kind in KINDS:
                self._batch.append(record)
            if record.kind not in KINDS or record.clock is not None:
                self._take_events()
            if record.kind in (CHECKPOINT, "settings"):
                found.append(self._hand_over(record.seq, record))
            self._learn(record)
            if record.kind != "forget":
                self._by_tombstone = {}
            if record.clock is not None:
                self._advance(record.clock)
        self._take_events()
        if records and (self._alerts or (self._minutes and self._config.live)):
            found.append(self._hand_over(max(record.seq for record in records)))
        return found

    def _hand_over(self, seq: int, cause: Record | None = None) -> LiveOutput:
        """With nobody following, minutes are held back, since their window is about to close."""
        state = self._stored(cause) if cause and cause.kind == CHECKPOINT else None
        alerts, self._alerts, minutes = self._alerts, [], []
        if cause or self._config.live:
            minutes, self._minutes = self._minutes, []
        return LiveOutput(seq, self._aggregator.now, alerts, self._config.outlets, minutes, state)

    def _learn(self, record: Record) -> None:
        if record.kind == RESUME:
            self._closed_until = record.arrived
            self._resume(dict(np.load(io.BytesIO(record.body))) if record.body else {})
        elif record.kind == "names":
            self._names |= msgspec.json.decode(record.body, type=dict[int, str])
        elif record.kind in ("settings", "inventory"):
            self._config.apply(record)
            self._configure(self._registry.heard.rows)
        elif record.kind == "settle":
            until = msgspec.json.decode(record.body)["until"]
            self._drop_minutes(before=until and self._config.calendar.window_at(until).start)
        elif record.kind == "forget":
            held = devices_in(
                [*self._aggregator.counter.stored().values(), *self._detectors.stored().values()]
            )
            if not np.isin(held, list(self._by_tombstone.values())).all():
                self._by_tombstone = {tombstone(device): device for device in held.tolist()}
            gone = np.array([self._by_tombstone.pop(int(record.body), 0)], np.int64)
            self._aggregator.counter.drop(gone)
            self._detectors.drop(gone)

    def _resume(self, state: State) -> None:
        self._aggregator = MinuteAggregator(part_of(state, "pulse"))
        self._detectors = DeviceDetectors(part_of(state, "movers"))
        self._configure(state.get("radios", np.empty(0, RADIO)))

    def _configure(self, known_aps: Array) -> None:
        settings = self._config.settings
        self._registry = ApRegistry(known_aps, self._names, self._config.inventory, settings.site)
        self._aggregator.configure(self._config)
        self._detectors.configure(settings.zone, settings.budget)

    def _stored(self, checkpoint: Record) -> State:
        self._aggregator.counter.expire(checkpoint.arrived)
        self._detectors.expire(checkpoint.arrived)
        state = nested(pulse=self._aggregator.stored(), movers=self._detectors.stored())
        state |= {"radios": self._registry.heard.rows, "seq": np.array(checkpoint.seq)}
        return {name: a.copy() if a.flags.writeable else a for name, a in state.items()}

    def _take_events(self) -> None:
        """Small records are taken together, each in order of time and one after the other."""
        runs: list[list[Record]] = []
        latest: dict[str, list[Record]] = {}
        for record in self._batch:
            if record.kind not in latest or latest[record.kind][0].feed != record.feed:
                latest[record.kind] = []
                runs.append(latest[record.kind])
            latest[record.kind].append(record)
        self._batch = []
        for run in runs:
            parts = [by_time(record.rows) for record in run]
            self._take(run[-1], concatenate(parts, parts[0].dtype) if parts[1:] else parts[0])

    def _take(self, last: Record, rows: EventRows) -> None:
        alerting, registry = "alerts" in self._config.settings.analyses, self._registry
        source = self._aggregator.observe(last.feed or "", last.kind, rows)
        if last.kind == "assoc":
            rows, ap = registry.register(rows, source)
            self._aggregator.counter.add(by_time(rows), last.arrived)
            if alerting:
                known = (registry, self._aggregator.counter.lingering_ms)
                self._alerts += self._detectors.of_associations(rows, ap, last.arrived, *known)
            if self._aggregator.counter.waiting() > _MOST_WAITING:
                self._advance(min(int(rows["ts"].max()), last.arrived))
        elif last.kind == "gps" and alerting:
            self._alerts += self._detectors.of_fixes(rows, last.arrived, registry)

    def _advance(self, clock: int) -> None:
        settings, day = self._config.settings, self._aggregator.now // DAY_MS
        calendar = self._config.calendar
        closed = max(calendar.window_at(clock - settings.grace_ms).start, clock - 2 * DAY_MS)
        for found in self._aggregator.advance(clock, self._registry):
            if isinstance(found, Alert):
                self._alerts.append(found)
            else:
                self._drop_minutes(before=closed)
                if found.last >= self._closed_until:
                    self._minutes.append(found)
        self._alerts += self._detectors.ended(clock)
        if self._aggregator.now // DAY_MS != day:
            in_use = self._registry.in_use(self._aggregator.now)
            if len(in_use) < len(self._registry.heard):
                self._configure(in_use)

    def _drop_minutes(self, before: int) -> None:
        self._minutes = [minutes for minutes in self._minutes if minutes.last >= before]
