"""The listening socket. The server behind it is loaded when the first client connects."""

import errno
import logging
import os
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mobstream.errors import UserError
from mobstream.intake.listeners.webhooks import Webhooks
from mobstream.settings.declarations import Settings
from mobstream.status import Status
from mobstream.web.access import Guard
from mobstream.web.requests import SiteSource

log = logging.getLogger(__name__)

DEFAULT_PORT = 8750


@dataclass(frozen=True)
class HostedSite:
    """A site as the server sees it."""

    source: SiteSource
    status: Callable[[], Status]
    checks: Callable[[], dict[str, str | None]]
    last_erasure: Callable[[], int | None]


class HttpListener:
    """Add the sites and their webhooks, and then enter `serving`.

    `folder` is the data directory, as `Guard` takes it. A port with no sites needs none.
    """

    def __init__(self, settings: Settings, folder: Path | None = None) -> None:
        self.guard, self._settings = Guard(settings, folder), settings
        self.sites: dict[str, HostedSite] = {}
        self.webhooks: dict[str, Webhooks] = {}
        self.url, self.number = "", 0

    @contextmanager
    def bound(self) -> Iterator[None]:
        """Clients may connect from now on, and wait."""
        if self.sites and self.guard.is_shut:
            needs = f"http.host = {self._settings.http_host} needs a token in http.token_file"
            if not any(hooks.configs for hooks in self.webhooks.values()):
                raise UserError(f"{needs}, since other machines can reach it")
            log.warning("the dashboard, the API and metrics are shut: %s", needs)
        with self._bind() as self._socket:
            host, self.number = self._socket.getsockname()[:2]
            self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.number}"
            yield

    @contextmanager
    def serving(self, *, eager: bool = False) -> Iterator[None]:
        """`eager` loads everything at once, for a command whose point is the dashboard."""
        for site, hooks in self.webhooks.items():
            for name in hooks.configs:
                path = f"{site}/{name}" if len(self.webhooks) > 1 else name
                log.info("listening on %s/in/%s", self.url, path)
        stopped, stop = os.pipe()
        thread = threading.Thread(target=self._serve, args=(stopped, eager), daemon=True)
        thread.start()
        try:
            yield
        finally:
            os.write(stop, b".")
            thread.join()
            os.close(stop)
            os.close(stopped)

    def _serve(self, stopped: int, eager: bool) -> None:
        waiting = select.poll()
        for descriptor in (stopped, self._socket.fileno()):
            waiting.register(descriptor, select.POLLIN)
        if eager or stopped not in dict(waiting.poll()):
            from mobstream.web.server import serve

            serve(self, self._socket, stopped, eager=eager)

    def _bind(self) -> socket.socket:
        host, chosen = self._settings.http_host, self._settings.http_port
        port = DEFAULT_PORT if chosen is None else chosen
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            return socket.create_server((host, port), family=family)
        except OSError as error:
            # With no dashboard, the port is there only for senders, which could not follow it.
            if error.errno == errno.EADDRINUSE and chosen is None and self.sites:
                log.warning("port %d is taken, so a free one is used; http.port chooses", port)
                return socket.create_server((host, 0), family=family)
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
            raise UserError(
                f"cannot listen on {host}:{port}: {why}; see http.host and http.port"
            ) from None
