"""Every setting, declared once: its key, default, parser and help, and where it is stored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Literal

from mobstream.errors import UserError
from mobstream.model.ids import device_id, pseudonym
from mobstream.settings import parsers

OPTIONAL_ANALYSES = ("groups", "signals", "routing", "alerts")

# The headings of docs/reference/settings.md.
SITE = "Site and windows"
CONTACTS = "Stays and contacts"
ANALYSES = "Analyses"
PAPER = "The paper's embedding"
ALERTS = "Alerts and routes"
PRIVACY = "Privacy"
MQTT = "MQTT"
HTTP = "HTTP"
PROCESSES = "Feeds, sites and processes"

_ALWAYS_IN_DIGEST = frozenset({
    "window_ms", "timeout_ms", "radius_m", "indoor_radius_m", "hold_ms", "min_duration_ms",
    "max_neighbours", "leave_out", "method", "walks", "walk_length", "p", "q", "context",
    "dimensions", "lam", "tau", "gamma", "passes", "estimator", "k", "weighted", "angles", "aps",
    "gather_ms", "analyses", "budget", "members", "gateways", "route_places", "pseudonymise",
    "min_count", "max_new_devices",
})  # fmt: skip
"""Stored digests hold these even at their defaults. Changing the list would change every digest."""


@dataclass(frozen=True)
class Declaration:
    """All that is known of one setting."""

    key: str
    default: object
    """As a user would write it. None leaves the setting unset."""
    parse: Callable[[object], object]
    """Raises a `ValueError` that completes "it must be ..."."""
    section: str
    help: str
    """In Markdown, for the table under `section` in docs/reference/settings.md."""
    when_unset: str = "none"
    """What the manual shows in place of an empty default."""
    affects: Literal["windows", "journal", "nothing"] = "windows"
    """With "journal" it is recorded in the journal, where the live steps and the worker read it.
    With "windows" it also enters each window's digest, since the window's results depend on it."""
    remembered: Literal["always", "without a file", "never"] = "without a file"
    """When the data directory supplies the last value, if the setting is left out. A config file
    is taken to be complete, so with one most settings go back to their defaults."""
    fixed: Literal["until rebuild", "for ever"] | None = None
    """For how long stored events forbid a change. A fixed setting is always remembered."""
    secret: bool = False
    """Its value is left out of `repr` and of error messages."""
    environment_only: bool = False
    """It is refused in a file or on a command line, where other users could read it."""
    lists_devices: bool = False
    """Its names are stored as pseudonyms."""


def setting(
    key: str, default: object, parse: Callable[[object], object], section: str, **details: Any
) -> Any:
    """A field of `Settings`. The arguments are the fields of `Declaration`."""
    declared = Declaration(key, default, parse, section, **details)
    value = None if default is None else parse(default)
    return field(default=value, metadata={"declaration": declared}, repr=not declared.secret)


_connection = partial(setting, affects="nothing", remembered="never")
"""A setting that says how this process reaches others, which is never stored."""


@dataclass(frozen=True)
class Settings:
    """The settings of one site. The fields' names and order are stored, and must not change.

    `feeds` has the keys under `feeds.` with their values, which `intake.feed_config` checks.
    """

    # fmt: off
    site: str = setting(
        "site", "campus", parsers.site_name, SITE, affects="journal", remembered="always",
        help="The second level of every topic",
    )
    timezone: str | None = setting(
        "timezone", None, parsers.zone_name, SITE, affects="journal", fixed="until rebuild",
        when_unset="UTC",
        help="An IANA name. Windows follow its clock. Until it is set, a time with no offset is"
        " rejected",
    )
    window_ms: int = setting(
        "window.length", "24h", parsers.window_length_ms, SITE, fixed="until rebuild",
        help="Divides a day, or is a whole number of days up to 14",
    )
    grace_ms: int = setting(
        "window.grace", "15m", parsers.duration_ms, SITE, affects="journal",
        help="How long after its end a window waits for stragglers, in event time",
    )
    inventory: str | None = setting(
        "inventory", None, parsers.path, SITE, affects="nothing",
        help="The [list of APs](events.md#the-inventory). `inventory=` stops using one",
    )
    timeout_ms: int = setting(
        "stays.timeout", "2h", parsers.span_ms, CONTACTS,
        help="A stay ends this long after its last event. A [feed](../guides/feeds.md) may have"
        " its own",
    )
    radius_m: float = setting(
        "contacts.radius_m", 100, parsers.metres, CONTACTS, help="Reach of a GPS contact",
    )
    indoor_radius_m: float = setting(
        "contacts.indoor_radius_m", 10, parsers.metres, CONTACTS,
        help="Reach of a contact by fingerprint, on one floor",
    )
    hold_ms: int = setting(
        "contacts.hold", "30m", parsers.span_ms, CONTACTS,
        help="How long a fix or a scan stands for the device's position",
    )
    min_duration_ms: int = setting(
        "contacts.min_duration", "60s", parsers.duration_ms, CONTACTS,
        help="Inferred edges with less contact in the window are left out",
    )
    max_neighbours: int = setting(
        "contacts.max_neighbours", 500, parsers.count, CONTACTS,
        help="A pair is kept if it is among either device's strongest that many",
    )
    leave_out: tuple[str, ...] = setting(
        "contacts.leave_out", [], parsers.some_of("fixed", "passer-by"), CONTACTS,
        help="[Roles](../methods/people.md#roles) whose stays make no contacts: `fixed`,"
        " `passer-by`",
    )
    method: str = setting(
        "embedding.method", "affinity", parsers.one_of("affinity", "dynamic-node2vec"), ANALYSES,
        fixed="until rebuild",
        help="Or the paper's method,"
        " [`dynamic-node2vec`](../methods/embedding.md#the-dynamic-node2vec-method)",
    )
    walks: int = setting(
        "embedding.walks", 4, parsers.up_to(100), PAPER, help="Walks from each device",
    )
    walk_length: int = setting(
        "embedding.walk_length", 8, parsers.up_to(200, least=2), PAPER,
        help="Devices in a walk, the first included",
    )
    p: float = setting(
        "embedding.p", 1, parsers.between(0.01, 100), PAPER,
        help="A higher value makes a step back rarer",
    )
    q: float = setting(
        "embedding.q", 0.5, parsers.between(0.01, 100), PAPER,
        help="A lower value sends walks further afield",
    )
    context: int = setting(
        "embedding.context", 5, parsers.up_to(50), PAPER,
        help="The most steps between two devices that count as visited together",
    )
    dimensions: int = setting(
        "embedding.dimensions", 50, parsers.up_to(512), PAPER, help="The numbers in a vector",
    )
    lam: float = setting(
        "embedding.lambda", 50, parsers.between(0, 1e6), PAPER,
        help="λ, the penalty on the size of the vectors",
    )
    tau: float = setting(
        "embedding.tau", 15, parsers.between(0, 1e6), PAPER,
        help="τ, the pull towards the previous window",
    )
    gamma: float = setting(
        "embedding.gamma", 100, parsers.between(0, 1e6), PAPER,
        help="γ, the pull of the two factors towards each other",
    )
    passes: int = setting(
        "embedding.passes", 5, parsers.up_to(1000), PAPER,
        help="Times that each factor is solved for",
    )
    provisional_ms: int = setting(
        "embedding.provisional", "1h", parsers.interval_ms, ANALYSES, affects="journal",
        help="How often [provisional scores](tables.md#provisional-scores) are made. `0` is"
        " never",
    )
    estimator: str = setting(
        "positioning.estimator", "auto", parsers.one_of("auto", "knn"), ANALYSES,
        help="Or `knn`; see [positioning](../methods/positioning.md)",
    )
    k: int | None = setting(
        "positioning.k", None, parsers.count, ANALYSES, when_unset="chosen",
        help="How many neighbours make a position",
    )
    weighted: bool = setting(
        "positioning.weighted", True, parsers.flag, ANALYSES,
        help="Whether nearer neighbours count for more",
    )
    angles: int | None = setting(
        "positioning.angles", None, parsers.up_to(8), ANALYSES, when_unset="`3`",
        help="How many of the eight 45° headings `knn` averages, where scans have a heading",
    )
    aps: tuple[str, ...] = setting(
        "positioning.aps", [], parsers.name_list, ANALYSES, when_unset="all",
        help="Use only these APs",
    )
    gather_ms: int = setting(
        "positioning.gather", "5s", parsers.duration_ms, ANALYSES,
        help="[Reports from several APs](../guides/positioning.md#reports-from-the-network) within"
        " this time make one scan. `0` turns it off",
    )
    tracking: bool = setting(
        "positioning.tracking", True, parsers.flag, ANALYSES, affects="journal",
        help="Smooth each device's positions, and learn its signal offset",
    )
    analyses: tuple[str, ...] = setting(
        "analyses", OPTIONAL_ANALYSES, parsers.some_of(*OPTIONAL_ANALYSES), ANALYSES,
        help="The optional ones to run: [groups](../methods/groups.md),"
        " [signals](../methods/signals.md), [routing](../guides/routing.md) and"
        " [alerts](../guides/alerts.md). `[]` leaves graph, embedding, positions and occupancy",
    )
    budget: float = setting(
        "alerts.budget", 0.01, parsers.between(0.00001, 0.5), ALERTS,
        help="The share of ordinary device-days that may raise an alert. Thresholds follow from"
        " it",
    )
    webhook: str | None = _connection(
        "delivery.webhook", None, parsers.url, ALERTS, secret=True,
        help="An address that is sent each alert as JSON",
    )
    alertmanager: str | None = _connection(
        "delivery.alertmanager", None, parsers.url, ALERTS, secret=True,
        help="Alertmanager's address, such as `http://127.0.0.1:9093`",
    )
    delivery_token_file: str | None = _connection(
        "delivery.token_file", None, parsers.path, ALERTS, secret=True,
        help="A file with a bearer token for both",
    )
    notify: tuple[str, ...] = _connection(
        "delivery.notify", [], parsers.service_urls, ALERTS, secret=True,
        help="[Apprise addresses](../guides/alerts.md#slack-teams-and-e-mail), for Slack, Teams,"
        " e-mail and others",
    )
    min_severity: str = _connection(
        "delivery.min_severity", "warning", parsers.one_of("info", "warning", "critical"), ALERTS,
        help="The least that those addresses are sent at once",
    )
    digest_at: str | None = _connection(
        "delivery.digest", "08:00", parsers.time_of_day, ALERTS,
        help="The local time at which they get a digest of the rest, or `off`",
    )
    members: tuple[str, ...] = setting(
        "routing.members", [], parsers.name_list, ALERTS, lists_devices=True, secret=True,
        help="The devices that run a"
        " [DTN router](../guides/routing.md#choose-the-nodes-and-destinations)",
    )
    gateways: tuple[str, ...] = setting(
        "routing.gateways", [], parsers.name_list, ALERTS, lists_devices=True, secret=True,
        help="The devices that only receive",
    )
    route_places: tuple[str, ...] = setting(
        "routing.places", [], parsers.name_list, ALERTS, secret=True,
        help="Destinations besides devices: buildings, APs, GPS cells, `group:N` for one"
        " [group](../methods/groups.md), or `group:*` for all",
    )
    route_topics: str = setting(
        "routing.topics", "auto", parsers.one_of("auto", "all"), ALERTS, affects="nothing",
        help="Who gets [a topic with its own routes](tables.md#routes-and-relays): with"
        " `auto`, all on a small site and otherwise members and gateways; or `all`",
    )
    route_refresh: str = setting(
        "routing.refresh", "auto", parsers.one_of("auto", "always", "never"), ALERTS,
        affects="journal",
        help="Whether [routes are refreshed](../guides/routing.md#routes-within-the-day) with each"
        " set of provisional scores: with `auto`, only if `routing.members` lists any; `always`;"
        " `never`",
    )
    pseudonymise: bool = setting(
        "privacy.pseudonymise", True, parsers.flag, PRIVACY, fixed="for ever",
        help="Device ids become keyed pseudonyms before anything is written",
    )
    key_file: str | None = setting(
        "privacy.key_file", None, parsers.path, PRIVACY, affects="nothing", remembered="always",
        when_unset="`pseudonym.key` in the data directory",
        help="Made on first start, mode 0600. Two directories with one key give the same"
        " pseudonyms",
    )
    exclude_devices: tuple[str, ...] = setting(
        "privacy.exclude_devices", [], parsers.name_list, PRIVACY, affects="nothing",
        remembered="always", lists_devices=True, secret=True,
        help="Devices that are"
        " [never recorded](../guides/privacy.md#collecting-and-publishing-less)",
    )
    exclude_places: tuple[str, ...] = setting(
        "privacy.exclude_places", [], parsers.name_list, PRIVACY, affects="nothing",
        remembered="always", secret=True, help="APs or buildings where nothing is recorded",
    )
    keep_names: tuple[str, ...] = setting(
        "privacy.keep_names", [], parsers.name_list, PRIVACY, affects="nothing", secret=True,
        help="Devices that are not pseudonymised",
    )
    device_topics: bool = setting(
        "privacy.device_topics", True, parsers.flag, PRIVACY, affects="nothing",
        remembered="always", help="Whether results about single devices are published",
    )
    min_count: int = setting(
        "privacy.min_count", 5, parsers.count, PRIVACY, remembered="always",
        help="Smaller counts of devices are withheld from aggregates",
    )
    events_kept_ms: int = setting(
        "retention.events", "14d", parsers.retention_ms, PRIVACY, affects="nothing",
        remembered="always", help="[How long](../guides/privacy.md) events are kept",
    )
    results_kept_ms: int = setting(
        "retention.results", "120d", parsers.retention_ms, PRIVACY, affects="nothing",
        remembered="always",
        help="How long per-device results are kept; at least as long as events",
    )
    max_new_devices: int = setting(
        "limits.new_devices", 200_000, parsers.count, SITE,
        help="The most [new devices in one window](../guides/operations.md#limits)",
    )
    accounts: bool = setting(
        "privacy.accounts", True, parsers.flag, PRIVACY, remembered="always",
        help="Whether [accounts](../guides/privacy.md#accounts) are used, so that a person counts"
        " once. It starts as `false` in a data directory that was made by release 0.1.0",
    )
    exclude_ssids: tuple[str, ...] = setting(
        "privacy.exclude_ssids", [], parsers.name_list, PRIVACY, affects="nothing",
        remembered="always", help="Networks whose associations are never recorded",
    )
    calendar: str | None = setting(
        "calendar", None, parsers.path, SITE, affects="nothing",
        help="A [list of terms and holidays](../methods/people.md#the-calendar), which is optional",
    )
    people_scale: float = setting(
        "occupancy.people_scale", 1, parsers.between(0.1, 10), ANALYSES,
        help="What counts of people are multiplied by."
        " [`calibrate`](../methods/people.md#head-counts) finds it from a few head counts",
    )
    ap_limit: int = setting(
        "occupancy.ap_limit", 60, parsers.count, ANALYSES,
        help="An AP with more devices than this for a quarter of an hour is overloaded",
    )
    max_per_day: int = setting(
        "alerts.max_per_day", 20, parsers.index, ALERTS, affects="journal",
        help="The most warning and critical alerts about devices in a day. The rest are `info`",
    )
    addresses: tuple[str, ...] = _connection(
        "cluster.addresses", [], parsers.addresses, PROCESSES,
        help="`host:port` of every process of a [cluster](../guides/operations.md#a-cluster). They"
        " must be private addresses",
    )
    process: int = _connection(
        "cluster.process", 0, parsers.index, PROCESSES,
        help="This process's place in that list, from 0",
    )
    owner: int = _connection(
        "cluster.owner", 0, parsers.index, PROCESSES,
        help="The process that takes in, closes and stores the site",
    )
    http_host: str = _connection(
        "http.host", "127.0.0.1", str, HTTP,
        help="The address to listen on. Any but loopback needs a token",
    )
    http_port: int | None = _connection(
        "http.port", None, parsers.port, HTTP, when_unset="`8750`",
        help="Unset, a free port is used if 8750 is taken. `0` always takes a free one",
    )
    allowed_hosts: tuple[str, ...] = _connection(
        "http.allowed_hosts", [], parsers.name_list, HTTP,
        help="Host names to answer to, besides loopback's",
    )
    token: str | None = _connection(
        "http.token", None, str, HTTP, secret=True, environment_only=True,
        help="That token itself, only as `MOBSTREAM_HTTP_TOKEN`",
    )
    token_file: str | None = _connection(
        "http.token_file", None, parsers.path, HTTP,
        help="A file with the [token](http.md#access) for aggregates",
    )
    device_token: str | None = _connection(
        "http.device_token", None, str, HTTP, secret=True, environment_only=True,
        help="That token itself, only as `MOBSTREAM_HTTP_DEVICE_TOKEN`",
    )
    device_token_file: str | None = _connection(
        "http.device_token_file", None, parsers.path, HTTP,
        help="A file with the token that also opens per-device data. Unset, the first start makes"
        " `http-device.token` in the data directory",
    )
    floor_plans: str | None = _connection(
        "http.floor_plans", None, parsers.path, HTTP,
        help="A CSV of [floor plans](../guides/dashboard.md#floor-plans)",
    )
    public_places: tuple[str, ...] = _connection(
        "http.public_places", [], parsers.name_list, HTTP,
        help="Buildings and rooms whose busyness"
        " [anyone may read](../guides/dashboard.md#the-public-widget)",
    )
    stuck_after_ms: int = _connection(
        "http.stuck_after", "30s", parsers.span_ms, HTTP,
        help="How long a part may stand still before [`/healthz`](http.md#health) fails",
    )
    broker: str | None = _connection(
        "mqtt.broker", None, str, MQTT,
        help="As `--broker`: `mqtt://host:1883`, or `mqtts://host:8883` for TLS, which is always"
        " verified",
    )
    protocol: str = _connection(
        "mqtt.protocol", "auto", parsers.one_of("auto", "5", "3.1.1"), MQTT,
        help="`5`, `3.1.1`, or `auto`, which tries 5 first",
    )
    username: str | None = _connection(
        "mqtt.username", None, str, MQTT, help="The login",
    )
    password: str | None = _connection(
        "mqtt.password", None, str, MQTT, secret=True,
        help="The password itself. Give it as `MOBSTREAM_MQTT_PASSWORD`, since other users can"
        " see a command line",
    )
    password_file: str | None = _connection(
        "mqtt.password_file", None, parsers.path, MQTT, secret=True,
        help="A file with its password",
    )
    ca_file: str | None = _connection(
        "mqtt.ca_file", None, parsers.path, MQTT, when_unset="the system's",
        help="Certificates to trust",
    )
    cert_file: str | None = _connection(
        "mqtt.cert_file", None, parsers.path, MQTT, help="A client certificate",
    )
    cert_key_file: str | None = _connection(
        "mqtt.key_file", None, parsers.path, MQTT, help="Its unencrypted key",
    )
    feeds: tuple[tuple[str, Any], ...] = _connection(
        "feeds", [], parsers.feed_tables, PROCESSES, secret=True,
        help="A table `[feeds.NAME]` for each [feed](../guides/feeds.md#settings-of-a-feed)",
    )
    # fmt: on

    def __post_init__(self) -> None:
        if self.results_kept_ms < self.events_kept_ms:
            raise UserError("retention.results must be at least as long as retention.events")

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Settings":
        """From stored values by field name. A setting that they lack has its default."""
        lists = {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
        checked: dict[str, Any] = {**values, **lists}
        return cls(**checked)

    @property
    def mixes_positions(self) -> bool:
        """Whether the APs' coordinates also place scans, where a survey is too thin."""
        return self.estimator == "auto" and not self.aps

    @property
    def refreshes_routes(self) -> bool:
        wanted = (
            bool(self.members) if self.route_refresh == "auto" else self.route_refresh == "always"
        )
        return wanted and "routing" in self.analyses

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
            for name, declared in DECLARATIONS.items()
            if declared.lists_devices
        }
        return replace(self, **lists)

    def for_journal(self) -> dict[str, Any]:
        """The settings that results depend on, by field name: no paths, addresses or secrets."""
        return {
            name: value
            for name, value in vars(self).items()
            if DECLARATIONS[name].affects != "nothing"
        }

    def for_digest(self) -> dict[str, Any]:
        """The settings that a window's results depend on, by field name.

        A setting at its default is left out, so that adding one changes no stored digest.
        """
        return {
            name: value
            for name, value in vars(self).items()
            if DECLARATIONS[name].affects == "windows"
            and (name in _ALWAYS_IN_DIGEST or value != getattr(Settings, name))
        }


DECLARATIONS: dict[str, Declaration] = {
    entry.name: entry.metadata["declaration"] for entry in fields(Settings)
}
"""By the name of the field of `Settings`, as are the four below."""
KEYS = {name: declared.key for name, declared in DECLARATIONS.items()}
FIXED_BY_EVENTS = [name for name, declared in DECLARATIONS.items() if declared.fixed]
REMEMBERED = {name for name, declared in DECLARATIONS.items() if declared.remembered != "never"}
ALWAYS_REMEMBERED = {
    name
    for name, declared in DECLARATIONS.items()
    if declared.fixed or declared.remembered == "always"
}
