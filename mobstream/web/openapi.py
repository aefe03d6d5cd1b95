"""The OpenAPI description, made from the tables' schemas."""

from mobstream import __version__
from mobstream.model.tables import table_names, table_specs
from mobstream.results.tables import SCHEMAS
from mobstream.results.text import Schema, cell_schema, object_of, row_schema
from mobstream.web.parameters import DEFAULT_ROWS, MOST_ROWS, columns_of, parameters_of
from mobstream.web.requests import JSON

_STRING, _NUMBER = {"type": "string"}, {"type": "number"}
_NAMES = {"type": "array", "items": _STRING}
_PARAMETERS: dict[str, Schema] = {
    "limit": {"type": "integer", "minimum": 1, "maximum": MOST_ROWS, "default": DEFAULT_ROWS},
    "format": {"type": "string", "enum": ["json", "csv"], "default": "json"},
}
_NEXT = "The next page, or null at the end. A page may be short, or empty, and still have a next."
_FOR_DEVICES = "Needs the device token."
_FOR_ALL = "Without the device token, small counts and alerts about devices are withheld."


def description() -> Schema:
    paths = {f"/api/{name}": {"get": _of_a_table(name)} for name in table_names()}
    text = {"text/plain": {"schema": _STRING}}
    health = object_of(ok={"type": "boolean"}, failing=_NAMES)
    paths["/api/routes/decide"] = {"post": _of_a_decision()}
    paths["/healthz"] = {
        "get": {
            "operationId": "health",
            "security": [],
            "parameters": [_parameter("skip", "Checks to leave out, with commas.", _STRING)],
            "responses": {"200": _body("Well", health), "503": _body("A part is stuck", health)},
        }
    }
    paths["/metrics"] = {
        "get": {
            "operationId": "metrics",
            "responses": {"200": {"description": "For Prometheus", "content": text}},
        }
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "mobstream", "version": __version__},
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"refused": _body("Refused, with the reason", object_of(error=_STRING))},
            "schemas": {name: row_schema(name) for name in table_names()},
        },
    }


def _of_a_table(name: str) -> Schema:
    schemas = _PARAMETERS | {
        column: {"type": "array", "items": cell_schema(SCHEMAS[name].field(column).type)}
        for column in columns_of(name)
    }
    page = object_of(
        schema={"type": "integer"},
        site=_STRING,
        table=_STRING,
        next={"type": ["string", "null"], "description": _NEXT},
        rows={"type": "array", "items": {"$ref": f"#/components/schemas/{name}"}},
    )
    found = _body("A page of rows. The `Link` header also has the next page.", page)
    found["content"]["text/csv"] = {"schema": _STRING}
    return {
        "operationId": name,
        "description": _FOR_ALL if table_specs()[name].audience != "device" else _FOR_DEVICES,
        "parameters": [
            _parameter(key, meaning, schemas.get(key, _STRING))
            for key, meaning in parameters_of(name).items()
        ],
        "responses": _or_refused(found),
    }


def _of_a_decision() -> Schema:
    asked = object_of(carrier=_STRING, peers=_NAMES, destination=_STRING)
    asked["properties"]["best"] = {"type": ["number", "null"]}
    decision = object_of(copy_to=_NAMES, best=_NUMBER, basis=_STRING)
    return {
        "operationId": "decide",
        "description": f"Which peers a carrier should copy a message to. {_FOR_DEVICES}",
        "parameters": [_parameter("site", parameters_of("routes")["site"], _STRING)],
        "requestBody": _body("Names as the tables show them", asked) | {"required": True},
        "responses": _or_refused(_body("The decision", decision)),
    }


def _parameter(name: str, meaning: str, schema: Schema) -> Schema:
    return {"name": name, "in": "query", "description": meaning, "schema": schema}


def _body(meaning: str, schema: Schema) -> Schema:
    return {"description": meaning, "content": {JSON: {"schema": schema}}}


def _or_refused(found: Schema) -> Schema:
    return {"200": found, "4XX": {"$ref": "#/components/responses/refused"}}
