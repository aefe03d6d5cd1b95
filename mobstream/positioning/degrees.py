"""Latitude and longitude as metres east and north, over an area the size of a campus."""

import math
from typing import NamedTuple

import numpy as np

from mobstream.model.events import DEGREE_M, Array


class Origin(NamedTuple):
    """The point from which metres are counted, in an equirectangular projection.

    >>> Origin(60, 179.9999).to_metres(np.array([60.0001]), np.array([-179.9999]))[0].round(1)
    array([11.1])
    """

    lat: float
    lon: float

    def to_metres(self, lat: Array, lon: Array) -> tuple[Array, Array]:
        """East and north."""
        return _wrapped(lon - self.lon) * self._east_m, (lat - self.lat) * DEGREE_M

    def to_degrees(self, east_m: Array, north_m: Array) -> tuple[Array, Array]:
        """Latitude and longitude."""
        lat = np.clip(self.lat + north_m / DEGREE_M, -90, 90)
        return lat, _wrapped(self.lon + east_m / self._east_m)

    @property
    def _east_m(self) -> float:
        return DEGREE_M * math.cos(math.radians(self.lat))


def _wrapped(lon: Array) -> Array:
    return np.asarray(lon - 360 * np.round(lon / 360))
