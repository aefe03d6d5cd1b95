"""The parsers of settings' values. Each raises a `ValueError` that says what it takes."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from zoneinfo import available_timezones

from mobstream.model.ids import clean_name

_UNITS_MS = {"ms": 1, "s": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000, "d": 86_400_000}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|min|[smhd])\s*")
_DAY_MS = _UNITS_MS["d"]
_ADDRESS = re.compile(r"[^\s/]+:\d{1,5}")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def duration_ms(value: object, longest_days: int = 14) -> int:
    """Read a duration.

    >>> duration_ms("1h30m"), duration_ms("0.5s")
    (5400000, 500)
    """
    text = str(value).strip().lower()
    if text != "0" and (not text or _DURATION_PART.sub("", text)):
        raise ValueError("a duration with its unit, such as 90s, 15m, 2h or 1d")
    total = sum(float(number) * _UNITS_MS[unit] for number, unit in _DURATION_PART.findall(text))
    if total > longest_days * _DAY_MS:
        raise ValueError(f"at most {longest_days}d")
    return round(total)


def span_ms(value: object, longest_days: int = 14) -> int:
    """A duration of at least one second."""
    if (length := duration_ms(value, longest_days)) < 1000:
        raise ValueError("at least 1s")
    return length


def retention_ms(value: object) -> int:
    """A duration from one second to 100 years."""
    return span_ms(value, longest_days=36_500)


def name_list(value: object) -> tuple[str, ...]:
    """A TOML array, or the same on a command line, where brackets and quotes are optional."""
    if not isinstance(value, list | tuple):
        text = str(value).strip()
        bracketed = text.startswith("[") and text.endswith("]")
        value = [part.strip(" '\"") for part in (text[1:-1] if bracketed else text).split(",")]
    try:
        return tuple(clean_name(name) for name in value if name != "")
    except ValueError:
        raise ValueError("a list of names") from None


def addresses(value: object) -> tuple[str, ...]:
    """A list of distinct `host:port`."""
    addresses = name_list(value)
    if len(set(addresses)) < len(addresses) or not all(map(_ADDRESS.fullmatch, addresses)):
        raise ValueError("a list of distinct host:port")
    return addresses


def index(value: object) -> int:
    """A whole number from 0."""
    if not str(value).isdecimal():
        raise ValueError("a whole number from 0")
    return int(str(value))


def window_length_ms(value: object) -> int:
    """Whole seconds that divide a day, or whole days up to 14."""
    length = span_ms(value)
    if length % 1000 or (_DAY_MS % length and length % _DAY_MS):
        raise ValueError("a number of seconds that divides a day, or a whole number of days")
    return length


def _number(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        return math.nan


def metres(value: object) -> float:
    """A distance above 0 and up to 100 km."""
    if not 0 < _number(value) <= 100_000:
        raise ValueError("a number of metres above 0 and up to 100000")
    return _number(value)


def count(value: object) -> int:
    """A whole number from 1."""
    if not (1 <= _number(value) < 2**31 and _number(value).is_integer()):
        raise ValueError("a whole number from 1")
    return int(_number(value))


def up_to(most: int, least: int = 1) -> Callable[[object], int]:
    """A parser of whole numbers from `least` to `most`, both included."""

    def whole(value: object) -> int:
        if not (least <= _number(value) <= most and _number(value).is_integer()):
            raise ValueError(f"a whole number from {least} to {most}")
        return int(_number(value))

    return whole


def between(least: float, most: float) -> Callable[[object], float]:
    """A parser of numbers from `least` to `most`, both included."""

    def real(value: object) -> float:
        if not least <= _number(value) <= most:
            raise ValueError(f"a number from {least:g} to {most:g}")
        return _number(value)

    return real


def interval_ms(value: object) -> int:
    """0 means never."""
    return duration_ms(value) and window_length_ms(value)


def flag(value: object) -> bool:
    """True, yes or 1; or false, no or 0."""
    if (truth := _FLAGS.get(str(value).lower())) is None:
        raise ValueError("true or false")
    return truth


def one_of(*choices: str) -> Callable[[object], str]:
    """A parser of one of the lower-case `choices`, given in any letter case."""

    def choose(value: object) -> str:
        if str(value).lower() not in choices:
            raise ValueError(" or ".join(choices))
        return str(value).lower()

    return choose


def site_name(value: object) -> str:
    """A name that is safe in a topic and as a folder. Raises ValueError for any other."""
    if not re.fullmatch(r"\w[\w-]{0,63}", str(value)):
        raise ValueError("up to 64 letters, digits, dashes or underscores")
    return str(value)


def zone_name(value: object) -> str:
    """An IANA time zone, given in any letter case."""
    zones = {name.lower(): name for name in available_timezones()}
    if (zone := zones.get(str(value).lower())) is None:
        raise ValueError("an IANA time zone such as Europe/Berlin")
    return zone


def path(value: object) -> str | None:
    """An absolute path with `~` expanded, or None for an empty value."""
    return str(Path(str(value)).expanduser().absolute()) if value else None


def some_of(*choices: str) -> Callable[[object], tuple[str, ...]]:
    """A parser of a list of any of the `choices`."""

    def choose(value: object) -> tuple[str, ...]:
        if not set(name_list(value)) <= set(choices):
            raise ValueError(f"a list drawn from {', '.join(choices)}")
        return name_list(value)

    return choose


def feed_tables(value: object) -> tuple[()]:
    """Feeds are given key by key, so `feeds` itself can only be empty."""
    if value != []:
        raise ValueError("a table for each feed, such as [feeds.radius]")
    return ()


def url(value: object) -> str | None:
    """An HTTP or HTTPS address, or None for empty text."""
    if value and not re.fullmatch(r"https?://[^\s/?#]+[!-~]*", str(value)):
        raise ValueError("an http:// or https:// address")
    return str(value) or None


def service_urls(value: object) -> tuple[str, ...]:
    """A TOML array, or text that is cut only before a scheme, since an address may hold commas.

    >>> service_urls("['mailto://host?to=a@x.example,b@x.example', 'json://host']")
    ('mailto://host?to=a@x.example,b@x.example', 'json://host')
    """
    if not isinstance(value, list | tuple):
        text = str(value).strip()
        text = text[1:-1] if text.startswith("[") and text.endswith("]") else text
        value = [part.strip(" ,'\"") for part in re.split(r"[\s,]+(?=['\"]?\w+://)", text)]
    urls = [str(each).strip() for each in value if each != ""]
    if not all(re.fullmatch(r"\w+://.*", each) for each in urls):
        raise ValueError("a list of addresses such as slack://... or mailtos://...")
    return tuple(dict.fromkeys(urls))


def time_of_day(value: object) -> str | None:
    """HH:MM, or None for `off`."""
    if str(value).lower() in ("off", "false", ""):
        return None
    if not (found := re.fullmatch(r"([01]?\d|2[0-3]):[0-5]\d", str(value).strip())):
        raise ValueError("a time such as 08:00, or off")
    return found[0].zfill(5)


def port(value: object) -> int:
    """A number from 0 to 65535. Raises ValueError for anything else."""
    if not (str(value).isdecimal() and int(str(value)) < 2**16):
        raise ValueError("a port number")
    return int(str(value))
