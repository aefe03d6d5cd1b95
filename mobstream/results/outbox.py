"""Publishing committed results. Each reaches the broker at least once; repeats keep their id."""

import json
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from mobstream.broker import Publisher
from mobstream.datadir import DataDir
from mobstream.events import Array
from mobstream.journal import Journal
from mobstream.results.positions import positions_table
from mobstream.results.progress import Progress
from mobstream.results.store import Store, StoredWindow
from mobstream.results.text import json_objects
from mobstream.windows import Calendar

SCHEMA_VERSION = 1
ROWS_A_MESSAGE = 1000
WINDOW_TOPICS = {"nodes": "device", "windows": "site"}
"""The tables of a window that are published, in order, and whom each is about."""
_REMEMBERED_POSITIONS = 100_000


class Outbox:
    def __init__(
        self, data: DataDir, site: str, calendar: Calendar, journal: Journal, progress: Progress
    ) -> None:
        self._site, self._calendar, self._instance = site, calendar, data.instance
        self._store, self._journal, self._progress = Store(data.windows), journal, progress
        self._recent: tuple[set[bytes], set[bytes]] = (set(), set())

    def send_some(self, publisher: Publisher, give_up: Callable[[], bool]) -> bool:
        """Send the next positions and the next window. False if none were sent."""
        if batches := self._progress.unsent_positions():
            messages = (message for batch in batches for message in self._positions(*batch))
            if not publisher.send(messages, give_up):
                return False
            self._progress.mark_positions_sent(seq for seq, _ in batches)
        if job := self._progress.next_to_send():
            window = self._store.at(job.start)
            if window and not publisher.send(self._window(window), give_up):
                return False
            self._progress.mark_sent(job)
        return bool(batches or job)

    def _positions(self, seq: int, rows: Array) -> Iterator[tuple[str, bytes]]:
        for part, first in enumerate(range(0, len(rows), ROWS_A_MESSAGE), 1):
            if len(fresh := self._not_sent_lately(rows[first : first + ROWS_A_MESSAGE])):
                table = positions_table(fresh, self._journal)
                yield self._message("device", "positions", f"{seq}/{part}", table)

    def _not_sent_lately(self, rows: Array) -> Array:
        """An event that a sender repeats is a new journal record, and would get a new id."""
        if len(self._recent[0]) > _REMEMBERED_POSITIONS:
            self._recent = (set(), self._recent[0])
        newer, older = self._recent
        fresh = []
        for index, content in enumerate(rows.view(f"V{rows.itemsize}").tolist()):
            if content not in newer and content not in older:
                newer.add(content)
                fresh.append(index)
        return rows.take(np.array(fresh, np.int64))

    def _window(self, window: StoredWindow) -> Iterator[tuple[str, bytes]]:
        for name, about in WINDOW_TOPICS.items():
            parts = list(_split(window.parts(name)))
            for part, table in enumerate(parts, 1):
                key = f"{window.folder.name}/{part}"
                extra = {"revision": window.revision, "part": part, "parts": len(parts)}
                yield self._message(about, name, key, table, **extra)

    def _message(
        self, about: str, name: str, key: str, table: pa.Table, **extra: int
    ) -> tuple[str, bytes]:
        head = {"schema": SCHEMA_VERSION, "id": f"{self._instance}/{name}/{key}"}
        head |= {"site": self._site, "table": name, **extra}
        rows = json_objects(table, self._calendar, ",")[:-1].to_pybytes()
        payload = b'%b,"rows":[%b]}' % (json.dumps(head, separators=(",", ":"))[:-1].encode(), rows)
        return f"mobstream/{self._site}/out/{about}/{name}", payload


def _split(parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for table in parts:
        for first in range(0, len(table), ROWS_A_MESSAGE):
            yield table.slice(first, ROWS_A_MESSAGE)
