"""What the messy campus's network makes of its devices: wrong APs, dead APs and lingering."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.model.events import Array
from mobstream.simulate.campus import Campus
from mobstream.simulate.devices import FIXED, PHONE, Fleet
from mobstream.simulate.incidents import Incident
from mobstream.simulate.rooms import neighbours
from mobstream.simulate.scenario import HOUR_S, MINUTE_S, Scenario, Stream, ticks
from mobstream.simulate.spans import NOWHERE, divert, runs
from mobstream.simulate.timetable import STAY

# Plausible values, set by hand and fitted to no trace.
_FLAPPING_AP_SHARE = 0.03  # Of APs, those at which any client may ping-pong.
_BOUT_SHARE = 0.5  # Of the stays that could have a bout of ping-pong, those that do.
_BOUT_S, _BOUNCE_S = (10 * MINUTE_S, HOUR_S), (MINUTE_S, 8 * MINUTE_S)
_DRIFT_S = (20 * MINUTE_S, 5 * HOUR_S)  # From one change of AP by equipment to the next but one.
_RECONNECT_S, _RETURN_S = (2, 30), (30, 30 * MINUTE_S)
_LID_LINGERING = 0.6  # A laptop that is shut says goodbye more often than a phone that walks off.
_QUARTERS_A_CONTROLLER = 10

SESSION = np.dtype(
    [
        *STAY.descr,
        ("floor", "i4"),
        ("id", "i8"),
        ("closed", "i8"),
        ("expires", "i8"),
        ("copy", "?"),
    ]
)
"""A `STAY` that is an association. `x`, `y` and `floor` are the device's true place.

It ends when the device says goodbye, joins another AP or times out. `expires` is the time of that
timeout, or 0. A controller does not see a device join another's AP, so it may keep the session
until later, `closed`. `copy` marks the sessions of a clone.
"""
Sessions: TypeAlias = NDArray[np.void]


class Network:
    """The APs and controllers. `controller` gives that of each AP."""

    def __init__(
        self, scenario: Scenario, campus: Campus, fleet: Fleet, incidents: list[Incident]
    ) -> None:
        self._habits, self._fleet = scenario.habits, fleet
        self.outages = [incident for incident in incidents if incident.kind == "dead_ap"]
        rng, aps = scenario.random(Stream.NETWORK), len(campus.aps)
        self._neighbours = rng.permuted(neighbours(campus), axis=1)
        self._flaps = rng.random(aps) < _FLAPPING_AP_SHARE
        controllers = self._habits.controllers + campus.quarters // _QUARTERS_A_CONTROLLER
        self.controller = (rng.permutation(len(campus.first_ap)) % controllers)[
            campus.aps["building"]
        ]

    def roam(self, stays: Sessions, rng: np.random.Generator) -> Sessions:
        """Put some devices on the AP next door, and have others go to and fro."""
        fixed = self._fleet.devices["role"] == FIXED
        strays = ~fixed[stays["device"]] & (rng.random(len(stays)) < self._habits.next_door_share)
        strays &= stays["end"] - stays["start"] > MINUTE_S
        side = rng.integers(self._neighbours.shape[1], size=len(stays))
        stays["ap"] = np.where(strays, self._neighbours[stays["ap"], side], stays["ap"])

        drifts, flaps = fixed[stays["device"]], self._flaps[stays["ap"]]
        prone = self._fleet.pingpongs[stays["device"]] | (flaps & ~drifts)
        prone &= stays["end"] - stays["start"] > _BOUT_S[0]
        row = np.flatnonzero(prone & (drifts | (rng.random(len(stays)) < _BOUT_SHARE)))
        own, drifts, count = stays[row], drifts[row], len(row)
        length_s = own["end"] - own["start"]
        bout_s = np.where(drifts, length_s, np.minimum(rng.integers(*_BOUT_S, count), length_s))
        start_s = own["start"] + rng.integers(length_s - bout_s + 1)
        period_s = np.where(drifts, rng.integers(*_DRIFT_S, count), rng.integers(*_BOUNCE_S, count))
        none = np.zeros(count, np.int64)
        bout, turn = ticks(none, bout_s // period_s, none, 1)
        away, back = np.sort(rng.random((2, len(bout))), axis=0)
        away_s, back_s = (
            start_s[bout] + ((turn + part) * period_s[bout]).astype(np.int64)
            for part in (away, back)
        )
        # Each device has its own other AP, but at a flapping AP all share one.
        side = own["device"] % self._neighbours.shape[1] * ~flaps[row]
        return divert(stays, row[bout], away_s, back_s, self._neighbours[own["ap"], side][bout])

    def avoid_dead_aps(self, stays: Sessions, rng: np.random.Generator) -> Sessions:
        """Send the clients of dead APs next door, until some time after the repair."""
        if not len(stays):
            return stays
        from_s, until_s = stays["start"].min(), stays["end"].max()
        outages = [dead for dead in self.outages if dead.start_s < until_s and dead.end_s > from_s]
        for dead in outages:
            others = self._neighbours[dead.subject]
            others = others[~np.isin(others, [other.subject for other in outages])]
            row = np.flatnonzero(stays["ap"] == dead.subject)
            start_s, device = stays["start"][row], stays["device"][row]
            noticed_s = dead.start_s + rng.integers(*_RECONNECT_S, len(row))
            moved_s = np.where(start_s < dead.start_s, noticed_s, start_s)
            back_s = dead.end_s + rng.integers(*_RETURN_S, len(row)) * (start_s < dead.end_s)
            refuge = others[device % len(others)] if len(others) else NOWHERE
            stays = divert(stays, row, moved_s, back_s, refuge)
        return stays

    def linger(self, stays: Sessions, rng: np.random.Generator) -> None:
        """Keep the devices that go without a word until the idle timeout, or the AP's death."""
        phone = self._fleet.addresses["kind"][stays["device"]] == PHONE
        chance = self._habits.lingering_share * np.where(phone, 1, _LID_LINGERING)
        lingers = rng.random(len(stays)) < chance
        gone_s = stays["end"].copy()
        stays["end"] += lingers * self._habits.idle_timeout_s
        stays["expires"] = lingers * stays["end"]
        for dead in self.outages:
            row = np.flatnonzero((stays["ap"] == dead.subject) & (stays["start"] < dead.start_s))
            stays["end"][row] = np.minimum(stays["end"][row], gone_s[row].clip(min=dead.start_s))
        stays["closed"] = stays["end"]

    def settle(self, sessions: Sessions) -> Sessions:
        """End each session where the device's next begins, and join up those at one AP.

        The result is in order of `copy`, device and time.
        """
        track = sessions["device"] + sessions["copy"] * len(self._fleet.addresses)
        order = np.lexsort((sessions["start"], track))
        sessions, track = sessions.take(order), track[order]
        sessions["end"] = np.minimum(sessions["end"], _next_start_s(sessions["start"], track))
        lasts = sessions["start"] < sessions["end"]
        sessions, track = sessions.compress(lasts), track[lasts]

        seen_by = track * (self.controller.max() + 1) + self.controller[sessions["ap"]]
        order = np.argsort(seen_by, kind="stable")
        next_s = _next_start_s(sessions["start"][order], seen_by[order])
        sessions["closed"][order] = np.minimum(sessions["closed"][order], next_s)

        first, last = runs(sessions, "device", "copy", "ap")
        joined = sessions.take(first)
        for column in ("end", "closed", "expires"):
            joined[column] = sessions[column][last]
        return joined

    def unsent(self, ts: Array, ap: Array, is_leave: Array, loses_leaves: bool) -> Array:
        """Which reports a dead AP keeps from being sent."""
        unsent = np.zeros(len(ts), bool)
        for dead in self.outages:
            if len(ts) and dead.start_s <= ts[-1] and dead.end_s > ts[0]:
                during = (ap == dead.subject) & (ts >= dead.start_s) & (ts < dead.end_s)
                unsent |= during & (~is_leave | (dead.silent and loses_leaves))
        return unsent


def _next_start_s(start_s: Array, group: Array) -> Array:
    return np.where(np.diff(group, append=-1) == 0, np.roll(start_s, -1), np.iinfo(np.int64).max)
