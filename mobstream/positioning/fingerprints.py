"""A survey's fingerprints, indexed by radio, and the search for those nearest to a scan.

A fingerprint gives each radio a signal that is 0 where it was not heard. Both distances then
need only the radios that a scan and a fingerprint share, so an inverted index finds them exactly:

    Sørensen    Σ|q − f| / Σ(q + f)  =  1 − 2 Σ min(q, f) / (Σq + Σf)
    Euclidean   √Σ(q − f)²           =  √(Σq² + Σf² − 2 Σ q f)

Radios that the survey never heard are left out of a scan: a new AP says nothing about the place.
"""

import math
from typing import NamedTuple

import numpy as np

from mobstream.events import Array, Scans
from mobstream.kernels import kernel
from mobstream.positioning.survey import Survey

UNHEARD_DBM = -105.0
NO_POSITION = -1


class Neighbours(NamedTuple):
    """For each scan, a row of positions, nearest first, and their distances in signal space.

    A row with too few neighbours ends in `NO_POSITION`, at an infinite distance.
    """

    position: Array
    distance: Array


class Fingerprints:
    """The fingerprints of each surveyed position, which is as near as the nearest of them.

    By Sørensen distance, each scan is a fingerprint, so that phones and headings stay apart. By
    Euclidean distance, a position has one: the paper's mean over the scans that heard each radio.
    Where under half of them did, the mean fades, or one stray reading would count in full.
    """

    def __init__(self, survey: Survey, euclidean: bool) -> None:
        scans_at = np.bincount(survey.position)
        if euclidean:
            of_scan, self._firsts = survey.position, np.arange(len(scans_at) + 1)
        else:
            of_scan = np.argsort(np.argsort(survey.position, kind="stable"))
            self._firsts = np.append(0, np.cumsum(scans_at))
        count = self._firsts[-1]
        radios, radio = np.unique(survey.scans.radio, return_inverse=True)
        of_reading = np.repeat(of_scan, np.diff(survey.scans.offsets))
        cells, cell = np.unique(radio * count + of_reading, return_inverse=True)
        radio, fingerprint = np.divmod(cells, count)
        strengths, strength = np.unique(survey.scans.rssi_dbm, return_inverse=True)
        signals = np.array([_signal(float(rssi_dbm), euclidean) for rssi_dbm in strengths])
        shares = np.maximum(np.bincount(cell), np.bincount(of_scan)[fingerprint] / 2)

        self.positions = len(scans_at)
        self._euclidean = euclidean
        # Position p has the fingerprints `_firsts[p]:_firsts[p + 1]`. `_radios[r]` has
        # `_signal[i]` in `_fingerprint[i]`, for i in `_starts[r]:_starts[r + 1]`. Unsigned indices
        # spare the kernel a check for negative ones.
        self._firsts = self._firsts.astype(np.uint64)
        self._radios = radios.astype(np.int64)
        self._starts = np.searchsorted(radio, np.arange(len(radios) + 1)).astype(np.uint64)
        self._fingerprint = fingerprint.astype(np.uint32)
        self._signal = np.bincount(cell, signals[strength]) / shares
        self._size = np.bincount(fingerprint, self._signal**2 if euclidean else self._signal)

    def nearest(self, scans: Scans, k: int, hidden: Array | None = None) -> Neighbours:
        """The `k` nearest positions to each scan `i`, leaving out position `hidden[i]`.

        A scan that shares no radio with any of them has no neighbours. By Sørensen distance, a
        position that shares none is never a neighbour. Ties go to the lower position.
        """
        found = Neighbours(np.empty((len(scans), k), np.int64), np.empty((len(scans), k)))
        slot = self._radios.searchsorted(scans.radio)
        known = self._radios.take(slot, mode="clip") == scans.radio
        _search(
            np.ascontiguousarray(scans.offsets, np.int64),
            np.where(known, slot, -1),
            scans.rssi_dbm.astype(np.float64),
            np.full(len(scans), NO_POSITION) if hidden is None else hidden,
            (self._starts, self._fingerprint, self._signal, self._size, self._firsts),
            self._euclidean,
            np.zeros(len(self._size)),
            *found,
        )
        return found


def _signal(rssi_dbm: float, euclidean: bool) -> float:
    """Decibels above the unheard level, or ((rssi + 105) / 105)ᵉ. A heard radio is never 0."""
    above_db = max(rssi_dbm - UNHEARD_DBM, 1.0)
    return above_db if euclidean else math.pow(above_db / -UNHEARD_DBM, math.e)


_compiled_signal = kernel(_signal)


@kernel
def _search(
    offsets: Array,
    radio: Array,
    rssi_dbm: Array,
    hidden: Array,
    index: tuple[Array, Array, Array, Array, Array],
    euclidean: bool,
    shared: Array,
    nearest: Array,
    distance: Array,
) -> None:
    """Fill `nearest` and `distance`. `shared` is Σ q f or Σ min(q, f), and 0 between scans."""
    starts, fingerprint, signal, size, firsts = index
    last = nearest.shape[1] - 1
    for scan in range(len(nearest)):
        own_size = 0.0
        for reading in range(offsets[scan], offsets[scan + 1]):
            if radio[reading] < 0:
                continue
            q = _compiled_signal(rssi_dbm[reading], euclidean)
            own_size += q * q if euclidean else q
            for i in range(starts[radio[reading]], starts[radio[reading] + 1]):
                shared[fingerprint[i]] += q * signal[i] if euclidean else min(q, signal[i])

        for rank in range(last + 1):
            nearest[scan, rank], distance[scan, rank] = NO_POSITION, math.inf
        farthest, overlaps = math.inf, False
        for position in range(len(firsts) - 1):
            d, overlap = math.inf, False
            for f in range(firsts[position], firsts[position + 1]):
                common, shared[f] = shared[f], 0.0
                both = own_size + size[f]
                overlap |= common > 0
                if euclidean:
                    d = min(d, math.sqrt(max(both - 2 * common, 0.0)))
                elif common > 0:
                    d = min(d, 1 - 2 * common / both)
            if position == hidden[scan]:
                continue
            overlaps |= overlap
            if d < farthest:
                rank = last
                while rank > 0 and d < distance[scan, rank - 1]:
                    nearest[scan, rank] = nearest[scan, rank - 1]
                    distance[scan, rank] = distance[scan, rank - 1]
                    rank -= 1
                nearest[scan, rank], distance[scan, rank] = position, d
                farthest = distance[scan, last]
        if not overlaps:
            for rank in range(last + 1):
                nearest[scan, rank], distance[scan, rank] = NO_POSITION, math.inf
