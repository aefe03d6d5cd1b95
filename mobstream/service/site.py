"""One site at work: the threads and the process that own its files."""

import json
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Protocol

from mobstream.broker import Broker, Publisher
from mobstream.closing.conditions import settings_record
from mobstream.config import KEYS, Settings
from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.replay import settle
from mobstream.inventory import Inventory, read_inventory
from mobstream.journal import FOR_EVER, Commit, Journal
from mobstream.presence.watermark import Close
from mobstream.results.progress import Located, Progress
from mobstream.results.store import Store
from mobstream.service.worker import Worker
from mobstream.windows import Calendar

log = logging.getLogger(__name__)

LATE = "late: kept, but its window had closed; rebuild takes it in"
_CLOSE_TRIES = 3
_MAX_RETRY_S = 60
_LAST_SEND_S = 10
_LATE_NOTICE_S = 60


class Intake(Protocol):
    endless: bool
    """A service keeps trying after a failure; a command that has an end reports it."""

    def run(self, journal: Journal, ids: Ids, stop: threading.Event) -> None:
        """Write to the journal until the input ends or `stop` is set."""


class Site:
    """Entering starts the intake. The dataflow then runs, and leaving sends what is left."""

    def __init__(
        self, data: DataDir, settings: Settings, intake: Intake, broker: Broker | None = None
    ) -> None:
        """With a `broker`, results are published."""
        self.data, self.settings, self.name = data, settings, settings.site
        self.calendar = Calendar(settings.zone, settings.window_ms)
        self.store = Store(data.windows)
        self.stopping = threading.Event()
        self.intake_ended = threading.Event()
        self.all_closed = threading.Event()
        self._intake, self._broker = intake, broker
        self._failure: BaseException | None = None
        self._all_queued = self._all_stored = self.aborted = False
        self._to_close, self._to_send = threading.Event(), threading.Event()
        self._late_notice_at = 0.0

    def __enter__(self) -> "Site":
        path = self.settings.inventory
        inventory = read_inventory(Path(path)) if path else Inventory([])
        with ExitStack() as stack:
            stack.enter_context(self.data.owned())
            ids = Ids(self.data.remember(self.settings))
            self.journal = stack.enter_context(closing(Journal(self.data.journal_file)))
            self.progress = stack.enter_context(closing(Progress(self.data.progress_file)))
            self._worker = stack.enter_context(closing(Worker(self.data)))
            self._publisher = None
            if self._broker:
                client_id = f"mobstream-{self.data.instance}-out"
                self._publisher = stack.enter_context(closing(Publisher(self._broker, client_id)))
                self._publisher.connect(retry=self._intake.endless)
            self._note_conditions(inventory)
            self._resources = stack.pop_all()
        self._threads = [
            self._start(
                lambda: self._intake.run(self.journal, ids, self.stopping), self.intake_ended
            ),
            self._start(self._close_windows, self.all_closed),
            self._start(self._send_results, threading.Event()),
        ]
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._resources:
            if error_type or not self.all_closed.is_set():
                self.abort()
            self._give_up_at, self._all_stored = time.monotonic() + _LAST_SEND_S, True
            self._to_send.set()
            for thread in self._threads:
                thread.join()
            if not self.aborted and self.progress.position_days():
                self._until_done({"end": FOR_EVER}, "store positions")
        if self._failure and not error_type:
            raise self._failure

    def stop(self) -> None:
        """A service takes no more events, and finishes with those taken unless asked twice."""
        if self.stopping.is_set() or not self._intake.endless:
            self.abort()
        self.stopping.set()

    def abort(self) -> None:
        """End now. What is in the journal is taken up again at the next start."""
        self.aborted = True
        self.stopping.set()
        self._to_close.set()
        self._worker.interrupt()

    def queue_closes(self, closes: list[Close]) -> None:
        self.progress.queue_closes(closes)
        self._to_close.set()

    def no_more_closes(self) -> None:
        self._all_queued = True
        self._to_close.set()

    def store_positions(self, batches: list[Located]) -> None:
        self.progress.add_positions(batches)
        self._to_send.set()

    def count_late(self, events: int) -> None:
        self.journal.commit(Commit(rejects=Counter({LATE: events})))
        if time.monotonic() >= self._late_notice_at:
            self._late_notice_at = time.monotonic() + _LATE_NOTICE_S
            log.warning("events are arriving for closed windows; `mobstream rebuild` takes them in")

    def _note_conditions(self, inventory: Inventory) -> None:
        record = settings_record(self.settings, publish=self._broker is not None)
        if last := self.journal.latest("settings"):
            before, now = json.loads(last.body), json.loads(record)
            if changed := [key for name, key in KEYS.items() if before.get(name) != now.get(name)]:
                log.warning("settings differ from those last used here: %s", ", ".join(changed))
        # A replay that was cut short may have left windows reopened.
        settle(self.journal, flush=False)
        self.journal.note("settings", record)
        last = self.journal.latest("inventory")
        if inventory.to_bytes() != (last.body if last else b"[]"):
            if not inventory.aps:
                log.warning("the inventory last used here is not given; going on without it")
            self.journal.note("inventory", inventory.to_bytes())

    def _start(self, work: Callable[[], None], ended: threading.Event) -> threading.Thread:
        def supervised() -> None:
            try:
                work()
            except BaseException as error:
                self._failure = self._failure or error
                self.abort()
            finally:
                ended.set()

        thread = threading.Thread(target=supervised, daemon=True)
        thread.start()
        return thread

    def _close_windows(self) -> None:
        while not self.aborted:
            self._to_close.clear()
            last_round = self._all_queued
            if job := self.progress.next_to_close():
                if self._until_done(job._asdict(), f"close {self.calendar.iso(job.start)}"):
                    self.progress.mark_closed(job)
                    self._to_send.set()
            elif last_round:
                return
            else:
                self._to_close.wait(1)

    def _until_done(self, job: dict[str, int], doing: str) -> bool:
        tries = 0
        while not self.aborted and (failure := self._worker.run(job)) and not self.aborted:
            tries += 1
            if tries >= _CLOSE_TRIES and (self.stopping.is_set() or not self._intake.endless):
                raise UserError(f"cannot {doing}: {failure}; the events are kept")
            log.warning("cannot %s: %s; trying again", doing, failure)
            self.stopping.wait(min(2**tries / 4, _MAX_RETRY_S))
        return not self.aborted

    def _send_results(self) -> None:
        if self._publisher is None:
            return
        from mobstream.results.outbox import Outbox

        def give_up() -> bool:
            out_of_time = self._all_stored and time.monotonic() > self._give_up_at
            return self.aborted or (out_of_time and self.stopping.is_set())

        outbox = Outbox(self.data, self.name, self.calendar, self.journal, self.progress)
        while not give_up():
            self._to_send.clear()
            last_round = self._all_stored
            if not outbox.send_some(self._publisher, give_up):
                if last_round:
                    return
                self._to_send.wait(1)
