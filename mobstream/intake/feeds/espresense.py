"""ESPresense's Bluetooth receivers. The topic names the receiver, and a report has no time."""

from collections import Counter
from functools import lru_cache
from hashlib import blake2b

from mobstream.intake.feeds.documents import Arrival, Document, JsonFeed, Unusable, one_reading
from mobstream.intake.feeds.records import Record

NO_RECEIVER = "ESPresense topic does not end in devices/<device>/<room>"
SHARED_ID = "ESPresense id names a kind of device, not one device; enrol it, or give it an alias"

# Made from the shape of an advertisement, so every phone of one model has the same.
_SHARED_IDS = ("apple:", "msft:", "ad:", "md:", "sd:", "exp:", "smarttag:")


class Espresense(JsonFeed):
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
