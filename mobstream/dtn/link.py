"""The WebSocket between a dtn7-rs daemon and its router."""

import json
import logging
import socket
import threading
from collections.abc import Callable

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect
from websockets.sync.connection import Connection
from websockets.uri import parse_uri

from mobstream.dtn.erouting import Router
from mobstream.errors import UserError

log = logging.getLogger(__name__)

_PATH = "/ws/erouting"
_PATIENCE_S, _PAUSE_S = 5, 0.5


def serve(url: str, router: Router, stop: threading.Event, when_idle: Callable[[], object]) -> None:
    """Answer the daemon until `stop` is set. Only the first connection must succeed."""
    url, host, port = _address(url)
    shown, known, lost = f"{host}:{port}", False, False
    while not stop.is_set():
        try:
            # With a socket of our own, no proxy from the environment comes between.
            with (
                socket.create_connection((host, port), _PATIENCE_S) as sock,
                connect(url, sock=_blocking(sock), open_timeout=_PATIENCE_S, max_size=None) as link,
            ):
                _handle(link, router, link.recv(_PATIENCE_S))
                log.info("routing for dtnd at %s", shown)
                known, lost = True, False
                _follow(link, router, stop, when_idle)
        except (OSError, WebSocketException) as error:
            if not known:
                raise UserError(_refusal(shown, error)) from None
            if not lost:
                log.warning("lost dtnd at %s; trying again", shown)
            lost = True
            stop.wait(_PAUSE_S)


def _address(url: str) -> tuple[str, str, int]:
    try:
        parts = parse_uri(url)
    except (WebSocketException, ValueError):
        raise UserError("the daemon's address must look like ws://127.0.0.1:3000") from None
    return url if parts.path.strip("/") else url.rstrip("/") + _PATH, parts.host, parts.port


def _blocking(sock: socket.socket) -> socket.socket:
    sock.settimeout(None)
    return sock


def _refusal(shown: str, error: Exception) -> str:
    if isinstance(error, OSError):
        return f"cannot reach dtnd at {shown}: {error.strerror or 'it does not answer'}"
    return f"{shown} takes no router; it must be a dtnd started with `-r external` that has none"


def _follow(
    link: Connection, router: Router, stop: threading.Event, when_idle: Callable[[], object]
) -> None:
    while not stop.is_set():
        try:
            message = link.recv(_PAUSE_S)
        except TimeoutError:
            when_idle()
        else:
            _handle(link, router, message)


def _handle(link: Connection, router: Router, message: str | bytes) -> None:
    try:
        answer = router.answer(json.loads(message))
    except (ValueError, LookupError, TypeError, AttributeError):
        log.warning("ignored a packet from dtnd that is not of the external routing protocol")
        return
    if answer:
        link.send(json.dumps(answer))
