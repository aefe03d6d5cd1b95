"""Survey readings too loud to be true, which some phones give in place of a faint one."""

from dataclasses import replace

import numpy as np

from mobstream.positioning.survey import Survey

_LOUDEST_DBM = -20.0
_STRONG_QUANTILE, _ABOVE_STRONG_DB = 0.98, 15.0


def without_glitches(survey: Survey) -> Survey:
    """Leave out readings over −20 dBm that are also 15 dB over the survey's strong ones.

    A scan or a radio that has no other readings keeps them, so scans and radios stay as they are.
    """
    scans = survey.scans
    if scans.rssi_dbm.max() <= _LOUDEST_DBM:
        return survey
    strong_dbm = np.quantile(scans.rssi_dbm, _STRONG_QUANTILE)
    sound = scans.rssi_dbm <= max(_LOUDEST_DBM, strong_dbm + _ABOVE_STRONG_DB)
    scan = np.arange(len(scans)).repeat(np.diff(scans.offsets))
    radio = survey.radios.searchsorted(scans.radio)
    kept = sound | (np.bincount(scan, sound) == 0)[scan] | (np.bincount(radio, sound) == 0)[radio]
    offsets = np.append(0, kept.cumsum())[scans.offsets]
    scans = replace(scans, offsets=offsets, radio=scans.radio[kept], rssi_dbm=scans.rssi_dbm[kept])
    return replace(survey, scans=scans)
