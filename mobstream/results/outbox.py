"""Publishing committed results. Each reaches the broker at least once; repeats keep their id."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from mobstream.config import Settings
from mobstream.events import Array
from mobstream.results.archive import Archive
from mobstream.results.export import alerts_table
from mobstream.results.positions import positions_table
from mobstream.results.progress import Batch, Job
from mobstream.results.tables import SCHEMAS
from mobstream.results.text import json_objects
from mobstream.windows import Calendar

Message: TypeAlias = tuple[str, bytes]

_Key: TypeAlias = tuple[int, int]

SCHEMA_VERSION = 1
ROWS_A_MESSAGE = 500  # About 100 kB. Some hosted brokers take no more than 128.
WINDOW_TABLES = {"nodes": "device", "groups": "device", "signals": "site"}
"""The tables of a window that go out before its `windows` row, and whom each is about."""
_LOOK_AHEAD = 2000


class Outbox:
    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive, self._settings, self._instance = archive, settings, archive.data.instance
        self._calendar = Calendar(settings.zone, settings.window_ms)
        self._audiences = {"site", "device"} if settings.device_topics else {"site"}

    def send_some(self, send: Callable[[Iterable[Message]], bool]) -> bool:
        """Send the next positions, alerts and window. False if none were sent."""
        progress = self._archive.progress
        if batches := progress.unsent_positions():
            if "device" in self._audiences and not send(self._positions(batches)):
                return False
            progress.mark_positions_sent(batches)
        for alert in (alerts := progress.alerts(unsent=True)):
            message = self._message(
                alert.about, "alerts", alert.id, alerts_table([alert], self._calendar)
            )
            if alert.about in self._audiences and not send([message]):
                return False
            progress.mark_alert_sent(alert)
        if job := progress.next_to_send():
            if not send(self._provisional(job) if job.provisional else self._window(job)):
                return False
            progress.mark_sent(job)
        return bool(batches or alerts or job)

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
                    yield self._message("device", "positions", f"{batch.key}/{number}", table)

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
            yield self._message(
                about, name, f"{key}/{part}", table, **extra, part=part, parts=len(tables)
            )

    def _window(self, job: Job) -> Iterator[Message]:
        if not (window := self._archive.store.at(job.start)):
            return
        manifest = window.manifest
        key, revision = f"{window.folder.name}/{manifest['digest'][:8]}", manifest["revision"]
        for name, about in WINDOW_TABLES.items():
            yield from self._in_parts(about, name, key, window.parts(name), revision=revision)
        row = _without_small_counts(manifest, self._settings.min_count)
        table = pa.Table.from_pylist([row], SCHEMAS["windows"])
        yield self._message("site", "windows", key, table, revision=revision)

    def _message(self, about: str, name: str, key: str, table: pa.Table, **extra: int) -> Message:
        site = self._settings.site
        head = {"schema": SCHEMA_VERSION, "id": f"{self._instance}/{name}/{key}"}
        head |= {"site": site, "table": name, **extra}
        rows = json_objects(table, self._calendar, ",")[:-1].to_pybytes()
        opening = json.dumps(head, separators=(",", ":"))[:-1].encode()
        return f"mobstream/{site}/out/{about}/{name}", b'%b,"rows":[%b]}' % (opening, rows)


def _without_small_counts(summary: dict[str, Any], min_count: int) -> dict[str, Any]:
    """A count of a few devices is about individuals, and so is what it can be worked out from."""
    hidden = [name for name in ("nodes", "capped", "refused") if 0 < summary[name] < min_count]
    if "nodes" in hidden:
        hidden += ["edges", "new_share"]
    return summary | dict.fromkeys(hidden)


def _keys(rows: Array) -> list[_Key]:
    return list(zip(rows["ts"].tolist(), rows["device"].tolist(), strict=True))


def _split(parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for table in parts:
        for first in range(0, len(table), ROWS_A_MESSAGE):
            yield table.slice(first, ROWS_A_MESSAGE)
