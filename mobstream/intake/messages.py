"""A group of messages as one commit."""

import gzip
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mobstream.events import KINDS, Array, concatenate
from mobstream.files import GZIP_ERRORS, GZIP_MAGIC
from mobstream.intake.feeds.decoder import Decoder
from mobstream.intake.feeds.feed import Feed, NotEvents, Origin
from mobstream.intake.feeds.native import Native
from mobstream.intake.feeds.records import CHUNK_BYTES, CHUNK_ROWS, NOT_JSON, Record
from mobstream.intake.feeds.shapes import Shape, shaped_records
from mobstream.journal import Commit

MAX_MESSAGE_BYTES = 16 << 20
TOO_LARGE = f"message is larger than {MAX_MESSAGE_BYTES >> 20} MiB"
MAX_RECORDS, MAX_BROKEN = 500_000, 10_000
GIVEN_UP = f"rest of a message with over {MAX_RECORDS:,} records or {MAX_BROKEN:,} broken ones"


class Delivery(NamedTuple):
    """A message, a request's body, some syslog lines, or a piece of a file."""

    payload: bytes | None
    """None if it was too large to keep."""
    topic: str = ""
    retained: bool = False
    file: Path | None = None
    changed_ms: int | None = None
    """When the file was last written, if that was not just now."""


def decode_messages(
    deliveries: list[Delivery], feed: Feed, decoder: Decoder, hold_ms: int
) -> Commit:
    """A retained event counts only while it would still hold."""
    rejects: Counter[str] = Counter()
    parts: dict[str, list[Array]] = {}
    cautious = replace(decoder, fresh_from_ms=decoder.now_ms - hold_ms)
    for retained, checker in ((True, cautious), (False, decoder)):
        alike = (delivery for delivery in deliveries if delivery.retained == retained)
        for records in _in_batches(alike, feed, decoder.now_ms, rejects):
            for kind, rows in checker.decode(records, rejects).items():
                parts.setdefault(kind, []).append(rows)
    events = {kind: concatenate(parts[kind], KINDS[kind]) for kind in parts}
    return Commit(events, rejects=rejects)


def _in_batches(
    deliveries: Iterable[Delivery], feed: Feed, now_ms: int, rejects: Counter[str]
) -> Iterator[list[Record | Shape]]:
    """Small messages are checked together, since a column costs little more than one value."""
    batch: list[Record | Shape] = []
    for delivery in deliveries:
        broken, count = rejects.get(NOT_JSON, 0), 0
        try:
            for records in _records(delivery, feed, now_ms, rejects):
                batch += records
                count += len(records)
                # Decoding must end well within a keep-alive, or the message comes back for ever.
                if rejects.get(NOT_JSON, 0) - broken > MAX_BROKEN or count > MAX_RECORDS:
                    rejects[GIVEN_UP] += 1
                    break
                if len(batch) >= CHUNK_ROWS:
                    yield batch
                    batch = []
        except NotEvents as error:
            rejects[f"message is {error}"] += 1
        except GZIP_ERRORS:
            rejects["message is damaged gzip"] += 1
        except Exception as error:  # A plug-in's fault would otherwise recur at every restart.
            rejects[f"the decoder failed on a message, with {type(error).__name__}"] += 1
    if batch:
        yield batch


def _records(
    delivery: Delivery, feed: Feed, now_ms: int, rejects: Counter[str]
) -> Iterable[Sequence[Record | Shape]]:
    payload, topic, retained, file, changed_ms = delivery
    if payload and payload.startswith(GZIP_MAGIC):
        payload = gzip.GzipFile(fileobj=io.BytesIO(payload)).read(MAX_MESSAGE_BYTES + 1)
    if payload is None or len(payload) > MAX_MESSAGE_BYTES:
        rejects[TOO_LARGE] += 1
        return []
    if type(feed) is Native and payload.startswith((b"{", b"[")) and len(payload) <= CHUNK_BYTES:
        return [shaped_records(payload, rejects)]
    origin = Origin(changed_ms or now_ms, not (retained or changed_ms), topic, file)
    return feed.read(io.BufferedReader(io.BytesIO(payload)), origin, rejects)
