"""The list of a site's access points: their other names, and where they are."""

import csv
import math
import re
from dataclasses import dataclass, replace
from itertools import compress
from operator import not_
from pathlib import Path

import msgspec

from mobstream.errors import UserError
from mobstream.files import as_text, open_input, parse_number, read_sheet
from mobstream.model.ids import ap_name, clean_name, is_placeholder, mac_address, name_id
from mobstream.spellings import AP_ADDRESSES, find_columns, spellings, squeeze, warn_of_unread

_MOST_SEATS = 1_000_000
_COLUMNS = spellings(
    ("ap", "aliases", "building", "floor", "room", "capacity", "lat", "lon", "x", "y"),
    ap=f"name hostname devicename {AP_ADDRESSES} mac macaddress",
)
_COORDINATE_LIMITS = {"lat": 90.0, "lon": 180.0, "x": 1e8, "y": 1e8}


@dataclass(frozen=True)
class AccessPoint:
    """One AP. `lat` and `lon` are in degrees; `x` and `y` are metres on the site's plan."""

    name: str
    aliases: tuple[str, ...] = ()
    building: str | None = None
    floor: str | None = None
    lat: float | None = None
    lon: float | None = None
    x: float | None = None
    y: float | None = None
    room: str | None = None
    capacity: int | None = None
    """The seats of its room."""

    @property
    def floor_name(self) -> str | None:
        """`building/floor`, the floor alone if it has no building, or None with no floor."""
        return f"{self.building}/{self.floor}" if self.building and self.floor else self.floor

    @property
    def room_name(self) -> str | None:
        """`building/room`, in the same way."""
        return f"{self.building}/{self.room}" if self.building and self.room else self.room


class Inventory:
    """Finds an AP by its name or an alias, in any letter case, with or without `:SSID`.

    >>> inventory = Inventory([AccessPoint("heron-2f-01", ("00:00:5e:00:53:a0",))])
    >>> inventory.find("HERON-2F-01:lab:iot").name, inventory.find("heron-2f-02")
    ('heron-2f-01', None)
    """

    def __init__(self, aps: list[AccessPoint], *, stored: bool = False) -> None:
        """In one that is `stored`, names that were distinct then may be one now. The first wins."""
        self.aps = sorted(aps, key=lambda ap: ap.name)
        self._by_name: dict[str, AccessPoint] = {}
        for ap in self.aps:
            for name in (ap.name, *ap.aliases):
                other = self._by_name.setdefault(ap_name(name).casefold(), ap)
                if other != ap and not stored:
                    owners = "twice" if other.name == ap.name else f"for {other.name} and {ap.name}"
                    raise ValueError(f"{name} is listed {owners}")
        seats: dict[tuple[str | None, str | None], int] = {}
        for ap in self.aps:
            if ap.capacity is None:
                continue
            if (first := seats.setdefault((ap.building, ap.room), ap.capacity)) != ap.capacity:
                raise ValueError(
                    f"the room {ap.room} has a capacity of both {first} and {ap.capacity};"
                    " give the whole room's seats on each of its APs"
                )

    def find(self, name: str) -> AccessPoint | None:
        """Look up a name that `ap_name` has cleaned."""
        name = name.casefold()
        while name and name not in self._by_name:
            name = name.rpartition(":")[0]
        return self._by_name.get(name)

    def place_names(self) -> dict[int, str]:
        """The buildings and floors, by id."""
        return {name_id(name): name for ap in self.aps for name in (ap.building, ap.floor) if name}

    def to_bytes(self) -> bytes:
        return msgspec.json.encode(self.aps)

    @classmethod
    def from_bytes(cls, body: bytes) -> "Inventory":
        """The inventory as the journal stores it: a JSON list of APs."""
        return cls(msgspec.json.decode(body, type=list[AccessPoint]), stored=True)


def read_inventory(path: Path) -> Inventory:
    """Read the CSV. Any fault refuses the file, since a wrong AP changes every later window."""
    with open_input(path) as stream:
        sheet = read_sheet(as_text(stream), _is_header)
        if sheet is None:
            raise UserError(f"inventory {path} has no header with a column named ap")
        found = find_columns(sheet.header, _COLUMNS)
        fields = {index: field for field, index in found.items()}
        columns = [fields.get(index, "") for index in range(len(sheet.header))]
        warn_of_unread(f"inventory {path}", compress(sheet.header, map(not_, columns)))
        try:
            aps = [_access_point(columns, row, sheet.decimal_comma) for row in sheet.rows]
            named = "aliases" in found and "alias" in squeeze(sheet.header[found["aliases"]])
            return Inventory(_merged(aps, only_addresses=not named))
        except (ValueError, csv.Error) as error:
            raise UserError(f"inventory {path}: {error}") from None


def _merged(aps: list[AccessPoint], *, only_addresses: bool) -> list[AccessPoint]:
    """Rows that differ only in their aliases are one AP, as when each radio has a row.

    A column of addresses may hold notes too, such as "spare", which name nothing.
    """
    aliases: dict[AccessPoint, list[str]] = {}
    for ap in aps:
        names = (name for name in ap.aliases if not only_addresses or mac_address(ap_name(name)))
        aliases.setdefault(replace(ap, aliases=()), []).extend(names)
    return [replace(ap, aliases=tuple(dict.fromkeys(names))) for ap, names in aliases.items()]


def _is_header(names: set[str]) -> bool:
    """A title such as "Access point" is no header, unless it is just the column's own name."""
    found = find_columns(list(names), _COLUMNS)
    return "ap" in names or ("ap" in found and (len(found) > 1 or names <= {"ap_name", "bssid"}))


def _access_point(columns: list[str], row: list[str], decimal_comma: bool) -> AccessPoint:
    filled = zip(columns, map(str.strip, row), strict=False)
    cells = {column: cell for column, cell in filled if not is_placeholder(cell)}
    column = "ap"
    try:
        name = clean_name(cells.get("ap"))
        if "".join(row[len(columns) :]).strip():
            column = "the row"
            raise ValueError("has more cells than the header")
        column = "aliases"
        listed = map(clean_name, _split_aliases(cells.get("aliases", "")))
        aliases = tuple(alias for alias in listed if not is_placeholder(ap_name(alias)))
        levels = []
        for column in ("building", "floor", "room"):
            # A spreadsheet may save floor 2 as 2.0, but a room may well be numbered 2.00.
            zeros = "0" if column == "room" else "0+"
            cell = re.sub(rf"^(-?\d+)[.,]{zeros}$", r"\1", cells.get(column, ""))
            cell = re.sub(r"^−(?=\d)", "-", cell)
            levels.append(clean_name(cell) if cell else None)
        coordinates: list[float | None] = []
        for column, limit in _COORDINATE_LIMITS.items():
            number = parse_number(cells.get(column), decimal_comma)
            if abs(number) > limit:
                raise ValueError("is out of range")
            coordinates.append(None if math.isnan(number) else number)
        column = "capacity"
        seats = _seats(cells.get(column, ""), decimal_comma)
    except ValueError as error:
        raise ValueError(f"{column} {error} in the row that starts {row[0][:40]!r}") from None
    lat, lon, x, y = coordinates
    if (lat is None) != (lon is None) or (x is None) != (y is None):
        raise ValueError(f"{name} has only one of a pair of coordinates")
    if lat == lon == 0:
        lat = lon = None
    building, floor, room = levels
    capacity = seats if room else None
    return AccessPoint(name, aliases, building, floor, lat, lon, x, y, room, capacity)


def _seats(cell: str, decimal_comma: bool) -> int | None:
    """Seats are whole, so a mark before three digits is for thousands, unless they are decimals.

    >>> [_seats(cell, False) for cell in ("40.0", "1,000", "1.200", "1 200", "0", "")]
    [40, 1000, 1200, 1200, None, None]
    """
    if thousands := re.fullmatch(r"([1-9]\d{0,2})([.,'\s])(\d{3})", cell):
        if thousands[3] == "000" and thousands[2] in (".," if decimal_comma else "."):
            raise ValueError("has a mark that may be for thousands or for decimals")
        cell = thousands[1] + thousands[3]
    if math.isnan(seats := parse_number(cell, decimal_comma)):
        return None
    if not (seats.is_integer() and 0 <= seats <= _MOST_SEATS):
        raise ValueError("is not a whole number of seats")
    return int(seats) or None


def _split_aliases(cell: str) -> list[str]:
    """Names may hold spaces, so a space separates only words that look like ids."""
    parts = [part for part in re.split(r"[;|,\n]", cell) if part.strip()]
    words = cell.split()
    if (
        len(parts) == 1
        and not mac_address(cell)
        and all(re.search(r"[:.-]|^[0-9a-fA-F]{12}$", word) for word in words)
    ):
        return words
    return parts
