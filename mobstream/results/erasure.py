"""Removing devices, or all those of an account, from everything stored.

It can be run again if it is cut short.
"""

import json
import os
import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.files import replacing
from mobstream.journal.records import Journal
from mobstream.model.events import (
    ABOUT_DEVICES,
    DAY_MS,
    KINDS,
    Array,
    count_events,
    involving,
    select,
)
from mobstream.model.ids import account_token, name_id, pseudonym, tombstone
from mobstream.model.state import State, without
from mobstream.model.tables import table_names
from mobstream.results import parquet
from mobstream.results.archive import Archive
from mobstream.results.progress import LAST_ERASURE
from mobstream.results.store import STATE, StoredWindow, read_state, write_state
from mobstream.results.tables import SCHEMAS, TEXT, device_columns

MOST_DEVICES_A_DAY = 12
"""Of one person. Set by hand: a few devices, each with a random MAC address on several networks."""


class SignedIn(NamedTuple):
    """The devices that are known to have used an account."""

    devices: list[int]
    most_a_day: int

    @property
    def shared(self) -> bool:
        return self.most_a_day > MOST_DEVICES_A_DAY


def labels_of(archive: Archive, device: int) -> list[str]:
    """Tables show a device by its pseudonym, or by its name for as long as that is kept."""
    return [pseudonym(device), *archive.journal.names([device], retired=True).values()]


def keep_out(archive: Archive, device: int, *, barred: bool) -> bool:
    """Whether that changed anything."""
    bar, unbar = "INSERT OR IGNORE INTO barred VALUES (?)", "DELETE FROM barred WHERE tombstone = ?"
    return archive.journal.db.change(bar if barred else unbar, (tombstone(device),)) > 0


def keep_account_out(archive: Archive, account: int, devices: Sequence[int]) -> None:
    """Bar an account, and its devices too, since their scans and fixes do not name it."""

    def bar(db: sqlite3.Connection) -> None:
        sql = "INSERT OR IGNORE INTO barred VALUES (?)"
        db.execute(sql, (tombstone(account),))
        for mark in map(tombstone, devices):
            if db.execute(sql, (mark,)).rowcount:
                db.execute(sql, (_barred_with(account, mark),))

    archive.journal.db.write(bar)


def let_account_in(archive: Archive, account: int) -> bool:
    """Undo `keep_account_out`, and say whether that changed anything."""

    def unbar(db: sqlite3.Connection) -> bool:
        barred = {mark for (mark,) in db.execute("SELECT * FROM barred")}
        theirs = [mark for mark in barred if _barred_with(account, mark) in barred]
        marks = [tombstone(account), *theirs, *(_barred_with(account, mark) for mark in theirs)]
        sql = "DELETE FROM barred WHERE tombstone = ?"
        return db.executemany(sql, zip(marks)).rowcount > 0

    return archive.journal.db.write(unbar)


def _barred_with(account: int, mark: int) -> int:
    """Says why a device is barred, but only to someone who can name the account."""
    return name_id(f"{mark} barred with {account}")


def signed_in_with(archive: Archive, account: int) -> SignedIn:
    """From events, state, windows' tokens and an erasure cut short. Raises `DamagedFile`."""
    db, device_days, most = archive.journal.db, set[tuple[int, int]](), 0
    with archive.data.rewriting():
        sql = "SELECT body FROM records WHERE kind = 'assoc' AND instr(body, ?)"
        for (body,) in db.query(sql, (account.to_bytes(8, "little"),)):
            rows = np.frombuffer(body, KINDS["assoc"])
            rows = rows[rows["account"] == account]
            days = rows["ts"] // DAY_MS
            device_days.update(zip(rows["device"].tolist(), days.tolist(), strict=True))
        devices = {device for device, _ in device_days}
        devices |= _devices_with(read_state(archive.data.live_state_file), "account", account)
        for window in archive.store.windows():
            token = account_token(account, window.start)
            for state in map(window.state, window.steps()):
                devices |= _devices_with(state, "account", account)
                if in_window := _devices_with(state, "token", token):
                    whole_days = max(round((window.manifest["end"] - window.start) / DAY_MS), 1)
                    most = max(most, len(in_window) // whole_days)
                    devices |= in_window
    sql = "SELECT device FROM erasing WHERE account_tombstone = ?"
    devices.update(device for (device,) in db.query(sql, (tombstone(account),)))
    a_day = Counter(day for _, day in device_days)
    return SignedIn(sorted(devices), max([most, *a_day.values()]))


def _devices_with(state: State, field: str, value: int) -> set[int]:
    arrays = (rows for rows in state.values() if {"device", field} <= set(rows.dtype.names or ()))
    return {device for rows in arrays for device in rows["device"][rows[field] == value].tolist()}


def note_erasing(archive: Archive, account: int, devices: Sequence[int]) -> None:
    """Keep an account's devices until `forget` is through, since it erases what links them."""
    rows = [(tombstone(account), device) for device in devices]
    archive.journal.db.write(lambda db: db.executemany("INSERT INTO erasing VALUES (?,?)", rows))


def forget(archive: Archive, *devices: int) -> Counter[str]:
    """Returns the rows removed from each table. Raises `DamagedFile` for one that needs repair."""
    journal, progress = archive.journal, archive.progress
    gone, removed = sorted(set(devices)), Counter[str]()
    labels = [label for device in gone for label in labels_of(archive, device)]
    with archive.data.rewriting():
        for mark in map(tombstone, gone):
            journal.note("forget", b"%d" % mark)
            values = (mark, journal.last_seq())
            progress.db.change("INSERT OR REPLACE INTO forgotten VALUES (?,?)", values)
        removed["events"] = _from_journal(journal, gone)
        archive.store.sweep()
        shutil.rmtree(archive.data.damaged, ignore_errors=True)
        for store in archive.feature_stores():
            removed += store.forget(gone, labels)
        for window in archive.store.windows():
            _from_window(archive, window, gone, labels, removed)
        file = archive.data.live_state_file
        if live_state := without(read_state(file), gone):
            with replacing(file) as draft:
                write_state(draft, live_state)
        listed = "IN (SELECT value FROM json_each(?))"
        for rows in ("device_names WHERE id", "erasing WHERE device"):
            journal.db.change(f"DELETE FROM {rows} {listed}", (json.dumps(gone),))
        progress.set_counter(LAST_ERASURE, journal.now())
        journal.db.wipe_log()
        progress.db.wipe_log()
    return Counter({name: rows for name, rows in (+removed).items() if name in table_names()})


def erase_from_folder(folder: Path, name: str, labels: list[str]) -> Counter[str]:
    """Remove devices from each of a folder's files of the table `name`, and any drafts."""
    removed = Counter[str]()
    for leftover in folder.glob(".*"):
        leftover.unlink()
    for file in folder.glob("*.parquet"):
        if _names(file, name, labels):
            with replacing(file) as draft:
                parquet.write(draft, name, _without(file, name, labels, removed))
    return removed


def _records_about(journal: Journal, devices: list[int]) -> Iterator[tuple[int, str]]:
    """Their positions and kinds. Many records are tested at once, since live ones are small."""
    seq, last = 0, journal.last_seq()
    while seq < last and (records := journal.after(seq)):
        seq = records[-1].seq
        for kind, dtype in ABOUT_DEVICES.items():
            own = [record for record in records if record.kind == kind]
            rows = np.frombuffer(b"".join(record.body for record in own), dtype)
            ends = np.cumsum([len(record.body) // dtype.itemsize for record in own])
            found = ends.searchsorted(np.flatnonzero(involving(rows, devices)), "right")
            yield from ((own[index].seq, kind) for index in np.unique(found))


def _from_journal(journal: Journal, devices: list[int]) -> int:
    """A transaction a record, so that the intake is never held up for long."""
    db, count = journal.db, 0
    for seq, kind in _records_about(journal, devices):
        rows = np.frombuffer(
            db.value("SELECT body FROM records WHERE seq = ?", (seq,)), KINDS[kind]
        )
        theirs = involving(rows, devices)
        count += count_events(kind, rows[theirs])
        if theirs.all():
            as_tick = "kind = 'tick', first_ts = NULL, last_end = NULL, body = x''"
            db.change(f"UPDATE records SET {as_tick} WHERE seq = ?", (seq,))
        else:
            rest = select(rows, ~theirs).tobytes()
            db.change("UPDATE records SET body = ? WHERE seq = ?", (rest, seq))
    return count


def _from_window(
    archive: Archive,
    window: StoredWindow,
    devices: list[int],
    labels: list[str],
    removed: Counter[str],
) -> None:
    """Commit a revision without the devices, if the window knows any."""
    files = {file.name: file for file in window.folder.iterdir()}
    tables = [name for name in SCHEMAS if f"{name}.parquet" in files]
    tables = [name for name in tables if _names(files[f"{name}.parquet"], name, labels)]
    states = {
        step: rest for step in window.steps() if (rest := without(window.state(step), devices))
    }
    if not tables and not states:
        return
    manifest, gone = window.manifest, Counter[str]()
    with archive.store.committing(window.start, window.revision + 1) as folder:
        for name in tables:
            rows = _without(files[f"{name}.parquet"], name, labels, gone)
            parquet.write(folder / f"{name}.parquet", name, rows)
        for step, state in states.items():
            write_state(folder / f"{step}{STATE}", state)
        counts = {name: manifest[name] - gone[name] for name in ("nodes", "edges")}
        # The digest changes too, so that replaying the same events again brings them back.
        changes = {"revision": window.revision + 1, "digest": os.urandom(32).hex()}
        parquet.write_summary(folder, manifest | counts | changes)
        for name, file in files.items():
            if not (folder / name).exists():
                (folder / name).hardlink_to(file)
    removed += gone


def _names(file: Path, name: str, labels: list[str]) -> bool:
    """Whether a file holds a label, even if only in a column's dictionary."""
    return bool(device_columns(name)) and any(
        _is_label(part[column].chunk(0).dictionary, labels).any()
        for part in parquet.read(file, name, columns=device_columns(name))
        for column in part.column_names
    )


def _is_label(words: pa.Array, labels: list[str]) -> Array:
    return np.asarray(pc.is_in(words, pa.array(labels, words.type)))


def _without(file: Path, name: str, labels: list[str], gone: Counter[str]) -> Iterator[pa.Table]:
    for part in parquet.read(file, name):
        theirs = np.zeros(len(part), bool)
        for cells in (part[column].combine_chunks() for column in device_columns(name)):
            named = pa.array(_is_label(cells.dictionary, labels)).take(cells.indices)
            theirs |= np.asarray(named.fill_null(False))
        gone[name] += int(theirs.sum())
        if not theirs.all():
            part = part.filter(~theirs).combine_chunks()
            for column in (field.name for field in SCHEMAS[name] if field.type == TEXT):
                cells = part[column].chunk(0)
                used = cells.indices.dictionary_encode()
                words = cells.dictionary.take(used.dictionary)
                index = part.column_names.index(column)
                part = part.set_column(
                    index, column, pa.DictionaryArray.from_arrays(used.indices, words)
                )
            yield part.cast(SCHEMAS[name])
