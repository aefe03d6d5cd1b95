"""Checking the host's clock against the journal's own record of time.

The journal keeps a trusted time, which follows the host's clock while that runs steadily. When the
host's clock jumps, the trusted time goes on by the time that passes, and the jump is in doubt.
After a restart, a long stop looks the same as a jump forward, and is treated as one. The doubt
ends when the host's clock comes back, or when the events' own times show that the jump was real.
"""

import json
import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mobstream.journal.records import FOR_EVER, Journal
from mobstream.model.events import DAY_MS, MINUTE_MS, SECOND_MS, Events, ends
from mobstream.model.units import duration_text

log = logging.getLogger(__name__)

# All of these times are set by hand. The host's clock is in doubt outside the first two.
_MAX_BEHIND_MS = MINUTE_MS
_MAX_AHEAD_MS = 60 * MINUTE_MS
"""A shorter stop raises no doubt, so retention can be this much early."""
_PROMPT_MS = 5 * MINUTE_MS
"""An event that is no older than this by the host's clock speaks for that clock."""
_VOTE_MS = 3 * SECOND_MS  # Events for and against a jump are counted over this long.
_UNOPPOSED_MS, _LONGEST_BEHIND_MS = DAY_MS, 7 * DAY_MS
"""A jump is accepted after a day in which no event opposes it; a jump back, after a week anyway."""
_LONGEST_STOP_MS = 30 * DAY_MS
"""As long as the broker keeps our session."""
_SYNCHRONISED_MS = 60 * MINUTE_MS
"""A host with no clock battery boots with a stale time, which is corrected within this long."""
_MAX_STEP_MS = MINUTE_MS
_SAVE_EVERY_MS = MINUTE_MS


def boot_id() -> str:
    """It changes when the machine restarts. Only Linux has one."""
    file = Path("/proc/sys/kernel/random/boot_id")
    return file.read_text().strip() if file.exists() else ""


class Cutoff(NamedTuple):
    """Which times of arrival are past a retention period. All are epoch milliseconds."""

    before: int
    after: int = FOR_EVER
    """Later stamps were made by a clock that was ahead, and their period is over too."""
    spared: tuple[tuple[int, int], ...] = ()
    """Spans of stamps that were made by a clock that was behind, and are younger than they look."""

    def passed(self, arrived: float) -> bool:
        spared = any(first <= arrived <= last for first, last in self.spared)
        return (arrived < self.before and not spared) or arrived > self.after

    def sql(self, column: str = "arrived") -> str:
        """`passed`, as a condition on a column."""
        spared = "".join(f" AND {column} NOT BETWEEN {a:d} AND {b:d}" for a, b in self.spared)
        return f"({column} < {self.before:d}{spared} OR {column} > {self.after:d})"


@dataclass
class ClockRecord:
    """What the journal keeps of the host's clock. It is part of the data format."""

    trusted: int
    jump_ms: int = 0
    """How far the host's clock is ahead of the trusted time while that is in doubt, or 0."""
    doubted_ms: int = 0
    unopposed_ms: int = 0
    settled: int = 0
    """When the last doubt ended."""
    boot: str = ""
    unsure_ms: int = 0
    """For how much longer a clock that was just started may be behind by less than the stop."""
    behind: list[Sequence[int]] = field(default_factory=list)
    """For each time that it was behind: its first and last readings, and the time at the last."""

    @classmethod
    def read(cls, journal: Journal, now: int) -> "ClockRecord":
        """A journal with no record yet is trusted up to its last arrival."""
        if body := journal.db.value("SELECT body FROM host_clock"):
            return cls(**json.loads(body))
        return cls(journal.db.value("SELECT arrived FROM records ORDER BY seq DESC LIMIT 1") or now)

    def cutoff(self, kept_ms: int, now: int) -> Cutoff:
        """What has surely been kept for `kept_ms`, when the host's clock reads `now`."""
        before = min(now, self.trusted + (0 if self.jump_ms else _MAX_AHEAD_MS)) - kept_ms
        steady = not self.jump_ms and now >= self.trusted - _MAX_BEHIND_MS
        after = now + _MAX_AHEAD_MS if steady and 0 < self.settled < before else FOR_EVER
        return Cutoff(before, after, tuple((a, b) for a, b, at in self.behind if at >= before))

    def doubt(self) -> str | None:
        """What is in doubt and what follows from that, in words."""
        if not self.jump_ms:
            return None
        last = f"{datetime.fromtimestamp(self.trusted / SECOND_MS, UTC):%Y-%m-%d %H:%M} UTC"
        gap = f"the host's clock is {duration_text(abs(self.jump_ms) / SECOND_MS)}"
        if self.jump_ms < 0:
            return f"{gap} behind the journal's ({last}); events are kept, and deletions wait"
        return f"{gap} ahead of the journal's ({last}); deletions wait until events confirm it"


class HostClock:
    """Keeps a journal's `ClockRecord` up to date. Any thread may call it.

    `steady` gives seconds that never jump, and `boot` stands in for the id of this boot.
    """

    def __init__(
        self,
        journal: Journal,
        steady: Callable[[], float] = time.monotonic,
        boot: str = "",
    ) -> None:
        self._journal, self._wall, self._steady = journal, journal.now, steady
        self.record = ClockRecord.read(journal, journal.now())
        if self.record.boot not in ("", boot := boot or boot_id()):
            self.record.unsure_ms = _SYNCHRONISED_MS
        self.record.boot = boot
        self._lock = threading.Lock()
        self._read_at_ms = int(steady() * SECOND_MS)
        self._unsaved_ms = _SAVE_EVERY_MS
        self._votes, self._voting_ms = 0, 0

    def now(self) -> int:
        """The likeliest time, for events that lack a year or have no time at all.

        It is the host's, unless that has jumped back, or further ahead than a stop would explain.
        """
        with self._lock:
            host = self._read()
            return host if 0 <= self.record.jump_ms <= _LONGEST_STOP_MS else self.record.trusted

    def earliest(self) -> int:
        """No window may close after this time."""
        return min(self._wall(), self.now())

    @property
    def margin_ms(self) -> int:
        """How much later than `now` it may be, since the length of a stop cannot be known."""
        jump_ms = self.record.jump_ms
        if not (jump_ms or self.record.unsure_ms):
            return 0
        return _LONGEST_STOP_MS + jump_ms * (jump_ms > _LONGEST_STOP_MS)

    def observe(self, events: Events, now: int) -> None:
        """Let events that arrived at `now` speak for or against a jump."""
        if not self.record.jump_ms:
            return
        with self._lock:
            host = self._read()
            for rows in events.values():
                over = ends(rows)
                # A time that was reckoned from the arrival, in whole seconds, says nothing.
                over = over[(over - now + 1) % SECOND_MS > 2]
                agreeing = (over >= host - _PROMPT_MS) & (over <= host + _MAX_BEHIND_MS)
                # Nor does an old trace.
                recent = over >= min(host, self.record.trusted) - DAY_MS
                if opposed := int(np.count_nonzero(recent & ~agreeing)):
                    self.record.unopposed_ms = 0
                self._votes += int(np.count_nonzero(agreeing)) - opposed

    def save(self, *, if_due: bool = False) -> None:
        """Write the record; with `if_due`, only once a minute or when a doubt begins or ends."""
        with self._lock:
            self._read()
            if if_due and self._unsaved_ms < _SAVE_EVERY_MS:
                return
            body, self._unsaved_ms = json.dumps(asdict(self.record)).encode(), 0
        self._journal.db.change("INSERT OR REPLACE INTO host_clock VALUES (1, ?)", (body,))

    def _read(self) -> int:
        """The host's time, once the record has taken account of it."""
        record, host, steady_ms = self.record, self._wall(), int(self._steady() * SECOND_MS)
        # A longer pause, such as a suspended machine's, counts as a stop.
        elapsed_ms = min(max(steady_ms - self._read_at_ms, 0), _MAX_STEP_MS)
        self._read_at_ms = steady_ms
        self._unsaved_ms += elapsed_ms
        record.trusted += elapsed_ms
        record.unsure_ms = max(record.unsure_ms - elapsed_ms, 0)
        jump_ms = host - record.trusted
        if -_MAX_BEHIND_MS <= jump_ms <= _MAX_AHEAD_MS:
            self._trust(host, "agrees with the journal again")
        elif abs(jump_ms - record.jump_ms) > _MAX_BEHIND_MS:
            self._begin_doubt(host, jump_ms)
        elif self._proves_real(elapsed_ms):
            del record.behind[len(record.behind) - (jump_ms < 0) :]
            self._trust(host, "is confirmed")
        elif jump_ms < 0:
            # The span reaches past the next save, in case of a crash before that.
            record.behind[-1] = (record.behind[-1][0], host + 2 * _SAVE_EVERY_MS, record.trusted)
        return host

    def _begin_doubt(self, host: int, jump_ms: int) -> None:
        record = self.record
        record.jump_ms, record.doubted_ms, record.unopposed_ms = jump_ms, 0, 0
        if jump_ms < 0:
            record.behind.append((host - _MAX_STEP_MS, host + 2 * _SAVE_EVERY_MS, record.trusted))
        self._votes, self._voting_ms, self._unsaved_ms = 0, 0, _SAVE_EVERY_MS
        log.warning("%s", record.doubt())

    def _proves_real(self, elapsed_ms: int) -> bool:
        record = self.record
        record.doubted_ms += elapsed_ms
        record.unopposed_ms += elapsed_ms
        self._voting_ms += elapsed_ms
        if self._voting_ms >= _VOTE_MS:
            votes, self._votes, self._voting_ms = self._votes, 0, 0
            if votes > 0:
                return True
        too_long = record.jump_ms < 0 and record.doubted_ms >= _LONGEST_BEHIND_MS
        return too_long or record.unopposed_ms >= _UNOPPOSED_MS

    def _trust(self, host: int, why: str) -> None:
        record = self.record
        if record.jump_ms:
            log.info("the host's clock %s", why)
            record.jump_ms, record.settled, self._unsaved_ms = 0, host, _SAVE_EVERY_MS
        record.trusted = host
