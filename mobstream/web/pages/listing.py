"""A list on a page, which can be sorted, searched, paged to its end and downloaded.

Its state lies in the address, in parameters that begin with its name, so that it outlasts an
update and comes back with Back.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mobstream.results.tables import TIME
from mobstream.results.text import csv_header, csv_lines
from mobstream.web.pages.context import PageContext, Row

ROWS_A_PAGE, ROWS_IN_A_CARD = 25, 10
_TEXTS = ("text", "place", "device", "state", "alert")
_TIMES = ("time", "clock", "end", "window")
_ABOUT_TIME = re.compile(r"(?i)\d{4}-\d|\d\d?:|(mon|tue|wed|thu|fri|sat|sun)$")
"""Only such a word is looked for in times, or the 10 of "room 10" would be found in most."""


class Column(NamedTuple):
    """`kind` says how the template `parts.html` shows a cell. Times are epoch milliseconds."""

    key: str
    title: str
    kind: Literal[
        "text", "place", "device", "state", "alert", "time", "clock", "end", "window",
        "number", "count", "percent", "duration", "meter",
    ] = "number"  # fmt: skip
    digits: int = 0
    minor: bool = False
    """A narrow screen leaves it out."""
    sorted_by: str | None = None
    """Another column of the rows, if that gives a better order."""

    @property
    def is_text(self) -> bool:
        return self.kind in _TEXTS


class Listing:
    """The rows are given in their best order, and may have more fields than `columns` shows.

    `also` names further fields for the search and the download.
    """

    def __init__(
        self,
        page: PageContext,
        name: str,
        rows: pa.Table | list[Row],
        columns: Sequence[Column],
        *,
        per_page: int = ROWS_A_PAGE,
        also: Sequence[str] = (),
    ) -> None:
        self._page, self.name, self.columns, self._also = page, name, columns, also
        self._rows = pa.Table.from_pylist(rows) if isinstance(rows, list) else rows
        self.total, self._per_page = len(self._rows), per_page
        self.search = page.asked.get(f"{name}.find", "").strip()
        order = page.asked.get(f"{name}.sort", "")
        self.descending = order.startswith("-")
        self.sorted_by = next((c for c in columns if c.key == order.removeprefix("-")), None)
        page.listings[name] = self

    @cached_property
    def found(self) -> pa.Table:
        """The rows that have every word of the search, in the order that was asked for."""
        rows = self._rows
        if not len(rows):
            return rows
        for word in self.search.split()[:10]:
            texts = self._searched(rows, word)
            hits = (pc.match_substring(text, word, ignore_case=True) for text in texts)
            rows = rows.filter(reduce(pc.or_kleene, hits, pa.repeat(False, len(rows))))
        if not self.sorted_by:
            return rows
        values = rows[self.sorted_by.sorted_by or self.sorted_by.key]
        if values.type == pa.string():
            # Numbers within names are padded, so that room 9 comes before room 10.
            values = pc.replace_substring_regex(pc.utf8_lower(values), r"(\d+)", r"00000\1")
            values = pc.replace_substring_regex(values, r"0*(\d{6,})", r"\1")
        order = "descending" if self.descending else "ascending"
        return rows.take(pc.sort_indices(pa.table({"key": values}), [("key", order)]))

    def _searched(self, rows: pa.Table, word: str) -> Iterator[pa.ChunkedArray | pa.Array]:
        """The columns in which to look for a word, as text."""
        keys = [*(column.key for column in self.columns), *self._also]
        yield from (rows[key] for key in keys if rows[key].type == pa.string())
        if self.columns[0].kind == "number":  # It names the row, as a group's number does.
            yield rows[keys[0]].cast(pa.string())
        for column in self.columns:
            if column.kind in _TIMES and _ABOUT_TIME.match(word):
                times = rows[column.key].to_pylist()
                shown = {ts: self.time(column, ts) for ts in set(times) - {None}}
                yield pa.array(map(shown.get, times), pa.string())

    def time(self, column: Column, ts: int) -> str:
        """As the list shows it."""
        if column.kind == "window":
            return self._page.window_name(ts)
        if column.kind == "time":
            return self._page.when(ts, "%a %Y-%m-%d %H:%M")
        return self._page.clock(ts, is_end=column.kind == "end")

    @property
    def pages(self) -> int:
        return max(-(-len(self.found) // self._per_page), 1)

    @property
    def number(self) -> int:
        """Of the page that is shown. A list that has shrunk shows its last."""
        asked = self._page.asked.get(f"{self.name}.page", "")
        return min(max(int(asked[:9]), 1), self.pages) if asked.isdecimal() else 1

    @property
    def first(self) -> int:
        """The rows before those that are shown."""
        return (self.number - 1) * self._per_page

    @cached_property
    def shown(self) -> list[Row]:
        return list(self.found[self.first : self.first + self._per_page].to_pylist())

    def page_href(self, number: int) -> str:
        return self._href(page=number if number > 1 else None)

    def sort_href(self, column: Column) -> str:
        """Names sort upwards first, and figures downwards. A second click turns the order."""
        upwards_first = column.is_text and not column.sorted_by
        down = not self.descending if column == self.sorted_by else not upwards_first
        return self._href(sort="-" * down + column.key, page=None)

    def _href(self, **state: object) -> str:
        changes = {f"{self.name}.{key}": value for key, value in state.items()}
        return f"{self._page.here(**changes)}#{self.name}"

    def csv(self) -> bytes:
        """Every row that the search finds, on whichever page."""
        kinds = {column.key: column.kind for column in self.columns if column.kind != "meter"}
        keys, found = [*kinds, *self._also], self.found
        if not len(found):
            return csv_header(pa.schema(dict.fromkeys(keys, pa.string())))
        cells = (found[k].cast(TIME) if kinds.get(k) in _TIMES else found[k] for k in keys)
        rows = pa.table([_rounded(column) for column in cells], keys)
        return csv_header(rows.schema) + bytes(csv_lines(rows, self._page.calendar))


def _rounded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.round(column.cast(pa.float64()), 3) if pa.types.is_floating(column.type) else column
