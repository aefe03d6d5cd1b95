"""Where a survey has no scans, between places where it has."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import Delaunay, KDTree

from mobstream.model.events import Array
from mobstream.positioning.survey import Level, Survey

# Set by hand. A wider gap is taken for the space between buildings.
_RADII_M, _LEAST_SPACINGS = (3.0, 30.0), 1.6
_RIM, _WIDEST_OPENING = 1.5, 2 * np.pi / 3


class Gap(NamedTuple):
    """A disc with no surveyed position in it."""

    level: Level
    x: float
    y: float
    radius_m: float


def gaps(survey: Survey, count: int = 5) -> list[Gap]:
    """Up to `count` empty discs that are large for the survey's spacing, the largest first.

    A disc spans a break between two surveyed parts, or fills a hole with positions all round it.
    """
    first, found = survey.first_scan, []
    place = np.column_stack([survey.x, survey.y])[first]
    for number, level in enumerate(survey.levels):
        if len(points := place[survey.level[first] == number]) > 1:
            middle = points.mean(axis=0)
            for at, radius_m in _discs(points - middle, count):
                x, y = (at + middle).tolist()
                found.append(Gap(level, x, y, radius_m))
    return sorted(found, key=lambda gap: -gap.radius_m)[:count]


def _discs(points: Array, count: int) -> list[tuple[Array, float]]:
    tree = KDTree(points)
    # To the second nearest, since scattered positions often come in pairs.
    spacing_m = np.median(tree.query(points, [min(3, len(points))])[0])
    # Joggled, and inside a far frame, so that any points can be triangulated, even on one line.
    frame = 100 * np.abs(points).max() * np.array([(-1, -1), (1, -1), (0, 1)])
    triangles = Delaunay(np.vstack([points, frame]), qhull_options="QJ").simplices
    holes = _circumcentres(points[triangles[(triangles < len(points)).all(axis=1)]])
    centres = np.vstack([_breaks(points, triangles), holes])
    radius_m = np.asarray(tree.query(centres)[0])
    large = (radius_m >= max(_RADII_M[0], _LEAST_SPACINGS * spacing_m)) & (radius_m <= _RADII_M[1])
    discs: list[tuple[Array, float]] = []
    for i in sorted(np.flatnonzero(large).tolist(), key=lambda i: -radius_m[i]):
        at, r = centres[i], float(radius_m[i])
        apart = all(np.hypot(*(at - other)) > r + size for other, size in discs)
        if apart and (i < len(centres) - len(holes) or _is_ringed(tree, at, r)):
            discs.append((at, r))
        if len(discs) == count:
            break
    return discs


def _breaks(points: Array, triangles: Array) -> Array:
    """The middles of the links of the shortest tree that joins the points."""
    sides = np.stack([triangles, np.roll(triangles, 1, axis=1)], axis=-1).reshape(-1, 2)
    a, b = np.unique(np.sort(sides[(sides < len(points)).all(axis=1)]), axis=0).T.astype(np.int32)
    lengths = coo_array((np.hypot(*(points[a] - points[b]).T), (a, b)), (len(points),) * 2)
    a, b = minimum_spanning_tree(lengths).nonzero()
    return np.asarray((points[a] + points[b]) / 2)


def _circumcentres(corners: Array) -> Array:
    """Of the triangles that are not flat."""
    a, b, c = (corners @ np.array([1, 1j])).T
    u, v = b - a, c - a
    area = (u.conj() * v).imag
    a, u, v, area = (each[np.abs(area) > 1e-6] for each in (a, u, v, area))
    centre = a + (np.abs(u) ** 2 * v - np.abs(v) ** 2 * u) / (2j * area)
    return np.column_stack([centre.real, centre.imag])


def _is_ringed(tree: KDTree, centre: Array, radius_m: float) -> bool:
    east, north = (tree.data[tree.query_ball_point(centre, _RIM * radius_m)] - centre).T
    angles = np.sort(np.arctan2(north, east))
    return bool(np.diff(angles, append=angles[0] + 2 * np.pi).max() < _WIDEST_OPENING)
