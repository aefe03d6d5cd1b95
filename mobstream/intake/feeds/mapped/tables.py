"""The rows of delimited text, for a mapping: with a header or none, by separators or blanks."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import IO, TypeAlias

from mobstream.files import MAX_TITLE_LINES, Layout, Sheet, column_name, find_layout, read_layout
from mobstream.intake.columns import Words
from mobstream.intake.feeds.documents import Document
from mobstream.intake.feeds.feed import NotEvents
from mobstream.intake.feeds.mapped.mapping import MEASURES, TIMES, FieldMapping
from mobstream.intake.records import csv_batches
from mobstream.spellings import warn_of_unread

UNEVEN = "row of a table separated by blanks has too few or too many cells"

_MARKS, _BLANKS = "\t;|,", " "
_LINES_REMEMBERED = 16  # Header lines whose layout is cached. Set by hand.
FEW_LINES = 2048  # A shorter table is read by rows. Set by hand.

Batch: TypeAlias = list[Document] | dict[str, Words]
"""Rows, or columns."""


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

    def batches(
        self, text: IO[str], rejects: Counter[str], in_columns: bool = False
    ) -> Iterator[Batch]:
        """Keys are spelt as in the mapping. Only a long table is given `in_columns`."""
        head = list(itertools.islice(text, MAX_TITLE_LINES))
        if not "".join(head).strip():
            return
        layout, below, by_blanks = (self._without_header if self._columns else self._under_header)(
            head
        )
        lines: Iterable[str] = itertools.chain(below, text)
        if by_blanks:
            rows = (
                map(str.split, lines) if self._columns else layout.sheet(map(_tabbed, lines)).rows
            )
            yield from self._rows(_even(layout, rows, rejects), rejects)
        elif in_columns:
            yield from self._long(layout, below, text, rejects)
        else:
            yield from self._rows(layout.sheet(lines), rejects)

    def _rows(self, sheet: Sheet, rejects: Counter[str]) -> Iterator[list[Document]]:
        for rows in csv_batches(sheet, self._numeric, rejects):
            for source, key in self._respelt:
                for row in rows:
                    row[source] = row.get(key)
            yield rows

    def _long(
        self, layout: Layout, below: list[str], text: IO[str], rejects: Counter[str]
    ) -> Iterator[Batch]:
        below += itertools.islice(text, FEW_LINES)
        if len(below) < FEW_LINES:
            yield from self._rows(layout.sheet(below), rejects)
            return
        # Importing pyarrow costs more than a short file takes to read.
        from mobstream.intake.feeds.mapped.blocks import blocks

        for block in blocks("".join(below), text, layout, self._wanted):
            if not isinstance(block, dict):
                yield from self._rows(layout.sheet(block), rejects)
                continue
            for key in self._numeric if layout.sheet(()).decimal_comma else ():
                cells = layout.sheet(())._replace(
                    columns=[key], rows=([w] for w in block[key].words)
                )
                read = itertools.chain.from_iterable(csv_batches(cells, {key}, rejects))
                block[key] = Words([row[key] for row in read], block[key].index)
            yield {source: block[column_name(source)] for source in self._input_fields}

    def header_line(self, head: bytes) -> bytes:
        """The line of `head` that names the columns, if any does."""
        for line in head.splitlines(keepends=True)[:MAX_TITLE_LINES]:
            text = line.decode("utf-8-sig", errors="replace")
            if self._layout_of(text) or self._layout_of(_tabbed(text)):
                return line
        return b""

    def _without_header(self, head: list[str]) -> tuple[Layout, list[str], bool]:
        layout = self._headerless[_separator(head, len(self._columns))]
        return layout, head, layout.separator == _BLANKS

    def _under_header(self, head: list[str]) -> tuple[Layout, list[str], bool]:
        """The layout, the lines of `head` under the header, and whether blanks part the cells."""
        by_blanks = not find_layout(iter(head), self._layout_of)
        # Another table may come first, with only some of the columns.
        layouts = () if by_blanks else map(self._layout_of, head)
        whole = (n for n, found in enumerate(layouts) if found and self._wanted <= {*found.columns})
        lines = iter(head[next(whole, 0) :])
        if not (
            layout := find_layout(map(_tabbed, lines) if by_blanks else lines, self._layout_of)
        ):
            raise lacking(
                self._input_fields, "neither JSON, Parquet nor a UTF-8 table with a header of"
            )
        if layout is not self._checked:
            match_columns(layout.header, self._input_fields)
            unread = (name for name in layout.header if column_name(name) not in self._wanted)
            warn_of_unread("mapped table", unread)
            self._checked = layout
        return layout, list(lines), by_blanks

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
