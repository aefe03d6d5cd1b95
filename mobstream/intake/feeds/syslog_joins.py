"""Keeps the meaning of joins and leaves where a log's lines alone would lose it."""

from mobstream.events import MAX_DURATION_MS, SECOND_MS
from mobstream.intake.feeds.recent import Recent
from mobstream.intake.feeds.records import Record
from mobstream.intake.feeds.times import INSTANT_S

MAX_JOINS = 400_000
# An AP gives up on a silent client after 5 minutes by default.
_STALE_LEAVE_S = 15 * 60
_LONGEST_STAY_S = MAX_DURATION_MS / SECOND_MS


class Joins:
    """Remembers, in memory only, when and on which radio each device last joined each AP."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._open: Recent[tuple[str, str], tuple[float, str | None] | tuple[()]]
        self._open = Recent(MAX_JOINS)

    def add(self, record: Record, radio: str | None, records: list[Record]) -> bool:
        """Append what a join or a leave means. False for the leave of a radio already left."""
        key, ts = (record["device"], record["ap"]), record["ts"]
        if record["event"] == "join":
            self._open.put(key, (ts, radio))
        elif record["event"] == "leave" and (join := self._open[key]) and join[0] <= ts:
            joined, joined_radio = join
            if radio and joined_radio and radio != joined_radio and ts - joined <= _STALE_LEAVE_S:
                return False
            if ts == joined and radio and radio == joined_radio:
                # Events of one instant apply leave first, which would keep this stay open.
                record["ts"] = ts + INSTANT_S
            elif self._timeout_s < ts - joined <= _LONGEST_STAY_S:
                # The leave alone would restore the stay only within its own window.
                whole = {"type": "assoc", "ts": joined, "device": key[0], "ap": key[1]}
                records.append(whole | {"duration_s": ts - joined})
            self._open.put(key, ())
        records.append(record)
        return True
