"""The steps of the dataflow: its keyed steps, its sources and its sinks.

A keyed step may run in any process, so it never opens a site's files. Sources and sinks have one
partition a site, which runs in the process that owns the site's files.
"""

import logging
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from bytewax.inputs import FixedPartitionedSource, StatefulSourcePartition
from bytewax.operators import StatefulBatchLogic
from bytewax.outputs import FixedPartitionedSink, StatefulSinkPartition

from mobstream.journal.config import in_force
from mobstream.journal.host_clock import ClockRecord
from mobstream.journal.records import Record
from mobstream.pipeline.interruptions import reported
from mobstream.pipeline.live_output import LiveOutput, checkpoint, resumption
from mobstream.pipeline.scheduler import retention_step_s
from mobstream.pipeline.site import Deployment, Site
from mobstream.pipeline.watermark import Close, Late, Watermark
from mobstream.positioning.live import LivePositioning
from mobstream.positioning.queue import PositionBatch, PositionQueue
from mobstream.processes import give_back_memory
from mobstream.results.progress import IN_STEP, LOCATED
from mobstream.results.store import StoredWindow

log = logging.getLogger(__name__)


BEGINNING = Record(seq=0, kind="beginning", arrived=0, clock=None, body=b"")
"""Says that the journal is read from its start, whatever the snapshots hold. It is never stored."""
END = Record(seq=0, kind="end", arrived=0, clock=None, body=b"")
"""Follows the last record of a run. It is never stored."""
Item = TypeVar("Item")
# These are set by hand.
_LONGEST_WAIT_S = 0.2  # Between the polls of an idle source.
_CLOCK_JUMP = timedelta(seconds=2)  # Well above the longest wait between two polls.
_LIVE_READ_EVERY_S = 0.1
_GIVE_BACK_EVERY_S = 2  # The memory that the live analytics have freed.
# The live state is stored after either of these, which bounds what a restart reads again.
_CHECKPOINT_EVERY_S = 1800
_CHECKPOINT_EVERY_BYTES = 1 << 30
_SNAPSHOTS_IN_DOUBT = 2  # The newest snapshots, which may not be on disk yet.


class Drained(NamedTuple):
    """Every close that this run will ask for has been asked for."""


class WatermarkStep(StatefulBatchLogic[Record, Close | Late | Drained, dict[str, Any]]):
    """Follows a site's event time, and says which windows are over and which events are late."""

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

        self._analytics, self._give_back_at = LiveAnalytics(), 0.0

    @reported
    def on_batch(self, values: list[Record]) -> tuple[Iterable[LiveOutput], bool]:
        found = self._analytics.apply(values)
        if any(output.state for output in found) or time.monotonic() > self._give_back_at:
            give_back_memory()
            self._give_back_at = time.monotonic() + _GIVE_BACK_EVERY_S
        return found, self.RETAIN

    def snapshot(self) -> None:
        return None


class _Follower(StatefulSourcePartition[tuple[str, Item], int]):
    """Follows a table by an offset, which is its snapshot. It polls less often as the site idles.

    At each snapshot bytewax waits for every source, so none may sleep long while another is busy.
    """

    least_wait_s = 0.01

    def __init__(self, deployment: Deployment, site: Site, offset: int) -> None:
        self.deployment, self.site, self.offset = deployment, site, offset
        self._awake: datetime | None = None
        self._polled = datetime.now(UTC)

    @abstractmethod
    def read(self) -> list[Item]: ...

    @reported
    def next_batch(self) -> list[tuple[str, Item]]:
        items = self.read()
        before, self._polled = self._polled, datetime.now(UTC)
        # bytewax sleeps for `next_awake` less the time that it read before this call. So if the
        # clock has jumped ahead since then, it would sleep for as long as the jump.
        if items or self._polled - before > _CLOCK_JUMP:
            self.site.active_at, self._awake = time.monotonic(), None
        else:
            wait_s = max((time.monotonic() - self.site.active_at) / 20, self.least_wait_s)
            self._awake = self._polled + timedelta(seconds=self.rest(wait_s))
        return [(self.site.name, item) for item in items]

    def rest(self, wait_s: float) -> float:
        """How long bytewax is to leave it alone."""
        return min(wait_s, _LONGEST_WAIT_S)

    def next_awake(self) -> datetime | None:
        return self._awake

    def snapshot(self) -> int:
        return self.offset


class _JournalFollower(_Follower[Record]):
    least_wait_s = 0.002

    def __init__(self, deployment: Deployment, site: Site, offset: int) -> None:
        if offset > site.seq_at_start:
            log.warning("the snapshots of %s are ahead of its journal, and are ignored", site.name)
            site.progress.set_counter(IN_STEP, 0)
        if not site.progress.counter(IN_STEP):
            offset = 0
        super().__init__(deployment, site, offset)
        memory = Record(
            site.progress.counter(LOCATED) or 0,
            "memory",
            0,
            None,
            msgspec.msgpack.encode(site.archive.of(PositionQueue).memories()),
        )
        context = in_force(site.journal, offset) if offset else [BEGINNING]
        self._first = [*context, site.journal.all_names(), memory]
        self._ended = False
        self._snapshots: deque[int] = deque([0], _SNAPSHOTS_IN_DOUBT + 1)

    def read(self) -> list[Record]:
        if self._ended:
            raise StopIteration
        if self._first:
            records, self._first = self._first, []
            return records
        last_round = self.site.intake_ended.is_set()
        records = [] if self.site.supervisor.aborted else self.site.journal.after(self.offset)
        self.site.read_upto, self.site.polled_at = self.offset, time.monotonic()
        if records or last_round:
            self.site.check_watches(records)
        if records:
            self.offset = records[-1].seq
        elif last_round:
            self._ended = True
            return [END]
        return records

    def rest(self, wait_s: float) -> float:
        """bytewax wakes each millisecond, which costs 2% of a core. When all is idle, hold it."""
        sites = self.deployment.sites.values()
        idle_s = time.monotonic() - max(site.active_at for site in sites)
        if idle_s / 20 < _LONGEST_WAIT_S or self.deployment.clustered or not self.site.live:
            return super().rest(wait_s)
        time.sleep(_LONGEST_WAIT_S / len(sites))
        return 0

    def snapshot(self) -> int:
        # A snapshot is taken before it is durable, but an older one is, with all that it led to.
        self._snapshots.append(self.offset)
        if self._snapshots[0] > self.site.seq_at_start:
            self.site.scheduler.safe_seq = self._snapshots[0]
        return self.offset


class _LiveFollower(_Follower[Record]):
    """It goes on from the stored live state, whatever its snapshot says."""

    def __init__(self, deployment: Deployment, site: Site, _offset: int) -> None:
        super().__init__(deployment, site, 0)
        self._resumed = False
        self._ended, self._unstored_bytes = not site.runs_live_analytics, 0
        self._every_s = min(retention_step_s(site.settings), _CHECKPOINT_EVERY_S)
        self._store_at, self._read_at = time.monotonic() + self._every_s, 0.0

    def read(self) -> list[Record]:
        site = self.site
        if self._ended or site.supervisor.aborted:
            raise StopIteration
        last_round = site.intake_ended.is_set()
        # It would slow the reading of files, and small batches would slow positions.
        if not last_round and (not site.live or time.monotonic() < self._read_at):
            return []
        if not self._resumed:  # No sooner, since the state is large.
            records = resumption(site.data, site.journal)
            self.offset, self._resumed = records[-1].seq, True
            return records
        if records := site.journal.after(self.offset):
            self.offset = records[-1].seq
            self._unstored_bytes += sum(len(record.body) for record in records)
        if self.offset >= site.read_upto:
            self._read_at = time.monotonic() + _LIVE_READ_EVERY_S
        self._ended = last_round and not records
        overdue = (
            self._unstored_bytes > _CHECKPOINT_EVERY_BYTES or time.monotonic() > self._store_at
        )
        if self._ended or overdue:
            clock = ClockRecord.read(site.journal, now := site.journal.now())
            cutoff = clock.cutoff(site.settings.events_kept_ms, now)
            before = min([cutoff.before, *(first for first, _ in cutoff.spared)])
            records.append(checkpoint(self.offset, before))
            self._unstored_bytes, self._store_at = 0, time.monotonic() + self._every_s
        return records

    def next_awake(self) -> datetime | None:
        return None if self.site.intake_ended.is_set() else super().next_awake()


class _WindowFollower(_Follower[StoredWindow]):
    def __init__(self, deployment: Deployment, site: Site, offset: int) -> None:
        super().__init__(
            deployment, site, offset if offset <= site.progress.closes.last_id() else 0
        )

    def read(self) -> list[StoredWindow]:
        last_round = self.site.all_closed.is_set()
        jobs = self.site.progress.closes.closed_after(self.offset)
        if jobs:
            self.offset = jobs[-1].id
        elif last_round:
            raise StopIteration
        return [window for job in jobs if (window := self.site.store.at(job.start))]


class _SiteSource(FixedPartitionedSource[tuple[str, Item], int]):
    follower: Callable[[Deployment, Site, int], _Follower[Item]]

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment

    def list_parts(self) -> list[str]:
        return list(self._deployment.sites)

    @reported
    def build_part(self, step_id: str, for_part: str, resume_state: int | None) -> _Follower[Item]:
        return self.follower(self._deployment, self._deployment.sites[for_part], resume_state or 0)


class JournalRecords(_SiteSource[Record]):
    """Each site's journal, from the position in the last snapshot."""

    follower = _JournalFollower


class LiveRecords(_SiteSource[Record]):
    """Each site's journal, from the position of its stored live state."""

    follower = _LiveFollower


class ClosedWindows(_SiteSource[StoredWindow]):
    """Each site's windows, as the worker closes or revises them."""

    follower = _WindowFollower


class _Writer(StatefulSinkPartition[Item, None]):
    """Writes are durable when they return and harmless when repeated, so there is no snapshot."""

    def __init__(self, write: Callable[[list[Item]], None]) -> None:
        self._write = write

    @reported
    def write_batch(self, values: list[Item]) -> None:
        self._write(values)

    def snapshot(self) -> None:
        return None


class _SiteSink(FixedPartitionedSink[Item, None], Generic[Item]):
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment

    @abstractmethod
    def write(self, site: Site, values: list[Item]) -> None: ...

    def list_parts(self) -> list[str]:
        return list(self._deployment.sites)

    def part_fn(self, item_key: str) -> int:
        return self._deployment.names.index(item_key)

    @reported
    def build_part(self, step_id: str, for_part: str, resume_state: None) -> _Writer[Item]:
        return _Writer(partial(self.write, self._deployment.sites[for_part]))


class PositionSink(_SiteSink[PositionBatch]):
    """Queues positions in `progress.db`, to be published and filed."""

    def write(self, site: Site, values: list[PositionBatch]) -> None:
        site.store_positions(values)


class LiveOutputSink(_SiteSink[LiveOutput]):
    """Stores live alerts, occupancy and state."""

    def write(self, site: Site, values: list[LiveOutput]) -> None:
        site.store_live_output(values)


class CloseSink(_SiteSink[Close | Late | Drained]):
    """Queues closes and revisions for the scheduler."""

    def write(self, site: Site, values: list[Close | Late | Drained]) -> None:
        if closes := [value for value in values if isinstance(value, Close)]:
            site.queue_closes(closes)
        if late := [value for value in values if isinstance(value, Late)]:
            site.queue_revisions(late)
        if any(isinstance(value, Drained) for value in values):
            site.no_more_closes()
