"""Surveys as records: scan events with coordinates, and CSV with a row a reading."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mobstream.events import KINDS
from mobstream.intake.feeds.records import Record, csv_batches
from mobstream.intake.survey.cells import Spot, read_number, read_spot
from mobstream.intake.survey.columns import by_field, find_fields
from mobstream.intake.survey.draft import Draft
from mobstream.tabular import Sheet

_OTHER_KINDS = KINDS.keys() - {"scan"}


class _Row(NamedTuple):
    """One reading of a long file."""

    ts: str
    spot: Spot
    radio: int
    rssi_dbm: float


def sheet_records(sheet: Sheet, rejects: Counter[str]) -> Iterator[Record]:
    fields = find_fields(*sheet.header)
    numeric = {
        sheet.columns[fields[field]] for field in fields.keys() & {"x", "y", "heading", "rssi"}
    }
    return map(by_field, itertools.chain.from_iterable(csv_batches(sheet, numeric, rejects)))


def read_records(records: Iterable[Record], draft: Draft) -> None:
    """Read records that hold a whole scan, or one reading."""
    scans: list[tuple[Spot, list[tuple[int, float]]]] = []
    visits: dict[tuple[object, str, str], list[_Row]] = defaultdict(list)
    radio_of = lru_cache(maxsize=None)(draft.radio)
    for record in records:
        try:
            if _text(record.get("type")).lower() in _OTHER_KINDS:
                raise ValueError("event is not a scan")
            spot, rssi = read_spot(record), record.get("rssi")
            if isinstance(rssi, dict):
                scans.append((spot, list(_readings(rssi, radio_of, draft.rejects))))
                continue
            if not isinstance(ap := record.get("ap"), str | int | float):
                raise ValueError("rssi is not an object of APs and strengths, and ap is missing")
        except ValueError as error:
            draft.rejects[str(error)] += 1
            continue
        device, scan, ts = (_text(record.get(field)) for field in ("device", "scan", "ts"))
        place = (_text(spot.building).casefold(), _text(spot.floor).casefold(), spot.x, spot.y)
        visit = visits[place, device, scan]
        for reading in _readings({ap: rssi}, radio_of, draft.rejects):
            visit.append(_Row(ts, spot, *reading))
    for (_, _, scan), rows in visits.items():
        for part in [rows] if scan and rows else _split_visit(rows):
            scans.append((part[0].spot, [(row.radio, row.rssi_dbm) for row in part]))
    readings = np.array(
        [(index, *reading) for index, (_, part) in enumerate(scans) for reading in part], "i8,i8,f8"
    )
    draft.add([spot for spot, _ in scans], readings["f0"], readings["f1"], readings["f2"])


def _readings(
    rssi: dict[str | float, object], radio_of: Callable[[object], int], rejects: Counter[str]
) -> Iterator[tuple[int, float]]:
    for ap, value in rssi.items():
        try:
            yield radio_of(ap), read_number(value)
        except ValueError as error:
            rejects[f"ap {error}"] += 1


def _split_visit(rows: list[_Row]) -> Iterable[list[_Row]]:
    """Form scans from the rows of one place and device that have no scan id.

    Some loggers stamp each reading with its own time and heading, and scans of one reading make a
    poor fingerprint. So those count only where rows share them. Failing times, each AP's n-th row
    goes to the n-th scan, which holds whether the file is sorted by time or by AP.
    """
    times, headings = {row.ts for row in rows}, {row.spot.heading_deg for row in rows}
    by_time = "" not in times and 3 * len(times) <= 2 * len(rows)
    by_heading = 3 * len(headings) <= 2 * len(rows)
    turns: dict[object, Iterator[int]] = defaultdict(itertools.count)
    scans = defaultdict(list)
    for row in rows:
        heading_deg = row.spot.heading_deg if by_heading else None
        when = row.ts if by_time else next(turns[heading_deg, row.radio])
        scans[heading_deg, when].append(row)
    return scans.values()


def _text(value: object) -> str:
    return "" if value is None else str(value).strip()
