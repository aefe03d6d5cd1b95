"""Collecting the scans of several files into one survey."""

from collections import Counter

import numpy as np

from mobstream.events import SCAN, Array, concatenate, gather_scans
from mobstream.intake.feeds.readings import is_reading
from mobstream.intake.survey.cells import Spot, is_wrong
from mobstream.names import ap_name, radio_id
from mobstream.positioning import Level, Survey

NO_STRENGTH = "rssi is not a signal strength from -120 to 0 dBm"
NO_READING = "scan has no reading"


class Draft:
    """The scans read so far. Scan `i` was taken at `spots[i]`; its readings have `ts == i`."""

    def __init__(self) -> None:
        self.spots: list[Spot] = []
        self.readings: list[Array] = []
        self.rejects: Counter[str] = Counter()
        self.names: dict[int, str] = {}

    def radio(self, name: object) -> int:
        """The id of an AP, whose first spelling is kept. A bad name is a `ValueError`."""
        radio = radio_id(name)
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


def assemble(draft: Draft) -> Survey:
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


def _one_case(labels: list[str | None]) -> list[str | None]:
    """Write labels that differ only in letter case as the commonest of them."""
    counts = Counter(filter(None, labels))
    rising = sorted(counts, key=lambda label: (counts[label], label))
    commonest = {label.casefold(): label for label in rising}
    return [label and commonest[label.casefold()] for label in labels]
