"""The slow twin of the kernels in syslog/joins.py, with an object for each join."""

import math
from dataclasses import dataclass

from mobstream.intake.feeds.feed import Recent
from mobstream.intake.feeds.syslog.joins import JUST_LEFT, OLD_RADIO
from mobstream.intake.records import Record
from mobstream.intake.times import INSTANT_S
from mobstream.model.events import MAX_DURATION_MS, SECOND_MS

MAX_JOINS = 400_000  # Remembered at once. Set by hand, to bound memory.
# An AP gives up on a silent client after 5 minutes by default.
_STALE_LEAVE_S = 15 * 60
_SAME_LEAVE_S = 2  # One leave may be logged in several lines, such as one for its cause.
_LONGEST_STAY_S = MAX_DURATION_MS / SECOND_MS


@dataclass(slots=True)
class _Join:
    ap: str
    ts: float
    placed: float
    """The time given to the join, or to a leave of the same instant: see `_place_after`."""
    radio: str | None
    account: str | None = None
    ssid: str | None = None
    left: float | None = None
    left_old_radio: float = -math.inf

    def complete(self, record: Record) -> None:
        """Give a later line of this stay the account and the SSID that it may lack."""
        if self.account:
            record.setdefault("account", self.account)
        if self.ssid:
            record.setdefault("ssid", self.ssid)


class Joins:
    """Remembers, in memory only, when and how each device last joined each AP."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._at_ap: Recent[tuple[str, str], _Join] = Recent(MAX_JOINS)
        self._latest: Recent[str, _Join] = Recent(MAX_JOINS)

    def add(self, record: Record, radio: str | None, records: list[Record]) -> str | None:
        """Append what a line means, or return the reason why it means nothing."""
        ts, event = record["ts"], record["event"]
        join = self._at_ap[key := (record["device"], record["ap"])]
        if join and ts < join.ts and event != "join":
            pass  # Of an earlier stay, about which nothing is remembered.
        elif event == "leave":
            if not join:
                self._at_ap.put(key, _Join(key[1], ts, ts, radio, left=ts))
            elif join.left is None:
                return self._leave(join, record, radio, records)
            elif "timed_out" in record and ts - join.left <= _SAME_LEAVE_S:
                # Only the first leave counts, so the one that gives the cause must come first.
                join.complete(record)
                record["ts"] = join.left - INSTANT_S
        elif event == "join" or not join:
            self._join(join, record, radio, key)
        elif join.left is not None:
            if 0 <= ts - join.left <= _SAME_LEAVE_S:
                return JUST_LEFT
            self._join(join, record, radio, key)
        else:
            join.complete(record)
            other_radio = radio and radio != join.radio and ts - join.left_old_radio > _SAME_LEAVE_S
            if other_radio or self._latest[key[0]] is not join:
                self._join(join, record, radio, key)
        records.append(record)
        return None

    def _join(
        self, earlier: _Join | None, record: Record, radio: str | None, key: tuple[str, str]
    ) -> None:
        (device, ap), ts, ssid = key, record["ts"], record.get("ssid")
        if (last := self._latest[device]) and last.ts <= ts < last.placed + INSTANT_S:
            record["ts"] = _place_after(last, tie=last.left is not None or last.ap == ap)
        if ssid and earlier and earlier.left is None and not earlier.ssid:
            ssid = None  # The stay began with no SSID, so its leave must have none.
        join = _Join(ap, ts, record["ts"], radio, record.get("account"), ssid)
        self._at_ap.put(key, join)
        self._latest.put(device, join)

    def _leave(
        self, join: _Join, record: Record, radio: str | None, records: list[Record]
    ) -> str | None:
        ts = record["ts"]
        lasted_s = ts - join.ts
        if radio != join.radio and radio and join.radio and lasted_s <= _STALE_LEAVE_S:
            join.left_old_radio = ts
            return OLD_RADIO
        if join.account or join.ssid:
            join.complete(record)
        if not join.ssid and "ssid" in record:
            # Its join was stored. Were the leave excluded for its SSID, the stay would not end.
            del record["ssid"]
        if ts < join.placed + INSTANT_S:
            record["ts"] = join.placed = _place_after(join, tie=False)
        elif self._timeout_s < lasted_s <= _LONGEST_STAY_S:
            # The leave alone would restore the stay only within its own window.
            whole = {name: record[name] for name in record.keys() - {"event", "rssi"}}
            records.append(whole | {"ts": join.ts, "duration_s": lasted_s})
        join.left = ts
        records.append(record)
        return None


def _place_after(join: _Join, tie: bool) -> float:
    """The time for a later line with the same stamp, so that it also applies later.

    Events are kept to the millisecond, and those of one instant apply leave first, whatever
    the order of their lines. `tie` says that this order is already the right one.
    """
    return (round(join.placed * SECOND_MS) + (not tie)) / SECOND_MS
