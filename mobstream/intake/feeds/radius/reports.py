"""From packets to reports: what each says, as numbers, or the reason why it says nothing.

Most values come again and again. Python works out the meaning of each one once, and a kernel
finds it again by a 64-bit hash of the text.
"""

import math
import secrets
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any

import numpy as np

from mobstream.intake.feeds.feed import Origin
from mobstream.intake.feeds.radius.cells import Cells
from mobstream.intake.feeds.radius.packets import (
    ATTRIBUTES,
    CALLED,
    called_station,
    client_mac,
    date_s,
    seconds,
    unescaped,
)
from mobstream.intake.feeds.radius.sessions import INTERIM, REBOOT, REPORT, START, STOP
from mobstream.intake.feeds.rows import Names
from mobstream.intake.feeds.text import hashed, slot_of, whole_number, within_hour_s
from mobstream.kernels import inner, kernel
from mobstream.model.events import Array
from mobstream.model.ids import account_name
from mobstream.model.reasons import KEPT, SKIPPED

NO_STATUS = SKIPPED + "RADIUS packet is not a Start, Interim-Update, Stop or Accounting-On/Off"
NOT_WIFI = SKIPPED + "RADIUS session is not Wi-Fi: wired or VPN"
NO_CLIENT = "RADIUS packet has no MAC address in Calling-Station-Id"
AP_IS_ADDRESS = "Called-Station-Id is an IP address, not an AP; see the feed's ap_attribute"
NO_TIME = "RADIUS packet has neither Timestamp nor Event-Timestamp"
BAD_DATE = "Event-Timestamp is not a date in a known zone; see the timezone setting"
BAD_NUMBER = "RADIUS packet has a time that is not a number of seconds"
SKEWED = KEPT + "Event-Timestamp is over 5 minutes from the server's time"
REASONS = NO_STATUS, NOT_WIFI, NO_CLIENT, AP_IS_ADDRESS, NO_TIME, BAD_DATE, BAD_NUMBER, SKEWED
_NO_STATUS, _NOT_WIFI, _NO_CLIENT, _IS_ADDRESS, _NO_TIME, _BAD_DATE, _BAD_NUMBER, _SKEWED = range(8)

# These are set by hand.
MAX_SKEW_S = 300  # A larger gap between a NAS's clock and the server's is reported.
MAX_PACKETS = 8192  # In one call of `Reader.reports`.
MAX_MEANINGS = 1 << 19  # Remembered at once, to bound memory. A power of two.

# The places of `ATTRIBUTES`, then of the AP's attribute, and then of a date's minutes and seconds.
(
    _KIND, _ID, _ELAPSED, _DELAY, _EVERY, _CAUSE, _PORT, _V4, _V6, _IDENTIFIER,
    _CLIENT, _CALLED, _STAMP, _DATE, _USER, _IDENTITY, _IDLE, _SSID, _AP, _WITHIN_HOUR,
) = range(len(ATTRIBUTES) + 2)  # fmt: skip
_NUMBERS = sum(1 << attribute for attribute in (_ELAPSED, _DELAY, _EVERY, _STAMP, _DATE, _IDLE))
_DATE_COLON = len("Oct  5 2026 11")
_STATUSES = {
    **dict.fromkeys(("Start", "1"), START),
    **dict.fromkeys(("Interim-Update", "Alive", "3"), INTERIM),
    **dict.fromkeys(("Stop", "2"), STOP),
    **dict.fromkeys(("Accounting-On", "Accounting-Off", "7", "8"), REBOOT),
}
_IDLE_CAUSES = {"Idle-Timeout", "4"}
_WIFI_PORTS = {"Wireless-802.11", "19", "Wireless-Other", "18"}


@dataclass(frozen=True)
class Rules:
    """A feed's options, checked."""

    ap_attribute: str
    strip_ssid: bool
    nas_clock: bool
    interval_s: float
    zone: tzinfo | None


class Reader:
    """Makes reports, in which a name is its number in `names`."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._ap_from = (*ATTRIBUTES, rules.ap_attribute).index(rules.ap_attribute)
        self._in_called = rules.ap_attribute == CALLED
        self._seed = secrets.randbits(62)
        self.start_again(Names())

    def start_again(self, names: Names) -> None:
        """Forget every meaning, and all names but these."""
        self.names = names
        self._slots = np.zeros(2 * MAX_MEANINGS, np.int32)
        self._hashes = np.zeros(MAX_MEANINGS, np.int64)
        self._meanings = np.zeros((MAX_MEANINGS, 3))
        self._count = 1  # Entry 0, all zeros, is the meaning of any attribute that is missing.

    def has_room(self, cells: Cells) -> bool:
        """If not, call `start_again` before `reports`."""
        return self._count + len(cells.spans) * _WITHIN_HOUR <= MAX_MEANINGS

    def reports(self, cells: Cells, origin: Origin, counts: Array) -> Array:
        """A `REPORT` for each usable packet. `counts` has one for each of `REASONS`."""
        # FreeRADIUS keeps each sender's detail files in a folder of its own.
        sender = str(origin.file.parent) if origin.file else origin.topic
        found, new = _look_up(
            cells.eights, cells.spans, 0 if self._in_called else self._ap_from,
            self._seed, hash(sender), self._slots, self._hashes, self._count,
        )  # fmt: skip
        if len(new):
            meanings = [
                (*self._meaning(cells, packet, attribute, sender, found), 0, 0)[:3]
                for packet, attribute in new.tolist()
            ]
            self._meanings[self._count : self._count + len(new)] = meanings
            self._count += len(new)
        reports = np.empty(len(found), REPORT)
        rules, arrived_s = self._rules, origin.arrived_ms / 1000 if origin.live else math.nan
        count = _fill(
            reports, found, self._meanings, counts,
            self._in_called, rules.nas_clock, rules.interval_s, arrived_s,
        )  # fmt: skip
        return reports[:count]

    def _meaning(
        self, cells: Cells, packet: int, attribute: int, sender: str, found: Array
    ) -> tuple[float, ...]:
        """Up to three numbers. The first is NaN for a time or a duration that cannot be read."""
        number = self.names.__getitem__
        text = cells.value(packet, self._ap_from if attribute == _AP else attribute)
        if _NUMBERS >> attribute & 1:
            try:
                if attribute == _DATE:
                    return (date_s(text, self._rules.zone) - found[packet, _WITHIN_HOUR],)
                return (seconds(text),)
            except (ValueError, OverflowError):
                return (math.nan,)
        if attribute == _CLIENT:
            return (number(client_mac(text[:64])),)
        if attribute in (_USER, _IDENTITY):
            name = unescaped(text[:256]) if attribute == _USER else text[:256]
            return (number(account_name(name)),)
        if attribute == _CALLED:
            place, ssid = called_station(text[:512], self._rules.strip_ssid)
            return -1 if place is None else number(place), number(ssid)
        if attribute == _IDENTIFIER:
            v4, v6 = cells.value(packet, _V4), cells.value(packet, _V6)
            address = v4 or v6 or ("" if text else sender)
            return number(repr((address, text))), number(address), number(text)
        if attribute in (_AP, _SSID):
            return (number(text[:512] if attribute == _AP else unescaped(text[:256])),)
        if attribute == _KIND:
            return (_STATUSES.get(text, 0),)
        return (text in _IDLE_CAUSES if attribute == _CAUSE else text not in _WIFI_PORTS,)


@kernel
def _look_up(
    eights: Array,
    spans: Array,
    ap_from: int,
    seed: int,
    sender: int,
    slots: Array,
    hashes: Array,
    known: int,
) -> tuple[Array, Array]:
    """Each value's entry, and the packet and attribute of each entry that is new.

    A plain number `n` needs no entry and gives `-1 - n`, and a session id gives its hash.
    A date has the entry of its hour, and a NAS has one for its three attributes together.
    """
    found = np.zeros((len(spans), _WITHIN_HOUR + 1), np.int64)
    new, count = np.empty((len(spans) * _WITHIN_HOUR, 2), np.int32), known
    for packet in range(len(spans)):
        nas = seed ^ sender
        for attribute in range(_AP + (ap_from > 0)):
            source = ap_from if attribute == _AP else attribute
            start, stop = spans[packet, source, 0], spans[packet, source, 1]
            value, of_nas = seed + (attribute << 40), _V4 <= attribute <= _IDENTIFIER
            if of_nas:
                value = nas
            elif start == stop:
                continue
            elif _NUMBERS >> attribute & 1:
                number = whole_number(eights, start, stop)
                if number >= 0:
                    found[packet, attribute] = -1 - number
                    continue
                within_s = within_hour_s(eights, start + _DATE_COLON, stop)
                if attribute == _DATE and within_s >= 0:
                    found[packet, _WITHIN_HOUR] = within_s
                    value, start = (
                        hashed(value, eights, start, start + _DATE_COLON),
                        start + _DATE_COLON + 6,
                    )
            value = hashed(value, eights, start, stop)
            if attribute == _ID:
                found[packet, _ID] = value | 1
            elif of_nas and attribute != _IDENTIFIER:
                nas = value
            else:
                slot = slot_of(value, slots, hashes)
                if not slots[slot]:
                    slots[slot], hashes[count] = count, value
                    new[count - known, 0], new[count - known, 1] = packet, attribute
                    count += 1
                found[packet, attribute] = slots[slot]
    return found, new[: count - known]


@inner
def _seconds(entry: int, meanings: Array) -> float:
    return -1.0 - entry if entry < 0 else meanings[entry, 0]


@inner
def _time(
    packet: Array, meanings: Array, counts: Array, nas_clock: bool, arrived_s: float
) -> float:
    """When the event happened. The server's one clock is trusted before each NAS's own.

    It is NaN for a number that cannot be read, and -inf, which is counted, for no time at all.
    """
    on_nas = math.nan
    if packet[_DATE]:
        on_nas = _seconds(packet[_DATE], meanings) + packet[_WITHIN_HOUR]
    if not math.isnan(on_nas) and (nas_clock or not packet[_STAMP]):
        return on_nas
    if not packet[_STAMP] and math.isnan(arrived_s):
        counts[_BAD_DATE if packet[_DATE] else _NO_TIME] += 1
        return -math.inf
    ts = _seconds(packet[_STAMP], meanings) if packet[_STAMP] else arrived_s
    ts -= _seconds(packet[_DELAY], meanings)
    if abs(on_nas - ts) > MAX_SKEW_S:
        counts[_SKEWED] += 1
    return ts


@inner
def _fill(
    reports: Array,
    found: Array,
    meanings: Array,
    counts: Array,
    in_called: bool,
    nas_clock: bool,
    interval_s: float,
    arrived_s: float,
) -> int:
    """Returns how many reports there are. `arrived_s` is NaN unless it can stand in for a time."""
    count = 0
    for index in range(len(found)):
        packet = found[index]
        status = meanings[packet[_KIND], 0]
        if not status or (status != REBOOT and meanings[packet[_PORT], 0]):
            counts[_NOT_WIFI if status else _NO_STATUS] += 1
            continue
        ts = _time(packet, meanings, counts, nas_clock, arrived_s)
        elapsed_s = _seconds(packet[_ELAPSED], meanings)
        every_s = interval_s if interval_s else _seconds(packet[_EVERY], meanings)
        if math.isnan(ts + elapsed_s + every_s):
            counts[_BAD_NUMBER] += 1
            continue
        if ts == -math.inf:
            continue
        device = meanings[packet[_CLIENT], 0]
        ap = meanings[packet[_CALLED if in_called else _AP], 0]
        if status != REBOOT and (not device or ap < 0):
            counts[_IS_ADDRESS if device else _NO_CLIENT] += 1
            continue
        report: Any = reports[count]
        count += 1
        report["status"], report["ts"], report["id"] = status, ts, packet[_ID]
        report["device"], report["ap"], report["elapsed_s"] = device, ap, elapsed_s
        report["stated_s"] = interval_s if interval_s else min(every_s, 86400.0)
        nas = packet[_IDENTIFIER]
        report["nas"] = meanings[nas, 0]
        report["address"], report["identifier"] = meanings[nas, 1], meanings[nas, 2]
        # The client is free to choose its User-Name, but not its Chargeable-User-Identity.
        identity, user = meanings[packet[_IDENTITY], 0], meanings[packet[_USER], 0]
        report["account"] = identity if identity else user
        report["account_rank"] = 2 if identity else 1 if user else 0
        ssid = packet[_SSID]
        report["ssid"] = meanings[ssid, 0] if ssid else meanings[packet[_CALLED], 1]
        # An Idle-Timeout that makes no sense costs only itself.
        idle_s = _seconds(packet[_IDLE], meanings)
        report["idle_s"] = 0.0 if math.isnan(idle_s) else idle_s
        report["timed_out"] = meanings[packet[_CAUSE], 0] != 0
    return count
