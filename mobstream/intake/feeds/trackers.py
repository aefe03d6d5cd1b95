"""Systems that track one device a report: OwnTracks, Traccar and ESPresense."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, tzinfo
from functools import lru_cache
from hashlib import blake2b
from typing import Any, ClassVar

from mobstream.intake.dates import ROLLED_OVER, ROLLOVER_MS
from mobstream.intake.feeds.documents import Arrival, Document, JsonFeed, Unusable, one_reading
from mobstream.intake.feeds.feed import Recent
from mobstream.intake.records import Record
from mobstream.intake.times import SECONDS_BELOW
from mobstream.model.reasons import SKIPPED

ENCRYPTED = "OwnTracks message is encrypted; clear the encryption key in the app"
NOT_LOCATION = SKIPPED + "OwnTracks message is not a location"
NO_PHONE = "OwnTracks topic is not <root>/<user>/<device>; see the feed's root option"
NOT_TRACCAR = "not a Traccar position: it has no position and device"
TRACCAR_EVENT = SKIPPED + "Traccar message is an event with no position"
OUTDATED = SKIPPED + "Traccar position has no new fix"
INVALID = "no fix: Traccar marks the position as not valid"
NO_RECEIVER = "ESPresense topic does not end in devices/<device>/<room>"
NOT_A_READING = SKIPPED + "ESPresense message is not on a topic of readings"
RECEIVER = SKIPPED + "ESPresense id is that of another receiver"
SHARED_ID = SKIPPED + "ESPresense id names a kind of device; enrol it, or give it an alias"
# Made from the shape or the name in an advertisement, so every unit of one model has the same.
_SHARED_IDS = ("apple:", "msft:", "ad:", "md:", "sd:", "exp:", "smarttag:", "name:")
# Receivers advertise too: by their room's name, or as a beacon with the firmware's own UUID.
_RECEIVER_IDS = ("node:", "iBeacon:e5ca1ade-f007-ba11-")

_DAY_S = 86_400
_ROLLOVER_S = ROLLOVER_MS // 1000
_HALF_ROLLOVER_S = _ROLLOVER_S // 2
_LONGEST_HELD_S = 90 * _DAY_S  # By a tracker that cannot send. Set by hand.
MAX_TRACKERS = 200_000  # Remembered at once. Set by hand, to bound memory.


def _without_rollover(ts: Any, sent: tuple[Any, ...], rejects: Counter[str]) -> Any:
    """A fix's time, moved by whole rollovers if that puts it just before a time in `sent`.

    >>> _without_rollover("2005-05-23T09:00Z", (None, "2025-01-06T09:00:02Z"), Counter())
    1736154000.0
    """
    if (fix_s := _epoch_s(ts)) is None:
        return ts
    for known_s in filter(None, map(_epoch_s, sent)):
        shift_s = round((known_s - fix_s) / _ROLLOVER_S) * _ROLLOVER_S
        if shift_s and -_DAY_S < known_s - fix_s - shift_s < _LONGEST_HELD_S:
            rejects[ROLLED_OVER] += 1
            return fix_s + shift_s
    return ts


def _epoch_s(time: Any) -> float | None:
    """Of epoch time, or of ISO 8601 with an offset. Anything else is left to validation."""
    if type(time) is str:
        try:
            moment = datetime.fromisoformat(time)
        except ValueError:
            return _epoch_s(float(time)) if time.isdecimal() else None
        return moment.timestamp() if moment.tzinfo and moment.year < 5000 else None
    if type(time) in (int, float) and 0 < time < 1000 * SECONDS_BELOW:
        return float(time if time < SECONDS_BELOW else time / 1000)
    return None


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
        ts, created = document.get("tst"), document.get("created_at")
        # Nearly every fix is cleared by this, with no time parsed.
        sent_s = arrival // 1000 if type(arrival) is int else arrival or created or ts
        if not (type(ts) is int and type(sent_s) is int and abs(sent_s - ts) < _HALF_ROLLOVER_S):
            ts = _without_rollover(ts, (created, arrival), rejects)
        return [
            {
                "type": "gps",
                "ts": ts,
                "device": phone,
                "lat": document.get("lat"),
                "lon": document.get("lon"),
                "accuracy_m": document.get("acc"),
            }
        ]


class Traccar(JsonFeed):
    """Positions that a Traccar server forwards, over MQTT or HTTP."""

    topic = "positions"

    def __init__(self, settings: Mapping[str, Any], zone: tzinfo | None) -> None:
        super().__init__(settings, zone)
        self._last: Recent[str, tuple[Any, Any, Any, Any]] = Recent(MAX_TRACKERS)

    def records(
        self, document: Document, topic: str, arrival: Arrival, rejects: Counter[str]
    ) -> list[Record]:
        position, device = document.get("position"), document.get("device")
        if type(position) is not dict or type(device) is not dict:
            raise Unusable(TRACCAR_EVENT if "event" in document else NOT_TRACCAR)
        ts, received = position.get("fixTime"), position.get("serverTime")
        # For a message with no fix Traccar copies the last one, or else gives the start of GPS.
        # Only older servers mark that as outdated.
        year = ts[:4] if type(ts) is str else None
        if position.get("outdated") in (True, "true") or year == "1980":
            raise Unusable(OUTDATED)
        if position.get("valid", True) not in (True, "true"):
            raise Unusable(INVALID)
        name, lat, lon = device.get("uniqueId"), position.get("latitude"), position.get("longitude")
        if type(name) is str:
            # The same message, delivered again, is let through: its first delivery may have failed.
            last = self._last[name]
            if last and last[0] == ts and last[1:3] == (lat, lon) and last[3] != received:
                raise Unusable(OUTDATED)
            self._last.put(name, (ts, lat, lon, received))
        if year and type(received) is str and received.startswith(year):
            ts = _epoch_s(ts) or ts  # A number is validated much faster than text.
        else:
            ts = _without_rollover(ts, (received, arrival), rejects)
        accuracy_m = position.get("accuracy")
        return [
            {
                "type": "gps",
                "ts": ts,
                "device": name,
                "lat": lat,
                "lon": lon,
                "accuracy_m": accuracy_m,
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
            raise Unusable(NOT_A_READING if topic.startswith("espresense/") else NO_RECEIVER)
        device = document.get("id") or levels[2]
        if type(device) is str and ":" in device:
            if device.startswith(_SHARED_IDS):
                raise Unusable(SHARED_ID)
            if device.startswith(_RECEIVER_IDS):
                raise Unusable(RECEIVER)
            if device.startswith("irk:"):
                device = _without_key(device)
        return [one_reading(arrival, device, levels[3], document.get("rssi"))]


@lru_cache(maxsize=4096)
def _without_key(device: str) -> str:
    """A phone with no alias is named by the key that resolves its rotating addresses.

    The key is 128 random bits, so its hash needs no secret.
    """
    return "phone-" + blake2b(device.encode(errors="replace"), digest_size=8).hexdigest()
