"""Whom a carrier should copy a message to, by the latest published routes."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path

from mobstream.errors import UserError
from mobstream.results.archive import Archive
from mobstream.routing.rule import Decision, check_question, decide
from mobstream.routing.store import Edition, Routes, RouteStore


class Forwarder:
    """Follows a data directory as routes are made and refreshed. Several threads may share one."""

    def __init__(self, archive: Archive) -> None:
        self._store, self._folder = archive.store, archive.data.windows
        self._routes = archive.of(RouteStore)
        self._lock = threading.Lock()
        self._listing: list[str] | None = None
        self._source: Path | None = None
        self._closed: Edition | None = None
        self._refreshed: Edition | None = None
        self._refreshed_stamp: tuple[int, int] | None = None

    def decide(
        self, carrier: str, peers: Sequence[str], destination: str, best: float | None = None
    ) -> Decision:
        """As `decide`, by the latest routes. Names are as the tables show them."""
        check_question(carrier, peers, destination, best)
        return decide(self.routes(), carrier, peers, destination, best)

    def routes(self) -> Routes:
        """The latest routes. Raises `UserError` if there are none."""
        if (routes := self.routes_or_none()) is None:
            raise UserError(
                "there are no routes yet; they take a closed window,"
                " and `routing` among the `analyses`"
            )
        return routes

    def routes_or_none(self) -> Routes | None:
        return latest.routes if (latest := self.latest()) else None

    def latest(self) -> Edition | None:
        """The routes of the latest window that has any, or refreshed ones if those are newer."""
        with self._lock:
            # Listed before it is read, so that a change meanwhile is noticed at the next call.
            listing = [name for name in os.listdir(self._folder) if name[0] != "."]  # noqa: PTH208
            if listing != self._listing or (self._source and not self._source.exists()):
                self._load_closed()
                self._listing = listing
            if (stamp := _stamp(self._routes.refreshed_file)) != self._refreshed_stamp:
                self._refreshed, self._refreshed_stamp = self._routes.refreshed(), stamp
            editions = filter(None, (self._closed, self._refreshed))
            return max(editions, key=lambda edition: edition.as_of, default=None)

    def _load_closed(self) -> None:
        for window in reversed(self._store.windows()):
            source = window.folder / "relays.parquet"
            if source == self._source and source.exists():
                return
            if edition := Edition.of(window):
                self._source, self._closed = source, edition
                return
        self._source = self._closed = None


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        found = file.stat()
    except FileNotFoundError:
        return None
    return found.st_ino, found.st_mtime_ns
