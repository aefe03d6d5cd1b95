"""`RouteClient`: forwarding decisions on a carrier, by the last routes that reached it."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Protocol, Self

from mobstream.carrier.cache import RouteCache
from mobstream.errors import UserError
from mobstream.routing.rule import Decision, RouteTable, check_question, decide

log = logging.getLogger(__name__)

KEEP = timedelta(days=7)  # Set by hand: a week away, and half of what routes are made from.
_NO_ROUTES = RouteTable({}, {}, memoryview(b""), {}, 1.0)
_RETRY_S = 10  # Set by hand. A carrier may be in range of the service only briefly.


class NoRoutes(Exception):
    """A source gave nothing this time. The message says why, in one line."""


class Source(Protocol):
    """A way to the service."""

    def update(self, cache: RouteCache, stop: threading.Event) -> float:
        """Put what is new in the cache, and return the seconds to wait. Raises `NoRoutes`."""

    def close(self) -> None: ...


class RouteClient:
    """Keeps the routes up to date in a thread, from `start` to `close` or within a `with`.

    `cache` is a file for them. They are erased once the source has been silent for `keep`.
    Decisions never wait for the network, and threads may share a client.
    """

    def __init__(
        self,
        source: Source,
        cache: str | os.PathLike[str],
        keep: timedelta = KEEP,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if keep <= timedelta():
            raise UserError("routes must be kept for some time")
        self._source = source
        self._cache = RouteCache(Path(cache).expanduser(), keep.total_seconds(), clock)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="routes", daemon=True)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """A request that is under way is waited for."""
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join()

    def routes(self) -> RouteTable | None:
        """None until the first have come, and once they are too old."""
        return current.table if (current := self._cache.current()) else None

    def decide(
        self, carrier: str, peers: Sequence[str], destination: str, best: float | None = None
    ) -> Decision:
        """As `Forwarder.decide`, but with no routes a message goes only to its destination."""
        check_question(carrier, peers, destination, best)
        return decide(self.routes() or _NO_ROUTES, carrier, peers, destination, best)

    def _follow(self) -> None:
        wait_s, trouble = 0.0, ""
        while not self._stop.wait(wait_s):
            self._cache.expire()
            try:
                wait_s, trouble = self._source.update(self._cache, self._stop), ""
            except NoRoutes as why:
                # Being cut off is usual for a carrier, so it is said once.
                if str(why) != trouble:
                    log.warning("%s; trying again", why)
                wait_s, trouble = _RETRY_S, str(why)
        self._source.close()
