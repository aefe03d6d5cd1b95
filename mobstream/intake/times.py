"""Reading times: epoch seconds or milliseconds, ISO 8601, and dates as logs and sheets put them."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any

import numpy as np

from mobstream.files import parse_number
from mobstream.model.calendar import repeated_or_skipped
from mobstream.model.events import Array

MISSING = "is missing"
INSTANT_S = 0.001
"""The least time that puts one event after another."""

MONTHS = {
    name: number
    for number, name in enumerate(re.findall("...", "JanFebMarAprMayJunJulAugSepOctNovDec"), 1)
}
# Abbreviations with one meaning. BST, CST, IST and the like need the timezone setting.
_OFFSETS_H = {"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_OFFSETS_H |= {"EDT": -4, "MDT": -6, "PDT": -7, "AEST": 10, "AEDT": 11, "JST": 9, "SAST": 2}

_SECONDS_BELOW = 1e11  # The year 5138 in seconds, and 1973 in milliseconds.
_ROUNDED = re.compile(r"\d[.,]\d{1,8}e\+?\d+", re.IGNORECASE)
_YEAR_LAST = re.compile(r"\b(\d\d?)([-/.])(\d\d?)\2\d{2,4}\b")
_DEFAULTS = (datetime(1904, 1, 1), datetime(1908, 3, 3))  # noqa: DTZ001
_UNREADABLE = "is not epoch seconds, milliseconds or ISO 8601"


def epoch_ms(values: Sequence[Any] | Array, zone: tzinfo | None) -> tuple[Array, dict[int, str]]:
    """Whole milliseconds as floats, and what is wrong at each position that has none.

    >>> epoch_ms([1791190800, "2026-10-05T11:00:00+02:00", None], None)
    (array([1.7911908e+12, 1.7911908e+12,           nan]), {2: 'is missing'})
    """
    faults: dict[int, str] = {}
    times = values if isinstance(values, np.ndarray) else _plain_numbers(values)
    if times is None:
        times = np.full(len(values), np.nan)
        last: tuple[object, float] = (object(), math.nan)
        for index, value in enumerate(values):
            try:
                if value != last[0]:
                    last = value, epoch_time(value, zone)
                times[index] = last[1]
            except ValueError as error:
                faults[index] = str(error)
    times = times.clip(-1e18, 1e18)
    return np.rint(np.where(times < _SECONDS_BELOW, times * 1000, times)), faults


def _plain_numbers(values: Sequence[Any]) -> Array | None:
    types = set(map(type, values))
    if types <= {int, float} or (types == {str} and "e" not in "".join(values).lower()):
        try:
            times = np.array(values, float)
        except (ValueError, OverflowError):
            return None
        return times if np.isfinite(times).all() else None
    return None


def whole_ms(time: float) -> int:
    """As `epoch_ms`, for one result of `epoch_time`."""
    return round(time * 1000 if 0 < time < _SECONDS_BELOW else time)


def epoch_time(value: object, zone: tzinfo | None) -> float:
    """Epoch seconds or milliseconds, so itself a `ts`. A `ValueError` says what is wrong."""
    if type(value) is int and 0 < value < 1 << 63:
        return float(value)
    if type(value) is str and value.isdecimal() and len(value) < 20:
        return float(value)
    if isinstance(value, str) and (":" in value or value.count("-") > 1 or "T" in value):
        return _moment(value.strip(), zone)
    if isinstance(value, str) and _ROUNDED.fullmatch(value.strip()):
        raise ValueError("was rounded by a spreadsheet; save the column as whole numbers")
    try:
        number = parse_number(value)
    except ValueError:
        if isinstance(value, str):
            return _moment(value.strip(), zone)
        raise ValueError(_UNREADABLE) from None
    if math.isnan(number):
        raise ValueError(MISSING)
    return number


def named_zone(name: str, local: datetime, zone: tzinfo | None) -> tzinfo | None:
    """The fixed offset that an abbreviation stands for at a local time, if that can be known."""
    for fold in (0, 1) if zone else ():
        moment = local.replace(tzinfo=zone, fold=fold)
        if moment.tzname() == name:
            return timezone(moment.utcoffset() or timedelta())
    return timezone(timedelta(hours=_OFFSETS_H[name])) if name in _OFFSETS_H else None


def _moment(text: str, zone: tzinfo | None) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _other_spelling(text)
    if moment.tzinfo is None:
        if zone is None:
            raise ValueError("has no UTC offset, and the timezone setting is not set")
        moment = moment.replace(tzinfo=zone)
        if repeated_or_skipped(moment):
            raise ValueError("has no UTC offset, in an hour that daylight saving repeats or skips")
    # Years from 5138 would be taken for milliseconds.
    return min(moment.timestamp(), _SECONDS_BELOW - 1)


def _other_spelling(text: str) -> datetime:
    date = _YEAR_LAST.search(text)
    day_first = date is not None and date[2] == "."
    if date and not day_first:
        first, second = int(date[1]), int(date[3])
        if first != second and max(first, second) <= 12:
            raise ValueError("may be day/month or month/day; write it as 2026-10-05")
    if len(text) > 64:
        raise ValueError(_UNREADABLE)
    from dateutil import parser

    # dateutil reads "GMT+2" as POSIX does, two hours behind UTC; people mean two hours ahead.
    text = re.sub(r"(?:GMT|UTC)(?=[+-])", "", text)
    try:
        one, other = (
            parser.parse(text, default=default, dayfirst=day_first, tzinfos=_offset)
            for default in _DEFAULTS
        )
    except (ValueError, ArithmeticError):
        raise ValueError(_UNREADABLE) from None
    if one != other:
        raise ValueError("has no full date")
    return one


def _offset(name: str | None, offset_s: int | None) -> tzinfo | None:
    if offset_s is not None:
        return timezone(timedelta(seconds=offset_s)) if offset_s else UTC
    if name:
        raise ValueError("an abbreviation such as CST names several zones")
    return None
