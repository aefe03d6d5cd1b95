"""Our own events as they are usually written, which decode twice as fast as free-form objects.

Text with anything else in it, such as another key or a number in quotes, is read as plain records.
The same checks apply to both.
"""

from collections import Counter
from collections.abc import Sequence
from math import nan
from typing import Literal, TypeAlias

import msgspec

from mobstream.intake.feeds.records import Record, json_records

_Name: TypeAlias = str | int
_Number: TypeAlias = float | None


class Shape(msgspec.Struct, tag_field="type", tag=str.lower, forbid_unknown_fields=True, gc=False):
    ts: float | str


class Assoc(Shape):
    device: _Name
    ap: _Name
    event: Literal["join", "leave", "seen"] = "seen"
    rssi: _Number = nan
    duration_s: _Number = nan
    timeout_s: _Number = nan


class Scan(Shape):
    device: _Name
    rssi: dict[str, float]
    heading: _Number = nan


class Gps(Shape):
    device: _Name
    lat: _Number = nan
    lon: _Number = nan
    x: _Number = nan
    y: _Number = nan
    accuracy_m: _Number = nan


class Contact(Shape):
    device: _Name
    peer: _Name
    duration_s: float


class Spectrum(Shape):
    ap: _Name
    start_mhz: float
    step_mhz: float
    dbm: list[float]


Event: TypeAlias = Assoc | Scan | Gps | Contact | Spectrum
SHAPES: dict[str, type[Shape]] = {
    str(shape.__struct_config__.tag): shape for shape in (Assoc, Scan, Gps, Contact, Spectrum)
}
_LINES, _ARRAY = msgspec.json.Decoder(Event), msgspec.json.Decoder(list[Event])


def shaped_records(text: bytes, rejects: Counter[str]) -> Sequence[Shape | Record]:
    try:
        return _ARRAY.decode(text) if text[:1] == b"[" else _LINES.decode_lines(text)
    except (ValueError, RecursionError):
        return json_records(text, rejects)
