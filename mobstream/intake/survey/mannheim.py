"""Surveys in the trace format of the University of Mannheim (CRAWDAD mannheim/compass).

One scan a line, where mode 3 is an access point and mode 1 an ad-hoc peer:

    t=<ms>;id=<scanner>;pos=<x>,<y>,<z>;degree=<heading>;<MAC>=<dBm>,<Hz>,<mode>;...
"""

import re
from collections.abc import Iterable
from functools import cache, partial

import numpy as np

from mobstream.events import Array
from mobstream.intake.feeds.readings import WEAKEST_DBM, is_reading
from mobstream.intake.survey.cells import Spot, read_number, read_spot
from mobstream.intake.survey.draft import Draft

NOT_AN_AP = "reading is from an ad-hoc peer, not an AP"
MALFORMED = "reading is not <MAC>=<dBm>,<Hz>,<mode>"
_AP_MODE = 3
_SCAN_LINE = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*t *=[^\n"]*; *pos *=', re.M | re.I)
_FIELDS = frozenset({"t", "id", "pos", "degree"})


def is_trace(head: bytes) -> bool:
    """Whether the first bytes of a file hold a line of a trace."""
    return bool(_SCAN_LINE.search(head.replace(b"\r", b"\n")))


def read_trace(lines: Iterable[str], draft: Draft) -> None:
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
            if (name := name.strip().lower()) in _FIELDS:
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


def _reading(draft: Draft, name: str, value: str) -> tuple[int, float] | str:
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
