"""What passes between the server and its reader processes: a site, a request and a response."""

import csv
import json
import math
import re
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from mobstream.errors import UserError
from mobstream.files import as_text, open_input, parse_number, read_sheet
from mobstream.settings.declarations import Settings
from mobstream.status import Status
from mobstream.web.access import Access

PLAN_MEDIA_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".svg": "image/svg+xml",
    ".webp": "image/webp",
}
_EDGES = ("left", "bottom", "right", "top")
JSON, HTML, CSV = "application/json", "text/html; charset=utf-8", "text/csv; charset=utf-8"


class Plan(NamedTuple):
    """A floor's image, and the coordinates of its edges, in metres or in degrees."""

    building: str | None
    floor: str | None
    image: Path
    left: float
    bottom: float
    right: float
    top: float

    @property
    def key(self) -> str:
        """Names the image in an address, so that no browser takes one floor's for another's."""
        return blake2b(bytes(self.image), digest_size=8).hexdigest()


class SiteSource(NamedTuple):
    """What a reader process needs to open a site."""

    path: Path
    settings: Settings
    plans: tuple[Plan, ...]


class ReadRequest(NamedTuple):
    """An HTTP request whose access the server has already decided."""

    source: SiteSource
    path: str
    parameters: tuple[tuple[str, str], ...]
    access: Access
    body: bytes = b""
    status: Status | None = None
    sites: tuple[str, ...] = ()
    """All that the port serves."""
    signed_in: bool = False


class ReadResponse(NamedTuple):
    """An HTTP response, as a reader process hands it to the server."""

    status: int
    media_type: str
    body: bytes
    headers: tuple[tuple[str, str], ...] = ()
    cost_s: float = 0
    """The processor time that it took."""
    partial: bool = False
    """Whether asking again at once would give more."""


class HttpError(Exception):
    """A request that cannot be answered, with its status and a sentence for the user."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def response(self) -> ReadResponse:
        challenge = (("WWW-Authenticate", "Bearer"),) if self.status == 401 else ()
        return ReadResponse(self.status, JSON, json.dumps({"error": str(self)}).encode(), challenge)


def need_devices(access: Access, what: str) -> None:
    """Raise a 403 `HttpError` about `what`, unless `access` opens single devices."""
    if access < Access.DEVICES:
        raise HttpError(403, f"{what} is about single devices, and needs the device token")


def read_plans(file: str | None) -> tuple[Plan, ...]:
    """The plans in the CSV of `http.floor_plans`, if any. Raises `UserError` for a fault in it."""
    if not file:
        return ()
    with open_input(Path(file)) as stream:
        sheet = read_sheet(as_text(stream), lambda columns: {"image", *_EDGES} <= set(columns))
        if sheet is None:
            raise UserError(f"{file} needs the columns building, floor, image, {', '.join(_EDGES)}")
        try:
            rows = [dict(zip(sheet.columns, map(str.strip, r), strict=False)) for r in sheet.rows]
            return tuple(_plan(Path(file).parent, row, sheet.decimal_comma) for row in rows)
        except (ValueError, csv.Error) as error:
            raise UserError(f"floor plans {file}: {error}") from None


def _plan(folder: Path, row: dict[str, str], decimal_comma: bool) -> Plan:
    if not row.get("image"):
        raise ValueError(f"the row that starts with {next(iter(row.values()))!r} names no image")
    image = folder / row["image"]
    if image.suffix.lower() not in PLAN_MEDIA_TYPES or not image.is_file():
        raise ValueError(f"there is no PNG, JPEG, SVG or WebP file {image}")
    edges = []
    for edge in _EDGES:
        try:
            edges.append(parse_number(row.get(edge), decimal_comma))
        except ValueError as fault:
            raise ValueError(f"{edge} of {image.name}, {row[edge]!r}, {fault}") from None
    left, bottom, right, top = edges
    if not (0 < right - left < math.inf and 0 < abs(top - bottom) < math.inf):
        raise ValueError(f"{image.name} needs four edges, with left below right")
    return Plan(_level(row, "building"), _level(row, "floor"), image, left, bottom, right, top)


def _level(row: dict[str, str], column: str) -> str | None:
    """As the inventory reads it.

    >>> _level({"floor": "2.0"}, "floor"), _level({}, "building")
    ('2', None)
    """
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", row.get(column, "")) or None
