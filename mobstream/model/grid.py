"""Cells of 100 m square, which serve as places where there are only GPS fixes.

On the globe, rows follow the parallels, and each row is cut into cells from the prime meridian. So
columns do not line up from row to row, and `neighbourhood` finds the cells around one. A cell's
key is negative, which tells it from the id of an AP. Keys are stored, and users put the names of
cells in their settings.
"""

import numpy as np

from mobstream.model.events import EARTH_RADIUS_M, Array

CELL_M = 100  # Set by hand. Stored keys and the names of cells depend on it.
_CELL_RAD = CELL_M / EARTH_RADIUS_M
_PLAN, _GLOBE = 0, 2  # Frame 1 is the globe of format 1, whose columns lay elsewhere.
_BITS = 28  # For each of a key's row and column.
_OFFSET = 1 << _BITS - 1


def on_plan(x: Array, y: Array) -> Array:
    """The keys of points on the site's plan, in metres."""
    return _key(_PLAN, y / CELL_M, x / CELL_M)


def on_globe(lat_rad: Array, lon_rad: Array) -> Array:
    """The keys of points on the globe."""
    row = np.floor(lat_rad / _CELL_RAD)
    return _key(_GLOBE, row, lon_rad * np.cos((row + 0.5) * _CELL_RAD) / _CELL_RAD)


def neighbourhood(keys: Array) -> Array:
    """For each cell, a row of the keys of all cells within 100 m of it, padded with 0.

    Each of three rows gives three cells, or four if its columns do not line up with the cell.
    """
    frame, row, column = _middle(keys[:, None])
    north, east = np.mgrid[-1:2, 0:4].reshape(2, 12)
    column = column * (_narrowing(frame, row + north) / _narrowing(frame, row))
    nearby = np.floor(column - 1.5) + east
    return np.where(nearby < column + 1.5, _key(frame, row + north, nearby), 0)


def apart_m(a: Array, b: Array) -> Array:
    """The distance between the middles of cells. It is infinite between the plan and the globe."""
    (frame_a, row_a, column_a), (frame_b, row_b, column_b) = _middle(a), _middle(b)
    east = column_a - column_b / _narrowing(frame_b, row_b) * _narrowing(frame_a, row_a)
    return np.where(frame_a == frame_b, CELL_M * np.hypot(row_a - row_b, east), np.inf)


def names(keys: Array) -> list[str]:
    """Each cell is named by its middle.

    >>> names(np.append(on_globe(*np.radians([0.0001, 0.001])), on_plan(*np.array([120, -30]))))
    ['lat 0.0004 lon 0.0013', 'x 150 y -50']
    """
    frame, row, column = _middle(keys)
    lat, lon = np.degrees([row * _CELL_RAD, column * _CELL_RAD / _narrowing(frame, row)])
    return [
        f"lat {lat[n]:.4f} lon {lon[n]:.4f}"
        if frame[n] == _GLOBE
        else f"x {column[n] * CELL_M:.0f} y {row[n] * CELL_M:.0f}"
        for n in range(len(keys))
    ]


def _narrowing(frame: Array, row: Array) -> Array:
    """The length of a row, as a share of the equator's."""
    return np.where(frame == _GLOBE, np.cos(row * _CELL_RAD), 1)


def _key(frame: Array | int, north: Array, east: Array) -> Array:
    row, column = (np.floor(cells).astype(np.int64) + _OFFSET for cells in (north, east))
    return np.asarray(~(frame << 2 * _BITS | row << _BITS | column))


def _middle(key: Array) -> tuple[Array, Array, Array]:
    """The frame, and how many cells north and east the middle lies."""
    row, column = ((~key >> shift & (1 << _BITS) - 1) - _OFFSET + 0.5 for shift in (_BITS, 0))
    return ~key >> 2 * _BITS, row, column
