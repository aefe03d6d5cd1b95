"""A mapping's `time_format`, `time_unit` and `time_origin`, as a function that gives a `ts`."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import Any

from mobstream.intake.feeds.times import epoch_ms
from mobstream.tabular import parse_number

_UNITS_S = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_DIGITS = {"%Y": r"\d{4}", "%m": r"\d\d", "%d": r"\d\d", "%H": r"\d\d"}
_DIGITS |= {"%M": r"[0-5]\d", "%S": r"[0-5]\d"}
_EXAMPLE = datetime(2026, 10, 5, 9, 30, tzinfo=UTC)


def time_reader(settings: Mapping[str, Any], zone: tzinfo | None) -> Callable[[Any], Any] | None:
    """None if times need no help. The function raises `ValueError` for a time it cannot read."""
    layout, unit, origin = (settings[f"time_{key}"] for key in ("format", "unit", "origin"))
    if layout and (unit or origin):
        raise ValueError("time_format is for text, so it cannot go with time_unit or time_origin")
    if layout:
        return _formatted(str(layout), zone)
    if not (unit or origin):
        return None
    if (unit_s := _UNITS_S.get(str(unit or "s"))) is None:
        raise ValueError(f"time_unit must be one of {', '.join(_UNITS_S)}")
    origin_s = _origin_s(origin, zone) if origin else 0.0

    def counted(value: object) -> float:
        if type(value) is str and "e+" in value.lower():
            raise ValueError("has an exponent, so it may have been rounded; save it in full")
        return origin_s + unit_s * parse_number(value)

    return counted


def _origin_s(origin: object, zone: tzinfo | None) -> float:
    try:
        moment = datetime.fromisoformat(str(origin))
    except ValueError:
        raise ValueError("time_origin must be a time such as 2026-10-05T00:00:00+02:00") from None
    if moment.tzinfo is None and zone is None:
        raise ValueError("time_origin has no UTC offset, and the timezone setting is not set")
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()


def _formatted(layout: str, zone: tzinfo | None) -> Callable[[Any], float | str]:
    """Gives epoch seconds, or ISO 8601 where validation must judge the zone or daylight saving."""
    try:
        dated = datetime.strptime(_EXAMPLE.strftime(layout), layout).date() == _EXAMPLE.date()  # noqa: DTZ007
    except (ValueError, re.error):
        dated = False
    if not dated:
        raise ValueError("time_format must give a full date, as %d/%m/%Y %H:%M:%S does")
    if "%Z" in layout:
        raise ValueError("time_format cannot have %Z, since a name such as CST has several zones")
    if "%I" in layout and "%p" not in layout:
        raise ValueError("time_format has %I, the hour from 1 to 12, but no %p for AM or PM")
    digits = _all_digits(layout)

    @lru_cache(maxsize=1 << 14)
    def hour_start_s(hour: tuple[str, ...]) -> float | None:
        """None unless the hour is an ordinary one, with a single known offset."""
        year, month, day, clock = map(int, hour)
        start = datetime(year, month, day, clock)  # noqa: DTZ001
        ends = [start.isoformat(), start.replace(minute=59, second=59).isoformat()]
        (first_ms, last_ms), _ = epoch_ms(ends, zone)
        return float(first_ms) / 1000 if last_ms - first_ms == 3_599_000 else None

    def read(value: object) -> float | str:
        text = str(value).strip()
        try:
            if digits and (match := digits.fullmatch(text)):
                start_s = hour_start_s(match.group("Y", "m", "d", "H"))
                if start_s is not None:
                    return start_s + 60 * int(match["M"]) + int(match["S"])
            return datetime.strptime(text, layout).isoformat()  # noqa: DTZ007
        except ValueError:
            raise ValueError("does not match time_format") from None

    return read


def _all_digits(layout: str) -> re.Pattern[str] | None:
    """A pattern for the usual layouts, which it reads several times faster than `strptime`."""
    pieces = re.split("(%.)", layout)
    if sorted(pieces[1::2]) != sorted(_DIGITS):
        return None
    return re.compile(
        "".join(
            f"(?P<{piece[1]}>{_DIGITS[piece]})" if piece in _DIGITS else re.escape(piece)
            for piece in pieces
        )
    )
