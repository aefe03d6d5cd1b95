"""Reading times and durations: as numbers, in ISO 8601, and as logs and spreadsheets put them."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from functools import cache, lru_cache, partial
from typing import Any, TypeGuard

import numpy as np

from mobstream.files import parse_number
from mobstream.intake.columns import Words
from mobstream.intake.dates import YEAR_LAST, Dates
from mobstream.model.calendar import repeated_or_skipped
from mobstream.model.events import Array
from mobstream.spellings import UNITS_S

INSTANT_S = 0.001
"""The least time that puts one event after another."""

MONTHS = {
    name: number
    for number, name in enumerate(re.findall("...", "JanFebMarAprMayJunJulAugSepOctNovDec"), 1)
}
WITHIN_HOUR_S = {f"{count // 60:02}:{count % 60:02}": count for count in range(3600)}
_THOUSANDTHS = {f"{count:03}": count / 1000 for count in range(1000)}
# Abbreviations with one meaning. BST, CST, IST and the like need the timezone setting.
_OFFSETS_H = {"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_OFFSETS_H |= {"EDT": -4, "MDT": -6, "PDT": -7, "AEST": 10, "AEDT": 11, "JST": 9, "SAST": 2}

SECONDS_BELOW = 1e11  # The year 5138 in seconds, and 1973 in milliseconds.
_ROUNDED = re.compile(r"\d[.,]\d{1,8}e\+?\d+", re.IGNORECASE)
_CLOCK = re.compile(r"(?:[ T,]+(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,6}))?)? ?([AP]M)?)?", re.I)
_DOTTED_CLOCK = re.compile(r"(?<=\d[ T])\d\d?\.\d\d(?:\.\d\d)?$")
_ZERO_YEAR = "(?:0000|0001|1899|1900|1970|9999)"
_NO_END = re.compile(
    rf"0|00?:00(?::00)?|{_ZERO_YEAR}[-/.].*|\d\d?[-/.]\d\d?[-/.]{_ZERO_YEAR}.*|00[-/.]00[-/.]00.*"
    r"|[-–—?]*|\\n|#?n/?a|nan|nat|[(<]?null[)>]?|none|false|infinity"
    r"|active|open|online|ongoing|(?:still )?connected",
    re.IGNORECASE,
)
_NUMBER = r"\d{1,9}(?:(?:\.|,(?!\d{3}(?!\d)))\d{1,9})?"  # The comma of 1,200 has two meanings.
_PART = re.compile(rf"({_NUMBER}) ?([a-z]+)\.?[ ,]*(?:and )?")
_DURATION = re.compile(
    rf"(?P<parts>(?:{_PART.pattern}){{0,5}})"
    rf"(?:(?:(?P<d>\d{{1,3}})[.:])?(?P<h>\d{{1,4}}):(?P<m>[0-5]?\d):(?P<s>[0-5]?\d(?:[.,]\d+)?))?"
)
_SERIAL_ORIGIN = datetime(1899, 12, 30)  # noqa: DTZ001
_DEFAULTS = (datetime(1904, 1, 1), datetime(1908, 3, 3))  # noqa: DTZ001
_UNREADABLE = "is not epoch seconds, milliseconds or ISO 8601"


class _TwoOrNone(ValueError):
    """A local time that daylight saving repeats or skips, and the two instants that it may mean."""

    def __init__(self, moment: datetime) -> None:
        super().__init__("has no UTC offset, in an hour that daylight saving repeats or skips")
        self.instants_s = sorted(moment.replace(fold=fold).timestamp() for fold in (0, 1))


def epoch_ms(
    values: Sequence[Any] | Array | Words,
    zone: tzinfo | None,
    dates: Dates | None = None,
    not_before_ms: Array | None = None,
) -> tuple[Array, dict[int, str]]:
    """Whole milliseconds as floats, and what is wrong at each position that has none.

    `dates` holds what earlier values of the same file showed. With `not_before_ms`, a time in the
    hour that autumn repeats is the first that is not earlier.

    >>> epoch_ms([1791190800, "2026-10-05T11:00:00+02:00", None], None)
    (array([1.7911908e+12, 1.7911908e+12,           nan]), {2: 'is missing'})
    """
    dates, faults = dates or Dates(), {}

    def read(index: int, convert: Callable[[Any], float], value: Any) -> float:
        try:
            return convert(value)
        except ValueError as error:
            if isinstance(error, _TwoOrNone) and not_before_ms is not None:
                early_s, late_s = error.instants_s
                if not math.isnan(least_s := not_before_ms[index] / 1000):
                    return early_s if early_s >= least_s else late_s
            faults[index] = str(error)
            return math.nan

    times: Array | None
    if isinstance(values, Words):
        exact = partial(_epoch_time, zone=zone, dates=dates)
        times = _of_words(values.words, exact, dates).take(values.index)
        for row in np.flatnonzero(np.isnan(times)).tolist():
            value = values.words[values.index[row]]
            times[row] = read(row, exact, () if isinstance(value, list | dict) else value)
    else:
        times = values if isinstance(values, np.ndarray) else _plain_numbers(values)
    if times is None:
        dates.look_at(values)
        parse = lru_cache(256, typed=True)(partial(_epoch_time, zone=zone, dates=dates))
        times = np.array(
            [read(i, parse, () if isinstance(v, list | dict) else v) for i, v in enumerate(values)],
            float,
        )
    times = np.minimum(np.maximum(times, -1e18), 1e18)  # For one value, `clip` costs far more.
    for index in np.flatnonzero(dates.serial(times)).tolist() if dates.whole_file else ():
        local = _SERIAL_ORIGIN + timedelta(seconds=round(times[index] * 86400))
        times[index] = read(index, partial(_in_zone, zone=zone), local)
    return np.rint(np.where(times < SECONDS_BELOW, times * 1000, times)), faults


def _of_words(words: list[Any], exact: Callable[[Any], float], dates: Dates) -> Array:
    """What `exact` gives, or NaN if it refuses. The hour of a clock's time is read only once."""
    if (plain := _plain_numbers(words)) is not None:
        return plain
    dates.look_at(words)

    def or_nan(value: object) -> float:
        try:
            return exact(value)
        except ValueError:
            return math.nan

    @cache
    def hour_start_s(before: str, after: str) -> float:
        """NaN unless the hour is an ordinary one, with a single known offset."""
        first, last = (or_nan(f"{before}:{within}{after}") for within in ("00:00", "59:59"))
        return first if last - first == 3599 else math.nan

    def read(value: object) -> float:
        if type(value) is str:
            before, _, rest = value.partition(":")
            within_s, after = WITHIN_HOUR_S.get(rest[:5], math.nan), rest[5:]
            if after[:1] == "." and after[1:4] in _THOUSANDTHS:
                within_s, after = within_s + _THOUSANDTHS[after[1:4]], after[4:]
            ordinary = within_s == within_s and after[:1] in " Z+-"
            if ordinary and (start_s := hour_start_s(before, after)) == start_s:
                return start_s + within_s
        return or_nan(value)

    return np.array(list(map(read, words)), float)


def is_open(end: object) -> bool:
    """Whether the end of a session says that it has none yet.

    >>> [is_open(end) for end in (None, "-", "0000-00-00 00:00:00", 0, "2026-10-05")]
    [True, True, True, True, False]
    """
    if type(end) is str and end[:2] == "20" and end[2:4].isdigit():  # The usual case, for speed.
        return False
    words = dict.fromkeys(str(end).split())  # A date and a time may both say so.
    return end is None or end != end or bool(_NO_END.fullmatch(" ".join(words)))


def may_lack_date(end: object) -> TypeGuard[str]:
    """Whether `after_start` may have something to do."""
    return type(end) is str and ":" in end[:3]


def after_start(end: object, start_ms: float, zone: tzinfo | None) -> object:
    """An end that is only a time of day is given the date on which that time next comes.

    >>> after_start("00:10", 1736207400_000, UTC)
    '2025-01-07T00:10:00'
    """
    if may_lack_date(end) and (clock := _CLOCK.fullmatch(f" {end.strip()}")):
        with suppress(ValueError, OverflowError, OSError):
            start, ended = datetime.fromtimestamp(start_ms / 1000, zone or UTC), _time_of(clock)
            return f"{start.date() + timedelta(days=ended < start.time())}T{ended}"
    return end


def _time_of(clock: re.Match[str]) -> time:
    hour, minute, second = (int(part or 0) for part in clock.group(1, 2, 3))
    if clock[5] and hour <= 12:
        hour = hour % 12 + 12 * (clock[5].upper() == "PM")
    return time(hour, minute, second, int((clock[4] or "0").ljust(6, "0")))


def duration_s(value: object, unit_s: float = 1) -> float:
    """Seconds from a number of `unit_s`, from a clock's time, or from words. NaN for a blank.

    >>> {duration_s(v) for v in ("01:20:00", "1 hr 20 min", "1h20m", "PT1H20M", "0 days 1:20:00")}
    {4800.0}
    """
    try:
        return parse_number(value) * unit_s
    except ValueError:
        if not isinstance(value, str) or len(value) > 64:
            raise
        text = value.strip().lower()
        if re.fullmatch(r"\d+:\d\d", text):
            raise ValueError("may be hours:minutes or minutes:seconds; write 01:20:00") from None
        if iso := re.fullmatch(rf"p({_NUMBER}d)?(?:t(\d.*))?", text):
            text = (iso[1] or "") + (iso[2] or "")
        if not (text and (found := _DURATION.fullmatch(text))):
            raise
        clock = [(found[unit] or "0", unit) for unit in "dhms"]
        parts = _PART.findall(found["parts"]) + clock
        if any(unit not in UNITS_S for _, unit in parts):
            raise
        return float(sum(float(count.replace(",", ".")) * UNITS_S[unit] for count, unit in parts))


def _plain_numbers(values: Sequence[Any]) -> Array | None:
    types = set(map(type, values))
    if types <= {int, float} or (types == {str} and "e" not in "".join(values).lower()):
        try:
            times = np.array(values, float)
        except (ValueError, OverflowError):
            return None
        return times if np.isfinite(times).all() else None
    return None


def _epoch_time(value: object, zone: tzinfo | None, dates: Dates) -> float:
    """Epoch seconds or milliseconds, so itself a `ts`. A `ValueError` says what is wrong."""
    if type(value) is int and 0 < value < 1 << 63:
        return float(value)
    if type(value) is str and value.isdecimal() and len(value) < 20:
        return float(value)
    if isinstance(value, str) and (
        ":" in value or value.strip("- ").count("-") > 1 or "T" in value
    ):
        return _moment(value.strip(), zone, dates)
    if isinstance(value, str) and _ROUNDED.fullmatch(value.strip()):
        raise ValueError("was rounded by a spreadsheet; save the column as whole numbers")
    try:
        number = parse_number(value)
    except ValueError:
        if isinstance(value, str):
            return _moment(value.strip(), zone, dates)
        raise ValueError(_UNREADABLE) from None
    if math.isnan(number):
        raise ValueError("is missing")
    return number


def named_zone(name: str, local: datetime, zone: tzinfo | None) -> tzinfo | None:
    """The fixed offset that an abbreviation stands for at a local time, if that can be known."""
    for fold in (0, 1) if zone else ():
        moment = local.replace(tzinfo=zone, fold=fold)
        if moment.tzname() == name:
            return timezone(moment.utcoffset() or timedelta())
    return timezone(timedelta(hours=_OFFSETS_H[name])) if name in _OFFSETS_H else None


def _moment(text: str, zone: tzinfo | None, dates: Dates) -> float:
    if ":" not in text:
        text = _DOTTED_CLOCK.sub(lambda clock: clock[0].replace(".", ":"), text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _other_spelling(text, dates)
    return _in_zone(moment, zone)


def _in_zone(moment: datetime, zone: tzinfo | None) -> float:
    if moment.tzinfo is None:
        if zone is None:
            raise ValueError("has no UTC offset, and the timezone setting is not set")
        moment = moment.replace(tzinfo=zone)
        if repeated_or_skipped(moment):
            raise _TwoOrNone(moment)
    # Years from 5138 would be taken for milliseconds.
    return min(moment.timestamp(), SECONDS_BELOW - 1)


def _other_spelling(text: str, dates: Dates) -> datetime:
    if date := YEAR_LAST.search(text):
        day, month = dates.day_and_month(int(date[1]), date[2], int(date[3]))
        year = int(date[4]) + 2000 * (len(date[4]) == 2)
        try:
            midnight = datetime(year, month, day)  # noqa: DTZ001
            # The usual form, which is read many times faster than dateutil does.
            if not date.start() and (clock := _CLOCK.fullmatch(text, date.end())):
                return datetime.combine(midnight, _time_of(clock))
        except ValueError:
            raise ValueError("is no date, with day and month in the order of the others") from None
        text = f"{text[: date.start()]}{midnight.date()}{text[date.end() :]}"
    if len(text) > 64:
        raise ValueError(_UNREADABLE)
    from dateutil import parser

    # dateutil reads "GMT+2" as POSIX does, two hours behind UTC; people mean two hours ahead.
    text = re.sub(r"(?:GMT|UTC)(?=[+-])", "", text)
    try:
        one, other = (parser.parse(text, default=default, tzinfos=_offset) for default in _DEFAULTS)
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
