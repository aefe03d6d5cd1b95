"""What a file that could not be read looks like, and how it might be read."""

import csv
import io
import itertools
import logging
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from mobstream.errors import UserError
from mobstream.files import GZIP_ERRORS, open_input
from mobstream.intake.dates import Dates
from mobstream.intake.feed_config import FeedConfig, feed_named
from mobstream.intake.feeds.feed import NotEvents, Origin
from mobstream.intake.feeds.mapped.feed import PARQUET_MAGIC, Mapped
from mobstream.intake.feeds.mapped.guessing import Sample, as_toml, guess_mapping, is_value
from mobstream.intake.feeds.registry import BUILT_IN
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.records import is_json, json_records
from mobstream.journal.records import now_ms
from mobstream.model.events import count_events
from mobstream.settings.declarations import Settings

_HEAD_BYTES, _ROWS = 1 << 20, 500  # How much of a file is looked at. Set by hand.
_DEEPEST = 4  # Levels of a JSON document in which fields are looked for.
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "blanks"}
_LOCAL_TIME = re.compile(r"\d{5}[.,]\d+|.*\d:\d\d(?<![+-]\d\d:\d\d)(?:[.,]\d+)?(?: ?[AP]M)?")
_OTHER_KINDS = {
    b"PK\x03\x04": "an Excel workbook or a zip archive. Save it as CSV in UTF-8, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV in UTF-8",
    b"\xff\xfe": "UTF-16 text. Save it as UTF-8",
    b"\xfe\xff": "UTF-16 text. Save it as UTF-8",
    b"SQLite format": "a SQLite database. Export its table as CSV",
}


def advise(path: Path, tried: str, settings: Settings) -> str | None:
    """Some lines for the user. `tried` is the feed that has failed on the file."""
    logging.disable(logging.WARNING)  # Trials would name the columns that they do not read.
    try:
        return _advice(path, tried, settings)
    except UserError:
        return None
    finally:
        logging.disable(logging.NOTSET)


def _advice(path: Path, tried: str, settings: Settings) -> str | None:
    with open_input(path) as stream:
        head = stream.read(_HEAD_BYTES)
    if len(head) == _HEAD_BYTES and b"\n" in head:
        head = head[: head.rindex(b"\n") + 1]
    for magic, kind in _OTHER_KINDS.items():
        if head.startswith(magic):
            return f"{path} looks like {kind}."
    # A missing time zone is another matter, which has its own message.
    zoned = replace(settings, timezone=settings.zone)
    command = f"mobstream check {shlex.quote(str(path))}"
    yields = {
        name: _events(head, path, feed_named(name, replace(zoned, feeds=())))
        for name in BUILT_IN
        if name not in ("mapped", "syslog")
    }
    if yields[best := max(yields, key=yields.__getitem__)]:
        advice = f"{path} looks like input for the {best} decoder. Try:\n\n  {command}"
        return None if best == tried else f"{advice} --feed {best}"
    if not (sample := _sample(head, path)) or not (guess := guess_mapping(sample, path)):
        return (
            f"{path} looks like nothing that a decoder reads. For a table or JSON, write a `mapped`"
            " feed; for a log, give the `syslog` decoder patterns of your own."
        )
    options, doubts = guess
    config = FeedConfig("mine", Mapped({**Mapped.options, **options}, ZoneInfo(settings.zone)))
    if not head.startswith(PARQUET_MAGIC) and not _events(head, path, config):
        doubts.append("As it stands, this gives no event from the first rows.")
    if settings.timezone is None and _has_local_times(sample, options):
        options = {"timezone": "UTC"} | options
        doubts.append("The times have no offset. Put their zone in place of UTC.")
    return "\n".join(
        [
            f"{path} looks like {sample.kind}, with {options['constants']['type']} events.",
            "The `mapped` decoder can read it. This table is a guess. Compare it with your file,",
            "and then paste it into mobstream.toml:\n",
            as_toml(options, doubts),
            f"Then try:\n\n  {command} --config mobstream.toml --feed mine",
        ]
    )


def _events(head: bytes, path: Path, config: FeedConfig) -> int:
    """How many events a feed finds in the start of a file."""
    origin = Origin(int(path.stat().st_mtime * 1000), live=False, file=path)
    validator, count = config.validator(Ids(b"a trial"), now_ms()), 0
    with suppress(NotEvents, *GZIP_ERRORS):
        for records in config.feed.read(io.BufferedReader(io.BytesIO(head)), origin, Counter()):
            found = validator.decode(records, Counter(), Dates(whole_file=True))
            count += sum(count_events(kind, rows) for kind, rows in found.items())
    return count


def _has_local_times(sample: Sample, options: dict[str, Any]) -> bool:
    source = options["fields"].get("ts") or options["fields"].get("end")
    values = sample.columns[source[-1] if isinstance(source, list) else source]
    return any(_LOCAL_TIME.fullmatch(str(value)[:64]) for value in values)


def _sample(head: bytes, path: Path) -> Sample | None:
    if head.startswith(PARQUET_MAGIC):
        from mobstream.intake.feeds.mapped.parquet import parquet_batches

        with suppress(NotEvents), open_input(path) as stream:
            return _of_documents("a Parquet table", next(parquet_batches(stream, None), []))
        return None
    if is_json(head):
        return _of_documents("JSON", json_records(head, Counter()))
    with suppress(csv.Error):
        return _of_lines(head.decode("utf-8-sig", "replace").splitlines()[:_ROWS])
    return None


def _of_documents(kind: str, documents: list[dict[str, Any]]) -> Sample | None:
    """If the documents hold a list of objects, those are the rows."""
    rows = [dict(_leaves(document)) for document in documents[:_ROWS]]
    lists = Counter(path for row in rows for path, value in row.items() if _holds_rows(value))
    records = max(lists, key=lists.__getitem__, default="")
    if records:
        items = (
            (row, item) for row in rows if _holds_rows(row.get(records)) for item in row[records]
        )
        rows = [row | dict(_leaves(item)) for row, item in itertools.islice(items, _ROWS)]
    paths = dict.fromkeys(path for row in rows for path in row if path not in lists)
    columns = {path: [row.get(path) for row in rows] for path in itertools.islice(paths, _ROWS)}
    return Sample(kind, columns, records=records) if columns else None


def _holds_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is dict for item in value)


def _leaves(document: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if key == "coordinates" and isinstance(value, list) and not _holds_rows(value):
            value = {str(index): number for index, number in enumerate(value[:2])}  # GeoJSON's.
        if isinstance(value, dict) and prefix.count(".") < _DEEPEST:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _of_lines(lines: list[str]) -> Sample | None:
    """By the separator that cuts the most lines into one number of cells. Blanks count for half."""
    tables = []
    for mark, name in _SEPARATORS.items():
        cut = csv.reader(lines, delimiter=mark, skipinitialspace=True)
        cells = map(str.split, lines) if mark == " " else cut
        rows = [[cell.strip() for cell in row] for row in cells if len(row) > 1]
        rows = [row for row in rows if any(row)]
        for width, count in Counter(
            len(row) for row in rows if any(map(is_value, row))
        ).most_common(1):
            tables.append((count / (1 + (mark == " ")), width, name, rows))
    if not tables:
        return None
    _, width, name, rows = max(tables, key=lambda table: table[:2])
    kind = f"a table separated by {name}"
    # A title row may hold a date, and be padded to the table's width.
    data = [row for row in rows if len(row) == width and any(map(is_value, row))]
    data = [row for row in data if 2 * sum(map(bool, row)) > sum(map(bool, data[-1]))]
    columns = list(map(list, zip(*data, strict=True)))
    above = rows[: rows.index(data[0])][-1:]
    if above and 2 * sum(map(bool, above[0])) > width and not any(map(is_value, above[0])):
        return Sample(
            kind, {name: cells for name, cells in zip(above[0], columns, strict=False) if name}
        )
    numbered = {f"column{number}": cells for number, cells in enumerate(columns, 1)}
    return Sample(f"{kind}, without a header", numbered, headed=False)
