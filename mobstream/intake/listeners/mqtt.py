"""Taking events from MQTT. A message is acknowledged only after its events are on disk.

A copy of a data directory has the original's client id, and a broker gives the session to whoever
connected last. The files cannot tell a copy beside a running service from a backup that replaces a
dead one. So a directory that is not where it was first holds the session for a while and
acknowledges nothing. A running service takes it back, with all its messages, and the copy then
makes one of its own.
"""

import logging
import math
import secrets
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from mobstream.broker import ANSWER_S, KEEPALIVE_S, MAX_RETRY_S, Broker
from mobstream.datadir import DataDir
from mobstream.errors import RepeatedWarnings, UserError
from mobstream.intake.feed_config import FeedConfig
from mobstream.intake.listeners.receiver import Message, Receiver
from mobstream.intake.messages import Delivery, portions
from mobstream.intake.writer import JournalWriter
from mobstream.journal.host_clock import boot_id
from mobstream.status import read_status

log = logging.getLogger(__name__)
# The times and sizes below are set by hand.
_SESSION_EXPIRY_S = 30 * 86400  # How long the broker is asked to queue for a stopped service.
_RECEIVE_MAXIMUM = 65535  # The most unacknowledged messages that MQTT 5 allows.
_IDLE_WAIT_S = 0.25
# A commit waits briefly for more messages, unless the broker may be waiting for our acks.
_LINGER_S, _ENOUGH_MESSAGES, _ENOUGH_MESSAGES_V5 = 0.015, 10, 30
_MAX_GROUP_S, _MAX_GROUP_BYTES = 0.05, 4 << 20
_REMEMBERED_TOPICS, _NO_ROUTE = 1 << 16, -1
_PROBATION_S = MAX_RETRY_S + 3
"""How long a running service has to take its session back: its longest wait, and a commit."""
# Two services with one client id disconnect each other at once. The one that started lately
# gives way after three such connections in a row, and one that has run for a while after six.
_BRIEF_S, _LATELY_S, _BRIEF_IN_A_ROW = 2, 600, 3
_FIRST_ACK_S = 0.5
"""Until one connection has lasted so long, acks wait, in case a running service takes it back."""
DROP_COUNTER = "$SYS/broker/publish/messages/dropped"


class Session:
    """A data directory's claim to its session. Use it only while the directory is owned."""

    def __init__(self, data: DataDir) -> None:
        self._data = data

    @property
    def client_id(self) -> str:
        return self._data.client_id

    @property
    def begun(self) -> bool:
        """Whether the broker should have a session for us."""
        return bool(self._data.session_home)

    def at_home(self) -> bool:
        """Whether this is the very directory that last took the session, and so no copy."""
        return self._data.session_home == self._here()

    def in_use_nearby(self) -> bool:
        """Whether the directory that this was copied from is on this machine, and running."""
        original = DataDir(Path(self._data.session_home.get("path", self._data.path)))
        with suppress(OSError, UserError):
            if not original.path.samefile(self._data.path):
                status = read_status(original.path)
                return bool(status and status["service"]) and original.client_id == self.client_id
        return False

    def claim(self, *, new: bool) -> None:
        """Make this directory the session's home; with `new`, that of a session of its own."""
        self._data.claim_session(self._here(), new=new)

    def _here(self) -> dict[str, Any]:
        """No copy of a file keeps its inode and ctime, and no clone of a disk keeps the boot."""
        lock = self._data.lock_file.stat()
        return {
            "path": str(self._data.path.resolve()),
            "lock": [lock.st_ino, lock.st_ctime_ns],
            "boot": boot_id(),
        }


class MqttListener:
    """Subscribes to the feeds' topics, and commits their messages to the journal in groups."""

    def __init__(self, broker: Broker, site: str, configs: list[FeedConfig]) -> None:
        """A message goes to the first feed that has a filter for its topic."""
        self._broker, self._topic = broker, f"mobstream/{site}"
        self._filters = [(topic, config) for config in configs for topic in config.topics]
        self._route = lru_cache(_REMEMBERED_TOPICS)(self._find_route)
        self._group: list[Message] = []
        self._group_bytes, self._group_since = 0, 0.0
        self._unacknowledged: list[Message] = []
        self._acks_from = 0.0
        self._answer: ReasonCode | None = None
        self._warn = RepeatedWarnings(log)
        self._status = f"{self._topic}/status"
        self._online = self._status_refused = False
        # Whether the session may be another service's, and whether one has been taking it from us.
        self._in_doubt = self._disputed = False
        # Whether the broker should have the session, and whether it last said that it had.
        self._expected = self._present = False
        self.client_id = ""
        """Without one, the broker keeps no session and is told no status."""
        self.session: Session | None = None
        """It gives the client id, and changes it if another service turns out to have it."""
        self.on_session_lost: Callable[[str], None] = lambda _cause: None
        self.on_drop_counter: Callable[[int], None] = lambda _count: None
        self.subscribed = threading.Event()
        self.messages = 0
        """How many have been committed."""

    def run(self, writer: JournalWriter, stop: threading.Event) -> None:
        """Listen until `stop` is set, and reconnect whenever the connection is lost.

        Raises `UserError` if the broker is not trusted, or refuses the login or a subscription.
        """
        self._writer, self._stop = writer, stop
        automatic = self._broker.protocol == "auto"
        v5, retry_s = self._broker.protocol != "3.1.1", 0.1
        started, brief = time.monotonic(), 0
        if self.session:
            self.client_id, self._expected = self.session.client_id, self.session.begun
            self._in_doubt = not self.session.at_home()
            self._acks_from = 0 if self._in_doubt else math.inf
        while not stop.is_set():
            self._answer = None
            try:
                if self.session and self._in_doubt:
                    self._settle_session(self.session, v5)
                began = time.monotonic()
                if not self._in_doubt:
                    self._listen(v5)
            except ssl.SSLCertVerificationError as error:
                raise UserError(f"{self._broker} is not trusted: {error.verify_message}") from None
            except OSError as error:
                self._warn(f"cannot reach {self._broker} ({error.strerror or error}); retrying")
                brief = 0
            else:
                accepted = self._answer is not None and not self._answer.is_failure
                brief = brief + 1 if accepted and time.monotonic() - began < _BRIEF_S else 0
                if self.session and brief >= _BRIEF_IN_A_ROW * (1 + (began > started + _LATELY_S)):
                    self._in_doubt, self._disputed, brief = True, True, 0
                if self.subscribed.is_set():
                    self.subscribed.clear()
                    retry_s = 0.1
                    if not stop.is_set():
                        log.warning("lost the connection to %s; reconnecting", self._broker)
                elif self._answer and (refusal := self._broker.refusal(self._answer)):
                    raise refusal
                elif not (accepted or stop.is_set()):
                    if not (automatic and v5):
                        why = self._answer or "it closed the connection"
                        self._warn(f"{self._broker} did not accept us ({why}); retrying")
                    # A broker that speaks only 3.1.1 may just hang up, or stay silent.
                    v5 = not v5 if automatic else v5
            stop.wait(retry_s)
            retry_s = min(retry_s * 2, MAX_RETRY_S)

    def _settle_session(self, session: Session, v5: bool) -> None:
        """End the doubt over whose the session is, unless the broker does not let us in."""
        taken = session.in_use_nearby() or self._taken_back(v5)
        if taken is None:
            return
        session.claim(new=taken)
        if taken:
            log.warning(
                "another service is using this data directory's session at %s, so one of the two"
                " directories is a copy; this one now has a session of its own",
                self._broker,
            )
            if self._disputed:
                self.on_session_lost("gave this service's session to a copy of its data directory")
        self.client_id, self._answer = session.client_id, None
        self._in_doubt = self._expected = self._disputed = False

    def _taken_back(self, v5: bool) -> bool | None:
        """Hold the session for a while, taking nothing. None if the broker did not accept us.

        Few brokers say why they hang up. So a second connection is kept beside it: if that one
        still works when the first has ended, then neither the broker nor the network failed.
        """
        witness = self._connect("", v5, will=False)
        clients, answers = [witness], []
        witness.on_unsubscribe = lambda *_: answers.append(True)
        try:
            if not self._accepted(witness):
                return None
            clients.append(client := self._connect(self.client_id, v5, will=False))
            if not self._accepted(client):
                return None
            self._note_session()
            if not self._present:
                return False
            log.info("checking that no other service is using the session at %s", self._broker)
            deadline = time.monotonic() + _PROBATION_S
            if self._loop(client, lambda: time.monotonic() > deadline, 2 * _PROBATION_S):
                return False
            witness.unsubscribe(DROP_COUNTER)
            if self._loop(witness, lambda: bool(answers), KEEPALIVE_S):
                return True
            if self._stop.is_set():
                return None
            raise ConnectionError("the connection was cut")
        finally:
            for each in clients:
                each.disconnect()

    def _loop(self, client: Receiver, done: Callable[[], bool], timeout_s: float) -> bool:
        """Whether `done` came before the end of the connection. Messages are left unanswered."""
        deadline = time.monotonic() + timeout_s
        while not done():
            client.packets.messages.clear()
            late = self._stop.is_set() or time.monotonic() > deadline
            if late or client.loop(_IDLE_WAIT_S) != mqtt.MQTT_ERR_SUCCESS:
                return False
        return True

    def _connect(self, client_id: str, v5: bool, *, will: bool) -> Receiver:
        """Without a `client_id`, the broker keeps no session."""
        name = client_id or f"ms{secrets.token_hex(10)}t"
        client = self._broker.client_of(Receiver, name, v5=v5, persistent=bool(client_id))
        client.on_connect, self._answer = self._on_connect, None
        if will:
            client.will_set(self._status, "offline", qos=1, retain=True)
        session: dict[str, Any] = {}
        if v5 and client_id:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = _SESSION_EXPIRY_S
            properties.ReceiveMaximum = _RECEIVE_MAXIMUM
            session = {"clean_start": False, "properties": properties}
        client.connect(self._broker.host, self._broker.port, KEEPALIVE_S, **session)
        return client

    def _accepted(self, client: Receiver) -> bool:
        """Wait for the broker's answer. Messages that come with it are kept."""
        trying_v5 = client.protocol == mqtt.MQTTv5 and self._broker.protocol == "auto"
        self._loop(client, lambda: self._answer is not None, ANSWER_S if trying_v5 else KEEPALIVE_S)
        return self._answer is not None and not self._answer.is_failure

    def _note_session(self) -> None:
        if self._expected and not self._present:
            self.on_session_lost("has lost this service's session")
        self._expected = bool(self.client_id)

    def _listen(self, v5: bool) -> None:
        """One connection, with a client of its own so that no ack outlives it."""
        lasting, self._online = bool(self.client_id), False
        client = self._connect(self.client_id, v5, will=lasting)
        client.on_subscribe, client.on_publish = self._on_subscribe, self._on_publish
        try:
            if self._accepted(client):
                self._note_session()
                self._acks_from = self._acks_from and time.monotonic() + _FIRST_ACK_S
                own = [(DROP_COUNTER, 0), *[(self._status, 0)] * lasting]
                client.subscribe([*((topic, 1) for topic, _ in self._filters), *own])
                while not self._stop.is_set() and self._step(client):
                    pass
        finally:
            self._commit_group(client)
            if self._stop.is_set():
                self._end_wait_for_acks(client)
            self._unacknowledged.clear()
        if client.is_connected() and lasting and not self._status_refused:
            self._sign_off(client)
        if connection := client.socket():
            connection.close()

    def _step(self, client: Receiver) -> bool:
        waiting = len(self._group)
        enough = waiting >= (
            _ENOUGH_MESSAGES_V5 if client.protocol == mqtt.MQTTv5 else _ENOUGH_MESSAGES
        )
        timeout_s = 0 if enough else _LINGER_S / 2 if waiting else _IDLE_WAIT_S
        if client.loop(timeout_s) != mqtt.MQTT_ERR_SUCCESS:
            return False
        self._collect(client)
        now = time.monotonic()
        if 0 < self._acks_from < now:
            self._end_wait_for_acks(client)
        if self._group:
            age_s = now - self._group_since
            lull = len(self._group) == waiting and (enough or age_s > _LINGER_S)
            if lull or age_s > _MAX_GROUP_S or self._group_bytes > _MAX_GROUP_BYTES:
                self._commit_group(client)
        return True

    def _commit_group(self, client: Receiver) -> None:
        self._collect(client)
        group, self._group, self._group_bytes = self._group, [], 0
        deliveries = (Delivery(m.payload, self._route(m.topic)[1], m.retained) for m in group)
        done = 0
        # Each portion's acks show the broker that we live, however long the whole group takes.
        for portion in portions(deliveries):
            self._commit_portion(client, group[done : (done := done + len(portion))], portion)

    def _commit_portion(
        self, client: Receiver, group: list[Message], portion: list[Delivery]
    ) -> None:
        routed: dict[int, list[Delivery]] = {}
        for message, delivery in zip(group, portion, strict=True):
            routed.setdefault(self._route(message.topic)[0], []).append(delivery)
        # The session may still hold the filter of a feed that is no longer configured.
        if routed.pop(_NO_ROUTE, None):
            self._warn("ignoring messages on a topic that no feed is configured for")
        for number, deliveries in routed.items():
            self._writer.submit(self._filters[number][1], deliveries)
        self._acknowledge(client, group)
        self.messages += len(group)

    def _acknowledge(self, client: Receiver, messages: list[Message]) -> None:
        if self._acks_from:
            self._unacknowledged += [message._replace(payload=None) for message in messages]
        elif client.is_connected():
            client.acknowledge(messages)

    def _end_wait_for_acks(self, client: Receiver) -> None:
        self._acks_from, waiting, self._unacknowledged = 0, self._unacknowledged, []
        self._acknowledge(client, waiting)

    def _find_route(self, raw_topic: bytes) -> tuple[int, str]:
        topic = raw_topic.decode(errors="replace")
        if not topic.startswith((f"{self._topic}/out/", self._status)):
            for number, (wanted, _) in enumerate(self._filters):
                if mqtt.topic_matches_sub(wanted, topic):
                    return number, topic
        return _NO_ROUTE, topic

    def _sign_off(self, client: Receiver) -> None:
        self._online = False
        farewell = client.publish(self._status, "offline", qos=1, retain=True)
        deadline = time.monotonic() + 2
        while farewell.rc == mqtt.MQTT_ERR_SUCCESS and not farewell.is_published():
            if time.monotonic() > deadline or client.loop(0.05) != mqtt.MQTT_ERR_SUCCESS:
                return  # The last will says it instead.
        self._commit_group(client)
        client.disconnect()

    def _on_connect(
        self, _client: Any, _data: Any, flags: mqtt.ConnectFlags, reason: ReasonCode, _: Any
    ) -> None:
        self._answer, self._present = reason, flags.session_present

    def _on_publish(self, _client: Any, _data: Any, _mid: int, reason: ReasonCode, _: Any) -> None:
        # Mosquitto also hangs up, so that to go on trying would stop the intake.
        if reason == "Not authorized":
            log.warning("%s does not let us write to %s; see its ACL", self._broker, self._status)
            self._status_refused, self._online = True, False

    def _on_subscribe(
        self, client: mqtt.Client, _data: Any, __: int, reasons: list[ReasonCode], ___: Any
    ) -> None:
        for (topic, _), reason in zip(self._filters, reasons, strict=False):
            if reason.is_failure:
                raise UserError(f"{self._broker} refused the subscription to {topic}")
        if self.client_id and not self._status_refused:
            self._online = True
            client.publish(self._status, "online", qos=1, retain=True)
        self.subscribed.set()
        self._warn.reset()
        log.info(
            "listening on %s at %s", ", ".join(topic for topic, _ in self._filters), self._broker
        )

    def _collect(self, client: Receiver) -> None:
        if not self._group:
            self._group_since = time.monotonic()
        status, drop_counter = self._status.encode(), DROP_COUNTER.encode()
        for message in client.packets.messages:
            if message.topic == status:
                self._acknowledge(client, [message])
                # A copy of this service has stopped, or an old connection's will came late.
                if self._online and message.payload == b"offline" and not message.retained:
                    client.publish(self._status, "online", qos=1, retain=True)
            elif message.topic != drop_counter:
                self._group.append(message)
                self._group_bytes += len(message.payload or b"")
            elif message.payload and message.payload.isdigit() and len(message.payload) < 19:
                self.on_drop_counter(int(message.payload))
        client.packets.messages.clear()
