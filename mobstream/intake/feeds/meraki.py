"""Cisco Meraki: the cloud's Scanning API v3, and the reports that MR APs publish over MQTT."""

import hmac
import re
from collections import Counter
from collections.abc import Mapping
from datetime import tzinfo
from typing import Any, ClassVar

import msgspec

from mobstream.intake.feeds.documents import (
    Arrival,
    Document,
    JsonFeed,
    Unusable,
    flag,
    objects,
    one_reading,
)
from mobstream.intake.records import Record
from mobstream.intake.validation import CLIENT_SSID
from mobstream.model.events import WEAKEST_DBM
from mobstream.model.reasons import SKIPPED

NOT_SCANNING = "not a Meraki Scanning API message: it has no data.observations"
OLD_VERSION = "Meraki Scanning API version is not 3; choose V3 in the dashboard"
NOT_WIFI = SKIPPED + "Meraki report is not of Wi-Fi, and the feed's ble option is off"
NOT_ASSOCIATED = SKIPPED + "Meraki client is not associated, and associated_only is on"
NOT_HEARD = SKIPPED + "Meraki observation has no latestRecord and no rssiRecords"
NO_AP = "reading set aside: Meraki rssiRecord has no apMac"

NOISE_FLOOR_DBM = -95  # Assumed, not measured: reports do not give the AP's own.
_ZONELESS = re.compile(r"\d{4}[-/]\d\d[-/]\d\d[T ][\d:.,]{5,18}", re.ASCII)


def _dbm(rssi: Any) -> Any:
    """Meraki's positive strengths are decibels above the noise floor.

    >>> _dbm("-61"), _dbm(34), _dbm(0), _dbm("?")
    (-61.0, -61.0, 0.0, '?')
    """
    try:
        number = float(rssi)
    except (TypeError, ValueError, OverflowError):
        return rssi
    if number > 0:
        return rssi if rssi is True else number + NOISE_FLOOR_DBM
    return number


class _Signed(msgspec.Struct):
    secret: str


class MerakiScanning(JsonFeed):
    """Decodes the Scanning API's webhooks, which carry their secret in the body."""

    options: ClassVar[Mapping[str, Any]] = {"validator": "", "associated_only": False, "ble": False}
    # A batch comes about once a minute, but a sleeping phone is missing from many of them.
    timeout_s = 15 * 60.0

    def __init__(self, settings: Mapping[str, Any], zone: tzinfo | None) -> None:
        super().__init__(settings, zone)
        self._associated_only, self._ble = flag(settings, "associated_only"), flag(settings, "ble")

    def greeting(self) -> str | None:
        return str(self.settings["validator"]).strip() or None

    def authentic(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        try:
            given = msgspec.json.decode(body, type=_Signed).secret
        except (ValueError, RecursionError):
            return False
        return hmac.compare_digest(given.encode(), secret.encode())

    def records(
        self, document: Document, topic: str, arrival: Arrival, rejects: Counter[str]
    ) -> list[Record]:
        data = document.get("data")
        if type(data) is not dict or "observations" not in data:
            raise Unusable(NOT_SCANNING)
        if str(document.get("version", 3)).partition(".")[0] != "3":
            raise Unusable(OLD_VERSION)
        if not self._ble and str(document.get("type", "wifi")).lower() != "wifi":
            raise Unusable(NOT_WIFI)
        records: list[Record] = []
        for observation in objects(data["observations"], "Meraki observation", rejects):
            if self._associated_only and not observation.get("ssid"):
                rejects[NOT_ASSOCIATED] += 1
            else:
                records += _observed(observation, rejects)
        return records


def _observed(observation: Document, rejects: Counter[str]) -> list[Record]:
    """A scan for each location, and a keep-alive at the nearest AP if the client is associated."""
    device, ssid = observation.get("clientMac"), observation.get("ssid")
    records: list[Record] = [
        {"type": "scan", "ts": location.get("time"), "device": device, "rssi": readings}
        for location in objects(observation.get("locations"), "Meraki location", rejects)
        if (readings := _readings(location, rejects))
    ]
    latest = observation.get("latestRecord")
    if type(latest) is dict and (ap := latest.get("nearestApMac")):
        nearest = [(latest.get("time"), ap, _dbm(latest.get("nearestApRssi")))]
        # One AP's reading would only displace the better position that a location gives.
        if not records:
            records.append(one_reading(nearest[0][0], device, ap, nearest[0][2]))
    else:
        nearest = _strongest(records)
        if not records:
            rejects[NOT_HEARD] += 1
    for ts, ap, rssi in nearest if ssid else ():
        seen = {"type": "assoc", "ts": ts, "device": device, "ap": ap, "rssi": rssi}
        seen["account"] = observation.get("userId")
        records.append(seen)
    for record in records if ssid else ():
        record[CLIENT_SSID if record["type"] == "scan" else "ssid"] = ssid
    return records


def _strongest(scans: list[Record]) -> list[tuple[Any, Any, Any]]:
    """The time, AP and strength of each scan's strongest true reading."""
    found = []
    for scan in scans:
        heard = [(dbm, ap) for ap, dbm in scan["rssi"].items() if type(dbm) is float]
        if usable := [reading for reading in heard if WEAKEST_DBM <= reading[0] < 0]:
            dbm, ap = max(usable)
            found.append((scan["ts"], ap, dbm))
    return found


def _readings(location: Document, rejects: Counter[str]) -> dict[str, Any]:
    readings = {}
    for reading in objects(location.get("rssiRecords"), "Meraki rssiRecord", rejects):
        if type(ap := reading.get("apMac")) is str:
            readings[ap] = _dbm(reading.get("rssi"))
        else:
            rejects[NO_AP] += 1
    return readings


class MerakiMqtt(JsonFeed):
    """The dashboard lets any field be left out, so the topic and the arrival stand in."""

    options: ClassVar[Mapping[str, Any]] = {"ble": False}
    topic = "meraki/v1/mr/#"

    def __init__(self, settings: Mapping[str, Any], zone: tzinfo | None) -> None:
        super().__init__(settings, zone)
        self._ble = flag(settings, "ble")

    def records(
        self, document: Document, topic: str, arrival: Arrival, rejects: Counter[str]
    ) -> list[Record]:
        ap, radio, device = document.get("mrMac"), document.get("radio"), document.get("clientMac")
        if not (ap and radio and device):
            levels = topic.rstrip("/").split("/")
            if len(levels) >= 3 and levels[-2] in ("wifi", "ble"):
                ap, radio, device = ap or levels[-3], radio or levels[-2], device or levels[-1]
        if not self._ble and str(radio or "wifi").lower() != "wifi":
            raise Unusable(NOT_WIFI)
        ts, rssi = document.get("timestamp") or arrival, _dbm(document.get("rssi"))
        if type(ts) is str and ts[-1] != "Z" and _ZONELESS.fullmatch(ts):
            # Meraki does not say which zone it means. Its other times are in UTC.
            ts = arrival or ts.replace("/", "-") + "Z"
        return [one_reading(ts, device, ap, rssi)]
