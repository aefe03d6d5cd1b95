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
from typing import IO, Any, NamedTuple, TypeAlias

import msgspec

from mobstream.intake.feeds.feed import NotEvents
from mobstream.intake.feeds.radius.cells import Cells, Prefix, Scanner, cells_of
from mobstream.intake.records import (
    CHUNK_BYTES,
    MAX_RECORD_BYTES,
    TOO_LONG,
    Record,
    json_batches,
    json_records,
)
from mobstream.intake.times import MONTHS, WITHIN_HOUR_S, named_zone
from mobstream.model.ids import MAX_NAME_LENGTH, mac_address, mac_and_ssid

# Station ids, numbers and dates, as access points send them and FreeRADIUS prints them.

_HEX = "[0-9A-Fa-f]"
_NAME_FIRST = re.compile(rf"[^:]*?{_HEX}{{2}}(?::{_HEX}{{2}}){{5}}[^:]*|[^:]*")
_HOUR = re.compile(r"([A-Z][a-z]{2}) ([ \d]\d) (\d{4}) (\d\d) ?(\S{0,6})", re.ASCII)
_OFFSET = re.compile(r"([+-]\d\d)(\d\d)?", re.ASCII)
_ESCAPED = re.compile(r'\\(["\\])')
_LARGEST = 2**32


def client_mac(station: str) -> str:
    """One spelling of a MAC address, or nothing: a VPN puts an IP address here.

    >>> client_mac("02005E-100001"), client_mac("192.0.2.77")
    ('02:00:5e:10:00:01', '')
    """
    return mac_address(station.strip())


def called_station(station: str, strip_ssid: bool) -> tuple[str | None, str]:
    """The AP in a Called-Station-Id, or None if that is an IP address; and the SSID, if any.

    >>> called_station("00:00:5e:00:53:a2:lab:iot", True), called_station("heron:lab:iot", True)
    (('00:00:5e:00:53:a2', 'lab:iot'), ('heron', 'lab:iot'))
    """
    station = station.strip()[: MAX_NAME_LENGTH + 1]
    mac, ssid = mac_and_ssid(station)
    if mac:
        return mac, unescaped(ssid)
    last = unescaped(station.rpartition(":")[2]) if ":" in station else ""
    if any(map(_is_address, (station, station.partition(":")[0], station.rpartition(":")[0]))):
        return None, last
    name = _NAME_FIRST.match(station)
    if name and strip_ssid:
        return name[0], unescaped(station[name.end() + 1 :])
    return station, last


def unescaped(text: str) -> str:
    """FreeRADIUS puts a backslash before a quote or a backslash, even within JSON's own escapes."""
    return _ESCAPED.sub(r"\1", text) if "\\" in text else text


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def seconds(text: str) -> float:
    """A count of seconds, which RADIUS holds in 32 bits. Anything else is a `ValueError`."""
    if not 0 <= (number := float(text)) < _LARGEST:
        raise ValueError("out of range")
    return number


def date_s(text: str, zone: tzinfo | None) -> float:
    """Epoch seconds of a date attribute. `zone` explains an abbreviation that has several meanings.

    >>> date_s("Oct  5 2026 11:00:00 CEST", None), date_s("1791190800", None)
    (1791190800.0, 1791190800.0)
    """
    if text[14:15] != ":":
        return seconds(text)
    if (within_s := WITHIN_HOUR_S.get(text[15:20])) is None:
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

The last may be empty if it is also among the others. A vendor's attribute may stand in for `_SSID`.
Those of `_NUMERIC` may be integers instead.
"""

CALLED, _SSID = "Called-Station-Id", "Called-Station-SSID"
_VENDOR_SSIDS = (
    "Aruba-Essid-Name",
    "Fortinet-SSID",
    "Ruckus-SSID",
    "Siemens-SSID",
    "Symbol-Current-ESSID",
    "Trapeze-SSID",
)
_CISCO_PAIR, _CISCO_SSIDS = "Cisco-AVPair", ("cisco-wlan-ssid=", "ssid=")
_SSID_SOURCES = (_SSID, *_VENDOR_SSIDS, _CISCO_PAIR)

ATTRIBUTES = (
    "Acct-Status-Type",
    "Acct-Session-Id",
    "Acct-Session-Time",
    "Acct-Delay-Time",
    "Acct-Interim-Interval",
    "Acct-Terminate-Cause",
    "NAS-Port-Type",
    "NAS-IP-Address",
    "NAS-IPv6-Address",
    "NAS-Identifier",
    "Calling-Station-Id",
    CALLED,
    "Timestamp",
    "Event-Timestamp",
    "User-Name",
    "Chargeable-User-Identity",
    "Idle-Timeout",
    _SSID,
)

_NUMERIC = {name for name in ATTRIBUTES if re.search("Type|Time|Interval|Cause", name)}
_INNER, _ON_ENVELOPE = "Packet", ("Timestamp", "Event-Timestamp", "NAS-IP-Address")
_OBJECT_ON_A_LINE = re.compile(rb"\{.*\}\r?\n")
_OTHER_KIND = "neither a FreeRADIUS detail file nor JSON"
_TIMES = slice(ATTRIBUTES.index("Timestamp"), ATTRIBUTES.index("Event-Timestamp") + 1)
_MAY_HAVE_QUOTES = (CALLED, "User-Name", _SSID)
_HEADER = re.compile(rb"\n[^ \t]")


class Detail:
    """Reads detail text, in which a packet is a run of indented `Name = value` lines."""

    def __init__(self, ap_attribute: str) -> None:
        names = [*ATTRIBUTES, ap_attribute]
        ssid = names.index(_SSID)
        ssids = [f'{name} = "' for name in (_SSID, *_VENDOR_SSIDS) if name != ap_attribute]
        ssids += [f'{_CISCO_PAIR} = "{key}' for key in _CISCO_SSIDS]
        prefixes = [
            Prefix(f"{name} = ", attribute, True, name in _MAY_HAVE_QUOTES)
            for attribute, name in enumerate(names)
        ]
        prefixes[ssid : ssid + 1] = [Prefix(text, ssid, False, True) for text in ssids]
        self._cells = Scanner(prefixes, len(names)).cells

    def batches(self, stream: IO[bytes], rejects: Counter[str]) -> Iterator[Cells]:
        """The packets, a chunk at a time. Raises `NotEvents` if the text is no detail file."""
        text, found = b"", False
        while chunk := stream.read(CHUNK_BYTES):
            text += chunk
            if len(text) < CHUNK_BYTES:
                continue
            cut = _last_boundary(text)
            if len(text) - cut > MAX_RECORD_BYTES:
                rejects[TOO_LONG] += 1
                text, found = text[:cut], True
            if len((cells := self._cells(text[:cut])).spans):
                found = True
                yield cells
            elif not found and text[:cut].strip() and not len(self._cells(text).spans):
                raise NotEvents(_OTHER_KIND)
            text = text[cut:]
        if len((cells := self._cells(text)).spans):
            yield cells
        elif text.strip() and not found:
            raise NotEvents(_OTHER_KIND)


def _last_boundary(text: bytes) -> int:
    """Where the last packet that may be incomplete starts."""
    after = max(text.rfind(b"\n\n"), 0)
    return max((header.start() + 1 for header in _HEADER.finditer(text, after)), default=0)


class _Layout(NamedTuple):
    decoder: msgspec.json.Decoder[Any]
    packet: Callable[[Any], Packet]
    ssid_sources: Callable[[Any], Sequence[Any]]

    def packets(self, text: bytes, needs_ssids: bool) -> list[Packet]:
        rows = self.decoder.decode_lines(text)
        if needs_ssids:
            return list(map(_with_ssid, map(self.packet, rows), map(self.ssid_sources, rows)))
        return list(map(self.packet, rows))


def _with_ssid(packet: Packet, sources: Sequence[Any]) -> Packet:
    """`sources` are the values of `_SSID_SOURCES`. Cisco's may be a list of `key=value` texts."""
    if not (ssid := next(filter(None, sources[:-1]), "")):
        for pair in sources[-1] if type(sources[-1]) is list else sources[-1:]:
            if type(pair) is str and pair.startswith(_CISCO_SSIDS):
                ssid = pair.partition("=")[2]
    return (*packet[:-2], _text(ssid), packet[-1])


class Json:
    """Reads what `json_encode` writes in its modes `object` and `object_simple`.

    That has no time of arrival, so deploy/freeradius/mobstream puts it in an envelope which has.
    """

    def __init__(self, ap_attribute: str) -> None:
        self._names = (*ATTRIBUTES, ap_attribute)
        self._layouts = [self._layout(form) for form in ("envelope", "object_simple", "object")]

    def _layout(self, form: str) -> _Layout:
        """A decoder that skips unwanted attributes, which is several times as fast as dicts."""
        rename, paths = {"inner": _INNER}, {}
        outer: list[Any] = []
        inner: list[Any] = []
        for number, name in enumerate(dict.fromkeys((*self._names, *_SSID_SOURCES))):
            field = paths[name] = f"field{number}"
            rename[field] = name
            kind: Any = str | int if name in _NUMERIC and name != self._names[-1] else str
            if name == _CISCO_PAIR != self._names[-1]:
                kind = str | list[str]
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
        getters = (attrgetter(*map(paths.__getitem__, of)) for of in (self._names, _SSID_SOURCES))
        return _Layout(msgspec.json.Decoder(struct), *getters)

    def batches(
        self, stream: BufferedReader, rejects: Counter[str], needs_ssids: bool = True
    ) -> Iterator[Cells]:
        """The stream's packets, a chunk at a time. What is broken is counted in `rejects`."""
        for packets in self._lists(stream, rejects, needs_ssids):
            yield cells_of(list(map(_without_zero_times, packets)), len(self._names))

    def _lists(
        self, stream: BufferedReader, rejects: Counter[str], needs_ssids: bool
    ) -> Iterator[list[Packet]]:
        if not _OBJECT_ON_A_LINE.match(stream.peek(1)):
            yield from map(self._packets, json_batches(stream, rejects))
            return
        while text := stream.read(CHUNK_BYTES) + stream.readline(MAX_RECORD_BYTES):
            for layout in self._layouts:
                with suppress(ValueError, RecursionError):
                    packets = layout.packets(text, needs_ssids)
                    break
            else:
                packets = self._packets(json_records(text, rejects))
            yield packets

    def _packets(self, records: list[Record]) -> list[Packet]:
        for record in records:
            if isinstance(record.get(_INNER), dict):
                record.update(record[_INNER])
        return [
            _with_ssid(
                [_text(record.get(name)) for name in self._names],
                [_bare(record.get(name)) for name in _SSID_SOURCES],
            )
            for record in records
        ]


def _without_zero_times(packet: Packet) -> Packet:
    """A time that is the integer 0 is none."""
    if 0 not in (times := packet[_TIMES]):
        return packet
    return (*packet[: _TIMES.start], *(time or "" for time in times), *packet[_TIMES.stop :])


def _bare(value: Any) -> Any:
    return value.get("value") if type(value) is dict else value


def _text(value: Any) -> str:
    if type(value) is dict:
        value = value.get("value")
    if type(value) is list and value:
        value = value[-1]
    return value if type(value) is str else str(value) if type(value) in (int, float) else ""
