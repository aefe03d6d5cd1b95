"""The keyed steps. They may run on any worker, so they never open a site's files."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
from bytewax.operators import StatefulBatchLogic

from mobstream.closing.conditions import KINDS as CONDITIONS
from mobstream.journal import Record
from mobstream.presence.watermark import Close, Late, Watermark
from mobstream.results.progress import SOURCES, Located
from mobstream.service.locator import Locator

_SHARDS_A_PROCESS = 8  # bytewax places keys by hash, which evens out only over several.

END = Record(seq=0, kind="end", arrived=0, clock=None, body=b"")
"""Follows the last record of a run. It is never stored."""


class Drained(NamedTuple):
    """Every close that this run will ask for has been asked for."""


class Windowing(StatefulBatchLogic[Record, Close | Late | Drained, dict[str, Any]]):
    def __init__(self, snapshot: dict[str, Any] | None) -> None:
        self._watermark = Watermark(**snapshot or {})

    def on_batch(self, values: list[Record]) -> tuple[Iterable[Close | Late | Drained], bool]:
        found: list[Close | Late | Drained] = []
        for record in values:
            found += [Drained()] if record.kind == END.kind else self._watermark.apply(record)
        return found, self.RETAIN

    def snapshot(self) -> dict[str, Any]:
        return asdict(self._watermark)


def by_device(processes: int, item: tuple[str, Record]) -> Iterator[tuple[str, tuple[int, Record]]]:
    """Spread a site's fixes and scans over shards, each of which also hears of every change."""
    site, record = item
    shards = _SHARDS_A_PROCESS * processes if processes > 1 else 1
    if record.kind in CONDITIONS or (record.kind in SOURCES and shards == 1):
        parts = dict.fromkeys(range(shards), record)
    elif record.kind in SOURCES:
        shard_of_row = (record.rows["device"] % shards).astype(np.uint16)
        rows = record.rows.take(shard_of_row.argsort(kind="stable"))
        cuts = np.bincount(shard_of_row).cumsum()
        pieces = enumerate(np.split(rows, cuts[:-1]))
        parts = {n: record._replace(body=piece.tobytes()) for n, piece in pieces if len(piece)}
    else:
        return
    for shard, part in parts.items():
        # The part's number differs with the count of shards, since its devices do.
        yield f"{site}/{shard}", (shards * (shards - 1) // 2 + shard, part)


def by_site(item: tuple[str, Located]) -> tuple[str, Located]:
    return item[0].partition("/")[0], item[1]


class Locating(StatefulBatchLogic[tuple[int, Record], Located, None]):
    """Snapshots nothing: the source repeats the settings and survey in force when it resumes."""

    def __init__(self, _snapshot: None) -> None:
        self._locator = Locator()

    def on_batch(self, values: list[tuple[int, Record]]) -> tuple[Iterable[Located], bool]:
        found = (self._locator.apply(record, part) for part, record in values)
        return list(filter(None, found)), self.RETAIN

    def snapshot(self) -> None:
        return None
