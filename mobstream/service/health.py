"""Watching a running site: whether each part is moving, and how fast events come."""

import contextlib
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator

from mobstream.intake.listening import Listening
from mobstream.journal import now_ms
from mobstream.service.readings import Readings
from mobstream.service.site import Site
from mobstream.vitals import Service, StatusFile, Vitals, span

_BEAT_S = 1
_BEATS_IN_A_RATE = 30
_LONGEST_JOB = 120
"""In multiples of `http.stuck_after`, for a worker that computes and never finishes."""


class Monitor:
    def __init__(self, site: Site, listening: Listening) -> None:
        self._site, self._listening = site, listening
        self._patience_s = site.settings.stuck_after_ms / 1000
        self._started = now_ms()
        self._counts = deque[tuple[float, dict[tuple[str, str], int]]]([], _BEATS_IN_A_RATE)
        self._worker_ticks, self._worker_moved_at = 0, time.monotonic()
        self.url = ""

    @contextlib.contextmanager
    def watching(self, site: Site) -> Iterator[None]:
        """Keep the status file fresh. This goes in `Site.alongside`."""
        self._readings = Readings(site.data, site.settings, site.journal, site.progress)
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_BEAT_S):
                self._beat()

        with contextlib.closing(StatusFile(site.data.path)) as self._file:
            self._beat()
            (thread := threading.Thread(target=watch, daemon=True)).start()
            try:
                yield
            finally:
                done.set()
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
        return found | {"worker": self._worker()}

    def vitals(self) -> Vitals:
        vitals = self._readings.take()
        if self._counts:
            then, before = self._counts[0]
            for feed in vitals["feeds"]:
                more = feed["events"] - before.get((feed["feed"], feed["kind"]), 0)
                feed["per_s"] = round(more / max(time.monotonic() - then, _BEAT_S), 1)
        sql = "SELECT arrived FROM records WHERE seq > ? ORDER BY seq LIMIT 1"
        unread = self._site.journal.db.value(sql, (self._site.read_upto,))
        vitals["service"] = Service(
            url=self.url,
            started=self._started,
            stuck_after_s=self._patience_s,
            checks=self.checks(),
            lag_s=max(now_ms() - unread, 0) / 1000 if unread and self._site.read_upto else 0,
        )
        return vitals

    def _beat(self) -> None:
        # Trouble with the disk is for the parts that need it to report.
        with contextlib.suppress(OSError, sqlite3.Error):
            vitals = self.vitals()
            counts = {(feed["feed"], feed["kind"]): feed["events"] for feed in vitals["feeds"]}
            self._counts.append((time.monotonic(), counts))
            self._file.write(vitals)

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
