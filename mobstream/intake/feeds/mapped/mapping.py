"""A field mapping as the config gives it, checked. Each mistake is a `ValueError` of one line.

Its `time_format`, `time_unit` and `time_origin` become one function that gives a `ts`.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cached_property, lru_cache
from typing import Any

from mobstream.files import parse_number
from mobstream.intake.times import duration_s, epoch_ms, is_open
from mobstream.intake.validation import LENIENT
from mobstream.model.reasons import SKIPPED
from mobstream.spellings import duration_unit_s

LEFT_OUT = SKIPPED + "left out by the mapping's only option"

_UNITS_S = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_DIGITS = {"%Y": r"\d{4}", "%m": r"\d\d", "%d": r"\d\d", "%H": r"\d\d"}
_DIGITS |= {"%M": r"[0-5]\d", "%S": r"[0-5]\d"}
_EXAMPLE = datetime(2026, 10, 5, 9, 30, tzinfo=UTC)
OPTIONS: Mapping[str, Any] = {
    "fields": {},
    "constants": {},
    "values": {},
    "scale": {},
    "only": {},
    "left": ["off", "offline", "left"],
    "columns": [],
    "records": "",
    "file_pattern": "",
    "topic_pattern": "",
    "time_format": "",
    "time_unit": "",
    "time_origin": "",
}
MEASURES = ("rssi", "duration_s", "heading", "lat", "lon", "x", "y", "accuracy_m", "idle_s")
TIMES = ("ts", "end")
FIELDS = (
    "type",
    "device",
    "ap",
    "event",
    "peer",
    "account",
    "ssid",
    "timed_out",
    *TIMES,
    *MEASURES,
)
# For each type of event, the sets of fields of which a mapping must give one.
_NEEDS: dict[str, list[tuple[str, ...]]] = {
    "assoc": [("ap",)],
    "scan": [("rssi",)],
    "gps": [("lat", "lon"), ("x", "y")],
    "contact": [("peer", "duration_s"), ("peer", "end")],
}
_WILDCARDS: dict[str, dict[str, str]] = {
    "file_pattern": {"*": "[^/]*"},
    "topic_pattern": {"*": "[^/]*", "+": "[^/]*", "/#": "(?:/.*)?"},
}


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


@dataclass(frozen=True)
class FieldMapping:
    """Where each field of an event comes from in the input, and how its value is converted."""

    fields: dict[str, tuple[str, ...]]
    """The column or path of each field, or several whose texts are joined by blanks."""
    constants: dict[str, Any]
    only: dict[str, set[str]]
    """The words that a column must hold for its row to be read."""
    left: set[str]
    """The words that stand in place of an AP to say that the device has left its last."""
    conversions: list[tuple[str, Callable[[Any], Any]]]
    """What is done to a field's value, in order. Each may raise `ValueError`."""
    columns: tuple[str, ...]
    """Names for a table that has no header."""
    records: str
    file_pattern: re.Pattern[str] | None
    topic_pattern: re.Pattern[str] | None
    given: frozenset[str]
    """The fields that have a source of any kind."""

    @cached_property
    def timed(self) -> bool:
        """Whether a record says when it was, or else its arrival must."""
        return "ts" in self.given or {"end", "duration_s"} <= self.given

    @cached_property
    def input_fields(self) -> list[str]:
        """Every column or path that is read."""
        mapped = [source for sources in self.fields.values() for source in sources]
        return list(dict.fromkeys([*mapped, *self.only]))


def word(value: object) -> str:
    """A value as `values` and `only` compare it: as text, in any letter case."""
    return str(value).strip().casefold()


def joined(parts: Sequence[object]) -> str | None:
    """The text of a field that has several sources, or None if any is empty."""
    return " ".join(map(str, parts)) if None not in parts and "" not in parts else None


def converted(value: object, convert: Callable[[Any], Any]) -> Any:
    """What one of a mapping's `conversions` makes of a value. An empty one stays as it is."""
    return value if value is None or value == "" else convert(value)


def read_rules(settings: Mapping[str, Any], zone: tzinfo | None) -> FieldMapping:
    """Check a feed's options and build their mapping. `zone` is for times with no offset."""
    fields = {
        field: _names(source, f"fields.{field}")
        for field, source in _by_field(settings, "fields").items()
    }
    constants = _by_field(settings, "constants")
    columns = _columns(settings["columns"])
    file_pattern, topic_pattern = (_pattern(settings, key) for key in _WILDCARDS)
    captured = [
        field for found in (file_pattern, topic_pattern) if found for field in found.groupindex
    ]
    given = [*fields, *constants, *captured]
    if twice := [field for field in given if given.count(field) > 1]:
        raise ValueError(f"{twice[0]} is given twice among fields, constants and patterns")
    ambiguous = {name for name in LENIENT if columns.count(name) > 1}
    fields |= {name: (name,) for name in columns if name in set(FIELDS) - {*given, *ambiguous}}
    known = frozenset([*given, *fields])
    _check_complete(known, constants)
    if not fields:
        raise ValueError("fields is empty; name a column for a field, as in fields.ts")
    # The start's date is not the end's after midnight. A time of day alone gets the right one.
    if len(end := fields.get("end", ())) == 2 and end[:1] == fields.get("ts", ())[:1]:
        fields["end"] = end if settings["time_format"] else end[1:]
    if (unit_s := duration_unit_s("".join(fields.get("duration_s", ())))) != 1:
        settings = {**settings, "scale": {"duration_s": unit_s} | _by_field(settings, "scale")}
    if not isinstance(settings["records"], str):
        raise ValueError("records must be the path of a list, such as data.clients")
    only = {path: _words(words) for path, words in _flat(_table(settings["only"], "only")).items()}
    return FieldMapping(
        fields=fields,
        constants=constants,
        only=only,
        left=_words(settings["left"]) - {""} if _lists_moves(known, constants) else set(),
        conversions=_conversions(settings, known, zone),
        columns=columns,
        records=settings["records"],
        file_pattern=file_pattern,
        topic_pattern=topic_pattern,
        given=known,
    )


def _lists_moves(given: frozenset[str], constants: Mapping[str, Any]) -> bool:
    """Whether each row only says where a device is from then on."""
    associations = word(constants.get("type", "assoc")) == "assoc"
    return associations and "ap" in given and not given & {"end", "duration_s", "event"}


def _table(value: object, key: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{key} must be a table of keys and values")
    return dict(value)


def _flat(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads a key with dots as nested tables; here the dots belong to the key."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        nested = isinstance(value, Mapping)
        flat |= _flat(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def _by_field(settings: Mapping[str, Any], key: str) -> dict[str, Any]:
    table = _table(settings[key], key)
    for field in table:
        _check_field(field, key)
    return table


def _check_field(field: str, key: str) -> None:
    if field not in FIELDS:
        raise ValueError(f"{key} names {field!r}, but the fields are {', '.join(FIELDS)}")


def _names(value: object, key: str) -> tuple[str, ...]:
    names: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError(f"{key} must be a column's name; name unnamed ones with columns")
    return tuple(name.strip() for name in names)


def _listed(value: object) -> list[Any]:
    """A list, or text with commas as `--set` gives one."""
    if isinstance(value, str):
        return [item.strip(" \"'") for item in value.strip("[]").split(",")]
    return list(value) if isinstance(value, list | tuple) else [value]


def _columns(value: object) -> tuple[str, ...]:
    return _names(_listed(value), "each of columns") if value else ()


def _words(value: object) -> set[str]:
    return set(map(word, _listed(value)))


def _pattern(settings: Mapping[str, Any], key: str) -> re.Pattern[str] | None:
    """`{field}` takes text from one level of a path or a topic."""
    if not (template := str(settings[key])):
        return None
    wildcards = _WILDCARDS[key]
    pieces = re.split("(" + "|".join([r"\{[^{}]*\}", *map(re.escape, wildcards)]) + ")", template)
    fields = [piece[1:-1] for piece in pieces[1::2] if piece not in wildcards]
    if not fields or len(set(fields)) < len(fields):
        raise ValueError(f"{key} must name one or more fields, once each, as in {{device}}")
    for field in fields:
        _check_field(field, key)
    pieces[::2] = map(re.escape, pieces[::2])
    pieces[1::2] = [wildcards.get(piece) or f"(?P<{piece[1:-1]}>[^/]+?)" for piece in pieces[1::2]]
    body = "".join(pieces)
    return re.compile(rf"(?:.*/)?{body}(?:\.gz)?" if key == "file_pattern" else body)


def _check_complete(given: frozenset[str], constants: Mapping[str, Any]) -> None:
    if "type" not in given:
        raise ValueError(f"the mapping gives no type; set constants.type to {' or '.join(_NEEDS)}")
    if "device" not in given:
        raise ValueError("the mapping gives no device; set fields.device, or use a pattern")
    if "type" in constants:
        if (needs := _NEEDS.get(kind := word(constants["type"]))) is None:
            raise ValueError(f"constants.type must be one of {', '.join(_NEEDS)}")
        if not any(given.issuperset(need) for need in needs):
            wanted = ", or ".join(" and ".join(need) for need in needs)
            raise ValueError(f"a mapping of {kind} events must give {wanted}")


def _conversions(
    settings: Mapping[str, Any], given: frozenset[str], zone: tzinfo | None
) -> list[tuple[str, Callable[[Any], Any]]]:
    conversions = []
    for key, make in (("values", _translation), ("scale", _scaling)):
        for field, rule in _by_field(settings, key).items():
            if field not in given:
                raise ValueError(f"{key}.{field} is set, but the mapping gives no {field}")
            conversions.append((field, make(field, rule)))
    if read_time := time_reader(settings, zone):
        if given.isdisjoint(TIMES):
            raise ValueError("the mapping says how to read times, but gives no ts")
        readers = {"ts": read_time, "end": lambda end: None if is_open(end) else read_time(end)}
        conversions += [(field, read) for field, read in readers.items() if field in given]
    return conversions


def _translation(field: str, rule: object) -> Callable[[Any], Any]:
    table = {word(old): new for old, new in _flat(_table(rule, f"values.{field}")).items()}
    choices = {"type": tuple(_NEEDS), "event": ("join", "leave", "seen", "concurrent")}.get(field)
    if choices and any(word(new) not in choices for new in table.values()):
        raise ValueError(f"values.{field} must map the data's words to {', '.join(choices)}")
    return lambda value: table.get(word(value), value)


def _scaling(field: str, rule: object) -> Callable[[Any], Any]:
    if field not in MEASURES:
        raise ValueError(f"scale is for {', '.join(MEASURES)}; times take time_unit")
    try:
        factor = parse_number(rule)
    except ValueError:
        factor = math.nan
    if not abs(factor) > 0:
        raise ValueError(f"scale.{field} must be a number other than 0")

    def scaled(value: object) -> float | None:
        try:
            return (
                duration_s(value, factor) if field == "duration_s" else factor * parse_number(value)
            )
        except ValueError:
            if field in LENIENT:
                return None
            raise

    return scaled
