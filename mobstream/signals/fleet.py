"""Sorting sources into fleets that can be compared with each other."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mobstream.model.events import Array
from mobstream.model.inventory import AccessPoint

# These three are set by hand.
LEAST_READINGS = 5
"""An hour with fewer readings of clients counts as unknown."""

_LEAST_OVERLAP = 0.5
_MOST_STEP_RATIO = 5
"""Two grids are of one fleet if they share that much of their span, with steps within this."""


@dataclass(frozen=True)
class Profile:
    """A kind of signal, and how far a source must depart from its fleet to be reported."""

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


# The limits were set on synthetic spectra and the simulated campus; see
# docs/evaluation/accuracy.md.
SPECTRUM = Profile("spectrum", 2, least_bins=1, drop_db=3, rise_db=3, tilt_db=4, least_z=8)
# A few clients who sit under an AP raise its mean far more than distant ones can lower it.
RSSI = Profile("rssi", 4, least_bins=2, drop_db=9, rise_db=14, tilt_db=math.inf, least_z=5)


@dataclass(frozen=True)
class Fleet:
    """Sources whose levels lie on one axis, so that they can be compared."""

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


# Resampling smears a steep edge, which every source has, over a bin on either side.
_RESAMPLED = replace(SPECTRUM, least_bins=3)


def spectrum_fleets(spectra: Iterable[tuple[AccessPoint, Array, Array]]) -> list[Fleet]:
    """From (source, evenly spaced MHz, dBm), in any order. The lowest band comes first."""
    by_grid: dict[bytes, list[tuple[AccessPoint, Array]]] = {}
    for source, mhz, dbm in sorted(spectra, key=lambda s: (s[0].name, s[2].tobytes())):
        by_grid.setdefault(np.asarray(mhz, float).tobytes(), []).append((source, dbm))
    bands: list[list[Array]] = []
    for key in sorted(by_grid, key=lambda key: (-len(by_grid[key]), key)):
        grid = np.frombuffer(key)
        if band := next((band for band in bands if _comparable(band[0], grid)), None):
            band.append(grid)
        else:
            bands.append([grid])
    fleets = []
    for band in sorted(bands, key=lambda band: (band[0][0], band[0][-1], len(band[0]))):
        axis = _common_grid(band)
        rows: dict[AccessPoint, list[Array]] = {}
        for grid in band:
            for source, dbm in by_grid[grid.tobytes()]:
                rows.setdefault(source, []).append(resampled(grid, dbm, axis))
        sources = sorted(rows, key=lambda source: source.name)
        levels = np.array([np.ma.masked_invalid(rows[s]).mean(0).filled(np.nan) for s in sources])
        fleets.append(Fleet(_RESAMPLED if len(band) > 1 else SPECTRUM, sources, axis, levels))
    return fleets


def resampled(mhz: Array, dbm: Array, onto_mhz: Array) -> Array:
    """The mean level within each new bin, or NaN if under half of it is covered.

    >>> resampled(np.arange(4.0), np.array([1.0, 3, 5, 9]), np.array([0.5, 2.5, 4.5]))
    array([ 2.,  7., nan])
    """
    if np.array_equal(mhz, onto_mhz):
        return dbm
    old = _edges(mhz)
    new = _edges(onto_mhz).clip(old[0], old[-1])
    areas = np.diff(np.interp(new, old, np.append(0, np.cumsum(dbm * np.diff(old)))))
    widths = np.diff(new)
    return np.asarray(areas / np.where(widths >= _step(onto_mhz) / 2, widths, np.nan))


def _step(grid: Array) -> float:
    return float(grid[-1] - grid[0]) / (len(grid) - 1)


def _edges(grid: Array) -> Array:
    return np.append(grid - _step(grid) / 2, grid[-1] + _step(grid) / 2)


def _comparable(a: Array, b: Array) -> bool:
    shared, spanned = min(a[-1], b[-1]) - max(a[0], b[0]), max(a[-1], b[-1]) - min(a[0], b[0])
    fine, coarse = sorted((_step(a), _step(b)))
    return bool(shared >= _LEAST_OVERLAP * spanned and coarse <= _MOST_STEP_RATIO * fine)


def _common_grid(grids: list[Array]) -> Array:
    """The coarsest, extended over them all: averaging bins invents no detail."""
    if len(grids) == 1:
        return grids[0]
    coarsest = max(grids, key=_step)
    origin, step = coarsest[0], _step(coarsest)
    first = round((min(grid[0] for grid in grids) - origin) / step)
    last = round((max(grid[-1] for grid in grids) - origin) / step)
    return np.asarray(origin + step * np.arange(first, last + 1))
