"""Handing the worker its jobs: windows to close, in order, and retention in between."""

import threading
import time
from collections.abc import Callable

from mobstream.config import Settings
from mobstream.errors import UserError
from mobstream.journal import FOR_EVER, now_ms
from mobstream.results.progress import LOCATED, Progress
from mobstream.service.control import Control
from mobstream.service.worker import Worker
from mobstream.windows import Calendar

_TRIES = 3
_MAX_RETRY_S = 30
_RETENTION_EVERY_S = 3600


class Closer:
    def __init__(
        self, worker: Worker, progress: Progress, settings: Settings, control: Control
    ) -> None:
        self.worker, self._progress = worker, progress
        self._settings, self._control = settings, control
        self._calendar = Calendar(settings.zone, settings.window_ms)
        self._retention_due = 0.0
        self.wake = threading.Event()
        self.all_queued = False
        self.trouble: str | None = None
        """What the worker keeps failing to do."""
        self.safe_seq: int | None = None
        """A journal position that the dataflow has caught up to and will not go back before."""
        control.on_abort += [self.wake.set, worker.interrupt]

    def run(self, on_closed: Callable[[], None]) -> None:
        while not self._control.aborted:
            self.wake.clear()
            last_round, safe_seq = self.all_queued, self.safe_seq
            job = self._progress.next_to_close()
            if job and job.provisional:
                # They are tried once, since a close must not wait behind them.
                failure = self.worker.run({"score": [job.start, job.end, job.seq]})
                if not self._control.aborted:
                    if failure:
                        self._control.say(f"no provisional scores: {failure}")
                    self._progress.mark_closed(job)
                    on_closed()
            elif job:
                work = {"close": [job.start, job.end, job.seq], "fold_before": job.end}
                if self._until_done(work, f"close {self._calendar.iso(job.start)}"):
                    self._progress.mark_closed(job)
                    on_closed()
            elif last_round:
                return
            elif safe_seq and self._control.endless and time.monotonic() >= self._retention_due:
                self._expire(safe_seq)
            else:
                self.note_located(safe_seq or 0)
                self.wake.wait(1)

    def note_located(self, seq: int) -> None:
        if seq > (self._progress.counter(LOCATED) or 0):
            self._progress.set_counter(LOCATED, seq)

    def fold_positions(self) -> None:
        if self._progress.position_days():
            self._until_done({"fold_before": FOR_EVER}, "store positions")

    def _expire(self, safe_seq: int) -> None:
        events_ms, results_ms = self._settings.events_kept_ms, self._settings.results_kept_ms
        job: dict[str, object] = {"expire": [now_ms() - events_ms, now_ms() - results_ms, safe_seq]}
        every_s = min(events_ms / 4000, _RETENTION_EVERY_S)
        if (failure := self.worker.run(job)) and not self._control.aborted:
            self._control.say(f"cannot apply retention: {failure}; trying again")
            every_s = min(every_s, _MAX_RETRY_S)
        self._retention_due = time.monotonic() + every_s

    def _until_done(self, job: dict[str, object], doing: str) -> bool:
        control, tries = self._control, 0
        while not control.aborted and (failure := self.worker.run(job)) and not control.aborted:
            tries += 1
            self.trouble = f"cannot {doing}" if tries >= _TRIES else None
            if tries >= _TRIES and (control.stopping.is_set() or not control.endless):
                raise UserError(f"cannot {doing}: {failure}; the events are kept")
            control.say(f"cannot {doing}: {failure}; trying again")
            control.stopping.wait(min(2 ** min(tries, 10) / 4, _MAX_RETRY_S))
        self.trouble = None
        return not control.aborted
