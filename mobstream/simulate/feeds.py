"""What the controller and the devices report of the true stays, with the faults of real feeds."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.model.events import Array
from mobstream.simulate.campus import MAX_APS_A_BUILDING, UNHEARD, Campus, Radio, lat_lon, read
from mobstream.simulate.incidents import Incident
from mobstream.simulate.network import SESSION
from mobstream.simulate.population import Population
from mobstream.simulate.scenario import HOUR_S, MINUTE_S, Scenario, ticks
from mobstream.simulate.timetable import LONGEST_WALK_S, TrueStays

# Events of one second are sent in this order.
EVENT_NAMES = ("leave", "seen", "join")
LEAVE, SEEN, JOIN = range(3)

# Well inside the default `stays.timeout`, so that no true stay times out.
LONGEST_KEEP_ALIVE_S = HOUR_S
LATE_LEAVE_SHARE = 0.3
LATEST_LEAVE_S = 300

ASSOC = np.dtype(
    [
        ("ts", "i8"),
        ("device", "i4"),
        ("ap", "i4"),
        ("event", "i1"),
        ("rssi_dbm", "i1"),
        ("timed_out", "?"),
    ]
)
SimulatedAssociations: TypeAlias = NDArray[np.void]

# An event is sorted as one integer, (ts, event, stay) from the high bits down. That takes a
# fraction of the time and memory of sorting records.
_STAY_BITS, _EVENT_BITS = 28, 2
_EVENTS_A_BLOCK = 1 << 18

# Plausible values for phones, set by hand and fitted to no trace.
SCAN_INTERVAL_S = 10 * MINUTE_S
INDOOR_FIX_INTERVAL_S = 10 * MINUTE_S
WALKING_FIX_INTERVAL_S = MINUTE_S
INDOOR_ACCURACY_M, OUTDOOR_ACCURACY_M = 25.0, 6.0  # Medians.
ACCURACY_LOG_SPREAD = 0.6  # The standard deviation of the accuracy's logarithm.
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
SimulatedScans: TypeAlias = NDArray[np.void]
FIX = np.dtype([*_TRUTH, ("lat", "f8"), ("lon", "f8"), ("accuracy_m", "f8")])
"""`lat` and `lon` are as reported, error included."""
SimulatedFixes: TypeAlias = NDArray[np.void]


def keep_alive_interval_s(weekday_stays: Array, wanted_events: int) -> int:
    """The interval at which keep-alives make up the events that joins and leaves fall short by."""
    joins_and_leaves = (~weekday_stays["carried_in"]).sum() + (~weekday_stays["carried_out"]).sum()
    connected_s = (weekday_stays["end"] - weekday_stays["start"]).sum()
    interval_s = connected_s / max(1, wanted_events - joins_and_leaves)
    return int(np.clip(round(interval_s), 1, LONGEST_KEEP_ALIVE_S))


def keep_alives(stays: TrueStays, timer_phase_s: Array, interval_s: int) -> Array:
    """A sort key for each `seen`. A device's timer runs on through roams and midnights."""
    after_join_s = stays["start"] + ~stays["carried_in"]
    stay, ts = ticks(after_join_s, stays["end"], timer_phase_s[stays["device"]], interval_s)
    return _pack(ts, SEEN, stay)


def joins_and_leaves(stays: TrueStays, scenario: Scenario, rng: np.random.Generator) -> Array:
    """A sort key for each `join`, and for each `leave` that is not lost."""
    following = np.roll(stays, -1)
    roams = (following["device"] == stays["device"]) & (following["start"] == stays["end"])
    late = roams & (rng.random(len(stays)) < LATE_LEAVE_SHARE)
    # A late leave comes within the next stay. Any later, the device might be back at the old AP,
    # and no reader could tell that the leave is stale.
    limit_s = np.minimum(following["end"] - following["start"], LATEST_LEAVE_S)
    leave_s = stays["end"] + (late & (limit_s > 1)) * rng.integers(1, limit_s.clip(min=2))
    lost = rng.random(len(stays)) < scenario.lost_leave_share
    joining = np.flatnonzero(~stays["carried_in"])
    leaving = np.flatnonzero(~stays["carried_out"] & ~lost)
    return np.concatenate(
        [_pack(stays["start"][joining], JOIN, joining), _pack(leave_s[leaving], LEAVE, leaving)]
    )


def report(
    keys: Array, stays: TrueStays, campus: Campus, radio: Radio, rng: np.random.Generator
) -> SimulatedAssociations:
    """The `ASSOC` rows of the sort keys, in time order. Sorts `keys` in place."""
    keys.sort()
    device, ap = stays["device"].copy(), stays["ap"].copy()
    floor, timed_out = campus.aps["floor"][ap], np.zeros(len(stays), bool)
    if stays.dtype == SESSION:
        floor, timed_out = stays["floor"], stays["end"] == stays["expires"]
    mean_dbm = radio.mean_dbm(ap, stays["x"], stays["y"], floor)
    events = np.empty(len(keys), ASSOC)
    for at in range(0, len(keys), _EVENTS_A_BLOCK):
        key, block = keys[at : at + _EVENTS_A_BLOCK], events[at : at + _EVENTS_A_BLOCK]
        stay = key & ((1 << _STAY_BITS) - 1)
        block["ts"] = key >> (_STAY_BITS + _EVENT_BITS)
        block["event"] = (key >> _STAY_BITS) & ((1 << _EVENT_BITS) - 1)
        block["device"], block["ap"] = device[stay], ap[stay]
        # A leave carries no strength, since the device has gone.
        block["rssi_dbm"] = read(mean_dbm[stay], rng) * (block["event"] != LEAVE)
        block["timed_out"] = timed_out[stay] & (block["event"] == LEAVE)
    return events


def _pack(ts: Array, event: int, stay: Array) -> Array:
    ts <<= _STAY_BITS + _EVENT_BITS
    ts |= event << _STAY_BITS
    ts |= stay
    return ts


def take_scans(
    stays: TrueStays,
    campus: Campus,
    population: Population,
    radio: Radio,
    outages: list[Incident],
    rng: np.random.Generator,
) -> SimulatedScans:
    """`SCAN` rows in time order. Devices scan only indoors."""
    own = stays.compress(population.scan_devices[stays["device"]])
    scans = _sample_stays(own, campus, population, SCAN_INTERVAL_S, SCAN)
    scans["rssi_dbm"] = radio.scan(scans, rng)
    for dead in outages:
        during = (scans["ts"] >= dead.start_s) & (scans["ts"] < dead.end_s)
        column = dead.subject - campus.first_ap[dead.building]
        scans["rssi_dbm"][during & (scans["building"] == dead.building), column] = UNHEARD
    return _by_time(scans.compress((scans["rssi_dbm"] != UNHEARD).any(axis=1)))


def take_fixes(
    stays: TrueStays, campus: Campus, population: Population, rng: np.random.Generator
) -> SimulatedFixes:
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
    stays: TrueStays,
    campus: Campus,
    population: Population,
    interval_s: int,
    dtype: np.dtype[np.void],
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


def _sample_walks(stays: TrueStays, population: Population) -> Array:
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
