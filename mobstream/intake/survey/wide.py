"""Surveys as CSV with a row a scan and a column an AP."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from mobstream.intake.feeds.readings import is_reading
from mobstream.intake.survey.cells import Spot, is_wrong, read_number, read_spot
from mobstream.intake.survey.columns import by_field, find_fields, may_name_an_ap
from mobstream.intake.survey.draft import Draft
from mobstream.tabular import Sheet

OTHER_COLUMN = "column holds no signal strengths"
_CHUNK_CELLS = 1 << 19


def read_wide(sheet: Sheet, draft: Draft) -> None:
    """Read a row a scan and a column an AP."""
    named_before = set(draft.names)
    radios = _ap_columns(sheet, draft)
    is_ap = [index in radios for index in range(len(sheet.header))]
    fields = find_fields(*sheet.header)
    placing = {sheet.header[index]: index for index in fields.values()}
    strength = lru_cache(maxsize=1 << 16)(partial(read_number, decimal_comma=sheet.decimal_comma))
    spots: list[Spot] = []
    parts = []
    for rows in _full_rows(sheet, draft.rejects):
        first = len(spots)
        cells: list[str] = []
        for row in rows:
            try:
                record = by_field({name: row[index] for name, index in placing.items()})
                spots.append(read_spot(record, sheet.decimal_comma))
                cells += itertools.compress(row, is_ap)
            except ValueError as error:
                draft.rejects[str(error)] += 1
        grid = np.fromiter(map(strength, cells), float).reshape(len(spots) - first, len(radios))
        scan, column = np.nonzero(is_reading(grid) | is_wrong(grid))
        parts.append((first + scan, column, grid[scan, column]))
    if parts:
        scan, column, rssi_dbm = (np.concatenate(part) for part in zip(*parts, strict=True))
        # No AP is as strong as -10 dBm wherever it is heard, but a height or a tilt may look so.
        kept = np.isin(column, column[is_reading(rssi_dbm) & (rssi_dbm < -10)])
        draft.rejects[OTHER_COLUMN] += len(np.unique(column[~kept]))
        radio = np.array(list(radios.values()), np.int64)[column]
        for other in set(radio[~kept].tolist()) - set(radio[kept].tolist()) - named_before:
            del draft.names[other]
        draft.add(spots, scan[kept], radio[kept], rssi_dbm[kept])


def _ap_columns(sheet: Sheet, draft: Draft) -> dict[int, int]:
    """The radio of each column whose name does not mean something else."""
    radios = {}
    for index, name in enumerate(sheet.header):
        if may_name_an_ap(name):
            try:
                # Flattening scan events into a table puts this before each AP's name.
                radios[index] = draft.radio(re.sub(r"(?i)^rssi\.", "", name))
            except ValueError as error:
                draft.rejects[f"column name {error}"] += 1
    return radios


def _full_rows(sheet: Sheet, rejects: Counter[str]) -> Iterator[list[list[str]]]:
    """Chunks of rows that are at least as wide as the header."""
    width = len(sheet.header)
    rows: list[list[str]] = []
    while True:
        try:
            row = next(sheet.rows)
        except StopIteration:
            break
        except csv.Error:
            rejects["CSV cell is too long, or a quote is never closed"] += 1
            continue
        if "".join(row[width:]).strip():
            rejects["row has more cells than the header"] += 1
            continue
        rows.append(row + [""] * (width - len(row)))
        if len(rows) * width >= _CHUNK_CELLS:
            yield rows
            rows = []
    yield rows
