"""Each device's moves from AP to AP, and what is known of how far apart their ends are."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.kernels import inner, kernel
from mobstream.kernels.id_table import IdTable
from mobstream.model.events import (
    CONCURRENT,
    DAY_MS,
    LEAVE,
    MINUTE_MS,
    SECOND_MS,
    SEEN,
    WHOLE_STAY,
    Array,
)

FAR_M = 150.0
"""Two sightings this far apart cannot be of one place, whatever the reach of an AP."""
NEAR, UNKNOWN, OTHER_BUILDING, FAR = range(4)
"""What is known of two APs. Only coordinates, or the time that a trip takes, show them far."""
LONGEST_LINGERING_MS = 70 * MINUTE_MS  # No controller lists a device that has gone for longer.
# Set by hand; benchmarks/alerts.py and live_alerts.py measure the result.
_RETURN_MS = 60 * MINUTE_MS  # A hop to the place before within this time is a return.
_ROUGHEST_FIX_M = 200.0  # Less accurate fixes are ignored.
_ASSUMED_ACCURACY_M = 30.0  # Of a fix that states none.
_CLOCK_ERROR_MS = 5 * SECOND_MS  # Added to the time of each hop.
_REACH_M = 60.0  # One device can be heard by two APs this far apart, in any buildings.
_CYCLING_M_S = 5.0
_A_WALK_MS = MINUTE_MS  # A trip that is quicker than this may have been a roam.
_ENOUGH_BOUNCES, _ENOUGH_WALKS = 3, 10  # To know two APs as neighbours, and as far apart.
_KEPT_MS = 28 * DAY_MS  # How long a pair with no hop is remembered.

LAST_SIGHTING = np.dtype(
    [
        *((name, "<i8") for name in ("device", "arrived", "ts", "ap", "ts_before", "ap_before")),
        *((name, "<i8") for name in ("came", "left", "scored", "returning", "hopped", "run_start")),
        # Two other APs that still list it: since when it has been elsewhere, and their last word.
        *((name, "<i8", 2) for name in ("other_ap", "other_since", "other_heard")),
        *((name, "<f8") for name in ("x", "y", "z", "x_before", "y_before", "z_before")),
        *((name, "<f4") for name in ("accuracy_m", "returns", "most_returns", "most_haste")),
        *((name, "<f4") for name in ("usual_returns", "usual_haste", "overlap_ms")),
        ("run", "<i4"),
        ("sightings", "<i4"),  # In a row, at its AP.
        *((name, "i1") for name in ("frame", "joins", "alerted")),
    ],
    align=True,
)
"""A device's last two places, and its scores. It is part of the data format."""
LastSightings: TypeAlias = NDArray[np.void]
HOP = np.dtype(
    [
        *((name, "<i8") for name in ("ts", "origin", "target")),
        ("took_ms", "<i8"),  # Since the device was certainly at the origin.
        ("away_ms", "<i8"),  # Since the origin said that it had left, or 0.
        ("overlap_ms", "<i8"),  # For how long both ends have listed it.
        ("listed_ms", "<i8"),  # For how long the origin has, since the device was at the target.
        ("device", "<i4"),
        ("distance_m", "<f4"),  # NaN without coordinates.
        ("speed_ratio", "<f4"),  # Over 1, it was too quick.
        ("quickest_s", "<f4"),  # That of other devices, where the ratio is by that.
        ("apart", "i1"),
        ("moved", "?"),  # If not, the origin has only said that it still lists the device.
        ("stated", "?"),  # The feed itself says that there are two sessions.
        ("back", "?"),  # To where the device was just before,
        ("brief", "?"),  # having been heard at the origin only once or twice.
    ],
    align=True,
)
"""APs by their ids; the device by its row among the last sightings."""
Hops: TypeAlias = NDArray[np.void]


def between_aps(
    events: Array, device: Array, ap: Array, last_sightings: LastSightings, lingering_ms: int
) -> Hops:
    """For `ASSOC` rows in order of time, with each one's row of `last_sightings` and AP id."""
    hops, rows = np.zeros(len(events), HOP), np.require(events, requirements=["C", "W"])
    return hops[: _between_aps(rows, device, ap, last_sightings, lingering_ms, hops)]


def between_fixes(
    fixes: Array, device: Array, points: Array, last_sightings: LastSightings
) -> Hops:
    """For `GPS` rows in order of time, with each one's row of `last_sightings` and point."""
    hops, ts = np.zeros(len(fixes), HOP), fixes["ts"].copy()
    accuracy_m = np.nan_to_num(fixes["accuracy_m"], nan=_ASSUMED_ACCURACY_M)
    return hops[: _between_fixes(ts, accuracy_m, device, points, last_sightings, hops)]


@inner
def _speed_ratio(distance_m: float, took_ms: int, by_road: bool) -> float:
    """The speed that a hop needs, over the most that is possible at that distance."""
    limit_m_s = 300.0 if distance_m > 200_000 else 90.0 if by_road or distance_m > 10_000 else 15.0
    return (distance_m - FAR_M) / (took_ms + _CLOCK_ERROR_MS) * SECOND_MS / limit_m_s


@kernel
def _between_aps(
    events: Array,
    device: Array,
    aps: Array,
    last_sightings: LastSightings,
    lingering_ms: int,
    hops: Hops,
) -> int:
    count = np.int64(0)
    for index, event in enumerate(events):
        ts, ap, last, hop = event.ts, aps[index], last_sightings[device[index]], hops[count]
        filled_in = event.action == WHOLE_STAY and ts == last.ts_before and ap == last.ap_before
        if ts < last.ts or filled_in or (ap == last.ap and event.action == CONCURRENT):
            continue
        if event.action == LEAVE:
            if ap == last.ap and not last.left:
                last.left = ts if not event.idle_s else -ts
            for slot in range(2):
                last.other_heard[slot] *= last.other_ap[slot] != ap
            continue
        # In a feed with joins, a keep-alive from another AP is of another session.
        unannounced = event.action == SEEN and last.joins != 0
        still_here = last.ap and not last.left and ts - last.ts <= LONGEST_LINGERING_MS
        if event.action == CONCURRENT or (unannounced and still_here and ap != last.ap):
            hop.ts, hop.device, hop.origin, hop.target = ts, device[index], ap, last.ap
            since, hop.stated = _overlap_start(last, ap, ts), event.action == CONCURRENT
            hop.overlap_ms, hop.listed_ms = max(last.ts - since, 0), ts - since
            count += last.ap != 0
            continue
        last.joins |= event.action != SEEN
        if ap != last.ap:
            if last.ap:
                hop.ts, hop.device, hop.origin, hop.target = ts, device[index], last.ap, ap
                # An AP goes on listing a device that has walked off.
                hop.took_ms = ts - max(last.came, last.ts - lingering_ms)
                hop.took_ms += lingering_ms * unannounced
                hop.away_ms = max(ts - last.left, 0) if last.left > 0 else 0
                hop.overlap_ms = max(min(last.left, ts + event.duration_ms) - ts, 0)
                hop.listed_ms = hop.overlap_ms
                hop.moved, hop.stated, hop.brief = True, hop.overlap_ms > 0, last.sightings <= 2
                hop.back = ap == last.ap_before and ts - last.ts_before <= _RETURN_MS
                count += 1
            last.ap_before, last.ts_before, last.sightings = last.ap, last.ts, 0
            last.came = ts - lingering_ms * unannounced
            for slot in range(2):
                last.other_heard[slot] *= last.other_ap[slot] != ap
        last.ap, last.ts, last.sightings = ap, ts, last.sightings + 1
        last.left = ts + event.duration_ms if event.action == WHOLE_STAY else 0
    return int(count)


@inner
def _overlap_start(last: Any, ap: int, ts: int) -> int:
    """Note that another AP still lists the device. Returns since when both have."""
    oldest = int(last.other_heard[1] < last.other_heard[0])
    slot = 0 if last.other_ap[0] == ap else 1 if last.other_ap[1] == ap else oldest
    if last.other_ap[slot] != ap or ts - last.other_heard[slot] > LONGEST_LINGERING_MS:
        last.other_ap[slot], last.other_since[slot] = ap, last.came if ap == last.ap_before else ts
    last.other_heard[slot] = ts
    return int(last.other_since[slot])


@kernel
def _between_fixes(
    times: Array,
    accuracy_m: Array,
    device: Array,
    points: Array,
    last_sightings: LastSightings,
    hops: Hops,
) -> int:
    count = np.int64(0)
    for index, ts in enumerate(times):
        here, last = points[index], last_sightings[device[index]]
        if ts < last.ts or accuracy_m[index] > _ROUGHEST_FIX_M:
            continue
        step_m = _apart(here.x - last.x, here.y - last.y, here.z - last.z)
        sure_m = step_m - accuracy_m[index] - last.accuracy_m
        if last.ts and here.frame == last.frame and step_m > FAR_M and sure_m > FAR_M / 3:
            hop = hops[count]
            hop.ts, hop.device, hop.took_ms = ts, device[index], ts - last.ts
            off_m = _apart(here.x - last.x_before, here.y - last.y_before, here.z - last.z_before)
            hop.back = off_m < step_m / 2 and ts - last.ts_before <= _RETURN_MS
            hop.distance_m, hop.speed_ratio = step_m, _speed_ratio(sure_m, hop.took_ms, True)
            hop.apart, hop.moved, hop.brief = FAR, True, True
            count += 1
            last.x_before, last.y_before, last.z_before = last.x, last.y, last.z
            last.ts_before = last.ts
        last.ts, last.frame, last.accuracy_m = ts, here.frame, accuracy_m[index]
        last.x, last.y, last.z = here.x, here.y, here.z
    return int(count)


@inner
def _apart(x: float, y: float, z: float) -> float:
    return float((x * x + y * y + z * z) ** 0.5)


PAIR = np.dtype(
    [
        *((name, "<i8") for name in ("id", "last")),
        *((name, "<i4") for name in ("bounces", "bouncer", "walks")),
        ("quickest_s", "<f4"),
    ]
)
"""The trips between two APs, either way: how many devices have bounced between them, a checksum of
the last, and the trips that began with a leave. It is part of the data format."""


class Handovers:
    """What roaming has shown of each pair of APs, on any floors and whatever the inventory says."""

    def __init__(self, pairs: Array) -> None:
        self.pairs = IdTable(pairs)

    def judge(self, hops: Hops, locations: IdTable, devices: Array, lingering_ms: int) -> None:
        """Fill in how far apart each hop's ends are, and its speed; then learn from it."""
        origin, target = hops["origin"], hops["target"]
        ends = [locations.row_indices(end) for end in (origin, target)]
        numbers = np.column_stack([*ends, self.pairs.row_indices(origin ^ target)])
        checksums = (devices["device"][hops["device"]] & 0xFFFF).astype(np.int32)
        _judge(hops, numbers, (locations.rows, self.pairs.rows), checksums, lingering_ms)

    def drop_unused(self, now: int) -> None:
        """Forget the pairs with no hop in the `_KEPT_MS` before `now`, in epoch ms."""
        self.pairs.keep(self.pairs.rows["last"] > now - _KEPT_MS)


@kernel
def _judge(
    hops: Hops, numbers: Array, known: tuple[Array, Array], checksums: Array, lingering_ms: int
) -> None:
    locations, pairs = known
    for index, hop in enumerate(hops):
        a, b = locations[numbers[index, 0]], locations[numbers[index, 1]]
        pair = pairs[numbers[index, 2]]
        hop.distance_m = _apart(a.x - b.x, a.y - b.y, a.z - b.z) if a.frame == b.frame else np.nan
        in_buildings = a.building != 0 and b.building != 0
        walked = pair.walks >= _ENOUGH_WALKS and pair.quickest_s * SECOND_MS >= _A_WALK_MS
        if pair.bounces >= _ENOUGH_BOUNCES or hop.distance_m <= _REACH_M:
            hop.apart = NEAR
        elif hop.distance_m > FAR_M:
            # A leave may be reported late, so it counts only beyond what that time could cover.
            beyond = hop.distance_m > _CYCLING_M_S * lingering_ms / SECOND_MS
            hop.took_ms = hop.away_ms if beyond and hop.away_ms > _CLOCK_ERROR_MS else hop.took_ms
            hop.apart = FAR
            hop.speed_ratio = _speed_ratio(hop.distance_m, hop.took_ms, False) * hop.moved
        elif in_buildings and a.building == b.building:
            hop.apart = NEAR
        elif walked and np.isnan(hop.distance_m):
            hop.apart, hop.quickest_s = FAR, pair.quickest_s
            least_ms = min(pair.quickest_s * SECOND_MS / 4, _A_WALK_MS)
            hop.speed_ratio = least_ms / max(hop.took_ms, SECOND_MS) * hop.moved
        else:
            hop.apart = OTHER_BUILDING if in_buildings else UNKNOWN
        pair.last = hop.ts
        if hop.back and hop.took_ms < _A_WALK_MS and pair.bouncer != checksums[index]:
            pair.bounces, pair.bouncer = min(pair.bounces + 1, _ENOUGH_BOUNCES), checksums[index]
        if hop.moved and hop.speed_ratio <= 1:
            trip_s = hop.away_ms / SECOND_MS
            pair.quickest_s = min(pair.quickest_s, trip_s) if pair.walks else trip_s
            pair.walks = min(pair.walks + 1, _ENOUGH_WALKS)
