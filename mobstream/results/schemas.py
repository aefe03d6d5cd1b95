"""The JSON Schema of each table's rows, as MQTT, the API and `export` all write them."""

from typing import Any, TypeAlias

import pyarrow as pa

from mobstream.results.tables import SCHEMAS, TIME

Schema: TypeAlias = dict[str, Any]


def row_schema(name: str) -> Schema:
    """Every column is there and may be null. Others are allowed, so that columns can be added."""
    cells = {field.name: cell_schema(field.type) for field in SCHEMAS[name]}
    return object_of(
        **{key: cell | {"type": [cell["type"], "null"]} for key, cell in cells.items()}
    )


def cell_schema(kind: pa.DataType) -> Schema:
    if kind == TIME:
        return {"type": "string", "format": "date-time"}
    if pa.types.is_list(kind):
        return {"type": "array", "items": cell_schema(kind.value_type)}
    if pa.types.is_floating(kind):
        return {"type": "number"}
    return {"type": {pa.bool_(): "boolean", pa.int64(): "integer"}.get(kind, "string")}


def object_of(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}
