"""Live positions: from fixes, from scans, and without a survey from the APs' own coordinates."""

import msgspec
import numpy as np

from mobstream.closing.conditions import Conditions
from mobstream.events import KINDS, LEAVE, MINUTE_MS, SEEN, Array, distinct, run_starts, select
from mobstream.journal import Record
from mobstream.live.coarse import ApPlaces
from mobstream.live.memory import Memories
from mobstream.results.progress import POSITION, SOURCES, Doubtful, Located

LOCATABLE = ("assoc", "scan", "gps")
CONTEXT = ("settings", "inventory", "survey", "names", "memory", "forget")
"""The kinds of record that every locator must see."""
_REFRESH_MS = 30 * MINUTE_MS
_NONE = np.empty(0, POSITION)


class Locator:
    """Given the same events of a device in the same order, it gives the same positions."""

    def __init__(self) -> None:
        self._conditions = Conditions()
        self._aps = ApPlaces(self._conditions.inventory)
        self._names: dict[int, str] = {}
        self._memories = Memories()
        self._done_seq = 0
        """Positions up to here are stored, though a restored journal is read from its start."""

    def apply(self, record: Record, part: int = 0) -> Located | None:
        if record.kind not in KINDS:
            self._learn(record)
            return None
        surveyed, placed = bool(self._conditions.survey), len(self._aps.rows) > 0
        useful = {"gps": True, "scan": surveyed or placed, "assoc": placed and not surveyed}
        if not useful.get(record.kind) or record.seq <= self._done_seq:
            return None
        memory, reports = self._memories.recall(distinct(record.rows["device"]))
        growing, gather_ms = _NONE, self._conditions.settings.gather_ms
        if record.kind == "scan":
            from mobstream.live.scans import follow

            new, old = follow(record.rows, memory, reports, self._conditions, self._aps)
            rows, growing = select(new.rows, ~new.gathered), new.rows[new.gathered]
            doubtful = Doubtful(old.rows, old.gathered * gather_ms)
        else:
            locate = self._of_fixes if record.kind == "gps" else self._of_associations
            rows, older = locate(record.rows, memory)
            doubtful = Doubtful(older, np.zeros(len(older), np.int64))
        return Located(
            record.seq,
            part,
            record.arrived,
            self._conditions.publish,
            rows.take(rows["ts"].argsort(kind="stable")),
            growing,
            gather_ms,
            doubtful,
            self._memories.keep(memory, reports),
        )

    def _learn(self, record: Record) -> None:
        self._conditions.apply(record)
        if record.kind == "inventory":
            self._aps = ApPlaces(self._conditions.inventory)
        elif record.kind == "names":
            self._names |= msgspec.json.decode(record.body, type=dict[int, str])
        elif record.kind == "memory":
            self._memories.load(msgspec.msgpack.decode(record.body))
            self._done_seq = record.seq
        elif record.kind == "forget" and record.seq > self._done_seq:
            self._memories.forget(int(record.body))

    def _of_fixes(self, fixes: Array, memory: Array) -> tuple[Array, Array]:
        fixes, _, new = _in_turn(fixes, memory, "last_fix")
        rows = np.empty(len(fixes), POSITION)
        for name in ("ts", "device", "x", "y", "lat", "lon"):
            rows[name] = fixes[name]
        rows["source"], rows["error_m"] = SOURCES.index("gps"), fixes["accuracy_m"].clip(max=1e9)
        rows["floor"] = rows["building"] = -1
        return select(rows, new), rows[~new]

    def _of_associations(self, events: Array, memory: Array) -> tuple[Array, Array]:
        """A position for each join or whole stay; for a keep-alive, only if it tells of news."""
        last_ts, last_ap = memory["last_assoc"].copy(), memory["ap"].copy()
        events, number, new = _in_turn(
            select(events, events["action"] != LEAVE), memory, "last_assoc"
        )
        ts, ap = events["ts"], events["ap"]
        continues = ~run_starts(number) & np.roll(new, 1)
        ts_before = np.where(continues, np.roll(ts, 1), last_ts[number])
        ap_before = np.where(continues, np.roll(ap, 1), last_ap[number])
        news = (ap != ap_before) | (ts // _REFRESH_MS != ts_before // _REFRESH_MS)
        latest = np.roll(run_starts(number), -1) & new
        memory["ap"][number[latest]] = ap[latest]
        told = np.flatnonzero((events["action"] != SEEN) | (news & new))
        place = self._aps.of_aps(ap[told], self._names)
        told, rows = told[place >= 0], self._aps.rows.take(place[place >= 0])
        rows["ts"], rows["device"] = ts[told], events["device"][told]
        return select(rows, new[told]), rows[~new[told]]


def _in_turn(events: Array, memory: Array, latest: str) -> tuple[Array, Array, Array]:
    """One event for each device and instant, in order; its row of memory; and whether it is new."""
    events = events.take(np.lexsort((events["ts"], events["device"])))
    events = select(events, run_starts(events["device"], events["ts"]))
    number = memory["device"].searchsorted(events["device"])
    new = events["ts"] > memory[latest][number]
    np.maximum.at(memory[latest], number, events["ts"])
    return events, number, new
