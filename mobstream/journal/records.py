"""The journal: every accepted event and change of set-up, in order. It determines all results.

A record holds a column batch of one kind of event from one UTC day, or it is a control record.
"""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from mobstream.errors import DamagedFile
from mobstream.journal.database import Database, ShouldRetry
from mobstream.model.calendar import Window
from mobstream.model.events import (
    ABOUT_DEVICES,
    DAY_MS,
    KINDS,
    MAX_DURATION_MS,
    EventRows,
    Events,
    count_events,
    devices_in,
    distinct,
    ends,
    involving,
    reaching,
    select,
)
from mobstream.model.ids import tombstone
from mobstream.model.reasons import is_reject

ControlKind: TypeAlias = Literal["settings", "inventory", "survey", "rewind", "settle", "forget"]

_SCHEMA = """
CREATE TABLE IF NOT EXISTS records (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, arrived INTEGER NOT NULL,
    first_ts INTEGER, last_end INTEGER, clock INTEGER, feed TEXT, body BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS by_time ON records (last_end, first_ts, kind) WHERE last_end IS NOT NULL;
CREATE INDEX IF NOT EXISTS controls ON records (kind) WHERE last_end IS NULL;
CREATE TABLE IF NOT EXISTS names (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS device_names (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, used INTEGER, retired INTEGER DEFAULT 0);
CREATE TABLE IF NOT EXISTS host_clock (one INTEGER PRIMARY KEY, body BLOB);
CREATE TABLE IF NOT EXISTS horizon (one INTEGER PRIMARY KEY, ts INTEGER);
CREATE TABLE IF NOT EXISTS bookmarks (feed TEXT PRIMARY KEY, body BLOB);
CREATE TABLE IF NOT EXISTS barred (tombstone INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS erasing (account_tombstone INTEGER, device INTEGER);
CREATE TABLE IF NOT EXISTS expired (day INTEGER PRIMARY KEY, first_ts INTEGER, last_end INTEGER);
CREATE TABLE IF NOT EXISTS feeds (
    feed TEXT, kind TEXT, events INTEGER, arrived INTEGER, newest INTEGER,
    PRIMARY KEY (feed, kind));
CREATE TABLE IF NOT EXISTS rejects (
    feed TEXT, reason TEXT, count INTEGER NOT NULL, PRIMARY KEY (feed, reason));
"""
_INSERT = (
    "INSERT INTO records (kind, arrived, first_ts, last_end, clock, body, feed)"
    " VALUES (?,?,?,?,?,?,?)"
)
_SELECT = "SELECT seq, kind, arrived, clock, body, feed FROM records"
_IN_LIST = "IN (SELECT value FROM json_each(?1))"
# `Journal.after` stops at either of these. They are set by hand, to keep batches small.
_READ_BYTES = 4 << 20
_READ_RECORDS = 500
FOR_EVER = 2**62  # Later than any time, and any position in the journal.
RESTORE = "its events cannot be derived from anything else, so restore a backup"
KEPT_OUT = "device was forgotten and is kept out"
ACCOUNT_KEPT_OUT = "account was forgotten and is kept out"


def now_ms() -> int:
    """The host's clock, in epoch milliseconds."""
    return time.time_ns() // 1_000_000


class Record(NamedTuple):
    """One entry of the journal. `seq` is its position, and times are epoch milliseconds."""

    seq: int
    kind: str
    arrived: int
    clock: int | None
    """Event time has reached this once the record is applied. Set on the last of a commit."""
    body: bytes
    feed: str | None = None
    """Where its events came from."""

    @property
    def rows(self) -> EventRows:
        return np.frombuffer(self.body, KINDS[self.kind])


class FeedTotals(NamedTuple):
    """All that a feed has given of one kind of event."""

    feed: str
    kind: str
    events: int
    arrived: int
    """When the last came."""
    newest: int
    """The latest event time."""


@dataclass
class Commit:
    """What goes into the journal together or not at all."""

    events: Events = field(default_factory=dict)
    clock: int | None = None
    horizon: int = 0
    """How far time is known to have come. The clock may lag behind it."""
    names: dict[int, str] = field(default_factory=dict)
    """Of APs and places."""
    device_names: dict[int, str] = field(default_factory=dict)
    """Of the devices that are not pseudonymised. These expire with the results."""
    rejects: Counter[str] = field(default_factory=Counter)
    feed: str = "events"
    bookmark: tuple[str, bytes] | None = None
    """How far a feed's files are read, once this is committed."""


class Journal:
    """The file `journal.db`. `now` is the host's clock, by which all that is stored is stamped."""

    def __init__(
        self, path: Path, should_retry: ShouldRetry | None = None, now: Callable[[], int] = now_ms
    ) -> None:
        self.now = now
        try:
            self.db = Database(path, _SCHEMA, should_retry)
        except DamagedFile:
            raise DamagedFile(path, RESTORE) from None

    def close(self) -> None:
        self.db.close()

    def commit(self, commit: Commit) -> None:
        """Returns once everything is on disk. A clock with no events is written as a tick."""
        self.db.write(lambda db: _write(db, _without_barred(db, commit), self.now()))

    def note(self, kind: ControlKind, body: bytes) -> None:
        """Append a control record."""
        self.db.change(_INSERT, (kind, self.now(), None, None, None, body, None))

    def latest(self, kind: ControlKind, upto: int = FOR_EVER) -> Record | None:
        """The control record of a kind that is in force at position `upto`."""
        rows = self.db.query(
            f"{_SELECT} INDEXED BY controls"
            " WHERE last_end IS NULL AND kind = ? AND seq <= ? ORDER BY seq DESC LIMIT 1",
            (kind, upto),
        ).fetchall()
        return Record(*rows[0]) if rows else None

    def history(self, kind: ControlKind) -> Iterator[Record]:
        """The control records of a kind, the newest first."""
        seq = FOR_EVER
        while record := self.latest(kind, seq):
            yield record
            seq = record.seq - 1

    def after(self, seq: int) -> list[Record]:
        """The next few records after position `seq`, in order. Empty at the journal's end."""
        records, size = [], 0
        cursor = self.db.query(
            f"{_SELECT} WHERE seq > ? ORDER BY seq LIMIT ?", (seq, _READ_RECORDS)
        )
        for row in cursor:
            records.append(Record(*row))
            if (size := size + len(records[-1].body)) > _READ_BYTES:
                break
        cursor.close()
        return records

    def batches(
        self, start: int, end: int, upto: int, kinds: Iterable[str] = KINDS
    ) -> Iterator[tuple[str, EventRows]]:
        """The events up to position `upto` that start in, or last into, `start` to `end`."""
        for kind, body in self._within("kind, body", Window(start, end), upto, kinds):
            yield kind, np.frombuffer(body, KINDS[kind])

    def _within(
        self, columns: str, span: Window, upto: int, kinds: Iterable[str]
    ) -> sqlite3.Cursor:
        return self.db.query(
            f"SELECT {columns} FROM records INDEXED BY by_time"
            " WHERE last_end >= ? AND last_end < ? AND first_ts < ? AND seq <= ?"
            " AND kind IN (SELECT value FROM json_each(?))",
            (
                span.start,
                span.end + DAY_MS + MAX_DURATION_MS,
                span.end,
                upto,
                json.dumps(list(kinds)),
            ),
        )

    def between(
        self, start: int, end: int, upto: int, kinds: Iterable[str] = ABOUT_DEVICES
    ) -> Events:
        """As `batches`, with one array a kind, and no event that lies wholly outside."""
        span, kinds, found = Window(start, end), list(kinds), {}
        # Records only shrink or go, so sizes that are read first are large enough.
        upto = min(upto, self.last_seq())
        sizes = self._within("kind, length(body)", span, upto, kinds).fetchall()
        for kind in kinds:
            found[kind] = np.empty(sum(size for its, size in sizes if its == kind), np.uint8)
        filled = dict.fromkeys(kinds, 0)
        for kind, body, first, last in self._within(
            "kind, body, first_ts, last_end", span, upto, kinds
        ):
            rows = np.frombuffer(body, KINDS[kind])
            if first < start or last >= end:
                rows = select(rows, (rows["ts"] < end) & reaching(rows, start))
            found[kind][filled[kind] :][: rows.nbytes] = rows.view(np.uint8)
            filled[kind] += rows.nbytes
        return {kind: found[kind][: filled[kind]].view(KINDS[kind]) for kind in kinds}

    def last_end(self) -> int | None:
        """When the last stored event is over. None if there are no events."""
        last: int | None = self.db.value(
            "SELECT max(last_end) FROM records WHERE last_end IS NOT NULL"
        )
        return last

    def last_seq(self) -> int:
        return int(self.db.value("SELECT seq FROM sqlite_sequence WHERE name = 'records'") or 0)

    def has_events(self) -> bool:
        """Whether it holds events, or ever did."""
        return self.last_end() is not None or self.has_expired(0, FOR_EVER)

    def has_expired(self, start: int, end: int) -> bool:
        """Whether retention has taken events that may lie between `start` and `end`."""
        sql = "SELECT 1 FROM expired WHERE last_end >= ? AND first_ts < ? LIMIT 1"
        return self.db.value(sql, (start, end)) is not None

    def horizon(self) -> int:
        """The latest horizon or clock ever committed, or 0."""
        return int(self.db.value("SELECT ts FROM horizon") or 0)

    def bookmark(self, feed: str) -> bytes:
        """How far a feed's files have been read, as last committed. Empty if never."""
        return bytes(self.db.value("SELECT body FROM bookmarks WHERE feed = ?", (feed,)) or b"")

    def of_kind(self, kind: str) -> Iterator[Record]:
        """The records of one kind of event, in the journal's order."""
        sql = "SELECT seq FROM records INDEXED BY by_time WHERE last_end IS NOT NULL AND kind = ?"
        for (seq,) in sorted(self.db.query(sql, (kind,))):
            yield from map(
                Record._make, self.db.query(f"{_SELECT} WHERE seq = ?", (seq,)).fetchall()
            )

    def names(self, ids: Iterable[int], *, retired: bool = False) -> dict[int, str]:
        """The stored names among `ids`. A pseudonymised device has none."""
        sql = f"SELECT id, name FROM names WHERE id {_IN_LIST}"
        sql += f" UNION ALL SELECT id, name FROM device_names WHERE id {_IN_LIST} AND retired <= ?2"
        return dict(self.db.query(sql, (json.dumps(list(ids)), retired)))

    def retire_names(self, kept: Iterable[int]) -> None:
        """Show other devices by their pseudonyms. Erasure still needs the names in old tables."""
        sql = f"UPDATE device_names SET retired = 1 WHERE id NOT {_IN_LIST}"
        self.db.change(sql, (json.dumps(list(kept)),))

    def clock_at(self, seq: int) -> int:
        """The last clock written up to a position, or 0."""
        sql = (
            "SELECT clock FROM records WHERE seq <= ? AND clock NOT NULL ORDER BY seq DESC LIMIT 1"
        )
        return int(self.db.value(sql, (seq,)) or 0)

    def all_names(self) -> Record:
        """The names of all APs and places, as the `names` records so far would give them."""
        names = dict(self.db.query("SELECT id, name FROM names"))
        return Record(0, "names", 0, None, json.dumps(names).encode())

    def feeds(self) -> list[FeedTotals]:
        return list(map(FeedTotals._make, self.db.query("SELECT * FROM feeds ORDER BY feed, kind")))

    def rejects(self) -> list[tuple[str, str, int]]:
        return [row for row in self._counts() if is_reject(row[1])]

    def remarks(self) -> list[tuple[str, str, int]]:
        """As `rejects`, for what was skipped as being about something else, or kept after all."""
        return [row for row in self._counts() if not is_reject(row[1])]

    def _counts(self) -> list[tuple[str, str, int]]:
        return self.db.query("SELECT * FROM rejects ORDER BY feed, reason").fetchall()


def _without_barred(db: sqlite3.Connection, commit: Commit) -> Commit:
    """Checked within the transaction, so that nothing slips in behind `forget --keep-out`."""
    if not (tombstones := {value for (value,) in db.execute("SELECT * FROM barred")}):
        return commit
    devices = devices_in(commit.events.values()).tolist()
    barred = [device for device in devices if tombstone(device) in tombstones]
    events, rejects = {}, commit.rejects.copy()
    for kind, rows in commit.events.items():
        theirs = involving(rows, barred)
        events[kind] = select(rows, ~theirs)
        rejects[KEPT_OUT] += count_events(kind, rows[theirs])
    if (rows := events.get("assoc", np.empty(0, KINDS["assoc"])))["account"].any():
        accounts = [a for a in distinct(rows["account"]).tolist() if tombstone(a) in tombstones]
        theirs = np.isin(rows["account"], accounts)
        events["assoc"] = select(rows, ~theirs)
        rejects[ACCOUNT_KEPT_OUT] += int(theirs.sum())
    gone = set(devices).difference(devices_in(events.values()).tolist())
    names = {device: name for device, name in commit.device_names.items() if device not in gone}
    return replace(commit, events=events, device_names=names, rejects=rejects)


def _write(db: sqlite3.Connection, commit: Commit, arrived: int) -> None:
    records: list[list[Any]] = [
        [kind, arrived, int(day["ts"].min()), int(ends(day).max()), None, day.view("u1").data]
        for kind, rows in commit.events.items()
        for day in _by_utc_day(rows)
    ]
    if commit.clock is not None:
        records = records or [["tick", arrived, None, None, None, b""]]
        records[-1][4] = commit.clock
    sql = "INSERT OR IGNORE INTO names VALUES (?,?)"
    if new := {
        code: name for code, name in commit.names.items() if db.execute(sql, (code, name)).rowcount
    }:
        records.insert(0, ["names", arrived, None, None, None, json.dumps(new).encode()])
    db.executemany(_INSERT, [(*record, commit.feed) for record in records])
    db.executemany(
        "INSERT INTO feeds VALUES (?,?,?3,?4,?5) ON CONFLICT DO UPDATE SET"
        " events = events + ?3, arrived = ?4, newest = max(newest, ?5)",
        [
            (commit.feed, kind, count_events(kind, rows), arrived, int(rows["ts"].max()))
            for kind, rows in commit.events.items()
            if len(rows)
        ],
    )
    if commit.bookmark:
        db.execute("INSERT OR REPLACE INTO bookmarks VALUES (?,?)", commit.bookmark)
    db.execute(
        "INSERT INTO horizon VALUES (1, ?1) ON CONFLICT DO UPDATE SET ts = ?1 WHERE ts < ?1",
        (max(commit.horizon, commit.clock or 0),),
    )
    tomorrow = (arrived // DAY_MS + 1) * DAY_MS  # Rounded, to write each name once a day.
    db.executemany(
        "INSERT INTO device_names VALUES (?,?,?3,0)"
        " ON CONFLICT DO UPDATE SET used = ?3, retired = 0 WHERE used < ?3 OR retired",
        [(device, name, tomorrow) for device, name in commit.device_names.items()],
    )
    db.executemany(
        "INSERT INTO rejects VALUES (?,?,?3) ON CONFLICT DO UPDATE SET count = count + ?3",
        [(commit.feed, reason, count) for reason, count in (+commit.rejects).items()],
    )


def _by_utc_day(rows: EventRows) -> Iterator[EventRows]:
    days = rows["ts"] // DAY_MS
    if len(rows) and days.min() == days.max():
        yield rows
    elif len(rows):
        order = days.argsort(kind="stable")
        yield from np.split(rows.take(order), np.flatnonzero(np.diff(days[order])) + 1)
