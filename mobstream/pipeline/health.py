"""A site's status: what its files say, whether each part is moving, and whether events arrive."""

import contextlib
import logging
import re
import shutil
import sqlite3
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from mobstream.alerts.store import AlertStore
from mobstream.intake.feed_config import NATIVE, FeedConfig, configured_feeds
from mobstream.intake.listeners.mqtt import MqttListener
from mobstream.intake.live import LiveIntake
from mobstream.journal.config import MQTT
from mobstream.journal.host_clock import ClockRecord
from mobstream.journal.records import now_ms
from mobstream.model.alert import (
    CRITICAL,
    FEED_UNHEARD,
    SESSION_LOST,
    SITE,
    WARNING,
    Alert,
    strongest_first,
)
from mobstream.model.reasons import EXPECTED
from mobstream.model.units import duration_text
from mobstream.pipeline.site import Site
from mobstream.results.archive import Archive
from mobstream.results.progress import Progress
from mobstream.results.store import WindowStore, follows
from mobstream.settings.declarations import Settings
from mobstream.status import (
    LARGEST_ROOMS,
    MOST_ROOMS,
    FeedStatus,
    OutletStatus,
    PlaceStatus,
    RoomsStatus,
    ServiceStatus,
    Status,
    StatusFile,
)

log = logging.getLogger(__name__)


_OF_A_WINDOW = ("window", "end", "events", "nodes", "edges", "coverage", "failed", "note")
# A feed is judged on its last half minute, or on as much of the last hour as holds ten records.
_RECENT_S, _LONGEST_S, _ENOUGH = 30, 3600, 10
_OVER_AFTER_S = 300
_UNHEARD_AFTER = 10
"""In multiples of `http.stuck_after`: five minutes, as for a feed that falls silent."""
_SESSION_HOLDS_S = 10
"""How long a new session must last to end the alert. Its start is delivered meanwhile."""
_EVENTS_BEFORE = "events of {} before it was listened for"
_BROKER_DROPS = "dropped by the broker"
_REFRESH_S = 1
_SAMPLES_IN_A_RATE = 30
_HICCUP_S = 3
"""A delivery may fail for this long, which is two more tries, before its check does."""
_LONGEST_JOB = 120
"""In multiples of `http.stuck_after`, for a worker that computes and never finishes."""


class StatusCollector:
    """Cheap enough to take every second. Counts under `privacy.min_count` are null."""

    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive, self._data, self._settings = archive, archive.data, settings
        self._journal, self._progress = archive.journal, archive.progress
        self._windows: tuple[int, list[int], dict[str, Any] | None] = (0, [], None)
        self._crowds: tuple[int | None, list[PlaceStatus], RoomsStatus | None] = (None, [], None)

    def take(self) -> Status:
        waiting = "SELECT count(*) FROM closes WHERE NOT provisional AND"
        starts, last_window = self._closed()
        stale = {window.start for window in self._progress.closes.stale()}
        for earlier, later in pairwise(sorted({*starts, *stale})) if stale else ():
            if earlier in stale and follows(earlier, later):
                stale.add(later)
        lasting = [s.alert for s in self._archive.of(AlertStore).open() if s.state == "open"]
        occupancy, rooms = self._occupancy()
        return Status(
            site=self._settings.site,
            zone=self._settings.zone,
            taken=now_ms(),
            service=None,
            feeds=[
                FeedStatus(feed=feed, kind=kind, events=events, arrived=arrived, newest=newest)
                for feed, kind, events, arrived, newest in self._journal.feeds()
            ],
            rejects=self._journal.rejects(),
            remarks=self._journal.remarks(),
            occupancy=occupancy,
            rooms=rooms,
            open_alerts=[
                {name: getattr(alert, name) for name in ("id", "ts", "kind", "severity", "reason")}
                for alert in sorted(lasting, key=strongest_first)
                if alert.about == SITE
            ],
            windows=len(starts),
            windows_to_close=self._progress.db.value(f"{waiting} NOT closed AND seq NOT NULL"),
            windows_to_revise=len(stale),
            revising_from=min(stale, default=None),
            windows_to_send=self._progress.db.value(f"{waiting} unsent AND closed"),
            last_window=last_window,
            clock_doubt=ClockRecord.read(self._journal, now_ms()).doubt(),
            damaged_files=sorted(file.name for file in self._data.damaged.glob("*")),
            disk_free_bytes=shutil.disk_usage(self._data.path).free,
        )

    def _closed(self) -> tuple[list[int], dict[str, Any] | None]:
        if (changed := self._data.windows.stat().st_mtime_ns) != self._windows[0]:
            stored, last = WindowStore(self._data.windows).windows(), None
            if stored:
                manifest = stored[-1].manifest
                last = {name: manifest.get(name) for name in _OF_A_WINDOW}
                if self._settings.min_count > max(manifest["nodes"], 1):
                    last |= {"nodes": None, "edges": None}
            # A further change within the file system's tick would leave the time as it is.
            settled = changed < (now_ms() - 1000) * 1_000_000
            self._windows = (changed if settled else 0, [w.start for w in stored], last)
        return self._windows[1:]

    def _occupancy(self) -> tuple[list[PlaceStatus], RoomsStatus | None]:
        db = self._progress.db
        counted = db.value("SELECT 1 FROM sqlite_master WHERE name = 'live_occupancy'")
        minute = db.value("SELECT max(last) FROM live_occupancy") if counted else None
        if minute != self._crowds[0]:
            # Arrow loads here, off the path to the first event.
            from mobstream.occupancy.store import LiveOccupancy
            from mobstream.occupancy.suppression import Suppression
            from mobstream.results.query import RowFilter

            live, rows = self._archive.of(LiveOccupancy), list[PlaceStatus]()
            suppression = Suppression(self._settings.min_count, self._archive)
            wanted = RowFilter("occupancy", values=(("level", ("room", "building", "site")),))
            for part in live.between(minute, minute + 1) if minute else ():
                shown = suppression.occupancy(part, wanted.passing)
                columns = [name for name in PlaceStatus.__annotations__ if name != "ts"]
                rows += [row | {"ts": minute} for row in shown.select(columns).to_pylist()]
            rooms = summarise_rooms([row for row in rows if row["level"] == "room"])
            larger = [row for row in rows if row["level"] != "room"]
            self._crowds = (minute, larger, rooms if rows else None)
        return self._crowds[1:]


def summarise_rooms(rooms: list[PlaceStatus]) -> RoomsStatus:
    """Give it rows whose small counts are withheld, since being listed tells something too."""

    def is_over(room: PlaceStatus) -> bool:
        return bool(room["capacity"] and (room["people"] or 0) > room["capacity"])

    by_size = sorted(rooms, key=lambda room: (-(room["capacity"] or 0), room["place"]))
    notable = [room for room in by_size[LARGEST_ROOMS:] if room["unusual"] or is_over(room)]
    marks = Counter(room["unusual"] for room in rooms)
    return RoomsStatus(
        count=len(rooms),
        over_capacity=sum(map(is_over, rooms)),
        high=marks["high"],
        low=marks["low"],
        listed=[
            (r["place"], r["people"], r["usual_people"], r["capacity"], r["unusual"])
            for r in [*by_size[:LARGEST_ROOMS], *notable][:MOST_ROOMS]
        ],
    )


class _Step(NamedTuple):
    at: float
    events: int
    faults: Counter[str]


class Rejections:
    """Tells when most of what a feed sends is rejected, from the first counts that it is shown."""

    def __init__(self) -> None:
        self._events: Counter[str] | None = None
        self._faults: dict[str, Counter[str]] = {}
        self._steps = defaultdict[str, deque[_Step]](deque)

    def review(
        self, now_s: float, feeds: Iterable[FeedStatus], rejects: Iterable[tuple[str, str, int]]
    ) -> str | None:
        """Take the counts as they stand at a monotonic time. Returns what is wrong, or None."""
        events, faults = Counter[str](), defaultdict[str, Counter[str]](Counter)
        for totals in feeds:
            events[totals["feed"]] += totals["events"]
        for feed, reason, count in rejects:
            if not re.fullmatch(EXPECTED, reason):
                faults[feed][reason] = count
        if self._events is not None:
            for feed in {*events, *faults}:
                more = faults[feed] - self._faults.get(feed, Counter())
                if (accepted := events[feed] - self._events[feed]) or more:
                    self._steps[feed].appendleft(_Step(now_s, accepted, more))
        self._events, self._faults = events, faults
        return "; ".join(filter(None, (self._judge(f, now_s) for f in sorted(self._steps)))) or None

    def _judge(self, feed: str, now_s: float) -> str | None:
        steps, events, faults, lately = self._steps[feed], 0, Counter[str](), False
        while steps and now_s - steps[-1].at > _LONGEST_S:
            steps.pop()
        for step in steps:
            if now_s - step.at > _RECENT_S and events + faults.total() >= _ENOUGH:
                break
            events += step.events
            faults.update(step.faults)
            lately |= bool(step.faults) and now_s - step.at < _OVER_AFTER_S
        rejected = faults.total()
        if not lately or rejected <= events or events + rejected < _ENOUGH:
            return None
        [(reason, _)] = faults.most_common(1)
        return (
            f"{rejected:,} of the last {events + rejected:,} from {feed} were rejected ({reason})"
        )


def drop_alert(progress: Progress, dropped: int) -> Alert | None:
    """Compare the broker's counter with the one last seen, even before a restart of ours."""
    before = progress.counter(_BROKER_DROPS)
    if dropped != before:
        progress.set_counter(_BROKER_DROPS, dropped)
    if before is None or not dropped or dropped == before:
        return None
    lost = dropped - before if dropped > before else dropped  # A restart resets its counter.
    reason = (
        f"the broker dropped {lost:,} messages, for this service or another of its clients;"
        " raise its max_queued_messages"
    )
    now = now_ms()
    return Alert(now, "broker_drops", "broker", CRITICAL, reason, SITE, end=now)


class GapAlerts:
    """Raises and ends alerts about events that never reach the journal, which no detector sees.

    They go by the wall clock, since event time stands still while nothing arrives.
    The site's files must be open.
    """

    def __init__(self, site: Site, mqtt: MqttListener | None) -> None:
        self._site, self._mqtt = site, mqtt
        self._started = self._subscribed_at = time.monotonic()
        feeds = configured_feeds(site.settings)
        self._advice = {c.name: advice for c in feeds if (advice := _advice(c))}
        # A site with other feeds need not use its own topic.
        if mqtt and not self._advice:
            self._advice[NATIVE] = _about_topics((f"mobstream/{site.name}/in/#",))
        self._on_topics = {c.name for c in feeds if c.topics} | ({NATIVE} if mqtt else set())
        events, self._before = self._events(), dict[str, int]()
        for feed in self._advice:
            # A backfill does not show that the feed's way in works.
            if (before := site.progress.counter(name := _EVENTS_BEFORE.format(feed))) is None:
                site.progress.set_counter(name, before := events[feed])
            self._before[feed] = before

    def session_lost(self, cause: str) -> None:
        """Store the alert. `cause` completes "the broker ..."."""
        self._subscribed_at = time.monotonic()
        if not any(alert.kind == SESSION_LOST for alert in self._open()):
            reason = f"the broker {cause}, so events that were sent meanwhile may be missing"
            self._store([Alert(now_ms(), SESSION_LOST, "broker", CRITICAL, reason, SITE)])

    def review(self) -> None:
        """Raise what has become true, and end what no longer is. Call it each second."""
        lasting, now, events = self._open(), time.monotonic(), self._events()
        if self._mqtt and not self._mqtt.subscribed.is_set():
            self._subscribed_at = now
        unheard = {feed for feed, before in self._before.items() if events[feed] == before}
        changes = [
            alert._replace(end=max(now_ms(), alert.ts + 1))
            for alert in lasting
            if (alert.kind == FEED_UNHEARD and alert.subject not in unheard)
            or (alert.kind == SESSION_LOST and now - self._subscribed_at > _SESSION_HOLDS_S)
        ]
        limit_s = _UNHEARD_AFTER * self._site.settings.stuck_after_ms / 1000
        for feed in sorted(unheard - {a.subject for a in lasting if a.kind == FEED_UNHEARD}):
            since = self._subscribed_at if feed in self._on_topics else self._started
            if now - since > limit_s:
                reason = (
                    f"the feed {feed} has given no event in the {duration_text(limit_s)} since the"
                    f" service began to listen for it; check {self._advice[feed]}"
                )
                changes.append(Alert(now_ms(), FEED_UNHEARD, feed, WARNING, reason, SITE))
        if changes:
            self._store(changes)

    def _open(self) -> list[Alert]:
        found = self._site.archive.of(AlertStore).open()
        return [alert for alert, *_ in found if alert.kind in (SESSION_LOST, FEED_UNHEARD)]

    def broker_dropped(self, dropped: int) -> None:
        """Take note of the broker's counter of dropped messages."""
        if alert := drop_alert(self._site.progress, dropped):
            log.error("%s", alert.reason)
            self._store([alert])

    def _events(self) -> Counter[str]:
        events = Counter[str]()
        for totals in self._site.journal.feeds():
            events[totals.feed] += totals.events
        return events

    def _store(self, alerts: list[Alert]) -> None:
        self._site.archive.of(AlertStore).add(alerts)
        for alert in alerts:
            if alert.end is None:
                log.warning("%s", alert.reason)


def _advice(feed: FeedConfig) -> str:
    """What to check if the feed is never heard. Empty if it has no way in."""
    ways = {
        _about_topics(feed.topics): feed.topics,
        "that its files exist and can be read": feed.follow,
        "that its syslog reaches this host": feed.syslog,
        "its webhook's address and secret": feed.secret,
        "what writes to standard input": feed.stdin,
    }
    return ", and ".join(advice for advice, used in ways.items() if used)


def _about_topics(topics: tuple[str, ...]) -> str:
    return f"that it is published on {', '.join(topics)} and that the broker's ACL allows that"


class Monitor:
    """Checks that each part of a running site is moving, and keeps the site's status file."""

    def __init__(self, site: Site, intake: LiveIntake) -> None:
        self._site, self._intake = site, intake
        self._stuck_after_s = site.settings.stuck_after_ms / 1000
        self._started = now_ms()
        self._counts = deque[tuple[float, dict[tuple[str, str], int]]]([], _SAMPLES_IN_A_RATE)
        self._worker_ticks, self._worker_moved_at = 0, time.monotonic()
        self._rejections = Rejections()
        self._rejecting: str | None = None
        self._clock: str | None = None
        self._delivering_at: dict[str, float] = {}
        self.url = ""

    @contextlib.contextmanager
    def running(self, site: Site) -> Iterator[None]:
        """Keep the status file and the alerts about gaps fresh. This goes in `Site.alongside`."""
        self._collector = StatusCollector(site.archive, site.settings)
        done, gaps = threading.Event(), GapAlerts(site, self._intake.mqtt)
        if self._intake.mqtt:
            self._intake.mqtt.on_session_lost = gaps.session_lost
            self._intake.mqtt.on_drop_counter = gaps.broker_dropped

        def repeat(work: Callable[[], None]) -> None:
            while not done.wait(_REFRESH_S):
                with contextlib.suppress(OSError, sqlite3.Error):
                    work()

        with contextlib.closing(StatusFile(site.data.path)) as self._file:
            self._refresh()
            # Storing an alert may wait for the disk, which the status file must not.
            threads = [
                threading.Thread(target=repeat, args=[work], daemon=True)
                for work in (self._refresh, gaps.review)
            ]
            for thread in threads:
                thread.start()
            try:
                yield
            finally:
                done.set()
                for thread in threads:
                    thread.join()
                self._refresh()

    def checks(self) -> dict[str, str | None]:
        """What is wrong with each part, or None. It opens no file of the site's."""
        site, mqtt = self._site, self._intake.mqtt
        draining = site.supervisor.stopping.is_set() or site.scheduler.all_queued
        found: dict[str, str | None] = {}
        if mqtt:
            connected = draining or mqtt.subscribed.is_set()
            found["broker"] = None if connected else "there is no connection to the broker"
        for part, moved_at in (("intake", self._intake.ticked_at), ("dataflow", site.polled_at)):
            found[part] = None if draining else self._stuck(part, moved_at)
        # A broker that is away fails one check, and not two.
        troubles = [
            t for name, t in self._troubles().items() if name != MQTT or not found.get("broker")
        ]
        delivery = "; ".join(filter(None, troubles)) or None
        found |= {"worker": self._worker(), "clock": self._clock}
        return found | {"delivery": delivery, "rejects": self._rejecting}

    def status(self) -> Status:
        status = self._collector.take()
        if self._counts:
            then, before = self._counts[0]
            for feed in status["feeds"]:
                more = feed["events"] - before.get((feed["feed"], feed["kind"]), 0)
                feed["per_s"] = round(more / max(time.monotonic() - then, _REFRESH_S), 1)
        sql = "SELECT arrived FROM records WHERE seq > ? ORDER BY seq LIMIT 1"
        unread = self._site.journal.db.value(sql, (self._site.read_upto,))
        waiting = self._site.archive.of(AlertStore).waiting()
        # An ordinary stop looks like a small jump forward, and is no fault.
        clock = ClockRecord.read(self._site.journal, now_ms())
        ordinary = 0 <= clock.jump_ms <= self._site.settings.events_kept_ms
        self._clock = None if ordinary else clock.doubt()
        status["service"] = ServiceStatus(
            url=self.url,
            started=self._started,
            stuck_after_s=self._stuck_after_s,
            checks=self.checks(),
            outlets=[
                OutletStatus(outlet=name, trouble=trouble, alerts_waiting=waiting.get(name, 0))
                for name, trouble in self._troubles().items()
            ],
            lag_s=max(now_ms() - unread, 0) / 1000 if unread and self._site.read_upto else 0,
        )
        return status

    def _refresh(self) -> None:
        # Trouble with the disk is for the parts that need it to report.
        with contextlib.suppress(OSError, sqlite3.Error):
            status = self.status()
            counts = {(feed["feed"], feed["kind"]): feed["events"] for feed in status["feeds"]}
            self._counts.append((time.monotonic(), counts))
            self._rejecting = self._rejections.review(
                time.monotonic(), status["feeds"], status["rejects"]
            )
            self._file.write(status)

    def _troubles(self) -> dict[str, str | None]:
        """What is wrong with each outlet, or None."""
        now, troubles = time.monotonic(), {}
        for outlet in self._site.outlets:
            if not (trouble := outlet.trouble):
                self._delivering_at[outlet.name] = now
            lasting = now - self._delivering_at.setdefault(outlet.name, now) > _HICCUP_S
            troubles[outlet.name] = trouble if lasting else None
        return troubles

    def _stuck(self, part: str, moved_at: float) -> str | None:
        still_s = time.monotonic() - moved_at
        stuck = still_s > self._stuck_after_s
        return f"the {part} has been stuck for {duration_text(still_s)}" if stuck else None

    def _worker(self) -> str | None:
        scheduler, now = self._site.scheduler, time.monotonic()
        busy_since, activity = scheduler.worker.busy_since, scheduler.worker.activity()
        suspended, ticks = activity or (False, 0)
        if not activity or ticks != self._worker_ticks or not (busy_since or suspended):
            self._worker_ticks, self._worker_moved_at = ticks, now
        if scheduler.trouble:
            return f"the worker {scheduler.trouble}"
        if busy_since and now - busy_since > _LONGEST_JOB * self._stuck_after_s:
            return f"the worker has been at one job for {duration_text(now - busy_since)}"
        return self._stuck("worker", self._worker_moved_at)
