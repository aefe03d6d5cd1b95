"""A long table's text in blocks, of which Arrow cuts those that it reads just as `csv` does."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mobstream.files import GZIP_ERRORS, Layout
from mobstream.intake.columns import Words

# Both are set by hand.
BLOCK_CHARACTERS = 2 << 20  # Each distinct cell is converted once a block.
_PIECE_CHARACTERS = 1 << 15  # So much may be lost before the damage in a gzip file.


def blocks(
    start: str, rest: IO[str], layout: Layout, wanted: set[str]
) -> Iterator[dict[str, Words] | Iterable[str]]:
    """Of each block, its `wanted` columns, or its lines if any of them is irregular."""
    for block in (texts := _whole_lines(start, rest)):
        if not _ends_with_a_row(block, layout.separator):
            yield itertools.chain.from_iterable(map(_lines, itertools.chain([block], texts)))
            return
        yield _columns(block, layout, wanted) or _lines(block)


def _lines(text: str) -> Iterable[str]:
    return io.StringIO(text, newline="")


def _whole_lines(start: str, rest: IO[str]) -> Iterator[str]:
    pieces, size = [start], len(start)
    try:
        while piece := rest.read(_PIECE_CHARACTERS) + rest.readline():
            pieces.append(piece)
            if (size := size + len(piece)) >= BLOCK_CHARACTERS:
                yield "".join(pieces)
                pieces, size = [], 0
    except GZIP_ERRORS:
        yield "".join(pieces)
        raise
    yield "".join(pieces)


def _ends_with_a_row(block: str, separator: str) -> bool:
    """Whether every line is short, and has quotes only around whole cells that end on it."""
    step = csv.field_size_limit() // 2
    if any(block.find("\n", at, at + step) < 0 for at in range(0, len(block) - step, step)):
        return False
    if '"' not in block:
        return True
    mark = re.escape(separator).replace("\\\t", r"\t")
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^ "\r\n{mark}][^"\r\n{mark}]*|)'
    whole = rf"\A{cell}(?:[{mark}\r\n]{cell})*\z"
    return bool(pc.match_substring_regex(pa.array([block]), whole)[0].as_py())


def _columns(block: str, layout: Layout, wanted: set[str]) -> dict[str, Words] | None:
    """None if a row is blank, or has more or fewer cells than the header."""
    if block.startswith("\ufeff"):  # Arrow would drop it.
        return None
    text, names = block.encode(), [str(place) for place in range(len(layout.columns))]
    read = {column: str(layout.columns.index(column)) for column in wanted}
    kinds = dict.fromkeys(read.values(), pa.dictionary(pa.int32(), pa.string()))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(text) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=layout.separator),
            pyarrow.csv.ConvertOptions(column_types=kinds, include_columns=list(kinds)),
        )
    except pa.ArrowInvalid:
        return None
    columns, blank = {}, np.ones(table.num_rows, bool)
    for column, name in read.items():
        cells = table[name].combine_chunks()
        # Only within quotes can a cell begin with a space.
        words = cells.dictionary if '"' in block else pc.utf8_ltrim(cells.dictionary, " ")
        columns[column] = found = Words(words.to_pylist(), cells.indices.to_numpy().astype(np.intp))
        if blank.any():
            blank &= np.array([not word.strip() for word in found.words])[found.index]
    return columns if table.num_rows and not blank.any() else None
