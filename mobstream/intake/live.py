"""Running every configured way in, until the service stops or one of them fails."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial

from mobstream.broker import Broker
from mobstream.errors import UserError
from mobstream.intake.feed_config import NATIVE, FeedConfig, configured_feeds, feed_named
from mobstream.intake.listeners.files import follow_files, follow_stdin
from mobstream.intake.listeners.mqtt import MqttListener
from mobstream.intake.listeners.syslog import receive_syslog, syslog_address
from mobstream.intake.listeners.webhooks import Webhooks
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.writer import JournalWriter
from mobstream.journal.records import Journal
from mobstream.settings.declarations import Settings

log = logging.getLogger(__name__)

_TICK_MS = 250  # How often the event-time clock is told that time has passed. Set by hand.


class LiveIntake:
    """Every configured listener. Making it raises `UserError` if there is none."""

    endless = leave_open = True

    def __init__(
        self,
        settings: Settings,
        broker: Broker | None,
        *,
        only: str | None = None,
        dry_run: bool = False,
    ) -> None:
        """`only` names the one feed to listen for. A dry run takes only what comes from now on."""
        self._settings, self._dry_run = settings, dry_run
        self.greeting = ""
        """Logged at the start."""
        self.ticked_at = time.monotonic()
        """A tick waits for the commit in hand, so this stands still while the intake is stuck."""
        configs = configured_feeds(settings)
        if broker:
            own = (f"mobstream/{settings.site}/in/#",)
            native = feed_named(NATIVE, settings)
            configs.append(FeedConfig(NATIVE, native.feed, native.timeout_s, own))
        if only:
            configs = [c for c in configs if c.name == only] or [feed_named(only, settings)]
        if (on_topics := [config for config in configs if config.topics]) and not broker:
            raise UserError(f"feeds.{on_topics[0].name} needs a broker; name it with --broker")
        self.mqtt = MqttListener(broker, settings.site, on_topics) if broker and on_topics else None
        self._listeners: list[Callable[[JournalWriter, threading.Event], None]] = []
        for config in configs:
            if config.follow:
                self._listeners.append(partial(follow_files, config, from_end=dry_run))
            if config.stdin:
                self._listeners.append(partial(follow_stdin, config))
            for address in config.syslog:
                self._listeners.append(partial(receive_syslog, config, syslog_address(address)))
        if sum(config.stdin for config in configs) > 1:
            raise UserError("only one feed can read stdin")
        self.webhooks = Webhooks(configs)
        """They hear only what an HTTP server hands them."""
        if self.webhooks.configs:
            self._listeners.append(self.webhooks.run)
        if self.mqtt:
            self._listeners.append(self.mqtt.run)
        if not self._listeners:
            raise UserError(
                "name the broker with --broker mqtt://host:port, or give a feed a way in"
            )

    def run(self, journal: Journal, ids: Ids, stop: threading.Event) -> None:
        """Run each listener in a thread until `stop` is set, or raise what one of them raised."""
        if self.greeting:
            log.info("%s", self.greeting)
        writer, done = (
            JournalWriter(journal, ids, self._settings, quiet=self._dry_run),
            threading.Event(),
        )
        with ThreadPoolExecutor(len(self._listeners)) as pool:
            try:
                running = [pool.submit(listener, writer, done) for listener in self._listeners]
                while not stop.is_set():
                    ended, going = wait(running, _TICK_MS / 1000, FIRST_EXCEPTION)
                    if not going or any(future.exception() for future in ended):
                        break
                    # Time stands still while the broker may be holding events for us.
                    if self.mqtt is None or self.mqtt.subscribed.is_set():
                        writer.tick(_TICK_MS)
                    writer.clock.save(if_due=True)
                    self.ticked_at = time.monotonic()
            finally:
                done.set()
        for future in running:
            future.result()
