"""The connection to a dtn7-rs daemon: its WebSocket for routers, and its list of peers."""

import http.client
import json
import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect
from websockets.sync.connection import Connection
from websockets.uri import WebSocketURI, parse_uri

from mobstream.errors import RepeatedWarnings, UserError
from mobstream.routing.dtn7 import Packet, Router, is_request

log = logging.getLogger(__name__)

_PATH, _PEERS_PATH = "/ws/erouting", "/status/peers"
# These times are set by hand.
_TIMEOUT_S, _PAUSE_S = 5, 0.5  # To connect, and between tries or idle calls.
_REFUSED_PAUSE_S = 5
_PEERS_FRESH_S, _PEERS_RETRY_S = 0.25, 60
_NOT_A_PACKET = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class _Refused(Exception):
    """The daemon answers, and takes no router. The message is its reason, if it gave one."""


class _PeerList:
    """Reads the daemon's peers, since it tells no router of changes through its HTTP API."""

    def __init__(self, address: WebSocketURI, router: Router) -> None:
        self._address, self._router = address, router
        self._due, self._warned = 0.0, False

    def refresh(self) -> None:
        """The daemon asks about all its bundles at once, and one reading serves them all."""
        if time.monotonic() < self._due:
            return
        address = self._address
        kind = http.client.HTTPSConnection if address.secure else http.client.HTTPConnection
        try:
            with closing(kind(address.host, address.port, timeout=_TIMEOUT_S)) as connection:
                connection.request("GET", address.path.removesuffix(_PATH) + _PEERS_PATH)
                self._router.set_peers(json.load(connection.getresponse()))
            self._due, self._warned = time.monotonic() + _PEERS_FRESH_S, False
        except (OSError, http.client.HTTPException, *_NOT_A_PACKET):
            if not self._warned:
                log.warning("cannot read dtnd's %s, so some peers may be missed", _PEERS_PATH)
            self._due, self._warned = time.monotonic() + _PEERS_RETRY_S, True


def serve(url: str, router: Router, stop: threading.Event, when_idle: Callable[[], object]) -> None:
    """Answer the daemon until `stop` is set. Only the first connection must succeed.

    Raises `UserError` if that fails, or if `url` is not a WebSocket address. `when_idle` is called
    whenever no packet has come for half a second.
    """
    url, address = _address(url)
    shown, known, trouble = f"{address.host}:{address.port}", False, ""
    while not stop.is_set():
        try:
            # With a socket of our own, no proxy from the environment comes between.
            with (
                socket.create_connection((address.host, address.port), _TIMEOUT_S) as sock,
                connect(url, sock=_blocking(sock), open_timeout=_TIMEOUT_S, max_size=None) as link,
            ):
                _greeting(link, router)
                log.info("routing for dtnd at %s", shown)
                known, trouble = True, ""
                _follow(link, router, _PeerList(address, router), stop, when_idle)
        except (OSError, WebSocketException, _Refused) as error:
            if not known:
                raise UserError(_refusal(shown, error)) from None
            refused = isinstance(error, _Refused)
            said, trouble = trouble, _refusal(shown, error) if refused else f"lost dtnd at {shown}"
            if trouble != said:
                log.warning("%s; trying again", trouble)
            stop.wait(_REFUSED_PAUSE_S if refused else _PAUSE_S)


def _address(url: str) -> tuple[str, WebSocketURI]:
    try:
        url = url if parse_uri(url).path.strip("/") else url.rstrip("/") + _PATH
        return url, parse_uri(url)
    except (WebSocketException, ValueError):
        raise UserError("the daemon's address must look like ws://127.0.0.1:3000") from None


def _blocking(sock: socket.socket) -> socket.socket:
    sock.settimeout(None)
    return sock


def _refusal(shown: str, error: Exception) -> str:
    if isinstance(error, OSError):
        return f"cannot reach dtnd at {shown}: {error.strerror or 'it does not answer'}"
    if isinstance(error, _Refused) and str(error):
        return f"dtnd at {shown} refuses this router: {str(error)!r}"
    return f"{shown} takes no router; it must be a dtnd started with `-r external` that has none"


def _greeting(link: Connection, router: Router) -> None:
    """A router that is taken gets the daemon's state. A second one gets `Error`, and a close."""
    reason = ""
    with suppress(*_NOT_A_PACKET):
        packet: Packet = json.loads(link.recv(_TIMEOUT_S))
        if packet["type"] != "Error":
            _reply(link, router, packet)
            return
        reason = str(packet["reason"])[:200]
    raise _Refused(reason)


def _follow(
    link: Connection,
    router: Router,
    peers: _PeerList,
    stop: threading.Event,
    when_idle: Callable[[], object],
) -> None:
    warn = RepeatedWarnings(log)
    while not stop.is_set():
        try:
            packet: Packet = json.loads(link.recv(_PAUSE_S))
            if packet["type"] == "Error":
                warn(f"dtnd reports an error: {str(packet['reason'])[:200]!r}")
            elif is_request(packet):
                peers.refresh()
            _reply(link, router, packet)
        except TimeoutError:
            when_idle()
        except _NOT_A_PACKET:
            warn("ignored a packet from dtnd that is not of the external routing protocol")


def _reply(link: Connection, router: Router, packet: Packet) -> None:
    if answer := router.answer(packet):
        link.send(json.dumps(answer))
