"""One site at work: the threads and the process that own its files."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import Protocol

from mobstream.broker import Broker
from mobstream.datadir import DataDir
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.replay import settle
from mobstream.journal.config import hooks, settings_record
from mobstream.journal.host_clock import HostClock
from mobstream.journal.records import Commit, Journal, now_ms
from mobstream.model.calendar import Calendar, Window
from mobstream.model.inventory import Inventory, read_inventory
from mobstream.pipeline.live_output import LiveOutput, LiveOutputWriter
from mobstream.pipeline.scheduler import Scheduler, WorkerProcess
from mobstream.pipeline.startup import open_checked
from mobstream.pipeline.watermark import Close, Late
from mobstream.positioning.queue import PositionBatch, PositionQueue
from mobstream.processes import Supervisor
from mobstream.publish.mqtt import MqttSender
from mobstream.results.progress import LATE_COUNTED
from mobstream.results.store import WindowStore
from mobstream.settings.declarations import Settings

log = logging.getLogger(__name__)

LATE = "late: kept, and its window is revised"
TOO_LATE = "late: its window cannot be revised, since retention has taken the other events"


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
        self.control = Supervisor(endless=intake.endless)
        self.intake, self._broker = intake, broker
        self.live = intake.endless or broker is not None
        """Whether anybody follows the results as they come."""
        self.watching = self.live or intake.leave_open or "alerts" in settings.analyses
        """If nothing would come of live analyses, they are left for a later run to catch up on."""
        self.read_upto = 0
        """How far the dataflow has read the journal."""
        self.polled_at = self.active_at = time.monotonic()
        """When the dataflow last asked for more, and when it last got any."""
        self.intake_ended, self.all_closed = threading.Event(), threading.Event()
        self.alongside: list[Callable[[Site], AbstractContextManager[object]]] = []
        """Entered once the site's files are open, and left before they close."""

    def __enter__(self) -> "Site":
        data, settings, supervisor = self.data, self.settings, self.control
        inventory = self._inventory()
        with ExitStack() as stack:
            stack.enter_context(data.owned())
            self.archive = stack.enter_context(
                closing(open_checked(data, supervisor.wait_for_disk, self._now))
            )
            self.journal, self.progress = self.archive.journal, self.archive.progress
            key = data.remember(settings)
            self.ids = Ids(key, settings, inventory)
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
            self._note_config(inventory, key)
            if settings.pseudonymise:
                self.journal.retire_names(kept=self.ids.in_clear)
            for companion in self.alongside:
                stack.enter_context(companion(self))
            self._resources = stack.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._resources:
            if error_type or not self.all_closed.is_set():
                self.control.abort()
            for outlet in self.outlets:
                outlet.finish()
            self.control.join()
            if not self.control.aborted:
                self.scheduler.note_safe(self.read_upto)
            self.scheduler.fold_positions()
        if self.control.failure and not error_type:
            raise self.control.failure

    def queue_closes(self, closes: list[Close]) -> None:
        self.progress.closes.add(closes)
        self.scheduler.wake.set()

    def no_more_closes(self) -> None:
        self.scheduler.all_queued = True
        self.scheduler.wake.set()

    def store_positions(self, batches: list[PositionBatch]) -> None:
        self.archive.of(PositionQueue).add_new(batches)
        self.wake_outlets()

    def store_watched(self, found: list[LiveOutput]) -> None:
        for output in found:
            self._live_output.store(output)
        self.wake_outlets()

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
            self.control.say(f"an event is {reason}; `mobstream export rejects` has the counts")
        self.scheduler.wake.set()

    def wake_outlets(self) -> None:
        for outlet in self.outlets:
            outlet.wake.set()

    def _outlets(self) -> list[Outlet]:
        data, settings, supervisor = self.data, self.settings, self.control
        outlets: list[Outlet] = []
        if self.live and (urls := hooks(settings)):
            from mobstream.publish.http import HttpAlertSender

            outlets += [
                HttpAlertSender(name, url, data, settings, supervisor) for name, url in urls.items()
            ]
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

    def _note_config(self, inventory: Inventory, key: bytes) -> None:
        record = settings_record(
            self.settings, key, publish=self._broker is not None, live=self.live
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
