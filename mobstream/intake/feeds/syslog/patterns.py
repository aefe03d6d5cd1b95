"""The regular expressions that read log lines, from patterns.toml or from a feed's settings."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

EVENTS = ("join", "leave", "seen")
GROUPS = ("device", "ap", "radio", "bssid", "rssi", "time", "account", "ssid", "timed_out")

_HEX = "[0-9A-Fa-f]"
_MAC = "(?:{})".format(
    "|".join(
        [
            "[:-]".join([_HEX + "{1,2}+"] * 6),
            "[.-]".join([_HEX * 4] * 3),
            "[:-]?".join([_HEX * 6] * 2),
        ]
    )
)
MAX_LINE = 8192


@dataclass(frozen=True, slots=True)
class Pattern:
    """The regular expressions that read one kind of log line as a join, leave or `seen`."""

    event: str
    first: re.Pattern[str]
    """Decides whether a line is this event."""
    others: tuple[re.Pattern[str], ...]
    """Each adds its groups if it is found, wherever in the line that is."""
    names_ap: bool
    """If not, the AP is whoever sent the line."""
    utc: bool


@cache
def built_in() -> dict[str, list[Pattern]]:
    """The patterns of each system, in the order in which to try them."""
    text = resources.files(__package__).joinpath("patterns.toml").read_text("utf-8")
    return {system: compile_patterns(table) for system, table in tomllib.loads(text).items()}


def compile_patterns(table: Mapping[str, Any]) -> list[Pattern]:
    """The patterns under the keys `join`, `leave` and `seen`. A bad one is a `ValueError`."""
    return [
        _compile(event, _listed(entry), bool(table.get("utc")))
        for event in EVENTS
        for entry in _listed(table.get(event) or [])
    ]


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _compile(event: str, texts: list[Any], utc: bool) -> Pattern:
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ValueError(f"{event} must be a list of regular expressions")
    try:
        parts = [re.compile(text.replace("{mac}", _MAC), re.ASCII) for text in texts]
    except (re.error, OverflowError) as error:
        raise ValueError(f"{event} has a bad regular expression: {error}") from None
    groups = {group for part in parts for group in part.groupindex}
    if "device" not in groups:
        raise ValueError(f"{event} has a pattern with no group (?P<device>...)")
    if unknown := sorted(groups.difference(GROUPS)):
        raise ValueError(f"{event} has a group {unknown[0]}; the groups are {', '.join(GROUPS)}")
    return Pattern(event, parts[0], tuple(parts[1:]), "ap" in groups, utc)
