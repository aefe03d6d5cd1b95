"""Whether the sources of a cluster sit together, which points to one shared cause."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mobstream.events import DEGREE_M
from mobstream.inventory import AccessPoint

_NEAR_M = 50
_MOST = 0.75


def place_of(ap: AccessPoint) -> str:
    floor = ap.floor and f"floor {ap.floor}"
    return ", ".join(filter(None, (ap.building and f"building {ap.building}", floor)))


def whereabouts(members: Sequence[AccessPoint], fleet: Sequence[AccessPoint]) -> str:
    """Of two or more sources. A place that holds the whole fleet sets none of them apart.

    >>> aps = [AccessPoint(name, building=name[0]) for name in ("A1", "A2", "B1")]
    >>> whereabouts(aps[:2], aps), whereabouts(aps[1:], aps)
    ('together in building A', 'scattered over 2 buildings')
    """
    for name_of in (place_of, _building_of):
        place, count = Counter(map(name_of, members)).most_common(1)[0]
        if place and count >= _MOST * len(members) and any(name_of(ap) != place for ap in fleet):
            some = "" if count == len(members) else f"{count} of them "
            return f"{some}together in {place}"
    across_m = _across_m(members)
    if across_m is not None and across_m <= _NEAR_M:
        return f"together within {max(across_m, 1):.0f} m"
    buildings = {ap.building for ap in members if ap.building}
    if len(buildings) > 1:
        return f"scattered over {len(buildings)} buildings"
    if across_m is not None:
        return f"scattered over {across_m:,.0f} m"
    if not all(places := {place_of(ap) for ap in members}):
        return "locations not known"
    return f"scattered over {len(places)} floors" if len(places) > 1 else f"all in {places.pop()}"


def _building_of(ap: AccessPoint) -> str:
    return f"building {ap.building}" if ap.building else ""


def _across_m(aps: Sequence[AccessPoint]) -> float | None:
    """The diagonal of the box around them, if all have coordinates of one kind."""
    points = np.array([(ap.lat, ap.lon) for ap in aps], float)
    if np.isnan(points).any():
        points = np.array([(ap.x, ap.y) for ap in aps], float)
        # Each building may have its own origin.
        if np.isnan(points).any() or len({ap.building for ap in aps}) > 1:
            return None
    else:
        points *= DEGREE_M * np.array([1, np.cos(np.radians(points[0, 0]))])
    return float(np.hypot(*np.ptp(points, axis=0)))
