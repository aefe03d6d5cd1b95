"""MQTT as a source. A message is acknowledged only after its events are on disk."""

import logging
import ssl
import threading
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from mobstream.broker import ANSWER_S, KEEPALIVE_S, MAX_RETRY_S, Broker
from mobstream.errors import UserError
from mobstream.intake.channels import Channel
from mobstream.intake.funnel import Funnel
from mobstream.intake.listeners.receiver import Message, Receiver
from mobstream.intake.messages import Delivery, portions
from mobstream.notices import Notices

log = logging.getLogger(__name__)

_SESSION_EXPIRY_S = 30 * 86400
_RECEIVE_MAXIMUM = 65535
_IDLE_WAIT_S = 0.25
# A commit waits briefly for company, unless enough is waiting that the broker may be holding back.
_LINGER_S, _ENOUGH_MESSAGES, _ENOUGH_MESSAGES_V5 = 0.015, 10, 30
_MAX_GROUP_S, _MAX_GROUP_BYTES = 0.05, 4 << 20
_REMEMBERED_TOPICS, _NO_ROUTE = 1 << 16, -1
DROP_COUNTER = "$SYS/broker/publish/messages/dropped"


class MqttListener:
    def __init__(self, broker: Broker, site: str, channels: list[Channel]) -> None:
        """A message goes to the first channel that has a filter for its topic."""
        self._broker, self._topic = broker, f"mobstream/{site}"
        self._filters = [(topic, channel) for channel in channels for topic in channel.topics]
        self._route = lru_cache(_REMEMBERED_TOPICS)(self._find_route)
        self._group: list[Message] = []
        self._group_bytes, self._group_since = 0, 0.0
        self._answer: ReasonCode | None = None
        self._say = Notices(log)
        self.client_id = ""
        """Without one, the broker keeps no session and is told no status."""
        self.on_drop_counter: Callable[[int], None] = lambda _count: None
        self.subscribed = threading.Event()
        self.messages = 0
        """How many have been committed."""

    def run(self, funnel: Funnel, stop: threading.Event) -> None:
        self._funnel, self._stop = funnel, stop
        automatic = self._broker.protocol == "auto"
        v5, retry_s = self._broker.protocol != "3.1.1", 0.1
        while not stop.is_set():
            self._answer = None
            try:
                self._session(v5)
            except ssl.SSLCertVerificationError as error:
                raise UserError(f"{self._broker} is not trusted: {error.verify_message}") from None
            except OSError as error:
                self._say(f"cannot reach {self._broker} ({error.strerror or error}); retrying")
            else:
                if self.subscribed.is_set():
                    self.subscribed.clear()
                    retry_s = 0.1
                    if not stop.is_set():
                        log.warning("lost the connection to %s; reconnecting", self._broker)
                elif self._answer and (refusal := self._broker.refusal(self._answer)):
                    raise refusal
                elif not stop.is_set():
                    if not (automatic and v5):
                        why = self._answer or "it closed the connection"
                        self._say(f"{self._broker} did not accept us ({why}); retrying")
                    # A broker that speaks only 3.1.1 may just hang up, or stay silent.
                    v5 = not v5 if automatic else v5
            stop.wait(retry_s)
            retry_s = min(retry_s * 2, MAX_RETRY_S)

    def _session(self, v5: bool) -> None:
        """One connection, with a client of its own so that no ack outlives it."""
        lasting = bool(self.client_id)
        client = self._broker.client_of(Receiver, self.client_id, v5=v5, persistent=lasting)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        if lasting:
            client.will_set(f"{self._topic}/status", "offline", qos=1, retain=True)
        session: dict[str, Any] = {}
        if v5 and lasting:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = _SESSION_EXPIRY_S
            properties.ReceiveMaximum = _RECEIVE_MAXIMUM
            session = {"clean_start": False, "properties": properties}
        client.connect(self._broker.host, self._broker.port, KEEPALIVE_S, **session)
        patience_s = ANSWER_S if v5 and self._broker.protocol == "auto" else KEEPALIVE_S
        deadline = time.monotonic() + patience_s
        try:
            while not self._stop.is_set() and self._step(client):
                if self._answer is None and time.monotonic() > deadline:
                    break
        finally:
            self._commit_group(client)
        if client.is_connected() and lasting:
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
            self._say("ignoring messages on a topic that no feed is configured for")
        for number, deliveries in routed.items():
            self._funnel.submit(self._filters[number][1], deliveries)
        if client.is_connected():
            client.acknowledge(group)
        self.messages += len(group)

    def _find_route(self, raw_topic: bytes) -> tuple[int, str]:
        topic = raw_topic.decode(errors="replace")
        if not topic.startswith((f"{self._topic}/out/", f"{self._topic}/status")):
            for number, (wanted, _) in enumerate(self._filters):
                if mqtt.topic_matches_sub(wanted, topic):
                    return number, topic
        return _NO_ROUTE, topic

    def _sign_off(self, client: Receiver) -> None:
        farewell = client.publish(f"{self._topic}/status", "offline", qos=1, retain=True)
        deadline = time.monotonic() + 2
        while farewell.rc == mqtt.MQTT_ERR_SUCCESS and not farewell.is_published():
            if time.monotonic() > deadline or client.loop(0.05) != mqtt.MQTT_ERR_SUCCESS:
                return  # The last will says it instead.
        self._commit_group(client)
        client.disconnect()

    def _on_connect(
        self, client: mqtt.Client, _: Any, __: Any, reason: ReasonCode, ___: Any
    ) -> None:
        self._answer = reason
        if not reason.is_failure:
            client.subscribe([*((topic, 1) for topic, _ in self._filters), (DROP_COUNTER, 0)])

    def _on_subscribe(
        self, client: mqtt.Client, _data: Any, __: int, reasons: list[ReasonCode], ___: Any
    ) -> None:
        for (topic, _), reason in zip(self._filters, reasons, strict=False):
            if reason.is_failure:
                raise UserError(f"{self._broker} refused the subscription to {topic}")
        if self.client_id:
            client.publish(f"{self._topic}/status", "online", qos=1, retain=True)
        self.subscribed.set()
        self._say.reset()
        log.info(
            "listening on %s at %s", ", ".join(topic for topic, _ in self._filters), self._broker
        )

    def _collect(self, client: Receiver) -> None:
        if not self._group:
            self._group_since = time.monotonic()
        for message in client.packets.messages:
            if message.topic != DROP_COUNTER.encode():
                self._group.append(message)
                self._group_bytes += len(message.payload or b"")
            elif message.payload and message.payload.isdigit() and len(message.payload) < 19:
                self.on_drop_counter(int(message.payload))
        client.packets.messages.clear()
