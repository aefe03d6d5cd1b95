"""Typed settings, and the places that they come from.

A later source wins: defaults, what the data directory remembers, the TOML file, `MOBSTREAM_*`
variables, `--set`.
"""

import difflib
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from mobstream.errors import UserError
from mobstream.model.ids import device_id, pseudonym
from mobstream.settings import parsers

_OF_A_SITE = re.compile(r"sites\.([^.]+)\.(.+)")
_PATH_OF_A_FEED = re.compile(r"feeds\.[^.]+\.(follow|secret_file)")
_TOKENS = ("http.token", "http.device_token")
OPTIONAL_ANALYSES = ("groups", "signals", "routing", "alerts")


def _setting(key: str, default: object, parse: Callable[[object], object]) -> Any:
    value = None if default is None else parse(default)
    secret = "password" in key or key in _TOKENS or key.startswith("delivery.")
    metadata = {"key": key, "default": default, "parse": parse}
    return field(default=value, metadata=metadata, repr=not secret)


@dataclass(frozen=True)
class Settings:
    """Every setting. `meanings.py` says what each one does; `make docs` joins the two."""

    site: str = _setting("site", "campus", parsers.site_name)
    timezone: str | None = _setting("timezone", None, parsers.zone_name)
    """Unset, windows follow UTC and a time without an offset is refused."""
    window_ms: int = _setting("window.length", "24h", parsers.window_length_ms)
    grace_ms: int = _setting("window.grace", "15m", parsers.duration_ms)
    inventory: str | None = _setting("inventory", None, parsers.path)
    timeout_ms: int = _setting("stays.timeout", "2h", parsers.span_ms)
    radius_m: float = _setting("contacts.radius_m", 100, parsers.metres)
    indoor_radius_m: float = _setting("contacts.indoor_radius_m", 10, parsers.metres)
    hold_ms: int = _setting("contacts.hold", "30m", parsers.span_ms)
    min_duration_ms: int = _setting("contacts.min_duration", "60s", parsers.duration_ms)
    max_neighbours: int = _setting("contacts.max_neighbours", 500, parsers.count)
    leave_out: tuple[str, ...] = _setting(
        "contacts.leave_out", [], parsers.some_of("fixed", "passer-by")
    )
    method: str = _setting(
        "embedding.method", "affinity", parsers.one_of("affinity", "dynamic-node2vec")
    )
    walks: int = _setting("embedding.walks", 4, parsers.up_to(100))
    walk_length: int = _setting("embedding.walk_length", 8, parsers.up_to(200, least=2))
    p: float = _setting("embedding.p", 1, parsers.between(0.01, 100))
    q: float = _setting("embedding.q", 0.5, parsers.between(0.01, 100))
    context: int = _setting("embedding.context", 5, parsers.up_to(50))
    dimensions: int = _setting("embedding.dimensions", 50, parsers.up_to(512))
    lam: float = _setting("embedding.lambda", 50, parsers.between(0, 1e6))
    tau: float = _setting("embedding.tau", 15, parsers.between(0, 1e6))
    gamma: float = _setting("embedding.gamma", 100, parsers.between(0, 1e6))
    passes: int = _setting("embedding.passes", 5, parsers.up_to(1000))
    provisional_ms: int = _setting("embedding.provisional", "1h", parsers.interval_ms)
    estimator: str = _setting("positioning.estimator", "auto", parsers.one_of("auto", "knn"))
    k: int | None = _setting("positioning.k", None, parsers.count)
    weighted: bool = _setting("positioning.weighted", True, parsers.flag)
    angles: int | None = _setting("positioning.angles", None, parsers.up_to(8))
    aps: tuple[str, ...] = _setting("positioning.aps", [], parsers.name_list)
    gather_ms: int = _setting("positioning.gather", "5s", parsers.duration_ms)
    tracking: bool = _setting("positioning.tracking", True, parsers.flag)
    analyses: tuple[str, ...] = _setting(
        "analyses", OPTIONAL_ANALYSES, parsers.some_of(*OPTIONAL_ANALYSES)
    )
    budget: float = _setting("alerts.budget", 0.01, parsers.between(0.00001, 0.5))
    webhook: str | None = _setting("delivery.webhook", None, parsers.url)
    alertmanager: str | None = _setting("delivery.alertmanager", None, parsers.url)
    delivery_token_file: str | None = _setting("delivery.token_file", None, parsers.path)
    members: tuple[str, ...] = _setting("routing.members", [], parsers.name_list)
    gateways: tuple[str, ...] = _setting("routing.gateways", [], parsers.name_list)
    route_places: tuple[str, ...] = _setting("routing.places", [], parsers.name_list)
    pseudonymise: bool = _setting("privacy.pseudonymise", True, parsers.flag)
    key_file: str | None = _setting("privacy.key_file", None, parsers.path)
    exclude_devices: tuple[str, ...] = _setting("privacy.exclude_devices", [], parsers.name_list)
    exclude_places: tuple[str, ...] = _setting("privacy.exclude_places", [], parsers.name_list)
    keep_names: tuple[str, ...] = _setting("privacy.keep_names", [], parsers.name_list)
    device_topics: bool = _setting("privacy.device_topics", True, parsers.flag)
    min_count: int = _setting("privacy.min_count", 5, parsers.count)
    events_kept_ms: int = _setting("retention.events", "14d", parsers.retention_ms)
    results_kept_ms: int = _setting("retention.results", "120d", parsers.retention_ms)
    max_new_devices: int = _setting("limits.new_devices", 200_000, parsers.count)
    addresses: tuple[str, ...] = _setting("cluster.addresses", [], parsers.addresses)
    process: int = _setting("cluster.process", 0, parsers.index)
    owner: int = _setting("cluster.owner", 0, parsers.index)
    http_host: str = _setting("http.host", "127.0.0.1", str)
    http_port: int | None = _setting("http.port", None, parsers.port)
    """Unset, it is 8750, or a free port if that is taken."""
    allowed_hosts: tuple[str, ...] = _setting("http.allowed_hosts", [], parsers.name_list)
    token: str | None = _setting("http.token", None, str)
    token_file: str | None = _setting("http.token_file", None, parsers.path)
    device_token: str | None = _setting("http.device_token", None, str)
    device_token_file: str | None = _setting("http.device_token_file", None, parsers.path)
    floor_plans: str | None = _setting("http.floor_plans", None, parsers.path)
    stuck_after_ms: int = _setting("http.stuck_after", "30s", parsers.span_ms)
    broker: str | None = _setting("mqtt.broker", None, str)
    protocol: str = _setting("mqtt.protocol", "auto", parsers.one_of("auto", "5", "3.1.1"))
    username: str | None = _setting("mqtt.username", None, str)
    password: str | None = _setting("mqtt.password", None, str)
    password_file: str | None = _setting("mqtt.password_file", None, parsers.path)
    ca_file: str | None = _setting("mqtt.ca_file", None, parsers.path)
    cert_file: str | None = _setting("mqtt.cert_file", None, parsers.path)
    cert_key_file: str | None = _setting("mqtt.key_file", None, parsers.path)
    feeds: tuple[tuple[str, Any], ...] = field(
        default=(), metadata={"key": "feeds", "parse": parsers.feed_tables}, repr=False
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

    def concealed(self, key: bytes) -> "Settings":
        """With every listed device as its pseudonym: even a list to leave out must not name it."""
        lists: dict[str, Any] = {
            name: tuple(pseudonym(device_id(device, key)) for device in getattr(self, name))
            for name in ("exclude_devices", "members", "gateways")
        }
        return replace(self, **lists)

    def for_journal(self) -> dict[str, Any]:
        """The settings that results depend on: no paths, addresses or secrets."""
        outside: tuple[str, ...] = (
            "mqtt.",
            "http.",
            "cluster.",
            "delivery.",
            "retention.",
            "privacy.",
        )
        outside += ("inventory", "feeds")
        return {
            name: value
            for name, value in vars(self).items()
            if name in ("pseudonymise", "min_count") or not KEYS[name].startswith(outside)
        }


_FIELDS = {entry.metadata["key"]: entry for entry in fields(Settings)}
KEYS: dict[str, str] = {entry.name: key for key, entry in _FIELDS.items()}
"""The user's key for each field of `Settings`."""
DEFAULTS: dict[str, Any] = {key: entry.metadata.get("default") for key, entry in _FIELDS.items()}
"""By key, as a user would write them."""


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
        if key in _TOKENS and setting != environment.get(variable(key)):
            raise UserError(
                f"others could read {key} there; give it in {key}_file or {variable(key)}"
            )
        if key.startswith("feeds."):
            table["feeds"] = (*table.get("feeds", ()), (key.removeprefix("feeds."), setting))
        else:
            table.update([_checked(key, setting)])
    sites = {name: common | own[name] | dict([_checked("site", name)]) for name in sorted(own)}
    return Given(common, sites, complete=file is not None)


def _site_names(value: object) -> tuple[str, ...]:
    try:
        return parsers.name_list(value)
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
        shown = "" if key.startswith(("privacy.", "routing.", "delivery.")) else f", not {value!r}"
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
        is_path = own_key in _FIELDS and _FIELDS[own_key].metadata["parse"] is parsers.path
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
