"""Reading surveys: scan events with coordinates, wide and long CSV, and Mannheim traces.

Long CSV has a row a reading. Wide CSV has a row a scan and a column an AP. A trace of the
University of Mannheim (CRAWDAD mannheim/compass) has a line a scan, where mode 3 is an access point
and mode 1 an ad-hoc peer:

    t=<ms>;id=<scanner>;pos=<x>,<y>,<z>;degree=<heading>;<MAC>=<dBm>,<Hz>,<mode>;...
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mobstream.errors import UserError
from mobstream.files import Sheet, as_text, open_input, read_sheet
from mobstream.intake.records import Record, csv_batches, csv_rows, is_json, json_batches
from mobstream.model.events import KINDS, WEAKEST_DBM, Array, is_reading
from mobstream.positioning import Survey
from mobstream.positioning.survey_cells import (
    Spot,
    SurveyDraft,
    assemble,
    by_field,
    find_fields,
    is_wrong,
    may_name_an_ap,
    read_number,
    read_spot,
    warn_of_others,
)
from mobstream.spellings import squeeze

OTHER_COLUMN = "column holds no signal strengths"
NOT_AN_AP = "reading is from an ad-hoc peer, not an AP"
MALFORMED = "reading is not <MAC>=<dBm>,<Hz>,<mode>"

_OTHER_KINDS = KINDS.keys() - {"scan"}
_AP_MODE = 3
_SCAN_LINE = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*t *=[^\n"]*; *pos *=', re.M | re.I)
_TRACE_FIELDS = frozenset({"t", "id", "pos", "degree"})
_MOST_DEGREES_APART, _LEAST_SPAN_M = 0.1, 0.02  # Set by hand, far from any true survey's.
_HEAD_BYTES = 1 << 16  # Looked at to tell a file's format.


class _Row(NamedTuple):
    """One reading of a long file."""

    ts: str
    spot: Spot
    radio: int
    rssi_dbm: float


def _json_records(records: list[Record]) -> Iterator[Record]:
    for names in dict.fromkeys(map(tuple, records)):
        warn_of_others(names)
    return map(by_field, records)


def _sheet_records(sheet: Sheet, rejects: Counter[str]) -> Iterator[Record]:
    fields = find_fields(*sheet.header)
    numeric = {
        sheet.columns[fields[field]] for field in fields.keys() & {"x", "y", "heading", "rssi"}
    }
    return map(by_field, itertools.chain.from_iterable(csv_batches(sheet, numeric, rejects)))


def _read_records(records: Iterable[Record], draft: SurveyDraft) -> None:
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


def _read_wide(sheet: Sheet, draft: SurveyDraft) -> None:
    """Read a row a scan and a column an AP."""
    named_before = set(draft.names)
    radios = _ap_columns(sheet, draft)
    warn_of_others(sheet.header, radios)
    is_ap = [index in radios for index in range(len(sheet.header))]
    fields = find_fields(*sheet.header)
    place_columns = {sheet.header[index]: index for index in fields.values()}
    strength = lru_cache(maxsize=1 << 16)(partial(read_number, decimal_comma=sheet.decimal_comma))
    spots: list[Spot] = []
    parts = []
    for rows in csv_rows(sheet, draft.rejects):
        first = len(spots)
        cells: list[str] = []
        for row in rows:
            row += [""] * (len(is_ap) - len(row))
            try:
                record = by_field({name: row[index] for name, index in place_columns.items()})
                spots.append(read_spot(record, sheet.decimal_comma))
                cells += itertools.compress(row, is_ap)
            except ValueError as error:
                draft.rejects[str(error)] += 1
        grid = np.fromiter(map(strength, cells), float).reshape(len(spots) - first, len(radios))
        scan, column = np.nonzero(is_reading(grid) | is_wrong(grid))
        parts.append((first + scan, column, grid[scan, column]))
    if parts:
        scan, column, rssi_dbm = (np.concatenate(part) for part in zip(*parts, strict=True))
        # No AP is as strong as -10 dBm wherever it is heard, but a height or a tilt may look so.
        kept = np.isin(column, column[is_reading(rssi_dbm) & (rssi_dbm < -10)])
        draft.rejects[OTHER_COLUMN] += len(np.unique(column[~kept]))
        radio = np.array(list(radios.values()), np.int64)[column]
        for other in set(radio[~kept].tolist()) - set(radio[kept].tolist()) - named_before:
            del draft.names[other]
        draft.add(spots, scan[kept], radio[kept], rssi_dbm[kept])


def _ap_columns(sheet: Sheet, draft: SurveyDraft) -> dict[int, int]:
    """The radio of each column whose name does not mean something else."""
    radios = {}
    for index, name in enumerate(sheet.header):
        if may_name_an_ap(name):
            try:
                # Flattening scan events into a table puts this before each AP's name.
                radios[index] = draft.radio(re.sub(r"(?i)^rssi\.", "", name))
            except ValueError as error:
                draft.rejects[f"column name {error}"] += 1
    return radios


def _is_trace(head: bytes) -> bool:
    """Whether the first bytes of a file hold a line of a trace."""
    return bool(_SCAN_LINE.search(head.replace(b"\r", b"\n")))


def _read_trace(lines: Iterable[str], draft: SurveyDraft) -> None:
    """Add the readings of access points. Times, scanners and heights are not kept."""
    spot_of, reading_of = cache(_spot), cache(partial(_reading, draft))
    spots: list[Spot] = []
    counts: list[int] = []
    readings: list[tuple[int, float]] = []
    for line in lines:
        if not (line := line.strip()) or line.startswith("#"):
            continue
        fields, heard = {}, []
        for cell in line.split(";"):
            name, _, value = cell.partition("=")
            if (name := name.strip().lower()) in _TRACE_FIELDS:
                fields[name] = value
            elif name or value:
                if isinstance(reading := reading_of(name, value), str):
                    draft.rejects[reading] += 1
                else:
                    heard.append(reading)
        try:
            spots.append(spot_of(fields.get("pos", ""), fields.get("degree")))
        except ValueError as error:
            draft.rejects[str(error)] += 1
            continue
        counts.append(len(heard))
        readings += heard
    listed = np.array(readings, "i8,f8")
    scan, radio, rssi_dbm = np.repeat(np.arange(len(spots)), counts), listed["f0"], listed["f1"]
    usable = is_reading(rssi_dbm)
    rssi_dbm[usable] = _average_repeats(spots, scan[usable], radio[usable], rssi_dbm[usable])
    draft.add(spots, scan, radio, rssi_dbm)


def _spot(pos: str, degree: str | None) -> Spot:
    x, y, *rest = [*pos.split(","), None]
    if len(rest) > 2:
        raise ValueError("pos has more than x, y and z")
    return read_spot({"x": x, "y": y, "heading": degree, "geographic": False})


def _reading(draft: SurveyDraft, name: str, value: str) -> tuple[int, float] | str:
    """A radio and its strength, or why the cell is set aside."""
    parts = value.rstrip(", ").split(",")
    if len(parts) != 3 or not np.isfinite(mode := read_number(parts[2])):
        return MALFORMED
    if mode != _AP_MODE:
        return NOT_AN_AP
    try:
        return draft.radio(name), read_number(parts[0])
    except ValueError as error:
        return f"ap {error}"


def _stance(spot: Spot) -> tuple[float, float, int | None]:
    """A spot with its heading rounded to the nearest of the eight that a survey faces."""
    facing = None if spot.heading_deg is None else int(spot.heading_deg / 45 + 0.5) % 8
    return spot.x, spot.y, facing


def _average_repeats(spots: list[Spot], scan: Array, radio: Array, rssi_dbm: Array) -> Array:
    """Give the readings of an AP that one scan lists more than once their mean.

    The published results take an AP's mean at a spot over every listing, so a scan that lists it
    twice counts twice. A survey holds one value a scan, so the AP's values at that spot are moved
    together until their mean is that one: on the Mannheim survey, by 0.03 dB on average.
    """
    numbers: dict[object, int] = {}
    spot = np.array([numbers.setdefault(_stance(spot), len(numbers)) for spot in spots], np.int64)
    radios, radio = np.unique(radio, return_inverse=True)
    _, in_scan, listings = np.unique(
        scan * len(radios) + radio, return_inverse=True, return_counts=True
    )
    _, at_spot = np.unique(spot[scan] * len(radios) + radio, return_inverse=True)
    share = 1 / listings[in_scan]
    over_listings = np.bincount(at_spot, rssi_dbm) / np.bincount(at_spot)
    over_scans = np.bincount(at_spot, rssi_dbm * share) / np.bincount(at_spot, share)
    mean_dbm = np.bincount(in_scan, rssi_dbm * share)[in_scan]
    moved_dbm = mean_dbm + (over_listings - over_scans)[at_spot]
    return np.asarray(np.where(moved_dbm < 0, np.maximum(moved_dbm, WEAKEST_DBM), mean_dbm))


def read_survey(paths: Sequence[Path]) -> tuple[Survey, Counter[str]]:
    """One survey from all the files, and what was set aside, by reason.

    A file with nothing usable is a `UserError`, since the map would silently lack its area.
    Devices and times only tell scans apart, and are not kept.
    """
    survey, set_aside, _ = read_survey_with_names(paths)
    return survey, set_aside


def read_survey_with_names(paths: Sequence[Path]) -> tuple[Survey, Counter[str], dict[int, str]]:
    """As `read_survey`, with the name of each radio that the files list, heard or not."""
    if not paths:
        raise UserError("a survey needs at least one file")
    draft = SurveyDraft()
    for path in paths:
        scans_before, rejects_before = len(draft.spots), draft.rejects.copy()
        _read_file(path, draft)
        if len(draft.spots) == scans_before:
            causes = (draft.rejects - rejects_before).most_common(3)
            why = "; ".join(f"{reason} ({count})" for reason, count in causes) or "it has no rows"
            raise UserError(f"{path} has no usable survey scan: {why}")
        draft.keep_one_unit(scans_before)
        _check_scale(path, draft.spots[scans_before:])
        if draft.spots[0].in_degrees != draft.spots[-1].in_degrees:
            ours, theirs = ("degrees", "metres")[:: 1 if draft.spots[-1].in_degrees else -1]
            raise UserError(f"{path} gives positions in {ours}, but {paths[0]} in {theirs}")
    return assemble(draft), +draft.rejects, draft.names


def _check_scale(path: Path, spots: list[Spot]) -> None:
    """Refuse degrees that would be read as metres, and the reverse."""
    x, y = np.unique([(spot.x, spot.y) for spot in spots], axis=0).T
    if len(x) < 2:
        return
    if spots[0].in_degrees:
        if np.median(np.hypot(np.diff(x), np.diff(y))) > _MOST_DEGREES_APART:
            raise UserError(
                f"{path} has positions many kilometres apart;"
                " if they are metres, name the columns x and y"
            )
    elif max(np.ptp(x), np.ptp(y)) < _LEAST_SPAN_M:
        raise UserError(
            f"{path} has positions only millimetres apart;"
            " if they are degrees, name the columns lat and lon, and check which is which"
        )


def _read_file(path: Path, draft: SurveyDraft) -> None:
    with open_input(path) as stream:
        # A peek, since a pipe cannot be read twice.
        head = stream.peek(_HEAD_BYTES)
        if _is_trace(head):
            _read_trace(as_text(stream), draft)
            return
        if is_json(head):
            batches = json_batches(stream, draft.rejects)
            _read_records(itertools.chain.from_iterable(map(_json_records, batches)), draft)
            return
        sheet = read_sheet(as_text(stream), lambda names: {"x", "y"} <= find_fields(*names).keys())
        if sheet is None:
            raise UserError(
                f"{path} is not a survey: it needs scan events in JSON, a Mannheim trace, "
                "or a CSV header with the columns x and y, or lat and lon, in UTF-8"
            )
        fields = find_fields(*sheet.header)
        names = [squeeze(name) for name in sheet.header]
        for field, index in fields.items():
            if names.count(names[index]) > 1:
                raise UserError(f"{path} has more than one column for {field}")
        if ("ap" in fields) != ("rssi" in fields):
            has, lacks = ("ap", "rssi") if "ap" in fields else ("rssi", "ap")
            raise UserError(f"{path} has a column for {has} but none named {lacks}")
        if "ap" in fields:
            warn_of_others(sheet.header)
            _read_records(_sheet_records(sheet, draft.rejects), draft)
        else:
            _read_wide(sheet, draft)
