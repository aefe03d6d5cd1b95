"""mobstream's own events, as JSON or CSV, under their own names or other ordinary ones."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from mobstream.files import as_text, parse_number, read_sheet
from mobstream.intake.columns import Shape, shaped_records
from mobstream.intake.feeds.feed import Feed, NotEvents, Origin, head_of
from mobstream.intake.feeds.gpx import Gpx, is_gpx
from mobstream.intake.records import Record, csv_batches, is_json, json_chunks
from mobstream.intake.times import duration_s
from mobstream.intake.validation import FIELDS, LENIENT, NUMERIC
from mobstream.model.reasons import KEPT
from mobstream.spellings import (
    AP_ADDRESSES,
    duration_unit_s,
    find_columns,
    spellings,
    squeeze,
    warn_of_unread,
)

SPELLINGS = spellings(sorted(FIELDS), device="mac macaddress client", ap=AP_ADDRESSES)
_ANY_SPELLING = {name for names in SPELLINGS.values() for name in names}
_NEEDED = {"type", "ts"}  # What lacks these is no event, and has no columns worth naming.
_INSTANTS = ("leave", "seen", "concurrent")
_EXTRAS = ("event", "heading", "accuracy_m")
"""Under another name, such as `action`, a sender may well mean something else by these."""
_NO_OFFSET = re.compile(r".*[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?")
_MOST_KEYS = 256  # Of a record's other keys, so many are looked at. Set by hand.
CHUNKS_BEFORE_SCANNING = 64  # The scanner takes about as long to load as these take to decode.
_CHUNKS_A_SCAN = 24


class Native(Feed):
    """The default decoder. `read` raises `NotEvents` if the text is not JSON, our CSV or GPX."""

    def read(
        self, stream: io.BufferedReader, origin: Origin, rejects: Counter[str]
    ) -> Iterator[Sequence[Record | Shape]]:
        if is_gpx(head := head_of(stream)):
            return Gpx(Gpx.options, self.zone).read(stream, origin, rejects)
        if is_json(head):
            return _json_batches(json_chunks(stream, rejects), origin, rejects)
        return _csv_records(stream, rejects)

    def preamble(self, head: bytes) -> bytes:
        lines = [] if is_json(head) else head.splitlines(keepends=True)
        for count, line in enumerate(lines, 1):
            if read_sheet([line.decode("utf-8-sig", "replace")], _is_header):
                return b"".join(lines[:count])
        return b""


class _Keys(NamedTuple):
    """How to read the records that have certain keys."""

    fields: dict[str, str]
    """The key of each field."""
    unit_s: float | None
    """That of the duration, if it is under another name than its own."""
    extras: tuple[str, ...]
    """Those of `_EXTRAS` that are under another name."""
    in_utc: bool
    """Whether the name of `ts` says that it is."""


def _json_batches(
    chunks: Iterator[bytes], origin: Origin, rejects: Counter[str]
) -> Iterator[Sequence[Record | Shape]]:
    """Once a file has shown that it is long, most of its lines are scanned many chunks at once."""
    for text in islice(chunks, None if origin.live else CHUNKS_BEFORE_SCANNING):
        yield json_events(text, rejects)
    while some := list(islice(chunks, _CHUNKS_A_SCAN)):
        from mobstream.intake.json_scanner import scan

        if (scanned := scan(b"".join(some))) and len(scanned[0]):
            yield scanned[0]
            rest = json_chunks(io.BytesIO(scanned[1]), rejects)
        else:
            rest = chain(some, chunks)  # The file is of another shape.
        yield from (json_events(text, rejects) for text in rest)


def json_events(text: bytes, rejects: Counter[str]) -> Sequence[Record | Shape]:
    """The events in JSON text, with every field under its own name."""
    records: Sequence[Any] = shaped_records(text, rejects)
    if not records or isinstance(records[0], Shape):
        return records
    keys = set().union(*records)
    others = keys - (FIELDS - {"end"})
    if _ANY_SPELLING.isdisjoint(map(squeeze, others)):
        warn_of_unread("events", sorted(others) if keys >= _NEEDED else ())
        return records
    return [_respelt(record, rejects) for record in records]


@lru_cache(256)
def _keys(names: tuple[str, ...]) -> _Keys:
    fields = {field: names[index] for field, index in find_columns(names, SPELLINGS).items()}
    if fields.keys() >= _NEEDED:
        warn_of_unread("events", (name for name in names if name not in fields.values()))
    key = fields.get("duration_s", "duration_s")
    unit_s = None if squeeze(key) == "durations" else duration_unit_s(key)
    extras = tuple(
        field for field in _EXTRAS if squeeze(fields.get(field, field)) != squeeze(field)
    )
    return _Keys(fields, unit_s, extras, squeeze(fields.get("ts", "")).endswith("utc"))


def _respelt(record: Record, rejects: Counter[str]) -> Record:
    names = tuple(record)
    if len(names) > _MOST_KEYS or len("".join(names)) > 64 * _MOST_KEYS:
        names = tuple(name for name in names if name in FIELDS)
    keys = _keys(names)
    return _adapted({field: record[key] for field, key in keys.fields.items()}, keys, rejects)


def _adapted(record: Record, keys: _Keys, rejects: Counter[str]) -> Record:
    """Gives the values under other names the meaning of our own fields."""
    for field in keys.extras:
        if not _fits(field, record.get(field)):
            del record[field]
            rejects[f"{KEPT}a value under another name for {field} is of another kind"] += 1
    if keys.in_utc and _NO_OFFSET.fullmatch(ts := str(record.get("ts")).strip()):
        record["ts"] = f"{ts}+00:00"
    # On a leave or a keep-alive, an end or another name for the duration is about the past.
    if (event := record.get("event")) and str(event).strip().lower() in _INSTANTS:
        record.pop("end", None)
        if keys.unit_s:
            record.pop("duration_s", None)
    elif keys.unit_s and keys.unit_s != 1:
        with suppress(ValueError):  # Validation rejects it, with the name of the column.
            record["duration_s"] = duration_s(record.get("duration_s"), keys.unit_s)
    return record


def _fits(field: str, value: object) -> bool:
    if field == "event":
        return value is None or str(value).strip().lower() in ("", "join", *_INSTANTS)
    try:
        parse_number(value)
    except ValueError:
        return False
    return True


def _is_header(names: set[str]) -> bool:
    return len(find_columns(list(names), SPELLINGS).keys() & {"type", "ts", "device"}) > 1


def _csv_records(stream: io.BufferedReader, rejects: Counter[str]) -> Iterator[list[Record]]:
    sheet = read_sheet(as_text(stream), _is_header)
    if sheet is None or "type" not in find_columns(sheet.header, SPELLINGS):
        raise NotEvents("neither JSON nor UTF-8 CSV with the columns type, ts and device")
    keys, squeezed = _keys(tuple(sheet.header)), list(map(squeeze, sheet.header))
    for field, key in keys.fields.items():
        if field not in LENIENT and squeezed.count(squeeze(key)) > 1:
            raise NotEvents(f"a table with two columns named {field}")
    field_at = {sheet.header.index(key): field for field, key in keys.fields.items()}
    columns = [field_at.get(index, "") for index in range(len(squeezed))]
    batches = csv_batches(sheet._replace(columns=columns), NUMERIC, rejects)
    if not (keys.unit_s or keys.extras or keys.in_utc or "end" in keys.fields):
        return batches
    return ([_adapted(record, keys, rejects) for record in records] for records in batches)
