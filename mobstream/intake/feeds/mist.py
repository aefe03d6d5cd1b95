"""Juniper Mist's webhooks: `client-join` opens a stay, and `client-sessions` gives all of it."""

import hmac
import math
from collections import Counter
from collections.abc import Mapping
from datetime import tzinfo
from typing import Any, ClassVar

from mobstream.files import parse_number
from mobstream.intake.feeds.documents import Arrival, Document, JsonFeed, Unusable, objects
from mobstream.intake.feeds.feed import seconds_option
from mobstream.intake.records import Record
from mobstream.model.reasons import SKIPPED

NOT_MIST = "not a Mist webhook: it has no topic and events"
OTHER_TOPIC = SKIPPED + "Mist topic is not client-join or client-sessions"
NO_SPAN = "Mist session has no usable connect and disconnect times"

_AP_FIELDS = ("ap", "ap_name", "bssid")
_INACTIVE = (2, "2")  # The `termination_reason` of a client that timed out. 1 is left, 3 roamed.


class Mist(JsonFeed):
    """Decodes Mist's webhooks, which are signed with an HMAC-SHA256 of the body."""

    options: ClassVar[Mapping[str, Any]] = {"ap_field": "ap", "idle_timeout": ""}

    def __init__(self, settings: Mapping[str, Any], zone: tzinfo | None) -> None:
        super().__init__(settings, zone)
        self._idle_s = seconds_option(settings, "idle_timeout") or None
        self._ap_field = settings["ap_field"]
        if self._ap_field not in _AP_FIELDS:
            raise ValueError(f"ap_field must be one of {', '.join(_AP_FIELDS)}")

    def authentic(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        given = headers.get("x-mist-signature-v2", "").strip().lower().encode(errors="replace")
        expected = hmac.digest(secret.encode(), body, "sha256").hex().encode()
        return hmac.compare_digest(given, expected)

    def records(
        self, document: Document, topic: str, arrival: Arrival, rejects: Counter[str]
    ) -> list[Record]:
        kind = document.get("topic")
        if kind is None or "events" not in document:
            raise Unusable(NOT_MIST)
        if kind == "ping":
            return []
        if kind not in ("client-join", "client-sessions"):
            raise Unusable(OTHER_TOPIC)
        records = []
        for event in objects(document["events"], "Mist event", rejects):
            connect = event.get("connect_float") or event.get("connect")
            record: Record = {
                "type": "assoc",
                "ts": connect,
                "device": event.get("mac"),
                # An AP that nobody has named has an empty name.
                "ap": event.get(self._ap_field) or event.get("ap"),
                "rssi": event.get("rssi"),
                "account": event.get("client_username"),
                "ssid": event.get("ssid"),
            }
            if kind == "client-join":
                record["event"] = "join"
                record["ts"] = connect or event.get("timestamp")
            else:
                record["duration_s"] = _duration_s(connect, event)
                if math.isnan(record["duration_s"]):
                    rejects[NO_SPAN] += 1
                    continue
                if event.get("termination_reason") in _INACTIVE:
                    record |= {"timed_out": True, "idle_s": self._idle_s}
            records.append(record)
        return records


def _duration_s(connect: object, event: Document) -> float:
    """NaN if either end is unknown."""
    try:
        if exact := event.get("disconnect_float"):
            return parse_number(exact) - parse_number(connect)
        # Whole seconds at both ends, or a short session could end before it began.
        return parse_number(event.get("disconnect")) - parse_number(event.get("connect"))
    except ValueError:
        return math.nan
