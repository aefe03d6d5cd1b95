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
from mobstream.datadir import DataDir, set_aside
from mobstream.errors import DamagedFile
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.replay import settle
from mobstream.journal.config import ConfigSnapshot, hooks, settings_record
from mobstream.journal.database import is_intact
from mobstream.journal.host_clock import HostClock
from mobstream.journal.records import FOR_EVER, RESTORE, Commit, Journal, now_ms
from mobstream.model.alert import CRITICAL, SITE, Alert
from mobstream.model.calendar import Calendar, Window
from mobstream.model.inventory import Inventory, read_inventory
from mobstream.pipeline.live_output import LiveOutput, LiveOutputWriter
from mobstream.pipeline.scheduler import Scheduler, Worker
from mobstream.pipeline.supervisor import Supervisor
from mobstream.pipeline.watermark import Close, Late
from mobstream.positioning.queue import store
from mobstream.publish.mqtt import MqttSender
from mobstream.results.progress import IN_STEP, LATE_COUNTED, TOLD, WATCHED, PositionBatch, Progress
from mobstream.results.store import WindowStore, read_state
from mobstream.settings.declarations import Settings

# Noticing that the broker has thrown messages away.

_COUNTER = "dropped by the broker"


def drop_alert(progress: Progress, dropped: int) -> Alert | None:
    """Compare the broker's counter with the one last seen, even before a restart of ours."""
    before = progress.counter(_COUNTER)
    if dropped != before:
        progress.set_counter(_COUNTER, dropped)
    if before is None or not dropped or dropped == before:
        return None
    lost = dropped - before if dropped > before else dropped  # A restart resets its counter.
    reason = (
        f"the broker dropped {lost:,} messages, for this service or another of its clients;"
        " raise its max_queued_messages"
    )
    now = now_ms()
    return Alert(now, "broker_drops", "broker", CRITICAL, reason, SITE, end=now)


# The files that must be in order before a site starts. The worker checks the stored results.


def check_at_start(data: DataDir) -> None:
    """Set aside what is damaged, so that the dataflow derives it again from the journal.

    Raises `DamagedFile` if the journal itself is lost.
    """
    for folder in (data.windows, data.positions):
        folder.mkdir(mode=0o700, exist_ok=True)
    with closing(Journal(data.journal_file)) as journal:
        if not journal.last_seq() and WindowStore(data.windows).windows():
            raise DamagedFile(data.journal_file, RESTORE)
        if not (data.progress_file.exists() and is_intact(data.progress_file)):
            outcome = "it is derived again from the journal, except for its silences"
            set_aside(data.progress_file, data.damaged, outcome)
            for companion in data.path.glob(f"{data.progress_file.name}-*"):
                companion.unlink()
            data.progress_file.touch(mode=0o600)
        with closing(Progress(data.progress_file)) as progress:
            _check_live_state(data, journal, progress)


def _check_live_state(data: DataDir, journal: Journal, progress: Progress) -> None:
    stored_at, all_events = progress.counter(WATCHED), not journal.has_expired(0, FOR_EVER)
    try:
        state = read_state(data.watch_file)
    except DamagedFile:
        state = {}
    if state and stored_at is None and all_events and not progress.counter(IN_STEP):
        # The alerts that it had found are lost with progress.db, and can all be found again.
        progress.set_counter(TOLD, int(state["seq"]))
        data.watch_file.unlink()
    elif not state and (stored_at or data.watch_file.exists()):
        progress.set_counter(TOLD, stored_at or 0)
        progress.set_counter(WATCHED, 0)
        set_aside(data.watch_file, data.damaged, "it is derived again from the journal")
        if not all_events:
            # From fewer events they may not be found again, and so would never end.
            sql = "UPDATE alerts SET end = max(ts, ?) WHERE end IS NULL AND window IS NULL"
            progress.db.change(sql, (journal.clock_at(FOR_EVER),))


# One site at work: the threads and the process that own its files.

log = logging.getLogger(__name__)

LATE = "late: kept, and its window is revised"
TOO_LATE = "late: its window cannot be revised, since retention has taken the other events"


class Intake(Protocol):
    endless: bool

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
    """Entering starts the intake. The dataflow then runs, and leaving sends what is left."""

    def __init__(
        self, data: DataDir, settings: Settings, intake: Intake, broker: Broker | None = None
    ) -> None:
        """With a `broker`, results are published."""
        self.data, self.settings, self.name = data, settings, settings.site
        self.calendar = Calendar(settings.zone, settings.window_ms)
        self.store = WindowStore(data.windows)
        self.control = Supervisor(endless=intake.endless)
        self._intake, self._broker = intake, broker
        self.live = intake.endless or broker is not None
        """Whether anybody follows the results as they come."""
        left_open = getattr(intake, "leave_open", False)
        self.watching = self.live or left_open or "alerts" in settings.analyses
        """If nothing would come of live analyses, they are left for a later run to catch up on."""
        self.read_upto = 0
        """How far the dataflow has read the journal."""
        self.polled_at = self.active_at = time.monotonic()
        """When the dataflow last asked for more, and when it last got any."""
        self.alongside: list[Callable[[Site], AbstractContextManager[object]]] = []
        """Entered once the site's files are open, and left before they close."""

    def __enter__(self) -> "Site":
        data, settings, control = self.data, self.settings, self.control
        inventory = self._inventory()
        with ExitStack() as stack:
            stack.enter_context(data.owned())
            check_at_start(data)
            key = data.remember(settings)
            ids = Ids(key, settings, inventory)
            if unmatched := ", ".join(ids.places.unmatched):
                log.warning(
                    "not in the inventory, so only an AP of just that name is excluded: %s",
                    unmatched,
                )
            worker = stack.enter_context(closing(Worker(data, live=self.live)))
            self.journal = stack.enter_context(
                closing(Journal(data.journal_file, control.wait_for_disk))
            )
            self.progress = stack.enter_context(
                closing(Progress(data.progress_file, control.wait_for_disk))
            )
            self._keeper = stack.enter_context(
                closing(LiveOutputWriter(data, self.journal, self.progress))
            )
            self.closer = Scheduler(
                worker, self.journal, self.progress, self.store, settings, control
            )
            HostClock(self.journal).save()
            self.outlets = self._outlets()
            self.seq_at_start = self.journal.last_seq()
            self._note_conditions(inventory, key)
            if settings.pseudonymise:
                self.journal.retire_names(kept=ids.in_clear)
            for companion in self.alongside:
                stack.enter_context(companion(self))
            self._resources = stack.pop_all()
        self.intake_ended = control.start(
            lambda: self._intake.run(self.journal, ids, control.stopping)
        )
        self.all_closed = control.start(lambda: self.closer.run(self._wake_sender))
        self._all_sent = [control.start(sender.run) for sender in self.outlets]
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._resources:
            if error_type or not self.all_closed.is_set():
                self.control.abort()
            for sender in self.outlets:
                sender.finish()
            for ended in (self.intake_ended, self.all_closed, *self._all_sent):
                ended.wait()
            if not self.control.aborted:
                self.closer.note_safe(self.read_upto)
            self.closer.fold_positions()
        if self.control.failure and not error_type:
            raise self.control.failure

    def queue_closes(self, closes: list[Close]) -> None:
        self.progress.closes.add(closes)
        self.closer.wake.set()

    def no_more_closes(self) -> None:
        self.closer.all_queued = True
        self.closer.wake.set()

    def store_positions(self, batches: list[PositionBatch]) -> None:
        store(batches, self.progress, self.journal, self.data.positions)
        self._wake_sender()

    def store_watched(self, found: list[LiveOutput]) -> None:
        for watched in found:
            self._keeper.store(watched)
        self._wake_sender()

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
        self.closer.wake.set()

    def note_broker_drops(self, dropped: int) -> None:
        if alert := drop_alert(self.progress, dropped):
            log.error("%s", alert.reason)
            self.progress.alerts.add(
                [alert], ConfigSnapshot.at(self.journal, FOR_EVER, ("settings",)).outlets
            )
            self._wake_sender()

    def _wake_sender(self) -> None:
        for sender in self.outlets:
            sender.wake.set()

    def _outlets(self) -> list[Outlet]:
        data, settings, control = self.data, self.settings, self.control
        outlets: list[Outlet] = []
        if self.live and (urls := hooks(settings)):
            from mobstream.publish.http import HttpAlertSender

            outlets += [
                HttpAlertSender(name, url, data, settings, control) for name, url in urls.items()
            ]
        if self._broker:
            outlets.append(MqttSender(data, settings, self._broker, control, self.closer.repair))
        return outlets

    def _inventory(self) -> Inventory:
        path = self.settings.inventory
        if path and not Path(path).exists() and path == self.data.settings({}).inventory:
            with closing(Journal(self.data.journal_file)) as journal:
                if stored := journal.latest("inventory"):
                    log.warning("%s is gone; using the inventory as it was last read", path)
                    return Inventory.from_bytes(stored.body)
        return read_inventory(Path(path)) if path else Inventory([])

    def _note_conditions(self, inventory: Inventory, key: bytes) -> None:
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
