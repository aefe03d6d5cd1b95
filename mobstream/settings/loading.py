"""Reading the settings that a user gives.

A later source wins: defaults, what the data directory remembers, the TOML file, `MOBSTREAM_*`
variables, `--set`.
"""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mobstream.errors import UserError
from mobstream.settings import parsers
from mobstream.settings.declarations import DECLARATIONS, KEYS

_OF_A_SITE = re.compile(r"sites\.([^.]+)\.(.+)")
_PATH_OF_A_FEED = re.compile(r"feeds\.[^.]+\.(follow|secret_file)")
_BY_KEY = {declared.key: declared for declared in DECLARATIONS.values()}
_FIELD_NAMES = {key: name for name, key in KEYS.items()}
_ENVIRONMENT_ONLY = {key for key, declared in _BY_KEY.items() if declared.environment_only}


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
    """Read the TOML `file`, the variables and the `key=value` assignments of `--set`.

    Raises `UserError` for a file that cannot be read, an unknown key or a wrong value.
    """
    values = dict(_from_file(file)) if file else {}
    for key in (*_BY_KEY, "sites"):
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
        if key in _ENVIRONMENT_ONLY and setting != environment.get(variable(key)):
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
    if key not in _BY_KEY:
        near = difflib.get_close_matches(key, _BY_KEY, n=1) or [
            known for known in _BY_KEY if known.endswith(f".{key}")
        ]
        raise UserError(f"unknown setting {key!r}" + (f"; did you mean {near[0]}?" if near else ""))
    try:
        return _FIELD_NAMES[key], _BY_KEY[key].parse(value)
    except ValueError as expected:
        shown = "" if _BY_KEY[key].secret else f", not {value!r}"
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
        is_path = own_key in _BY_KEY and _BY_KEY[own_key].parse is parsers.path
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
