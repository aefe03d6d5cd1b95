"""Watching a running site: whether each part is moving, and how fast events come."""

import contextlib
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from mobstream.hostclock import ClockRecord
from mobstream.intake.listening import Listening
from mobstream.journal import now_ms
from mobstream.results.alerts import MQTT
from mobstream.service.gaps import GapAlerts
from mobstream.service.readings import Readings
from mobstream.service.rejections import Rejections
from mobstream.service.site import Site
from mobstream.vitals import Outlet, Service, StatusFile, Vitals, span

_BEAT_S = 1
_BEATS_IN_A_RATE = 30
_HICCUP_S = 3
"""A delivery may fail for this long, which is two more tries, before its check does."""
_LONGEST_JOB = 120
"""In multiples of `http.stuck_after`, for a worker that computes and never finishes."""


class Monitor:
    def __init__(self, site: Site, listening: Listening) -> None:
        self._site, self._listening = site, listening
        self._patience_s = site.settings.stuck_after_ms / 1000
        self._started = now_ms()
        self._counts = deque[tuple[float, dict[tuple[str, str], int]]]([], _BEATS_IN_A_RATE)
        self._worker_ticks, self._worker_moved_at = 0, time.monotonic()
        self._rejections = Rejections()
        self._rejecting: str | None = None
        self._clock: str | None = None
        self._delivering_at: dict[str, float] = {}
        self.url = ""

    @contextlib.contextmanager
    def watching(self, site: Site) -> Iterator[None]:
        """Keep the status file and the alerts about gaps fresh. This goes in `Site.alongside`."""
        self._readings = Readings(site.data, site.settings, site.journal, site.progress)
        done, gaps = threading.Event(), GapAlerts(site, self._listening.mqtt)
        if self._listening.mqtt:
            self._listening.mqtt.on_session_lost = gaps.session_lost

        def repeat(work: Callable[[], None]) -> None:
            while not done.wait(_BEAT_S):
                with contextlib.suppress(OSError, sqlite3.Error):
                    work()

        with contextlib.closing(StatusFile(site.data.path)) as self._file:
            self._beat()
            # Storing an alert may wait for the disk, which the status file must not.
            threads = [
                threading.Thread(target=repeat, args=[work], daemon=True)
                for work in (self._beat, gaps.review)
            ]
            for thread in threads:
                thread.start()
            try:
                yield
            finally:
                done.set()
                for thread in threads:
                    thread.join()
                self._beat()

    def checks(self) -> dict[str, str | None]:
        """What is wrong with each part, or None. It opens no file of the site's."""
        site, mqtt = self._site, self._listening.mqtt
        draining = site.control.stopping.is_set() or site.closer.all_queued
        found: dict[str, str | None] = {}
        if mqtt:
            connected = draining or mqtt.subscribed.is_set()
            found["broker"] = None if connected else "there is no connection to the broker"
        for part, moved_at in (("intake", self._listening.ticked_at), ("dataflow", site.polled_at)):
            found[part] = None if draining else self._stuck(part, moved_at)
        # A broker that is away fails one check, and not two.
        troubles = [
            t for name, t in self._troubles().items() if name != MQTT or not found.get("broker")
        ]
        delivery = "; ".join(filter(None, troubles)) or None
        found |= {"worker": self._worker(), "clock": self._clock}
        return found | {"delivery": delivery, "rejects": self._rejecting}

    def vitals(self) -> Vitals:
        vitals = self._readings.take()
        if self._counts:
            then, before = self._counts[0]
            for feed in vitals["feeds"]:
                more = feed["events"] - before.get((feed["feed"], feed["kind"]), 0)
                feed["per_s"] = round(more / max(time.monotonic() - then, _BEAT_S), 1)
        sql = "SELECT arrived FROM records WHERE seq > ? ORDER BY seq LIMIT 1"
        unread = self._site.journal.db.value(sql, (self._site.read_upto,))
        waiting = self._site.progress.alerts.waiting()
        # An ordinary stop looks like a small jump forward, and is no fault.
        clock = ClockRecord.read(self._site.journal, now_ms())
        ordinary = 0 <= clock.jump_ms <= self._site.settings.events_kept_ms
        self._clock = None if ordinary else clock.doubt()
        vitals["service"] = Service(
            url=self.url,
            started=self._started,
            stuck_after_s=self._patience_s,
            checks=self.checks(),
            outlets=[
                Outlet(outlet=name, trouble=trouble, alerts_waiting=waiting.get(name, 0))
                for name, trouble in self._troubles().items()
            ],
            lag_s=max(now_ms() - unread, 0) / 1000 if unread and self._site.read_upto else 0,
        )
        return vitals

    def _beat(self) -> None:
        # Trouble with the disk is for the parts that need it to report.
        with contextlib.suppress(OSError, sqlite3.Error):
            vitals = self.vitals()
            counts = {(feed["feed"], feed["kind"]): feed["events"] for feed in vitals["feeds"]}
            self._counts.append((time.monotonic(), counts))
            self._rejecting = self._rejections.review(
                time.monotonic(), vitals["feeds"], vitals["rejects"]
            )
            self._file.write(vitals)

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
        stuck = still_s > self._patience_s
        return f"the {part} has been stuck for {span(still_s)}" if stuck else None

    def _worker(self) -> str | None:
        closer, now = self._site.closer, time.monotonic()
        busy_since, activity = closer.worker.busy_since, closer.worker.activity()
        suspended, ticks = activity or (False, 0)
        if not activity or ticks != self._worker_ticks or not (busy_since or suspended):
            self._worker_ticks, self._worker_moved_at = ticks, now
        if closer.trouble:
            return f"the worker {closer.trouble}"
        if busy_since and now - busy_since > _LONGEST_JOB * self._patience_s:
            return f"the worker has been at one job for {span(now - busy_since)}"
        return self._stuck("worker", self._worker_moved_at)
