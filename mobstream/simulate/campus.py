"""The site: quarters of three buildings, whose floors are divided into one square cell an AP."""

import math
from dataclasses import dataclass

import numpy as np

from mobstream.events import DEGREE_M, Array

# The buildings of a quarter, in the order in which they are numbered.
TEACHING, RESIDENCE, COMMONS = range(3)
_KIND_NAMES = ("hall", "house", "commons")
_FLOORS = (4, 4, 1)

CELLS_A_SIDE = 2
APS_A_FLOOR = CELLS_A_SIDE**2
MAX_APS_A_BUILDING = APS_A_FLOOR * max(_FLOORS)
CELL_M = 18.0
BUILDING_SIDE_M = CELLS_A_SIDE * CELL_M
# Far enough apart that people in different buildings are not within 100 m of each other.
BUILDING_PITCH_M = 150.0
DEVICES_A_QUARTER = 600

ORIGIN_LAT, ORIGIN_LON = 52.1, 9.2

AP = np.dtype([("building", "i4"), ("floor", "i4"), ("x", "f8"), ("y", "f8")])


@dataclass(frozen=True)
class Campus:
    """Buildings and APs, each known by its index. `x` runs east and `y` north, in metres.

    A building's APs are consecutive from `first_ap`, floor by floor. The first is at the door.
    """

    quarters: int
    building_names: Array
    corner_m: Array
    first_ap: Array
    ap_count: Array
    ap_names: Array
    aps: Array

    def aps_of(self, kind: int) -> Array:
        """The APs of one kind of building, as one row a quarter."""
        first = self.first_ap[kind :: len(_FLOORS)]
        return np.asarray(first[:, None] + np.arange(self.ap_count[kind]))


def build_campus(devices: int) -> Campus:
    """A campus with about one AP for 17 devices. A small one has more, to leave room to move."""
    quarters = max(round(devices / DEVICES_A_QUARTER), min(3, math.ceil(devices / 70)))
    quarter, kind = np.divmod(np.arange(quarters * len(_FLOORS)), len(_FLOORS))
    # A quarter takes three plots of a block of four, and the blocks fill a square.
    block = np.stack(np.divmod(quarter, math.ceil(math.sqrt(quarters)))[::-1], axis=1)
    corner_m = (2 * block + np.stack([kind % 2, kind // 2], axis=1)) * BUILDING_PITCH_M
    building_names = [f"{_KIND_NAMES[k]}{q + 1}" for q, k in zip(quarter, kind, strict=True)]

    ap_count = np.array(_FLOORS)[kind] * APS_A_FLOOR
    first_ap = np.cumsum(ap_count) - ap_count
    aps = np.empty(ap_count.sum(), AP)
    aps["building"] = building = np.repeat(np.arange(len(kind)), ap_count)
    aps["floor"], cell = np.divmod(np.arange(len(aps)) - first_ap[building], APS_A_FLOOR)
    aps["x"] = corner_m[building, 0] + (cell % CELLS_A_SIDE + 0.5) * CELL_M
    aps["y"] = corner_m[building, 1] + (cell // CELLS_A_SIDE + 0.5) * CELL_M
    ap_names = [
        f"{building_names[b]}-{floor}f-{number:02}"
        for b, floor, number in zip(building, aps["floor"], cell + 1, strict=True)
    ]
    return Campus(
        quarters, np.array(building_names), corner_m, first_ap, ap_count, np.array(ap_names), aps
    )


def lat_lon(x_m: Array, y_m: Array) -> tuple[Array, Array]:
    """Degrees for site coordinates, by an equirectangular projection about the origin."""
    east_m_a_degree = DEGREE_M * math.cos(math.radians(ORIGIN_LAT))
    return ORIGIN_LAT + y_m / DEGREE_M, ORIGIN_LON + x_m / east_m_a_degree
