"""Positions without a survey, from where the inventory says that the APs are."""

import numpy as np

from mobstream.events import Array, Scans
from mobstream.inventory import AccessPoint, Inventory
from mobstream.names import name_id, radio_id
from mobstream.results.progress import POSITION, SOURCES

ERROR_M = 20.0
"""About how far indoors a client is from its AP. Nothing here measures it."""
_AXES = ("x", "y", "lat", "lon")


class ApPlaces:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        placed = [ap for ap in inventory.aps if ap.x is not None or ap.lat is not None]
        self._numbers: dict[AccessPoint | None, int] = {ap: n for n, ap in enumerate(placed)}
        self._of_radio = {
            radio_id(name): n for n, ap in enumerate(placed) for name in (ap.name, *ap.aliases)
        }
        self.rows = np.zeros(len(placed), POSITION)
        """The position that each AP stands for."""
        self.rows["source"], self.rows["error_m"] = SOURCES.index("ap"), ERROR_M
        for axis in _AXES:
            self.rows[axis] = np.array([getattr(ap, axis) for ap in placed], float)
        for level in ("building", "floor"):
            self.rows[level] = [
                name_id(name) if (name := getattr(ap, level)) else -1 for ap in placed
            ]

    def of_aps(self, aps: Array, names: dict[int, str]) -> Array:
        """The row of each AP id, or -1."""
        ids, which = np.unique(aps, return_inverse=True)
        found = (self._inventory.find(names.get(ap, "")) for ap in ids.tolist())
        return np.array([self._numbers.get(ap, -1) for ap in found], np.int64)[which]

    def of_scans(self, scans: Scans) -> tuple[Array, Array]:
        """Which scans hear a placed AP, and their positions.

        Each is the mean of the APs on the strongest one's floor, weighted by amplitude.
        """
        radios, which = np.unique(scans.radio, return_inverse=True)
        ap = np.array([self._of_radio.get(radio, -1) for radio in radios.tolist()], np.int64)[which]
        scan = np.repeat(np.arange(len(scans)), np.diff(scans.offsets))
        heard = np.flatnonzero(ap >= 0)
        heard = heard[np.lexsort((-scans.rssi_dbm[heard], scan[heard]))]
        located, firsts, scan = np.unique(scan[heard], return_index=True, return_inverse=True)
        aps = self.rows.take(ap[heard])
        rows = aps.take(firsts)
        beside = (aps["floor"] == rows["floor"][scan]) & (aps["building"] == rows["building"][scan])
        amplitude = 10 ** (scans.rssi_dbm[heard].astype(float) / 20) * beside
        for axis in _AXES:
            away = aps[axis] - rows[axis][scan]
            weight = np.where(np.isnan(away), 0, amplitude)
            shift = np.bincount(scan, weight * np.nan_to_num(away), len(rows))
            total = np.bincount(scan, weight, len(rows)).clip(min=1e-30)
            rows[axis] = np.round(rows[axis] + shift / total, 3 if axis in "xy" else 8)
        return located, rows
