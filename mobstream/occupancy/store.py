"""The tables of occupancy as they are stored and read.

Live rows last until their window closes, and the forecast is made when it is asked for.
"""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.files import replacing
from mobstream.journal.config import ConfigSnapshot
from mobstream.journal.host_clock import Cutoff
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS, HOUR_MS, MINUTE_MS, Array
from mobstream.model.state import State
from mobstream.occupancy.places import LEVELS, Flows, Places, place_id
from mobstream.occupancy.tables import MARKS, STEP_MS, UTILISATION
from mobstream.results import parquet
from mobstream.results.archive import FeatureStore
from mobstream.results.parquet import LazyChunk
from mobstream.results.query import RowFilter, chunks_by_time
from mobstream.results.store import STATE, StoredWindow, read_state
from mobstream.results.tables import table, text

if TYPE_CHECKING:
    from mobstream.occupancy.counting import Counts
    from mobstream.occupancy.usual import Expected

_PER_INSTANT = ("devices", "people", "dwell_s", "marks")
_PER_SLOT = ("usual", "usual_people")
_ROWS_A_PART = 1 << 19  # Made at a time, which bounds memory.


class Occupancy(NamedTuple):
    """Rows of the table at some instants, as matrices with a column for each place."""

    instants: range
    level: Array
    names: list[str]
    capacity: Array
    devices: Array
    people: Array
    dwell_s: Array
    marks: Array
    usual: Array
    usual_people: Array
    usual_row: Array
    """For each instant, its row in the two matrices before."""

    @classmethod
    def of(
        cls, instants: range, places: Places, counts: "Counts", usual: "Expected", scale: float
    ) -> "Occupancy":
        """People are multiplied by `scale`. A day of minutes may be held, so it is kept small."""
        whole = (counts.devices, np.rint(counts.people * np.float32(scale)))
        devices, people = (c.astype(np.min_scalar_type(int(c.max(initial=0)))) for c in whole)
        where = (instants, places.level, places.names, places.capacity)
        means = (usual.devices, usual.people * np.float32(scale))
        return cls(*where, devices, people, counts.dwell_s, usual.marks, *means, usual.row)

    def table(self, wanted: Array | slice = slice(None)) -> pa.Table:
        """The rows of the `wanted` instants."""
        ts, row = np.array(self.instants, np.int64)[wanted], self.usual_row[wanted]
        return table(
            "occupancy",
            **_place_columns(ts, self),
            **{name: getattr(self, name)[wanted].ravel() for name in _PER_INSTANT[:3]},
            **{name: getattr(self, name)[row].round(1).ravel() for name in _PER_SLOT},
            unusual=text(self.marks[wanted].ravel(), MARKS),
        )

    def parts(self) -> Iterator[pa.Table]:
        """The table, some instants at a time."""
        step = max(_ROWS_A_PART // max(len(self.names), 1), 1)
        return (self.table(slice(at, at + step)) for at in range(0, len(self.instants), step))


class OccupancyMinutes(NamedTuple):
    """Consecutive minutes within an hour, and the flows of that hour so far."""

    occupancy: Occupancy
    flows: Flows

    @property
    def last(self) -> int:
        return self.occupancy.instants[-1]


def _place_columns(ts: Array, places: Occupancy | Places) -> dict[str, Any]:
    size = len(places.names)
    return {
        "ts": np.repeat(ts, size),
        "level": text(np.tile(places.level, len(ts)), list(LEVELS)),
        "place": text(np.tile(np.arange(size, dtype=np.int32), len(ts)), places.names),
        "capacity": np.tile(places.capacity, len(ts)),
    }


def flows_table(flows: Flows, names: list[str]) -> pa.Table:
    """Rows of `flows`. `names` are those of the places that `flows` gives by number."""
    used, which = np.unique(np.append(flows.origin, flows.destination), return_inverse=True)
    origin, destination = (text(end, [names[n] for n in used]) for end in np.split(which, 2))
    return table(
        "flows",
        ts=flows.hour,
        origin=origin,
        target=destination,
        moves=flows.moves,
        dwell_s=flows.dwell_s,
    )


class LiveOccupancy(FeatureStore):
    """Each level is a row of its own, so that a day of buildings is read without its APs."""

    SCHEMA = """
CREATE TABLE IF NOT EXISTS live_occupancy (
    last INTEGER, level INTEGER, first INTEGER, arrived INTEGER, body BLOB,
    PRIMARY KEY (last, level));
CREATE TABLE IF NOT EXISTS live_flows (hour INTEGER PRIMARY KEY, arrived INTEGER, body BLOB);
"""

    def add(self, blocks: Sequence[OccupancyMinutes]) -> None:
        def add(db: sqlite3.Connection) -> None:
            for block in blocks:
                _add(db, block, self._now())

        if blocks:
            self._db.write(add)

    def drop_before(self, end: int) -> None:
        self._db.change("DELETE FROM live_occupancy WHERE last < ?", (end,))
        self._db.change("DELETE FROM live_flows WHERE hour + 3600000 <= ?", (end,))

    def newest(self) -> int | None:
        """The last minute that has rows."""
        last: int | None = self._db.value("SELECT max(last) FROM live_occupancy")
        return last

    def between(
        self, start: int, end: int, levels: Sequence[str] = LEVELS, every_ms: int = MINUTE_MS
    ) -> Iterator[pa.Table]:
        """In order of time, level and place. Only the instants that `every_ms` divides."""
        wanted = ", ".join(str(LEVELS.index(level)) for level in levels)
        sql = "SELECT DISTINCT last FROM live_occupancy WHERE last >= ? AND first < ?"
        sql += " AND last / ?3 * ?3 >= first ORDER BY 1"
        for (last,) in self._db.query(sql, (start, end, every_ms)).fetchall():
            sql = "SELECT first, level, body FROM live_occupancy WHERE last = ?"
            rows = self._db.query(
                f"{sql} AND level IN ({wanted}) ORDER BY level", (last,)
            ).fetchall()
            if rows:
                instants = range(rows[0][0], last + 1, MINUTE_MS)
                ts = np.array(instants)
                yield _unpacked(instants, [row[1:] for row in rows]).table(
                    (ts >= start) & (ts < end) & (ts % every_ms == 0)
                )

    def chunks(self, wanted: RowFilter, calendar: Calendar, at: int) -> Iterator[LazyChunk]:
        """Those of the closed windows, and then the live ones."""
        closed_until = [window.manifest["end"] for window in self._archive.store.windows()[-1:]]
        yield from super().chunks(wanted, calendar, at)
        start, end = max([wanted.span.start, at, *closed_until]), wanted.span.end
        if wanted.table == "flows":
            yield from chunks_by_time(self.flows_between(start, end))
        else:
            yield from chunks_by_time(self.between(start, end, levels_of(wanted)))

    def expire(
        self, events: Cutoff, results: Cutoff, old: list[StoredWindow], kept: list[StoredWindow]
    ) -> None:
        for name in ("live_occupancy", "live_flows"):
            self._db.change(f"DELETE FROM {name} WHERE {results.sql()}")

    def flows_between(self, start: int, end: int) -> Iterator[pa.Table]:
        sql = "SELECT body FROM live_flows WHERE hour >= ? AND hour < ? ORDER BY hour"
        for (body,) in self._db.query(sql, (start, end)).fetchall():
            names, *columns = msgspec.msgpack.decode(body)
            yield flows_table(Flows(*(np.array(column, np.int64) for column in columns)), names)


class Forecast(FeatureStore):
    """The usual for the 24 hours after the newest count, from the newest stored state."""

    def chunks(self, wanted: RowFilter, calendar: Calendar, at: int) -> Iterator[LazyChunk]:
        from mobstream.occupancy.usual import Usual  # It loads river.

        archive, live = self._archive, self._archive.of(LiveOccupancy)
        now, latest, state = 0, iter(list[pa.Table]()), State()
        for window in archive.store.windows()[-1:]:
            now, latest = window.manifest["end"] - 1, window.parts("occupancy")
            state = read_state(window.folder / f"occupancy{STATE}", "usual")
        usual = Usual(state)
        if (minute := live.newest() or 0) > now:
            now, latest = minute, live.between(minute, minute + 1)
            today = Usual(read_state(archive.data.live_state_file, "pulse.usual"))
            usual = today if today.day > usual.day else usual
        if not (places := _places_in(latest)):
            return
        config = ConfigSnapshot.latest(archive.journal)
        usual.configure(calendar.zone, config.periods)
        usual.follow(places.ids, places.level)
        first = now // STEP_MS * STEP_MS + STEP_MS
        # A chunk is an hour. A cursor keeps its place in one whose first instants have passed.
        hours, end = Calendar(calendar.zone, HOUR_MS), first + DAY_MS
        if hours.window_at(first).start <= at < first and not at % STEP_MS:
            first = at
        instants = range(first, end, STEP_MS)
        expected = usual.forecast(instants)
        means = (expected.devices, expected.people * config.settings.people_scale)

        def read(ts: Array, _columns: list[str] | None) -> pa.Table:
            row = expected.row[(ts - first) // STEP_MS]
            columns = {n: m[row].round(1).ravel() for n, m in zip(_PER_SLOT, means, strict=True)}
            return table("forecast", **_place_columns(ts, places), **columns)

        for hour, within in groupby(instants, hours.window_at):
            if hour.end > max(at, wanted.span.start) and hour.start < wanted.span.end:
                ts = np.array(list(within))
                yield LazyChunk(int(ts[0]), 0, partial(read, ts))


def _places_in(parts: Iterator[pa.Table]) -> Places | None:
    """Those of the first instant in some rows of `occupancy`. Their APs are not known."""
    if (rows := next(parts, None)) is None or not len(rows):
        return None
    rows = rows.filter(pc.equal(rows["ts"], rows["ts"][0]))
    level = [LEVELS.index(name) for name in rows["level"].to_pylist()]
    names, seats = rows["place"].to_pylist(), rows["capacity"].cast(pa.float32()).to_numpy()
    ids = np.array(list(map(place_id, level, names)), np.int64)
    return Places(np.array(level, np.int8), names, ids, np.empty((0, len(LEVELS))), seats)


class Utilisation(FeatureStore):
    """It is kept for good, so what it says of a handful of people expires with other results."""

    def expire(
        self, events: Cutoff, results: Cutoff, old: list[StoredWindow], kept: list[StoredWindow]
    ) -> None:
        least = ConfigSnapshot.latest(self._archive.journal).settings.min_count
        [(peak, others)] = UTILISATION.small_counts.items()
        for window in old:
            if parts := list(window.parts("utilisation")):
                rows = pa.concat_tables(parts)
                few = pc.and_(pc.greater(rows[peak], 0), pc.less(rows[peak], least))
                for name in (peak, *others):
                    column = pc.if_else(few, None, rows[name])
                    rows = rows.set_column(rows.column_names.index(name), name, column)
                with replacing(window.folder / "utilisation.parquet") as draft:
                    parquet.write(draft, "utilisation", [rows])


def levels_of(wanted: RowFilter) -> list[str]:
    """The levels that a filter lets through."""
    asked = dict(wanted.values).get("level", LEVELS)
    return [level for level in LEVELS if level in asked]


def _add(db: sqlite3.Connection, block: OccupancyMinutes, arrived: int) -> None:
    rows = block.occupancy
    for level in np.unique(rows.level).tolist():
        places = slice(*rows.level.searchsorted([level, level + 1]))
        matrices = (getattr(rows, name) for name in ("capacity", *_PER_INSTANT, *_PER_SLOT))
        numbers = np.vstack([matrix[..., places] for matrix in matrices], dtype="<f4")
        packed = zlib.compress(numbers.tobytes(), 1)
        body = msgspec.msgpack.encode([rows.names[places], rows.usual_row.tolist(), packed])
        row = (block.last, level, rows.instants.start, arrived, body)
        db.execute("INSERT OR REPLACE INTO live_occupancy VALUES (?,?,?,?,?)", row)
    if len(block.flows.hour):
        used, which = np.unique(block.flows[1:3], return_inverse=True)
        ends = which.reshape(2, -1)
        flows = block.flows._replace(origin=ends[0], destination=ends[1])
        body = msgspec.msgpack.encode([[rows.names[n] for n in used], *(c.tolist() for c in flows)])
        hour = int(block.flows.hour[0])
        db.execute("INSERT OR REPLACE INTO live_flows VALUES (?,?,?)", (hour, arrived, body))


def _unpacked(instants: range, levels: list[tuple[int, bytes]]) -> Occupancy:
    names, level, blocks = [], [], []
    for number, body in levels:
        places, usual_row, numbers = msgspec.msgpack.decode(body)
        names += places
        level += [number] * len(places)
        blocks.append(np.frombuffer(zlib.decompress(numbers), "<f4").reshape(-1, len(places)))
    whole, stop = np.hstack(blocks), 1 + len(_PER_INSTANT) * len(instants)
    devices, people, dwell_s, marks = np.split(whole[1:stop], len(_PER_INSTANT))
    usual, usual_people = np.split(whole[stop:], len(_PER_SLOT))
    matrices = (devices, people, dwell_s, marks.astype(np.int8), usual, usual_people)
    return Occupancy(instants, np.array(level), names, whole[0], *matrices, np.array(usual_row))
