"""Whom a carrier should copy a message to, by the latest published routes."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path

from mobstream.errors import UserError
from mobstream.results.archive import Archive
from mobstream.results.store import StoredWindow
from mobstream.routing.rule import Decision, check_question, decide
from mobstream.routing.store import Routes


class Forwarder:
    """Follows a data directory as its windows close. Several threads may share one."""

    def __init__(self, archive: Archive) -> None:
        self._store, self._folder = archive.store, archive.data.windows
        self._lock = threading.Lock()
        self._listing: list[str] | None = None
        self._source: Path | None = None
        self._latest: tuple[StoredWindow, Routes] | None = None

    def decide(
        self, carrier: str, peers: Sequence[str], destination: str, best: float | None = None
    ) -> Decision:
        """As `decide`, by the latest routes. Names are as the tables show them."""
        check_question(carrier, peers, destination, best)
        return decide(self.routes(), carrier, peers, destination, best)

    def routes(self) -> Routes:
        """Those of the latest window that has any."""
        if (routes := self.routes_or_none()) is None:
            raise UserError(
                "there are no routes yet; they take a closed window,"
                " and `routing` among the `analyses`"
            )
        return routes

    def routes_or_none(self) -> Routes | None:
        return latest[1] if (latest := self.latest()) else None

    def latest(self) -> tuple[StoredWindow, Routes] | None:
        """The latest window that has routes, and those."""
        with self._lock:
            # Listed before it is read, so that a change meanwhile is noticed at the next call.
            listing = [name for name in os.listdir(self._folder) if name[0] != "."]  # noqa: PTH208
            if listing != self._listing or (self._source and not self._source.exists()):
                self._load()
                self._listing = listing
            return self._latest

    def _load(self) -> None:
        for window in reversed(self._store.windows()):
            source = window.folder / "relays.parquet"
            if source == self._source and source.exists():
                return
            if routes := Routes.of(window):
                self._source, self._latest = source, (window, routes)
                return
        self._source = self._latest = None
