"""One site at work: opening and checking its files, and the threads and worker that own them."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from mobstream.alerts.store import AlertStore
from mobstream.alerts.watch import Watches
from mobstream.broker import Broker
from mobstream.datadir import DataDir, set_aside
from mobstream.errors import DamagedFile
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.replay import settle
from mobstream.journal.config import ConfigSnapshot, hooks, settings_record
from mobstream.journal.database import ShouldRetry, is_intact
from mobstream.journal.host_clock import HostClock
from mobstream.journal.records import FOR_EVER, RESTORE, Commit, Journal, Record, now_ms
from mobstream.model.alert import Alert
from mobstream.model.calendar import Calendar, Window
from mobstream.model.inventory import Inventory, read_inventory
from mobstream.model.periods import Periods, read_periods
from mobstream.pipeline.live_output import LiveOutput, LiveOutputWriter
from mobstream.pipeline.scheduler import Scheduler, WorkerProcess
from mobstream.pipeline.watermark import Close, Late
from mobstream.positioning.queue import FILED, PositionBatch, PositionQueue
from mobstream.processes import Supervisor
from mobstream.publish.mqtt import MqttSender
from mobstream.results.archive import Archive
from mobstream.results.progress import DELIVERED, IN_STEP, LATE_COUNTED, LIVE_STATE_AT, LOCATED
from mobstream.results.store import WindowStore, read_state
from mobstream.settings.declarations import Settings

log = logging.getLogger(__name__)

LATE = "late: kept, and its window is revised"
TOO_LATE = "late: its window cannot be revised, since retention has taken the other events"


def open_checked(data: DataDir, should_retry: ShouldRetry, now: Callable[[], int]) -> Archive:
    """Set aside what is damaged, so that the dataflow derives it again from the journal.

    Raises `DamagedFile` if the journal itself is lost.
    """
    for folder in (data.windows, data.positions):
        folder.mkdir(mode=0o700, exist_ok=True)
    if not (data.progress_file.exists() and is_intact(data.progress_file)):
        consequence = "it is derived again from the journal, except for silences, watches and marks"
        set_aside(data.progress_file, data.damaged, consequence)
        for companion in data.path.glob(f"{data.progress_file.name}-*"):
            companion.unlink()
        data.progress_file.touch(mode=0o600)
    archive = Archive(data, should_retry, now)
    if not archive.journal.last_seq() and archive.store.windows():
        archive.close()
        raise DamagedFile(data.journal_file, RESTORE)
    if not archive.progress.counter(LOCATED) and any(data.positions.iterdir()):
        archive.progress.set_counter(FILED, archive.journal.last_seq())
    _check_live_state(archive)
    return archive


def _check_live_state(archive: Archive) -> None:
    data, journal, progress = archive.data, archive.journal, archive.progress
    stored_at, all_events = progress.counter(LIVE_STATE_AT), not journal.has_expired(0, FOR_EVER)
    try:
        state = read_state(data.live_state_file)
    except DamagedFile:
        state = {}
    if state and stored_at is None and all_events and not progress.counter(IN_STEP):
        # The alerts that it had found are lost with progress.db, and can all be found again.
        progress.set_counter(DELIVERED, int(state["seq"]))
        data.live_state_file.unlink()
    elif not state and (stored_at or data.live_state_file.exists()):
        progress.set_counter(DELIVERED, stored_at or 0)
        progress.set_counter(LIVE_STATE_AT, 0)
        set_aside(data.live_state_file, data.damaged, "it is derived again from the journal")
        if not all_events:
            # From fewer events they may not be found again, and so would never end.
            archive.of(AlertStore).end_live(journal.clock_at(FOR_EVER))


class Intake(Protocol):
    """What feeds the journal: the live inputs, a replay, or a rebuild."""

    @property
    def endless(self) -> bool:
        """Whether it goes on until it is stopped."""

    @property
    def leave_open(self) -> bool:
        """Whether its last window stays open, so that live occupancy is of use."""

    def run(self, journal: Journal, ids: Ids, stop: threading.Event) -> None:
        """Write to the journal until the input ends or `stop` is set."""


class Outlet(Protocol):
    """Delivers stored results from a thread of its own. Setting `wake` says that there are more."""

    name: str
    wake: threading.Event

    @property
    def trouble(self) -> str | None:
        """Why deliveries are not getting through, if they are not."""

    def run(self) -> None: ...

    def finish(self) -> None: ...


class Site:
    """Entering opens its files, `flow.py` then runs it, and leaving sends what is left."""

    new_worker = WorkerProcess

    def __init__(
        self,
        data: DataDir,
        settings: Settings,
        intake: Intake,
        broker: Broker | None = None,
        now: Callable[[], int] = now_ms,
    ) -> None:
        """With a `broker`, results are published. `now` is the host's clock."""
        self._now = now
        self.data, self.settings, self.name = data, settings, settings.site
        self.calendar = Calendar(settings.zone, settings.window_ms)
        self.store = WindowStore(data.windows)
        self.supervisor = Supervisor(endless=intake.endless)
        self.intake, self._broker = intake, broker
        self.live = intake.endless or broker is not None
        """Whether anybody follows the results as they come."""
        self.runs_live_analytics = self.live or intake.leave_open or "alerts" in settings.analyses
        """If nothing would come of live analyses, they are left for a later run to catch up on."""
        self.read_upto = 0
        """How far the dataflow has read the journal."""
        self.polled_at = self.active_at = time.monotonic()
        """When the dataflow last asked for more, and when it last got any."""
        self.intake_ended, self.all_closed = threading.Event(), threading.Event()
        self._seen_earlier: dict[str, Alert] = {}
        self.alongside: list[Callable[[Site], AbstractContextManager[object]]] = []
        """Entered once the site's files are open, and left before they close."""

    def __enter__(self) -> "Site":
        data, settings, supervisor = self.data, self.settings, self.supervisor
        inventory, periods = self._inventory(), self._periods()
        with ExitStack() as stack:
            stack.enter_context(data.owned())
            self.archive = stack.enter_context(
                closing(open_checked(data, supervisor.wait_for_disk, self._now))
            )
            self.journal, self.progress = self.archive.journal, self.archive.progress
            key = data.remember(settings)
            self.ids = Ids(key, settings, inventory, data.account_key(settings))
            if unmatched := ", ".join(self.ids.places.unmatched):
                log.warning(
                    "not in the inventory, so only an AP of just that name is excluded: %s",
                    unmatched,
                )
            worker = stack.enter_context(closing(self.new_worker(data, live=self.live)))
            self._live_output = stack.enter_context(closing(LiveOutputWriter(self.archive)))
            self.scheduler = Scheduler(worker, self.archive, settings, supervisor)
            HostClock(self.journal).save()
            self.outlets = self._outlets()
            self.seq_at_start = self.journal.last_seq()
            self._note_config(inventory, periods, key)
            if settings.pseudonymise:
                self.journal.retire_names(kept=self.ids.in_clear)
            for companion in self.alongside:
                stack.enter_context(companion(self))
            self._resources = stack.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._resources:
            if error_type or not self.all_closed.is_set():
                self.supervisor.abort()
            for outlet in self.outlets:
                outlet.finish()
            self.supervisor.join()
            if not self.supervisor.aborted:
                self.scheduler.note_safe(self.read_upto)
            self.scheduler.fold_positions()
        if self.supervisor.failure and not error_type:
            raise self.supervisor.failure

    def queue_closes(self, closes: list[Close]) -> None:
        """Store the closes as jobs, and wake the scheduler."""
        self.progress.closes.add(closes)
        self.scheduler.wake.set()

    def no_more_closes(self) -> None:
        self.scheduler.all_queued = True
        self.scheduler.wake.set()

    def store_positions(self, batches: list[PositionBatch]) -> None:
        """Queue the positions that are not yet stored, for publishing."""
        self.archive.of(PositionQueue).add_new(batches)
        self.wake_outlets()

    def store_live_output(self, found: list[LiveOutput]) -> None:
        """Store live occupancy and alerts, for publishing."""
        for output in found:
            self._live_output.store(output)
        self.wake_outlets()

    def check_watches(self, records: list[Record]) -> None:
        """With no records, the input has ended.

        A replay that had a device only from before its watch then alerts on the last such sighting.
        """
        watches = self.archive.of(Watches)
        earlier = watches.check(records, live=self.intake.endless) if records else []
        self._seen_earlier |= {alert.subject: alert for alert in earlier}
        for label in () if records else watches.waiting().keys() & self._seen_earlier.keys():
            self.archive.of(AlertStore).add([self._seen_earlier.pop(label)])

    def queue_revisions(self, records: list[Late]) -> None:
        """Mark the windows that late events belong to as stale, and count the events once."""
        counted, hold_ms = self.progress.counter(LATE_COUNTED) or 0, self.settings.hold_ms
        late, stale = Counter[str](), set[Window]()
        touched = {window for record in records for window in record.windows}
        frozen = {w for w in touched if self.journal.has_expired(w.start - hold_ms, w.end)}
        for record in records:
            stale |= (windows := set(record.windows) - frozen)
            late[LATE if windows else TOO_LATE] += record.events if record.seq > counted else 0
        last = records[-1]
        self.progress.closes.mark_stale(stale, publish=last.publish, seq=last.seq)
        if +late:
            self.progress.set_counter(LATE_COUNTED, last.seq)
            self.journal.commit(Commit(rejects=late))
        for reason in +late:
            self.supervisor.warn(f"an event is {reason}; `mobstream export rejects` has the counts")
        self.scheduler.wake.set()

    def wake_outlets(self) -> None:
        for outlet in self.outlets:
            outlet.wake.set()

    def _outlets(self) -> list[Outlet]:
        data, settings, supervisor = self.data, self.settings, self.supervisor
        outlets: list[Outlet] = []
        if self.live and (urls := hooks(settings)):
            from mobstream.publish.http import HttpAlertSender
            from mobstream.publish.notify import NotifySender

            for name, url in urls.items():
                sender = NotifySender if name.startswith("notify") else HttpAlertSender
                outlets.append(sender(name, url, data, settings, supervisor))
        if self._broker:
            outlets.append(
                MqttSender(data, settings, self._broker, supervisor, self.scheduler.check_files)
            )
        return outlets

    def _inventory(self) -> Inventory:
        path = self.settings.inventory
        if path and not Path(path).exists() and path == self.data.settings({}).inventory:
            with closing(Journal(self.data.journal_file)) as journal:
                if stored := journal.latest("inventory"):
                    log.warning("%s is gone; using the inventory as it was last read", path)
                    return Inventory.from_bytes(stored.body)
        return read_inventory(Path(path)) if path else Inventory([])

    def _periods(self) -> Periods:
        path = self.settings.calendar
        if path and not Path(path).exists() and path == self.data.settings({}).calendar:
            log.warning("%s is gone; using the calendar as it was last read", path)
            with closing(Journal(self.data.journal_file)) as journal:
                return ConfigSnapshot.latest(journal).periods
        return read_periods(Path(path)) if path else Periods()

    def _note_config(self, inventory: Inventory, periods: Periods, key: bytes) -> None:
        record = settings_record(
            self.settings, key, periods, publish=self._broker is not None, live=self.live
        )
        # A replay that was cut short may have left windows reopened.
        settle(self.journal)
        self.journal.note("settings", record)
        last = self.journal.latest("inventory")
        if inventory.to_bytes() != (last.body if last else b"[]"):
            if not inventory.aps:
                log.warning("the inventory last used here is not given; going on without it")
            self.journal.commit(Commit(names=inventory.place_names()))
            self.journal.note("inventory", inventory.to_bytes())


@dataclass(frozen=True)
class Deployment:
    """The sites that run together, and this process's part in them."""

    sites: dict[str, Site]
    """Those that this process owns: it takes in their events and stores their files."""
    names: tuple[str, ...]
    """Of all sites, sorted."""
    recovery: Path
    addresses: tuple[str, ...] = ()
    """Of every process, in a cluster."""
    process: int = 0

    @classmethod
    def of(cls, site: Site) -> "Deployment":
        """A single site in a single process."""
        return cls({site.name: site}, (site.name,), site.data.recovery)

    @property
    def clustered(self) -> bool:
        return len(self.addresses) > 1
