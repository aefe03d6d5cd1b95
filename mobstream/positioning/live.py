"""Live positions: from fixes, from scans, and without a survey from the APs' own coordinates."""

from functools import lru_cache
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from mobstream.journal.config import ConfigSnapshot
from mobstream.journal.records import Record
from mobstream.model.events import (
    CONCURRENT,
    KINDS,
    LEAVE,
    MINUTE_MS,
    SEEN,
    Array,
    Associations,
    EventRows,
    Fixes,
    distinct,
    run_starts,
    select,
)
from mobstream.model.ids import radio_id
from mobstream.positioning.ap_places import ApPlaces
from mobstream.positioning.memory import Memories, MemoryRows
from mobstream.positioning.queue import POSITION, SOURCES, OutOfOrder, PositionBatch, Positions

if TYPE_CHECKING:
    from mobstream.positioning import RadioMap
    from mobstream.positioning.scan_locator import ScanLocator

LOCATABLE = ("assoc", "scan", "gps")
CONTEXT = ("settings", "inventory", "survey", "names", "memory", "forget")
"""The kinds of record that every locator must see."""
_REFRESH_MS = 30 * MINUTE_MS  # Keep-alives at one AP give one position in this time. Set by hand.
_NONE = np.empty(0, POSITION)


class LivePositioning:
    """Given the same events in the same order, it gives the same positions.

    With a full survey, only the order of each device's own events matters.
    """

    def __init__(self) -> None:
        self._config = ConfigSnapshot()
        self._aps = ApPlaces(self._config.inventory)
        self._names: dict[int, str] = {}
        self._memories = Memories()
        self._locator: ScanLocator | None = None
        self._done_seq = 0
        """Positions up to here are stored, though a restored journal is read from its start."""

    def apply(self, record: Record, part: int = 0) -> PositionBatch | None:
        """The positions that a record gives, if any. `part` tells a record's shards apart."""
        if record.kind not in KINDS:
            self._learn(record)
            return None
        surveyed, positioned = bool(self._config.survey), len(self._aps.rows) > 0
        useful = {"gps": True, "scan": surveyed or positioned, "assoc": positioned and not surveyed}
        if not useful.get(record.kind) or record.seq <= self._done_seq:
            return None
        memory, reports = self._memories.recall(distinct(record.rows["device"]))
        pending, gather_ms = _NONE, self._config.settings.gather_ms
        learned: dict[int, bytes] = {}
        if record.kind == "scan":
            from mobstream.positioning.live_scans import follow

            locator = self._locator = self._locator or self._new_locator()
            new, old, learned = follow(record.rows, memory, reports, self._config, locator)
            self._memories.site |= learned
            rows, pending = select(new.rows, ~new.gathered), new.rows[new.gathered]
            out_of_order = OutOfOrder(old.rows, old.gathered * gather_ms)
        else:
            locate = self._of_fixes if record.kind == "gps" else self._of_associations
            rows, older = locate(record.rows, memory)
            out_of_order = OutOfOrder(older, np.zeros(len(older), np.int64))
        return PositionBatch(
            record.seq,
            part,
            record.arrived,
            self._config.publish,
            rows.take(rows["ts"].argsort(kind="stable")),
            pending,
            gather_ms,
            out_of_order,
            self._memories.keep(memory, reports) | learned,
        )

    def _new_locator(self) -> "ScanLocator":
        from mobstream.positioning.scan_locator import ScanLocator

        mixing = self._config.settings.mixes_positions
        return ScanLocator(self._aps, radio_map_of(self._config), self._memories.site, mixing)

    def _learn(self, record: Record) -> None:
        self._config.apply(record)
        if record.kind in ("settings", "inventory", "survey", "memory"):
            self._locator = None
        if record.kind == "inventory":
            self._aps = ApPlaces(self._config.inventory)
        elif record.kind == "names":
            self._names |= msgspec.json.decode(record.body, type=dict[int, str])
        elif record.kind == "memory":
            self._memories.load(msgspec.msgpack.decode(record.body))
            self._done_seq = record.seq
        elif record.kind == "forget" and record.seq > self._done_seq:
            self._memories.forget(int(record.body))

    def _of_fixes(self, fixes: Fixes, memory: MemoryRows) -> tuple[Positions, Positions]:
        fixes, _, new = _in_turn(fixes, memory, "last_fix")
        rows = np.empty(len(fixes), POSITION)
        for name in ("ts", "device", "x", "y", "lat", "lon"):
            rows[name] = fixes[name]
        rows["source"], rows["error_m"] = SOURCES.index("gps"), fixes["accuracy_m"].clip(max=1e9)
        rows["floor"] = rows["building"] = -1
        return select(rows, new), rows[~new]

    def _of_associations(
        self, events: Associations, memory: MemoryRows
    ) -> tuple[Positions, Positions]:
        """A position for each join or whole stay; for a keep-alive, only if it tells of news."""
        last_ts, last_ap = memory["last_assoc"].copy(), memory["ap"].copy()
        events, number, new = _in_turn(
            select(events, ~np.isin(events["action"], (LEAVE, CONCURRENT))), memory, "last_assoc"
        )
        ts, ap = events["ts"], events["ap"]
        continues = ~run_starts(number) & np.roll(new, 1)
        ts_before = np.where(continues, np.roll(ts, 1), last_ts[number])
        ap_before = np.where(continues, np.roll(ap, 1), last_ap[number])
        news = (ap != ap_before) | (ts // _REFRESH_MS != ts_before // _REFRESH_MS)
        latest = np.roll(run_starts(number), -1) & new
        memory["ap"][number[latest]] = ap[latest]
        reported = np.flatnonzero((events["action"] != SEEN) | (news & new))
        place = self._aps.of_aps(ap[reported], self._names)
        reported, rows = reported[place >= 0], self._aps.rows.take(place[place >= 0])
        rows["ts"], rows["device"] = ts[reported], events["device"][reported]
        return select(rows, new[reported]), rows[~new[reported]]


def _in_turn(events: EventRows, memory: MemoryRows, latest: str) -> tuple[EventRows, Array, Array]:
    """One event for each device and instant, in order; its row of memory; and whether it is new."""
    events = events.take(np.lexsort((events["ts"], events["device"])))
    events = select(events, run_starts(events["device"], events["ts"]))
    number = memory["device"].searchsorted(events["device"])
    new = events["ts"] > memory[latest][number]
    np.maximum.at(memory[latest], number, events["ts"])
    return events, number, new


def radio_map_of(config: ConfigSnapshot) -> "RadioMap | None":
    """The radio map of a snapshot's survey and settings, or None without a survey."""
    if config.survey and "radio_map" not in config.derived:
        s = config.settings
        options = (s.estimator, s.k, s.weighted, s.angles, s.aps)
        config.derived["radio_map"] = _radio_map(config.survey, *options)
    return config.derived.get("radio_map")


@lru_cache(4)
def _radio_map(
    survey: bytes,
    estimator: str,
    k: int | None,
    weighted: bool,
    angles: int | None,
    aps: tuple[str, ...],
) -> "RadioMap":
    from mobstream.positioning import RadioMap, Survey

    radios = tuple(map(radio_id, aps))
    return RadioMap(Survey.from_bytes(survey), estimator, k, weighted, angles, radios)
