"""JSON Schemas for what comes in and what goes out. Each file stands alone."""

import msgspec

from mobstream.intake.feeds.decoder import MAX_READINGS
from mobstream.intake.feeds.shapes import SHAPES
from mobstream.results.envelopes import SCHEMA_VERSION
from mobstream.results.outbox import WINDOW_TABLES
from mobstream.results.schemas import Schema, object_of, row_schema
from mobstream.results.tables import TABLES

PUBLISHED = (
    *WINDOW_TABLES,
    *("routes", "windows", "nodes_provisional", "positions", "occupancy", "flows", "alerts"),
)
"""The tables that go out on MQTT."""
_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def documents() -> dict[str, Schema]:
    """By path under docs/schemas/."""
    schemas = {"events.json": _events(), "messages.json": _messages()}
    for name in TABLES:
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
    }
    rows = {name: {"properties": {"rows": {"items": _ref(name)}}} for name in PUBLISHED}
    return {
        "title": "A message under mobstream/<site>/out/",
        **message,
        "allOf": _chosen_by("table", rows),
        "$defs": {name: row_schema(name) for name in PUBLISHED},
    }
