"""JSON and CSV text as batches of records, in bounded memory. A broken record costs only itself."""

import codecs
import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any, TypeAlias

import msgspec

from mobstream.files import Sheet, parse_number

Record: TypeAlias = dict[str, Any]

# Decoded objects of a chunk this size stay in the processor's cache, which halves their cost.
CHUNK_BYTES = 1 << 19
CHUNK_ROWS = 4096
MAX_RECORD_BYTES = 1 << 20

NOT_JSON = "not valid JSON"
TOO_DEEP = "JSON is nested too deeply"
NOT_OBJECT = "not a JSON object"
TOO_LONG = f"record is longer than {MAX_RECORD_BYTES >> 20} MiB"

_DECODER = msgspec.json.Decoder()
_BROKEN = (ValueError, RecursionError)
_OPENS_JSON = re.compile(rb'^\s*(\[\s*)?\{\s*["}]|\A\s*\[\s*\]', re.MULTILINE)
_BETWEEN_OBJECTS = re.compile(rb"(?<=\})[\s,\[\]]*(?=\{)")
_OBJECT_ON_A_LINE = re.compile(rb"^[ \t\[,]*\{.*\}[ \t\r,\]]*$", re.MULTILINE)
# Strings are matched too, so that what is inside them is passed over.
_STRING_OR_NON_FINITE = re.compile(
    r'"(?:[^"\\]++|\\.)*+"?|[-+]?\b(nan(?:\(\w{0,20}\))?|inf(?:inity)?)(?!\w)', re.IGNORECASE
)
_AROUND_OBJECTS = b" \t\r\n,[]"
_CUTS_TO_TRY = 30  # Places at which to try ending a chunk. Set by hand: each costs a parse.


def is_json(head: bytes) -> bool:
    """Whether text that begins with `head` is JSON, perhaps under a title or a broken line."""
    head = head.removeprefix(codecs.BOM_UTF8)
    return head.lstrip().startswith((b"{", b"[{")) or _OPENS_JSON.search(head) is not None


def json_records(text: bytes, rejects: Counter[str]) -> list[Record]:
    """The objects in one object, an array, or one object a line. The rest is counted.

    >>> rejects = Counter()
    >>> json_records(b'[{"a": 1}, {"a": oops}, {"a": 3}]', rejects), rejects
    ([{'a': 1}, {'a': 3}], Counter({'not valid JSON': 1}))
    """
    values = _whole(text)
    if values is None:
        values = list(_salvage(text.removeprefix(codecs.BOM_UTF8), rejects))
    if set(map(type, values)) <= {dict}:
        return values
    values = [item for value in values for item in (value if type(value) is list else [value])]
    records = [value for value in values if type(value) is dict]
    if len(records) < len(values):
        rejects[NOT_OBJECT] += len(values) - len(records)
    return records


def _whole(text: bytes) -> list[Any] | None:
    """Decode a run of values, or a stretch of an array. None if it is broken anywhere."""
    try:
        return _DECODER.decode_lines(text)
    except _BROKEN:
        try:
            return list(_DECODER.decode(b"[%b]" % text.strip(_AROUND_OBJECTS)))
        except _BROKEN:
            return None


def _salvage(text: bytes, rejects: Counter[str]) -> Iterator[Any]:
    for line in text.splitlines() if _OBJECT_ON_A_LINE.search(text) else [text]:
        if (values := _whole(line)) is not None:
            yield from values
            continue
        for piece in _BETWEEN_OBJECTS.split(line):
            try:
                yield _with_non_finite(piece.strip(_AROUND_OBJECTS).decode(errors="replace"))
            except RecursionError:
                rejects[TOO_DEEP] += 1
            except ValueError:
                rejects[NOT_JSON] += 1


def _with_non_finite(text: str) -> Any:
    """JSON with the numbers that are not finite, as Python or C's printf writes them.

    >>> _with_non_finite('[NaN, -nan, -INF, "inf"]')
    [nan, nan, -inf, 'inf']
    """
    try:
        return json.loads(text)
    except ValueError:
        if "nan" not in (lower := text.lower()) and "inf" not in lower:
            raise
    return json.loads(_STRING_OR_NON_FINITE.sub(_python_spelling, text))


def _python_spelling(match: re.Match[str]) -> str:
    if not match[1]:
        return match[0]
    if match[1][0] in "nN":
        return "NaN"
    return "-Infinity" if match[0][0] == "-" else "Infinity"


def json_batches(stream: IO[bytes], rejects: Counter[str]) -> Iterator[list[Record]]:
    """As `json_records`, for a stream of any length."""
    return (json_records(text, rejects) for text in json_chunks(stream, rejects))


def json_chunks(stream: IO[bytes], rejects: Counter[str]) -> Iterator[bytes]:
    """The text in pieces that each hold whole objects."""
    text = b""
    skipping = False
    while chunk := stream.read(CHUNK_BYTES):
        text += chunk
        cut = _last_boundary(text)
        if cut and skipping:
            first = _BETWEEN_OBJECTS.search(text)
            begin = min(text.find(b"\n{") % len(text), first.end() if first else cut, cut)
            yield text[begin:cut]
            text, skipping = text[cut:], False
        elif cut:
            yield text[:cut]
            text = text[cut:]
        elif len(text) > MAX_RECORD_BYTES + CHUNK_BYTES:
            rejects[TOO_LONG] += not skipping
            text, skipping = text[-2:], True
    if not skipping:
        yield text


def _last_boundary(text: bytes) -> int:
    """Where the last top-level object of `text` starts, or 0."""
    if (cut := text.rfind(b"\n{") + 1) > 1:
        return cut
    cuts = [match.end() for match in _BETWEEN_OBJECTS.finditer(text)]
    # A comma between objects may lie within a record; the text before a true boundary parses.
    for cut in reversed(cuts[-_CUTS_TO_TRY:]):
        if _whole(text[:cut]) is not None:
            return cut
    return cuts[-1] if cuts and len(text) > MAX_RECORD_BYTES else 0


def csv_batches(sheet: Sheet, numeric: set[str], rejects: Counter[str]) -> Iterator[list[Record]]:
    """The rows of `csv_rows` as records. Decimal commas are read in the `numeric` columns."""
    columns = sheet.columns
    for rows in csv_rows(sheet, rejects):
        records: list[Record] = [dict(zip(columns, row, strict=False)) for row in rows]
        if sheet.decimal_comma:
            _read_decimal_commas(records, numeric.intersection(columns))
        yield records


def csv_rows(sheet: Sheet, rejects: Counter[str]) -> Iterator[list[list[str]]]:
    """Batches of a sheet's rows. Those that are broken or too wide are counted in `rejects`.

    A row may be shorter than the header, or longer by blank cells, and a batch may be empty.
    """
    width = len(sheet.columns)
    while True:
        rows: list[list[str]] = []
        try:
            _take_rows(sheet.rows, rows)
        except csv.Error:
            rejects["CSV cell is too long, or a quote is never closed"] += 1
        else:
            if not rows:
                return
        if max(map(len, rows), default=0) > width:
            fitting = [row for row in rows if not "".join(row[width:]).strip()]
            rejects.update(["row has more cells than the header"] * (len(rows) - len(fitting)))
            rows = fitting
        yield rows


def _take_rows(source: Iterator[list[str]], rows: list[list[str]]) -> None:
    """Fill a batch by its text as well as its rows, since a cell may hold a whole scan."""
    size = 0
    for row in itertools.islice(source, CHUNK_ROWS):
        rows.append(row)
        if (size := size + len(",".join(row))) > CHUNK_BYTES:
            return


def _read_decimal_commas(records: list[Record], columns: set[str]) -> None:
    for record, column in itertools.product(records, columns):
        if "," in record.get(column, ""):
            try:
                record[column] = parse_number(record[column], decimal_comma=True)
            except ValueError:
                continue  # Validation rejects it, with the name of the column.
