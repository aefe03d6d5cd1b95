"""Systems that track one device a report: OwnTracks, Traccar and ESPresense."""

from collections import Counter
from collections.abc import Mapping
from datetime import tzinfo
from functools import lru_cache
from hashlib import blake2b
from typing import Any, ClassVar

from mobstream.intake.feeds.documents import Arrival, Document, JsonFeed, Unusable, one_reading
from mobstream.intake.records import Record
from mobstream.model.reasons import SKIPPED

ENCRYPTED = "OwnTracks message is encrypted; clear the encryption key in the app"
NOT_LOCATION = SKIPPED + "OwnTracks message is not a location"
NO_PHONE = "OwnTracks topic is not <root>/<user>/<device>; see the feed's root option"
NOT_TRACCAR = "not a Traccar position: it has no position and device"
OUTDATED = "no fix: Traccar marks the position as outdated"
INVALID = "no fix: Traccar marks the position as not valid"
NO_RECEIVER = "ESPresense topic does not end in devices/<device>/<room>"
SHARED_ID = SKIPPED + "ESPresense id names a kind of device; enrol it, or give it an alias"
# Made from the shape of an advertisement, so every phone of one model has the same.
_SHARED_IDS = ("apple:", "msft:", "ad:", "md:", "sd:", "exp:", "smarttag:")


class OwnTracks(JsonFeed):
    """OwnTracks phones. A phone is named only by its topic, `<root>/<user>/<device>`."""

    options: ClassVar[Mapping[str, Any]] = {"root": "owntracks"}
    topic = "owntracks/+/+"

    def __init__(self, settings: Mapping[str, Any], zone: tzinfo | None) -> None:
        super().__init__(settings, zone)
        root = settings["root"]
        if not isinstance(root, str) or not root.rstrip("/") or {"+", "#"} & set(root):
            raise ValueError("root must be the start of a topic, with no wildcard")
        self._prefix = root.rstrip("/") + "/"

    def records(
        self, document: Document, topic: str, arrival: Arrival, rejects: Counter[str]
    ) -> list[Record]:
        if (kind := document.get("_type")) != "location":
            raise Unusable(ENCRYPTED if kind == "encrypted" else NOT_LOCATION)
        # Only off MQTT may the payload name the topic: a broker's access rules vouch for its own.
        topic = topic or str(document.get("topic"))
        phone = topic[len(self._prefix) :]
        if not topic.startswith(self._prefix) or phone.count("/") != 1:
            raise Unusable(NO_PHONE)
        return [
            {
                "type": "gps",
                "ts": document.get("tst"),
                "device": phone,
                "lat": document.get("lat"),
                "lon": document.get("lon"),
                "accuracy_m": document.get("acc"),
            }
        ]


class Traccar(JsonFeed):
    """Positions that a Traccar server forwards, over MQTT or HTTP."""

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


class Espresense(JsonFeed):
    """ESPresense's Bluetooth receivers. The topic names the receiver, and a report has no time."""

    topic = "espresense/devices/+/+"

    def records(
        self, document: Document, topic: str, arrival: Arrival, rejects: Counter[str]
    ) -> list[Record]:
        levels = topic.rsplit("/", 3)
        if len(levels) < 4 or levels[1] != "devices":
            raise Unusable(NO_RECEIVER)
        device = document.get("id") or levels[2]
        if type(device) is str and ":" in device:
            if device.startswith(_SHARED_IDS):
                raise Unusable(SHARED_ID)
            if device.startswith("irk:"):
                device = _without_key(device)
        return [one_reading(arrival, device, levels[3], document.get("rssi"))]


@lru_cache(maxsize=4096)
def _without_key(device: str) -> str:
    """A phone with no alias is named by the key that resolves its rotating addresses.

    The key is 128 random bits, so its hash needs no secret.
    """
    return "phone-" + blake2b(device.encode(errors="replace"), digest_size=8).hexdigest()
