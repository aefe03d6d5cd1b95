"""A group of MQTT messages as one commit."""

import gzip
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from mobstream.events import KINDS, Array, concatenate
from mobstream.files import GZIP_ERRORS, GZIP_MAGIC
from mobstream.intake.feeds.native import Decoder, NotEvents, read_records
from mobstream.intake.feeds.records import CHUNK_BYTES, CHUNK_ROWS, NOT_JSON, Record, json_records
from mobstream.journal import Commit

MAX_MESSAGE_BYTES = 16 << 20
TOO_LARGE = f"message is larger than {MAX_MESSAGE_BYTES >> 20} MiB"
MAX_RECORDS, MAX_BROKEN = 500_000, 10_000
GIVEN_UP = f"rest of a message with over {MAX_RECORDS:,} records or {MAX_BROKEN:,} broken ones"


def decode_messages(
    live: list[bytes], retained: list[bytes], decoder: Decoder, hold_ms: int
) -> Commit:
    """A retained event counts only while it would still hold."""
    rejects: Counter[str] = Counter()
    parts: dict[str, list[Array]] = {}
    cautious = replace(decoder, fresh_from_ms=decoder.now_ms - hold_ms)
    for payloads, checker in ((retained, cautious), (live, decoder)):
        for records in _in_batches(payloads, rejects):
            for kind, rows in checker.decode(records, rejects).items():
                parts.setdefault(kind, []).append(rows)
    events = {kind: concatenate(parts[kind], KINDS[kind]) for kind in parts}
    return Commit(events, rejects=rejects)


def _in_batches(payloads: list[bytes], rejects: Counter[str]) -> Iterator[list[Record]]:
    """Small messages are checked together, since a column costs little more than one value."""
    batch: list[Record] = []
    for payload in payloads:
        broken, count = rejects[NOT_JSON], 0
        try:
            for records in _records(payload, rejects):
                batch += records
                count += len(records)
                # Decoding must end well within a keep-alive, or the message comes back for ever.
                if rejects[NOT_JSON] - broken > MAX_BROKEN or count > MAX_RECORDS:
                    rejects[GIVEN_UP] += 1
                    break
                if len(batch) >= CHUNK_ROWS:
                    yield batch
                    batch = []
        except NotEvents as error:
            rejects[f"message is {error}"] += 1
        except GZIP_ERRORS:
            rejects["message is damaged gzip"] += 1
    if batch:
        yield batch


def _records(payload: bytes, rejects: Counter[str]) -> Iterable[list[Record]]:
    if payload.startswith(GZIP_MAGIC):
        payload = gzip.GzipFile(fileobj=io.BytesIO(payload)).read(MAX_MESSAGE_BYTES + 1)
    if len(payload) > MAX_MESSAGE_BYTES:
        rejects[TOO_LARGE] += 1
        return []
    if payload.startswith((b"{", b"[")) and len(payload) <= CHUNK_BYTES:
        return [json_records(payload, rejects)]
    return read_records(io.BufferedReader(io.BytesIO(payload)), rejects)
