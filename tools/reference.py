"""The parts of the manual that are made from the code: the settings tables and the JSON Schemas.

`make docs` writes them. The prose around the tables is written in docs/settings.md itself.
"""

import json
import re
import sys
from pathlib import Path

import msgspec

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
    # The shapes are only the usual form. The rest of what docs/events.md says follows.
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
            return f"`{','.join(names)}`"
        case value:
            return f"`{value}`"


def generated(docs: Path) -> dict[Path, str]:
    """What each generated file in the manual's folder should hold."""
    page = docs / "settings.md"
    files = {page: with_tables(page.read_text("utf-8"))}
    for name, schema in documents().items():
        files[docs / "schemas" / name] = json.dumps(schema, indent=2, allow_nan=False) + "\n"
    return files


if __name__ == "__main__":
    docs = Path("docs")
    if not (docs / "settings.md").is_file():
        sys.exit("mobstream: run this from the root of the repository")
    files = generated(docs)
    for stale in set(docs.glob("schemas/**/*.json")).difference(files):
        stale.unlink()
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8")
