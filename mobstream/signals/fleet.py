"""Sources that can be compared with each other, and how far one must depart to be reported."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mobstream.events import Array
from mobstream.inventory import AccessPoint

LEAST_READINGS = 5


@dataclass(frozen=True)
class Profile:
    name: str
    least_known: int
    """A source with fewer known bins is not clustered."""
    least_bins: int
    """The narrowest band that is reported."""
    drop_db: float
    rise_db: float
    tilt_db: float
    """From one end of the axis to the other."""
    least_z: float
    """In standard errors."""


SPECTRUM = Profile("spectrum", 2, least_bins=1, drop_db=3, rise_db=3, tilt_db=4, least_z=8)
# A few clients who sit under an AP raise its mean far more than distant ones can lower it.
RSSI = Profile("rssi", 4, least_bins=2, drop_db=9, rise_db=14, tilt_db=math.inf, least_z=5)


@dataclass(frozen=True)
class Fleet:
    profile: Profile
    sources: Sequence[AccessPoint]
    axis: Array
    """Ascending: each bin's frequency, or its hour from the window's start."""
    levels_db: Array
    """Sources by bins, NaN where unknown."""
    readings: Array | None = None
    """How many client readings are behind each level, for `RSSI`."""


def rssi_fleet(
    aps: Sequence[AccessPoint], readings: Array, mean_dbm: Array, least: int = LEAST_READINGS
) -> Fleet:
    """From APs by hours. An hour with fewer than `least` readings counts as unknown."""
    levels = np.where(readings >= least, mean_dbm, np.nan)
    return Fleet(RSSI, aps, np.arange(levels.shape[1]), levels, readings)
