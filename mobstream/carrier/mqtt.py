"""Routes from the broker, which holds them for a carrier while it is away."""

import hashlib
import json
import logging
import threading
import time
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.exception import MQTTException
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from mobstream.broker import ANSWER_S, KEEPALIVE_S, Broker
from mobstream.carrier.cache import RouteCache
from mobstream.carrier.client import NoRoutes
from mobstream.errors import RepeatedWarnings, UserError
from mobstream.routing.packed import PACKED_ROUTES, order_of
from mobstream.settings import parsers

log = logging.getLogger(__name__)

_POLL_S = 0.2
_LONGEST_SESSION_S = 2**32 - 2  # One more would mean for ever.


class MqttSource:
    """Subscribes to a site's `packed_routes`, in a session that outlasts the connection.

    The session goes by `node`, so each carrier needs a name of its own. The first routes come
    when they are next made or refreshed, since results are not retained.
    """

    def __init__(self, broker: Broker, node: str, site: str = "campus") -> None:
        try:
            self._topic = f"mobstream/{parsers.site_name(site)}/out/device/{PACKED_ROUTES}"
        except ValueError as expected:
            raise UserError(f"the site must be {expected}") from None
        # Brokers need take only 23 letters and digits.
        self._id = "msr" + hashlib.sha256(ascii((site, node)).encode()).hexdigest()[:20]
        self._broker, self._v5 = broker, broker.protocol != "3.1.1"
        self._client: mqtt.Client | None = None
        self._answer: ReasonCode | None = None
        self._denied = False
        self._whole: tuple[str, int] | None = None
        self._parts: dict[int, list[Any]] = {}
        self._warn = RepeatedWarnings(log)

    def update(self, cache: RouteCache, stop: threading.Event) -> float:
        client = self._client or self._connect(cache, stop)
        if not _polled(client) or self._denied:
            self.close()
            if self._denied:
                raise NoRoutes(f"{self._broker} does not let this login read {self._topic}")
            raise NoRoutes(f"lost {self._broker}")
        return 0

    def close(self) -> None:
        if self._client:
            self._client.disconnect()
            if connection := self._client.socket():
                connection.close()
        self._client = None

    def _connect(self, cache: RouteCache, stop: threading.Event) -> mqtt.Client:
        """A broker that speaks only 3.1.1 may refuse version 5, hang up, or stay silent."""
        negotiating = self._broker.protocol == "auto"
        for _ in range(1 + negotiating):
            client = self._client = self._open(cache)
            deadline = time.monotonic() + (ANSWER_S if negotiating and self._v5 else KEEPALIVE_S)
            while self._answer is None and time.monotonic() < deadline and not stop.is_set():
                if not _polled(client):
                    break
            if self._answer is not None and not self._answer.is_failure:
                client.subscribe(self._topic, qos=1)
                return client
            self.close()
            if self._answer is not None and (refusal := self._broker.refusal(self._answer)):
                raise NoRoutes(str(refusal))
            self._v5 ^= negotiating
        raise NoRoutes(f"{self._broker} did not accept the connection")

    def _open(self, cache: RouteCache) -> mqtt.Client:
        client = self._broker.client_of(mqtt.Client, self._id, v5=self._v5, persistent=True)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message = lambda _client, _data, message: self._take(message.payload, cache)
        self._answer, self._denied = None, False
        session: dict[str, Any] = {}
        if self._v5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = min(int(cache.keep_s), _LONGEST_SESSION_S)
            session = {"clean_start": False, "properties": properties}
        try:
            client.connect(self._broker.host, self._broker.port, KEEPALIVE_S, **session)
        except OSError as error:
            raise NoRoutes(f"cannot reach {self._broker}: {error.strerror or error}") from None
        return client

    def _on_connect(self, _client: Any, _data: Any, _: Any, reason: ReasonCode, _more: Any) -> None:
        self._answer = reason

    def _on_subscribe(
        self, _client: Any, _data: Any, _: int, reasons: list[ReasonCode], _more: Any
    ) -> None:
        if any(reason.is_failure for reason in reasons):
            self._denied = True
        else:
            log.info("listening for routes on %s", self._broker)

    def _take(self, payload: bytes | bytearray, cache: RouteCache) -> None:
        try:
            self._add(json.loads(payload), cache)
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            self._warn(f"ignored a message on {self._topic} that is not routes")

    def _add(self, message: dict[str, Any], cache: RouteCache) -> None:
        """Routes are used once all their parts are in. Parts may repeat."""
        version, part, parts = str(message["version"]), message["part"], message["parts"]
        if not 1 <= part <= parts:
            raise ValueError("no such part")
        # Late events make the service publish an earlier window again. Another data directory,
        # which the version begins with, has an order of its own.
        current, instance = cache.current(), version.partition("/")[0]
        if current and current.version.partition("/")[0] == instance:  # noqa: SIM102
            if version == current.version or order_of(message) < current.order:
                return
        if (version, parts) != self._whole:
            self._whole, self._parts = (version, parts), {}
        self._parts[part] = message["rows"]
        if len(self._parts) == parts:
            found, self._parts = self._parts, {}
            cache.replace(message | {"rows": [row for n in sorted(found) for row in found[n]]})


def _polled(client: mqtt.Client) -> bool:
    """Read and write what is due. False once the connection is of no more use."""
    try:
        return client.loop(_POLL_S) == mqtt.MQTT_ERR_SUCCESS and client.socket() is not None
    except (OSError, ValueError, KeyError, MQTTException):
        return False
