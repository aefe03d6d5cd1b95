"""A survey's fingerprints, indexed by radio, and the search for those nearest to a scan.

A fingerprint gives each radio a signal that is 0 where it was not heard. The Sørensen distance then
needs only the radios that a scan and a fingerprint share, so an inverted index finds it exactly:

    Σ|q − f| / Σ(q + f)  =  1 − 2 Σ min(q, f) / (Σq + Σf)
"""

import math
from typing import NamedTuple

import numpy as np

from mobstream.kernels import inner
from mobstream.model.events import Array
from mobstream.positioning.survey import Survey

UNHEARD_DBM = -105.0
NO_POSITION = -1
PER_POSITION = 8


class Neighbours(NamedTuple):
    """For each scan, a row of positions, nearest first, and their distances in signal space.

    A row with too few neighbours ends in `NO_POSITION`, at an infinite distance.
    """

    position: Array
    distance: Array


class Fingerprints(NamedTuple):
    """Radio r has `signal[i]` in `fingerprint[i]`, for i in `starts[r]:starts[r + 1]`.

    Fingerprint f has Σf = `size[f]`, and belongs to `position[f]`. Unsigned indices spare the
    kernel a check for negative ones.
    """

    starts: Array
    fingerprint: Array
    signal: Array
    size: Array
    position: Array


def index_fingerprints(survey: Survey) -> Fingerprints:
    """Average each position's scans in up to `PER_POSITION` runs, by heading and then as taken.

    The runs keep phones and headings apart, and bound the cost of a position surveyed at length.
    """
    scans, scans_at = survey.scans, np.bincount(survey.position)
    order = np.lexsort((scans.heading_deg, survey.position))
    turn = np.argsort(order) - (np.cumsum(scans_at) - scans_at)[survey.position]
    runs = np.minimum(scans_at, PER_POSITION)
    run = turn * runs[survey.position] // scans_at[survey.position]
    of_scan = (np.cumsum(runs) - runs)[survey.position] + run
    count = runs.sum()
    keys = survey.radios.searchsorted(scans.radio) * count + of_scan.repeat(np.diff(scans.offsets))
    entries, entry = np.unique(keys, return_inverse=True)
    radio, fingerprint = np.divmod(entries, count)
    strengths, strength = np.unique(scans.rssi_dbm, return_inverse=True)
    powered = np.array([_signal(float(rssi_dbm)) for rssi_dbm in strengths])
    signal = np.bincount(entry, powered[strength]) / np.bincount(of_scan)[fingerprint]
    return Fingerprints(
        radio.searchsorted(np.arange(len(survey.radios) + 1)).astype(np.uint64),
        fingerprint.astype(np.uint32),
        signal,
        np.bincount(fingerprint, signal),
        np.arange(len(runs)).repeat(runs),
    )


def _signal(rssi_dbm: float) -> float:
    """((rssi + 105) / 105)ᵉ. A heard radio is never 0."""
    return math.pow(max(rssi_dbm - UNHEARD_DBM, 1.0) / -UNHEARD_DBM, math.e)


_compiled_signal = inner(_signal)


@inner
def find_nearest(
    index: Fingerprints,
    radio: Array,
    rssi_dbm: Array,
    hidden: int,
    scratch: tuple[Array, Array],
    nearest: Array,
    distance: Array,
) -> None:
    """Fill `nearest` and `distance` for one scan. A position is as near as its nearest fingerprint.

    Only positions that share a radio with the scan count, and ties go to the lower one. `shared`
    is Σ min(q, f) for the fingerprints in `touched`, and 0 between scans.
    """
    shared, touched = scratch
    own_size, count = 0.0, 0
    for reading in range(len(radio)):
        q = _compiled_signal(rssi_dbm[reading])
        own_size += q
        for i in range(index.starts[radio[reading]], index.starts[radio[reading] + 1]):
            f = index.fingerprint[i]
            before = shared[f]
            shared[f] = before + min(q, index.signal[i])
            touched[np.uint64(count)] = f
            count += before == 0

    last = len(nearest) - 1
    for rank in range(last + 1):
        nearest[rank], distance[rank] = NO_POSITION, math.inf
    least = 0.0  # The share in common of the farthest kept, less a margin for rounding.
    for i in range(count):
        f = touched[i]
        common, both, shared[f] = shared[f], own_size + index.size[f], 0.0
        if common < least * both or index.position[f] == hidden:
            continue
        d = 1 - 2 * common / both
        position, rank = index.position[f], 0
        while rank < last and nearest[rank] != position:
            rank += 1
        if d > distance[rank] or (d == distance[rank] and position > nearest[rank]):
            continue
        while rank > 0 and (
            d < distance[rank - 1] or (d == distance[rank - 1] and position < nearest[rank - 1])
        ):
            nearest[rank], distance[rank] = nearest[rank - 1], distance[rank - 1]
            rank -= 1
        nearest[rank], distance[rank] = position, d
        least = (1 - distance[last]) / 2 - 1e-9
