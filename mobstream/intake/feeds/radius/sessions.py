"""From accounting sessions to joins, keep-alives and leaves. All of it is in memory only.

Times are epoch seconds. Packets may repeat, go missing or come out of order, and a replay may give
files in any order, so no rule takes the session that was read last for the one that began last.
A name is a number, and so is a session: its row. In both, 0 stands for none.
"""

from math import inf, nan
from typing import NamedTuple

import numpy as np

from mobstream.intake.feeds.rows import (
    CONCURRENT,
    JOIN,
    LEAVE,
    SEEN,
    Row,
    new_ages,
    recall,
    row_type,
    use,
    with_room,
)
from mobstream.intake.feeds.text import mixed
from mobstream.intake.times import INSTANT_S
from mobstream.kernels import inner
from mobstream.model.events import MAX_DURATION_MS, SECOND_MS, Array
from mobstream.model.reasons import SKIPPED

AFTER_STOP = SKIPPED + "RADIUS packet is for a session that has ended"
NO_AP = "RADIUS packet does not name the AP; see the feed's ap_attribute"
REASONS = AFTER_STOP, NO_AP
_AFTER_STOP, _NO_AP = -2, -1  # Their counts are the last.

MAX_SESSIONS = 400_000  # Set by hand, to bound memory.
INTERVALS_TO_TIMEOUT = 2.5  # One Interim may be lost, and the next be late.
# A NAS also sends an Interim when a client gets an address, so a short gap proves nothing.
# The first two intervals are from RFC 2869. The longest, and the two after it, are set by hand.
_SHORTEST_INTERVAL_S, _ADVISED_INTERVAL_S, _LONGEST_INTERVAL_S = 60.0, 600.0, 6 * 3600.0
_UNKNOWN_TIMEOUT_S = 2 * 3600.0
_LOOK_BACK_S = 3600  # A session that is older when the service starts is not backdated.
_LONGEST_STAY_S = MAX_DURATION_MS / SECOND_MS

START, INTERIM, STOP, REBOOT = range(1, 5)

_NAMES = "nas address identifier device ap account ssid"
REPORT = row_type(
    i8="id", f8="ts elapsed_s stated_s idle_s", i4=_NAMES, i1="status account_rank", b1="timed_out"
)
"""A packet. `id` is a hash of its session id, `elapsed_s` the session's age, and `stated_s` the
time between Interims or 0. A NAS has an address, an identifier or both, and `nas` names the pair.
`account_rank` is how well the account tells people apart, from 0 for not at all."""
EVENT = row_type(
    f8="ts duration_s timeout_s idle_s", i4="device ap account ssid", i1="event timed_out"
)
"""`event` is a place in `rows.EVENTS`. A missing number is NaN."""
_SESSION = row_type(
    i8="id",
    f8="start last_seen end idle_s interval_s",
    i4=f"{_NAMES} generation",
    i1="account_rank",
    b1="stated ended stopped",
)
"""`interval_s` is the time between Interims: as `stated`, as measured, that of its NAS, or 0.
`stopped` says that its own Stop ended it, after which only a Start can use its id again."""
_NAMED = row_type(f8="interval_s", i4="session generation")
"""Of a NAS, its measured time between Interims. Of a device, its current session."""
_BY_ID, _CURRENT = range(2)
_TOTALS = row_type(i8="sessions events", f8="watching_since idle_s")


class _State(NamedTuple):
    sessions: Array
    slots: Array
    """Open addressing, from a NAS, a device and a session id to the session."""
    named: Array
    ages: Array
    totals: Array
    events: Array
    counts: Array


class AccountingSessions:
    """Takes reports, and holds their events until `take`. `idle_s` stands in for Idle-Timeout."""

    def __init__(self, idle_s: float) -> None:
        self._sessions, self._slots = np.zeros(1, _SESSION), np.zeros(1, np.int32)
        self._named, self._events = np.zeros(1, _NAMED), np.empty(0, EVENT)
        self._ages = new_ages(2, MAX_SESSIONS)
        self._totals = np.array([(1, 0, inf, idle_s)], _TOTALS)
        self._count, self.waiting = 1, 0

    def apply(self, reports: Array, names: int, live: bool, counts: Array) -> None:
        """There are `names` names so far. `counts` ends with one for each of `REASONS`."""
        if names > len(self._named):
            self._named = with_room(self._named, 2 * names)
        if self._count + len(reports) > len(self._sessions):
            self._compact(len(reports))
        # A report gives three events at most, and a reboot gives one for a session only once.
        if len(self._events) < (most := self.waiting + 4 * len(reports) + self._count):
            self._events = with_room(self._events[: self.waiting], 2 * most)
        self._count, self.waiting = _apply(
            reports, live, self.waiting, self._sessions, self._slots,
            self._named, self._ages, self._totals, self._events, counts,
        )  # fmt: skip

    def take(self) -> Array:
        """The waiting events, which the next `apply` writes over."""
        events, self.waiting = self._events[: self.waiting], 0
        return events

    def renumber(self) -> list[int]:
        """Number the names that are still in use from 0, and return their old numbers."""
        self._compact(0)
        sessions = self._sessions[: self._count]
        used = np.unique([sessions[name] for name in _NAMES.split()])
        for name in _NAMES.split():
            sessions[name] = used.searchsorted(sessions[name])
        self._named = self._named[used]
        self._compact(0)
        return list(used.tolist())

    def _compact(self, room: int) -> None:
        """Drop the sessions that are forgotten, and leave room for more."""
        sessions, named = self._sessions[: self._count], self._named
        oldest = self._ages["generation"] - 1
        named["session"][named["generation"] < oldest[_CURRENT]] = 0
        kept = sessions["generation"] >= oldest[_BY_ID]
        kept[0] = kept[named["session"]] = True
        named["session"] = (kept.cumsum() - 1)[named["session"]]
        self._totals["sessions"] = self._count = int(kept.sum())
        size = 3 * (self._count + room) // 2
        self._sessions = with_room(sessions.compress(kept), size)
        self._slots = np.zeros(2 << size.bit_length(), np.int32)
        _index(self._sessions[: self._count], self._slots, oldest[_BY_ID])


@inner
def _slot(sessions: Array, slots: Array, like: Row) -> int:
    """Where the session with this NAS, device and id is, or else belongs."""
    slot = mixed(like["id"] ^ like["device"] << 24 ^ like["nas"]) >> 32 & len(slots) - 1
    while slots[slot]:
        there = sessions[slots[slot]]
        same_ends = there["device"] == like["device"] and there["nas"] == like["nas"]
        if same_ends and there["id"] == like["id"]:
            break
        slot = slot + 1 & len(slots) - 1
    return slot


@inner
def _index(sessions: Array, slots: Array, oldest: int) -> None:
    for number in range(1, len(sessions)):
        if sessions[number]["generation"] >= oldest:
            slots[_slot(sessions, slots, sessions[number])] = number


@inner
def _by_id(state: _State, report: Row) -> int:
    number = state.slots[_slot(state.sessions, state.slots, report)]
    return number if recall(state.ages[_BY_ID], state.sessions[number]) else 0


@inner
def _current(state: _State, device: int) -> int:
    row = state.named[device]
    return row["session"] if recall(state.ages[_CURRENT], row) else 0


@inner
def _make_current(state: _State, device: int, number: int) -> None:
    use(state.ages[_CURRENT], state.named[device])
    state.named[device]["session"] = number


@inner
def _open(state: _State, report: Row, start: float) -> int:
    totals, replaced = state.totals[0], state.sessions[_by_id(state, report)]
    number: int = totals["sessions"]
    totals["sessions"] += 1
    session = state.sessions[number]
    session["id"], session["device"], session["ap"] = report["id"], report["device"], report["ap"]
    session["nas"], session["address"] = report["nas"], report["address"]
    session["identifier"] = report["identifier"]
    session["start"], session["last_seen"] = start, report["ts"]
    session["stated"] = report["stated_s"] != 0
    session["interval_s"] = report["stated_s"] or state.named[report["nas"]]["interval_s"]
    _learn(session, report)
    session["generation"], replaced["generation"] = replaced["generation"], 0
    use(state.ages[_BY_ID], session)
    state.slots[_slot(state.sessions, state.slots, report)] = number
    return number


@inner
def _learn(session: Row, report: Row) -> None:
    """Take what only some packets of a session may state."""
    if report["account_rank"] >= session["account_rank"]:
        session["account"], session["account_rank"] = report["account"], report["account_rank"]
    session["ssid"] = report["ssid"] or session["ssid"]
    session["idle_s"] = report["idle_s"] or session["idle_s"]


@inner
def _lasts_until(session: Row, ts: float) -> bool:
    timeout_s = session["interval_s"] * INTERVALS_TO_TIMEOUT or _UNKNOWN_TIMEOUT_S
    lasts: bool = (
        ts < session["end"] if session["ended"] else ts <= session["last_seen"] + timeout_s
    )
    return lasts


@inner
def _supersedes(other: Row, start: float, ts: float) -> bool:
    """Whether `other` is a session that began after `start` and is going on at `ts`."""
    return other["device"] != 0 and start < other["start"] <= ts and _lasts_until(other, ts)


@inner
def _give(events: Array, totals: Row, session: Row, kind: int, ts: float) -> None:
    event = events[totals["events"]]
    totals["events"] += 1
    event["ts"], event["event"], event["timed_out"] = ts, kind, False
    event["device"], event["ap"] = session["device"], session["ap"]
    event["account"], event["ssid"] = session["account"], session["ssid"]
    event["duration_s"] = event["idle_s"] = event["timeout_s"] = nan
    if session["interval_s"] and kind != LEAVE:
        event["timeout_s"] = session["interval_s"] * INTERVALS_TO_TIMEOUT


@inner
def _event(state: _State, session: Row, kind: int, ts: float) -> None:
    _give(state.events, state.totals[0], session, np.int64(kind), ts)  # type: ignore[arg-type]


@inner
def _span(state: _State, session: Row, start: float, end: float) -> bool:
    """A whole stay, for time in which the session is known to have gone on unreported."""
    if not 0 < end - start <= _LONGEST_STAY_S:
        return False
    _event(state, session, SEEN, start)
    event = state.events[state.totals[0]["events"] - 1]
    event["duration_s"], event["timeout_s"] = end - start, nan
    return True


@inner
def _bridge(state: _State, session: Row, ts: float) -> bool:
    """The silence up to `ts`, if the stay may have timed out in it."""
    limit_s = (session["interval_s"] or _ADVISED_INTERVAL_S) * INTERVALS_TO_TIMEOUT
    return ts - session["last_seen"] > limit_s and _span(state, session, session["last_seen"], ts)


@inner
def _start(state: _State, report: Row) -> None:
    """Open a session and give its join. A repeated Start gives nothing."""
    ts, number = report["ts"], _by_id(state, report)
    known = state.sessions[number]
    if number and known["start"] <= ts < (known["end"] if known["ended"] else known["last_seen"]):
        _learn(known, report)
    elif not report["ap"]:
        state.counts[_NO_AP] += 1
    else:
        number = _open(state, report, ts)
        _make_current(state, report["device"], number)
        _event(state, state.sessions[number], JOIN, ts)


@inner
def _interim(state: _State, report: Row, look_back: bool) -> None:
    """Without `look_back`, an unknown session is taken up from now and not from its start."""
    ts, ap, number = report["ts"], report["ap"], _by_id(state, report)
    session = state.sessions[number]
    if session["ended"] and (session["stopped"] or ts <= session["end"]):
        state.counts[_AFTER_STOP] += 1
        return
    if not number or session["ended"] or ts < session["start"]:
        _recover(state, report, max(ts - report["elapsed_s"] * look_back, session["end"]))
        return
    _learn(session, report)
    current = _current(state, report["device"])
    if current != number and _supersedes(state.sessions[current], session["start"], ts):
        _event(state, session, CONCURRENT, ts)
        return
    gap_s, moved = ts - session["last_seen"], ap != 0 and ap != session["ap"]
    if gap_s < 0 or (gap_s == 0 and not moved):
        return
    if current != number:
        _make_current(state, report["device"], number)
    if report["stated_s"]:
        session["interval_s"], session["stated"] = report["stated_s"], True
    joins = moved
    if moved:
        session["ap"] = ap
    # The usual Interim, which comes on time, teaches nothing.
    elif gap_s > session["interval_s"] or session["last_seen"] <= session["start"]:
        # After a whole stay, only a join leaves the end open again.
        joins = current == number and _bridge(state, session, ts)
        if gap_s >= _SHORTEST_INTERVAL_S and not session["stated"]:
            session["interval_s"] = min(max(gap_s, _ADVISED_INTERVAL_S), _LONGEST_INTERVAL_S)
            state.named[report["nas"]]["interval_s"] = session["interval_s"]
    session["last_seen"] = ts
    _event(state, session, JOIN if joins else SEEN, ts)


@inner
def _stop(state: _State, report: Row) -> None:
    """End a session and give its leave, with its whole stay if the Start was lost."""
    ts, number = report["ts"], _by_id(state, report)
    session, start = state.sessions[number], ts - report["elapsed_s"]
    if session["ended"] and (session["stopped"] or start < session["end"]):
        state.counts[_AFTER_STOP] += 1
        return
    if not number or session["ended"] or ts < session["start"] - _SHORTEST_INTERVAL_S:
        _recover(state, report, start)
        return
    _learn(session, report)
    # Events of one instant apply leave first, which would keep a brief session open.
    session["end"], session["ended"] = max(ts, session["last_seen"] + INSTANT_S), True
    session["stopped"] = report["id"] != 0
    current = state.sessions[_current(state, report["device"])]
    if _supersedes(current, session["start"], ts):
        # A leave would end the newer session too, if that is on any radio of the same AP.
        _bridge(state, session, current["start"])
        if session["ap"] != current["ap"]:
            _event(state, session, CONCURRENT, ts)
    else:
        _bridge(state, session, ts)
        _event(state, session, LEAVE, session["end"])


@inner
def _mark_timed_out(state: _State, report: Row, first: int) -> None:
    """With no leave, the device's next session has ended the stay before this timeout did."""
    totals = state.totals[0]
    if totals["events"] > first and state.events[totals["events"] - 1]["event"] == LEAVE:
        idle_s = state.sessions[_by_id(state, report)]["idle_s"] or totals["idle_s"] or nan
        for index in range(first, totals["events"]):
            state.events[index]["timed_out"], state.events[index]["idle_s"] = True, idle_s


@inner
def _recover(state: _State, report: Row, start: float) -> None:
    """A session whose Start was not seen. It takes no time from the device's other session."""
    if not report["ap"]:
        state.counts[_NO_AP] += 1
        return
    ts, number = report["ts"], _open(state, report, start)
    session = state.sessions[number]
    if report["status"] == STOP:
        session["end"], session["ended"], session["stopped"] = ts, True, report["id"] != 0
    other = state.sessions[_current(state, report["device"])]
    if _supersedes(other, start, ts):
        _span(state, session, start, other["start"])
        return
    if other["device"] and other["start"] <= ts:
        start = max(start, other["end"] if other["ended"] else other["last_seen"])
    _make_current(state, report["device"], number)
    _span(state, session, start, ts)
    _event(state, session, LEAVE if report["status"] == STOP else JOIN, ts)


@inner
def _same_nas(one: Row, other: Row) -> bool:
    """Accounting-On may name its NAS in fewer ways than the sessions did."""
    addressed = one["address"] != 0 and other["address"] != 0
    identified = one["identifier"] != 0 and other["identifier"] != 0
    if not (addressed or identified):
        return one["nas"] == other["nas"]  # type: ignore[no-any-return]
    return (not addressed or one["address"] == other["address"]) and (
        not identified or one["identifier"] == other["identifier"]
    )


@inner
def _reboot(state: _State, report: Row) -> None:
    """Accounting-On or Accounting-Off: every session of that NAS has ended."""
    ts, oldest = report["ts"], state.ages[_BY_ID]["generation"] - 1
    for number in range(1, state.totals[0]["sessions"]):
        session = state.sessions[number]
        is_open = session["generation"] >= oldest and not session["ended"]
        if is_open and session["last_seen"] <= ts and _same_nas(session, report):
            # A leave would revive a stay that has timed out, or end the device's next one.
            current = state.sessions[_current(state, session["device"])]
            if _lasts_until(session, ts) and not _supersedes(current, session["start"], ts):
                _event(state, session, LEAVE, max(ts, session["start"] + INSTANT_S))
            session["end"], session["ended"] = ts, True


@inner
def _apply(
    reports: Array,
    live: bool,
    waiting: int,
    sessions: Array,
    slots: Array,
    named: Array,
    ages: Array,
    all_totals: Array,
    events: Array,
    counts: Array,
) -> tuple[int, int]:
    """Returns how many sessions and events there now are."""
    state, totals = _State(sessions, slots, named, ages, all_totals, events, counts), all_totals[0]
    totals["events"] = waiting
    for index in range(len(reports)):
        report, first = reports[index], totals["events"]
        if report["status"] == REBOOT:
            _reboot(state, report)
            continue
        totals["watching_since"] = min(totals["watching_since"], report["ts"])
        if report["status"] == INTERIM:
            # An old session that a service meets as it starts has not lost its Start, and
            # may have roamed since.
            age_s = report["elapsed_s"]
            old = age_s > _LOOK_BACK_S and report["ts"] - age_s < totals["watching_since"]
            _interim(state, report, not (old and live))
        elif report["status"] == START:
            _start(state, report)
        else:
            _stop(state, report)
            if report["timed_out"]:
                _mark_timed_out(state, report, first)
    return totals["sessions"], totals["events"]
