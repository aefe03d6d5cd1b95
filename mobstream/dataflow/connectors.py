"""Sources and sinks with one partition a site, so that only its owner process opens its files."""

import time
from abc import abstractmethod
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar

from bytewax.inputs import FixedPartitionedSource, StatefulSourcePartition
from bytewax.outputs import FixedPartitionedSink, StatefulSinkPartition

from mobstream.closing.conditions import in_force
from mobstream.dataflow.steps import END, Drained
from mobstream.journal import Record
from mobstream.presence.watermark import Close, Late
from mobstream.results.progress import Located
from mobstream.results.store import StoredWindow
from mobstream.service.site import Site

Item = TypeVar("Item")

_POLL_S = (0.002, 0.1)


class _Follower(StatefulSourcePartition[tuple[str, Item], int]):
    """Follows a table by an offset, which is its snapshot. It polls less often as it idles."""

    def __init__(self, site: Site, offset: int) -> None:
        self.site, self.offset = site, offset
        self._key = site.data.instance  # Unlike its name, this never changes.
        self._active_at = time.monotonic()
        self._awake: datetime | None = None

    @abstractmethod
    def read(self) -> list[Item]: ...

    def next_batch(self) -> list[tuple[str, Item]]:
        if items := self.read():
            self._active_at, self._awake = time.monotonic(), None
        else:
            idle_s = time.monotonic() - self._active_at
            wait_s = min(max(idle_s / 20, _POLL_S[0]), _POLL_S[1])
            self._awake = datetime.now(UTC) + timedelta(seconds=wait_s)
        return [(self._key, item) for item in items]

    def next_awake(self) -> datetime | None:
        return self._awake

    def snapshot(self) -> int:
        return self.offset


class _JournalFollower(_Follower[Record]):
    def __init__(self, site: Site, offset: int) -> None:
        super().__init__(site, offset)
        self._first = in_force(site.journal, offset)
        self._ended = False

    def read(self) -> list[Record]:
        if self._ended:
            raise StopIteration
        if self._first:
            records, self._first = self._first, []
            return records
        last_round = self.site.intake_ended.is_set()
        records = [] if self.site.aborted else self.site.journal.after(self.offset)
        if records:
            self.offset = records[-1].seq
        elif last_round:
            self._ended = True
            return [END]
        return records


class _WindowFollower(_Follower[StoredWindow]):
    def read(self) -> list[StoredWindow]:
        last_round = self.site.all_closed.is_set()
        jobs = self.site.progress.closed_after(self.offset)
        if jobs:
            self.offset = jobs[-1].id
        elif last_round:
            raise StopIteration
        return [window for job in jobs if (window := self.site.store.at(job.start))]


class _SiteSource(FixedPartitionedSource[tuple[str, Item], int]):
    follower: Callable[[Site, int], _Follower[Item]]

    def __init__(self, site: Site) -> None:
        self._site = site

    def list_parts(self) -> list[str]:
        return [self._site.data.instance]

    def build_part(self, step_id: str, for_part: str, resume_state: int | None) -> _Follower[Item]:
        return self.follower(self._site, resume_state or 0)


class JournalRecords(_SiteSource[Record]):
    follower = _JournalFollower


class ClosedWindows(_SiteSource[StoredWindow]):
    follower = _WindowFollower


class _SiteSink(FixedPartitionedSink[Item, None], StatefulSinkPartition[Item, None], Generic[Item]):
    """Writes are durable when they return and harmless when repeated, so there is no snapshot."""

    def __init__(self, site: Site) -> None:
        self.site = site

    def list_parts(self) -> list[str]:
        return [self.site.data.instance]

    def build_part(self, step_id: str, for_part: str, resume_state: Any) -> "_SiteSink[Item]":
        return self

    def snapshot(self) -> None:
        return None


class PositionStore(_SiteSink[Located]):
    def write_batch(self, values: list[Located]) -> None:
        self.site.store_positions(values)


class WindowCloser(_SiteSink[Close | Late | Drained]):
    def write_batch(self, values: list[Close | Late | Drained]) -> None:
        if closes := [value for value in values if isinstance(value, Close)]:
            self.site.queue_closes(closes)
        if late := sum(value.events for value in values if isinstance(value, Late)):
            self.site.count_late(late)
        if any(isinstance(value, Drained) for value in values):
            self.site.no_more_closes()
