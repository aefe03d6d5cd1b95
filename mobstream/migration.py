"""Bringing a data directory from format 1 to format 2. It can be run again if cut short."""

import json
import sqlite3
import zipfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.lib.recfunctions import append_fields, rename_fields

from mobstream.files import replacing
from mobstream.journal.records import Journal
from mobstream.model import grid
from mobstream.model.events import DEGREE_M, KINDS, Array, run_starts
from mobstream.model.state import State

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


def to_format_2(journal_file: Path, progress_file: Path, windows: Path, live_state: Path) -> None:
    """Change these files of a data directory in place. A damaged one is left to be repaired."""
    for file in windows.glob("[0-9]*/alerts.state.npz"):
        _rewrite(file, _window_alerts)
    _rewrite(live_state, live_state_in_format_2)
    with closing(Journal(journal_file)) as journal:
        journal.db.write(_part_names)
        last_seq = journal.last_seq()
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(progress_file)) as db, db:
        db.execute(
            "INSERT OR IGNORE INTO counters VALUES ('late events counted up to', ?)", [last_seq]
        )
        sql = "SELECT start, max(seq) FROM closes WHERE closed AND NOT provisional GROUP BY start"
        _note_positions(windows, dict(db.execute(sql)))


def live_state_in_format_2(state: State) -> State:
    """Scores go by their detector's name, and each radio says whether it has been heard again."""
    state = {_LIVE_KEYS.get(key, key): state[key] for key in state}
    if "radios" in state and "sole" not in ((radios := state["radios"]).dtype.names or ()):
        sole = np.where(radios["last"] > radios["first"], -1, 0).astype("<i8")
        state["radios"] = append_fields(radios, "sole", sole, usemask=False)
    return state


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
