"""Which APs are neighbours and which are far apart: by the inventory, and by how devices move."""

import numpy as np

from mobstream.alerts.hops import FAR_M, haste
from mobstream.events import DAY_MS, SECOND_MS, Array
from mobstream.kernels import kernel
from mobstream.kernels.ledger import Ledger

_NEAR_M = 100.0
_PAST_A_LATE_LEAVE_M = 1500.0
"""Nobody walks or cycles this far in the five minutes that a controller may take to notice."""
_OFTEN = 3
_WELL_KNOWN = 30
_ENOUGH_TRIPS = 10
_A_WALK_S = 60.0
_AT_ONCE_S = 3.0
_KEPT_MS = 28 * DAY_MS

SPOT = np.dtype(
    [
        *((name, "<i8") for name in ("id", "building", "floor", "frame")),
        *((name, "<f8") for name in ("x", "y", "z")),
    ]
)
"""What the inventory says of an AP. An unknown id is 0, and an unknown coordinate NaN."""
USE = np.dtype([(name, "<i8") for name in ("id", "first", "last", "trips")])
PAIR = np.dtype(
    [("id", "<i8"), ("last", "<i8"), ("trips", "<i4"), ("absent", "<i4"), ("quickest_s", "<f4")]
)
"""The trips between two APs, either way. Like `USE`, of one AP, it is part of the data format."""


class Handovers:
    def __init__(self, uses: Array | None = None, pairs: Array | None = None) -> None:
        self.uses = Ledger(np.empty(0, USE) if uses is None else uses)
        self.pairs = Ledger(np.empty(0, PAIR) if pairs is None else pairs)

    def judge(self, hops: Array, spots: Ledger) -> None:
        """Fill in each hop's distance, haste and whether it is far; then learn from it."""
        origin, target = hops["origin"], hops["target"]
        numbers = np.column_stack(
            [
                *(ledger.numbers(end) for ledger in (spots, self.uses) for end in (origin, target)),
                self.pairs.numbers(origin ^ target),
            ]
        )
        _judge(hops, numbers, spots.rows, self.uses.rows, self.pairs.rows)

    def drop_unused(self, now: int) -> None:
        for ledger in (self.uses, self.pairs):
            ledger.keep(ledger.rows["last"] > now - _KEPT_MS)


@kernel
def _judge(hops: Array, numbers: Array, spots: Array, uses: Array, pairs: Array) -> None:
    for index in range(len(hops)):
        hop, a, b = hops[index], spots[numbers[index, 0]], spots[numbers[index, 1]]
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
            hop.far, hop.haste = True, haste(hop.distance_m, hop.took_ms, False)
        elif timed and pair.quickest_s >= _A_WALK_S:
            hop.far = True
            if np.isnan(hop.distance_m):
                hop.quickest_s = pair.quickest_s
                hop.haste = min(pair.quickest_s / 4, _A_WALK_S) / max(took_s, 1.0)
        elif pair.trips < _OFTEN and not (a.floor and a.floor == b.floor):
            strangers = min(use_a.trips, use_b.trips) >= _WELL_KNOWN
            settled = 0 < max(use_a.first, use_b.first) < hop.ts - DAY_MS
            # Keep-alives from two APs in turn are two sessions. A device that flaps joins anew.
            two_sessions = hop.unannounced and (hop.joins or settled)
            hop.far = two_sessions or (
                (other_building or strangers) and not hop.distance_m < _NEAR_M
            )
            if other_building and strangers and np.isnan(hop.distance_m):
                hop.haste = _AT_ONCE_S / max(took_s, 1.0)
        hop.far |= other_building and (hop.overlap_ms > 0 or (hop.unannounced and hop.joins))
        use_a.first, use_b.first = use_a.first or hop.ts, use_b.first or hop.ts
        use_a.last = use_b.last = pair.last = hop.ts
        if not hop.back and hop.haste <= 1 and not (hop.unannounced and hop.joins):
            pair.quickest_s = min(pair.quickest_s, took_s) if pair.trips else took_s
            pair.trips, pair.absent = min(pair.trips + 1, 1 << 30), pair.absent + hop.absent
            use_a.trips += 1
            use_b.trips += 1
