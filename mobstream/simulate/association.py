"""What the Wi-Fi controller reports of the true stays, with the faults of real feeds."""

import numpy as np

from mobstream.events import Array
from mobstream.simulate.campus import Campus
from mobstream.simulate.clock import HOUR_S, ticks
from mobstream.simulate.radio import Radio, read
from mobstream.simulate.scenario import Scenario

# Events of one second are sent in this order.
EVENT_NAMES = ("leave", "seen", "join")
LEAVE, SEEN, JOIN = range(3)

# Well inside the default `stays.timeout`, so that no true stay times out.
LONGEST_KEEP_ALIVE_S = HOUR_S
LATE_LEAVE_SHARE = 0.3
LATEST_LEAVE_S = 300

ASSOC = np.dtype(
    [("ts", "i8"), ("device", "i4"), ("ap", "i4"), ("event", "i1"), ("rssi_dbm", "i1")]
)

# An event is sorted as one integer, (ts, event, stay) from the high bits down. That takes a
# fraction of the time and memory of sorting records.
_STAY_BITS, _EVENT_BITS = 28, 2
_EVENTS_A_BLOCK = 1 << 18


def keep_alive_interval_s(weekday_stays: Array, wanted_events: int) -> int:
    """The interval at which keep-alives make up the events that joins and leaves fall short by."""
    joins_and_leaves = (~weekday_stays["carried_in"]).sum() + (~weekday_stays["carried_out"]).sum()
    connected_s = (weekday_stays["end"] - weekday_stays["start"]).sum()
    interval_s = connected_s / max(1, wanted_events - joins_and_leaves)
    return int(np.clip(round(interval_s), 1, LONGEST_KEEP_ALIVE_S))


def keep_alives(stays: Array, timer_phase_s: Array, interval_s: int) -> Array:
    """A sort key for each `seen`. A device's timer runs on through roams and midnights."""
    after_join_s = stays["start"] + ~stays["carried_in"]
    stay, ts = ticks(after_join_s, stays["end"], timer_phase_s[stays["device"]], interval_s)
    return _pack(ts, SEEN, stay)


def joins_and_leaves(stays: Array, scenario: Scenario, rng: np.random.Generator) -> Array:
    """A sort key for each `join`, and for each `leave` that is not lost."""
    following = np.roll(stays, -1)
    roams = (following["device"] == stays["device"]) & (following["start"] == stays["end"])
    late = roams & (rng.random(len(stays)) < LATE_LEAVE_SHARE)
    # A late leave comes within the next stay. Any later, the device might be back at the old AP,
    # and no reader could tell that the leave is stale.
    limit_s = np.minimum(following["end"] - following["start"], LATEST_LEAVE_S)
    leave_s = stays["end"] + late * rng.integers(1, limit_s)
    lost = rng.random(len(stays)) < scenario.lost_leave_share
    joining = np.flatnonzero(~stays["carried_in"])
    leaving = np.flatnonzero(~stays["carried_out"] & ~lost)
    return np.concatenate(
        [_pack(stays["start"][joining], JOIN, joining), _pack(leave_s[leaving], LEAVE, leaving)]
    )


def report(
    keys: Array, stays: Array, campus: Campus, radio: Radio, rng: np.random.Generator
) -> Array:
    """The `ASSOC` rows of the sort keys, in time order. Sorts `keys` in place."""
    keys.sort()
    device, ap = stays["device"].copy(), stays["ap"].copy()
    mean_dbm = radio.mean_dbm(ap, stays["x"], stays["y"], campus.aps["floor"][ap])
    events = np.empty(len(keys), ASSOC)
    for at in range(0, len(keys), _EVENTS_A_BLOCK):
        key, block = keys[at : at + _EVENTS_A_BLOCK], events[at : at + _EVENTS_A_BLOCK]
        stay = key & ((1 << _STAY_BITS) - 1)
        block["ts"] = key >> (_STAY_BITS + _EVENT_BITS)
        block["event"] = (key >> _STAY_BITS) & ((1 << _EVENT_BITS) - 1)
        block["device"], block["ap"] = device[stay], ap[stay]
        # A leave carries no strength, since the device has gone.
        block["rssi_dbm"] = read(mean_dbm[stay], rng) * (block["event"] != LEAVE)
    return events


def _pack(ts: Array, event: int, stay: Array) -> Array:
    ts <<= _STAY_BITS + _EVENT_BITS
    ts |= event << _STAY_BITS
    ts |= stay
    return ts
