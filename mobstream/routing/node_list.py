"""Which device is which node of a DTN."""

import csv
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path

import pyarrow as pa

from mobstream.errors import UserError
from mobstream.files import read_sheet
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS
from mobstream.results.archive import Archive
from mobstream.results.erasure import labels_of
from mobstream.results.text import csv_header, csv_lines
from mobstream.routing.store import Routes
from mobstream.settings.declarations import Settings


def read_nodes(file: Path) -> dict[str, str]:
    """The device of each node, from a CSV with the columns `node` and `device`.

    Raises `UserError` if the file is not such a CSV, or lists a node or a device twice.
    """
    try:
        with file.open(encoding="utf-8-sig", newline="") as text:
            sheet = read_sheet(text, lambda columns: {"node", "device"} <= columns)
            if sheet is None:
                raise UserError(f"{file} needs a header with the columns node and device")
            records = [dict(zip(sheet.columns, row, strict=False)) for row in sheet.rows]
    except (UnicodeDecodeError, csv.Error):
        raise UserError(f"{file} is not a CSV file in UTF-8") from None
    rows = [(row.get("node", "").strip(), row.get("device", "").strip()) for row in records]
    if not rows or not all(map(all, rows)):
        raise UserError(f"{file} needs rows, each with a node and a device")
    if any(len(set(column)) < len(rows) for column in zip(*rows, strict=True)):
        raise UserError(f"{file} lists a node or a device twice")
    # `routes export nodes` guards a name that a spreadsheet would run with an apostrophe.
    guarded = tuple(f"'{sign}" for sign in "=+-@")
    return {node: device[device.startswith(guarded) :] for node, device in rows}


def numbers_of(nodes: Iterable[str]) -> list[int]:
    """The nodes as numbers, for ION and the ONE. Raises `UserError` unless each is a new one."""
    numbers = [int(node) if node.isdecimal() and len(node) < 19 else 0 for node in nodes]
    if not all(numbers) or len(set(numbers)) < len(numbers):
        raise UserError("for this export, each node must be a different whole number from 1 up")
    return numbers


def nodes_csv(numbers: list[int], devices: list[str]) -> bytes:
    """What `read_nodes` reads."""
    rows = pa.table({"node": numbers, "device": devices})
    return csv_header(rows.schema) + bytes(csv_lines(rows, Calendar("UTC", DAY_MS)))


def labeller(
    devices: dict[str, str], archive: Archive, settings: Settings
) -> Callable[[str, Routes], str]:
    """Finds a node in the routes. One that is not among `devices` has its device's name."""

    @lru_cache(1 << 16)
    def spellings(device: str) -> list[str]:
        try:
            return labels_of(archive, archive.data.device(device, settings))
        except UserError:  # Not a device's name; or a backup, which has no key.
            return []

    def label(node: str, routes: Routes) -> str:
        device = devices.get(node, node)
        return (
            device
            if routes.knows(device)
            else next(filter(routes.knows, spellings(device)), device)
        )

    return label
