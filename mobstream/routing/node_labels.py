"""The nodes of a DTN under the names that a data directory's tables give them."""

from collections.abc import Callable
from functools import lru_cache

import pyarrow as pa

from mobstream.errors import UserError
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS
from mobstream.results.archive import Archive
from mobstream.results.erasure import labels_of
from mobstream.results.text import csv_header, csv_lines
from mobstream.routing.rule import RouteTable
from mobstream.settings.declarations import Settings


def nodes_csv(nodes: list[str], devices: list[str]) -> bytes:
    """What `read_nodes` reads."""
    rows = pa.table({"node": nodes, "device": devices})
    return csv_header(rows.schema) + bytes(csv_lines(rows, Calendar("UTC", DAY_MS)))


def labeller(
    devices: dict[str, str], archive: Archive, settings: Settings
) -> Callable[[str, RouteTable], str]:
    """Finds a node in the routes. One that is not among `devices` has its device's name."""

    @lru_cache(1 << 16)
    def spellings(device: str) -> list[str]:
        try:
            return labels_of(archive, archive.data.device(device, settings))
        except UserError:  # Not a device's name; or a backup, which has no key.
            return []

    def label(node: str, routes: RouteTable) -> str:
        device = devices.get(node, node)
        return (
            device
            if routes.knows(device)
            else next(filter(routes.knows, spellings(device)), device)
        )

    return label
