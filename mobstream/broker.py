"""Reaching an MQTT broker, and publishing to it with confirmation."""

import logging
import math
import socket
import ssl
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar
from urllib.parse import unquote, urlsplit

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.exception import MQTTException
from paho.mqtt.reasoncodes import ReasonCode

from mobstream.errors import RepeatedWarnings, UserError
from mobstream.files import read_secret
from mobstream.settings.declarations import Settings

Client = TypeVar("Client", bound=mqtt.Client)
Message: TypeAlias = tuple[str, bytes]
"""A topic and a payload."""

# The times and counts below are set by hand, unless they name a source.
KEEPALIVE_S = 30
MAX_RETRY_S = 5
_PORTS = {"mqtt": 1883, "mqtts": 8883}
ANSWER_S = 3
"""How long a broker has to answer MQTT 5, before 3.1.1 is tried."""
_IN_FLIGHT = 20  # At most; paho's own limit. An MQTT 5 broker may ask for fewer.
_PACKET_OVERHEAD = 10  # Bytes of a PUBLISH beside its topic and payload: 5 + 2 + 2 + 1.
_HANG_UPS = 3  # In a row at one message, which is how MQTT 3.1.1 refuses it.
_DENIALS = 20  # In a row, before a table's other messages go untried: each may cost a connection.
_SMALL_PACKET_BYTES = 2048  # Any broker takes these, so size is not why it would hang up.
_CONFIRM_S = 2 * KEEPALIVE_S  # A connection that confirms nothing for this long is given up.
_POLL_S = 0.2
_REFUSED_LOGIN = ("Bad user name or password", "Not authorized", "Banned")


@dataclass(frozen=True)
class Broker:
    """A broker's address, and how to log in to it."""

    host: str
    port: int
    protocol: str = "auto"
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def from_settings(cls, settings: Settings) -> "Broker":
        """Raises `UserError` if the address, the certificates or the login cannot be used."""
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
            password = read_secret(settings.password_file, keep_spaces=True)
        if password and not username:
            raise UserError("a password needs mqtt.username")
        return cls(host, port, settings.protocol, tls, username, password)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"

    def client(self, client_id: str, *, v5: bool) -> mqtt.Client:
        """An unconnected client whose session the broker does not keep."""
        return self.client_of(mqtt.Client, client_id, v5=v5, persistent=False)

    def client_of(
        self, kind: type[Client], client_id: str, *, v5: bool, persistent: bool
    ) -> Client:
        """An unconnected client. The broker keeps the session of a `persistent` one."""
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


class Refused(UserError):
    """The broker would not take `messages`. It has confirmed all the others."""

    def __init__(self, reason: str, messages: list[Message]) -> None:
        super().__init__(reason)
        self.messages = messages


class _Connection:
    """One connection, with a client of its own, since paho resends past a broker's limits."""

    def __init__(self, broker: Broker, client_id: str, *, v5: bool) -> None:
        self.answer: ReasonCode | None = None
        self.receive_maximum, self.max_packet_bytes = _IN_FLIGHT, math.inf
        self.replies: list[tuple[int, ReasonCode]] = []
        client = self.client = broker.client(client_id, v5=v5)
        client.on_connect = self._on_connect
        client.on_publish = lambda _c, _d, mid, reason, _p: self.replies.append((mid, reason))
        client.connect(broker.host, broker.port, KEEPALIVE_S)

    def poll(self, timeout_s: float) -> bool:
        """Read and write what is due. False once the connection is of no more use."""
        try:
            alive = self.client.loop(timeout_s) == mqtt.MQTT_ERR_SUCCESS
        except (ValueError, KeyError, MQTTException):
            # paho raises at a reason that a PUBACK may not have, as Mosquitto's "too large".
            return False
        return alive and self.client.socket() is not None

    def close(self) -> None:
        self.client.disconnect()
        if connection := self.client.socket():
            connection.close()

    def _on_connect(
        self, _client: Any, _data: Any, _: Any, reason: ReasonCode, properties: Any
    ) -> None:
        self.answer = reason
        self.receive_maximum = min(getattr(properties, "ReceiveMaximum", _IN_FLIGHT), _IN_FLIGHT)
        self.max_packet_bytes = getattr(properties, "MaximumPacketSize", math.inf)


def packet_bytes(message: Message) -> int:
    """The most that a message takes as a packet, to compare with a broker's limit."""
    return len(message[0].encode()) + len(message[1]) + _PACKET_OVERHEAD


def _table_topic(message: Message) -> str:
    """Its topic as far as the table. A further level would name a device."""
    return "/".join(message[0].split("/")[:5])


class Publisher:
    """Publishes at QoS 1, in order, within the broker's limits, and reconnects and resends.

    It prefers MQTT 5, in which a broker states its limits and says when it refuses a message.
    It has no thread, and does its work within `send`.
    """

    def __init__(self, broker: Broker, client_id: str) -> None:
        self._broker, self._client_id = broker, client_id
        self._v5, self._negotiating = broker.protocol != "3.1.1", broker.protocol == "auto"
        self._connection: _Connection | None = None
        self._retry_at = self._retry_s = 0.0
        self._warn = RepeatedWarnings(logging.getLogger(__name__))
        self._forbidden_topics: set[str] = set()
        self.max_packet_bytes = math.inf
        """What the broker says that it takes, or else half the size at which it last hung up."""
        self.waiting_since: float | None = None
        """Since when, on the monotonic clock, messages have waited with no answer to any."""

    def connect(self, *, retry: bool) -> None:
        """Without `retry`, a broker that is not there now is an error. With it, `send` connects."""
        deadline = time.monotonic() + 4 * ANSWER_S
        while not (retry or self._connection):
            if time.monotonic() > deadline:
                raise UserError(f"{self._broker} did not accept the connection")
            try:
                self._reconnect(lambda: time.monotonic() > deadline)
            except OSError as error:
                raise UserError(f"cannot reach {self._broker}: {error.strerror or error}") from None

    def send(
        self, messages: Iterable[Message], give_up: Callable[[], bool] = lambda: False
    ) -> bool:
        """True once the broker has confirmed every message; False if `give_up` came first.

        Raises `Refused` after the last message if the broker would not take some, and `UserError`
        at once if it refuses the login.
        """
        source, again = iter(messages), deque[Message]()
        in_flight: dict[int, Message] = {}
        refused: list[tuple[Message, str]] = []
        hang_ups, denials = 0, Counter[str]()
        self.keep_alive()
        try:
            while True:
                connection = self._connection
                if not again and (message := next(source, None)):
                    again.append(message)
                if not (again or in_flight):
                    break
                self.waiting_since = self.waiting_since or time.monotonic()
                if not connection:
                    if give_up():
                        return False
                    try:
                        self._reconnect(give_up)
                    except OSError as error:
                        self._warn(f"cannot publish to {self._broker} ({error.strerror or error})")
                    continue
                # After a hang-up one message goes alone, which shows whether it was the cause.
                if again and len(in_flight) < (1 if hang_ups else connection.receive_maximum):
                    message = again.popleft()
                    if packet_bytes(message) > (limit := connection.max_packet_bytes):
                        refused.append((message, f"it takes packets of up to {limit:,} bytes"))
                    elif denials and denials[_table_topic(message)] >= _DENIALS:
                        refused.append((message, "it refused others like it"))
                    else:
                        in_flight[connection.client.publish(*message, qos=1).mid] = message
                    continue
                alive = self._await_replies(connection, give_up)
                while connection.replies:
                    mid, reason = connection.replies.pop(0)
                    message, hang_ups, self.waiting_since = in_flight.pop(mid), 0, None
                    if reason.is_failure:
                        refused.append((message, f"{reason}; see its ACL and limits"))
                        denials[_table_topic(message)] += reason == "Not authorized"
                    elif denials:
                        del denials[_table_topic(message)]
                if not alive:
                    self.close()
                    hang_ups += bool(in_flight)
                    again.extendleft(reversed(in_flight.values()))
                    in_flight.clear()
                    if hang_ups > _HANG_UPS:
                        message, hang_ups = again.popleft(), 0
                        denials[_table_topic(message)] = _DENIALS
                        refused.append((message, "it hangs up at it; see its ACL and limits"))
                        self._guess_limit(message, connection)
                if (again or in_flight) and give_up():
                    return False
        finally:
            self.waiting_since = None
            if in_flight:
                self.close()
        if refused:
            first, why = refused[0]
            summary = f"{self._broker} refused a message on {_table_topic(first)} ({why})"
            raise Refused(summary, [message for message, _ in refused])
        return True

    def keep_alive(self) -> None:
        """Call it every few seconds while idle. Otherwise `send` may have to connect again."""
        if self._connection and not self._connection.poll(0):
            self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _guess_limit(self, message: Message, connection: _Connection) -> None:
        """A broker that hangs up at a message may find it too large, or may forbid its topic."""
        if (size := packet_bytes(message)) <= _SMALL_PACKET_BYTES:
            self._forbidden_topics.add(_table_topic(message))
            self.max_packet_bytes = connection.max_packet_bytes
        elif _table_topic(message) not in self._forbidden_topics:
            self.max_packet_bytes = min(self.max_packet_bytes, size // 2)

    def _await_replies(self, connection: _Connection, give_up: Callable[[], bool]) -> bool:
        """False if the connection must be given up. Some replies may have come even so."""
        deadline = time.monotonic() + _CONFIRM_S
        while connection.poll(_POLL_S):
            if connection.replies:
                self._retry_s = 0
                return True
            if give_up() or time.monotonic() > deadline:
                break
        return False

    def _reconnect(self, give_up: Callable[[], bool]) -> None:
        """One try, or a short wait if it is too soon for one."""
        if (early_s := self._retry_at - time.monotonic()) > 0:
            time.sleep(min(early_s, _POLL_S))
            return
        self._retry_at = time.monotonic() + self._retry_s
        self._retry_s = min(2 * self._retry_s + 0.05, MAX_RETRY_S)
        connection = _Connection(self._broker, self._client_id, v5=self._v5)
        deadline = time.monotonic() + (ANSWER_S if self._negotiating else KEEPALIVE_S)
        while connection.poll(_POLL_S) and connection.answer is None:
            if give_up() or time.monotonic() > deadline:
                break
        if connection.answer is not None and not connection.answer.is_failure:
            self._connection, self._negotiating, self._retry_s = connection, False, 0.05
            self.max_packet_bytes = min(self.max_packet_bytes, connection.max_packet_bytes)
            return
        connection.close()
        if connection.answer is not None and (refusal := self._broker.refusal(connection.answer)):
            raise refusal
        # A broker that speaks only 3.1.1 may just hang up, or stay silent.
        self._v5 ^= self._negotiating
