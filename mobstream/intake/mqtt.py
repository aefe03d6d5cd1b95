"""MQTT as a source. A message is acknowledged only after its events are on disk."""

import logging
import ssl
import threading
import time
from collections.abc import Callable
from typing import Any
from zoneinfo import ZoneInfo

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from mobstream.broker import ANSWER_S, KEEPALIVE_S, MAX_RETRY_S, Broker
from mobstream.config import Settings
from mobstream.errors import UserError
from mobstream.intake.feeds.native import Decoder
from mobstream.intake.messages import TOO_LARGE, decode_messages
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.receiver import Message, Receiver
from mobstream.intake.ticks import Ticks
from mobstream.journal import Commit, Journal, now_ms
from mobstream.notices import Notices
from mobstream.windows import Calendar

log = logging.getLogger(__name__)

_SESSION_EXPIRY_S = 30 * 86400
_RECEIVE_MAXIMUM = 65535
_IDLE_WAIT_S = 0.25
# A commit waits briefly for company, unless enough is waiting that the broker may be holding back.
_LINGER_S, _ENOUGH_MESSAGES, _ENOUGH_MESSAGES_V5 = 0.015, 10, 30
_MAX_GROUP_S, _MAX_GROUP_BYTES = 0.05, 4 << 20
DROP_COUNTER = "$SYS/broker/publish/messages/dropped"


class MqttIntake:
    endless = True

    def __init__(self, broker: Broker, settings: Settings, client_id: str) -> None:
        self._broker, self._settings = broker, settings
        self._client_id = client_id
        self._topic = f"mobstream/{settings.site}"
        self._zone = ZoneInfo(settings.timezone) if settings.timezone else None
        self._group: list[Message] = []
        self._group_bytes, self._group_since, self._timed_at = 0, 0.0, time.monotonic()
        self._answer: ReasonCode | None = None
        self._say = Notices(log)
        self.on_drop_counter: Callable[[int], None] = lambda _count: None
        self.greeting = ""
        """Logged at the start."""
        self.subscribed = threading.Event()
        self.messages = 0
        """How many have been committed."""

    def run(self, journal: Journal, ids: Ids, stop: threading.Event) -> None:
        self._journal, self._ids, self._stop = journal, ids, stop
        calendar = Calendar(self._settings.zone, self._settings.window_ms)
        self._ticks = Ticks(calendar, self._settings.grace_ms, journal.horizon())
        if self.greeting:
            log.info("%s", self.greeting)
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
        client = self._broker.client_of(Receiver, self._client_id, v5=v5, persistent=True)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.will_set(f"{self._topic}/status", "offline", qos=1, retain=True)
        session: dict[str, Any] = {}
        if v5:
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
        if client.is_connected():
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
        if self.subscribed.is_set() and not self._group:
            # A process that was stopped has not been idle: messages may have waited all the while.
            elapsed_ms = min(time.monotonic() - self._timed_at, 2 * _IDLE_WAIT_S) * 1000
            self._timed_at = time.monotonic()
            if (clock := self._ticks.passed(elapsed_ms, now_ms())) is not None:
                self._journal.commit(Commit(clock=clock))
        return True

    def _commit_group(self, client: Receiver) -> None:
        self._collect(client)
        group, self._group, self._group_bytes = self._group, [], 0
        if not group:
            return
        kept = [
            (message.payload, message.retained) for message in group if message.payload is not None
        ]
        live, retained = (
            [payload for payload, old in kept if old == which] for which in (False, True)
        )
        decoder = Decoder(self._ids, self._zone, now_ms())
        commit = decode_messages(live, retained, decoder, self._settings.hold_ms)
        commit.rejects[TOO_LARGE] += len(group) - len(kept)
        self._ticks.heard(commit.events, decoder.now_ms)
        commit.horizon = self._ticks.horizon
        # While the disk is full this waits, so nothing more is read or acknowledged.
        self._journal.commit(self._ids.named(commit))
        self._ids.trim()
        if client.is_connected():
            client.acknowledge(group)
        self.messages += len(group)
        for reason in +commit.rejects:
            self._say(f"rejected: {reason}; `mobstream export rejects` has the counts")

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
            client.subscribe([(f"{self._topic}/in/#", 1), (DROP_COUNTER, 0)])

    def _on_subscribe(
        self, client: mqtt.Client, _: Any, __: int, reasons: list[ReasonCode], ___: Any
    ) -> None:
        if reasons[0].is_failure:
            raise UserError(f"{self._broker} refused the subscription to {self._topic}/in/#")
        client.publish(f"{self._topic}/status", "online", qos=1, retain=True)
        self.subscribed.set()
        self._say.reset()
        log.info("listening on %s/in/# at %s", self._topic, self._broker)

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
