"""How long each node spent at each place: a building where that is known, else an AP or a cell."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array

from mobstream.closing.placing import Placed
from mobstream.events import EARTH_RADIUS_M, Array
from mobstream.inventory import AccessPoint
from mobstream.presence.timeline import GLOBE

CELL_M = 100


@dataclass(frozen=True)
class Visits:
    places: list[str]
    """Sorted."""
    time_ms: csr_array
    """A row for each node, and a column for each place."""


def counted_fixes(placed: Placed) -> tuple[Array, Array]:
    """The spans and points of devices with no stay. Others' time would count twice."""
    gps, associated = placed.presence.gps, np.zeros(len(placed.present), bool)
    associated[placed.presence.stays["device"]] = True
    spans = gps.spans[~associated[gps.spans["device"]]]
    return spans, gps.points[spans["point"]]


def visits_of(placed: Placed, aps: list[AccessPoint]) -> Visits:
    stays, (spans, points) = placed.presence.stays, counted_fixes(placed)
    cells, cell_of_span = _cells(points)
    names = [ap.building or ap.name for ap in aps] + cells
    places = sorted(set(names))
    numbers = {name: number for number, name in enumerate(places)}
    number = np.array([numbers[name] for name in names], np.int32)
    node = (placed.present.cumsum() - 1).astype(np.int32)
    rows = node[np.append(stays["device"], spans["device"])]
    columns = np.append(number[stays["ap"]], number[len(aps) + cell_of_span])
    time_ms = np.append(stays["end"] - stays["start"], spans["end"] - spans["start"])
    shape = (int(placed.present.sum()), len(places))
    return Visits(places, coo_array((time_ms, (rows, columns)), shape=shape).tocsr())


def _cells(points: Array) -> tuple[list[str], Array]:
    """Squares that are the same in every window, each named by its middle."""
    on_globe, step = points["frame"] == GLOBE, CELL_M / EARTH_RADIUS_M
    lat = np.arctan2(points["z"], np.hypot(points["x"], points["y"]))
    row = np.floor(np.where(on_globe, lat / step, points["y"] / CELL_M))
    east = np.arctan2(points["y"], points["x"]) * np.cos((row + 0.5) * step) / step
    column = np.floor(np.where(on_globe, east, points["x"] / CELL_M))
    key = (row.astype(np.int64) << 32) + (column.astype(np.int64) << 1) + on_globe
    _, firsts, which = np.unique(key, return_index=True, return_inverse=True)
    names = []
    for north, across, globe in zip(
        row[firsts] + 0.5, column[firsts] + 0.5, on_globe[firsts], strict=True
    ):
        middle = np.degrees([north * step, across * step / np.cos(north * step)])
        plan = f"x {across * CELL_M:.0f} y {north * CELL_M:.0f}"
        names.append(f"lat {middle[0]:.4f} lon {middle[1]:.4f}" if globe else plan)
    return names, which
