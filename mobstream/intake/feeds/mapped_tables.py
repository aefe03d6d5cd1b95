"""The rows of delimited text, for a mapping: with a header or none, by separators or blanks."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from mobstream.intake.feeds.documents import Document
from mobstream.intake.feeds.feed import NotEvents
from mobstream.intake.feeds.mapped_rules import MEASURES, TIMES, Rules
from mobstream.intake.feeds.records import csv_batches
from mobstream.tabular import Sheet, column_name, read_sheet

UNEVEN = "row of a table separated by blanks has too few or too many cells"

_HEAD_LINES = 30
_BLANKS = " "


def table_batches(
    lines: Iterable[str], rules: Rules, rejects: Counter[str]
) -> Iterator[list[Document]]:
    """Rows whose keys are the mapping's own spellings of its columns."""
    lines = iter(lines)
    head = list(itertools.islice(lines, _HEAD_LINES))
    if not "".join(head).strip():
        return
    sheet = _sheet(head, lines, rules, rejects)
    found = match_columns(sheet.header, rules.sources)
    numeric = {
        column_name(source)
        for field in (*MEASURES, *TIMES)
        for source in rules.fields.get(field, ())
    }
    respelt = [(source, key) for source in found if (key := column_name(source)) != source]
    for rows in csv_batches(sheet, numeric, rejects):
        for source, key in respelt:
            for row in rows:
                row[source] = row.get(key)
        yield rows


def match_columns(header: list[str], wanted: list[str]) -> dict[str, str]:
    """The header's spelling of each wanted column."""
    names = list(map(column_name, header))
    if missing := [source for source in wanted if column_name(source) not in names]:
        raise lacking(missing, "a table with no column")
    if twice := [source for source in wanted if names.count(column_name(source)) > 1]:
        raise NotEvents(f"a table with two columns named {twice[0]!r}")
    return {source: header[names.index(column_name(source))] for source in wanted}


def lacking(sources: list[str], what: str) -> NotEvents:
    """Only the mapping is quoted, since what looks like a header may be somebody's data."""
    return NotEvents(f"{what} {' or '.join(map(repr, sources))}, which the mapping reads")


def header_line(head: bytes, rules: Rules) -> bytes:
    """The line of `head` that names the columns, if any does."""
    for line in head.splitlines(keepends=True)[:_HEAD_LINES]:
        text = [line.decode("utf-8-sig", errors="replace")]
        if _headed(text, rules) or _headed(map(_tabbed, text), rules):
            return line
    return b""


def _sheet(head: list[str], rest: Iterator[str], rules: Rules, rejects: Counter[str]) -> Sheet:
    lines: Iterator[str] = itertools.chain(head, rest)
    if rules.columns:
        separator = _separator(head, len(rules.columns))
        if separator == _BLANKS:
            rows = map(str.split, lines)
            return Sheet(list(rules.columns), _Even(rows, len(rules.columns), rejects), False)
        filled = filter(_filled, csv.reader(lines, delimiter=separator, skipinitialspace=True))
        return Sheet(list(rules.columns), filled, separator == ";")
    by_blanks = not _headed(head, rules)
    sheet = _headed(map(_tabbed, lines) if by_blanks else lines, rules)
    if sheet is None:
        raise lacking(rules.sources, "neither JSON, Parquet nor a UTF-8 table with a header of")
    if by_blanks:
        return Sheet(sheet.header, _Even(sheet.rows, len(sheet.header), rejects), False)
    return sheet


def _headed(lines: Iterable[str], rules: Rules) -> Sheet | None:
    """Two of the mapping's columns make a header, so that the lack of another can be named."""
    wanted = set(map(column_name, rules.sources))
    try:
        return read_sheet(lines, lambda names: len(names & wanted) >= min(2, len(wanted)))
    except csv.Error:
        return None


def _tabbed(line: str) -> str:
    return "\t".join(line.split())


def _filled(row: list[str]) -> bool:
    return bool("".join(row).strip())


def _separator(head: list[str], width: int) -> str:
    """The separator that cuts the most lines into `width` cells."""

    def fits(line: str, separator: str) -> bool:
        try:
            cells = (
                line.split()
                if separator == _BLANKS
                else next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            )
        except csv.Error:
            return False
        return len(cells) >= width and not _filled(cells[width:])

    text = "".join(head)
    marks = [mark for mark in "\t;|," if mark in text or width == 1] + [_BLANKS]
    counts = {mark: sum(fits(line, mark) for line in head) for mark in marks}
    if not any(counts.values()):
        raise NotEvents(f"not a table of {width} columns, as the mapping's columns option says")
    return max(counts, key=counts.__getitem__)


class _Even(Iterator[list[str]]):
    """Leaves out rows of another width: between blanks, an empty cell shifts those after it.

    Unlike a generator, it goes on after a `csv.Error`.
    """

    def __init__(self, rows: Iterator[list[str]], width: int, rejects: Counter[str]) -> None:
        self._rows, self._width, self._rejects = rows, width, rejects

    def __next__(self) -> list[str]:
        while len(row := next(self._rows)) != self._width:
            if row:
                self._rejects[UNEVEN] += 1
        return row
