"""`mobstream calibrate`: compare head counts with the counts of people, and fit their scale."""

import csv
from argparse import Namespace
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from mobstream.cli.options import site_data
from mobstream.errors import UserError
from mobstream.files import as_text, open_input, parse_number, read_sheet
from mobstream.intake.times import epoch_ms
from mobstream.model.calendar import Calendar, Window
from mobstream.occupancy.calibration import fitted_scale
from mobstream.occupancy.tables import STEP_MS
from mobstream.results.archive import Archive
from mobstream.results.query import RowFilter, read_table

_COLUMNS = ("ts", "place", "people")
_MOST_COUNTS = 1000  # Set by hand.
_LEAST_SCALE, _MOST_SCALE = 0.1, 10  # What the setting allows.
_HALF_A_STEP_MS = STEP_MS // 2


class HeadCount(NamedTuple):
    ts: int
    place: str
    people: float


def main(options: Namespace) -> None:
    """Print each head count beside its estimate, and the setting that fits them."""
    data, settings = site_data(options)
    calendar = Calendar(settings.zone, settings.window_ms)
    counts = _read(options.file, settings.timezone)
    with closing(Archive(data)) as archive:
        estimates = [_estimate(archive, calendar, count) for count in counts]
    pairs = [(e, count.people) for e, count in zip(estimates, counts, strict=True) if e]
    if not pairs:
        raise UserError(
            "nobody was seen at any of these places and times, so nothing can be fitted"
        )
    scale = round(fitted_scale(pairs), 2)
    if not _LEAST_SCALE <= scale <= _MOST_SCALE:
        raise UserError(
            f"the head counts are {scale:g} times the estimates, and occupancy.people_scale must be"
            f" from {_LEAST_SCALE:g} to {_MOST_SCALE:g}; check their places and times"
        )
    print("Time              Counted  Unscaled  Scaled  Place")
    for estimate, count in zip(estimates, counts, strict=True):
        figures = f"{count.people:7,.0f}  {estimate:8,.0f}  {estimate * scale:6,.0f}"
        print(f"{calendar.local(count.ts):%Y-%m-%d %H:%M}  {figures}  {count.place}")
    print(
        f"\nSet occupancy.people_scale = {scale:g} (it is {settings.people_scale:g}). It applies"
        " from the next start, and `mobstream rebuild` applies it to the closed windows."
    )


def _read(path: Path, zone: str | None) -> list[HeadCount]:
    with open_input(path) as stream:
        if not (sheet := read_sheet(as_text(stream), set(_COLUMNS).issubset)):
            raise UserError(f"{path} has no header with the columns ts, place and people")
        try:
            rows = list(islice(sheet.rows, _MOST_COUNTS + 1))
        except csv.Error as error:
            raise UserError(f"{path}: {error}") from None
    if not 0 < len(rows) <= _MOST_COUNTS:
        raise UserError(f"{path} must have from 1 to {_MOST_COUNTS:,} head counts")
    records = [dict(zip(sheet.columns, map(str.strip, row), strict=False)) for row in rows]
    times, faults = epoch_ms(
        [cells.get("ts") for cells in records], ZoneInfo(zone) if zone else None
    )
    counts = []
    for index, (row, cells, ts) in enumerate(zip(rows, records, times, strict=True)):
        where = f"in the row of {path} that starts {row[0][:40]!r}"
        if index in faults:
            raise UserError(f"ts {faults[index]} {where}")
        try:
            people = parse_number(cells.get("people"), sheet.decimal_comma)
        except ValueError as error:
            raise UserError(f"people {error} {where}") from None
        if not people >= 0:
            raise UserError(f"people is missing or negative {where}")
        counts.append(HeadCount(int(ts), cells.get("place", ""), people))
    return counts


def _estimate(archive: Archive, calendar: Calendar, count: HeadCount) -> float:
    """The people at the nearest instant, without the scale that they were stored with."""
    around = Window(count.ts - _HALF_A_STEP_MS, count.ts + _HALF_A_STEP_MS)
    parts = read_table(archive, RowFilter("occupancy", around), calendar)
    rows = [row for part in parts for row in part.select([*_COLUMNS, "level"]).to_pylist()]
    named = [row for row in rows if row["place"].casefold() == count.place.casefold()]
    if rows and not named:
        raise UserError(f"no place is named {count.place!r}; a room is written as building/room")
    # Of an AP and a larger place with one name, the larger comes last.
    row = min(
        named[::-1], key=lambda row: abs(row["ts"].timestamp() * 1000 - count.ts), default=None
    )
    window = row and archive.store.at(calendar.window_at(int(row["ts"].timestamp() * 1000)).start)
    if not row or not window or row["people"] is None:
        raise UserError(f"no closed window has counted people at {calendar.iso(count.ts)}")
    return float(row["people"] / window.manifest.get("people_scale", 1))
