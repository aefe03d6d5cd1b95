"""Running uvicorn on a thread of its own, over a socket that is already listening.

This is the only module that relies on uvicorn's internals: its protocol class and its main loop.
So uvicorn has an upper pin, and tests/web/test_server.py fails if either changes.
"""

import asyncio
import logging
import socket
from contextlib import closing
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from mobstream.intake.listeners.webhooks import PATIENCE_S
from mobstream.web.app import Application
from mobstream.web.listener import HttpListener

_MAX_CONNECTIONS = 256  # Further clients get 503. Set by hand.


class _HeaderTimeoutProtocol(H11Protocol):
    """Hangs up on a client that does not finish its request's headers, as uvicorn never would."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._expect_a_request()

    def on_response_complete(self) -> None:
        self._expect_a_request()
        super().on_response_complete()

    def _expect_a_request(self) -> None:
        self.loop.call_later(PATIENCE_S, self._hang_up_unless_past, self.cycle)

    def _hang_up_unless_past(self, last_request: object) -> None:
        if self.cycle is last_request:
            self.transport.close()


class _Server(uvicorn.Server):
    stopped: int

    async def main_loop(self) -> None:
        """Sleeps until it is told to stop, where uvicorn's wakes ten times a second."""
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self.stopped, stopping.set)
        await stopping.wait()
        loop.remove_reader(self.stopped)
        self.config.app.readers.close()  # type: ignore[union-attr]


def serve(listener: HttpListener, bound: socket.socket, stopped: int, *, eager: bool) -> None:
    """Serve on the socket `bound` until the descriptor `stopped` can be read."""
    # Its warnings are about clients' mistakes. Addresses and paths are never logged.
    logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
    with closing(Application(listener)) as application:
        if eager:
            application.readers.warm_up()
        config = uvicorn.Config(
            application,
            http=_HeaderTimeoutProtocol,
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            limit_concurrency=_MAX_CONNECTIONS,
            timeout_graceful_shutdown=1,
        )
        server = _Server(config)
        server.stopped = stopped
        server.run([bound])
