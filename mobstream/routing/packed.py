"""`packed_routes`: a window's whole routes in few bytes, and with nothing lost.

There is a row for each name. It loads no library, so carriers can read it.
"""

import sys
from array import array
from base64 import b64decode, b64encode
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from mobstream.routing.rule import RouteTable

PACKED_ROUTES = "packed_routes"
PackedRow: TypeAlias = dict[str, Any]
HEAD_SCHEMA = {
    "version": {"type": "string", "description": "Of `packed_routes`. Its parts have the same."},
    "window": {"type": "string", "format": "date-time", "description": "Of `packed_routes`."},
    "as_of": {
        "type": "string",
        "format": "date-time",
        "description": "The time up to which `packed_routes` counted contacts.",
    },
    "forward_slack": {"type": "number", "description": "For use with `packed_routes`."},
    "adaptive_slack": {"type": ["number", "null"], "description": "For the adaptive rule."},
}
ROW_SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "destination": {"const": True, "description": "It has a place in each `utilities`."},
        "relay": {"type": "number", "description": "Its utility in `relays`."},
        "utilities": {
            "type": "string",
            "contentEncoding": "base64",
            "description": "A little-endian 32-bit float for each destination, in their order.",
        },
    },
    "required": ["name"],
}
_CELL_BYTES = 4


def packed_row(
    name: str, destination: bool, relay: float | None, utilities: bytes | None
) -> PackedRow:
    """What does not apply to a name is left out.

    >>> packed_row("a", False, 0.25, b"\\0\\0\\0?")
    {'name': 'a', 'relay': 0.25, 'utilities': 'AAAAPw=='}
    """
    row: PackedRow = {"name": name}
    if destination:
        row["destination"] = True
    if relay is not None:
        row["relay"] = relay
    if utilities is not None:
        row["utilities"] = b64encode(utilities).decode()
    return row


class Unpacked(NamedTuple):
    """A window's routes, and which they are."""

    version: str
    """It changes whenever the routes do."""
    order: tuple[float, int]
    """Their `as_of` in epoch seconds, and their revision."""
    table: RouteTable


def unpack(message: Any) -> Unpacked:
    """Read a decoded message that has all the rows. Raises `ValueError` if it is anything else."""
    try:
        slack, adaptive = float(message["forward_slack"]), message.get("adaptive_slack")
        table = _table(message["rows"], slack, None if adaptive is None else float(adaptive))
        return Unpacked(str(message["version"]), order_of(message), table)
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"not {PACKED_ROUTES}") from error


def order_of(message: Any) -> tuple[float, int]:
    """Newer routes have a greater one."""
    return datetime.fromisoformat(message["as_of"]).timestamp(), int(message["revision"])


def _table(rows: list[PackedRow], slack: float, adaptive_slack: float | None) -> RouteTable:
    devices: dict[str, int] = {}
    destinations = [row["name"] for row in rows if row.get("destination")]
    cells = array("f")
    for row in rows:
        if "utilities" in row:
            utilities = b64decode(row["utilities"], validate=True)
            if len(utilities) != _CELL_BYTES * len(destinations) or row["name"] in devices:
                raise ValueError("the rows do not make a table")
            devices[row["name"]] = len(devices)
            cells.frombytes(utilities)
    if sys.byteorder == "big":
        cells.byteswap()
    utility = memoryview(cells).cast("B")
    return RouteTable(
        devices,
        {name: column for column, name in enumerate(destinations)},
        utility.cast("f", (len(devices), len(destinations))) if cells else utility,
        {row["name"]: float(row["relay"]) for row in rows if "relay" in row},
        slack,
        adaptive_slack,
    )
