"""Reaching an MQTT broker, and publishing to it with confirmation."""

import logging
import math
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from mobstream.config import Settings
from mobstream.errors import UserError
from mobstream.notices import Notices

Client = TypeVar("Client", bound=mqtt.Client)

KEEPALIVE_S = 30
MAX_RETRY_S = 5
_PORTS = {"mqtt": 1883, "mqtts": 8883}
ANSWER_S = 3
"""How long a broker has to answer MQTT 5, before 3.1.1 is tried."""
_IN_FLIGHT = 20  # Brokers drop a client that exceeds their Receive Maximum, which is often 20.
_REFUSED_LOGIN = ("Bad user name or password", "Not authorized", "Banned")


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    protocol: str = "auto"
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def from_settings(cls, settings: Settings) -> "Broker":
        if not settings.broker:
            raise UserError("name the broker with --broker mqtt://host:port")
        try:
            url = urlsplit(
                settings.broker if "://" in settings.broker else f"mqtt://{settings.broker}"
            )
            host, port = url.hostname, url.port or _PORTS[url.scheme]
            if not host or url.scheme not in _PORTS or url.path.strip("/"):
                raise ValueError
            host.encode("idna")
        except (ValueError, KeyError):
            # The address is not repeated, since it may hold a password.
            raise UserError("the broker must be mqtt://host:port or mqtts://host:port") from None
        tls = _tls(settings) if url.scheme == "mqtts" else None
        if not tls and (settings.ca_file or settings.cert_file):
            raise UserError("certificates are set, but the broker is not mqtts://")
        username = unquote(url.username) if url.username else settings.username
        password = unquote(url.password) if url.password else settings.password
        if settings.password_file:
            password = Path(settings.password_file).read_text().rstrip("\r\n")
        if password and not username:
            raise UserError("a password needs mqtt.username")
        return cls(host, port, settings.protocol, tls, username, password)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"

    def client(self, client_id: str, *, v5: bool) -> mqtt.Client:
        return self.client_of(mqtt.Client, client_id, v5=v5, persistent=False)

    def client_of(
        self, kind: type[Client], client_id: str, *, v5: bool, persistent: bool
    ) -> Client:
        client = kind(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if v5 else not persistent,
            protocol=mqtt.MQTTv5 if v5 else mqtt.MQTTv311,
        )
        if self.tls:
            client.tls_set_context(self.tls)
        if self.username:
            client.username_pw_set(self.username, self.password)
        client.on_socket_open = _send_at_once
        return client

    def refusal(self, reason: ReasonCode) -> UserError | None:
        """The error for an answer that trying again will not change."""
        if str(reason) in _REFUSED_LOGIN:
            return UserError(
                f"{self} refused the login ({reason}); see mqtt.username and .password"
            )
        return None


def _tls(settings: Settings) -> ssl.SSLContext:
    """The broker's certificate and name are always verified."""
    using = f"mqtt.ca_file {settings.ca_file}"
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            using = f"mqtt.cert_file {settings.cert_file} with its unencrypted mqtt.key_file"
            context.load_cert_chain(settings.cert_file, settings.cert_key_file, password="")
    except OSError as error:
        raise UserError(f"cannot use {using}: {error.strerror}") from None
    return context


def _send_at_once(_client: mqtt.Client, _data: Any, sock: Any) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Publisher:
    """Publishes at QoS 1, in order, and reconnects and resends by itself.

    It prefers MQTT 5, in which a broker says when it refuses a message.
    """

    def __init__(self, broker: Broker, client_id: str) -> None:
        self._broker, self._client_id = broker, client_id
        self._changed = threading.Condition()
        self._unconfirmed = 0
        self._refusal: UserError | None = None
        self._say = Notices(logging.getLogger(__name__))
        self._negotiating = broker.protocol == "auto"
        self._prepare(v5=broker.protocol != "3.1.1")

    def _prepare(self, *, v5: bool) -> None:
        self._v5, self._answer_due = v5, math.inf
        client = self._client = self._broker.client(self._client_id, v5=v5)
        client.on_connect, client.on_publish = self._on_connect, self._on_publish
        client.on_socket_open, client.on_disconnect = self._on_open, self._on_disconnect
        client.reconnect_delay_set(1, MAX_RETRY_S)

    def connect(self, *, retry: bool) -> None:
        """Without `retry`, a broker that is not there now is an error."""
        connect = self._client.connect_async if retry else self._client.connect
        try:
            connect(self._broker.host, self._broker.port, KEEPALIVE_S)
        except OSError as error:
            raise UserError(f"cannot reach {self._broker}: {error.strerror or error}") from None
        self._client.loop_start()
        deadline = time.monotonic() + 4 * ANSWER_S
        if not retry and not self.send([], lambda: time.monotonic() > deadline):
            raise UserError(f"{self._broker} did not accept the connection")

    def send(
        self, messages: Iterable[tuple[str, bytes]], give_up: Callable[[], bool] = lambda: False
    ) -> bool:
        """True once the broker has confirmed every message; False if `give_up` came first."""
        for topic, payload in messages:
            if not self._wait(_IN_FLIGHT - 1, give_up):
                return False
            with self._changed:
                self._unconfirmed += 1
            self._client.publish(topic, payload, qos=1)
        return self._wait(0, give_up)

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _wait(self, unconfirmed: int, give_up: Callable[[], bool]) -> bool:
        def ready() -> bool:
            return self._unconfirmed <= unconfirmed and self._client.is_connected()

        while not ready():
            if self._refusal:
                raise self._refusal
            if give_up():
                return False
            if self._negotiating and time.monotonic() > self._answer_due:
                self.close()
                self._prepare(v5=not self._v5)
                self.connect(retry=True)
            with self._changed:
                self._changed.wait_for(ready, 0.2)
        return True

    def _on_open(self, client: mqtt.Client, data: Any, sock: Any) -> None:
        _send_at_once(client, data, sock)
        self._answer_due = min(self._answer_due, time.monotonic() + ANSWER_S)

    def _on_connect(
        self, _client: Any, _data: Any, _flags: Any, reason: ReasonCode, _: Any
    ) -> None:
        with self._changed:
            self._refusal = self._broker.refusal(reason)
            self._negotiating &= reason.is_failure
            self._changed.notify_all()

    def _on_disconnect(
        self, _client: Any, _data: Any, _flags: Any, reason: ReasonCode, _: Any
    ) -> None:
        if reason.is_failure and self._unconfirmed:
            self._say(
                f"{self._broker} hung up before confirming our messages; retrying."
                " If this repeats, check that it takes packets of 256 kB"
            )

    def _on_publish(self, _client: Any, _data: Any, _mid: int, reason: ReasonCode, _: Any) -> None:
        with self._changed:
            if reason.is_failure:
                self._refusal = UserError(
                    f"{self._broker} refused a message ({reason}); see its ACL"
                )
            else:
                self._unconfirmed -= 1
            self._changed.notify_all()
