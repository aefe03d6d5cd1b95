"""Syslog over UDP and TCP. It has no acknowledgement, so what is sent while we are down is lost."""

import logging
import re
import selectors
import socket
import threading
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from mobstream.errors import UserError
from mobstream.intake.feed_config import FeedConfig
from mobstream.intake.messages import Delivery
from mobstream.intake.writer import JournalWriter

log = logging.getLogger(__name__)

# These limits are set by hand.
MAX_LINE_BYTES = 1 << 16
MAX_CONNECTIONS = 900  # Below the usual limit of 1,024 open files.
_GROUP_S, _GROUP_LINES = 0.05, 5000  # Lines are committed when either is reached.
_IDLE_WAIT_S = 0.25
_UDP_BUFFER_BYTES = 8 << 20  # Holds what arrives during a commit.
_COUNTED = re.compile(rb"([1-9]\d{0,4}) (?=<)")


class Address(NamedTuple):
    """Where syslog is received, and over which transport."""

    scheme: str
    host: str
    port: int


def syslog_address(text: str) -> Address:
    """
    >>> syslog_address("udp://:5514")
    Address(scheme='udp', host='127.0.0.1', port=5514)
    """
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in ("udp", "tcp") and url.port:
            return Address(url.scheme, url.hostname or "127.0.0.1", url.port)
    raise UserError(f"syslog must be udp://host:port or tcp://host:port, not {text!r}")


def frames(data: bytes) -> tuple[list[bytes], bytes]:
    """The whole messages in a TCP stream, counted or a line each (RFC 6587), and the rest.

    >>> frames(b"7 <14>a\\nb<14>c\\n5 <14")
    ([b'<14>a\\nb', b'<14>c'], b'5 <14')
    """
    messages, at = [], 0
    while at < len(data):
        counted = _COUNTED.match(data, at)
        start = counted.end() if counted else at
        stop = start + int(counted[1]) if counted else data.find(b"\n", at)
        if not 0 <= stop <= len(data):
            break
        messages.append(data[start:stop])
        at = stop if counted else stop + 1
    return messages, data[at:]


def receive_syslog(
    config: FeedConfig, address: Address, writer: JournalWriter, stop: threading.Event
) -> None:
    """Commit what arrives until `stop` is set. Raises `UserError` if it cannot listen."""
    with ExitStack() as stack:
        server = stack.enter_context(_bound(address))
        selector = stack.enter_context(selectors.DefaultSelector())
        selector.register(server, selectors.EVENT_READ)
        unfinished: dict[socket.socket, bytes] = {}
        stack.callback(lambda: [connection.close() for connection in unfinished])  # type: ignore[func-returns-value]
        log.info("listening on %s://%s:%d for %s", *address, config.name)
        lines: list[bytes] = []
        due = 0.0
        while not stop.is_set() or lines:
            due = due if lines else time.monotonic() + _GROUP_S
            for key, _ in selector.select(_GROUP_S if lines else _IDLE_WAIT_S):
                ready = key.fileobj
                assert isinstance(ready, socket.socket)
                if address.scheme == "udp":
                    lines += _datagrams(ready)
                elif ready is server:
                    _accept(server, selector, unfinished)
                else:
                    lines += _receive(ready, selector, unfinished)
            if lines and (time.monotonic() > due or len(lines) >= _GROUP_LINES or stop.is_set()):
                # A line break inside a message must not start a message of its own.
                flat = (
                    line.strip(b"\0\r\n").replace(b"\n", b" ").replace(b"\r", b" ")
                    for line in lines
                )
                writer.submit(config, [Delivery(b"\n".join(flat) + b"\n")])
                lines = []


def _bound(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        if address.scheme == "tcp":
            server = socket.create_server(address[1:], family=family)
        else:
            server = socket.socket(family, socket.SOCK_DGRAM)
            with suppress(OSError):
                server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _UDP_BUFFER_BYTES)
            server.bind(address[1:])
    except OSError as error:
        where = f"{address.scheme}://{address.host}:{address.port}"
        raise UserError(f"cannot listen on {where}: {error.strerror}") from None
    server.setblocking(False)
    return server


def _datagrams(server: socket.socket) -> list[bytes]:
    found: list[bytes] = []
    size = 0
    with suppress(BlockingIOError):
        while len(found) < _GROUP_LINES and size < 1 << 20:
            found.append(server.recv(MAX_LINE_BYTES))
            size += len(found[-1])
    return found


def _accept(
    server: socket.socket, selector: selectors.BaseSelector, unfinished: dict[socket.socket, bytes]
) -> None:
    with suppress(OSError):
        connection = server.accept()[0]
        if len(unfinished) >= MAX_CONNECTIONS:
            connection.close()
            return
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        selector.register(connection, selectors.EVENT_READ)
        unfinished[connection] = b""


def _receive(
    connection: socket.socket,
    selector: selectors.BaseSelector,
    unfinished: dict[socket.socket, bytes],
) -> list[bytes]:
    data = b""
    with suppress(OSError):
        data = connection.recv(MAX_LINE_BYTES)
    messages, rest = frames(unfinished[connection] + data)
    if rest and (not data or len(rest) > 2 * MAX_LINE_BYTES):
        messages.append(rest)
        rest = b""
    unfinished[connection] = rest
    if not data:
        selector.unregister(connection)
        del unfinished[connection]
        connection.close()
    return messages
