"""Survey scans picked and altered to stand in for live ones."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from mobstream.events import Array, Scans
from mobstream.positioning.survey import Survey

_RADIO_DRIFT_DB = 3.0
_DEVICE_OFFSET_DB = 4.0
_DEAD_SHARE = 0.1


def spread_out(position: Array, count: int) -> Array:
    """Up to `count` scans, evenly spaced in order of position."""
    order = np.argsort(position, kind="stable")
    count = min(count, len(order))
    return order[np.arange(count) * len(order) // max(count, 1)]


def take(scans: Scans, which: Array) -> Scans:
    """The scans at the indices `which`."""
    lengths = scans.offsets[which + 1] - scans.offsets[which]
    offsets = np.append(0, np.cumsum(lengths))
    readings = np.repeat(scans.offsets[which] - offsets[:-1], lengths) + np.arange(offsets[-1])
    return Scans(offsets, scans.radio[readings], scans.rssi_dbm[readings], scans.heading_deg[which])


def aged(scans: Scans, rng: np.random.Generator) -> Scans:
    """The scans as another phone might take them later, when APs have drifted and some are gone."""
    scan = np.arange(len(scans)).repeat(np.diff(scans.offsets))
    rssi_dbm = scans.rssi_dbm + rng.normal(0, _RADIO_DRIFT_DB, len(scan))
    rssi_dbm += rng.normal(0, _DEVICE_OFFSET_DB, len(scans))[scan]
    kept = (rng.random(len(scan)) > _DEAD_SHARE) & (rssi_dbm >= scans.rssi_dbm.min(initial=0))
    offsets = np.append(0, np.bincount(scan[kept], minlength=len(scans)).cumsum())
    return Scans(offsets, scans.radio[kept], rssi_dbm[kept].astype(np.float32), scans.heading_deg)


def averaged(survey: Survey, which: Array, facing: Array) -> Scans:
    """For each scan in `which`, the mean of those at its position with the same `facing`.

    This is what a device reports if it stands still and averages.
    """
    scans = survey.scans
    _, stance = np.unique(survey.position * (facing.max() + 1) + facing, return_inverse=True)
    entry = stance.repeat(np.diff(scans.offsets)), survey.radios.searchsorted(scans.radio)
    heard = csr_array((np.ones(len(scans.radio)), entry))
    mean_dbm = csr_array((scans.rssi_dbm.astype(np.float64), entry)).data / heard.data
    means = Scans(heard.indptr, survey.radios[heard.indices], mean_dbm, np.empty(heard.shape[0]))
    return replace(take(means, stance[which]), heading_deg=scans.heading_deg[which])
