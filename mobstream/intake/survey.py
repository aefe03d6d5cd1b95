"""Reading surveys: scan events with coordinates, and CSV with a row a reading or a row a scan."""

import csv
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mobstream.errors import UserError
from mobstream.events import KINDS, SCAN, Array, concatenate, gather_scans
from mobstream.files import as_text, open_input
from mobstream.intake.feeds.readings import is_reading
from mobstream.intake.feeds.records import Record, csv_batches, is_json, json_batches
from mobstream.names import clean_name, radio_id
from mobstream.positioning import Level, Survey
from mobstream.tabular import Sheet, column_name, parse_number, read_sheet

# Each field's column names, best first, without underscores. UJIIndoorLoc's LONGITUDE and
# LATITUDE are plane coordinates, in spite of their names.
_SPELLINGS = {
    "x": ("x", "xm", "posx", "xcoord", "ecoord", "easting", "longitude", "lon"),
    "y": ("y", "ym", "posy", "ycoord", "ncoord", "northing", "latitude", "lat"),
    "floor": ("floor", "floorid", "level", "storey"),
    "building": ("building", "buildingid"),
    "heading": ("heading", "headingdeg", "orientation"),
    "ap": ("ap", "bssid", "accesspoint", "apname", "apid", "mac"),
    "rssi": ("rssi", "rssidbm", "rss", "dbm", "signal", "signaldbm", "signalstrength"),
    "scan": ("scan", "scanid"),
    "ts": ("ts", "timestamp", "time"),
    "device": ("device", "deviceid", "phoneid"),
    "type": ("type",),
}
_KNOWN = frozenset(itertools.chain.from_iterable(_SPELLINGS.values()))
_NOT_AN_AP = re.compile(
    r"|id|index|unnamed\d+|date|notes?|comments?|(user|space|scene|point|sample)(id)?|sampletimes"
    r"|relativeposition|zm?|posz|alt|altitude|height|noise(dbm)?|yaw|pitch|roll|azimuth"
    r"|(mag|acc|accel|gyro)[xyz]"
)
_DECIMAL = re.compile(r"[+\-−]?\d+([.,]\d+)?")
_OTHER_KINDS = KINDS.keys() - {"scan"}
_UNHEARD = (0, 100, 127)
_HEAD_BYTES = 1 << 16
_CHUNK_CELLS = 1 << 19
_MAX_COORDINATE_M = 1e9

NO_STRENGTH = "rssi is not a signal strength from -120 to 0 dBm"
NO_READING = "scan has no reading"
OTHER_COLUMN = "column holds no signal strengths"


class _Spot(NamedTuple):
    """Where a scan was taken, and facing which way."""

    building: str | None
    floor: str | None
    x: float
    y: float
    heading_deg: float | None


class _Row(NamedTuple):
    """One reading of a long file."""

    ts: str
    spot: _Spot
    radio: int
    rssi_dbm: float


class _Draft:
    """The scans read so far. Scan `i` was taken at `spots[i]`; its readings have `ts == i`."""

    def __init__(self) -> None:
        self.spots: list[_Spot] = []
        self.readings: list[Array] = []
        self.rejects: Counter[str] = Counter()

    def add(self, spots: list[_Spot], scan: Array, radio: Array, rssi_dbm: Array) -> None:
        """Add readings, where `scan` indexes `spots`. Scans that heard nothing are counted."""
        heard = is_reading(rssi_dbm)
        self.rejects[NO_STRENGTH] += int(_is_wrong(rssi_dbm).sum())
        kept, scan = np.unique(scan[heard], return_inverse=True)
        self.rejects[NO_READING] += len(spots) - len(kept)
        rows = np.zeros(len(scan), SCAN)
        rows["ts"] = len(self.spots) + scan
        rows["radio"], rows["rssi_dbm"] = radio[heard], rssi_dbm[heard]
        self.readings.append(rows)
        self.spots += [spots[index] for index in kept]


def read_survey(paths: Sequence[Path]) -> tuple[Survey, Counter[str]]:
    """One survey from all the files, and what was set aside, by reason.

    A file with nothing usable is a `UserError`, since the map would silently lack its area.
    Devices and times only tell scans apart, and are not kept.
    """
    if not paths:
        raise UserError("a survey needs at least one file")
    draft = _Draft()
    for path in paths:
        scans_before, rejects_before = len(draft.spots), draft.rejects.copy()
        _read_file(path, draft)
        if len(draft.spots) == scans_before:
            causes = (draft.rejects - rejects_before).most_common(3)
            why = "; ".join(f"{reason} ({count})" for reason, count in causes) or "it has no rows"
            raise UserError(f"{path} has no usable survey scan: {why}")
    return _assemble(draft), +draft.rejects


def _read_file(path: Path, draft: _Draft) -> None:
    with open_input(path) as stream:
        # A peek, since a pipe cannot be read twice.
        if is_json(stream.peek(_HEAD_BYTES)):
            batches = json_batches(stream, draft.rejects)
            _read_records(map(_by_field, itertools.chain.from_iterable(batches)), draft)
            return
        sheet = read_sheet(as_text(stream), lambda names: {"x", "y"} <= _fields(*names).keys())
        if sheet is None:
            raise UserError(
                f"{path} is not a survey: it needs scan events in JSON, "
                "or a CSV header with the columns x and y, in UTF-8"
            )
        fields = _fields(*sheet.header)
        names = [_squeeze(name) for name in sheet.header]
        for field, index in fields.items():
            if names.count(names[index]) > 1:
                raise UserError(f"{path} has more than one column for {field}")
        if ("ap" in fields) != ("rssi" in fields):
            has, lacks = ("ap", "rssi") if "ap" in fields else ("rssi", "ap")
            raise UserError(f"{path} has a column for {has} but none named {lacks}")
        if "ap" in fields:
            _read_records(_sheet_records(sheet, draft.rejects), draft)
        else:
            _read_wide(sheet, draft)


def _squeeze(name: str) -> str:
    return column_name(name).replace("_", "")


@lru_cache(maxsize=64)
def _fields(*names: str) -> dict[str, int]:
    """Which of `names` holds each field that is there."""
    squeezed = [_squeeze(name) for name in names]
    return {
        field: squeezed.index(found[0])
        for field, spellings in _SPELLINGS.items()
        if (found := [name for name in spellings if name in squeezed])
    }


def _by_field(record: Record) -> Record:
    names, values = list(record), list(record.values())
    fields = _fields(*names)
    renamed = {field: values[index] for field, index in fields.items()}
    renamed["geographic"] = "x" in fields and names[fields["x"]].strip().lower().startswith("lon")
    return renamed


def _sheet_records(sheet: Sheet, rejects: Counter[str]) -> Iterator[Record]:
    fields = _fields(*sheet.header)
    numeric = {
        sheet.columns[fields[field]] for field in fields.keys() & {"x", "y", "heading", "rssi"}
    }
    return map(_by_field, itertools.chain.from_iterable(csv_batches(sheet, numeric, rejects)))


def _read_records(records: Iterable[Record], draft: _Draft) -> None:
    """Read records that hold a whole scan, or one reading."""
    scans: list[tuple[_Spot, list[tuple[int, float]]]] = []
    visits: dict[tuple[object, str, str], list[_Row]] = defaultdict(list)
    radio_of = lru_cache(maxsize=None)(radio_id)
    for record in records:
        try:
            if _text(record.get("type")).lower() in _OTHER_KINDS:
                raise ValueError("event is not a scan")
            spot, rssi = _spot(record), record.get("rssi")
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
            yield radio_of(ap), _strength(value)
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


def _read_wide(sheet: Sheet, draft: _Draft) -> None:
    """Read a row a scan and a column an AP."""
    radios = _ap_columns(sheet, draft.rejects)
    is_ap = [index in radios for index in range(len(sheet.header))]
    fields = _fields(*sheet.header)
    placing = {sheet.header[index]: index for index in fields.values()}
    strength = lru_cache(maxsize=1 << 16)(partial(_strength, decimal_comma=sheet.decimal_comma))
    spots: list[_Spot] = []
    parts = []
    for rows in _full_rows(sheet, draft.rejects):
        first = len(spots)
        cells: list[str] = []
        for row in rows:
            try:
                record = _by_field({name: row[index] for name, index in placing.items()})
                spots.append(_spot(record, sheet.decimal_comma))
                cells += itertools.compress(row, is_ap)
            except ValueError as error:
                draft.rejects[str(error)] += 1
        grid = np.fromiter(map(strength, cells), float).reshape(len(spots) - first, len(radios))
        scan, column = np.nonzero(is_reading(grid) | _is_wrong(grid))
        parts.append((first + scan, column, grid[scan, column]))
    if parts:
        scan, column, rssi_dbm = (np.concatenate(part) for part in zip(*parts, strict=True))
        # No AP is as strong as -10 dBm wherever it is heard, but a height or a tilt may look so.
        kept = np.isin(column, column[is_reading(rssi_dbm) & (rssi_dbm < -10)])
        draft.rejects[OTHER_COLUMN] += len(np.unique(column[~kept]))
        radio = np.array(list(radios.values()), np.int64)[column]
        draft.add(spots, scan[kept], radio[kept], rssi_dbm[kept])


def _ap_columns(sheet: Sheet, rejects: Counter[str]) -> dict[int, int]:
    """The radio of each column whose name does not mean something else."""
    radios = {}
    for index, name in enumerate(sheet.header):
        if _squeeze(name) not in _KNOWN and not _NOT_AN_AP.fullmatch(_squeeze(name)):
            try:
                # Flattening scan events into a table puts this before each AP's name.
                radios[index] = radio_id(re.sub(r"(?i)^rssi\.", "", name))
            except ValueError as error:
                rejects[f"column name {error}"] += 1
    return radios


def _full_rows(sheet: Sheet, rejects: Counter[str]) -> Iterator[list[list[str]]]:
    """Chunks of rows that are at least as wide as the header."""
    width = len(sheet.header)
    rows: list[list[str]] = []
    while True:
        try:
            row = next(sheet.rows)
        except StopIteration:
            break
        except csv.Error:
            rejects["CSV cell is too long, or a quote is never closed"] += 1
            continue
        if "".join(row[width:]).strip():
            rejects["row has more cells than the header"] += 1
            continue
        rows.append(row + [""] * (width - len(row)))
        if len(rows) * width >= _CHUNK_CELLS:
            yield rows
            rows = []
    yield rows


def _strength(value: object, decimal_comma: bool = False) -> float:
    """A number, NaN for a blank, or infinity for anything else."""
    try:
        return parse_number(value, decimal_comma)
    except ValueError:
        return math.inf


def _is_wrong(rssi_dbm: Array) -> Array:
    """True for what is neither a reading nor a usual way to write "unheard"."""
    return np.asarray(~(is_reading(rssi_dbm) | np.isnan(rssi_dbm) | np.isin(rssi_dbm, _UNHEARD)))


def _spot(record: Record, decimal_comma: bool = False) -> _Spot:
    """Validate a record's place. The `ValueError` names the field and never quotes it."""
    x, y = (_coordinate(record, field, decimal_comma) for field in "xy")
    if record["geographic"] and abs(x) <= 180 and abs(y) <= 90:
        raise ValueError("position is in degrees; a survey needs x and y in metres")
    # No estimator needs a heading, so a bad one does not cost the scan.
    heading = _strength(record.get("heading"), decimal_comma)
    heading_deg = heading % 360 if math.isfinite(heading) else None
    return _Spot(_label(record, "building"), _label(record, "floor"), x, y, heading_deg)


def _coordinate(record: Record, field: str, decimal_comma: bool) -> float:
    try:
        number = parse_number(record.get(field), decimal_comma)
    except ValueError as error:
        raise ValueError(f"{field} {error}") from None
    if not abs(number) <= _MAX_COORDINATE_M:
        raise ValueError(f"{field} is missing" if math.isnan(number) else f"{field} is too large")
    return number


def _label(record: Record, field: str) -> str | None:
    """A floor or a building as text, with one spelling for each number."""
    value = record.get(field)
    if math.isnan(_strength(value)):
        return None
    try:
        text = clean_name(repr(value) if isinstance(value, float) else value)
    except ValueError as error:
        raise ValueError(f"{field} {error}") from None
    # Building "007" is a name, which other files will spell so too. Floor "02" is a number.
    if not _DECIMAL.fullmatch(text) or (field == "building" and text.isdigit()):
        return text
    return f"{round(parse_number(text, decimal_comma=True), 6) + 0.0:.15g}"


def _one_case(labels: list[str | None]) -> list[str | None]:
    """Write labels that differ only in letter case as the commonest of them."""
    counts = Counter(filter(None, labels))
    rising = sorted(counts, key=lambda label: (counts[label], label))
    commonest = {label.casefold(): label for label in rising}
    return [label and commonest[label.casefold()] for label in labels]


def _assemble(draft: _Draft) -> Survey:
    spots = draft.spots
    buildings = _one_case([spot.building for spot in spots])
    floors = _one_case([spot.floor for spot in spots])
    placed: list[Level] = list(zip(buildings, floors, strict=True))
    levels = sorted(set(placed), key=lambda level: (level[0] or "", level[1] or ""))
    index = {level: number for number, level in enumerate(levels)}
    readings = concatenate(draft.readings, SCAN)
    readings["heading_deg"] = np.array([spot.heading_deg for spot in spots], float)[readings["ts"]]
    _, scans = gather_scans(readings)
    x, y = np.array([spot.x for spot in spots]), np.array([spot.y for spot in spots])
    return Survey(scans, x, y, np.array([index[level] for level in placed], np.int32), levels)
