"""Choosing the worker's next job (a close, a revision or retention) and handing it over."""

import math
import threading
import time
from collections.abc import Callable
from pathlib import Path

from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.journal.records import FOR_EVER
from mobstream.model.calendar import Calendar, Window
from mobstream.positioning.queue import PositionQueue
from mobstream.processes import WORKER, ChildDied, ChildProcess, Supervisor
from mobstream.results.archive import Archive
from mobstream.results.progress import IN_STEP, LOCATED, Job
from mobstream.settings.declarations import Settings

# These are chosen by hand, so that a passing fault is waited out and a lasting one is reported.
_TRIES = 3
_TRIES_BEFORE_LATER_WINDOWS = 8
_MAX_RETRY_S = 30
_RETENTION_EVERY_S = 3600
_LEAST_REST_S, _LONGEST_REST_S = 2, 60
_REST_FOR_WORK = 4
"""Revising takes at most a fifth of the worker's time."""
_LAST_REVISIONS_S = 10


def retention_step_s(settings: Settings) -> float:
    """The longest time between deletions, so that events outlast their period by little."""
    return settings.events_kept_ms / 1000 / 4


class WorkerProcess:
    """The handle on the worker. It starts at once, so that its libraries load as events come in."""

    def __init__(self, data: DataDir, *, live: bool) -> None:
        # Live positions come first when cores are short.
        self._child = ChildProcess(WORKER, data.path, niceness=5 * live)
        self._child.start()
        self.close = self._child.close
        self.interrupt = self._child.kill
        """Abandons the job in hand. A window is committed whole or not at all."""
        self.busy_since: float | None = None
        """When it was given the job in hand, by the monotonic clock."""

    def run(self, job: str, *arguments: object) -> str | None:
        """As `Worker.run`."""
        self.busy_since = time.monotonic()
        try:
            self._child.ask("run", job, *arguments)
            failure: str | None = self._child.answer()
        except ChildDied as how:
            failure = f"the worker {how}"
        self.busy_since = None
        return failure

    def activity(self) -> tuple[bool, int] | None:
        """Whether it is suspended, and its processor time in ticks. Only Linux tells."""
        try:
            file = Path(f"/proc/{(process := self._child.process) and process.pid}/stat")
            stat = file.read_bytes().rpartition(b")")[2].split()
            return stat[0] == b"T", int(stat[11]) + int(stat[12])
        except (OSError, IndexError):
            return None


class RevisionRounds:
    """When to revise. A round goes once through the stale windows, from the earliest.

    The rest before a round grows with the time for which late events have kept coming, so that
    one late batch is taken in at once, and a steady trickle once a minute. Times are seconds.
    """

    def __init__(self) -> None:
        self.done: set[Window] | None = None
        """The windows that the round in hand has been through."""
        self._due = self._trickling_since = math.inf
        self._worked_s = self._rested_at = 0.0

    def next_window(self, stale: list[Window], now: float, *, hurry: bool = False) -> Window | None:
        """The window to revise now, if any. With `hurry`, a round begins without a rest."""
        if self.done is None:
            if not stale:
                if now > self._rested_at + _LONGEST_REST_S:
                    self._trickling_since = math.inf
                return None
            self._trickling_since = min(self._trickling_since, now)
            self._due = min(self._due, max(now + _LEAST_REST_S, self._rested_at))
            if now < self._due and not hurry:
                return None
            self.done = set()
        reached = max(self.done, default=Window(-1, -1))
        return next((window for window in stale if window.start > reached.start), None)

    def worked(self, window: Window, seconds: float) -> None:
        """Note that this round has spent `seconds` on revising `window`."""
        if self.done is not None:
            self.done.add(window)
            self._worked_s += seconds

    def end(self, now: float) -> None:
        """End the round, and set how long to rest before the next."""
        rest_s = min(now - self._trickling_since, _LONGEST_REST_S)
        self._rested_at = now + max(rest_s, _REST_FOR_WORK * self._worked_s)
        self.done, self._due, self._worked_s = None, math.inf, 0.0


class Scheduler:
    """Closes come first and in order, then revisions, and retention in between."""

    def __init__(
        self, worker: WorkerProcess, archive: Archive, settings: Settings, supervisor: Supervisor
    ) -> None:
        self.worker, self._archive, self._settings = worker, archive, settings
        self._journal, self._progress = archive.journal, archive.progress
        self._store, self._supervisor = archive.store, supervisor
        self._queue = archive.progress.closes
        self._calendar = Calendar(settings.zone, settings.window_ms)
        self._rounds = RevisionRounds()
        self._retention_due = self._retry_at = 0.0
        self._failures: dict[Window, int] = {}
        self._stop_by = math.inf
        self.wake = threading.Event()
        self.all_queued = False
        self._check_due = True
        self.safe_seq: int | None = None
        """A journal position that the dataflow has caught up to and will not go back before."""
        supervisor.on_abort += [self.wake.set, worker.interrupt]

    @property
    def trouble(self) -> str | None:
        """What the worker keeps failing to do."""
        failing = [window for window, tries in self._failures.copy().items() if tries >= _TRIES]
        return f"cannot close {self._calendar.iso(min(failing).start)}" if failing else None

    def run(self, on_closed: Callable[[], None]) -> None:
        """Work until everything is queued and done, calling `on_closed` after each window."""
        while not self._supervisor.aborted:
            self.wake.clear()
            last_round = self.all_queued
            if not self.step(on_closed):
                if last_round and not self._queue.next_to_close():
                    return
                self.wake.wait(0.5)

    def step(self, on_closed: Callable[[], None]) -> bool:
        """Do what is most urgent. False if there is nothing more to do for now."""
        last_round, safe_seq = self.all_queued, self.safe_seq
        job = self._queue.next_to_close()
        if self._check_due:
            self._check_due = False
            self._try("check the stored files", "check_files")
        elif job and (time.monotonic() >= self._retry_at or self._supervisor.stopping.is_set()):
            self._do(job)
            on_closed()
        elif job or not self._revise_next(last_round):
            # Stale windows get their round first, unless a failing job is in its way.
            if not last_round and (job or not self._queue.stale()):
                self._expire_if_due(revised=set())
            self.note_safe(safe_seq or 0)
            return False
        return True

    def check_files(self) -> None:
        """Have the worker look for damage soon, as another thread has met some."""
        self._check_due = True
        self.wake.set()

    def note_safe(self, seq: int) -> None:
        """All that follows from the journal up to `seq` is stored or queued."""
        if seq > (self._progress.counter(LOCATED) or 0):
            self._progress.set_counter(LOCATED, seq)
        if seq and not self._progress.counter(IN_STEP):
            self._progress.set_counter(IN_STEP, 1)

    def fold_positions(self) -> None:
        if self._archive.of(PositionQueue).days() and not self._supervisor.aborted:
            self._try("store positions", "file_positions", FOR_EVER)

    def _do(self, job: Job) -> None:
        if job.provisional:
            # They are tried once, since a close must not wait behind them.
            self._try("give provisional scores", "score_provisionally", job.window, job.seq)
            if not self._supervisor.aborted:
                self._queue.mark_closed(job)
            return
        began, revising = time.monotonic(), job.seq is None
        seq = self._journal.last_seq() if job.seq is None else job.seq
        doing = f"close {self._calendar.iso(job.start)}"
        failure = self._try(doing, "close_window", job.window, seq, revising)
        if self._supervisor.aborted:
            return
        if revising:
            self._rounds.worked(job.window, time.monotonic() - began)
        if failure:
            self._failed(job, failure)
            return
        self._failures.pop(job.window, None)
        if revising:
            stored, following = self._store.at(job.start), self._store.after(job.start)
            after = self._calendar.window_at(following.start) if following else None
            self._queue.end_revision(job, seq, stored.revision if stored else 0, after)
        else:
            self._queue.mark_closed(job)

    def _failed(self, job: Job, failure: str) -> None:
        tries = self._failures[job.window] = self._failures.get(job.window, 0) + 1
        if job.seq is None or tries >= _TRIES_BEFORE_LATER_WINDOWS:
            self._queue.put_off(job)
        elif tries >= _TRIES and (
            self._supervisor.stopping.is_set() or not self._supervisor.endless
        ):
            start = self._calendar.iso(job.start)
            raise UserError(f"cannot close {start}: {failure}; the events are kept")
        else:
            self._retry_at = time.monotonic() + min(2**tries / 4, _MAX_RETRY_S)

    def _revise_next(self, last_round: bool) -> bool:
        """Queue the next stale window, or end a round. False if there is nothing to do yet."""
        rounds, now = self._rounds, time.monotonic()
        if not (self._supervisor.endless or last_round) or now > self._stop_by:
            return False
        # A run ends with one whole round, for which a service that is stopping has little time.
        begin_last = last_round and rounds.done is None and self._stop_by == math.inf
        if begin_last:
            self._stop_by = now + _LAST_REVISIONS_S if self._supervisor.endless else FOR_EVER
        elif last_round and rounds.done is None:
            return False
        if window := rounds.next_window(self._queue.stale(), now, hurry=begin_last):
            stored = self._store.at(window.start)
            self._queue.begin_revision(window, stored.revision if stored else 0)
            return True
        if (done := rounds.done) is None:
            return False
        rounds.end(now)
        if not last_round:
            self._expire_if_due(revised=done - set(self._failures))
        return True

    def _expire_if_due(self, revised: set[Window]) -> None:
        """Windows that still wait keep their events.

        Those that have just been `revised` do not, or an endless trickle would keep them for ever.
        """
        if (
            not (self.safe_seq and self._supervisor.endless)
            or time.monotonic() < self._retention_due
        ):
            return
        waiting = sorted({*self._queue.waiting(), *self._queue.stale()} - revised)
        events_ms, results_ms = self._settings.events_kept_ms, self._settings.results_kept_ms
        self._check_due = True
        every_s = min(retention_step_s(self._settings), _RETENTION_EVERY_S)
        if self._try("apply retention", "expire", events_ms, results_ms, self.safe_seq, waiting):
            every_s = min(every_s, _MAX_RETRY_S)
        self._retention_due = time.monotonic() + every_s

    def _try(self, doing: str, job: str, *arguments: object) -> str | None:
        """Returns why it failed, if it did."""
        if (failure := self.worker.run(job, *arguments)) and not self._supervisor.aborted:
            self._supervisor.warn(f"cannot {doing}: {failure}")
        return failure
