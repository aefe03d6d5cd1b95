"""Typed settings, and the places that they come from.

A later source wins: defaults, what the data directory remembers, the TOML file, `MOBSTREAM_*`
variables, `--set`.
"""

import difflib
import math
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from zoneinfo import available_timezones

from mobstream.errors import UserError
from mobstream.names import clean_name

_UNITS_MS = {"ms": 1, "s": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000, "d": 86_400_000}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|min|[smhd])\s*")
_DAY_MS = _UNITS_MS["d"]
_ADDRESS = re.compile(r"[^\s/]+:\d{1,5}")
_OF_A_SITE = re.compile(r"sites\.([^.]+)\.(.+)")
_PATH_OF_A_FEED = re.compile(r"feeds\.[^.]+\.(follow|secret_file)")
OPTIONAL_ANALYSES = ("groups", "signals", "routing", "alerts")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def duration_ms(value: object, longest_days: int = 14) -> int:
    """Read a duration.

    >>> duration_ms("1h30m"), duration_ms("0.5s")
    (5400000, 500)
    """
    text = str(value).strip().lower()
    if text != "0" and (not text or _DURATION_PART.sub("", text)):
        raise ValueError("a duration with its unit, such as 90s, 15m, 2h or 1d")
    total = sum(float(count) * _UNITS_MS[unit] for count, unit in _DURATION_PART.findall(text))
    if total > longest_days * _DAY_MS:
        raise ValueError(f"at most {longest_days}d")
    return round(total)


def _span_ms(value: object, longest_days: int = 14) -> int:
    if (length := duration_ms(value, longest_days)) < 1000:
        raise ValueError("at least 1s")
    return length


def _retention_ms(value: object) -> int:
    return _span_ms(value, longest_days=36_500)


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


def _addresses(value: object) -> tuple[str, ...]:
    addresses = name_list(value)
    if len(set(addresses)) < len(addresses) or not all(map(_ADDRESS.fullmatch, addresses)):
        raise ValueError("a list of distinct host:port")
    return addresses


def _index(value: object) -> int:
    if not str(value).isdecimal():
        raise ValueError("a whole number from 0")
    return int(str(value))


def _window_length_ms(value: object) -> int:
    length = _span_ms(value)
    if length % 1000 or (_DAY_MS % length and length % _DAY_MS):
        raise ValueError("a number of seconds that divides a day, or a whole number of days")
    return length


def _number(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        return math.nan


def _metres(value: object) -> float:
    if not 0 < _number(value) <= 100_000:
        raise ValueError("a number of metres above 0 and up to 100000")
    return _number(value)


def _count(value: object) -> int:
    if not (1 <= _number(value) < 2**31 and _number(value).is_integer()):
        raise ValueError("a whole number from 1")
    return int(_number(value))


def _up_to(most: int, least: int = 1) -> Callable[[object], int]:
    def whole(value: object) -> int:
        if not (least <= _number(value) <= most and _number(value).is_integer()):
            raise ValueError(f"a whole number from {least} to {most}")
        return int(_number(value))

    return whole


def _between(least: float, most: float) -> Callable[[object], float]:
    def real(value: object) -> float:
        if not least <= _number(value) <= most:
            raise ValueError(f"a number from {least:g} to {most:g}")
        return _number(value)

    return real


def _interval_ms(value: object) -> int:
    """0 means never."""
    return duration_ms(value) and _window_length_ms(value)


def flag(value: object) -> bool:
    if (truth := _FLAGS.get(str(value).lower())) is None:
        raise ValueError("true or false")
    return truth


def _one_of(*choices: str) -> Callable[[object], str]:
    def choose(value: object) -> str:
        if str(value).lower() not in choices:
            raise ValueError(" or ".join(choices))
        return str(value).lower()

    return choose


def _site(value: object) -> str:
    if not re.fullmatch(r"\w[\w-]{0,63}", str(value)):
        raise ValueError("up to 64 letters, digits, dashes or underscores")
    return str(value)


def zone_name(value: object) -> str:
    zones = {name.lower(): name for name in available_timezones()}
    if (zone := zones.get(str(value).lower())) is None:
        raise ValueError("an IANA time zone such as Europe/Berlin")
    return zone


def _path(value: object) -> str | None:
    return str(Path(str(value)).expanduser().absolute()) if value else None


def _some_of(*choices: str) -> Callable[[object], tuple[str, ...]]:
    def choose(value: object) -> tuple[str, ...]:
        if not set(name_list(value)) <= set(choices):
            raise ValueError(f"a list drawn from {', '.join(choices)}")
        return name_list(value)

    return choose


def _feed_tables(_value: object) -> None:
    raise ValueError("a table for each feed, such as [feeds.radius]")


def _port(value: object) -> int:
    if not (str(value).isdecimal() and int(str(value)) < 2**16):
        raise ValueError("a port number")
    return int(str(value))


def _setting(key: str, default: object, parse: Callable[[object], object]) -> Any:
    value = None if default is None else parse(default)
    return field(default=value, metadata={"key": key, "parse": parse}, repr="password" not in key)


@dataclass(frozen=True)
class Settings:
    """Every setting. docs/settings.md says what each one does."""

    site: str = _setting("site", "campus", _site)
    timezone: str | None = _setting("timezone", None, zone_name)
    """Unset, windows follow UTC and a time without an offset is refused."""
    window_ms: int = _setting("window.length", "24h", _window_length_ms)
    grace_ms: int = _setting("window.grace", "15m", duration_ms)
    inventory: str | None = _setting("inventory", None, _path)
    timeout_ms: int = _setting("stays.timeout", "2h", _span_ms)
    radius_m: float = _setting("contacts.radius_m", 100, _metres)
    indoor_radius_m: float = _setting("contacts.indoor_radius_m", 10, _metres)
    hold_ms: int = _setting("contacts.hold", "30m", _span_ms)
    min_duration_ms: int = _setting("contacts.min_duration", "60s", duration_ms)
    max_neighbours: int = _setting("contacts.max_neighbours", 500, _count)
    leave_out: tuple[str, ...] = _setting("contacts.leave_out", [], _some_of("fixed", "passer-by"))
    method: str = _setting("embedding.method", "affinity", _one_of("affinity", "dynamic-node2vec"))
    walks: int = _setting("embedding.walks", 4, _up_to(100))
    walk_length: int = _setting("embedding.walk_length", 8, _up_to(200, least=2))
    p: float = _setting("embedding.p", 1, _between(0.01, 100))
    q: float = _setting("embedding.q", 0.5, _between(0.01, 100))
    context: int = _setting("embedding.context", 5, _up_to(50))
    dimensions: int = _setting("embedding.dimensions", 50, _up_to(512))
    lam: float = _setting("embedding.lambda", 50, _between(0, 1e6))
    tau: float = _setting("embedding.tau", 15, _between(0, 1e6))
    gamma: float = _setting("embedding.gamma", 100, _between(0, 1e6))
    passes: int = _setting("embedding.passes", 5, _up_to(1000))
    provisional_ms: int = _setting("embedding.provisional", "1h", _interval_ms)
    estimator: str = _setting("positioning.estimator", "auto", _one_of("auto", "knn"))
    k: int | None = _setting("positioning.k", None, _count)
    weighted: bool = _setting("positioning.weighted", True, flag)
    angles: int | None = _setting("positioning.angles", None, _up_to(8))
    aps: tuple[str, ...] = _setting("positioning.aps", [], name_list)
    gather_ms: int = _setting("positioning.gather", "5s", duration_ms)
    tracking: bool = _setting("positioning.tracking", True, flag)
    analyses: tuple[str, ...] = _setting(
        "analyses", OPTIONAL_ANALYSES, _some_of(*OPTIONAL_ANALYSES)
    )
    pseudonymise: bool = _setting("privacy.pseudonymise", True, flag)
    key_file: str | None = _setting("privacy.key_file", None, _path)
    exclude_devices: tuple[str, ...] = _setting("privacy.exclude_devices", [], name_list)
    exclude_places: tuple[str, ...] = _setting("privacy.exclude_places", [], name_list)
    keep_names: tuple[str, ...] = _setting("privacy.keep_names", [], name_list)
    device_topics: bool = _setting("privacy.device_topics", True, flag)
    min_count: int = _setting("privacy.min_count", 5, _count)
    events_kept_ms: int = _setting("retention.events", "14d", _retention_ms)
    results_kept_ms: int = _setting("retention.results", "120d", _retention_ms)
    max_new_devices: int = _setting("limits.new_devices", 200_000, _count)
    addresses: tuple[str, ...] = _setting("cluster.addresses", [], _addresses)
    process: int = _setting("cluster.process", 0, _index)
    owner: int = _setting("cluster.owner", 0, _index)
    http_host: str = _setting("http.host", "127.0.0.1", str)
    http_port: int = _setting("http.port", 8750, _port)
    broker: str | None = _setting("mqtt.broker", None, str)
    protocol: str = _setting("mqtt.protocol", "auto", _one_of("auto", "5", "3.1.1"))
    username: str | None = _setting("mqtt.username", None, str)
    password: str | None = _setting("mqtt.password", None, str)
    password_file: str | None = _setting("mqtt.password_file", None, _path)
    ca_file: str | None = _setting("mqtt.ca_file", None, _path)
    cert_file: str | None = _setting("mqtt.cert_file", None, _path)
    cert_key_file: str | None = _setting("mqtt.key_file", None, _path)
    feeds: tuple[tuple[str, Any], ...] = field(
        default=(), metadata={"key": "feeds", "parse": _feed_tables}, repr=False
    )
    """Keys under `feeds.`, with their values. Each feed's decoder checks its own."""

    def __post_init__(self) -> None:
        if self.results_kept_ms < self.events_kept_ms:
            raise UserError("retention.results must be at least as long as retention.events")

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Settings":
        lists = {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
        checked: dict[str, Any] = {**values, **lists}
        return cls(**checked)

    @property
    def zone(self) -> str:
        return self.timezone or "UTC"

    @property
    def reach_ms(self) -> dict[str, int]:
        """For how long after it each kind of event can stand for a device's presence."""
        held = dict.fromkeys(("scan", "gps"), self.hold_ms)
        return {"assoc": self.timeout_ms, **held, "contact": 0, "spectrum": 0}

    def for_journal(self) -> dict[str, Any]:
        """The settings that results depend on: no paths, addresses, secrets or device names."""
        outside = ("mqtt.", "http.", "cluster.", "retention.", "privacy.", "inventory", "feeds")
        return {
            name: value
            for name, value in vars(self).items()
            if name in ("pseudonymise", "min_count") or not KEYS[name].startswith(outside)
        }


_FIELDS = {entry.metadata["key"]: entry for entry in fields(Settings)}
KEYS: dict[str, str] = {entry.name: key for key, entry in _FIELDS.items()}
"""The user's key for each field of `Settings`."""


def variable(key: str) -> str:
    """The environment variable of a setting.

    >>> variable("window.length")
    'MOBSTREAM_WINDOW_LENGTH'
    """
    return "MOBSTREAM_" + key.upper().replace(".", "_")


@dataclass(frozen=True)
class Given:
    """What the user has set, checked, by field name."""

    common: dict[str, Any]
    sites: dict[str, dict[str, Any]]
    """With several sites, all that applies to each."""
    complete: bool
    """With a config file, a setting that is left out has its default, not its last value."""


def given_settings(
    file: Path | None, assignments: Sequence[str], environment: Mapping[str, str]
) -> Given:
    values = dict(_from_file(file)) if file else {}
    for key in (*_FIELDS, "sites"):
        if environment.get(variable(key)):
            values[key] = environment[variable(key)]
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UserError("--set takes key=value")
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        values[key] = value[1:-1] if quoted and "," not in value else value
    common: dict[str, Any] = {}
    own: dict[str, dict[str, Any]] = {name: {} for name in _site_names(values.pop("sites", []))}
    for key, setting in values.items():
        match = _OF_A_SITE.fullmatch(key)
        table, key = (own.setdefault(match[1], {}), match[2]) if match else (common, key)
        if key.startswith("feeds."):
            table["feeds"] = (*table.get("feeds", ()), (key.removeprefix("feeds."), setting))
        else:
            table.update([_checked(key, setting)])
    sites = {name: common | own[name] | dict([_checked("site", name)]) for name in sorted(own)}
    return Given(common, sites, complete=file is not None)


def _site_names(value: object) -> tuple[str, ...]:
    try:
        return name_list(value)
    except ValueError:
        raise UserError("sites must be a list of names, or a table for each") from None


def _checked(key: str, value: object) -> tuple[str, object]:
    if key not in _FIELDS:
        near = difflib.get_close_matches(key, _FIELDS, n=1) or [
            known for known in _FIELDS if known.endswith(f".{key}")
        ]
        raise UserError(f"unknown setting {key!r}" + (f"; did you mean {near[0]}?" if near else ""))
    try:
        return _FIELDS[key].name, _FIELDS[key].metadata["parse"](value)
    except ValueError as expected:
        shown = "" if key.startswith("privacy.") else f", not {value!r}"
        raise UserError(f"{key} must be {expected}{shown}") from None


def _from_file(file: Path) -> Iterator[tuple[str, object]]:
    try:
        document = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise UserError(f"{file} is not valid TOML: {error}") from None
    if isinstance(document.get("sites"), dict):
        yield "sites", list(document["sites"])
    for key, value in _flatten(document):
        own_key = _OF_A_SITE.sub(r"\2", key)
        is_path = own_key in _FIELDS and _FIELDS[own_key].metadata["parse"] is _path
        if value and (is_path or _PATH_OF_A_FEED.fullmatch(own_key)):
            paths = value if isinstance(value, list) else [value]
            beside = [str(file.absolute().parent / Path(str(path)).expanduser()) for path in paths]
            yield key, beside if isinstance(value, list) else beside[0]
        elif value != {} or own_key.startswith("feeds."):
            yield key, value


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
