"""Any other JSON, CSV or Parquet, read by a field mapping in the config."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import tzinfo
from typing import Any

from mobstream.files import as_text
from mobstream.intake.feeds.documents import (
    Arrival,
    Document,
    JsonFeed,
    Unusable,
    document_batches,
    is_capture,
    objects,
)
from mobstream.intake.feeds.feed import NotEvents, Origin, head_of, read_ahead
from mobstream.intake.feeds.mapped.columnar import column_batch, fits_columns
from mobstream.intake.feeds.mapped.mapping import (
    LEFT_OUT,
    OPTIONS,
    converted,
    joined,
    read_rules,
    word,
)
from mobstream.intake.feeds.mapped.moves import Moves
from mobstream.intake.feeds.mapped.tables import Batch, Tables, lacking, match_columns
from mobstream.intake.records import Record, is_json
from mobstream.model.reasons import SKIPPED
from mobstream.spellings import warn_of_unread

OTHER_TOPIC = SKIPPED + "topic does not match the mapping's topic_pattern"
NO_LIST = "message lacks the list that the mapping's records option names"

PARQUET_MAGIC = b"PAR1"
_ABSENT = object()
_BLOCKS_AHEAD = 2


class Mapped(JsonFeed):
    """The `mapped` decoder. Making it raises `ValueError` if the mapping is wrong."""

    options = OPTIONS

    def __init__(self, settings: Mapping[str, Any], zone: tzinfo | None) -> None:
        super().__init__(settings, zone)
        self._rules = rules = read_rules(settings, zone)
        if rules.columns:
            try:
                match_columns(list(rules.columns), rules.input_fields)
            except NotEvents as error:
                raise ValueError(f"columns describes {error}") from None
        self._tables = Tables(rules)
        self._moves = Moves(rules.left)
        self._single = [(field, of[0]) for field, of in rules.fields.items() if len(of) == 1]
        self._joined = [(field, of) for field, of in rules.fields.items() if len(of) > 1]
        self._steps = {path: path.split(".") for path in [*rules.input_fields, rules.records]}

    def preamble(self, head: bytes) -> bytes:
        return b"" if self._rules.columns or is_json(head) else self._tables.header_line(head)

    def read(
        self, stream: io.BufferedReader, origin: Origin, rejects: Counter[str]
    ) -> Iterator[Sequence[Record]]:
        rules = self._rules
        whole_file = not (origin.live or origin.topic)
        named = self._from_file_name(origin) if rules.file_pattern else None
        unchecked = rules.input_fields
        head = head_of(stream)
        batches: Iterator[Batch]
        if whole_file and head.startswith(PARQUET_MAGIC):
            # Importing pyarrow costs more than most files take to read.
            from mobstream.intake.feeds.mapped.parquet import parquet_batches

            batches = parquet_batches(stream, None if rules.records else rules.input_fields)
        elif is_json(head):
            batches = document_batches(stream, rejects)
        elif whole_file and fits_columns(rules):
            # Held here, since the thread that lets go of it closes the stream.
            text = as_text(stream)
            batches = self._tables.batches(text, rejects, in_columns=True)
            batches, unchecked = read_ahead(batches, origin, _BLOCKS_AHEAD), []
        else:
            batches, unchecked = self._tables.batches(as_text(stream), rejects), []
        for documents in self._checked(batches, unchecked) if whole_file else batches:
            if isinstance(documents, dict):
                if batch := column_batch(documents, rules, named or {}, self._moves, rejects):
                    yield batch
                continue
            records = self.convert(documents, origin, rejects)
            if named:
                records = [record | named for record in records]
            if rules.conversions:
                records = self._converted(records, rejects)
            yield self._moves.of_records(records, rejects) if rules.left else records

    def records(
        self, document: Document, topic: str, arrival: Arrival, rejects: Counter[str]
    ) -> list[Record]:
        rules = self._rules
        common = rules.constants
        if rules.topic_pattern:
            if not (match := rules.topic_pattern.fullmatch(topic)):
                raise Unusable(OTHER_TOPIC)
            common = common | match.groupdict()
        if not rules.timed:
            common = common | {"ts": arrival}
        records = []
        for row in self._rows(document, rejects) if rules.records else (document,):
            if rules.only and not self._wanted(row):
                rejects[LEFT_OUT] += 1
                continue
            record = common.copy()
            for field, path in self._single:
                record[field] = row[path] if path in row else self._at(row, path)
            for field, paths in self._joined:
                record[field] = joined([self._at(row, path) for path in paths])
            records.append(record)
        return records

    def _at(self, row: Document, path: str, default: object = None) -> Any:
        """The value at a path such as `position.coordinates.0`. A key may itself have dots."""
        if path in row:
            return row[path]
        value: Any = row
        try:
            for step in self._steps[path]:
                value = value[int(step)] if type(value) is list else value[step]
        except (LookupError, TypeError, ValueError):
            return default
        return value

    def _rows(self, document: Document, rejects: Counter[str]) -> list[Document]:
        """Each item of the list, over the keys of the document around it."""
        if (items := self._at(document, self._rules.records, _ABSENT)) is _ABSENT:
            rejects[NO_LIST] += 1
            return []
        return [document | item for item in objects(items, "mapped record", rejects)]

    def _wanted(self, row: Document) -> bool:
        return all(word(self._at(row, path)) in words for path, words in self._rules.only.items())

    def _from_file_name(self, origin: Origin) -> dict[str, str]:
        pattern = self._rules.file_pattern
        path = origin.file.absolute().as_posix() if origin.file else ""
        if not (pattern and (match := pattern.fullmatch(path))):
            raise NotEvents(f"not named as file_pattern says, {self.settings['file_pattern']}")
        return match.groupdict()

    def _checked(self, batches: Iterator[Batch], unseen: list[str]) -> Iterator[Batch]:
        """Names a mapped path that is nowhere in a file, once its records have been passed on.

        They are kept because a piece of a followed file may well lack an optional field.
        """
        rules, empty = self._rules, True
        for documents in filter(None, batches):
            if isinstance(documents, dict):
                yield documents
                continue
            if empty:
                self._check_context(documents[0])
                empty = False
            if unseen:
                rows = [doc["payload"] if is_capture(doc) else doc for doc in documents]
                if rules.records:
                    rows = [row for doc in rows for row in self._rows(doc, Counter())]
                read = {rules.records, *rules.input_fields}
                read |= {path.partition(".")[0] for path in read}
                keys = rows[0] if rows and isinstance(rows[0], dict) else ()
                warn_of_unread("mapped records", (key for key in keys if key not in read))
                unseen = [
                    path
                    for path in unseen
                    if all(self._at(row, path, _ABSENT) is _ABSENT for row in rows)
                ]
            yield documents
        if unseen and not empty:
            within = f" in its list {rules.records!r}" if rules.records else ""
            raise lacking(unseen, f"data{within} with no")

    def _check_context(self, first: Document) -> None:
        if is_capture(first):
            return
        if not self._rules.timed:
            raise NotEvents("not live, so the mapping must give its times; set fields.ts")
        if self._rules.topic_pattern:
            raise NotEvents("not a capture of MQTT messages, so topic_pattern has nothing to read")

    def _converted(self, records: list[Record], rejects: Counter[str]) -> list[Record]:
        kept = []
        for record in records:
            try:
                for field, convert in self._rules.conversions:
                    record[field] = converted(record[field], convert)
            except ValueError as error:
                rejects[f"{field} {error}"] += 1
            else:
                kept.append(record)
        return kept
