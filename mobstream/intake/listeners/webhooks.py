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
PATIENCE_S = 10


class Webhooks:
    """A site's feeds that have a secret. The server in `mobstream.web` brings their requests."""

    def __init__(self, channels: list[FeedConfig]) -> None:
        self.channels = {channel.name: channel for channel in channels if channel.secret}
        self._secrets = {channel.name: channel.secret() for channel in channels if channel.secret}
        self._say = RepeatedWarnings(log)
        self._started, self._changed = threading.Event(), threading.Condition()
        self._funnel: JournalWriter | None = None
        self._in_hand = 0

    def run(self, funnel: JournalWriter, stop: threading.Event) -> None:
        """Accept requests until `stop`, and then finish those in hand."""
        self._funnel = funnel
        self._started.set()
        stop.wait()
        with self._changed:
            self._funnel = None
            self._changed.wait_for(lambda: not self._in_hand)

    def take(self, name: str, headers: dict[str, str], body: bytes) -> HTTPStatus:
        """The names of `headers` are in lower case."""
        channel = self.channels[name]
        if not channel.feed.authentic(headers, body, self._secrets[name]):
            self._say(f"a request to /in/{name} did not prove the secret")
            return HTTPStatus.UNAUTHORIZED
        self._started.wait(PATIENCE_S)
        with self._changed:
            if not (funnel := self._funnel):
                return HTTPStatus.SERVICE_UNAVAILABLE
            self._in_hand += 1
        try:
            funnel.submit(channel, [Delivery(body)])
        except sqlite3.Error:
            return HTTPStatus.SERVICE_UNAVAILABLE
        finally:
            with self._changed:
                self._in_hand -= 1
                self._changed.notify()
        return HTTPStatus.OK
