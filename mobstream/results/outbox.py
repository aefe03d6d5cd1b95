"""Publishing committed results. Each reaches the broker at least once; repeats keep their id."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from mobstream.config import Settings
from mobstream.events import Array
from mobstream.presence.counts import HOUR_MS
from mobstream.results.alerts import MQTT
from mobstream.results.archive import Archive
from mobstream.results.closes import Job
from mobstream.results.envelopes import Envelopes, Message
from mobstream.results.positions import positions_table
from mobstream.results.progress import Batch
from mobstream.results.routes import by_device
from mobstream.results.tables import SCHEMAS
from mobstream.results.withholding import Withholding

_Key: TypeAlias = tuple[int, int]

ROWS_A_MESSAGE = 500  # About 100 kB. Some hosted brokers take no more than 128.
WINDOW_TABLES = {"nodes": "device", "groups": "device", "signals": "site", "relays": "device"}
"""The tables of a window that go out before its `windows` row, and whom each is about."""
_LOOK_AHEAD = 2000
_OCCUPANCY_SENT = "occupancy sent up to"


class Outbox:
    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive, self._settings = archive, settings
        self._envelopes = Envelopes(archive.data.instance, settings)
        self._audiences = {"site", "device"} if settings.device_topics else {"site"}
        self._withholding = Withholding(settings.min_count, archive.journal, archive.occupancy)

    def send_some(self, send: Callable[[Iterable[Message]], bool]) -> bool:
        """Send the next positions, alerts, occupancy and window. False if none were sent."""
        progress = self._archive.progress
        if batches := progress.unsent_positions():
            if "device" in self._audiences and not send(self._positions(batches)):
                return False
            progress.mark_positions_sent(batches)
        # Read first, so that a window's alerts are sure to go out before it.
        job = progress.closes.next_to_send()
        if alerts := progress.alerts.unsent(MQTT):
            allowed = [stored for stored in alerts if stored.alert.about in self._audiences]
            if not send(map(self._envelopes.alert, allowed)):
                return False
            progress.alerts.mark_sent(MQTT, [stored.alert for stored in alerts])
            return True
        minute = self._archive.occupancy.newest() or 0
        if fresh := minute > (progress.counter(_OCCUPANCY_SENT) or 0):
            if not send(self._occupancy(minute)):
                return False
            progress.set_counter(_OCCUPANCY_SENT, minute)
        if job:
            if not send(self._provisional(job) if job.provisional else self._window(job)):
                return False
            progress.closes.mark_sent(job)
        return bool(batches or fresh or job)

    def _occupancy(self, minute: int) -> Iterator[Message]:
        """Only the newest minute goes out, so a backlog is not published minute by minute."""
        live = self._archive.occupancy
        for name, parts in {
            "occupancy": live.between(minute, minute + 1),
            "flows": live.flows_between(minute + 1 - HOUR_MS, minute + 1),
        }.items():
            shown = (self._withholding.table(name, part) for part in parts)
            yield from self._in_parts("site", name, str(minute), shown)

    def _positions(self, batches: list[Batch]) -> Iterator[Message]:
        latest: dict[_Key, Array] = {}
        given: set[_Key] = set()
        if any(batch.growing for batch in batches):
            for batch in self._archive.progress.unsent_positions(due=False, limit=_LOOK_AHEAD):
                latest.update(zip(_keys(batch.rows), batch.rows, strict=True))
        for batch in batches:
            for number, first in enumerate(range(0, len(batch.rows), ROWS_A_MESSAGE), 1):
                rows = batch.rows[first : first + ROWS_A_MESSAGE]
                if len(rows := self._final(rows, latest, given) if batch.growing else rows):
                    table = positions_table(rows, self._archive.journal)
                    yield self._envelopes.of("device", "positions", f"{batch.key}/{number}", table)

    def _final(self, rows: Array, latest: dict[_Key, Array], given: set[_Key]) -> Array:
        """A scan that grew report by report is sent once, as it stands when its time is up."""
        was_sent = self._archive.progress.was_sent
        unsent = {key: latest.get(key, row) for key, row in zip(_keys(rows), rows, strict=True)}
        unsent = {key: row for key, row in unsent.items() if key not in given and not was_sent(key)}
        given.update(unsent)
        return np.array(list(unsent.values()), rows.dtype)

    def _provisional(self, job: Job) -> Iterator[Message]:
        parts = self._archive.provisional.between(job.end, job.end + 1)
        return self._in_parts("device", "nodes_provisional", f"{job.end}/{job.seq}", parts)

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
        for name, about in WINDOW_TABLES.items():
            yield from self._in_parts(about, name, key, window.parts(name), revision=revision)
        if "device" in self._audiences:
            for level, rows in by_device(window.parts("routes")):
                for topic, body in self._in_parts(
                    "device", "routes", f"{key}/{level}", [rows], revision=revision
                ):
                    yield f"{topic}/{level}", body
        table = pa.Table.from_pylist([manifest], SCHEMAS["windows"])
        table = self._withholding.table("windows", table)
        yield self._envelopes.of("site", "windows", key, table, revision=revision)


def _keys(rows: Array) -> list[_Key]:
    return list(zip(rows["ts"].tolist(), rows["device"].tolist(), strict=True))


def _split(parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for table in parts:
        for first in range(0, len(table), ROWS_A_MESSAGE):
            yield table.slice(first, ROWS_A_MESSAGE)
