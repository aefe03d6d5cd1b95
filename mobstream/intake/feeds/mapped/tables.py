"""The rows of delimited text, for a mapping: with a header or none, by separators or blanks."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

from mobstream.files import MAX_TITLE_LINES, Layout, Sheet, column_name, find_layout, read_layout
from mobstream.intake.feeds.documents import Document
from mobstream.intake.feeds.feed import NotEvents
from mobstream.intake.feeds.mapped.mapping import MEASURES, TIMES, FieldMapping
from mobstream.intake.records import csv_batches
from mobstream.spellings import warn_of_unread

UNEVEN = "row of a table separated by blanks has too few or too many cells"

_MARKS, _BLANKS = "\t;|,", " "
_LINES_REMEMBERED = 16  # Header lines whose layout is cached. Set by hand.


class Tables:
    """Reads one mapping's tables. Every message may repeat the header, which is worked out once."""

    def __init__(self, rules: FieldMapping) -> None:
        self._input_fields, self._columns = rules.input_fields, list(rules.columns)
        keys = {source: column_name(source) for source in self._input_fields}
        self._wanted = set(keys.values())
        self._respelt = [(source, key) for source, key in keys.items() if key != source]
        self._numeric = {
            keys[source] for field in (*MEASURES, *TIMES) for source in rules.fields.get(field, ())
        }
        self._headerless = {mark: Layout(self._columns, mark) for mark in _MARKS + _BLANKS}
        self._layout_of = lru_cache(_LINES_REMEMBERED)(self._read_layout)
        self._checked: Layout | None = None

    def batches(self, lines: Iterable[str], rejects: Counter[str]) -> Iterator[list[Document]]:
        """Rows whose keys are the mapping's own spellings of its columns."""
        lines = iter(lines)
        head = list(itertools.islice(lines, MAX_TITLE_LINES))
        if not "".join(head).strip():
            return
        read = self._without_header if self._columns else self._under_header
        for rows in csv_batches(read(head, lines, rejects), self._numeric, rejects):
            for source, key in self._respelt:
                for row in rows:
                    row[source] = row.get(key)
            yield rows

    def header_line(self, head: bytes) -> bytes:
        """The line of `head` that names the columns, if any does."""
        for line in head.splitlines(keepends=True)[:MAX_TITLE_LINES]:
            text = line.decode("utf-8-sig", errors="replace")
            if self._layout_of(text) or self._layout_of(_tabbed(text)):
                return line
        return b""

    def _without_header(self, head: list[str], rest: Iterator[str], rejects: Counter[str]) -> Sheet:
        layout = self._headerless[_separator(head, len(self._columns))]
        lines = itertools.chain(head, rest)
        if layout.separator == _BLANKS:
            return _even(layout, map(str.split, lines), rejects)
        return layout.sheet(lines)

    def _under_header(self, head: list[str], rest: Iterator[str], rejects: Counter[str]) -> Sheet:
        by_blanks = not find_layout(iter(head), self._layout_of)
        # Another table may come first, with only some of the columns.
        layouts = () if by_blanks else map(self._layout_of, head)
        whole = (n for n, found in enumerate(layouts) if found and self._wanted <= {*found.columns})
        head = head[next(whole, 0) :]
        lines: Iterator[str] = itertools.chain(head, rest)
        if by_blanks:
            lines = map(_tabbed, lines)
        if not (layout := find_layout(lines, self._layout_of)):
            raise lacking(
                self._input_fields, "neither JSON, Parquet nor a UTF-8 table with a header of"
            )
        if layout is not self._checked:
            match_columns(layout.header, self._input_fields)
            unread = (name for name in layout.header if column_name(name) not in self._wanted)
            warn_of_unread("mapped table", unread)
            self._checked = layout
        sheet = layout.sheet(lines)
        return _even(layout, sheet.rows, rejects) if by_blanks else sheet

    def _read_layout(self, line: str) -> Layout | None:
        """Two of the mapping's columns make a header, so that the lack of another can be named."""
        wanted = self._wanted
        try:
            return read_layout(line, lambda names: len(names & wanted) >= min(2, len(wanted)))
        except csv.Error:
            return None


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


def _tabbed(line: str) -> str:
    return "\t".join(line.split())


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
        return len(cells) >= width and not "".join(cells[width:]).strip()

    text = "".join(head)
    marks = [mark for mark in _MARKS if mark in text or width == 1] + [_BLANKS]
    counts = {mark: sum(fits(line, mark) for line in head) for mark in marks}
    if not any(counts.values()):
        raise NotEvents(f"not a table of {width} columns, as the mapping's columns option says")
    return max(counts, key=counts.__getitem__)


def _even(layout: Layout, rows: Iterator[list[str]], rejects: Counter[str]) -> Sheet:
    return Sheet(layout.header, layout.columns, _Even(rows, len(layout.header), rejects), False)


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
