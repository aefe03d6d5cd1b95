"""Scans taken at known places, and the bytes that they are stored as."""

import json
import math
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from mobstream.model.events import Array, Scans, run_starts
from mobstream.positioning.degrees import Origin

Level: TypeAlias = tuple[str | None, str | None]
"""A building and a floor. Either is None where the survey does not name it."""

UNHEARD_MARKS = (0, 100, 127)
"""What tables of scans commonly hold, in place of dBm, for an AP that was not heard."""

# Stored as this line, a line of JSON, the columns in this order, what was fitted, and a CRC-32.
_FORMAT = b"mobstream survey 2\n"
_SCAN_COLUMNS = {"readings": "<i4", "x": "<f8", "y": "<f8", "level": "<i4", "heading_deg": "<f4"}
_READING_COLUMNS = {"radio": "<i8", "rssi_dbm": "<f4"}

# Chosen by hand, to catch the impossibly loud readings that some phones give for faint ones.
_LOUDEST_DBM = -20.0
_STRONG_QUANTILE, _ABOVE_STRONG_DB = 0.98, 15.0


@dataclass(frozen=True, eq=False)
class Survey:
    """Scan `i` was taken at `x[i]`, `y[i]` (in metres) on `levels[level[i]]`.

    There is at least one scan, and every scan has a reading.
    """

    scans: Scans
    x: Array
    y: Array
    level: Array
    levels: list[Level]
    origin: Origin | None = None
    """Of a survey in degrees, whose x and y are metres east and north of it."""
    fitted: dict[str, Array] = field(init=False, default_factory=dict, repr=False)
    """What `prepare` learned. `dataclasses.replace` drops it, as it would no longer fit."""

    def __post_init__(self) -> None:
        if not len(self) or not (np.diff(self.scans.offsets) > 0).all():
            raise ValueError("a survey needs a scan, and a reading in every scan")
        if not len(self) == len(self.x) == len(self.y) == len(self.level):
            raise ValueError("a survey needs one x, y and level for each scan")
        if not all(np.isfinite(column).all() for column in (self.x, self.y, self.scans.rssi_dbm)):
            raise ValueError("a survey's coordinates and readings must be finite")
        if self.level.min() < 0 or self.level.max() >= len(self.levels):
            raise ValueError("a survey's level must be an index into its levels")

    def __len__(self) -> int:
        return len(self.scans)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Survey) and self.to_bytes() == other.to_bytes()

    @cached_property
    def position(self) -> Array:
        """Each scan's position: a number from 0 that scans with one level, x and y share."""
        order = np.lexsort((self.y, self.x, self.level))
        position = np.empty(len(self), np.int64)
        position[order] = np.cumsum(run_starts(self.level[order], self.x[order], self.y[order])) - 1
        return position

    @cached_property
    def first_scan(self) -> Array:
        """The first scan taken at each position."""
        return np.unique(self.position, return_index=True)[1]

    @cached_property
    def radios(self) -> Array:
        """Every radio heard, in ascending order."""
        return np.unique(self.scans.radio).astype(np.int64)

    @cached_property
    def spacing_m(self) -> float:
        """The median of `gaps_m`, or 0 if there are none."""
        return float(np.median(self.gaps_m)) if len(self.gaps_m) else 0.0

    @cached_property
    def gaps_m(self) -> Array:
        """From each position that is not alone on its level, to the nearest other there."""
        from scipy.spatial import KDTree

        place = np.column_stack([self.x, self.y])[self.first_scan]
        level = self.level[self.first_scan]
        floors = [place[level == floor] for floor in np.unique(level)]
        gaps_m = [KDTree(own).query(own, [2])[0] for own in floors if len(own) > 1]
        return np.concatenate([np.empty((0, 1)), *gaps_m]).ravel()

    def coordinates(self, x: Array, y: Array) -> Array:
        """Rows of x, y, lat and lon, with NaN for the kind that the survey was not given in."""
        none = np.full(len(x), np.nan)
        if self.origin:
            return np.column_stack([none, none, *self.origin.to_degrees(x, y)])
        return np.column_stack([x, y, none, none])

    def measured_from(self, origin: Origin) -> "Survey":
        """A survey in degrees, with its x and y counted from another origin."""
        x, y = origin.to_metres(*self.coordinates(self.x, self.y).T[2:])
        return replace(self, x=x, y=y, origin=origin)

    def with_fitted(self, fitted: dict[str, Array]) -> "Survey":
        """A copy that carries these numeric arrays."""
        survey = replace(self)
        survey.fitted.update(fitted)
        return survey

    def to_bytes(self) -> bytes:
        """The stored form. Equal surveys give equal bytes."""
        scans = self.scans
        columns = {
            "readings": np.diff(scans.offsets),
            # Adding zero turns −0.0 into 0.0. NaN too has more than one bit pattern.
            "x": self.x + 0.0,
            "y": self.y + 0.0,
            "level": self.level,
            "heading_deg": np.where(np.isnan(scans.heading_deg), np.nan, scans.heading_deg + 0.0),
            "radio": scans.radio,
            "rssi_dbm": scans.rssi_dbm,
        }
        header = {"scans": len(self), "readings": len(scans.radio), "levels": self.levels}
        header["fitted"] = [(name, a.dtype.str, a.shape) for name, a in self.fitted.items()]
        header |= {"origin": self.origin} if self.origin else {}
        layout = _SCAN_COLUMNS | _READING_COLUMNS
        parts = [columns[name].astype(dtype).tobytes() for name, dtype in layout.items()]
        parts += [array.tobytes() for array in self.fitted.values()]
        stored = b"".join([_FORMAT, json.dumps(header).encode(), b"\n", *parts])
        return stored + _checksum(stored)

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Survey":
        """Read what `to_bytes` wrote. Anything else is a `ValueError`."""
        if not stored.startswith(_FORMAT):
            raise ValueError("not a survey in a format that this version stores")
        if _checksum(stored[:-4]) != stored[-4:]:
            raise ValueError("the stored survey is damaged")
        at = stored.index(b"\n", len(_FORMAT)) + 1
        header = json.loads(stored[len(_FORMAT) : at])
        columns = {}
        for name, dtype in (_SCAN_COLUMNS | _READING_COLUMNS).items():
            count = header["scans" if name in _SCAN_COLUMNS else "readings"]
            columns[name] = np.frombuffer(stored, dtype, count, at).copy()
            at += columns[name].nbytes
        offsets = np.append(0, np.cumsum(columns["readings"], dtype=np.int64))
        scans = Scans(offsets, columns["radio"], columns["rssi_dbm"], columns["heading_deg"])
        levels = [(building, floor) for building, floor in header["levels"]]
        origin = Origin(*header["origin"]) if "origin" in header else None
        survey = cls(scans, columns["x"], columns["y"], columns["level"], levels, origin)
        for name, dtype, shape in header["fitted"]:
            array = np.frombuffer(stored, dtype, math.prod(shape), at)
            survey.fitted[name] = array.reshape(shape).copy()
            at += array.nbytes
        return survey


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def without_glitches(survey: Survey) -> Survey:
    """Leave out readings over −20 dBm that are also 15 dB over the survey's strong ones.

    A scan or a radio that has no other readings keeps them, so scans and radios stay as they are.
    """
    scans = survey.scans
    if scans.rssi_dbm.max() <= _LOUDEST_DBM:
        return survey
    strong_dbm = np.quantile(scans.rssi_dbm, _STRONG_QUANTILE)
    sound = scans.rssi_dbm <= max(_LOUDEST_DBM, strong_dbm + _ABOVE_STRONG_DB)
    scan = np.arange(len(scans)).repeat(np.diff(scans.offsets))
    radio = survey.radios.searchsorted(scans.radio)
    kept = sound | (np.bincount(scan, sound) == 0)[scan] | (np.bincount(radio, sound) == 0)[radio]
    offsets = np.append(0, kept.cumsum())[scans.offsets]
    scans = replace(scans, offsets=offsets, radio=scans.radio[kept], rssi_dbm=scans.rssi_dbm[kept])
    return replace(survey, scans=scans)
