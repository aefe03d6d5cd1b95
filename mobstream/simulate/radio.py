"""Signal strength indoors, by the log-distance model with floor loss and shadowing:

    rssi = P₁ − 10 n log₁₀(d / 1 m) − F · floors + shadow(AP, x, y) + noise

Shadowing is a fixed, smooth field for each AP, as walls and furniture make. That is why a survey
tells more about a place than the distances to the APs do. Noise is new in every reading.
"""

import numpy as np

from mobstream.events import Array
from mobstream.simulate.campus import MAX_APS_A_BUILDING, Campus

AT_ONE_METRE_DBM = -34.0
PATH_LOSS_EXPONENT = 3.0
FLOOR_LOSS_DB = 13.0
FLOOR_HEIGHT_M = 3.5
AP_ABOVE_DEVICE_M = 1.5
SHADOWING_DB = 4.0
NOISE_DB = 2.5
SENSITIVITY_DBM = -92
UNHEARD = 0

_WAVES = 4
_WAVELENGTH_M = (10.0, 35.0)
_SCANS_A_BLOCK = 4096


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
