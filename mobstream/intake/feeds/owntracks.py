"""OwnTracks phones. A phone is named only by its topic, `<root>/<user>/<device>`."""

from collections import Counter
from collections.abc import Mapping
from datetime import tzinfo
from typing import Any, ClassVar

from mobstream.intake.feeds.documents import Arrival, Document, JsonFeed, Unusable
from mobstream.intake.feeds.records import Record

ENCRYPTED = "OwnTracks message is encrypted; clear the encryption key in the app"
NOT_LOCATION = "OwnTracks message is not a location"
NO_PHONE = "OwnTracks topic is not <root>/<user>/<device>; see the feed's root option"


class OwnTracks(JsonFeed):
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
