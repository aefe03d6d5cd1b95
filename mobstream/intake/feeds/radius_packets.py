"""The few attributes that matter, from FreeRADIUS's detail text or JSON. No other is kept."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from io import BufferedReader
from operator import attrgetter
from typing import IO, Any, TypeAlias

import msgspec

from mobstream.intake.feeds.feed import NotEvents
from mobstream.intake.feeds.records import (
    CHUNK_BYTES,
    MAX_RECORD_BYTES,
    TOO_LONG,
    Record,
    json_batches,
    json_records,
)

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
