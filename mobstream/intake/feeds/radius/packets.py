"""The few attributes that matter, from FreeRADIUS's detail text or JSON. No other is kept."""

import ipaddress
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from io import BufferedReader
from operator import attrgetter
from typing import IO, Any, TypeAlias

import msgspec

from mobstream.intake.feeds.feed import NotEvents
from mobstream.intake.records import (
    CHUNK_BYTES,
    MAX_RECORD_BYTES,
    TOO_LONG,
    Record,
    json_batches,
    json_records,
)
from mobstream.intake.times import MONTHS, named_zone
from mobstream.model.ids import MAX_NAME_LENGTH

# Station ids, numbers and dates, as access points send them and FreeRADIUS prints them.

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


Packet: TypeAlias = Sequence[Any]
"""The values of `ATTRIBUTES` and then of the AP's attribute, as text that is empty for none.

Those of `_NUMERIC` may be integers instead.
"""

ATTRIBUTES = (
    "Acct-Status-Type",
    "Calling-Station-Id",
    "Acct-Session-Id",
    "Acct-Session-Time",
    "Acct-Delay-Time",
    "Acct-Interim-Interval",
    "Timestamp",
    "Event-Timestamp",
    "NAS-Port-Type",
    "NAS-IP-Address",
    "NAS-IPv6-Address",
    "NAS-Identifier",
)

_NUMERIC = {name for name in ATTRIBUTES if re.search("Type|Time|Interval", name)}
_INNER, _ON_ENVELOPE = "Packet", ("Timestamp", "Event-Timestamp", "NAS-IP-Address")
_OBJECT_ON_A_LINE = re.compile(rb"\{.*\}\r?\n")
_OTHER_KIND = "neither a FreeRADIUS detail file nor JSON"
_HEADER = re.compile(rb"\n[^ \t]")


class Detail:
    """Reads detail text, in which a packet is a run of indented `Name = value` lines."""

    def __init__(self, ap_attribute: str) -> None:
        names = dict.fromkeys((*ATTRIBUTES, ap_attribute))
        wanted = "|".join(rf'{re.escape(name)} = "?+([^"\n]*+)' for name in names)
        # A group keeps its value while the repeat goes on, so one match is one whole packet.
        self._packet = re.compile(rf"(?:\n[ \t]++(?:{wanted}|).*+)+")
        self._ap_column = list(names).index(ap_attribute)

    def batches(self, stream: IO[bytes], rejects: Counter[str]) -> Iterator[list[Packet]]:
        """The packets, a chunk at a time. Raises `NotEvents` if the text is no detail file."""
        text, found = b"", False
        while chunk := stream.read(CHUNK_BYTES):
            text += chunk
            cut = _last_boundary(text)
            if len(text) - cut > MAX_RECORD_BYTES:
                rejects[TOO_LONG] += 1
                text, found = text[:cut], True
            if packets := self._packets(text[:cut]):
                found = True
                yield packets
            elif not found and text[:cut].strip() and not self._packets(text):
                raise NotEvents(_OTHER_KIND)
            text = text[cut:]
        if packets := self._packets(text):
            yield packets
        elif text.strip() and not found:
            raise NotEvents(_OTHER_KIND)

    def _packets(self, text: bytes) -> list[Packet]:
        packets = self._packet.findall("\n" + text.decode(errors="replace").replace("\r", ""))
        if self._ap_column < len(ATTRIBUTES):
            return [(*packet, packet[self._ap_column]) for packet in packets]
        return packets


def _last_boundary(text: bytes) -> int:
    """Where the last packet that may be incomplete starts."""
    after = max(text.rfind(b"\n\n"), 0)
    return max((header.start() + 1 for header in _HEADER.finditer(text, after)), default=0)


class Json:
    """Reads what `json_encode` writes in its modes `object` and `object_simple`.

    That has no time of arrival, so deploy/freeradius/mobstream puts it in an envelope which has.
    """

    def __init__(self, ap_attribute: str) -> None:
        self._names = (*ATTRIBUTES, ap_attribute)
        self._layouts = [self._layout(form) for form in ("envelope", "object_simple", "object")]

    def _layout(self, form: str) -> tuple[msgspec.json.Decoder[Any], Callable[[Any], Packet]]:
        """A decoder that skips unwanted attributes, which is several times as fast as dicts."""
        rename, paths = {"inner": _INNER}, {}
        outer: list[Any] = []
        inner: list[Any] = []
        for number, name in enumerate(dict.fromkeys(self._names)):
            field = paths[name] = f"field{number}"
            rename[field] = name
            kind: Any = str | int if name in _NUMERIC and name != self._names[-1] else str
            if form == "object":
                value = msgspec.defstruct("Value", [("value", kind)], frozen=True, gc=False)
                outer.append((field, value, value("")))
                paths[name] += ".value"
            elif form == "envelope" and name not in _ON_ENVELOPE:
                inner.append((field, kind, ""))
                paths[name] = f"inner.{field}"
            else:
                outer.append((field, kind, ""))
        packet = msgspec.defstruct("Inner", inner, rename=rename, gc=False)
        outer.insert(0, ("inner", packet) if inner else ("inner", None, None))
        struct = msgspec.defstruct("Outer", outer, rename=rename, gc=False)
        return msgspec.json.Decoder(struct), attrgetter(*map(paths.__getitem__, self._names))

    def batches(self, stream: BufferedReader, rejects: Counter[str]) -> Iterator[list[Packet]]:
        """The stream's packets, a list at a time. What is broken is counted in `rejects`."""
        if not _OBJECT_ON_A_LINE.match(stream.peek(1)):
            yield from map(self._packets, json_batches(stream, rejects))
            return
        while text := stream.read(CHUNK_BYTES) + stream.readline(MAX_RECORD_BYTES):
            for decoder, values in self._layouts:
                with suppress(ValueError, RecursionError):
                    packets = list(map(values, decoder.decode_lines(text)))
                    break
            else:
                packets = self._packets(json_records(text, rejects))
            yield packets

    def _packets(self, records: list[Record]) -> list[Packet]:
        for record in records:
            if isinstance(record.get(_INNER), dict):
                record.update(record[_INNER])
        return [[_text(record.get(name)) for name in self._names] for record in records]


def _text(value: Any) -> str:
    if type(value) is dict:
        value = value.get("value")
    if type(value) is list and value:
        value = value[-1]
    return value if type(value) is str else str(value) if type(value) in (int, float) else ""
