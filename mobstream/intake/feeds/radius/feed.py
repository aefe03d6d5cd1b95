"""RADIUS accounting, as FreeRADIUS writes it: detail files or JSON."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import tzinfo
from io import BufferedReader
from typing import Any, ClassVar

from mobstream.intake.columns import Assoc
from mobstream.intake.feeds.feed import Feed, Origin, head_of, seconds_option
from mobstream.intake.feeds.radius.packets import (
    ATTRIBUTES,
    Detail,
    Json,
    Packet,
    account_of,
    called_station,
    client_mac,
    date_s,
    seconds,
    unescaped,
)
from mobstream.intake.feeds.radius.sessions import AccountingSessions
from mobstream.intake.records import is_json
from mobstream.model.reasons import KEPT, SKIPPED

NO_STATUS = SKIPPED + "RADIUS packet is not a Start, Interim-Update, Stop or Accounting-On/Off"
NOT_WIFI = SKIPPED + "RADIUS session is not Wi-Fi: wired or VPN"
NO_CLIENT = "RADIUS packet has no MAC address in Calling-Station-Id"
AP_IS_ADDRESS = "Called-Station-Id is an IP address, not an AP; see the feed's ap_attribute"
NO_TIME = "RADIUS packet has neither Timestamp nor Event-Timestamp"
BAD_DATE = "Event-Timestamp is not a date in a known zone; see the timezone setting"
BAD_NUMBER = "RADIUS packet has a time that is not a number of seconds"
SKEWED = KEPT + "Event-Timestamp is over 5 minutes from the server's time"

# Both are set by hand.
MAX_SKEW_S = 300  # A larger gap between a NAS's clock and the server's is reported.
_LOOK_BACK_S = 3600  # A session that is older when the service starts is not backdated.
_CALLED = "Called-Station-Id"
_PERSONAL = re.compile("user|calling-station|framed-ip|host-?name", re.IGNORECASE)
_START, _INTERIM, _STOP, _REBOOT = range(1, 5)
_STATUSES = {
    **dict.fromkeys(("Start", "1", 1), _START),
    **dict.fromkeys(("Interim-Update", "Alive", "3", 3), _INTERIM),
    **dict.fromkeys(("Stop", "2", 2), _STOP),
    **dict.fromkeys(("Accounting-On", "Accounting-Off", "7", "8", 7, 8), _REBOOT),
}
_IDLE_CAUSES = {"Idle-Timeout", "4", 4}
_WIFI_PORTS = {"", "Wireless-802.11", "19", 19, "Wireless-Other", "18", 18}


class Radius(Feed):
    """Turns accounting packets into association events. It remembers sessions between reads."""

    options: ClassVar[Mapping[str, Any]] = {
        "ap_attribute": _CALLED,
        "strip_ssid": True,
        "interim_interval": "",
        "idle_timeout": "",
        "clock": "server",
    }

    def __init__(self, settings: Mapping[str, Any], zone: tzinfo | None) -> None:
        super().__init__(settings, zone)
        self._ap_attribute = str(settings["ap_attribute"])
        if not re.fullmatch(r"[\w.-]+", self._ap_attribute):
            raise ValueError("ap_attribute must name an attribute, such as Aruba-Location-Id")
        if _PERSONAL.search(self._ap_attribute):
            raise ValueError("ap_attribute must name the AP, not the user or the client")
        if settings["clock"] not in ("server", "nas"):
            raise ValueError("clock must be server or nas")
        if str(settings["strip_ssid"]).lower() not in ("true", "false"):
            raise ValueError("strip_ssid must be true or false")
        self._interval_s = seconds_option(settings, "interim_interval")
        self._strip_ssid = str(settings["strip_ssid"]).lower() == "true"
        self._nas_clock = settings["clock"] == "nas"
        self._detail, self._json = Detail(self._ap_attribute), Json(self._ap_attribute)
        self._sessions = AccountingSessions(seconds_option(settings, "idle_timeout"))
        self._watching_since = math.inf
        self._last_date = ""
        self._last_date_s: float | None = None

    def read(
        self, stream: BufferedReader, origin: Origin, rejects: Counter[str]
    ) -> Iterator[list[Assoc]]:
        if is_json(head_of(stream)):
            batches = self._json.batches(stream, rejects, self.needs_ssids)
        else:
            batches = self._detail.batches(stream, rejects)
        for packets in batches:
            if records := self._records(packets, origin, rejects):
                yield records

    def record_end(self, head: bytes) -> bytes:
        return b"\n" if is_json(head) else b"\r\n\r\n" if b"\r\n" in head else b"\n\n"

    def _records(self, packets: list[Packet], origin: Origin, rejects: Counter[str]) -> list[Assoc]:
        records: list[Assoc] = []
        sessions, in_called = self._sessions, self._ap_attribute == _CALLED
        ap_column = (*ATTRIBUTES, self._ap_attribute).index(self._ap_attribute)
        # FreeRADIUS keeps each sender's detail files in a folder of its own.
        sender = str(origin.file.parent) if origin.file else origin.topic
        for packet in packets:
            (
                kind, id_, elapsed, delay, every, cause, port, v4, v6, name,
                client, called, stamp, date, user, identity, idle, ssid, _,
            ) = packet  # fmt: skip
            if not (status := _STATUSES.get(kind)):
                rejects[NO_STATUS] += 1
                continue
            if status != _REBOOT and port not in _WIFI_PORTS:
                rejects[NOT_WIFI] += 1
                continue
            try:
                ts = self._time(stamp, delay, date, origin, rejects)
                elapsed_s = seconds(elapsed) if elapsed else 0
                interval_s = self._interval_s or (min(seconds(every), 86400) if every else 0)
            except (ValueError, OverflowError):
                rejects[BAD_NUMBER] += 1
                continue
            if ts is None:
                continue
            nas = (v4 or v6 or ("" if name else sender), name)
            if status == _REBOOT:
                records += sessions.reboot(nas, ts)
                continue
            if not (device := client_mac(client[:64])):
                rejects[NO_CLIENT] += 1
                continue
            place, called_ssid = called_station(called[:512], self._strip_ssid)
            if not in_called:
                place = str(packet[ap_column])[:512]
            if place is None:
                rejects[AP_IS_ADDRESS] += 1
                continue
            if ts < self._watching_since:
                self._watching_since = ts
            details = (
                account_of(identity[:256], user[:256]),
                unescaped(ssid[:256]) if ssid else called_ssid,
                _idle_s(idle) if idle else 0,
            )
            report = (ts, nas, device, id_[:253], place, elapsed_s, interval_s, details)
            if status == _INTERIM:
                # An old session that a service meets as it starts has not lost its Start, and
                # may have roamed since.
                old = elapsed_s > _LOOK_BACK_S and ts - elapsed_s < self._watching_since
                records += sessions.interim(report, rejects, not (old and origin.live))
            elif status == _START:
                records += sessions.start(report, rejects)
            else:
                records += sessions.stop(report, rejects, cause in _IDLE_CAUSES)
        return records

    def _time(
        self, stamp: str, delay: str, date: str, origin: Origin, rejects: Counter[str]
    ) -> float | None:
        """When the event happened. The server's one clock is trusted before each NAS's own."""
        if date != self._last_date:  # On a large campus, many packets share each second.
            try:
                self._last_date, self._last_date_s = date, date_s(date, self.zone) if date else None
            except (ValueError, OverflowError):
                self._last_date, self._last_date_s = date, None
        on_nas = self._last_date_s
        if on_nas is not None and (self._nas_clock or not stamp):
            return on_nas
        if not stamp and not origin.live:
            rejects[BAD_DATE if date else NO_TIME] += 1
            return None
        ts = seconds(stamp) if stamp else origin.arrived_ms / 1000
        if delay and delay != "0":
            ts -= seconds(delay)
        if on_nas is not None and abs(on_nas - ts) > MAX_SKEW_S:
            rejects[SKEWED] += 1
        return ts


def _idle_s(value: str | int) -> float:
    """An Idle-Timeout that makes no sense costs only itself."""
    try:
        return seconds(value)
    except (ValueError, OverflowError):
        return 0
