"""Which device is which node of a DTN."""

import csv
from collections.abc import Iterable
from pathlib import Path

from mobstream.errors import UserError
from mobstream.files import read_sheet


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
