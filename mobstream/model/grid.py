"""Squares of 100 m as keys of places. The keys are negative, and those of APs are not."""

import numpy as np

from mobstream.model.events import DEGREE_M, Array

CELL_M = 100
_BITS = 28
_MIDDLE = 1 << _BITS - 1
AROUND = np.array([(north << _BITS) + east for north in (-1, 0, 1) for east in (-1, 0, 1)])
"""Added to a key, they give the cell and its eight neighbours."""


def on_plan(x: Array, y: Array) -> Array:
    return _key(y, x, 0)


def on_globe(lat: Array, lon: Array) -> Array:
    """Columns are straight within a whole degree of latitude."""
    return _key(lat * DEGREE_M, lon * DEGREE_M * _narrowing(lat), 1)


def apart_m(a: Array, b: Array) -> Array:
    """Between the middles of cells. Those in different frames are a world apart."""
    (frame_a, y_a, x_a), (frame_b, y_b, x_b) = _middle(a), _middle(b)
    narrowing_a, narrowing_b = (np.where(frame_a, _narrowing(y / DEGREE_M), 1) for y in (y_a, y_b))
    east_m = (x_a / narrowing_a - x_b / narrowing_b) * narrowing_a
    return np.where(frame_a == frame_b, np.hypot(y_a - y_b, east_m), np.inf)


def name(key: int) -> str:
    """
    >>> name(on_globe(np.array(43.7044), np.array(-72.2887))), name(on_plan(*np.array([120, -30])))
    ('lat 43.7047 lon -72.2885', 'x 150 y -50')
    """
    globe, y, x = _middle(np.array(key))
    if not globe:
        return f"x {x:.0f} y {y:.0f}"
    return f"lat {y / DEGREE_M:.4f} lon {x / DEGREE_M / _narrowing(y / DEGREE_M):.4f}"


def _narrowing(lat: Array) -> Array:
    return np.asarray(np.cos(np.radians(np.floor(lat).clip(-90, 89) + 0.5)))


def _key(north_m: Array, east_m: Array, frame: int) -> Array:
    row, column = ((metres // CELL_M).astype(np.int64) + _MIDDLE for metres in (north_m, east_m))
    return np.asarray(~(frame << 2 * _BITS | row << _BITS | column))


def _middle(key: Array) -> tuple[Array, Array, Array]:
    row, column = ((~key >> shift & (1 << _BITS) - 1) - _MIDDLE + 0.5 for shift in (_BITS, 0))
    return ~key >> 2 * _BITS & 1, row * CELL_M, column * CELL_M
