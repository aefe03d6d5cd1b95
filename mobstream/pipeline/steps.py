"""The keyed steps. They may run on any worker, so they never open a site's files."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, NamedTuple

from bytewax.operators import StatefulBatchLogic

from mobstream.journal.records import Record
from mobstream.pipeline.interruptions import reported
from mobstream.pipeline.live_output import LiveOutput
from mobstream.pipeline.watermark import Close, Late, Watermark
from mobstream.positioning.live import LivePositioning
from mobstream.positioning.queue import PositionBatch

BEGINNING = Record(seq=0, kind="beginning", arrived=0, clock=None, body=b"")
"""Says that the journal is read from its start, whatever the snapshots hold. It is never stored."""
END = Record(seq=0, kind="end", arrived=0, clock=None, body=b"")
"""Follows the last record of a run. It is never stored."""


class Drained(NamedTuple):
    """Every close that this run will ask for has been asked for."""


class WatermarkStep(StatefulBatchLogic[Record, Close | Late | Drained, dict[str, Any]]):
    def __init__(self, snapshot: dict[str, Any] | None) -> None:
        self._watermark = Watermark(**snapshot or {})

    @reported
    def on_batch(self, values: list[Record]) -> tuple[Iterable[Close | Late | Drained], bool]:
        found: list[Close | Late | Drained] = []
        for record in values:
            if record.kind == BEGINNING.kind:
                self._watermark = Watermark()
            found += [Drained()] if record.kind == END.kind else self._watermark.apply(record)
        return found, self.RETAIN

    def snapshot(self) -> dict[str, Any]:
        return asdict(self._watermark)


class PositionStep(StatefulBatchLogic[tuple[int, Record], PositionBatch, None]):
    """Snapshots nothing: on resuming, the source hands it the set-up and its stored memory."""

    def __init__(self, _snapshot: None) -> None:
        self._positioning = LivePositioning()

    @reported
    def on_batch(self, values: list[tuple[int, Record]]) -> tuple[Iterable[PositionBatch], bool]:
        found = (self._positioning.apply(record, part) for part, record in values)
        return list(filter(None, found)), self.RETAIN

    def snapshot(self) -> None:
        return None


class LiveStep(StatefulBatchLogic[Record, LiveOutput, None]):
    """Snapshots nothing: its source starts from the state that it last stored."""

    def __init__(self, _snapshot: None) -> None:
        from mobstream.pipeline.live import LiveAnalytics

        self._analytics = LiveAnalytics()

    @reported
    def on_batch(self, values: list[Record]) -> tuple[Iterable[LiveOutput], bool]:
        return self._analytics.apply(values), self.RETAIN

    def snapshot(self) -> None:
        return None
