"""The site: its buildings, floors and APs, and how strong a signal is indoors.

A quarter has a few buildings, whose floors are divided into one square cell an AP. Signal strength
follows the log-distance model with floor loss and shadowing:

    rssi = P₁ − 10 n log₁₀(d / 1 m) − F · floors + shadow(AP, x, y) + noise

Shadowing is a fixed, smooth field for each AP, as walls and furniture make. That is why a survey
tells more about a place than the distances to the APs do. Noise is new in every reading.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.model.events import DEGREE_M, Array

# The buildings of a tidy quarter, in the order in which they are numbered.
TEACHING, RESIDENCE, COMMONS = range(3)
_FLOORS = {"hall": 4, "house": 4, "commons": 1}

# The layout is a plausible one, set by hand; see docs/methods/simulator.md.
CELLS_A_SIDE = 2
APS_A_FLOOR = CELLS_A_SIDE**2
MAX_APS_A_BUILDING = APS_A_FLOOR * max(_FLOORS.values())
CELL_M = 18.0
BUILDING_SIDE_M = CELLS_A_SIDE * CELL_M
# Far enough apart that people in different buildings are not within 100 m of each other.
BUILDING_PITCH_M = 150.0
DEVICES_A_QUARTER = 600

ORIGIN_LAT, ORIGIN_LON = 52.1, 9.2  # Arbitrary.

AP = np.dtype([("building", "i4"), ("floor", "i4"), ("x", "f8"), ("y", "f8")])
AccessPoints: TypeAlias = NDArray[np.void]

# The terms of the formula above: plausible indoor values, set by hand and fitted to no trace.
AT_ONE_METRE_DBM = -34.0
PATH_LOSS_EXPONENT = 3.0
FLOOR_LOSS_DB = 13.0
FLOOR_HEIGHT_M = 3.5
AP_ABOVE_DEVICE_M = 1.5
SHADOWING_DB = 4.0  # A standard deviation, as is the next.
NOISE_DB = 2.5
SENSITIVITY_DBM = -92  # A scan leaves out weaker readings.
UNHEARD = 0

_WAVES = 4  # Cosines that add up to an AP's shadowing.
_WAVELENGTH_M = (10.0, 35.0)
_SCANS_A_BLOCK = 4096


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
    aps: AccessPoints

    def aps_of(self, kind: int) -> Array:
        """The APs of one kind of building, as one row a quarter."""
        first = self.first_ap[kind :: len(self.first_ap) // self.quarters]
        return np.asarray(first[:, None] + np.arange(self.ap_count[kind]))


def build_campus(devices: int) -> Campus:
    """A tidy campus, with an AP for about 17 devices. A small one has more, for room to move."""
    quarters = max(round(devices / DEVICES_A_QUARTER), min(3, math.ceil(devices / 70)))
    return lay_out(quarters, _FLOORS)


def lay_out(quarters: int, floors: dict[str, int]) -> Campus:
    """A campus whose quarters each have a building of every kind, with that many floors."""
    quarter, kind = np.divmod(np.arange(quarters * len(floors)), len(floors))
    # A quarter takes plots of a block two deep, and the blocks fill a square.
    wide = math.ceil(len(floors) / 2)
    block = np.stack(np.divmod(quarter, math.ceil(math.sqrt(quarters)))[::-1], axis=1)
    corner_m = (block * (wide, 2) + np.stack([kind % wide, kind // wide], 1)) * BUILDING_PITCH_M
    building_names = [f"{name}{number + 1}" for number in range(quarters) for name in floors]

    ap_count = np.array(list(floors.values()))[kind] * APS_A_FLOOR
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


class Radio:
    """The radio environment of one campus. Arguments of its methods broadcast together."""

    def __init__(self, campus: Campus, rng: np.random.Generator) -> None:
        self._campus = campus
        shape = (_WAVES, len(campus.aps))
        radians_a_metre = 2 * np.pi / rng.uniform(*_WAVELENGTH_M, shape)
        direction, self._phase = rng.uniform(0, 2 * np.pi, (2, *shape))
        self._east = radians_a_metre * np.cos(direction)
        self._north = radians_a_metre * np.sin(direction)

    def mean_dbm(self, ap: Array, x_m: Array, y_m: Array, floor: Array) -> Array:
        """What many readings of an AP average to, at a place in its building."""
        aps = self._campus.aps
        east_m, north_m, floors = x_m - aps["x"][ap], y_m - aps["y"][ap], aps["floor"][ap] - floor
        up_m = floors * FLOOR_HEIGHT_M + AP_ABOVE_DEVICE_M
        distance_m = np.sqrt(east_m**2 + north_m**2 + up_m**2)
        loss_db = 10 * PATH_LOSS_EXPONENT * np.log10(distance_m) + FLOOR_LOSS_DB * np.abs(floors)
        for east, north, phase in zip(self._east, self._north, self._phase, strict=True):
            # Single precision, because NumPy's cosine is several times faster in it.
            wave = np.cos(east[ap] * east_m + north[ap] * north_m + phase[ap], dtype=np.float32)
            # A cosine of random phase has variance ½.
            loss_db += SHADOWING_DB * (2 / _WAVES) ** 0.5 * wave
        return np.asarray(AT_ONE_METRE_DBM - loss_db, np.float32)

    def scan(self, places: Array, rng: np.random.Generator) -> Array:
        """A scan at each place (`building`, `floor`, `x`, `y`), in whole dBm or `UNHEARD`.

        Column `j` is the building's `j`th AP. Other buildings are out of range.
        """
        column = np.arange(MAX_APS_A_BUILDING)
        scans = np.empty((len(places), len(column)), np.int8)
        for at in range(0, len(places), _SCANS_A_BLOCK):
            block = places[at : at + _SCANS_A_BLOCK, None]
            exists = column < self._campus.ap_count[block["building"]]
            ap = self._campus.first_ap[block["building"]] + column * exists
            rssi_dbm = read(self.mean_dbm(ap, block["x"], block["y"], block["floor"]), rng)
            heard = exists & (rssi_dbm >= SENSITIVITY_DBM)
            scans[at : at + _SCANS_A_BLOCK] = np.where(heard, rssi_dbm, UNHEARD)
        return scans


def read(mean_dbm: Array, rng: np.random.Generator) -> Array:
    """One noisy reading of each mean strength, in whole dBm."""
    rssi_dbm = rng.standard_normal(mean_dbm.shape, np.float32)
    rssi_dbm *= NOISE_DB
    rssi_dbm += mean_dbm
    return np.asarray(rssi_dbm.round(out=rssi_dbm).clip(-120, -1, out=rssi_dbm), np.int8)
