"""Live positions: one for every fix, and one for every scan that hears a surveyed AP."""

import numpy as np

from mobstream.closing.conditions import Conditions
from mobstream.events import Array, gather_scans
from mobstream.journal import Record
from mobstream.names import name_id
from mobstream.results.progress import POSITION, SOURCES, Located


class Locator:
    """Follows the journal's settings and surveys, and holds nothing else."""

    def __init__(self) -> None:
        self._conditions = Conditions()

    def apply(self, record: Record, part: int = 0) -> Located | None:
        self._conditions.apply(record)
        if record.kind not in SOURCES:
            return None
        rows = _of_fixes(record.rows) if record.kind == "gps" else self._of_scans(record.rows)
        found = Located(record.seq, part, record.arrived, self._conditions.publish, rows)
        return found if len(rows) else None

    def _of_scans(self, readings: Array) -> Array:
        radio_map = self._conditions.radio_map()
        if radio_map is None:
            return np.empty(0, POSITION)
        heads, scans = gather_scans(readings)
        found = radio_map.locate(scans)
        rows = _blank(heads, "scan")
        rows["x"], rows["y"], rows["error_m"] = np.round([found.x, found.y, found.error_m], 3)
        levels = [[name_id(name) if name else -1 for name in level] for level in radio_map.levels]
        rows["building"], rows["floor"] = np.array(levels)[found.level].T
        known = np.flatnonzero(found.level >= 0)
        return rows.take(known[rows["ts"][known].argsort(kind="stable")])


def _of_fixes(fixes: Array) -> Array:
    rows = _blank(fixes, "gps")
    for name in ("x", "y", "lat", "lon"):
        rows[name] = fixes[name]
    rows["error_m"] = fixes["accuracy_m"].clip(max=1e9)
    return rows


def _blank(events: Array, source: str) -> Array:
    rows = np.empty(len(events), POSITION)
    rows["ts"], rows["device"], rows["source"] = (
        events["ts"],
        events["device"],
        SOURCES.index(source),
    )
    rows["lat"] = rows["lon"] = np.nan
    rows["floor"] = rows["building"] = -1
    return rows
