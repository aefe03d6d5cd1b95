"""Positions that a Traccar server forwards, over MQTT or HTTP."""

from collections import Counter

from mobstream.intake.feeds.documents import Arrival, Document, JsonFeed, Unusable
from mobstream.intake.feeds.records import Record

NOT_TRACCAR = "not a Traccar position: it has no position and device"
OUTDATED = "no fix: Traccar marks the position as outdated"
INVALID = "no fix: Traccar marks the position as not valid"


class Traccar(JsonFeed):
    topic = "positions"

    def records(
        self, document: Document, topic: str, arrival: Arrival, rejects: Counter[str]
    ) -> list[Record]:
        position, device = document.get("position"), document.get("device")
        if type(position) is not dict or type(device) is not dict:
            raise Unusable(NOT_TRACCAR)
        # An outdated position repeats the last fix, together with its `valid`.
        if position.get("outdated") not in (False, None, "false"):
            raise Unusable(OUTDATED)
        if position.get("valid", True) not in (True, "true"):
            raise Unusable(INVALID)
        return [
            {
                "type": "gps",
                "ts": position.get("fixTime"),
                "device": device.get("uniqueId"),
                "lat": position.get("latitude"),
                "lon": position.get("longitude"),
                "accuracy_m": position.get("accuracy"),
            }
        ]
