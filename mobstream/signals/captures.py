"""A wide CSV of spectrum captures: a row for each capture, and a column for each bin."""

import csv
import math
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mobstream.errors import UserError
from mobstream.files import Sheet, as_text, open_input, parse_number, read_sheet
from mobstream.intake.validation import MAX_LEVEL_DB, MAX_MHZ
from mobstream.model.events import Array
from mobstream.model.inventory import AccessPoint

_NAMES = ("ap", "source", "modem", "cable_modem", "name", "mac", "id")
_NUMBERED = re.compile(r"([a-z]+_?)?\d+(_\d+)?(e_?\d+)?(_?[kmg]?hz)?(_dbm?v?)?")
_BIN = re.compile(
    r"(?P<prefix>[a-z]*)[ _]*(?P<number>\d+([.,]\d+)?(e[+-]?\d+)?)"
    r"[\s_(\[]*(?P<unit>[kmg]?hz)?[\s_()\[\]]*(dbm?v?[)\]]?)?"
)
_MHZ_IN = {"hz": 1e-6, "khz": 1e-3, "mhz": 1.0, "ghz": 1e3}
_FREQUENCY_PREFIXES = ("", "f", "freq")


@dataclass(frozen=True)
class Captures:
    """What a CSV of spectrum captures holds."""

    sources: list[AccessPoint]
    """In the order of their first rows."""
    axis: Array
    """Ascending."""
    in_mhz: bool
    """Otherwise the axis holds the bins' numbers."""
    levels_db: Array
    """The mean of each source's distinct rows, and NaN where all are blank."""
    ignored: list[str]
    """Columns that are neither bins nor about the source."""


def read_captures(path: Path) -> Captures:
    """Read a CSV with a row for each capture and a column for each bin.

    Anything that could be misread raises a `UserError` that names the row or column.
    """
    with open_input(path) as stream:
        try:
            sheet = read_sheet(as_text(stream), _is_header)
            if sheet is None:
                raise ValueError(
                    "no header names a column of sources and two or more bins,"
                    " as in ap,2400,2400.5; the text must be UTF-8"
                )
            return _read(sheet)
        except (ValueError, csv.Error) as error:
            raise UserError(f"{path}: {error}") from None


def _is_header(names: set[str]) -> bool:
    bins = sum(_NUMBERED.fullmatch(name) is not None for name in names)
    return bins >= 2 and any(not re.search(r"\d", name) for name in names)


def _read(sheet: Sheet) -> Captures:
    bins, axis, in_mhz = _bins(sheet)
    columns = sheet.columns
    others = {columns[i]: i for i in sorted(set(range(len(columns))) - set(bins))}
    named = [name for name in others if name] or list(others)
    if not named:
        raise ValueError("no column names the sources")
    key = next((name for name in _NAMES if name in others), named[0])
    sources: dict[str, AccessPoint] = {}
    captures: dict[str, dict[bytes, Array]] = {}
    for number, row in enumerate(sheet.rows, 1):
        if [cell.strip() for cell in row] == sheet.header:
            continue
        if len(row) <= max(bins) or "".join(row[len(columns) :]).strip():
            raise ValueError(f"data row {number} has {len(row)} cells, not {len(columns)}")
        cells = {name: row[i].strip() for name, i in others.items() if i < len(row)}
        if not (name := cells.get(key)):
            raise ValueError(f"data row {number} names no source")
        building, floor = cells.get("building") or None, cells.get("floor") or None
        sources.setdefault(name, AccessPoint(name, building=building, floor=floor))
        levels = np.array([_level(sheet, row, i, number) for i in bins])
        captures.setdefault(name, {})[levels.tobytes()] = levels
    if not sources:
        raise ValueError("there are no rows under the header")
    means = [
        np.ma.masked_invalid([rows[k] for k in sorted(rows)]).mean(0).filled(np.nan)
        for rows in captures.values()
    ]
    ignored = [sheet.header[others[n]] for n in named if n not in (key, "building", "floor")]
    return Captures(list(sources.values()), axis, in_mhz, np.array(means), ignored)


def _bins(sheet: Sheet) -> tuple[list[int], Array, bool]:
    """Their columns in the order of the axis, the axis, and whether that is in MHz."""
    found: dict[float, int] = {}
    kinds: dict[bool, str] = {}
    for column, cell in enumerate(sheet.header):
        spelt = unicodedata.normalize("NFKC", cell).lower()
        if not (match := _BIN.fullmatch(spelt)):
            if re.match(r"[-+−]?\d", spelt):
                raise ValueError(f"the column {cell!r} is no frequency; write one as 2400.5")
            continue
        try:
            value = parse_number(match["number"], sheet.decimal_comma)
        except ValueError as error:
            raise ValueError(f"the column {cell!r} {error}") from None
        unit = match["unit"] or (match["prefix"] if match["prefix"] in _MHZ_IN else None)
        kinds[bool(unit) or match["prefix"] in _FREQUENCY_PREFIXES] = cell
        value *= _MHZ_IN[unit or ("hz" if value >= MAX_MHZ else "mhz")]
        if found.setdefault(value, column) != column:
            raise ValueError(f"there is more than one column for {cell!r}")
    if len(kinds) > 1:
        raise ValueError(f"{kinds[True]!r} is a frequency but {kinds[False]!r} is a bin's number")
    if len(found) < 2:
        raise ValueError("the header names fewer than two bins, as in ap,2400,2400.5")
    return [found[value] for value in sorted(found)], np.array(sorted(found)), True in kinds


def _level(sheet: Sheet, row: list[str], column: int, number: int) -> float:
    try:
        level = parse_number(row[column], sheet.decimal_comma)
        if math.fabs(level) > MAX_LEVEL_DB:
            raise ValueError(f"is not a level within ±{MAX_LEVEL_DB} dB")
    except ValueError as error:
        where = f"data row {number}, column {sheet.header[column]!r}"
        raise ValueError(f"{where}: {row[column][:40]!r} {error}") from None
    return level
