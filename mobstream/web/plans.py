"""Floor plans: a CSV that gives each floor's image, and the coordinates of its edges."""

import csv
import math
from pathlib import Path
from typing import NamedTuple

from mobstream.errors import UserError
from mobstream.files import as_text, open_input
from mobstream.tabular import parse_number, read_sheet

MEDIA_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".svg": "image/svg+xml",
    ".webp": "image/webp",
}
_EDGES = ("left", "bottom", "right", "top")


class Plan(NamedTuple):
    building: str | None
    floor: str | None
    image: Path
    left: float
    bottom: float
    right: float
    top: float


def read_plans(file: str | None) -> tuple[Plan, ...]:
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
    image = folder / row.get("image", "")
    if image.suffix.lower() not in MEDIA_TYPES or not image.is_file():
        raise ValueError(f"there is no PNG, JPEG, SVG or WebP file {image}")
    left, bottom, right, top = (parse_number(row.get(edge), decimal_comma) for edge in _EDGES)
    if not (0 < right - left < math.inf and 0 < abs(top - bottom) < math.inf):
        raise ValueError(f"{image.name} needs four edges in metres, with left below right")
    return Plan(
        row.get("building") or None, row.get("floor") or None, image, left, bottom, right, top
    )
