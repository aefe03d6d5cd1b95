"""Station ids, numbers and dates, as access points send them and FreeRADIUS prints them."""

import ipaddress
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from mobstream.intake.feeds.times import MONTHS, named_zone
from mobstream.names import MAX_NAME_LENGTH

_HEX = "[0-9A-Fa-f]"
_MAC = (
    rf"{_HEX}{{2}}(?:[:.-]{_HEX}{{2}}){{5}}"
    rf"|{_HEX}{{4}}(?:[:.-]{_HEX}{{4}}){{2}}"
    rf"|{_HEX}{{6}}[:-]?{_HEX}{{6}}"
)
_CLIENT = re.compile(_MAC)
_MAC_FIRST = re.compile(rf"({_MAC})(?:[:;]|\Z)")
_NAME_FIRST = re.compile(rf"[^:]*?{_HEX}{{2}}(?::{_HEX}{{2}}){{5}}[^:]*|[^:]*")
_HOUR = re.compile(r"([A-Z][a-z]{2}) ([ \d]\d) (\d{4}) (\d\d) ?(\S{0,6})", re.ASCII)
_OFFSET = re.compile(r"([+-]\d\d)(\d\d)?", re.ASCII)
_WITHIN_HOUR_S = {f"{count // 60:02}:{count % 60:02}": count for count in range(3600)}
_LARGEST = 2**32


@lru_cache(1 << 17)
def client_mac(station: str) -> str:
    """One spelling of a MAC address, or nothing: a VPN puts an IP address here.

    >>> client_mac("02005E-100001"), client_mac("192.0.2.77")
    ('02:00:5e:10:00:01', '')
    """
    station = station.strip()
    if not _CLIENT.fullmatch(station):
        return ""
    return bytes.fromhex(re.sub("[:.-]", "", station)).hex(":")


@lru_cache(1 << 15)
def called_ap(station: str, strip_ssid: bool) -> str | None:
    """The AP in a Called-Station-Id, or None if that is an IP address.

    >>> called_ap("00:00:5e:00:53:a2:lab:iot", True), called_ap("heron-2f-01:lab:iot", True)
    ('00:00:5e:00:53:a2', 'heron-2f-01')
    """
    station = station.strip()[: MAX_NAME_LENGTH + 1]
    if mac := _MAC_FIRST.match(station):
        return client_mac(mac[1])
    if any(map(_is_address, (station, station.partition(":")[0], station.rpartition(":")[0]))):
        return None
    name = _NAME_FIRST.match(station)
    return name[0] if name and strip_ssid else station


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def seconds(text: str | int) -> float:
    """A count of seconds, which RADIUS holds in 32 bits. Anything else is a `ValueError`."""
    if not 0 <= (number := float(text)) < _LARGEST:
        raise ValueError("out of range")
    return number


def date_s(text: str | int, zone: tzinfo | None) -> float:
    """Epoch seconds of a date attribute. `zone` explains an abbreviation that has several meanings.

    >>> date_s("Oct  5 2026 11:00:00 CEST", None), date_s("1791190800", None)
    (1791190800.0, 1791190800.0)
    """
    if isinstance(text, int) or text[14:15] != ":":
        return seconds(text)
    if (within_s := _WITHIN_HOUR_S.get(text[15:20])) is None:
        raise ValueError("not a date")
    return _hour_s(text[:14] + text[20:27], zone) + within_s


@lru_cache(1024)
def _hour_s(text: str, zone: tzinfo | None) -> float:
    if not (match := _HOUR.fullmatch(text)):
        raise ValueError("not a date")
    month, day, year, hour, name = match.groups()
    hour_start = datetime(int(year), MONTHS.get(month, 0), int(day), int(hour), tzinfo=UTC)
    if offset := _OFFSET.fullmatch(name):
        hours, minutes = int(offset[1]), int(name[0] + (offset[2] or "0"))
        named: tzinfo | None = timezone(timedelta(hours=hours, minutes=minutes))
    else:
        named = named_zone(name, hour_start, zone) if name else zone
    if named is None:
        raise ValueError("unknown zone")
    return hour_start.replace(tzinfo=named).timestamp()
