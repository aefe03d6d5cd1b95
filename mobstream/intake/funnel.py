"""Where all of a site's ways in meet: one at a time, deliveries become commits."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from mobstream.config import Settings
from mobstream.hostclock import HostClock
from mobstream.intake.channels import NATIVE, Channel
from mobstream.intake.messages import Delivery, decode_messages
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.ticks import Ticks
from mobstream.journal import FOR_EVER, Commit, Journal
from mobstream.notices import Notices
from mobstream.windows import Calendar

log = logging.getLogger(__name__)


class Funnel:
    def __init__(self, journal: Journal, ids: Ids, settings: Settings, *, quiet: bool) -> None:
        self.journal, self._ids, self._hold_ms = journal, ids, settings.hold_ms
        calendar = Calendar(settings.zone, settings.window_ms)
        self.clock = HostClock(journal)
        reached = journal.clock_at(FOR_EVER)
        self._ticks = Ticks(calendar, settings.grace_ms, journal.horizon(), reached)
        self._turn = threading.Lock()
        self._behind: set[object] = set()
        self._say = (lambda _warning: None) if quiet else Notices(log)

    def submit(
        self,
        channel: Channel,
        deliveries: list[Delivery],
        bookmark: tuple[str, bytes] | None = None,
    ) -> None:
        """Returns once the events and the bookmark are on disk. It waits out a full disk."""
        with self._turn:
            now = self.clock.now()
            decoder = replace(channel.decoder(self._ids, now), margin_ms=self.clock.margin_ms)
            commit = decode_messages(deliveries, channel.feed, decoder, self._hold_ms)
            self.clock.observe(commit.events, now)
            self._ticks.heard(commit.events, now + decoder.margin_ms)
            commit.horizon, commit.feed, commit.bookmark = (
                self._ticks.horizon,
                channel.name,
                bookmark,
            )
            self.journal.commit(self._ids.named(commit))
            self._ids.trim()
        which = "" if channel.name == NATIVE else f" from {channel.name}"
        for reason in +commit.rejects:
            self._say(f"rejected{which}: {reason}; `mobstream export rejects` has the counts")

    @contextmanager
    def catching_up(self) -> Iterator[None]:
        """Time stands still meanwhile, since older events may yet be read."""
        self._behind.add(source := object())
        try:
            yield
        finally:
            self._behind.discard(source)

    def tick(self, elapsed_ms: float) -> None:
        with self._turn:
            now = self.clock.earliest()
            if not self._behind and (clock := self._ticks.passed(elapsed_ms, now)) is not None:
                self.journal.commit(Commit(clock=clock))
