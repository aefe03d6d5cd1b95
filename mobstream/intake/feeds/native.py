"""mobstream's own events, as JSON or CSV."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence

from mobstream.files import as_text, read_sheet
from mobstream.intake.columns import Shape, shaped_records
from mobstream.intake.feeds.feed import Feed, NotEvents, Origin, head_of
from mobstream.intake.records import Record, csv_batches, is_json, json_chunks
from mobstream.intake.validation import FIELDS, LENIENT, NUMERIC


class Native(Feed):
    """The default decoder. `read` raises `NotEvents` if the text is neither JSON nor our CSV."""

    def read(
        self, stream: io.BufferedReader, origin: Origin, rejects: Counter[str]
    ) -> Iterator[Sequence[Record | Shape]]:
        if is_json(head_of(stream)):
            return (shaped_records(text, rejects) for text in json_chunks(stream, rejects))
        return _csv_records(stream, rejects)

    def preamble(self, head: bytes) -> bytes:
        lines = [] if is_json(head) else head.splitlines(keepends=True)
        for count, line in enumerate(lines, 1):
            if read_sheet([line.decode("utf-8-sig", "replace")], _is_header):
                return b"".join(lines[:count])
        return b""


def _is_header(names: set[str]) -> bool:
    return len(names & {"type", "ts", "device"}) > 1


def _csv_records(stream: io.BufferedReader, rejects: Counter[str]) -> Iterator[list[Record]]:
    sheet = read_sheet(as_text(stream), _is_header)
    if sheet is None:
        raise NotEvents("neither JSON nor UTF-8 CSV with the columns type, ts and device")
    known = [column for column in sheet.columns if column in FIELDS - LENIENT]
    if twice := [column for column in known if known.count(column) > 1]:
        raise NotEvents(f"a table with two columns named {twice[0]}")
    return csv_batches(sheet, NUMERIC, rejects)
