"""Live occupancy: the stays of a window's close, found minute by minute as the clock moves."""

from typing import NamedTuple

import numpy as np

from mobstream.events import (
    ASSOC,
    DAY_MS,
    MAX_DURATION_MS,
    MINUTE_MS,
    WHOLE_STAY,
    Array,
    by_time,
    concatenate,
    ends,
    select,
)
from mobstream.kernels.ledger import Ledger
from mobstream.live.radios import Radios
from mobstream.presence import occupancy
from mobstream.presence.identity import in_order
from mobstream.presence.levels import AP
from mobstream.presence.stays import CARRY, last_word, no_carry, walk
from mobstream.results.state import State
from mobstream.windows import Window

STALE_MS = 15 * MINUTE_MS
"""An event that was over this long ago does not show that its source is alive."""
ARRIVAL = np.dtype([("device", "<i8"), ("arrived", "<i8")])


class Count(NamedTuple):
    counts: occupancy.Counts
    heard: Array
    """For each minute and place that is an AP: how many events it reported."""


class Census:
    def __init__(self, state: State) -> None:
        self._carry = Ledger(state.get("carry", np.empty(0, CARRY)), no_carry(np.zeros(1)))
        self._visits = Ledger(state.get("visits", np.empty(0, occupancy.VISIT)))
        self._arrivals = Ledger(state.get("arrivals", np.empty(0, ARRIVAL)))
        self._waiting = [state["waiting"]] if len(state.get("waiting", ())) else []
        """Events that the clock has not passed, each batch in order of time."""
        self._newest_arrival = int(self._arrivals.rows["arrived"].max(initial=0))

    def stored(self) -> State:
        return {
            "carry": self._carry.rows,
            "visits": self._visits.rows,
            "arrivals": self._arrivals.rows,
            "waiting": by_time(concatenate(self._waiting, ASSOC)),
        }

    def add(self, events: Array, arrived: int) -> None:
        if len(events):
            self._waiting.append(events)
            self._newest_arrival = arrived

    def waiting(self) -> int:
        return sum(map(len, self._waiting))

    def radios(self) -> Array:
        """The AP names that its stays and waiting events refer to, with repeats."""
        return np.concatenate([self._carry.rows["radio"], *(rows["ap"] for rows in self._waiting)])

    def count(self, minutes: range, radios: Radios, timeout_ms: int) -> Count:
        """Take in the events up to and including the last of these instants, and count at each."""
        span = Window(minutes.start - MINUTE_MS + 1, minutes[-1] + 1)
        events, device = in_order(self._due(span), self._carry)
        carry = self._carry.rows
        if len(late := np.flatnonzero(events["ts"] < span.start)):
            # What is older than a device's last word has been overtaken.
            stale = events["ts"][late] < last_word(carry)[device[late]]
            kept = np.ones(len(events), bool)
            kept[late[stale & (events["action"][late] != WHOLE_STAY)]] = False
            events, device = select(events, kept), device[kept]
            late = np.flatnonzero(events["ts"] < span.start)
        for ledger in (self._visits, self._arrivals):
            ledger.numbers(carry["device"][len(ledger) :])
        self._arrivals.rows["arrived"][device] = self._newest_arrival
        order = radios.heard.rows["id"].argsort()
        ascending, ap_of_radio = radios.heard.rows["id"][order], radios.ap_of_radio[order]
        offsets = device.searchsorted(np.arange(len(carry) + 1, dtype=np.int32))
        stays = walk(events, offsets, carry, ascending, ap_of_radio, span, timeout_ms)
        places = radios.places
        counts = occupancy.count(stays, span.start, minutes, places, self._visits.rows)
        width = len(places) + 1  # The first column takes the APs that are no places.
        cell = places.of_ap[radios.ap_of_radio, AP][radios.heard.numbers(events["ap"])] + 1
        cell = cell + ((events["ts"] - span.start) // MINUTE_MS).clip(min=0) * width
        cell[late[ends(events[late]) < span.start - STALE_MS]] = 0
        heard = np.bincount(cell, minlength=len(minutes) * width).reshape(-1, width)[:, 1:]
        return Count(counts, heard[:, : places.level.searchsorted(AP + 1)])

    def end_day(self, now: int, timeout_ms: int) -> None:
        carry = self._carry.rows
        over = np.maximum(last_word(carry) + max(timeout_ms, DAY_MS), carry["stated_end"])
        self._keep(over > now)

    def drop(self, devices: Array) -> None:
        self._keep(~np.isin(self._carry.rows["device"], devices))
        batches = (select(rows, ~np.isin(rows["device"], devices)) for rows in self._waiting)
        self._waiting = list(filter(len, batches))

    def expire(self, arrived_before: int) -> None:
        self._keep(self._arrivals.rows["arrived"] >= arrived_before)
        if self._newest_arrival < arrived_before:
            self._waiting = []

    def _keep(self, wanted: Array) -> None:
        for ledger in (self._carry, self._visits, self._arrivals):
            ledger.keep(wanted)

    def _due(self, span: Window) -> Array:
        cuts = [rows["ts"].searchsorted(span.end) for rows in self._waiting]
        due = concatenate(
            [rows[:cut] for rows, cut in zip(self._waiting, cuts, strict=True)], ASSOC
        )
        rest = (rows[cut:] for rows, cut in zip(self._waiting, cuts, strict=True))
        self._waiting = list(filter(len, rest))
        if len(due) and due["ts"].min() < span.start - DAY_MS:
            recent = (ends(due) >= span.start - DAY_MS) & (
                due["ts"] > span.end - 2 * MAX_DURATION_MS
            )
            return select(due, recent)
        return due
