"""Deleting what is older than its retention period, counted from when it arrived."""

import itertools
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mobstream.files import replacing
from mobstream.journal.config import KINDS, ConfigSnapshot
from mobstream.journal.host_clock import ClockRecord, Cutoff
from mobstream.journal.records import FOR_EVER, Journal
from mobstream.model.events import DAY_MS, SECOND_MS, distinct
from mobstream.model.state import devices_of, without
from mobstream.results.archive import Archive
from mobstream.results.progress import LIVE_STATE_AT
from mobstream.results.store import STATE, StoredWindow, write_state

_SEQS_A_TRANSACTION = 64  # Records deleted at once where they are large. Set by hand.


class Cutoffs(NamedTuple):
    """What one pass of retention may delete."""

    events: Cutoff
    """Events go once they are past this, and their windows have closed."""
    results: Cutoff
    seq: int
    """The dataflow will never read the journal up to here again."""
    waiting: Sequence[tuple[int, int]] = ()
    """Windows that are still to be closed or revised, and so keep their events."""

    @classmethod
    def now(
        cls,
        journal: Journal,
        events_ms: int,
        results_ms: int,
        seq: int,
        waiting: Sequence[tuple[int, int]],
    ) -> "Cutoffs":
        """For two retention periods, as far as the host's clock can be trusted."""
        clock = ClockRecord.read(journal, now := journal.now())
        return cls(clock.cutoff(events_ms, now), clock.cutoff(results_ms, now), seq, waiting)


def expire(archive: Archive, cutoffs: Cutoffs) -> None:
    """Delete the events, state and results that are past the cutoffs and no longer needed."""
    journal, windows = archive.journal, archive.store.windows()
    live_seq = archive.progress.counter(LIVE_STATE_AT)
    cutoffs = cutoffs._replace(seq=min(cutoffs.seq, FOR_EVER if live_seq is None else live_seq))
    config = ConfigSnapshot.at(journal, FOR_EVER)
    hold_ms, clock = config.settings.hold_ms, journal.clock_at(cutoffs.seq)
    manifests = [window.manifest for window in windows]
    # Time may have passed windows that had no events, and so were never stored.
    passed = clock and config.calendar.window_at(clock - config.settings.grace_ms).start
    closed_until = max([passed, *(manifest["end"] for manifest in manifests[-1:])])
    _expire_records(journal, cutoffs, _unneeded(closed_until, cutoffs.waiting, hold_ms))
    past = [cutoffs.results.passed(manifest["arrived"]) for manifest in manifests]
    old = list(itertools.compress(windows, past))
    for window, following in zip(windows, manifests[1:], strict=False):
        # State serves only to close the next window, which cannot be done once its events go.
        unstored_between = any(window.start < s < following["window"] for s, _ in cutoffs.waiting)
        expired = journal.has_expired(following["window"] - hold_ms, following["end"])
        if expired and not unstored_between:
            for step in set(window.steps()) - {"nodes"}:
                (window.folder / f"{step}{STATE}").unlink()
    doomed = {window: files for window in old if (files := window.expiring_files())}
    kept = sorted(set(windows) - set(old))
    if doomed:
        _drop_departed(kept)
    for store in archive.feature_stores():
        store.expire(cutoffs.events, cutoffs.results, list(doomed), kept)
    for file in itertools.chain(*doomed.values()):
        file.unlink()
    for file in archive.data.damaged.glob("*"):
        if cutoffs.events.passed(file.stat().st_mtime * SECOND_MS):
            file.unlink()
    journal.db.change(f"DELETE FROM device_names WHERE {_names_past(cutoffs.results)}")
    archive.progress.closes.drop_done(before_seq=min(_oldest_event(journal), cutoffs.seq))
    archive.progress.db.change("DELETE FROM forgotten WHERE upto < ?", (cutoffs.seq,))
    journal.db.wipe_log()
    archive.progress.db.wipe_log()


def _names_past(cutoff: Cutoff) -> str:
    """A name's last use is rounded up to a whole day."""
    spared = tuple((first, last + DAY_MS) for first, last in cutoff.spared)
    return Cutoff(cutoff.before, cutoff.after + DAY_MS, spared).sql("used")


def _unneeded(closed_until: int, waiting: Sequence[tuple[int, int]], hold_ms: int) -> str:
    """A condition on records: no window waits for their events.

    What has expired is noted by the UTC day, so a window that waits keeps whole days.
    """
    days = {
        day
        for start, end in waiting
        for day in range((start - hold_ms) // DAY_MS, (end - 1) // DAY_MS + 1)
    }
    return (
        f"last_end < {closed_until - hold_ms:d} AND NOT EXISTS (SELECT 1"
        f" FROM json_each('{sorted(days)}')"
        f" WHERE value BETWEEN first_ts / {DAY_MS} AND last_end / {DAY_MS})"
    )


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


def _expire_records(journal: Journal, cutoffs: Cutoffs, unneeded: str) -> None:
    """In small transactions, so that the intake is never held up for long."""
    seq, events = 0, cutoffs.events
    old = f"seq <= {cutoffs.seq:d} AND {events.sql()}"
    while True:
        sql = "SELECT seq, arrived, length(body) FROM records WHERE seq > ? AND seq <= ?"
        rows = journal.db.query(f"{sql} ORDER BY seq LIMIT 5000", (seq, cutoffs.seq)).fetchall()
        # Records are in order of arrival, but for those that a wrong clock stamped.
        rows = [row for row in rows if not events.before <= row[1] <= events.after]
        if not rows:
            break
        large = sum(row[2] for row in rows) > 32 << 20
        first, seq = seq, rows[:_SEQS_A_TRANSACTION][-1][0] if large else rows[-1][0]
        _delete_events(journal, f"seq > {first:d} AND seq <= {seq:d} AND {old} AND {unneeded}")
    # The set-up in force at the oldest kept event stays. So does every inventory: withholding
    # small counts from an old window takes the one that it was counted with.
    oldest = _oldest_event(journal)
    kept = [record.seq for kind in KINDS if (record := journal.latest(kind, min(oldest, seq)))]
    journal.db.change(
        f"DELETE FROM records WHERE last_end IS NULL AND seq <= ? AND {old}"
        f" AND kind != 'inventory' AND seq NOT IN ({', '.join(map(str, kept))})",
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
