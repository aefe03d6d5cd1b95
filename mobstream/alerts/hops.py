"""Each device's moves from AP to AP, and what they tell of which APs are neighbours."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.kernels import inner, kernel
from mobstream.kernels.id_table import IdTable
from mobstream.model.events import (
    DAY_MS,
    LEAVE,
    MINUTE_MS,
    SECOND_MS,
    SEEN,
    WHOLE_STAY,
    Array,
    ends,
)

FAR_M = 150.0
"""Two sightings this far apart cannot be of one place, whatever the reach of an AP."""
# Set by hand; benchmarks/alerts.py measures the result.
_RETURN_MS = 60 * MINUTE_MS  # A hop to the place before within this time is a return.
_ROUGHEST_FIX_M = 200.0  # Less accurate fixes are ignored.
_ASSUMED_ACCURACY_M = 30.0  # Of a fix that states none.
_CLOCK_ERROR_S = 5.0  # Added to the time of each hop.
_NEAR_M = 100.0  # Nearer APs are not far for being in two buildings, or for lack of trips.
_PAST_A_LATE_LEAVE_M = 1500.0
"""Nobody walks or cycles this far in the five minutes that a controller may take to notice."""
_OFTEN = 3  # Two APs with this many trips between them may be neighbours.
_WELL_KNOWN = 30  # After this many trips, an AP's neighbours are taken to be known.
_ENOUGH_TRIPS = 10  # With a leave, before a pair's quickest time is trusted.
_A_WALK_S = 60.0  # Two APs are far apart if the quickest trip takes this long.
_AT_ONCE_S = 3.0  # No trip between two unconnected buildings is quicker.
_KEPT_MS = 28 * DAY_MS  # How long an AP or a pair with no hop is remembered.

LAST_SIGHTING = np.dtype(
    [
        *((name, "<i8") for name in ("device", "arrived", "ts", "ap", "ts_before", "ap_before")),
        *((name, "<i8") for name in ("left", "scored", "hopped", "run_start")),
        *((name, "<f8") for name in ("x", "y", "z", "x_before", "y_before", "z_before")),
        *((name, "<f4") for name in ("accuracy_m", "returns", "most_returns", "most_haste")),
        *((name, "<f4") for name in ("usual_returns", "usual_haste")),
        ("run", "<i4"),
        ("sightings", "<i4"),  # In a row, at its AP.
        *((name, "i1") for name in ("frame", "joins", "alerted")),
    ]
)
"""A device's last two places, and its scores. It is part of the data format."""
LastSightings: TypeAlias = NDArray[np.void]
HOP = np.dtype(
    [
        *((name, "<i8") for name in ("ts", "took_ms", "origin", "target")),
        ("away_ms", "<i8"),  # As `took_ms`, from the end of the stay if that is known.
        ("overlap_ms", "<i8"),  # Of two stays that each state their duration.
        ("device", "<i4"),
        ("distance_m", "<f4"),  # NaN without coordinates.
        ("speed_ratio", "<f4"),  # Over 1, it was too quick.
        ("quickest_s", "<f4"),  # That of other devices, where the ratio is by that.
        ("back", "?"),  # To where the device was just before.
        ("brief", "?"),  # It was heard at the origin only once or twice.
        ("far", "?"),
        ("absent", "?"),  # It had left the origin some time before.
        ("unannounced", "?"),  # Heard by a keep-alive, and not by a join.
        ("joins", "?"),  # The device's feed has joins.
    ]
)
"""APs by their ids; the device by its row among the last sightings."""
Hops: TypeAlias = NDArray[np.void]


def between_aps(events: Array, device: Array, ap: Array, last_sightings: LastSightings) -> Hops:
    """For `ASSOC` rows in order of time, with each one's row of `last_sightings` and AP id."""
    hops, ts = np.zeros(len(events), HOP), events["ts"].copy()
    count = _between_aps(
        ts, ends(events), events["action"].copy(), device, ap, last_sightings, hops
    )
    return hops[:count]


def between_fixes(
    fixes: Array, device: Array, points: Array, last_sightings: LastSightings
) -> Hops:
    """For `GPS` rows in order of time, with each one's row of `last_sightings` and point."""
    hops = np.zeros(len(fixes), HOP)
    accuracy_m = np.nan_to_num(fixes["accuracy_m"], nan=_ASSUMED_ACCURACY_M)
    return hops[
        : _between_fixes(fixes["ts"].copy(), accuracy_m, device, points, last_sightings, hops)
    ]


@inner
def speed_ratio(distance_m: float, took_ms: int, by_road: bool) -> float:
    """The speed that a hop needs, over the most that is possible at that distance."""
    limit_m_s = 300.0 if distance_m > 200_000 else 90.0 if by_road or distance_m > 10_000 else 15.0
    return (distance_m - FAR_M) / (took_ms / SECOND_MS + _CLOCK_ERROR_S) / limit_m_s


@kernel
def _between_aps(
    times: Array,
    over: Array,
    actions: Array,
    device: Array,
    aps: Array,
    last_sightings: LastSightings,
    hops: Hops,
) -> int:
    count = np.int64(0)
    for index in range(len(times)):
        ts, action, ap, last = (
            times[index],
            actions[index],
            aps[index],
            last_sightings[device[index]],
        )
        if ts < last.ts:
            continue
        if action == LEAVE:
            # A controller may report a leave minutes late, so it counts only over long distances.
            if ap == last.ap and not last.left:
                last.left = ts
            continue
        last.joins |= action != SEEN
        if ap != last.ap:
            if last.ap:
                hop = hops[count]
                hop.ts, hop.device, hop.origin, hop.target = ts, device[index], last.ap, ap
                hop.took_ms = ts - last.ts
                hop.away_ms = max(ts - max(last.left, last.ts), 0)
                hop.overlap_ms = max(min(last.left, over[index]) - ts, 0)
                hop.back = ap == last.ap_before and ts - last.ts_before <= _RETURN_MS
                hop.brief = last.sightings <= 2
                hop.absent = 0 < last.left < ts - 30 * SECOND_MS
                hop.unannounced, hop.joins = action == SEEN, last.joins
                count += 1
            last.ap_before, last.ts_before, last.sightings = last.ap, last.ts, 0
        last.ap, last.ts, last.sightings = ap, ts, last.sightings + 1
        last.left = over[index] if action == WHOLE_STAY else 0
    return int(count)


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
    for index in range(len(times)):
        ts, here, last = times[index], points[index], last_sightings[device[index]]
        if ts < last.ts or accuracy_m[index] > _ROUGHEST_FIX_M:
            continue
        step_m = _apart(here.x - last.x, here.y - last.y, here.z - last.z)
        sure_m = step_m - accuracy_m[index] - last.accuracy_m
        if last.ts and here.frame == last.frame and step_m > FAR_M and sure_m > FAR_M / 3:
            hop = hops[count]
            hop.ts, hop.device, hop.took_ms = ts, device[index], ts - last.ts
            off_m = _apart(here.x - last.x_before, here.y - last.y_before, here.z - last.z_before)
            hop.back = off_m < step_m / 2 and ts - last.ts_before <= _RETURN_MS
            hop.distance_m, hop.far, hop.speed_ratio = (
                step_m,
                True,
                speed_ratio(sure_m, hop.took_ms, True),
            )
            hop.brief = True
            count += 1
            last.x_before, last.y_before, last.z_before = last.x, last.y, last.z
            last.ts_before = last.ts
        last.ts, last.frame, last.accuracy_m = ts, here.frame, accuracy_m[index]
        last.x, last.y, last.z = here.x, here.y, here.z
    return int(count)


@inner
def _apart(x: float, y: float, z: float) -> float:
    return float((x * x + y * y + z * z) ** 0.5)


USE = np.dtype([(name, "<i8") for name in ("id", "first", "last", "trips")])
PAIR = np.dtype(
    [("id", "<i8"), ("last", "<i8"), ("trips", "<i4"), ("absent", "<i4"), ("quickest_s", "<f4")]
)
"""The trips between two APs, either way. Like `USE`, of one AP, it is part of the data format."""


class Handovers:
    """The trips seen at each AP and between each pair, which tell how far apart APs are."""

    def __init__(self, uses: Array | None = None, pairs: Array | None = None) -> None:
        self.uses = IdTable(np.empty(0, USE) if uses is None else uses)
        self.pairs = IdTable(np.empty(0, PAIR) if pairs is None else pairs)

    def judge(self, hops: Hops, locations: IdTable) -> None:
        """Fill in each hop's distance, speed_ratio and whether it is far; then learn from it."""
        origin, target = hops["origin"], hops["target"]
        numbers = np.column_stack(
            [
                *(
                    table.row_indices(end)
                    for table in (locations, self.uses)
                    for end in (origin, target)
                ),
                self.pairs.row_indices(origin ^ target),
            ]
        )
        _judge(hops, numbers, locations.rows, self.uses.rows, self.pairs.rows)

    def drop_unused(self, now: int) -> None:
        """Forget the APs and pairs with no hop in the `_KEPT_MS` before `now`, in epoch ms."""
        for table in (self.uses, self.pairs):
            table.keep(table.rows["last"] > now - _KEPT_MS)


@kernel
def _judge(hops: Hops, numbers: Array, locations: Array, uses: Array, pairs: Array) -> None:
    for index in range(len(hops)):
        hop, a, b = hops[index], locations[numbers[index, 0]], locations[numbers[index, 1]]
        use_a, use_b, pair = (
            uses[numbers[index, 2]],
            uses[numbers[index, 3]],
            pairs[numbers[index, 4]],
        )
        took_s = hop.took_ms / SECOND_MS
        distance_m = ((a.x - b.x) ** 2 + (a.y - b.y) ** 2 + (a.z - b.z) ** 2) ** 0.5
        hop.distance_m = distance_m if a.frame == b.frame else np.nan
        other_building = a.building != 0 and b.building != 0 and a.building != b.building
        # With no leaves, a trip's time would include the wait for a keep-alive.
        timed = pair.absent >= max(_ENOUGH_TRIPS, pair.trips // 2)
        if hop.distance_m > FAR_M:
            hop.took_ms = hop.away_ms if hop.distance_m > _PAST_A_LATE_LEAVE_M else hop.took_ms
            hop.far, hop.speed_ratio = True, speed_ratio(hop.distance_m, hop.took_ms, False)
        elif timed and pair.quickest_s >= _A_WALK_S:
            hop.far = True
            if np.isnan(hop.distance_m):
                hop.quickest_s = pair.quickest_s
                hop.speed_ratio = min(pair.quickest_s / 4, _A_WALK_S) / max(took_s, 1.0)
        elif pair.trips < _OFTEN and not (a.floor and a.floor == b.floor):
            strangers = min(use_a.trips, use_b.trips) >= _WELL_KNOWN
            settled = 0 < max(use_a.first, use_b.first) < hop.ts - DAY_MS
            # Keep-alives from two APs in turn are two sessions. A device that flaps joins anew.
            two_sessions = hop.unannounced and (hop.joins or settled)
            hop.far = two_sessions or (
                (other_building or strangers) and not hop.distance_m < _NEAR_M
            )
            if other_building and strangers and np.isnan(hop.distance_m):
                hop.speed_ratio = _AT_ONCE_S / max(took_s, 1.0)
        hop.far |= other_building and (hop.overlap_ms > 0 or (hop.unannounced and hop.joins))
        use_a.first, use_b.first = use_a.first or hop.ts, use_b.first or hop.ts
        use_a.last = use_b.last = pair.last = hop.ts
        if not hop.back and hop.speed_ratio <= 1 and not (hop.unannounced and hop.joins):
            pair.quickest_s = min(pair.quickest_s, took_s) if pair.trips else took_s
            pair.trips, pair.absent = min(pair.trips + 1, 1 << 30), pair.absent + hop.absent
            use_a.trips += 1
            use_b.trips += 1
