"""Keeps the meaning of joins and leaves where a log's lines alone would lose it.

A name is a number, and so is a join: its row. In both, 0 stands for none.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from math import inf, isnan, nan
from typing import Any, NamedTuple

import numpy as np

from mobstream.intake.columns import Assoc
from mobstream.intake.feeds import rows
from mobstream.intake.feeds.rows import JOIN, LEAVE, SEEN, Names, Row, recall, row_type, use
from mobstream.intake.feeds.text import mixed
from mobstream.intake.times import INSTANT_S
from mobstream.kernels import inner
from mobstream.model.events import MAX_DURATION_MS, SECOND_MS, Array
from mobstream.model.reasons import SKIPPED

OLD_RADIO = SKIPPED + "leave is from a radio that the device has left for another of the same AP"
JUST_LEFT = SKIPPED + "log line places a device at the AP that it has just left"

MAX_JOINS = 400_000  # Remembered at once, and as many BSSIDs. Set by hand, to bound memory.
# An AP gives up on a silent client after 5 minutes by default.
_STALE_LEAVE_S = 15 * 60
_SAME_LEAVE_S = 2  # One leave may be logged in several lines, such as one for its cause.
_LONGEST_STAY_S = MAX_DURATION_MS / SECOND_MS

LINE = row_type(f8="ts", i4="device ap account ssid rssi radio bssid", i1="event timed_out")
"""What a log line says. `event` is a place in `rows.EVENTS`."""
_EVENT_NAMES = "device ap account ssid rssi"
_EVENT = row_type(f8="ts duration_s idle_s", i4=_EVENT_NAMES, i1="event timed_out")
_JOIN_NAMES = "device ap account ssid radio"
_JOIN = row_type(f8="ts placed left left_old_radio", i4=f"{_JOIN_NAMES} generation")
"""`placed` is the time given to the join, or to a leave of the same instant: see `_place_after`.
`left` is NaN until the device has left."""
_LATEST = row_type(i4="join generation")
_NETWORK = row_type(i4="ap ssid generation")
_AT_AP, _OF_DEVICE, _OF_BSSID = range(3)
_TOTALS = row_type(i8="joins events old_radio just_left", f8="timeout_s idle_s")
_UNASKED = -1


class _State(NamedTuple):
    joins: Array
    slots: Array
    """Open addressing, from a device and an AP to their last join."""
    latest: Array
    """By device."""
    networks: Array
    """By BSSID."""
    ages: Array
    totals: Array
    events: Array


class Joins:
    """Remembers, in memory only, when and how each device last joined each AP."""

    def __init__(self, timeout_s: float, idle_s: float) -> None:
        self.names, self._most_names = Names(), MAX_JOINS
        self._joins, self._slots = np.zeros(1, _JOIN), np.zeros(1, np.int32)
        self._latest, self._networks = np.zeros(1, _LATEST), np.zeros(1, _NETWORK)
        self._ages, self._events = rows.new_ages(3, MAX_JOINS), np.empty(0, _EVENT)
        self._totals = np.array([(1, 0, 0, 0, timeout_s, idle_s or nan)], _TOTALS)
        self._count, self.waiting = 1, 0

    def add(self, lines: Array, text_of: Callable[[int], str], rejects: Counter[str]) -> None:
        """Hold what the lines mean until `take`. `text_of` gives a line as it was written."""
        if (names := len(self.names)) > len(self._latest):
            self._latest = rows.with_room(self._latest, 2 * names)
            self._networks = rows.with_room(self._networks, 2 * names)
        if self._count + len(lines) > len(self._joins):
            self._compact(len(lines))
        if len(self._events) < (most := self.waiting + 2 * len(lines)):
            self._events = rows.with_room(self._events[: self.waiting], 2 * most)
        done, answer, texts = 0, _UNASKED, self.names.texts
        while True:
            done, ap, self._count, self.waiting, old_radio, just_left = _add(
                lines, done, answer, self.waiting, self._joins, self._slots,
                self._latest, self._networks, self._ages, self._totals, self._events,
            )  # fmt: skip
            if old_radio or just_left:
                rejects.update(+Counter({OLD_RADIO: old_radio, JUST_LEFT: just_left}))
            if done == len(lines):
                return
            # Nothing but a space may part the AP's name from the reason for a leave.
            answer = int(f"{texts[lines[done]['bssid']]}-{texts[ap]} " in text_of(done) + " ")

    def is_due(self) -> bool:
        """Whether there is enough for `take` to do."""
        return self.waiting >= rows.BATCH_EVENTS or len(self.names) > self._most_names

    def take(self) -> Sequence[Any]:
        """The waiting events. After this call, names may have other numbers."""
        events, texts, self.waiting = self._events[: self.waiting], self.names.texts, 0
        if len(texts) > self._most_names:
            self._forget_names()
        if len(events) >= rows.FEW_EVENTS:
            return rows.association_columns(events, dict.fromkeys(_EVENT_NAMES.split(), texts))
        return [
            Assoc(
                ts, texts[device], texts[ap], rows.EVENTS[kind], texts[rssi] or nan, duration_s,
                nan, texts[account], texts[ssid], rows.TIMED_OUT[timed_out], idle_s,
            )
            for ts, duration_s, idle_s, device, ap, account, ssid, rssi, kind, timed_out
            in events.tolist()
        ]  # fmt: skip

    def _forget_names(self) -> None:
        """Number those that are still in use from 0."""
        self._compact(0)
        joins, networks = self._joins[: self._count], self._networks
        held = networks["generation"] >= self._ages[_OF_BSSID]["generation"] - 1
        networks[~held] = 0
        columns = [*(joins[name] for name in _JOIN_NAMES.split()), networks["ap"], networks["ssid"]]
        used = np.unique(np.concatenate([*columns, np.flatnonzero(held)]))
        for column in columns:
            column[:] = used.searchsorted(column)
        self._latest, self._networks = self._latest[used], networks[used]
        self.names = Names(self.names.texts[old] for old in used.tolist())
        self._most_names = len(used) + MAX_JOINS
        self._compact(0)

    def _compact(self, room: int) -> None:
        """Drop the joins that are forgotten, and leave room for more."""
        joins = self._joins[: self._count]
        kept = joins["generation"] >= self._ages[_AT_AP]["generation"] - 1
        kept[0] = True
        self._latest["join"] = ((kept.cumsum() - 1) * kept)[self._latest["join"]]
        self._totals["joins"] = self._count = int(kept.sum())
        size = 3 * (self._count + room) // 2
        self._joins = rows.with_room(joins.compress(kept), size)
        self._slots = np.zeros(2 << size.bit_length(), np.int32)
        _index(self._joins[: self._count], self._slots)


@inner
def _slot(joins: Array, slots: Array, device: int, ap: int) -> int:
    """Where the join of this device and AP is, or else belongs."""
    slot = mixed(device << 24 ^ ap) >> 32 & len(slots) - 1
    while slots[slot] and (
        joins[slots[slot]]["device"] != device or joins[slots[slot]]["ap"] != ap
    ):
        slot = slot + 1 & len(slots) - 1
    return slot


@inner
def _index(joins: Array, slots: Array) -> None:
    for number in range(1, len(joins)):
        slots[_slot(joins, slots, joins[number]["device"], joins[number]["ap"])] = number


@inner
def _complete_from_bssid(state: _State, line: Row, answer: int) -> int:
    """A BSSID is one network at one AP, so a line that names them serves for later lines.

    Returns 0, or an AP about which it needs the `answer`: whether the line names that one.
    """
    network, age = state.networks[line["bssid"]], state.ages[_OF_BSSID]
    ap: int = network["ap"] if recall(age, network) else 0
    if line["ap"] != ap and line["event"] == LEAVE:
        if not ap or answer != 1:
            return ap if answer == _UNASKED else 0
        line["ap"] = ap
    if line["ap"] != ap or line["ssid"]:
        use(age, network)
        network["ap"], network["ssid"] = line["ap"], line["ssid"]
    line["ssid"] = network["ssid"]
    return 0


@inner
def _complete(join: Row, line: Row) -> None:
    """Give a later line of this stay the account and the SSID that it may lack."""
    line["account"], line["ssid"] = line["account"] or join["account"], line["ssid"] or join["ssid"]


@inner
def _give(state: _State, line: Row, ts: float) -> None:
    totals = state.totals[0]
    event = state.events[totals["events"]]
    totals["events"] += 1
    event["ts"], event["duration_s"], event["event"] = ts, nan, line["event"]
    event["device"], event["ap"], event["rssi"] = line["device"], line["ap"], line["rssi"]
    event["account"], event["ssid"] = line["account"], line["ssid"]
    event["timed_out"] = line["timed_out"]
    event["idle_s"] = totals["idle_s"] if line["timed_out"] else nan


@inner
def _remember(state: _State, line: Row, placed: float) -> int:
    """Write a join over the last one of its device and AP, and return its row."""
    slot = _slot(state.joins, state.slots, line["device"], line["ap"])
    if not state.slots[slot]:
        state.slots[slot] = state.totals[0]["joins"]
        state.totals[0]["joins"] += 1
    join = state.joins[state.slots[slot]]
    use(state.ages[_AT_AP], join)
    join["device"], join["ap"], join["radio"] = line["device"], line["ap"], line["radio"]
    join["account"], join["ssid"] = 0, 0
    join["ts"], join["placed"], join["left"], join["left_old_radio"] = line["ts"], placed, nan, -inf
    return state.slots[slot]  # type: ignore[no-any-return]


@inner
def _latest(state: _State, device: int) -> int:
    row = state.latest[device]
    return row["join"] if recall(state.ages[_OF_DEVICE], row) else 0


@inner
def _place_after(join: Row, tie: bool) -> float:
    """The time for a later line with the same stamp, so that it also applies later.

    Events are kept to the millisecond, and those of one instant apply leave first, whatever
    the order of their lines. `tie` says that this order is already the right one.
    """
    return (np.rint(join["placed"] * SECOND_MS) + (not tie)) / SECOND_MS  # type: ignore[no-any-return]


@inner
def _join(state: _State, earlier: Row, line: Row) -> None:
    ts, last = line["ts"], state.joins[_latest(state, line["device"])]
    if last["device"] and last["ts"] <= ts < last["placed"] + INSTANT_S:
        ts = _place_after(last, not isnan(last["left"]) or last["ap"] == line["ap"])
    # If the stay began with no SSID, its leave must have none.
    began_without = earlier["device"] != 0 and isnan(earlier["left"]) and earlier["ssid"] == 0
    number = _remember(state, line, ts)
    state.joins[number]["account"] = line["account"]
    state.joins[number]["ssid"] = 0 if began_without else line["ssid"]
    use(state.ages[_OF_DEVICE], state.latest[line["device"]])
    state.latest[line["device"]]["join"] = number
    _give(state, line, ts)


@inner
def _leave(state: _State, join: Row, line: Row) -> None:
    ts, totals = line["ts"], state.totals[0]
    lasted_s = ts - join["ts"]
    other_radio = line["radio"] != join["radio"] and line["radio"] != 0 and join["radio"] != 0
    if other_radio and lasted_s <= _STALE_LEAVE_S:
        join["left_old_radio"] = ts
        totals["old_radio"] += 1
        return
    _complete(join, line)
    if not join["ssid"]:
        # Its join was stored. Were the leave excluded for its SSID, the stay would not end.
        line["ssid"] = 0
    join["left"] = ts
    if ts < join["placed"] + INSTANT_S:
        ts = join["placed"] = _place_after(join, False)
    elif totals["timeout_s"] < lasted_s <= _LONGEST_STAY_S:
        # The leave alone would restore the stay only within its own window.
        _give(state, line, join["ts"])
        whole = state.events[totals["events"] - 1]
        whole["event"], whole["rssi"], whole["duration_s"] = SEEN, 0, lasted_s
    _give(state, line, ts)


@inner
def _apply(state: _State, line: Row) -> None:
    """Give what a line means, or count the reason why it means nothing."""
    ts, event = line["ts"], line["event"]
    number = state.slots[_slot(state.joins, state.slots, line["device"], line["ap"])]
    number = number if recall(state.ages[_AT_AP], state.joins[number]) else 0
    join, joins = state.joins[number], False
    if number and ts < join["ts"] and event != JOIN:
        pass  # Of an earlier stay, about which nothing is remembered.
    elif event == LEAVE:
        if not number:
            state.joins[_remember(state, line, ts)]["left"] = ts
        elif isnan(join["left"]):
            _leave(state, join, line)
            return
        elif line["timed_out"] and ts - join["left"] <= _SAME_LEAVE_S:
            # Only the first leave counts, so the one that gives the cause must come first.
            _complete(join, line)
            ts = join["left"] - INSTANT_S
    elif event == JOIN or not number:
        joins = True
    elif not isnan(join["left"]):
        if 0 <= ts - join["left"] <= _SAME_LEAVE_S:
            state.totals[0]["just_left"] += 1
            return
        joins = True
    else:
        _complete(join, line)
        other_radio = line["radio"] != 0 and line["radio"] != join["radio"]
        moved = other_radio and ts - join["left_old_radio"] > _SAME_LEAVE_S
        joins = moved or _latest(state, line["device"]) != number
    if joins:
        _join(state, join, line)
    else:
        _give(state, line, ts)


@inner
def _add(
    lines: Array,
    first: int,
    answer: int,
    waiting: int,
    joins: Array,
    slots: Array,
    latest: Array,
    networks: Array,
    ages: Array,
    all_totals: Array,
    events: Array,
) -> tuple[int, int, int, int, int, int]:
    """Go on from line `first` to the end, or to a line about which there is a question.

    Returns that place, the AP in question, and the counts that `_TOTALS` begins with.
    """
    state, totals = _State(joins, slots, latest, networks, ages, all_totals, events), all_totals[0]
    totals["events"], totals["old_radio"], totals["just_left"] = waiting, 0, 0
    done, ap = first, 0
    while done < len(lines):
        if lines[done]["bssid"]:
            ap = _complete_from_bssid(state, lines[done], answer if done == first else _UNASKED)
            if ap:
                break
        _apply(state, lines[done])
        done += 1
    return done, ap, totals["joins"], totals["events"], totals["old_radio"], totals["just_left"]
