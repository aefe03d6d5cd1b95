"""Reading the values of a survey file: where a scan was taken, and how strong a signal was."""

import math
import re
from typing import NamedTuple

import numpy as np

from mobstream.events import Array
from mobstream.intake.feeds.readings import is_reading
from mobstream.intake.feeds.records import Record
from mobstream.names import clean_name
from mobstream.tabular import parse_number

_DECIMAL = re.compile(r"[+\-−]?\d+([.,]\d+)?")
_UNHEARD = (0, 100, 127)
_MAX_COORDINATE_M = 1e9


class Spot(NamedTuple):
    """Where a scan was taken, and facing which way."""

    building: str | None
    floor: str | None
    x: float
    y: float
    heading_deg: float | None


def read_number(value: object, decimal_comma: bool = False) -> float:
    """A number, NaN for a blank, or infinity for anything else."""
    try:
        return parse_number(value, decimal_comma)
    except ValueError:
        return math.inf


def is_wrong(rssi_dbm: Array) -> Array:
    """True for what is neither a reading nor a usual way to write "unheard"."""
    return np.asarray(~(is_reading(rssi_dbm) | np.isnan(rssi_dbm) | np.isin(rssi_dbm, _UNHEARD)))


def read_spot(record: Record, decimal_comma: bool = False) -> Spot:
    """Validate a record's place. The `ValueError` names the field and never quotes it."""
    x, y = (_coordinate(record, field, decimal_comma) for field in "xy")
    if record["geographic"] and abs(x) <= 180 and abs(y) <= 90:
        raise ValueError("position is in degrees; a survey needs x and y in metres")
    # A heading is optional, so a bad one does not cost the scan.
    heading = read_number(record.get("heading"), decimal_comma)
    heading_deg = heading % 360 if math.isfinite(heading) else None
    return Spot(_label(record, "building"), _label(record, "floor"), x, y, heading_deg)


def _coordinate(record: Record, field: str, decimal_comma: bool) -> float:
    try:
        number = parse_number(record.get(field), decimal_comma)
    except ValueError as error:
        raise ValueError(f"{field} {error}") from None
    if not abs(number) <= _MAX_COORDINATE_M:
        raise ValueError(f"{field} is missing" if math.isnan(number) else f"{field} is too large")
    return number


def _label(record: Record, field: str) -> str | None:
    """A floor or a building as text, with one spelling for each number."""
    value = record.get(field)
    if math.isnan(read_number(value)):
        return None
    try:
        text = clean_name(repr(value) if isinstance(value, float) else value)
    except ValueError as error:
        raise ValueError(f"{field} {error}") from None
    # Building "007" is a name, which other files will spell so too. Floor "02" is a number.
    if not _DECIMAL.fullmatch(text) or (field == "building" and text.isdigit()):
        return text
    return f"{round(parse_number(text, decimal_comma=True), 6) + 0.0:.15g}"
