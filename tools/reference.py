"""The parts of the manual that are made from the code: settings, commands and JSON Schemas.

`make docs` writes them. The prose around the settings tables is written in
docs/reference/settings.md itself. The whole of docs/reference/commands.md comes from here.
"""

import argparse
import json
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import msgspec

from mobstream.cli.main import parser
from mobstream.intake.columns import SHAPES
from mobstream.intake.validation import MAX_READINGS
from mobstream.model.tables import table_names, table_specs
from mobstream.publish.outbox import SCHEMA_VERSION
from mobstream.results.text import Schema, object_of, row_schema
from mobstream.routing.packed import HEAD_SCHEMA, PACKED_ROUTES, ROW_SCHEMA
from mobstream.settings.declarations import DECLARATIONS, Declaration

PUBLISHED = [name for name, spec in table_specs().items() if spec.published] + [PACKED_ROUTES]
"""The tables that go out on MQTT."""
_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def documents() -> dict[str, Schema]:
    """By path under docs/schemas/."""
    schemas = {"events.json": _events(), "messages.json": _messages()}
    for name in table_names():
        schemas[f"rows/{name}.json"] = {"title": f"A row of {name}", **row_schema(name)}
    return {path: {"$schema": _DIALECT, **schema} for path, schema in schemas.items()}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _chosen_by(key: str, choices: dict[str, Schema]) -> list[Schema]:
    """Unlike `oneOf`, this lets a validator name the faulty field of the one that was meant."""
    return [
        {"if": object_of(**{key: {"const": value}}), "then": schema}
        for value, schema in choices.items()
    ]


def _events() -> Schema:
    _, components = msgspec.json.schema_components(SHAPES.values())
    kinds = {kind: _open(components[shape.__name__]) for kind, shape in SHAPES.items()}
    # The shapes are only the usual form. The rest is as in docs/reference/events.md.
    readings = kinds["scan"]["properties"]["rssi"]
    reading = readings["additionalProperties"]
    readings["additionalProperties"] = {"anyOf": [reading, {"type": "array", "items": reading}]}
    readings.update(minProperties=1, maxProperties=MAX_READINGS)
    kinds["gps"]["anyOf"] = [
        object_of(**{key: {"type": "number"} for key in pair}) for pair in (("lat", "lon"), "xy")
    ]
    kinds["spectrum"]["properties"]["dbm"]["minItems"] = 2
    event = object_of(type={"enum": list(kinds)})
    event["allOf"] = _chosen_by("type", {kind: _ref(kind) for kind in kinds})
    return {
        "title": "mobstream events",
        "description": "One event, or an array of them. Other keys are ignored.",
        "if": {"type": "array"},
        "then": {"items": _ref("event")},
        "else": _ref("event"),
        "$defs": {"event": event, **kinds},
    }


def _open(shape: Schema) -> Schema:
    """Allow other keys, and drop the defaults that are NaN, which JSON cannot spell."""
    for field in shape["properties"].values():
        if isinstance(field.get("default"), float):
            del field["default"]
    return {key: shape[key] for key in ("type", "properties", "required")}


def _messages() -> Schema:
    def counted(meaning: str) -> Schema:
        return {"type": "integer", "minimum": 1, "description": meaning}

    message = object_of(
        schema={"const": SCHEMA_VERSION},
        id={"type": "string", "description": "A repeat has the same one."},
        site={"type": "string"},
        table={"enum": list(PUBLISHED)},
        rows={"type": "array"},
    )
    message["properties"] |= {
        "revision": counted("Of the window that the rows belong to."),
        "part": counted("Which of `parts` this is."),
        "parts": counted("How many messages the rows are split over."),
        **HEAD_SCHEMA,
    }
    rows = {name: {"properties": {"rows": {"items": _ref(name)}}} for name in PUBLISHED}
    return {
        "title": "A message under mobstream/<site>/out/",
        **message,
        "allOf": _chosen_by("table", rows),
        "$defs": {
            name: ROW_SCHEMA if name == PACKED_ROUTES else row_schema(name) for name in PUBLISHED
        },
    }


_HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"


def with_tables(page: str) -> str:
    """The page, with the first table under the heading of each section made afresh."""
    for heading in {declared.section for declared in DECLARATIONS.values()}:
        section = rf"^## {re.escape(heading)}\n(?:(?!## ).*\n)*?{re.escape(_HEADER)}((?:\|.*\n)*)"
        if not (found := re.search(section, page, re.MULTILINE)):
            raise ValueError(f"settings.md needs a table under the heading {heading!r}")
        rows = (
            f"| `{declared.key}` | {_default(declared)} | {declared.help} |\n"
            for declared in DECLARATIONS.values()
            if declared.section == heading
        )
        page = page[: found.start(1)] + "".join(rows) + page[found.end(1) :]
    return page


def _default(declared: Declaration) -> str:
    """As it would be given to `--set`.

    >>> [_default(DECLARATIONS[name]) for name in ("grace_ms", "pseudonymise", "inventory")]
    ['`15m`', '`true`', 'none']
    """
    match declared.default:
        case None | []:
            return declared.when_unset
        case bool(flag):
            return f"`{str(flag).lower()}`"
        case [*names]:
            return f"`{','.join(map(str, names))}`"
        case value:
            return f"`{value}`"


_COMMANDS_OPENING = """\
# Commands

<!-- `make docs` writes this page, from the parser in mobstream/cli/main.py. -->

`mobstream COMMAND --help` prints the same as this page.
SIGTERM or Ctrl-C makes `mobstream run` finish the work in hand and stop.
"""
_COMMON = "every command"
"""The title of the parser's group of options that all commands share."""
_EXPLAINED_IN = {
    "../tutorial.md": "replay",
    "../guides/dashboard.md": "demo, serve",
    "../guides/deploy.md": "run",
    "http.md#signing-in": "link",
    "http.md#mobstream-status": "status",
    "../guides/feeds.md": "check, init",
    "../guides/operations.md": "rebuild, backup",
    "../guides/positioning.md#with-a-survey": "survey",
    "../methods/people.md#head-counts": "calibrate",
    "tables.md": "export",
    "../guides/reports.md": "report",
    "../guides/python.md#tables-graphs-and-neighbours": "graph, neighbours",
    "../methods/groups.md#profile-cast": "alike",
    "../methods/signals.md#a-csv-of-captures": "signals",
    "../guides/routing.md": "routes",
    "../guides/alerts.md": "alerts, acknowledge, harmless, watch, notify, silence, identify",
    "../guides/privacy.md#requests-about-one-device": "forget, pseudonym",
    "../methods/simulator.md": "simulate",
}
_PAGE_OF = {name: page for page, names in _EXPLAINED_IN.items() for name in names.split(", ")}
_PAGE_WIDTH = 120


def commands(top: argparse.ArgumentParser) -> Iterator[tuple[str, argparse.ArgumentParser]]:
    """Each command that can be run, such as `routes decide`, in the order of `--help`."""
    nested = [action for action in top._actions if isinstance(action, argparse._SubParsersAction)]
    if not nested:
        yield top.prog.removeprefix("mobstream "), top
    for action in nested:
        for command in action.choices.values():
            yield from commands(command)


def commands_page() -> str:
    """An index of the commands, the options that they share, and a section for each."""
    found = dict(commands(parser()))
    index = "".join(
        f"| [`{name}`](#{name.replace(' ', '-')}) | {_capitalised(command.description or '')} |\n"
        for name, command in found.items()
    )
    parts = [_COMMANDS_OPENING, f"| Command | Purpose |\n|---|---|\n{index}"]
    parts += ["## Options of every command\n", _options(_arguments(found["run"], common=True))]
    for name, command in found.items():
        own = _arguments(command, common=False)
        usage = " ".join(["mobstream", name, *map(_usage, own)])
        page = _PAGE_OF.get(name.split()[0])
        summary = f"{_capitalised(command.description or '')}."
        parts += [f"## `{name}`\n", summary + (f"\n[More about it]({page}).\n" if page else "\n")]
        parts.append(f"```text\n{_wrapped(usage)}\n```\n")
        if explained := [action for action in own if action.help]:
            parts.append(_options(explained))
    return "\n".join(parts)


def _arguments(command: argparse.ArgumentParser, *, common: bool) -> list[argparse.Action]:
    """Positional ones first, and without `--help`."""
    groups = [group for group in command._action_groups if (group.title == _COMMON) == common]
    return [action for group in groups for action in group._group_actions if action.dest != "help"]


def _spelling(action: argparse.Action) -> str:
    value = "|".join(action.choices or ()) or str(action.metavar or action.dest.upper())
    if not action.option_strings:
        return value + "..." * (action.nargs in ("+", "*"))
    if action.nargs == 0:
        return action.option_strings[0]
    return f"{action.option_strings[0]} {value}" + "..." * (action.nargs == "+")


def _usage(action: argparse.Action) -> str:
    # Whether argparse calls a positional with nargs="*" required depends on Python's version.
    required = action.required and action.nargs not in ("?", "*")
    return _spelling(action) if required else f"[{_spelling(action)}]"


def _wrapped(usage: str) -> str:
    """Break a long usage line, but never between an option and its value."""
    glued = re.sub(r"(--[\w-]+) ", "\\1\N{NO-BREAK SPACE}", usage)
    lines = textwrap.fill(glued, _PAGE_WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    return lines.replace("\N{NO-BREAK SPACE}", " ")


def _options(actions: list[argparse.Action]) -> str:
    """A table of them. By the parser's convention, brackets at the end of help hold the default."""
    rows = ["| Argument | Meaning | Default |", "|---|---|---|"]
    for action in actions:
        meaning, default = (action.help or "") % vars(action), ""
        if found := re.fullmatch(r"(.*?) ?\(([^()]*)\)", meaning):
            meaning, default = found.groups()
        names = [_spelling(action).replace("|", r"\|"), *action.option_strings[1:]]
        rows.append(f"| `{'`, `'.join(names)}` | {meaning} | {default} |")
    return "\n".join(rows) + "\n"


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def generated(docs: Path) -> dict[Path, str]:
    """What each generated file in the manual's folder should hold."""
    page = docs / "reference" / "settings.md"
    files = {page: with_tables(page.read_text("utf-8"))}
    files[docs / "reference" / "commands.md"] = commands_page()
    for name, schema in documents().items():
        files[docs / "schemas" / name] = json.dumps(schema, indent=2, allow_nan=False) + "\n"
    return files


if __name__ == "__main__":
    docs = Path("docs")
    if not (docs / "reference" / "settings.md").is_file():
        sys.exit("mobstream: run this from the root of the repository")
    files = generated(docs)
    for stale in set(docs.glob("schemas/**/*.json")).difference(files):
        stale.unlink()
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8")
