"""Removing one device from everything stored. It can be run again if it is cut short."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from mobstream.files import replacing
from mobstream.model.events import KINDS, count_events, involving, select
from mobstream.model.ids import pseudonym, tombstone
from mobstream.model.state import without
from mobstream.model.tables import table_names
from mobstream.results import parquet
from mobstream.results.archive import Archive
from mobstream.results.progress import LAST_ERASURE
from mobstream.results.store import STATE, StoredWindow, read_state, write_state
from mobstream.results.tables import SCHEMAS, TEXT, about, device_columns


def labels_of(archive: Archive, device: int) -> list[str]:
    """Tables show a device by its pseudonym, or by its name for as long as that is kept."""
    return [pseudonym(device), *archive.journal.names([device], retired=True).values()]


def keep_out(archive: Archive, device: int, *, barred: bool) -> bool:
    """Whether that changed anything."""
    bar, unbar = "INSERT OR IGNORE INTO barred VALUES (?)", "DELETE FROM barred WHERE tombstone = ?"
    return archive.journal.db.change(bar if barred else unbar, (tombstone(device),)) > 0


def forget(archive: Archive, device: int) -> Counter[str]:
    """Returns the rows removed from each table. Raises `DamagedFile` for one that needs repair."""
    journal, progress = archive.journal, archive.progress
    labels, removed = labels_of(archive, device), Counter[str]()
    with archive.data.rewriting():
        journal.note("forget", b"%d" % tombstone(device))
        values = (tombstone(device), journal.last_seq())
        progress.db.change("INSERT OR REPLACE INTO forgotten VALUES (?,?)", values)
        removed["events"] = _from_journal(archive, device)
        archive.store.sweep()
        shutil.rmtree(archive.data.damaged, ignore_errors=True)
        for store in archive.feature_stores():
            removed += store.forget(device, labels)
        for window in archive.store.windows():
            _from_window(archive, window, device, labels, removed)
        file = archive.data.live_state_file
        if live_state := without(read_state(file), [device]):
            with replacing(file) as draft:
                write_state(draft, live_state)
        journal.db.change("DELETE FROM device_names WHERE id = ?", (device,))
        progress.set_counter(LAST_ERASURE, journal.now())
        journal.db.wipe_log()
        progress.db.wipe_log()
    return Counter({name: rows for name, rows in (+removed).items() if name in table_names()})


def erase_from_folder(folder: Path, name: str, labels: list[str]) -> Counter[str]:
    """Remove a device from each of a folder's files of the table `name`, and any drafts."""
    removed = Counter[str]()
    for leftover in folder.glob(".*"):
        leftover.unlink()
    for file in folder.glob("*.parquet"):
        if _names(file, name, labels):
            with replacing(file) as draft:
                parquet.write(draft, name, _without(file, name, labels, removed))
    return removed


def _from_journal(archive: Archive, device: int) -> int:
    """A transaction a record, so that the intake is never held up for long."""
    db, count = archive.journal.db, 0
    sql = "SELECT seq, kind FROM records WHERE last_end IS NOT NULL AND instr(body, ?)"
    for seq, kind in db.query(sql, (device.to_bytes(8, "little"),)).fetchall():
        rows = np.frombuffer(
            db.value("SELECT body FROM records WHERE seq = ?", (seq,)), KINDS[kind]
        )
        theirs = involving(rows, [device])
        count += count_events(kind, rows[theirs])
        if theirs.all():
            as_tick = "kind = 'tick', first_ts = NULL, last_end = NULL, body = x''"
            db.change(f"UPDATE records SET {as_tick} WHERE seq = ?", (seq,))
        else:
            rest = select(rows, ~theirs).tobytes()
            db.change("UPDATE records SET body = ? WHERE seq = ?", (rest, seq))
    return count


def _from_window(
    archive: Archive, window: StoredWindow, device: int, labels: list[str], removed: Counter[str]
) -> None:
    """Commit a revision without the device, if the window knows it."""
    files = {file.name: file for file in window.folder.iterdir()}
    tables = [name for name in SCHEMAS if f"{name}.parquet" in files]
    tables = [name for name in tables if _names(files[f"{name}.parquet"], name, labels)]
    states = {
        step: rest for step in window.steps() if (rest := without(window.state(step), [device]))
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
        part[column].chunk(0).dictionary.index(label).as_py() >= 0
        for part in parquet.read(file, name, columns=device_columns(name))
        for column in part.column_names
        for label in labels
    )


def _without(file: Path, name: str, labels: list[str], gone: Counter[str]) -> Iterator[pa.Table]:
    for part in parquet.read(file, name):
        theirs = np.logical_or.reduce([about(part, name, label) for label in labels])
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
