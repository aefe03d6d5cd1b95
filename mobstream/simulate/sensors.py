"""What some devices report about themselves: RSSI scans and GPS fixes, with the true places."""

import numpy as np

from mobstream.events import Array
from mobstream.simulate.campus import MAX_APS_A_BUILDING, Campus, lat_lon
from mobstream.simulate.clock import MINUTE_S, ticks
from mobstream.simulate.movement import LONGEST_WALK_S
from mobstream.simulate.population import Population
from mobstream.simulate.radio import UNHEARD, Radio

SCAN_INTERVAL_S = 10 * MINUTE_S
INDOOR_FIX_INTERVAL_S = 10 * MINUTE_S
WALKING_FIX_INTERVAL_S = MINUTE_S
INDOOR_ACCURACY_M, OUTDOOR_ACCURACY_M = 25.0, 6.0
ACCURACY_LOG_SPREAD = 0.6
# Phones state accuracy as the radius that holds 68% of fixes: √(−2 ln 0.32) σ in two dimensions.
_SIGMAS_IN_ACCURACY = 1.51
OUTDOORS = -1

# The true place. Outdoors, `building` and `floor` are `OUTDOORS`.
_TRUTH = [
    ("ts", "i8"),
    ("device", "i4"),
    ("building", "i4"),
    ("floor", "i4"),
    ("x", "f8"),
    ("y", "f8"),
]
SCAN = np.dtype([*_TRUTH, ("rssi_dbm", "i1", MAX_APS_A_BUILDING)])
# `lat` and `lon` are as reported, error included.
FIX = np.dtype([*_TRUTH, ("lat", "f8"), ("lon", "f8"), ("accuracy_m", "f8")])


def take_scans(
    stays: Array, campus: Campus, population: Population, radio: Radio, rng: np.random.Generator
) -> Array:
    """`SCAN` rows in time order. Devices scan only indoors."""
    own = stays.compress(population.scan_devices[stays["device"]])
    scans = _sample_stays(own, campus, population, SCAN_INTERVAL_S, SCAN)
    scans["rssi_dbm"] = radio.scan(scans, rng)
    return _by_time(scans.compress((scans["rssi_dbm"] != UNHEARD).any(axis=1)))


def take_fixes(
    stays: Array, campus: Campus, population: Population, rng: np.random.Generator
) -> Array:
    """`FIX` rows in time order: sparse and coarse indoors, frequent and fine on walks."""
    own = stays.compress(population.gps_devices[stays["device"]])
    indoors = _sample_stays(own, campus, population, INDOOR_FIX_INTERVAL_S, FIX)
    fixes = _by_time(np.concatenate([indoors, _sample_walks(own, population)]))
    median_m = np.where(fixes["building"] == OUTDOORS, OUTDOOR_ACCURACY_M, INDOOR_ACCURACY_M)
    fixes["accuracy_m"] = np.ceil(median_m * rng.lognormal(0, ACCURACY_LOG_SPREAD, len(fixes)))
    east_m, north_m = rng.normal(0, fixes["accuracy_m"] / _SIGMAS_IN_ACCURACY, (2, len(fixes)))
    fixes["lat"], fixes["lon"] = np.round(lat_lon(fixes["x"] + east_m, fixes["y"] + north_m), 6)
    return fixes


def _sample_stays(
    stays: Array, campus: Campus, population: Population, interval_s: int, dtype: np.dtype[np.void]
) -> Array:
    phase_s = population.timer_phase_s[stays["device"]]
    stay, ts = ticks(stays["start"], stays["end"], phase_s, interval_s)
    rows = np.zeros(len(ts), dtype)
    rows["ts"] = ts
    for column in ("device", "x", "y"):
        rows[column] = stays[column][stay]
    for column in ("building", "floor"):
        rows[column] = campus.aps[column][stays["ap"][stay]]
    return rows


def _sample_walks(stays: Array, population: Population) -> Array:
    """Points on the straight line between stays. A gap longer than a walk was spent off campus."""
    before, after = stays[:-1], stays[1:]
    walks = before["device"] == after["device"]
    walks &= after["start"] - before["end"] <= LONGEST_WALK_S
    before, after = before[walks], after[walks]
    phase_s = population.timer_phase_s[before["device"]]
    walk, ts = ticks(before["end"], after["start"], phase_s, WALKING_FIX_INTERVAL_S)
    before, after = before[walk], after[walk]
    progress = (ts - before["end"]) / (after["start"] - before["end"])
    rows = np.zeros(len(ts), FIX)
    rows["ts"], rows["device"] = ts, before["device"]
    rows["building"] = rows["floor"] = OUTDOORS
    for axis in "xy":
        rows[axis] = before[axis] + progress * (after[axis] - before[axis])
    return rows


def _by_time(rows: Array) -> Array:
    return rows.take(np.argsort(rows["ts"], kind="stable"))
