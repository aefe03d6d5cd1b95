"""HTTP webhooks at `/in/<feed>`. A request must prove the secret, and gets 200 after the commit."""

import logging
import socket
import sqlite3
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

from mobstream.errors import UserError
from mobstream.intake.channels import Channel
from mobstream.intake.funnel import Funnel
from mobstream.intake.messages import MAX_MESSAGE_BYTES, Delivery
from mobstream.notices import Notices

log = logging.getLogger(__name__)

MAX_REQUESTS = 32
_PATIENCE_S = 10


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(
        self, address: tuple[str, int], hooks: dict[str, tuple[Channel, str]], funnel: Funnel
    ):
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.hooks, self.funnel, self.say = hooks, funnel, Notices(log)
        self.room = threading.Semaphore(MAX_REQUESTS)
        super().__init__(address, _Request)

    def process_request(self, request: Any, client_address: Any) -> None:
        if self.room.acquire(timeout=_PATIENCE_S):
            super().process_request(request, client_address)
        else:
            self.shutdown_request(request)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self.room.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """The default would print the sender's address."""
        self.say("a webhook request was cut short")


class _Request(BaseHTTPRequestHandler):
    server: _Server
    timeout = _PATIENCE_S
    server_version, sys_version = "mobstream", ""

    def log_message(self, format: str, *arguments: Any) -> None:
        """Addresses and paths are not logged."""

    def do_GET(self) -> None:
        hook = self._hook()
        if greeting := hook and hook[0].feed.greeting():
            self._answer(HTTPStatus.OK, str(greeting))
        else:
            self._answer(HTTPStatus.METHOD_NOT_ALLOWED if hook else HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        self._answer(self._take())

    def _take(self) -> HTTPStatus:
        length = self.headers.get("Content-Length", "")
        if not (length.isascii() and length.isdecimal() and len(length) < 19):
            return HTTPStatus.LENGTH_REQUIRED
        if int(length) > MAX_MESSAGE_BYTES:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        if len(body := self.rfile.read(int(length))) < int(length):
            return HTTPStatus.BAD_REQUEST
        if not (hook := self._hook()):
            return HTTPStatus.NOT_FOUND
        channel, secret = hook
        headers = {name.lower(): value for name, value in self.headers.items()}
        if not channel.feed.authentic(headers, body, secret):
            self.server.say(f"a request to /in/{channel.name} did not prove the secret")
            return HTTPStatus.UNAUTHORIZED
        try:
            self.server.funnel.submit(channel, [Delivery(body)])
        except sqlite3.Error:
            return HTTPStatus.SERVICE_UNAVAILABLE
        return HTTPStatus.OK

    def _hook(self) -> tuple[Channel, str] | None:
        path = urlsplit(self.path).path.rstrip("/")
        return self.server.hooks.get(unquote(path[4:])) if path.startswith("/in/") else None

    def _answer(self, status: HTTPStatus, text: str | None = None) -> None:
        body = (text or status.phrase).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def serve_webhooks(
    hooks: dict[str, tuple[Channel, str]],
    address: tuple[str, int],
    funnel: Funnel,
    stop: threading.Event,
) -> None:
    """`hooks` has each feed with its secret."""
    try:
        server = _Server(address, hooks, funnel)
    except OSError as error:
        raise UserError(f"cannot listen on {address[0]}:{address[1]}: {error.strerror}") from None
    with server:
        server.timeout = 0.25
        for name in hooks:
            log.info("listening on http://%s:%d/in/%s", address[0], server.server_port, name)
        while not stop.is_set():
            server.handle_request()
        for _ in range(MAX_REQUESTS):
            server.room.acquire(timeout=1)
