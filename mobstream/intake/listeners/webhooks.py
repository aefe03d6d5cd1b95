"""Webhooks. A request must prove its feed's secret, and gets 200 after the commit."""

import logging
import sqlite3
import threading
from http import HTTPStatus

from mobstream.errors import RepeatedWarnings
from mobstream.intake.feed_config import FeedConfig
from mobstream.intake.messages import Delivery
from mobstream.intake.writer import JournalWriter

log = logging.getLogger(__name__)

MAX_REQUESTS = 16
"""Each may hold a body of 16 MiB while it waits its turn."""
PATIENCE_S = 10  # The longest wait at each step of a request. Set by hand.


class Webhooks:
    """A site's feeds that have a secret. The server in `mobstream.web` brings their requests."""

    def __init__(self, configs: list[FeedConfig]) -> None:
        self.configs = {config.name: config for config in configs if config.secret}
        self._secrets = {config.name: config.secret() for config in configs if config.secret}
        self._warn = RepeatedWarnings(log)
        self._started, self._changed = threading.Event(), threading.Condition()
        self._writer: JournalWriter | None = None
        self._in_hand = 0

    def run(self, writer: JournalWriter, stop: threading.Event) -> None:
        """Accept requests until `stop`, and then finish those in hand."""
        self._writer = writer
        self._started.set()
        stop.wait()
        with self._changed:
            self._writer = None
            self._changed.wait_for(lambda: not self._in_hand)

    def take(self, name: str, headers: dict[str, str], body: bytes) -> HTTPStatus:
        """The names of `headers` are in lower case."""
        config = self.configs[name]
        if not config.feed.authentic(headers, body, self._secrets[name]):
            self._warn(f"a request to /in/{name} did not prove the secret")
            return HTTPStatus.UNAUTHORIZED
        self._started.wait(PATIENCE_S)
        with self._changed:
            if not (writer := self._writer):
                return HTTPStatus.SERVICE_UNAVAILABLE
            self._in_hand += 1
        try:
            writer.submit(config, [Delivery(body)])
        except sqlite3.Error:
            return HTTPStatus.SERVICE_UNAVAILABLE
        finally:
            with self._changed:
                self._in_hand -= 1
                self._changed.notify()
        return HTTPStatus.OK
