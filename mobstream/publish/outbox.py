"""Committed results as messages. Each is sent at least once, and repeats keep their id."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from mobstream.alerts.store import AlertStore, StoredAlert, alerts_table
from mobstream.broker import Message, Refused
from mobstream.embedding.store import ProvisionalStore
from mobstream.journal.config import MQTT
from mobstream.model.calendar import Calendar
from mobstream.model.events import HOUR_MS
from mobstream.model.tables import table_specs
from mobstream.occupancy.store import LiveOccupancy
from mobstream.occupancy.suppression import Suppression
from mobstream.positioning.queue import PositionQueue, Positions, UnsentPositions
from mobstream.positioning.store import positions_table
from mobstream.publish import Refusals
from mobstream.publish.routes import packed_head, packed_parts, with_own_topic
from mobstream.results.archive import Archive
from mobstream.results.progress import Job
from mobstream.results.store import StoredWindow
from mobstream.results.tables import table_of_rows
from mobstream.results.text import json_objects
from mobstream.routing.packed import PACKED_ROUTES
from mobstream.routing.store import Edition, RouteStore, by_device
from mobstream.settings.declarations import Settings

log = logging.getLogger(__name__)

SCHEMA_VERSION = 1
_Key: TypeAlias = tuple[int, int]
Send: TypeAlias = Callable[[Iterable[Message]], bool]
"""As `Publisher.send`: False if it was interrupted, and `Refused` for what was not taken."""
ROWS_A_MESSAGE = 500  # About 100 kB. Some hosted brokers take no more than 128.
_LOOK_AHEAD = 2000  # Queued batches searched for the latest position of a scan. Set by hand.
_OCCUPANCY_SENT = "occupancy sent up to"


class Envelopes:
    """Makes rows a message: a topic, and JSON with a schema version and an id that repeats keep."""

    def __init__(self, instance: str, settings: Settings) -> None:
        self._instance, self._site = instance, settings.site
        self._calendar = Calendar(settings.zone, settings.window_ms)

    def of(self, about: str, name: str, key: str, table: pa.Table, **extra: int) -> Message:
        """`about` is site or device, `name` is the table's, and `key` completes the id."""
        rows = json_objects(table, self._calendar, ",")[:-1].to_pybytes()
        return self._around(rows, about, name, key, extra)

    def packed_routes(self, edition: Edition) -> Iterator[Message]:
        """The whole routes, in parts."""
        head, key = packed_head(edition, self._instance, self._calendar), edition.version
        parts = list(packed_parts(edition.routes))
        for part, rows in enumerate(parts, 1):
            numbers = {"part": part, "parts": len(parts)}
            yield self._around(rows, "device", PACKED_ROUTES, f"{key}/{part}", head | numbers)

    def _around(
        self, rows: bytes, about: str, name: str, key: str, extra: Mapping[str, object]
    ) -> Message:
        head = {"schema": SCHEMA_VERSION, "id": f"{self._instance}/{name}/{key}"}
        head |= {"site": self._site, "table": name, **extra}
        opening = json.dumps(head, separators=(",", ":"))[:-1].encode()
        return f"mobstream/{self._site}/out/{about}/{name}", b'%b,"rows":[%b]}' % (opening, rows)

    def alert(self, stored: StoredAlert) -> Message:
        """A condition's end is a message of its own, and so is each reopening or rise."""
        alert = stored.alert
        key = f"{alert.id}/{stored.announcements}" if stored.announcements > 1 else alert.id
        key += "" if alert.end in (None, alert.ts) else "/ended"
        return self.of(alert.about, "alerts", key, alerts_table([stored], self._calendar))


class Outbox:
    """Chooses what to publish next over MQTT, and marks it as sent once the broker has it."""

    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive, self._settings = archive, settings
        self._envelopes = Envelopes(archive.data.instance, settings)
        self._audiences = {"site", "device"} if settings.device_topics else {"site"}
        self._suppression = Suppression(settings.min_count, archive)
        self._queue, self._alerts = archive.of(PositionQueue), archive.of(AlertStore)
        self._live = archive.of(LiveOccupancy)
        self._refused_alerts, self._refused_jobs = Refusals[str](), Refusals[Job](a_round=1)
        self._refused_minute = Refusals[int]()
        self._topics_left: dict[Job, set[str]] = {}
        self._positions_refused = self._said_packed = False

    def send_some(self, send: Send) -> bool:
        """Send the next positions, alerts, occupancy and window. False if none were sent.

        What the broker refuses stays queued and is tried again later, while the rest goes on.
        """
        progress = self._archive.progress
        if (batches := self._queue.unsent()) and not self._send_positions(send, batches):
            return False
        # Read first, so that a window's alerts are sure to go out before it.
        job = progress.closes.next_to_send(without=self._refused_jobs)
        if alerts := self._alerts.unsent(MQTT, self._refused_alerts):
            return self._send_alerts(send, alerts)
        minute = self._live.newest() or 0
        fresh = minute > (progress.counter(_OCCUPANCY_SENT) or 0) and not self._refused_minute
        done = (
            (not (fresh or list(self._refused_minute.due())) or self._send_minute(send, minute))
            and (not job or self._send_job(send, job))
            and all(self._send_job(send, again) for again in self._refused_jobs.due())
            and all(
                self._send_alerts(send, self._alerts.queued(MQTT, again))
                for again in self._refused_alerts.due()
            )
        )
        return done and bool(batches or fresh or job)

    def held_back(self) -> bool:
        """Whether refusals keep results waiting. An alert does not count once a later one is in."""
        return bool(
            self._refused_jobs
            or self._refused_minute
            or (self._positions_refused and self._queue.next_due_ms() is not None)
            or (self._refused_alerts and self._alerts.stalled(MQTT))
        )

    def _send_positions(self, send: Send, batches: list[UnsentPositions]) -> bool:
        messages = self._positions(batches) if "device" in self._audiences else ()
        if (refused := _refused(send, messages)) is None:
            return False
        # An id is the instance, the table, and then the five levels of a batch's key.
        keys = {"/".join(json.loads(body)["id"].split("/")[2:7]) for _, body in refused}
        self._queue.mark_sent([b for b in batches if b.key not in keys])
        if refused:
            self._queue.postpone([b for b in batches if b.key in keys])
        self._positions_refused = bool(refused)
        return True

    def _send_alerts(self, send: Send, alerts: list[StoredAlert]) -> bool:
        allowed = [stored for stored in alerts if stored.alert.about in self._audiences]
        if (refused := _refused(send, map(self._envelopes.alert, allowed))) is None:
            return False
        ids = {json.loads(body)["rows"][0]["id"] for _, body in refused}
        for alert_id in ids:
            self._refused_alerts.add(alert_id)
        done = [alert for alert, *_ in alerts if alert.id not in ids]
        self._alerts.mark_sent(MQTT, done, taken=len(ids) < len(allowed))
        return True

    def _send_minute(self, send: Send, minute: int) -> bool:
        if (refused := _refused(send, self._occupancy(minute))) is None:
            return False
        if refused:
            self._refused_minute.add(minute)
        else:
            self._archive.progress.set_counter(_OCCUPANCY_SENT, minute)
        return True

    def _send_job(self, send: Send, job: Job) -> bool:
        messages = self._provisional(job) if job.provisional else self._window(job)
        if left := self._topics_left.pop(job, None):
            messages = (message for message in messages if message[0] in left)
        if (refused := _refused(send, messages)) is None:
            return False
        if refused:
            self._topics_left[job] = {topic for topic, _ in refused}
            self._refused_jobs.add(job)
        else:
            self._archive.progress.closes.mark_sent(job)
        return True

    def _occupancy(self, minute: int) -> Iterator[Message]:
        """Only the newest minute goes out, so a backlog is not published minute by minute."""
        live = self._live
        for name, parts in {
            "occupancy": live.between(minute, minute + 1),
            "flows": live.flows_between(minute + 1 - HOUR_MS, minute + 1),
        }.items():
            shown = (self._suppression.table(name, part) for part in parts)
            yield from self._in_parts("site", name, str(minute), shown)

    def _positions(self, batches: list[UnsentPositions]) -> Iterator[Message]:
        latest: dict[_Key, Positions] = {}
        given: set[_Key] = set()
        if any(batch.pending for batch in batches):
            for batch in self._queue.unsent(due=False, limit=_LOOK_AHEAD):
                latest.update(zip(_keys(batch.rows), batch.rows, strict=True))
        for batch in batches:
            for number, first in enumerate(range(0, len(batch.rows), ROWS_A_MESSAGE), 1):
                rows = batch.rows[first : first + ROWS_A_MESSAGE]
                if len(rows := self._final(rows, latest, given) if batch.pending else rows):
                    table = positions_table(rows, self._archive.journal)
                    yield self._envelopes.of("device", "positions", f"{batch.key}/{number}", table)

    def _final(self, rows: Positions, latest: dict[_Key, Positions], given: set[_Key]) -> Positions:
        """A scan that grew report by report is sent once, as it stands when its time is up."""
        was_sent = self._queue.was_sent
        unsent = {key: latest.get(key, row) for key, row in zip(_keys(rows), rows, strict=True)}
        unsent = {key: row for key, row in unsent.items() if key not in given and not was_sent(key)}
        given.update(unsent)
        return np.array(list(unsent.values()), rows.dtype)

    def _provisional(self, job: Job) -> Iterator[Message]:
        parts = self._archive.of(ProvisionalStore).between(job.end, job.end + 1)
        yield from self._in_parts("device", "nodes_provisional", f"{job.end}/{job.seq}", parts)
        refreshed = self._archive.of(RouteStore).refreshed()
        if refreshed and refreshed.as_of == job.end and "device" in self._audiences:
            yield from self._envelopes.packed_routes(refreshed)

    def _in_parts(
        self, about: str, name: str, key: str, parts: Iterable[pa.Table], **extra: int
    ) -> Iterator[Message]:
        tables = list(_split(parts)) if about in self._audiences else []
        for part, table in enumerate(tables, 1):
            yield self._envelopes.of(
                about, name, f"{key}/{part}", table, **extra, part=part, parts=len(tables)
            )

    def _window(self, job: Job) -> Iterator[Message]:
        if not (window := self._archive.store.at(job.start)):
            return
        manifest = window.manifest
        key, revision = f"{window.folder.name}/{manifest['digest'][:8]}", manifest["revision"]
        for spec in table_specs().values():
            if spec.published == "with its window":
                parts = window.parts(spec.name)
                if spec.audience == "site":
                    parts = (self._suppression.table(spec.name, part) for part in parts)
                yield from self._in_parts(spec.audience, spec.name, key, parts, revision=revision)
        if "device" in self._audiences:
            yield from self._for_single_devices(key, window)
        table = self._suppression.table("windows", table_of_rows("windows", [manifest]))
        yield self._envelopes.of("site", "windows", key, table, revision=revision)

    def _for_single_devices(self, key: str, window: StoredWindow) -> Iterator[Message]:
        """The packed routes, and each table that gives a device's rows a topic of their own."""
        only: dict[str, set[str] | None] = {}
        if edition := Edition.of(window):
            yield from self._envelopes.packed_routes(edition)
            routes = edition.routes
            only["routes"] = with_own_topic(routes, self._archive, self._settings)
            if only["routes"] is not None and not self._said_packed:
                self._said_packed = True
                log.info(
                    "with %s routes a window, only listed members and gateways get a topic of their"
                    " own; packed_routes has them all, and routing.topics=all gives each one",
                    f"{routes.utility.size:,}",
                )
        for name, spec in table_specs().items():
            if spec.published == "by device" and only.get(name) != set():
                for level, rows in by_device(window.parts(name), only.get(name)):
                    for topic, body in self._in_parts(
                        "device", name, f"{key}/{level}", [rows], revision=window.revision
                    ):
                        yield f"{topic}/{level}", body


def _refused(send: Send, messages: Iterable[Message]) -> list[Message] | None:
    """Send them, and return those that the broker would not take. None if it was interrupted."""
    try:
        return [] if send(messages) else None
    except Refused as refusal:
        return refusal.messages


def _keys(rows: Positions) -> list[_Key]:
    return list(zip(rows["ts"].tolist(), rows["device"].tolist(), strict=True))


def _split(parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for table in parts:
        for first in range(0, len(table), ROWS_A_MESSAGE):
            yield table.slice(first, ROWS_A_MESSAGE)
