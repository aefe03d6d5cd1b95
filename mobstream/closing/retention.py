"""Deleting what is older than its retention period, counted from when it arrived."""

import sqlite3
from typing import NamedTuple

import numpy as np

from mobstream.closing.conditions import KINDS, Conditions
from mobstream.events import DAY_MS, SECOND_MS, distinct
from mobstream.files import replacing
from mobstream.journal import FOR_EVER, Journal
from mobstream.results import routes
from mobstream.results.archive import Archive
from mobstream.results.progress import WATCHED
from mobstream.results.state import STATE, devices_of, without, write_state
from mobstream.results.store import StoredWindow
from mobstream.results.tables import AGGREGATES

_SEQS_A_TRANSACTION = 64


class Cutoffs(NamedTuple):
    events: int
    """Events that arrived before this go, once their windows have closed."""
    results: int
    seq: int
    """The dataflow will never read the journal up to here again."""


def expire(archive: Archive, cutoffs: Cutoffs) -> None:
    journal, windows = archive.journal, archive.store.windows()
    cutoffs = cutoffs._replace(seq=min(cutoffs.seq, archive.progress.counter(WATCHED) or FOR_EVER))
    conditions = Conditions.at(journal, FOR_EVER)
    hold_ms, clock = conditions.settings.hold_ms, journal.clock_at(cutoffs.seq)
    manifests = [window.manifest for window in windows]
    # Time may have passed windows that had no events, and so were never stored.
    passed = clock and conditions.calendar.window_at(clock - conditions.settings.grace_ms).start
    closed_until = max([passed, *(manifest["end"] for manifest in manifests[-1:])])
    _expire_records(journal, cutoffs, over_by=closed_until - hold_ms)
    old = [w for w, m in zip(windows, manifests, strict=True) if m["arrived"] < cutoffs.results]
    for window, following in zip(windows, manifests[1:], strict=False):
        # State serves only to close the next window, which cannot be done once its events go.
        if journal.has_expired(following["window"] - hold_ms, following["end"]):
            for step in set(window.steps()) - {"nodes"}:
                (window.folder / f"{step}{STATE}").unlink()
    lasting = ("manifest", *AGGREGATES)
    if doomed := [file for w in old for file in w.folder.iterdir() if file.stem not in lasting]:
        _drop_departed(kept := sorted(set(windows) - set(old)))
        routes.drop_departed(kept)
        for file in doomed:
            file.unlink()
    for file in archive.provisional.files().values():
        if file.stat().st_mtime * SECOND_MS < cutoffs.events:
            file.unlink()
    journal.db.change("DELETE FROM names WHERE used < ?", (cutoffs.results,))
    _expire_progress(archive, cutoffs)
    journal.db.wipe_log()
    archive.progress.db.wipe_log()


def _drop_departed(windows: list[StoredWindow]) -> None:
    """State remembers absent devices. It must not outlast the last window that they were in."""
    nodes = [devices_of(window.state("nodes")) for window in windows]
    recent = distinct(np.concatenate([np.empty(0, np.int64), *nodes]))
    for window in windows:
        for step in window.steps():
            state = window.state(step)
            if rest := without(state, np.setdiff1d(devices_of(state), recent, assume_unique=True)):
                with replacing(window.folder / f"{step}{STATE}") as draft:
                    write_state(draft, rest)


def _expire_records(journal: Journal, cutoffs: Cutoffs, over_by: int) -> None:
    """In small transactions, so that the intake is never held up for long."""
    seq = 0
    old = f"seq <= {cutoffs.seq:d} AND arrived < {cutoffs.events:d}"
    while True:
        sql = "SELECT seq, arrived, length(body) FROM records WHERE seq > ? ORDER BY seq LIMIT 5000"
        rows = journal.db.query(sql, (seq,)).fetchall()
        rows = [row for row in rows if row[0] <= cutoffs.seq and row[1] < cutoffs.events]
        if not rows:
            break
        large = sum(row[2] for row in rows) > 32 << 20
        first, seq = seq, rows[:_SEQS_A_TRANSACTION][-1][0] if large else rows[-1][0]
        span = f"seq > {first:d} AND seq <= {seq:d} AND {old}"
        _delete_events(journal, f"{span} AND last_end < {over_by:d}")
    # The set-up in force at the oldest kept event stays.
    oldest = _oldest_event(journal)
    kept = [record.seq for kind in KINDS if (record := journal.latest(kind, min(oldest, seq)))]
    journal.db.change(
        f"DELETE FROM records WHERE last_end IS NULL AND seq <= ? AND {old}"
        f" AND seq NOT IN ({', '.join(map(str, kept))})",
        (min(oldest, seq),),
    )


def _oldest_event(journal: Journal) -> int:
    """Its position in the journal."""
    sql = "SELECT seq FROM records WHERE last_end IS NOT NULL ORDER BY seq LIMIT 1"
    return int(journal.db.value(sql) or FOR_EVER)


def _delete_events(journal: Journal, which: str) -> None:
    def delete(db: sqlite3.Connection) -> None:
        db.execute(
            f"INSERT INTO expired SELECT first_ts / {DAY_MS}, min(first_ts), max(last_end)"
            f" FROM records NOT INDEXED WHERE {which} GROUP BY 1 ON CONFLICT DO UPDATE SET"
            " first_ts = min(first_ts, excluded.first_ts),"
            " last_end = max(last_end, excluded.last_end)"
        )
        db.execute(f"DELETE FROM records NOT INDEXED WHERE {which}")

    journal.db.write(delete)


def _expire_progress(archive: Archive, cutoffs: Cutoffs) -> None:
    progress = archive.progress
    for day in progress.all_position_days(arrived_before=cutoffs.results):
        progress.drop_positions(progress.positions_of(day)[0])
        archive.positions.file(day).unlink(missing_ok=True)
        progress.db.change("DELETE FROM position_days WHERE day = ?", (day,))
    oldest = min(_oldest_event(archive.journal), cutoffs.seq)
    progress.db.change("DELETE FROM closes WHERE closed AND NOT unsent AND seq < ?", (oldest,))
    progress.db.change("DELETE FROM sent_scans WHERE arrived < ?", (cutoffs.events,))
    progress.db.change("DELETE FROM memories WHERE arrived < ?", (cutoffs.events,))
    for table in ("alerts", "live_occupancy", "live_flows"):
        progress.db.change(f"DELETE FROM {table} WHERE arrived < ?", (cutoffs.results,))
    progress.db.change("DELETE FROM forgotten WHERE upto < ?", (cutoffs.seq,))
