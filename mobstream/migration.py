"""Bringing a data directory from format 1 to format 2. It can be run again if cut short."""

import json
import sqlite3
import zipfile
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import date
from pathlib import Path

import msgspec
import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.lib.recfunctions import rename_fields

from mobstream.files import replacing
from mobstream.journal.records import FOR_EVER, Journal
from mobstream.model import grid
from mobstream.model.events import ASSOC, DEGREE_M, KINDS, Array, run_starts
from mobstream.model.state import State, conformed, nested

_WINDOW_ORDER = (
    *("clone", "swapped_places", "swapped_contacts", "copied_places", "copied_contacts"),
    *("new_place", "remote_place", "importance", "mobility"),
)
_LIVE_KEYS = {
    f"movers.{events}.{old}": f"movers.{events}_{new}.scores"
    for events in ("assoc", "gps")
    for old, new in (("haste", "speed"), ("returns", "returns"))
}
_ROSTER_FIELDS = {"torn": "alternation_hours", "usual_torn": "usual_alternation"}
_MERGED_BY = {
    **dict.fromkeys(("weight", "hours", "held"), np.add),
    **dict.fromkeys(("when", "on_workday", "on_weekend"), np.bitwise_or),
    "held_on": np.maximum,
}
_ASSOC_1 = np.dtype(ASSOC.descr[:-2])
_RADIO = np.dtype([(name, "<i8") for name in ("id", "first", "last", "source", "sole")])
_VISIT = np.dtype([("device", "<i8"), *((name, "<i8", 6) for name in ("id", "since", "until"))])
_MOVE = np.dtype([(name, "<i8") for name in ("ts", "origin", "destination", "dwell_ms", "weight")])
_LOGGED_DAY = np.dtype([("day", "<i4"), ("type", "<i4"), ("changed", "?")])
_ONE_PERSON = 256
_RECORDS_A_TRANSACTION = 16


def to_format_2(journal_file: Path, progress_file: Path, windows: Path, live_state: Path) -> None:
    """Change these files of a data directory in place. A damaged one is left to be repaired."""
    for file in windows.glob("[0-9]*/alerts.state.npz"):
        _rewrite(file, _window_alerts)
    for file in windows.glob("[0-9]*/occupancy.state.npz"):
        _rewrite(file, _occupancy)
    for file in windows.glob("[0-9]*/embedding.state.npz"):
        _rewrite(file, _embedding)
    _rewrite(live_state, live_state_in_format_2)
    with closing(Journal(journal_file)) as journal:
        _widen_associations(journal)
        journal.db.write(_part_names)
        last_seq, counted_to = journal.last_seq(), journal.clock_at(FOR_EVER)
    for file in sorted(windows.glob("[0-9]*/manifest.json"))[-1:]:
        with suppress(ValueError):
            counted_to = max(counted_to, json.loads(file.read_bytes())["end"])
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(progress_file)) as db, db:
        counters = {"late events counted up to": last_seq, "people counted from": counted_to}
        db.executemany("INSERT OR IGNORE INTO counters VALUES (?,?)", counters.items())
        _live_rows(db)
        _alert_rows(db)
        _rewrite(live_state, lambda state: state | _open_conditions(db))
        sql = "SELECT start, max(seq) FROM closes WHERE closed AND NOT provisional GROUP BY start"
        _note_positions(windows, dict(db.execute(sql)))


def live_state_in_format_2(state: State) -> State:
    """Scores go by their detector's name, and each radio says whether it has been heard again."""
    state = {_LIVE_KEYS.get(key, key): state[key] for key in state}
    if "radios" in state and "sole" not in ((radios := state["radios"]).dtype.names or ()):
        state["radios"] = conformed(radios, _RADIO)
        state["radios"]["sole"] = np.where(radios["last"] > radios["first"], -1, 0)
    for key, widen in (("pulse.census.waiting", ASSOC), ("pulse.moves", _MOVE)):
        if key in state:
            state[key] = _widened(state[key], widen)
    if "pulse.census.visits" in state:
        state["pulse.census.visits"] = _visits(state["pulse.census.visits"])
    if "pulse.usual" in state and "pulse.usual.ids" not in state:
        state |= nested(**{"pulse.usual": _usual(state["pulse.places"], state["pulse.usual"])})
    return state


def _widened(rows: Array, dtype: np.dtype[np.void]) -> Array:
    """With the fields that it lacks. A move was that of one device, and the rest are 0."""
    wide = np.zeros(len(rows), dtype)
    if "weight" in (dtype.names or ()):
        wide["weight"] = _ONE_PERSON
    for name in rows.dtype.names or ():
        wide[name] = rows[name]
    return wide


def _widen_associations(journal: Journal) -> None:
    """Each now has room for an account. `user_version` is how far this has come."""

    def widen(db: sqlite3.Connection) -> bool:
        [(done,)] = db.execute("PRAGMA user_version")
        sql = "SELECT seq, body FROM records NOT INDEXED WHERE seq > ? AND kind = 'assoc' LIMIT ?"
        rows = db.execute(sql, (done, _RECORDS_A_TRANSACTION)).fetchall()
        for seq, body in rows:
            wide = _widened(np.frombuffer(body, _ASSOC_1), ASSOC)
            db.execute("UPDATE records SET body = ? WHERE seq = ?", (wide.tobytes(), seq))
            db.execute(f"PRAGMA user_version = {seq:d}")
        return bool(rows)

    while journal.db.write(widen):
        pass


def _embedding(state: State) -> State:
    """An `affinity` vector is now followed by two empty sketches and a count of windows."""
    if "vectors" not in state or state["vectors"].shape[1] != 50:
        return state
    rows = np.pad(state["vectors"], [(0, 0), (0, 33)])
    rows[:, -1] = 1
    return state | {"vectors": rows}


def _occupancy(state: State) -> State:
    if "usual" not in state:
        return state
    usual = _usual(state["places"], state["usual"])
    return {"visits": _visits(state["visits"])} | nested(usual=usual)


def _visits(visits: Array) -> Array:
    """Rooms are a level now, and the building before is remembered."""
    wide = np.zeros(len(visits), _VISIT)
    if visits.dtype == _VISIT:
        return visits
    wide["device"] = visits["device"]
    for name in ("id", "since", "until"):
        wide[name][:, [0, 2, 3, 4]] = visits[name]
    return wide


def _usual(ids: Array, moments: Array) -> State:
    """The mean devices of each hour of the week become a type of day for each weekday seen.

    They are dated to the week of Monday, 1 January 1990. Their people are unknown.
    """
    week = moments[: 7 * 24].reshape(7, 24, -1)
    state, days = State(ids=ids), []
    for weekday, hours in enumerate(week):
        if weeks := int(hours["weight"].max(initial=0)):
            roots = np.sqrt(hours["mean"] + 3 / 8) - np.sqrt(3 / 8)
            step = roots.max(axis=0) / 254
            codes = np.full((2, 24, len(ids)), 255, np.uint8)
            codes[0] = np.where(hours["weight"], np.rint(roots / step.clip(1e-9)), 255)
            days.append(day := date(1990, 1, 1 + weekday).toordinal())
            notes = json.dumps({"born": day, "last": day, "days": min(weeks, 2)}).encode()
            found: State = {
                "codes": codes.repeat(12, axis=1),
                "step": np.stack([step, step * 0]).astype(np.float32),
                "departed": np.zeros((2, 36, len(ids)), np.uint8),
                "notes": np.frombuffer(notes, np.uint8),
            }
            state |= nested(**{f"type{day}": found})
    state["log.days"] = np.array([(day, day, False) for day in days], _LOGGED_DAY)
    state["spread.moments"] = np.zeros((2, 2, len(ids)), np.float32)
    return state


def _live_rows(db: sqlite3.Connection) -> None:
    """Their levels make room for rooms, and they have no people. `db` is within a transaction."""
    if db.execute("PRAGMA user_version").fetchone()[0]:
        return
    db.execute("PRAGMA user_version = 2")
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'live_occupancy'").fetchone():
        return
    for (row,) in db.execute("SELECT rowid FROM live_occupancy ORDER BY level DESC").fetchall():
        [(body,)] = db.execute("SELECT body FROM live_occupancy WHERE rowid = ?", [row])
        names, packed = msgspec.msgpack.decode(body)
        numbers = np.frombuffer(packed, "<f4").reshape(-1, len(names))
        usual, (devices, dwell_s) = numbers[:1], np.split(numbers[1:], 2)
        unknown, marks = usual * np.nan, devices * 0
        parts = (unknown, devices, devices * np.nan, dwell_s, marks, usual, unknown)
        packed = zlib.compress(np.vstack(parts, dtype="<f4").tobytes(), 1)
        db.execute(
            "UPDATE live_occupancy SET level = level + (level > 0), body = ? WHERE rowid = ?",
            (msgspec.msgpack.encode([names, [0] * len(devices), packed]), row),
        )


def _open_conditions(db: sqlite3.Connection) -> State:
    """Format 1's open alerts, as conditions of no known place. They end with the next minute."""
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'alerts'").fetchone():
        return {}
    rows = db.execute(
        "SELECT id, ts, kind, subject, severity, reason, about, end, peer, places FROM alerts"
        " WHERE end IS NULL AND kind IN ('ap_silent', 'outage', 'feed_silent', 'surge', 'flapping')"
    )
    alerts = {id_: ([*row, json.loads(places)], None) for id_, *row, places in rows}
    notes = np.frombuffer(json.dumps({"alerts": alerts}).encode(), np.uint8)
    return {"pulse.sentry.surge.standing.notes": notes}


def _alert_rows(db: sqlite3.Connection) -> None:
    """Each keeps its severity, counts as announced unless it is silenced, and has the score 1."""
    columns = [column[1] for column in db.execute("PRAGMA table_info(alerts)")]
    if not columns or "score" in columns:
        return
    db.execute("ALTER TABLE alerts ADD score REAL DEFAULT 1")
    defaults = {"revision": 0, "shown": 0, "told": -1, "announcements": 0, "acknowledged": 0}
    for name, default in defaults.items():
        db.execute(f"ALTER TABLE alerts ADD {name} INTEGER DEFAULT {default}")
    db.execute("UPDATE alerts SET shown = (severity != 'info') + (severity = 'critical')")
    db.execute("UPDATE alerts SET told = shown, announcements = 1 WHERE NOT silenced")


def _part_names(db: sqlite3.Connection) -> None:
    """Format 1 kept the names of devices and places in one table, where a device's hid an AP's."""
    if "used" not in [column[1] for column in db.execute("PRAGMA table_info(names)")]:
        return
    db.execute("INSERT INTO device_names SELECT * FROM names WHERE used NOT NULL")
    devices = np.array([id_ for (id_,) in db.execute("SELECT id FROM device_names")], np.int64)
    places: set[int] = set()
    if len(devices):
        sql = "SELECT kind, body FROM records WHERE kind IN ('assoc', 'spectrum')"
        for kind, body in db.execute(sql):
            aps = np.frombuffer(body, KINDS[kind])["ap"]
            places.update(aps[np.isin(aps, devices)].tolist())
    db.execute(
        "DELETE FROM names WHERE used NOT NULL AND id NOT IN (SELECT value FROM json_each(?))",
        [json.dumps(sorted(places))],
    )
    db.execute("CREATE TABLE places (id INTEGER PRIMARY KEY, name TEXT NOT NULL)")
    db.execute("INSERT INTO places SELECT id, name FROM names")
    db.execute("DROP TABLE names")
    db.execute("ALTER TABLE places RENAME TO names")


def _note_positions(windows: Path, closed_at: dict[int, int]) -> None:
    """A manifest now says where in the journal it was closed, so a revision keeps its settings."""
    for file in windows.glob("[0-9]*/manifest.json"):
        with suppress(ValueError):
            manifest = json.loads(file.read_bytes())
            if seq := closed_at.get(manifest["window"]):
                with replacing(file) as draft:
                    draft.write_text(json.dumps(manifest | {"seq": seq, "set_up": seq}, indent=2))


def _rewrite(file: Path, change: Callable[[State], State]) -> None:
    with suppress(FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError):
        with file.open("rb") as raw, NpzFile(raw) as arrays:
            state = change(dict(arrays))
        with replacing(file) as draft, draft.open("wb") as out:
            np.savez(out, allow_pickle=False, **state)


def _window_alerts(state: State) -> State:
    """Histograms of scores go by their detector's name, and fields and cells become today's."""
    state = dict(state)
    if "scores" in state:
        scores = state.pop("scores")
        state |= {f"detector.{name}.scores": scores[:, n] for n, name in enumerate(_WINDOW_ORDER)}
    if "roster" in state:
        state["roster"] = rename_fields(state["roster"], _ROSTER_FIELDS)
    if len(state.get("places", ())):
        state["places"] = _regridded(state["places"])
    return state


def _regridded(habits: Array) -> Array:
    """Each old cell becomes the one that holds its middle. Two that become one are added up."""
    habits, old = habits.copy(), ~habits["place"] >> 56 == 1
    north_m, east_m = (
        ((~habits["place"][old] >> shift) % 2**28 - 2**27 + 0.5) * grid.CELL_M for shift in (28, 0)
    )
    lat = north_m / DEGREE_M
    lon = east_m / DEGREE_M / np.cos(np.radians(np.floor(lat).clip(-90, 89) + 0.5))
    habits["place"][old] = grid.on_globe(np.radians(lat), np.radians(lon))
    habits = habits[np.lexsort((habits["place"], habits["device"]))]
    firsts = np.flatnonzero(run_starts(habits["device"], habits["place"]))
    merged = habits[firsts]
    for name, merge in _MERGED_BY.items():
        merged[name] = merge.reduceat(habits[name], firsts)
    return np.asarray(merged)
