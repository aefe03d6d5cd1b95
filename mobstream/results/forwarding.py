"""Whom a carrier should copy a message to, by the latest published routes."""

import os
import threading
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Literal, NamedTuple

from mobstream.errors import UserError
from mobstream.results.archive import Archive
from mobstream.routing.store import Routes


class Decision(NamedTuple):
    """The peers that get a copy of a message, and why."""

    copy_to: list[str]
    """The most useful first."""
    best: float
    """The best utility that the message has now seen. The carrier and each new copy keep it."""
    basis: Literal["delivery", "routes", "relays"] = "routes"
    """The destination is at hand; or it has routes; or it has none, and relays are ranked."""


class Forwarder:
    """Follows a data directory as its windows close. Several threads may share one."""

    def __init__(self, archive: Archive) -> None:
        self._store, self._folder = archive.store, archive.data.windows
        self._lock = threading.Lock()
        self._listing: list[str] | None = None
        self._source: Path | None = None
        self._routes: Routes | None = None

    def decide(
        self, carrier: str, peers: Sequence[str], destination: str, best: float | None = None
    ) -> Decision:
        """As `decide`, by the latest routes. Names are as the tables show them."""
        _check(carrier, peers, destination, best)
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
        with self._lock:
            # Listed before it is read, so that a change meanwhile is noticed at the next call.
            listing = [name for name in os.listdir(self._folder) if name[0] != "."]  # noqa: PTH208
            if listing != self._listing or (self._source and not self._source.exists()):
                self._load()
                self._listing = listing
            return self._routes

    def _load(self) -> None:
        for window in reversed(self._store.windows()):
            source = window.folder / "relays.parquet"
            if source == self._source and source.exists():
                return
            if routes := Routes.of(window):
                self._source, self._routes = source, routes
                return
        self._source = self._routes = None


def decide(
    routes: Routes, carrier: str, peers: Sequence[str], destination: str, best: float | None
) -> Decision:
    """Copy to each peer whose utility exceeds `forward_slack` times the best seen so far.

    The carrier's own utility counts as seen. A destination in range gets the only copy.
    """
    others = [peer for peer in dict.fromkeys(peers) if peer != carrier]
    if carrier == destination or destination in others:
        return Decision([destination] * (carrier != destination), 1.0, "delivery")
    own, *theirs = routes.towards(destination, [carrier, *others])
    seen = max(own, float(best or 0))
    ranked = sorted(zip(theirs, others, strict=True), key=lambda pair: -pair[0])
    copy_to = [peer for utility, peer in ranked if utility > routes.slack * seen]
    basis: Literal["routes", "relays"]
    basis = "routes" if destination in routes.destinations else "relays"
    return Decision(copy_to, max([seen, *theirs]), basis)


def _check(carrier: object, peers: object, destination: object, best: object) -> None:
    for role, name in {"carrier": carrier, "destination": destination}.items():
        if not _is_name(name):
            raise UserError(f"{role} must be a name, as the tables show it")
    if isinstance(peers, str) or not isinstance(peers, Sequence) or not all(map(_is_name, peers)):
        raise UserError("peers must be a list of names, as the tables show them")
    if best is not None and (
        isinstance(best, bool) or not isinstance(best, Real) or best < 0 or not best <= 1
    ):
        raise UserError("best must be a number from 0 to 1, or left out for a new message")


def _is_name(value: object) -> bool:
    return isinstance(value, str) and bool(value)
