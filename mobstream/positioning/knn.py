"""The estimator of Arellano, Clark, Shah and Vaughn (2020), after Nolan and Temple Lang (2015).

A position's fingerprint is its mean signal per AP over the 45° headings nearest to the scan's, and
the distance is Euclidean, in decibels. The paper hears every AP everywhere. Here a signal is its
height above `UNHEARD_DBM`, and 0 where unheard, so an index by radio gives the distance exactly:

    √Σ(q − f)² = √(Σq² + Σf² − 2 Σ q f)
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mobstream.errors import UserError
from mobstream.kernels import kernel
from mobstream.model.events import Array, Scans
from mobstream.positioning.neighbours import (
    NO_POSITION,
    UNHEARD_DBM,
    Estimate,
    Neighbours,
    SurveyedPlaces,
    Weights,
)
from mobstream.positioning.survey import Survey

# The paper's survey faces eight ways, and it averages the three nearest.
HEADINGS = 8
DEFAULT_ANGLES = 3
_NO_HEADING = HEADINGS
# Chosen by hand: see `PaperKnn` and `_stances`. The last bounds the time that choosing k takes.
MAX_CHOSEN_K = 20
_FULL_SHARE = 0.25
_TRIAL_STANCES = 2000


def first_heading(heading_deg: Array, angles: int = 1) -> Array:
    """Where the run of the `angles` nearest 45° headings starts, from 0 to 7; 8 for NaN.

    >>> first_heading(np.array([359.9, 50.0, np.nan]), 3).tolist()
    [7, 0, 8]
    """
    known = np.isfinite(heading_deg)
    steps = np.where(known, heading_deg, 0).astype(np.float64) / (360 / HEADINGS)
    return np.where(known, np.floor(steps + 1 - angles / 2) % HEADINGS, _NO_HEADING).astype(int)


class PaperKnn:
    """Finds the survey positions nearest to a scan, by the radios in `aps`, or by all of them.

    A scan without a heading is compared with every heading. So is any scan at a position that was
    not surveyed facing its way. Without `k`, it is the one up to 20 with the least squared error
    when each position is left out in turn. A `k`, `angles` or `aps` that cannot be used is a
    `UserError`.
    """

    def __init__(
        self,
        survey: Survey,
        k: int | None = None,
        weighted: bool = True,
        angles: int | None = None,
        aps: Sequence[int] = (),
    ) -> None:
        if k is not None and k < 1:
            raise UserError("positioning.k must be at least 1")
        if angles is not None and not 1 <= angles <= HEADINGS:
            raise UserError(f"positioning.angles must be from 1 to {HEADINGS}")
        self._radios = np.unique(survey.scans.radio).astype(np.int64)
        if len(aps):
            self._radios = np.intersect1d(self._radios, np.array(aps, np.int64))
        if not len(self._radios):
            raise UserError("the survey has none of the APs in positioning.aps")
        self.positions = int(survey.position.max()) + 1
        self.weighted, self._places = weighted, SurveyedPlaces.of(survey)
        headed = np.isfinite(survey.scans.heading_deg).any()
        self.angles = (angles or DEFAULT_ANGLES) if headed else HEADINGS

        position, heading, stances = _stances(survey, self._radios)
        self._index = self._index_views(position, heading, stances)
        self.k = min(k, self.positions) if k else self._choose_k(position, stances)

    def place(self, scans: Scans, hidden: Array | None = None) -> Estimate:
        """Place scan `i` at its neighbours' mean, by 1/d if weighted, without `hidden[i]`."""
        neighbours = self.nearest(scans, self.k + 1, hidden)
        return self._places.blend(neighbours, Weights(self.k, int(self.weighted), False))

    def nearest(self, scans: Scans, k: int, hidden: Array | None = None) -> Neighbours:
        """The `k` nearest positions to each scan `i`, leaving out position `hidden[i]`.

        A scan that shares no radio with any of them has no neighbours. Ties go to the lower one.
        """
        found = Neighbours(np.empty((len(scans), k), np.int64), np.empty((len(scans), k)))
        slot = self._radios.searchsorted(scans.radio)
        known = self._radios.take(slot, mode="clip") == scans.radio
        if self.angles < HEADINGS:
            view = first_heading(scans.heading_deg, self.angles)
        else:
            view = np.zeros(len(scans), int)
        _search(
            np.array(scans.offsets, np.int64),
            np.where(known, slot, -1),
            _signal(scans.rssi_dbm),
            view,
            np.full(len(scans), NO_POSITION) if hidden is None else np.array(hidden, np.int64),
            self._index,
            found.position,
            found.distance,
        )
        return found

    def _index_views(
        self, position: Array, heading: Array, stances: Scans
    ) -> tuple[Array, Array, Array, Array]:
        """Index the fingerprints of each view: a run of headings by its first, and last of all
        every heading. In view v, radio r has `signal[i]` at `at[i]` for i in
        `starts[v, r]:starts[v, r + 1]`, and position p has Σf² = `size[v, p]`.
        """
        views = [np.ones(len(position), bool)]
        if self.angles < HEADINGS:
            for first in range(HEADINGS):
                facing = (heading != _NO_HEADING) & ((heading - first) % HEADINGS < self.angles)
                views.insert(first, facing | (np.bincount(position, facing) == 0)[position])
        stance = np.repeat(np.arange(len(stances)), np.diff(stances.offsets))
        key = self._radios.searchsorted(stances.radio) * self.positions + position[stance]
        heights = stances.rssi_dbm - UNHEARD_DBM
        starts, ats, signals, sizes = [], [], [], []
        stored = 0
        for chosen in views:
            cells, cell = np.unique(key[chosen[stance]], return_inverse=True)
            radio, at = np.divmod(cells, self.positions)
            signal = np.bincount(cell, heights[chosen[stance]]) / np.bincount(position, chosen)[at]
            starts.append(radio.searchsorted(np.arange(len(self._radios) + 1)) + stored)
            stored += len(cells)
            sizes.append(np.bincount(at, signal**2, self.positions).astype(np.float64))
            ats.append(at)
            signals.append(signal)
        return np.array(starts), np.concatenate(ats), np.concatenate(signals), np.array(sizes)

    def _choose_k(self, position: Array, stances: Scans) -> int:
        """Locate each stance's mean scan without its position, as the paper's tests are means."""
        count = min(len(stances), _TRIAL_STANCES)
        trial = np.arange(count) * len(stances) // count
        lengths = np.diff(stances.offsets)[trial]
        kept = np.repeat(np.isin(np.arange(len(stances)), trial), np.diff(stances.offsets))
        scans = Scans(
            np.append(0, np.cumsum(lengths)),
            stances.radio[kept],
            stances.rssi_dbm[kept],
            stances.heading_deg[trial],
        )
        truth, places = position[trial], self._places
        neighbours = self.nearest(scans, MAX_CHOSEN_K + 1, truth)

        def squared_error(k: int) -> float:
            found = places.blend(neighbours, Weights(k, int(self.weighted), False))
            east, north = found.x - places.x[truth], found.y - places.y[truth]
            return float(np.nansum(east**2 + north**2))

        return min(range(1, MAX_CHOSEN_K + 1), key=squared_error)


def _signal(rssi_dbm: Array) -> Array:
    """Decibels above the unheard level. A heard radio is never 0."""
    return np.maximum(rssi_dbm.astype(np.float64) - UNHEARD_DBM, 1.0)


def _stances(survey: Survey, radios: Array) -> tuple[Array, Array, Scans]:
    """The position, heading number and mean scan of each stance: a position, facing one way.

    A radio's mean is over the scans that heard it. Where under a quarter did, it fades, or one
    stray reading would count in full.
    """
    scans = survey.scans
    keys = survey.position * (HEADINGS + 1) + first_heading(scans.heading_deg)
    keys, of_scan, scans_in = np.unique(keys, return_inverse=True, return_counts=True)
    position, heading = np.divmod(keys, HEADINGS + 1)
    slot = radios.searchsorted(scans.radio)
    used = radios.take(slot, mode="clip") == scans.radio
    of_reading = np.repeat(of_scan, np.diff(scans.offsets))
    cells, cell = np.unique((of_reading * len(radios) + slot)[used], return_inverse=True)
    stance, radio = np.divmod(cells, len(radios))
    heard = np.maximum(np.bincount(cell), scans_in[stance] * _FULL_SHARE)
    mean_dbm = np.bincount(cell, _signal(scans.rssi_dbm[used])) / heard + UNHEARD_DBM
    heading_deg = np.where(heading == _NO_HEADING, np.nan, heading * (360 / HEADINGS))
    offsets = stance.searchsorted(np.arange(len(keys) + 1))
    return position, heading, Scans(offsets, radios[radio], mean_dbm, heading_deg)


@kernel
def _search(
    offsets: Array,
    radio: Array,
    heard: Array,
    view: Array,
    hidden: Array,
    index: tuple[Array, Array, Array, Array],
    nearest: Array,
    distance: Array,
) -> None:
    """Fill `nearest` and `distance`. `shared` is Σ q f, and 0 between scans."""
    starts, at, signal, size = index
    shared = np.zeros(size.shape[1])
    last = nearest.shape[1] - 1
    for scan in range(len(nearest)):
        v, own_size = view[scan], 0.0
        for reading in range(offsets[scan], offsets[scan + 1]):
            r, q = radio[reading], heard[reading]
            if r >= 0:
                own_size += q * q
                for i in range(starts[v, r], starts[v, r + 1]):
                    shared[at[i]] += q * signal[i]

        for rank in range(last + 1):
            nearest[scan, rank], distance[scan, rank] = NO_POSITION, math.inf
        overlaps = False
        for position in range(len(shared)):
            common, shared[position] = shared[position], 0.0
            if position == hidden[scan]:
                continue
            overlaps |= common > 0
            d = math.sqrt(max(own_size + size[v, position] - 2 * common, 0.0))
            if d < distance[scan, last]:
                rank = last
                while rank > 0 and d < distance[scan, rank - 1]:
                    nearest[scan, rank] = nearest[scan, rank - 1]
                    distance[scan, rank] = distance[scan, rank - 1]
                    rank -= 1
                nearest[scan, rank], distance[scan, rank] = position, d
        if not overlaps:
            for rank in range(last + 1):
                nearest[scan, rank], distance[scan, rank] = NO_POSITION, math.inf


class KnnPull(NamedTuple):
    """The paper's share of an answer is `share` / (1 + (d / `half_db`)⁸), at a distance of d.

    One missed AP throws a Euclidean distance off, so the paper is only trusted on a close match.
    """

    share: float
    half_db: float

    def apply(self, found: Estimate, paper: Estimate) -> Estimate:
        """Move the places towards the paper's, where both are on one level."""
        share = self.share / (1 + np.square(np.square(np.square(paper.distance / self.half_db))))
        moves = found.level == paper.level
        return found._replace(
            x=np.where(moves, found.x + share * (paper.x - found.x), found.x),
            y=np.where(moves, found.y + share * (paper.y - found.y), found.y),
        )
