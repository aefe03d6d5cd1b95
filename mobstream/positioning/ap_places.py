"""Rows of `positions` that rest on the inventory's coordinates."""

import numpy as np

from mobstream.model.events import Array
from mobstream.model.ids import name_id
from mobstream.model.inventory import AccessPoint, Inventory
from mobstream.positioning.ap_layout import NO_AP, ApLayout
from mobstream.positioning.queue import POSITION, SOURCES, Positions

AXES = ("x", "y", "lat", "lon")
# The radius that holds 70% of an AP's clients. Fitted on the sites of benchmarks/unsurveyed.py.
_CLIENTS_M, _CLIENTS_SPACINGS = 3.0, 0.35


class ApPlaces:
    """The position that each AP of `layout` stands for, in `rows`."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self.layout = inventory, ApLayout(inventory)
        aps = self.layout.aps
        self._numbers: dict[AccessPoint | None, int] = {ap: n for n, ap in enumerate(aps)}
        self.rows = np.zeros(len(aps), POSITION)
        self.rows["source"] = SOURCES.index("ap")
        self.rows["error_m"] = (_CLIENTS_M + _CLIENTS_SPACINGS * self.layout.spacing_m).round(1)
        for axis, values in zip(AXES, self.layout.coordinates.T, strict=True):
            self.rows[axis] = values
        for level in ("building", "floor"):
            self.rows[level] = [name_id(name) if (name := getattr(ap, level)) else -1 for ap in aps]

    def of_aps(self, aps: Array, names: dict[int, str]) -> Array:
        """The row of each AP id, or `NO_AP`."""
        ids, which = np.unique(aps, return_inverse=True)
        found = (self._inventory.find(names.get(ap, "")) for ap in ids.tolist())
        return np.array([self._numbers.get(ap, NO_AP) for ap in found], np.int64)[which]

    def near(self, ap: Array, place: Array, error_m: Array) -> Positions:
        """Positions at places on these APs' planes and levels, with no time or device."""
        rows = self.rows.take(ap)
        for axis, values in zip(AXES, self.layout.coordinates_of(ap, place).T, strict=True):
            rows[axis] = values
        rows["error_m"] = error_m.round(3)
        return rows
