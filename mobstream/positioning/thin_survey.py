"""What a survey adds to the inventory's coordinates where it has too few points to stand alone.

A radio map puts every scan among its own points, however far off they are. So away from the parts
that it covers, a scan is placed by path loss, and the survey does two things. Its points show how
path loss errs near them, which a Gaussian process carries over to scans that are placed alike. And
the radio map's answer has a share, as large as that of the scan's likely places that are surveyed.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mobstream.model.events import Array
from mobstream.positioning.ap_layout import NO_AP
from mobstream.positioning.path_loss import SUNFLOWER, PathLoss, Placed
from mobstream.positioning.preparation import MIN_FIELD_POSITIONS, averaged, spread_out
from mobstream.positioning.radio_map import Located
from mobstream.positioning.survey import Survey

# Chosen on the sites of benchmarks/unsurveyed.py.
_ALIKE_SPREADS, _NOISE = 1.2, 2.5
_POINT_M = 2.5  # How far round itself a surveyed point speaks for.
_SHARE_POWER = 2  # Where few of its likely places are surveyed, a radio map is a poor guide.
_LIKELY = 1.5 * SUNFLOWER[4::8]  # A scan's likely places, in spreads from its answer.
_SAME_SCAN = 0.02  # At this Sørensen distance, a scan is all but one of the survey's.
# An AP is covered if this share of the places that it serves is within reach of a surveyed point.
_COVERED_SHARE, _REACH_M, _SERVED_SPACINGS = 0.7, 4.5, 0.5
_COVERED_LEVEL_SHARE = 0.7  # With this share of its APs covered, so is a whole level.
# So is an AP, wherever it is listed, that is the strongest or nearly so at this many positions.
_COVERING_POSITIONS, _NEARLY_DB = 9, 4.0
# The survey has another frame if the median of its n points is over a + b / √n radii off.
_FRAME_RADII = (2.0, 12.0)
_STRAY_RADII = 5.0  # A point farther off is left out.
_MOST_POINTS = 200  # Of a level, in its Gaussian process. Set by hand, to bound time.


class _Correction(NamedTuple):
    """Where path loss puts a level's surveyed points, and the weight of each in the process."""

    place: Array
    spread_m: Array
    weight: Array


class ThinSurvey:
    """A survey's points on the planes and levels of the inventory."""

    def __init__(self, survey: Survey, model: PathLoss) -> None:
        self._survey, self._model, layout = survey, model, model.layout
        first = survey.first_scan
        self._heard = layout.heard(averaged(survey, first, np.zeros(len(survey), int)))
        found = model.place(self._heard)
        floors = [floor and floor.casefold() for _, floor in survey.levels]
        named = [ap.floor and ap.floor.casefold() for ap in layout.aps]
        self._floors = np.array([floor if floor in named else "" for floor in floors], object)
        self._ap_floors = np.array(named, object)

        some = np.flatnonzero(found.ap != NO_AP)
        self._place = np.full(len(first), np.nan, complex)
        where = survey.coordinates(survey.x[first[some]], survey.y[first[some]])
        self._place[some] = layout.place_of(found.ap[some], where)
        off = np.nan_to_num(np.abs(self._place - found.place) / found.error_m, nan=np.inf)
        plane, self._level = layout.plane[found.ap], np.full(len(first), -1)
        self.covered = np.zeros(len(layout), bool)
        """By AP: whether the radio map alone places the scans in which it is strongest."""
        self.other_frame = np.zeros(len(layout), bool)
        """By AP: whether that is for want of coordinates that agree with the survey's."""
        for number in np.unique(plane[some]).tolist():
            own = some[plane[some] == number]
            if np.median(off[own]) > _FRAME_RADII[0] + _FRAME_RADII[1] / len(own) ** 0.5:
                self.other_frame[layout.plane == number] = True
            else:
                own = own[
                    (off[own] <= _STRAY_RADII)
                    & self._on_floor(survey.level[first[own]], found.ap[own])
                ]
                self._level[own] = layout.level[found.ap[own]]
        self._trees = {
            level: KDTree(_columns(self._place[self._level == level]))
            for level in np.unique(self._level[self._level >= 0]).tolist()
        }
        if len(first) >= MIN_FIELD_POSITIONS:
            self.covered |= self._often_strongest()
            for level, aps in enumerate(layout.on_level):
                if level in self._trees:
                    self.covered[aps] |= self._within_reach(aps, self._trees[level])
                self.covered[aps] |= self.covered[aps].mean() >= _COVERED_LEVEL_SHARE
        self.covered |= self.other_frame
        self._gain_db = np.zeros(len(layout))
        self._corrections: dict[int, _Correction] = {}

    def _on_floor(self, surveyed: Array, ap: Array) -> Array:
        """False where the survey's level has the name of another floor than the AP's."""
        floor = self._floors[surveyed]
        return np.asarray((floor == "") | (floor == None) | (floor == self._ap_floors[ap]), bool)  # noqa: E711

    def _often_strongest(self) -> Array:
        heard, scan = self._heard, self._heard.scan
        top_dbm = np.full(len(heard.sizes), -np.inf)
        np.maximum.at(top_dbm, scan, heard.rssi_dbm)
        strong = heard.ap[heard.rssi_dbm >= top_dbm[scan] - _NEARLY_DB]
        return np.bincount(strong, minlength=len(self.covered)) >= _COVERING_POSITIONS

    def _within_reach(self, aps: Array, points: KDTree) -> Array:
        model, layout = self._model, self._model.layout
        steps = model.reach_m[aps, None] * SUNFLOWER
        served = np.abs(steps) <= _SERVED_SPACINGS * layout.spacing_m[aps, None]
        weight = np.exp(model.prior[aps]) * served
        gap_m = points.query(_columns(layout.place[aps, None] + steps))[0]
        reached = gap_m <= _REACH_M
        return np.asarray((weight * reached).sum(axis=1) >= _COVERED_SHARE * weight.sum(axis=1))

    def improve(self, found: Placed, mapped: Located, distance: Array, gain_db: Array) -> Placed:
        """Take scans as path loss placed them under `gain_db`, and as `RadioMap.match` did."""
        layout = self._model.layout
        if not np.array_equal(gain_db, self._gain_db):
            self._gain_db, self._corrections = gain_db.copy(), {}
        place, error_m, level = found.place.copy(), found.error_m.copy(), layout.level[found.ap]
        theirs = layout.place_of(found.ap, self._survey.coordinates(mapped.x, mapped.y))
        usable = np.isfinite(theirs) & self._on_floor(mapped.level, found.ap)
        for number in self._trees.keys() & set(level.tolist()):
            own, known = np.flatnonzero(level == number), self._correction(number)
            spread_m = found.spread_m[own]
            alike = _alike(found.place[own], spread_m, known.place, known.spread_m)
            place[own] += (alike * known.weight).sum(axis=1)
            gap_m = self._trees[number].query(
                _columns(place[own, None] + spread_m[:, None] * _LIKELY)
            )[0]
            share = np.exp(-((gap_m / _POINT_M) ** 2) / 2).mean(axis=1) ** _SHARE_POWER
            share = np.maximum(share, np.exp(-((distance[own] / _SAME_SCAN) ** 2)))
            own, share = own[usable[own]], share[usable[own]]
            place[own] += share * (theirs[own] - place[own])
            error_m[own] += share * (np.fmin(mapped.error_m[own], error_m[own]) - error_m[own])
        return found._replace(place=place.round(6), error_m=error_m.round(3))

    def _correction(self, level: int) -> _Correction:
        if level not in self._corrections:
            points = np.flatnonzero(self._level == level)
            points = points[spread_out(points, _MOST_POINTS)]
            heard = self._heard.take(points)
            found = self._model.place(heard, self._gain_db[heard.ap])
            same = self._model.layout.level[found.ap] == level
            place, spread_m = found.place[same], found.spread_m[same]
            between = _alike(place, spread_m, place, spread_m) + _NOISE * np.eye(len(place))
            weight = np.linalg.solve(between, self._place[points[same]] - place)
            self._corrections[level] = _Correction(place, spread_m, weight)
        return self._corrections[level]


def _alike(place: Array, spread_m: Array, other: Array, other_spread_m: Array) -> Array:
    """Gibbs's kernel, whose length at each place follows the spread there."""
    square = spread_m[:, None] ** 2 + other_spread_m**2
    near = np.exp(-(np.abs(place[:, None] - other) ** 2) / (_ALIKE_SPREADS**2 * square))
    return np.asarray(near * 2 * spread_m[:, None] * other_spread_m / square)


def _columns(place: Array) -> Array:
    return np.stack([place.real, place.imag], axis=-1)
