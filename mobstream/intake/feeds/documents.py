"""What the feeds of systems that speak JSON share: one document gives any number of records."""

import io
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, TypeAlias, cast

from mobstream.intake.feeds.feed import Feed, Origin
from mobstream.intake.records import CHUNK_BYTES, Record, json_batches, json_records
from mobstream.settings import parsers

Document: TypeAlias = dict[str, Any]
Arrival: TypeAlias = int | str | None
"""When a message arrived, as a `ts`. None if that says nothing about when it was sent."""

MAX_DOCUMENT_BYTES = 16 << 20  # As much as a webhook's request may have.
_MESSAGE_BYTES = 4096  # A shorter stream is decoded after one small read. Set by hand.


class Unusable(Exception):
    """A document or a part of one gives no record. The message is the reason to count."""


class JsonFeed(Feed):
    """Reads a message, a file of messages, or a capture made with `mosquitto_sub -F %J`."""

    @abstractmethod
    def records(
        self, document: Document, topic: str, arrival: Arrival, rejects: Counter[str]
    ) -> list[Record]:
        """Raise `Unusable` for the whole document; count a broken part of it in `rejects`."""

    def read(
        self, stream: io.BufferedReader, origin: Origin, rejects: Counter[str]
    ) -> Iterator[Sequence[Record]]:
        for documents in document_batches(stream, rejects):
            yield self.convert(documents, origin, rejects)

    def convert(
        self, documents: list[Document], origin: Origin, rejects: Counter[str]
    ) -> list[Record]:
        records: list[Record] = []
        arrival = origin.arrived_ms if origin.live else None
        for document in documents:
            try:
                if origin.topic or not is_capture(document):
                    records += self.records(document, origin.topic, arrival, rejects)
                else:
                    captured = _captured_at(document)
                    records += self.records(
                        document["payload"], document["topic"], captured, rejects
                    )
            except Unusable as error:
                rejects[str(error)] += 1
        return records


def is_capture(document: Document) -> bool:
    """Whether this is `mosquitto_sub`'s envelope around a message."""
    return (
        "retain" in document
        and type(document.get("payload")) is dict
        and type(document.get("topic")) is str
    )


def _captured_at(capture: Document) -> Arrival:
    if capture["retain"]:
        return None
    tst: Arrival = capture.get("tst")
    # Mosquitto 2.0 writes local time, then a Z that does not mean UTC, then the offset.
    return tst.replace("Z+", "+").replace("Z-", "-") if isinstance(tst, str) else tst


def document_batches(stream: IO[bytes], rejects: Counter[str]) -> Iterator[list[Document]]:
    """As `json_batches`, but a document may be as large as a whole webhook request."""
    text = stream.read(_MESSAGE_BYTES)
    if len(text) == _MESSAGE_BYTES:
        while chunk := stream.read(CHUNK_BYTES):
            text += chunk
            cut = text.rfind(b"\n{") + 1
            if cut and not text[:cut].rstrip().endswith((b",", b"[", b":")):
                yield json_records(text[:cut], rejects)
                text = text[cut:]
            elif len(text) > MAX_DOCUMENT_BYTES:
                yield from json_batches(cast(IO[bytes], _Resumed(text, stream)), rejects)
                return
    yield json_records(text, rejects)


class _Resumed:
    """A stream with what was read from it put back."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def read(self, size: int) -> bytes:
        return self._head.read(size) or self._rest.read(size)


def objects(value: object, what: str, rejects: Counter[str]) -> list[Document]:
    """The objects in a list. Null is an empty list, and anything else is counted."""
    if value is None:
        return []
    items = value if type(value) is list else [None]
    found = [item for item in items if type(item) is dict]
    if len(found) < len(items):
        rejects[f"{what} is not a JSON object in a list"] += len(items) - len(found)
    return found


def flag(settings: Mapping[str, Any], key: str) -> bool:
    """An option that is true or false, perhaps given as text."""
    try:
        return parsers.flag(settings[key])
    except ValueError as expected:
        raise ValueError(f"{key} must be {expected}") from None


def one_reading(ts: object, device: object, ap: object, rssi: object) -> Record:
    """One AP's report of a device, as a scan. Without an AP it is rejected for having none."""
    readings = {ap: rssi} if type(ap) is str else {}
    return {"type": "scan", "ts": ts, "device": device, "rssi": readings}
