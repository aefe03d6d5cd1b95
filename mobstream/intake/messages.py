"""Messages as commits, in bounded time and memory.

What a message costs goes by its inflated and decoded size, not by the bytes that were sent.
Decoding must end well within a keep-alive, or the message comes back for ever.
"""

import gzip
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from mobstream.files import GZIP_ERRORS, GZIP_MAGIC
from mobstream.intake.columns import ColumnBatch, Shape
from mobstream.intake.feeds.feed import Feed, NotEvents, Origin
from mobstream.intake.feeds.native import Native, json_events
from mobstream.intake.records import CHUNK_BYTES, CHUNK_ROWS, NOT_JSON, Record
from mobstream.intake.validation import Validator
from mobstream.journal.records import Commit
from mobstream.model.events import KINDS, EventRows, Events, concatenate, count_events

# The limits on one message are set by hand, and listed in docs/reference/events.md.
MAX_MESSAGE_BYTES = 16 << 20
TOO_LARGE = f"message is larger than {MAX_MESSAGE_BYTES >> 20} MiB"
MAX_RECORDS, MAX_BROKEN = 500_000, 10_000
GIVEN_UP = f"rest of a message with over {MAX_RECORDS:,} records or {MAX_BROKEN:,} broken ones"
MAX_ROWS = 2_000_000
"""Readings and levels. They take about 60 MB, of which each later step makes a few copies."""
TOO_MANY_ROWS = f"scan or spectrum is past the {MAX_ROWS:,} values that a message may hold"
_LEAST_ROWS, _BINS_A_BYTE = 100_000, 4
"""Measurements have noise, so gzip leaves over a byte a reading, and over two bits a level."""
TOO_DENSE = "scan or spectrum is in a gzipped message too repetitive to be measurements"
PORTION_BYTES = 1 << 20
"""Takes some seconds to decode at the very worst, when every line is broken."""
_SMALL_BYTES = 4096  # Of a message that may be joined to others. Set by hand.


class Delivery(NamedTuple):
    """A message, a request's body, some syslog lines, or a piece of a file."""

    payload: bytes | None
    """None if it was too large to keep."""
    topic: str = ""
    retained: bool = False
    file: Path | None = None
    changed_ms: int | None = None
    """When the file was last written, if that was not just now."""
    sent_bytes: int | None = None
    """Its size as it came, if the payload has since been inflated."""


def portions(deliveries: Iterable[Delivery]) -> Iterator[list[Delivery]]:
    """The deliveries in order, inflated, in lists that are each quick to decode and commit.

    A list has `PORTION_BYTES` at most, or one delivery. Commit and acknowledge each before
    taking the next.
    """
    portion: list[Delivery] = []
    size = 0
    for delivery in deliveries:
        cost = len(delivery.payload or b"")
        if _is_gzipped(delivery):
            cost = MAX_MESSAGE_BYTES  # If it is damaged, which `decode_messages` will count.
            with suppress(*GZIP_ERRORS):
                delivery = _inflated(delivery)
                cost = len(delivery.payload or b"")
        if portion and size + cost > PORTION_BYTES:
            yield portion
            portion, size = [], 0
        portion.append(delivery)
        size += cost
    if portion:
        yield portion


def decode_messages(
    deliveries: list[Delivery], feed: Feed, validator: Validator, hold_ms: int
) -> Commit:
    """The events of one delivery, or of one of `portions`. Faults are counted, never raised.

    A retained event counts only while it would still hold.
    """
    rejects: Counter[str] = Counter()
    parts: dict[str, list[EventRows]] = {}
    validator.names.ration(validator.now_ms)
    cautious = replace(validator, fresh_from_ms=validator.now_ms - hold_ms)
    for retained, checker in ((True, cautious), (False, validator)):
        batch = _Batch(checker, parts, rejects)
        for delivery in _joined([one for one in deliveries if one.retained == retained], feed):
            _take(delivery, feed, batch)
        batch.decode()
    events = {kind: concatenate(parts.pop(kind), KINDS[kind]) for kind in list(parts)}
    return Commit(events, rejects=rejects)


def _joined(deliveries: list[Delivery], feed: Feed) -> Iterator[Delivery]:
    """Small messages that follow each other on one topic become one, if the feed allows it."""

    def topic(one: Delivery) -> str | None:
        small = (
            one.payload and len(one.payload) <= _SMALL_BYTES and not (one.file or one.changed_ms)
        )
        return one.topic if small and feed.is_lines(one.payload or b"") else None

    if type(feed).is_lines is Feed.is_lines:
        yield from deliveries
        return
    for shared, group in groupby(deliveries, topic):
        if len(run := list(group)) == 1 or shared is None:
            yield from run
            continue
        for first in range(0, len(run), step := CHUNK_BYTES // (_SMALL_BYTES + 1)):
            lines = [one.payload or b"" for one in run[first : first + step]]
            yield Delivery(b"\n".join([*lines, b""]), shared, run[0].retained)


class _Batch:
    """Small messages are checked together, since a column costs little more than one value."""

    def __init__(
        self, validator: Validator, parts: dict[str, list[EventRows]], rejects: Counter[str]
    ) -> None:
        self.validator, self._parts, self.rejects = validator, parts, rejects
        self.records: list[Record | Shape] = []

    def add(self, records: Sequence[Record | Shape]) -> None:
        if isinstance(records, ColumnBatch):
            self.decode()
            self.keep(self.checked(records))
            return
        self.records += records
        if len(self.records) >= CHUNK_ROWS:
            self.decode()

    def checked(self, records: Sequence[Record | Shape]) -> Events:
        return self.validator.decode(records, self.rejects) if records else {}

    def keep(self, events: Events) -> None:
        for kind, rows in events.items():
            self._parts.setdefault(kind, []).append(rows)

    def decode(self) -> None:
        """Check the waiting records, which are then let go."""
        records, self.records = self.records, []
        self.keep(self.checked(records))


def _take(delivery: Delivery, feed: Feed, batch: _Batch) -> None:
    rejects = batch.rejects
    try:
        delivery = _inflated(delivery) if _is_gzipped(delivery) else delivery
        if delivery.payload is None or len(delivery.payload) > MAX_MESSAGE_BYTES:
            rejects[TOO_LARGE] += 1
        elif len(delivery.payload) > CHUNK_BYTES:
            _take_large(delivery, feed, batch)
        else:
            for records in _records(delivery, feed, batch):
                batch.add(records)
    except NotEvents as error:
        rejects[f"message is {error}"] += 1
    except GZIP_ERRORS:
        rejects["message is damaged gzip"] += 1
    except Exception as error:  # A plug-in's fault would otherwise recur at every restart.
        rejects[f"the decoder failed on a message, with {type(error).__name__}"] += 1


def _take_large(delivery: Delivery, feed: Feed, batch: _Batch) -> None:
    """A chunk at a time. Scans and spectra past a limit are dropped, and other events kept."""
    batch.decode()
    rejects = batch.rejects
    sent_bytes = delivery.sent_bytes or len(delivery.payload or b"")
    broken, count, rows = rejects.get(NOT_JSON, 0), 0, Counter[str]()
    for records in _records(delivery, feed, batch):
        events = batch.checked(records)
        measured = [kind for kind in ("scan", "spectrum") if kind in events]
        rows.update({kind: len(events[kind]) for kind in measured})
        noise_bytes = rows["scan"] + rows["spectrum"] // _BINS_A_BYTE
        too_dense = rows.total() > _LEAST_ROWS and noise_bytes > sent_bytes
        for kind in measured if too_dense or rows.total() > MAX_ROWS else ():
            reason = TOO_DENSE if too_dense else TOO_MANY_ROWS
            rejects[reason] += count_events(kind, events.pop(kind))
        batch.keep(events)
        count += len(records)
        if rejects.get(NOT_JSON, 0) - broken > MAX_BROKEN or count > MAX_RECORDS:
            rejects[GIVEN_UP] += 1
            return


def _is_gzipped(delivery: Delivery) -> bool:
    return delivery.sent_bytes is None and (delivery.payload or b"").startswith(GZIP_MAGIC)


def _inflated(delivery: Delivery) -> Delivery:
    """Up to a byte past the limit."""
    sent = delivery.payload or b""
    payload = gzip.GzipFile(fileobj=io.BytesIO(sent)).read(MAX_MESSAGE_BYTES + 1)
    return delivery._replace(payload=payload, sent_bytes=len(sent))


def _records(delivery: Delivery, feed: Feed, batch: _Batch) -> Iterable[Sequence[Record | Shape]]:
    payload, changed_ms = delivery.payload or b"", delivery.changed_ms
    if type(feed) is Native and payload.startswith((b"{", b"[")) and len(payload) <= CHUNK_BYTES:
        return [json_events(payload, batch.rejects)]
    live = not (delivery.retained or changed_ms)
    arrived_ms = changed_ms or batch.validator.now_ms
    origin = Origin(arrived_ms, live, delivery.topic, delivery.file, batch.validator.margin_ms)
    return feed.read(io.BufferedReader(io.BytesIO(payload)), origin, batch.rejects)
