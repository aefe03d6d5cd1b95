"""What the columns and cells of a survey file mean, and collecting its scans."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mobstream.files import parse_number
from mobstream.intake.records import Record
from mobstream.model.events import SCAN, Array, ScanReadings, concatenate, gather_scans, is_reading
from mobstream.model.ids import ap_name, clean_name, no_placeholder, radio_id
from mobstream.positioning import Level, Survey
from mobstream.positioning.degrees import Origin
from mobstream.positioning.survey import UNHEARD_MARKS
from mobstream.spellings import AP_ADDRESSES, find_columns, spellings, squeeze, warn_of_unread

_DECIMAL = re.compile(r"[+\-−]?\d+([.,]\d+)?")
_MAX_COORDINATE_M = 1e9  # Far beyond any map's, so a larger one is a mistake.

# UJIIndoorLoc's LONGITUDE and LATITUDE are plane coordinates, which their size gives away.
_LONGITUDES, _LATITUDES = spellings(["lon", "lat"]).values()
_SPELLINGS = spellings(
    ("x", "y", "floor", "building", "heading", "ap", "rssi", "scan", "ts", "device", "type"),
    x=" ".join(_LONGITUDES),
    y=" ".join(_LATITUDES),
    ap=f"{AP_ADDRESSES} mac macaddress",
    rssi="dbm",
    device="client",
)
_KNOWN = frozenset(itertools.chain.from_iterable(_SPELLINGS.values()))
_NOT_AN_AP = re.compile(
    r"|id|index|unnamed\d+|date|notes?|comments?|(user|space|scene|point|sample)(id)?|sampletimes"
    r"|relativeposition|zm?|posz|alt|altitude|height|noise(dbm)?|yaw|pitch|roll|azimuth"
    r"|(mag|acc|accel|gyro)[xyz]|accuracym?"
)

NO_STRENGTH = "rssi is not a signal strength from -120 to 0 dBm"
NO_READING = "scan has no reading"
OUT_OF_RANGE = "lat or lon is out of range"
STRAY_DEGREES = "position is in degrees, while the file's others are in metres"


class Spot(NamedTuple):
    """Where a scan was taken, and facing which way. `in_degrees`, x and y are lon and lat."""

    building: str | None
    floor: str | None
    x: float
    y: float
    heading_deg: float | None
    in_degrees: bool


def read_number(value: object, decimal_comma: bool = False) -> float:
    """A number, NaN for a blank, or infinity for anything else."""
    try:
        return parse_number(value, decimal_comma)
    except ValueError:
        return math.inf


def is_wrong(rssi_dbm: Array) -> Array:
    """True for what is neither a reading nor a usual way to write "unheard"."""
    return np.asarray(
        ~(is_reading(rssi_dbm) | np.isnan(rssi_dbm) | np.isin(rssi_dbm, UNHEARD_MARKS))
    )


def read_spot(record: Record, decimal_comma: bool = False) -> Spot:
    """Validate a record's place. The `ValueError` names the field and never quotes it."""
    names = ("lon", "lat") if record["geographic"] else ("x", "y")
    x, y = (_coordinate(record.get(f), n, decimal_comma) for f, n in zip("xy", names, strict=True))
    in_degrees = bool(record["geographic"]) and abs(x) <= 180 and abs(y) <= 90
    if in_degrees and x == y == 0:
        raise ValueError("no fix: lat and lon are both 0")
    # A heading is optional, so a bad one does not cost the scan.
    heading = read_number(record.get("heading"), decimal_comma)
    heading_deg = heading % 360 if math.isfinite(heading) else None
    return Spot(_label(record, "building"), _label(record, "floor"), x, y, heading_deg, in_degrees)


def _coordinate(value: object, field: str, decimal_comma: bool) -> float:
    try:
        number = parse_number(value, decimal_comma)
    except ValueError as error:
        raise ValueError(f"{field} {error}") from None
    if not abs(number) <= _MAX_COORDINATE_M:
        raise ValueError(f"{field} is missing" if math.isnan(number) else f"{field} is too large")
    return number


def _label(record: Record, field: str) -> str | None:
    """A floor or a building as text, with one spelling for each number."""
    value = record.get(field)
    if math.isnan(read_number(value)):
        return None
    try:
        text = clean_name(repr(value) if isinstance(value, float) else value)
    except ValueError as error:
        raise ValueError(f"{field} {error}") from None
    # Building "007" is a name, which other files will spell so too. Floor "02" is a number.
    if not _DECIMAL.fullmatch(text) or (field == "building" and text.isdigit()):
        return text
    return f"{round(parse_number(text, decimal_comma=True), 6) + 0.0:.15g}"


@lru_cache(maxsize=64)
def find_fields(*names: str) -> dict[str, int]:
    """Which of `names` holds each field that is there."""
    return find_columns(names, _SPELLINGS)


def by_field(record: Record) -> Record:
    """The record under the fields' own names, with `geographic` true if x is a longitude."""
    names, values = list(record), list(record.values())
    fields = find_fields(*names)
    renamed = {field: values[index] for field, index in fields.items()}
    renamed["geographic"] = "x" in fields and _is_longitude(names[fields["x"]])
    return renamed


def warn_of_others(names: Sequence[str], more: Container[int] = ()) -> None:
    """Log the columns that hold no field, unless they are among `more`."""
    used = find_fields(*names).values()
    warn_of_unread("survey", (n for i, n in enumerate(names) if i not in used and i not in more))


@lru_cache(maxsize=64)
def _is_longitude(name: str) -> bool:
    return squeeze(name) in _LONGITUDES


def may_name_an_ap(name: str) -> bool:
    """False for a field, and for the extras that loggers commonly add."""
    return squeeze(name) not in _KNOWN and not _NOT_AN_AP.fullmatch(squeeze(name))


class SurveyDraft:
    """The scans read so far. Scan `i` was taken at `spots[i]`; its readings have `ts == i`."""

    def __init__(self) -> None:
        self.spots: list[Spot] = []
        self.readings: list[ScanReadings] = []
        self.rejects: Counter[str] = Counter()
        self.names: dict[int, str] = {}

    def radio(self, name: object) -> int:
        """The id of an AP, whose first spelling is kept. A bad name is a `ValueError`."""
        radio = radio_id(no_placeholder(ap_name(name)))
        self.names.setdefault(radio, ap_name(name))
        return radio

    def add(self, spots: list[Spot], scan: Array, radio: Array, rssi_dbm: Array) -> None:
        """Add readings, where `scan` indexes `spots`. Scans that heard nothing are counted."""
        heard = is_reading(rssi_dbm)
        self.rejects[NO_STRENGTH] += int(is_wrong(rssi_dbm).sum())
        kept, scan = np.unique(scan[heard], return_inverse=True)
        self.rejects[NO_READING] += len(spots) - len(kept)
        rows = np.zeros(len(scan), SCAN)
        rows["ts"] = len(self.spots) + scan
        rows["radio"], rows["rssi_dbm"] = radio[heard], rssi_dbm[heard]
        self.readings.append(rows)
        self.spots += [spots[index] for index in kept]

    def keep_one_unit(self, first: int) -> None:
        """Of the scans from `first` on, set aside those in the rarer of degrees and metres."""
        in_degrees = np.array([spot.in_degrees for spot in self.spots], bool)
        usual = 2 * in_degrees[first:].sum() > len(in_degrees) - first
        kept = (in_degrees == usual) | (np.arange(len(in_degrees)) < first)
        if not kept.all():
            self.rejects[OUT_OF_RANGE if usual else STRAY_DEGREES] += int((~kept).sum())
            readings = concatenate(self.readings, SCAN)
            readings = readings[kept[readings["ts"]]]
            readings["ts"] = kept.cumsum()[readings["ts"]] - 1
            self.readings, self.spots = [readings], list(itertools.compress(self.spots, kept))


def assemble(draft: SurveyDraft) -> Survey:
    """The survey of a draft that holds at least one scan."""
    spots = draft.spots
    buildings = _one_case([spot.building for spot in spots])
    floors = _one_case([spot.floor for spot in spots])
    of_scan: list[Level] = list(zip(buildings, floors, strict=True))
    levels = sorted(set(of_scan), key=lambda level: (level[0] or "", level[1] or ""))
    index = {level: number for number, level in enumerate(levels)}
    readings = concatenate(draft.readings, SCAN)
    readings["heading_deg"] = np.array([spot.heading_deg for spot in spots], float)[readings["ts"]]
    _, scans = gather_scans(readings)
    x, y = np.array([spot.x for spot in spots]), np.array([spot.y for spot in spots])
    origin = None
    if spots[0].in_degrees:
        middle = np.lexsort((x, y))[len(x) // 2]
        origin = Origin(float(y[middle]), float(x[middle]))
        x, y = origin.to_metres(y, x)
    level = np.array([index[level] for level in of_scan], np.int32)
    return Survey(scans, x, y, level, levels, origin)


def _one_case(labels: list[str | None]) -> list[str | None]:
    """Write labels that differ only in letter case as the commonest of them."""
    counts = Counter(filter(None, labels))
    rising = sorted(counts, key=lambda label: (counts[label], label))
    commonest = {label.casefold(): label for label in rising}
    return [label and commonest[label.casefold()] for label in labels]
