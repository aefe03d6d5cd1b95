"""Where the inventory's APs are, as arrays, and which are next to which.

A place is a complex number, east + i · north, in metres on the plane of its building.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mobstream.model.events import Array, Scans, run_starts
from mobstream.model.ids import name_id, radio_id
from mobstream.model.inventory import AccessPoint, Inventory
from mobstream.positioning.degrees import Origin

NO_AP = -1
NEIGHBOURS = 24
# Chosen on the sites of benchmarks/unsurveyed.py.
_SPACING_RANK = 3
_SPACINGS_M = (6.0, 40.0)
_STRONGEST_SHARE = 0.5  # Between the mean of an AP's radios in dB and their mean power.
SAME_PLACE_M = 1.0
_DISTANCES_A_BLOCK = 1 << 20


class Heard(NamedTuple):
    """Scan s heard `ap[i]` at `rssi_dbm[i]`, for i in `starts[s]:starts[s + 1]`. APs ascend."""

    starts: Array
    ap: Array
    rssi_dbm: Array

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    @property
    def scan(self) -> Array:
        """The scan of each reading."""
        return np.arange(len(self.starts) - 1).repeat(self.sizes)

    def take(self, which: Array) -> "Heard":
        sizes = self.sizes[which]
        starts = np.append(0, sizes.cumsum())
        readings = (self.starts[which] - starts[:-1]).repeat(sizes) + np.arange(starts[-1])
        return Heard(starts, self.ap[readings], self.rssi_dbm[readings])

    def strongest(self) -> Array:
        """Each scan's strongest AP, or `NO_AP`."""
        scan, some = self.scan, self.sizes > 0
        top_dbm, top = np.zeros(len(some)), np.full(len(some), NO_AP)
        top_dbm[some] = np.maximum.reduceat(self.rssi_dbm, self.starts[:-1][some])
        tops = np.flatnonzero(self.rssi_dbm == top_dbm[scan])
        top[some] = self.ap[tops[run_starts(scan[tops])]]
        return top


class ApLayout:
    """The APs that have coordinates, numbered in the inventory's order.

    A building's plane is its x and y, or else metres from its first AP. If only some of its APs
    have degrees, and only some have x and y, the APs outside the larger group get a plane apart.
    """

    def __init__(self, inventory: Inventory) -> None:
        self.aps = aps = [ap for ap in inventory.aps if ap.x is not None or ap.lat is not None]
        self.coordinates = np.array([(a.x, a.y, a.lat, a.lon) for a in aps], float).reshape(-1, 4)
        self.ids = np.array([name_id(ap.name) for ap in aps], np.int64)
        radios = {radio_id(name): n for n, ap in enumerate(aps) for name in (ap.name, *ap.aliases)}
        self._radios, self._of_radio = np.array(sorted(radios.items()), np.int64).reshape(-1, 2).T
        self.place = np.zeros(len(aps), complex)
        self.plane, self.level = np.zeros((2, len(aps)), np.int64)
        self.storey = np.zeros(len(aps))
        self.on_level: list[Array] = []
        self.neighbours = np.full((len(aps), NEIGHBOURS), NO_AP)
        """Each AP itself, and then the nearest on its level."""
        self.spacing_m = np.zeros(len(aps))
        """The distance to the third nearest other place with an AP, on its level."""
        self._planes: list[_Plane] = []
        for own, on_plan in _planes(aps):
            plane = _Plane.of(self.coordinates[own], on_plan)
            x, y, lat, lon = self.coordinates[own].T
            self.place[own] = x + 1j * y if on_plan else plane.from_degrees(lat, lon)
            self.plane[own] = len(self._planes)
            self._planes.append(plane)
            floors = np.array([aps[n].floor or "" for n in own])
            for floor, storey in _storeys(sorted(set(floors.tolist()))).items():
                self._add_level(own[floors == floor], storey)

    def __len__(self) -> int:
        return len(self.aps)

    def _add_level(self, own: Array, storey: float) -> None:
        self.level[own], self.storey[own] = len(self.on_level), storey
        self.on_level.append(own)
        places = np.unique(self.place[own].round())
        for block in np.array_split(own, len(own) ** 2 // _DISTANCES_A_BLOCK + 1):
            apart_m = np.abs(self.place[block, None] - self.place[own]).round(2)
            apart_m[block[:, None] == own] = -1
            nearest = own[apart_m.argsort(axis=1, kind="stable")[:, :NEIGHBOURS]]
            self.neighbours[block, : nearest.shape[1]] = nearest
            gaps_m = np.abs(self.place[block, None] - places)
            gaps_m = np.sort(np.where(gaps_m > SAME_PLACE_M, gaps_m, np.inf))[:, :_SPACING_RANK]
            gap_m = np.where(np.isfinite(gaps_m), gaps_m, 0).max(axis=1)
            self.spacing_m[block] = np.where(gap_m > 0, gap_m, np.inf).clip(*_SPACINGS_M)

    def heard(self, scans: Scans) -> Heard:
        """The scans' readings of these APs. The radios of one AP make one reading."""
        slot = self._radios.searchsorted(scans.radio)
        known = np.flatnonzero(slot < len(self._radios))
        known = known[self._radios[slot[known]] == scans.radio[known]]
        scan = np.arange(len(scans)).repeat(np.diff(scans.offsets))[known]
        keys, key = np.unique(scan * len(self) + self._of_radio[slot[known]], return_inverse=True)
        rssi_dbm, radios = scans.rssi_dbm[known].astype(float), np.bincount(key)
        mean_dbm = np.bincount(key, rssi_dbm) / radios
        power_dbm = 10 * np.log10(np.bincount(key, 10 ** (rssi_dbm / 10)) / radios)
        # Rounded, since NumPy's vector and scalar powers may differ in the last bit.
        rssi_dbm = (mean_dbm + _STRONGEST_SHARE * (power_dbm - mean_dbm)).round(3)
        scan, ap = np.divmod(keys, max(len(self), 1))
        return Heard(scan.searchsorted(np.arange(len(scans) + 1)), ap, rssi_dbm)

    def coordinates_of(self, ap: Array, place: Array) -> Array:
        """Rows of x, y, lat and lon for places near these APs; NaN where the AP has none."""
        found = self.coordinates[ap]
        for plane, rows in self._by_plane(ap):
            on_plan, on_globe = plane.steps(place[rows] - self.place[ap[rows]])
            x, y, lat, lon = found[rows].T
            east_m, north_m = plane.origin.to_metres(lat, lon)
            lat, lon = plane.origin.to_degrees(east_m + on_globe.real, north_m + on_globe.imag)
            on_plan = np.round(x + 1j * y + on_plan, 3)
            found[rows] = np.column_stack([on_plan.real, on_plan.imag, lat.round(8), lon.round(8)])
        return found

    def place_of(self, ap: Array, coordinates: Array) -> Array:
        """The reverse of `coordinates_of`. NaN where a row shares no kind with its AP."""
        place = np.full(len(ap), np.nan, complex)
        for plane, rows in self._by_plane(ap):
            ours, theirs = self.coordinates[ap[rows]].T, coordinates[rows].T
            on_plan = theirs[0] - ours[0] + 1j * (theirs[1] - ours[1])
            on_globe = plane.from_degrees(*theirs[2:]) - plane.from_degrees(*ours[2:])
            if plane.on_plan:
                step = np.where(np.isnan(on_plan), plane.to_plan(on_globe), on_plan)
            else:
                step = np.where(np.isnan(on_globe), plane.to_globe(on_plan), on_globe)
            place[rows] = self.place[ap[rows]] + step
        return place

    def _by_plane(self, ap: Array) -> Iterator[tuple["_Plane", Array]]:
        plane = self.plane[ap]
        for number in np.unique(plane).tolist():
            yield self._planes[number], np.flatnonzero(plane == number)


class _Plane(NamedTuple):
    """How a step on a building's plan lies on the globe: perhaps `mirrored`, and times `turn`."""

    on_plan: bool
    origin: Origin
    mirrored: bool
    turn: complex

    @classmethod
    def of(cls, coordinates: Array, on_plan: bool) -> "_Plane":
        """Fitted to the APs that have both kinds. If they cannot tell, x runs east and y north."""
        degrees = coordinates[np.isfinite(coordinates[:, 2]), 2:]
        plain = cls(on_plan, Origin(*degrees[0]) if len(degrees) else Origin(0, 0), False, 1)
        x, y, lat, lon = coordinates[np.isfinite(coordinates).all(axis=1)].T
        if not len(x):
            return plain
        plan, globe = (z - z.mean() for z in (x + 1j * y, plain.from_degrees(lat, lon)))
        size = np.vdot(plan, plan).real
        direct, mirror = np.vdot(plan, globe), np.vdot(plan.conj(), globe)
        # APs on one line fit both ways alike, so a mirror must fit clearly better.
        mirrored = bool(abs(mirror) > 1.001 * abs(direct))
        if size < SAME_PLACE_M**2 or not abs(turn := mirror if mirrored else direct):
            return plain
        return plain._replace(mirrored=mirrored, turn=complex(turn / size))

    def from_degrees(self, lat: Array, lon: Array) -> Array:
        east_m, north_m = self.origin.to_metres(lat, lon)
        return east_m + 1j * north_m

    def to_globe(self, step: Array) -> Array:
        return (step.conj() if self.mirrored else step) * self.turn

    def to_plan(self, step: Array) -> Array:
        return (step / self.turn).conj() if self.mirrored else step / self.turn

    def steps(self, step: Array) -> tuple[Array, Array]:
        """A step on this plane, as one on the plan and as one on the globe."""
        return (step, self.to_globe(step)) if self.on_plan else (self.to_plan(step), step)


def _planes(aps: list[AccessPoint]) -> Iterator[tuple[Array, bool]]:
    """The APs of each plane, and whether it is that of their x and y."""
    buildings = defaultdict(list)
    for number, ap in enumerate(aps):
        buildings[ap.building].append(number)
    for own in map(np.array, buildings.values()):
        has_x, has_lat = np.array([(aps[n].x is not None, aps[n].lat is not None) for n in own]).T
        on_plan = has_x if has_x.sum() >= has_lat.sum() else ~has_lat
        yield from ((own[on_plan == kind], kind) for kind in (True, False) if kind in on_plan)


def _storeys(floors: list[str]) -> dict[str, float]:
    """Floors that are all whole numbers are that many storeys apart, and others in name order."""
    numbered = all(floor.removeprefix("-").isdecimal() for floor in floors)
    return {floor: float(floor) if numbered else rank for rank, floor in enumerate(floors)}
