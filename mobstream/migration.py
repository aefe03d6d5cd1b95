"""Bringing a data directory from format 1 to format 2. It can be run again if cut short."""

import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from mobstream.files import replacing
from mobstream.journal.records import Journal
from mobstream.model.events import KINDS


def to_format_2(journal_file: Path, progress_file: Path, windows: Path) -> None:
    with closing(Journal(journal_file)) as journal:
        journal.db.write(_part_names)
        last_seq = journal.last_seq()
    # If this file is damaged, it is derived again at the next start.
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(progress_file)) as db, db:
        db.execute(
            "INSERT OR IGNORE INTO counters VALUES ('late events counted up to', ?)", [last_seq]
        )
        sql = "SELECT start, max(seq) FROM closes WHERE closed AND NOT provisional GROUP BY start"
        _note_positions(windows, dict(db.execute(sql)))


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
