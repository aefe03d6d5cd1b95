"""Configured feeds: each a decoder, its options, and the ways in that lead to it."""

import difflib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from mobstream.errors import UserError
from mobstream.files import read_secret
from mobstream.intake.dates import ORDERS
from mobstream.intake.feeds.feed import Feed
from mobstream.intake.feeds.registry import decoder_named
from mobstream.intake.validation import Names, Validator
from mobstream.model.events import SECOND_MS
from mobstream.settings import parsers
from mobstream.settings.declarations import Settings

NATIVE = "events"
_WAYS_IN = ("topic", "follow", "syslog", "stdin", "secret_file", "secret_env")
_COMMON = ("decoder", "timezone", "date_order", "timeout", *_WAYS_IN)
_MIN_SECRET = 8  # Characters in a webhook's secret. Set by hand.

Value = TypeVar("Value")


@dataclass(frozen=True)
class FeedConfig:
    """A feed as the settings give it: its decoder, and the ways in that lead to it."""

    name: str
    feed: Feed
    timeout_s: float | None = None
    """As configured, which overrides what the decoder says."""
    topics: tuple[str, ...] = ()
    follow: tuple[str, ...] = ()
    syslog: tuple[str, ...] = ()
    stdin: bool = False
    secret: Callable[[], str] | None = field(default=None, repr=False)
    """Reads the webhook's secret, if it has a webhook."""
    day_first: bool | None = None

    def validator(self, names: Names, now_ms: int) -> Validator:
        """The validator of this feed's records. `now_ms` decides what is in the future."""
        timeouts = self.timeout_s, self.feed.timeout_s
        return Validator(names, self.feed.zone, now_ms, None, *timeouts, day_first=self.day_first)


def feed_named(name: str, settings: Settings) -> FeedConfig:
    """The feed configured under `name`, or else the decoder of that name with its defaults."""
    return _feed_config(name, _tables(settings).get(name, {}), settings)


def configured_feeds(settings: Settings) -> list[FeedConfig]:
    """One for each `[feeds.NAME]` table. Raises `UserError` for a wrong key or value."""
    return [_feed_config(name, table, settings) for name, table in _tables(settings).items()]


def _tables(settings: Settings) -> dict[str, dict[str, Any]]:
    tables: dict[str, Any] = {}
    for key, value in settings.feeds:
        *path, last = key.split(".", 3)
        table = tables
        for name in path:
            table = table.setdefault(name, {})
            if not isinstance(table, dict):
                raise UserError(f"feeds.{key} lies under a setting that is not a table")
        if value != {} or last not in table:
            table[last] = {} if value == {} else value
    if wrong := [name for name, table in tables.items() if not isinstance(table, dict)]:
        raise UserError(
            f"feeds.{wrong[0]} must be a table, such as feeds.{wrong[0]}.decoder=radius"
        )
    return tables


def _feed_config(name: str, table: dict[str, Any], settings: Settings) -> FeedConfig:
    def read(key: str, parse: Callable[[object], Value]) -> Value | None:
        try:
            return parse(table[key]) if key in table else None
        except ValueError as expected:
            raise UserError(f"feeds.{name}.{key} must be {expected}") from None

    decoder = decoder_named(str(table.get("decoder", name)))
    for key in sorted(table.keys() - {*_COMMON, *decoder.options}):
        near = difflib.get_close_matches(key, [*_COMMON, *decoder.options], n=1)
        hint = f"; did you mean {near[0]}?" if near else ""
        raise UserError(f"unknown setting 'feeds.{name}.{key}'{hint}")
    zone = read("timezone", parsers.zone_name) or settings.timezone
    options = {key: table.get(key, default) for key, default in decoder.options.items()}
    try:
        feed = decoder(options, ZoneInfo(zone) if zone else None)
    except ValueError as error:
        raise UserError(f"feeds.{name}: {error}") from None
    feed.needs_ssids = bool(settings.exclude_ssids)
    timeout_ms = read("timeout", parsers.duration_ms)
    topics = read("topic", _filters) or ()
    if decoder.topic and not table.keys() & set(_WAYS_IN):
        topics = (decoder.topic,)
    return FeedConfig(
        name,
        feed,
        timeout_ms and timeout_ms / SECOND_MS,
        topics,
        read("follow", _one_or_more) or (),
        read("syslog", parsers.name_list) or (),
        bool(read("stdin", parsers.flag)),
        (lambda: _secret(name, table)) if table.keys() & {"secret_file", "secret_env"} else None,
        read("date_order", _day_first),
    )


def _day_first(value: object) -> bool:
    if (day_first := ORDERS.get(str(value).lower())) is None:
        raise ValueError(" or ".join(ORDERS))
    return day_first


def _one_or_more(value: object) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list) else (str(value),)


def _filters(value: object) -> tuple[str, ...]:
    filters = parsers.name_list(value)
    for levels in (topic.split("/") for topic in filters):
        if "#" in levels[:-1] or any(len(level) > 1 and set(level) & set("+#") for level in levels):
            raise ValueError("an MQTT filter, where + and # stand for whole levels")
    return filters


def _secret(name: str, table: dict[str, Any]) -> str:
    if "secret_file" in table:
        secret = read_secret(table["secret_file"])
    else:
        secret = os.environ.get(str(table["secret_env"]), "").strip()
    if len(secret) < _MIN_SECRET:
        raise UserError(f"the secret of feeds.{name} must have at least {_MIN_SECRET} characters")
    return secret
