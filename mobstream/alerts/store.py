"""What becomes of an alert once it is found. Storing the same ones again changes nothing."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from sqlite3 import Connection as Db
from typing import TYPE_CHECKING, Any, NamedTuple

from mobstream.alerts.tables import FOUND
from mobstream.errors import UserError
from mobstream.journal.config import ALERTMANAGER, ConfigSnapshot
from mobstream.journal.host_clock import Cutoff
from mobstream.journal.records import FOR_EVER
from mobstream.model.alert import DEVICE, NETWORK_CHANGE, OUTAGES, SEVERITIES, WATCHED, Alert
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import DAY_MS
from mobstream.results.archive import FeatureStore
from mobstream.results.store import StoredWindow

if TYPE_CHECKING:
    import pyarrow as pa

    from mobstream.results.parquet import LazyChunk
    from mobstream.results.query import RowFilter

Outlets = Sequence[str] | None
"""None stands for those of the latest run."""
CLEARLY_STRONGER = 2  # Times the score of an alert that was marked harmless. Set by hand.
_LIKE_MS = DAY_MS // 12  # A harmless crowd covers those this near to its time of day.
_LAST_TAKEN = "{} last took an alert at"
_COLUMNS = ", ".join(Alert._fields)
_LISTED = "IN (SELECT value FROM json_each(?))"
_AS_TOLD = "max(min(shown, told), 0)"
_DAY_BEFORE = f"live.ts <= alerts.ts AND coalesce(live.end, {FOR_EVER}) > alerts.ts - {DAY_MS}"
_EXPLAINED = {NETWORK_CHANGE: f"live.kind IN {OUTAGES}", "clone": "live.subject = alerts.subject"}
"""Kinds of alert at a window's close, and the live alerts that have said as much already."""


class StoredAlert(NamedTuple):
    """An alert with the severity that is left to it, and what has been done about it."""

    alert: Alert
    silenced: bool
    acknowledged: int
    announcements: int
    """How often it has been queued as news: when found, reopened or more severe."""
    arrived: int

    @property
    def state(self) -> str:
        """An alert about a single moment is `ended` until something is done about it."""
        if self.alert.end not in (None, self.alert.ts):
            return "ended"
        untouched = "open" if self.alert.end is None else "ended"
        return "silenced" if self.silenced else "acknowledged" if self.acknowledged else untouched


class Silence(NamedTuple):
    """It covers the alerts that match all that it names."""

    device: str | None = None
    place: str | None = None
    kind: str | None = None
    start: int = 0
    end: int = FOR_EVER

    def covers(self, alert: Alert, ts: int) -> bool:
        places = [name.casefold() for name in (alert.subject, *alert.places)]
        return (
            self.start <= ts < self.end
            and self.kind in (None, alert.kind)
            and self.device in (None, alert.subject)
            and (self.place is None or self.place.casefold() in places)
        )


class AlertStore(FeatureStore):
    """The `alerts` table, the silences and each outlet's queue. Arrow loads only for tables.

    `severity` is stored as found. `shown` is what the daily limit and harmless marks leave of it,
    and `told` what it was last announced as, or -1; both are positions in `SEVERITIES`.
    """

    SCHEMA = f"""
CREATE TABLE IF NOT EXISTS alerts (
    id TEXT PRIMARY KEY, ts INTEGER, kind TEXT, subject TEXT, severity TEXT, reason TEXT,
    about TEXT, end INTEGER, peer TEXT, places TEXT, silenced INTEGER, window INTEGER,
    arrived INTEGER, score REAL, revision INTEGER, shown INTEGER DEFAULT 0,
    told INTEGER DEFAULT -1, announcements INTEGER DEFAULT 0, acknowledged INTEGER DEFAULT 0);
CREATE INDEX IF NOT EXISTS alerts_by_time ON alerts (ts);
CREATE INDEX IF NOT EXISTS alerts_by_kind ON alerts (kind);
CREATE INDEX IF NOT EXISTS alerts_by_subject ON alerts (subject);
CREATE INDEX IF NOT EXISTS open_alerts ON alerts (ts) WHERE end IS NULL;
CREATE TABLE IF NOT EXISTS deliveries (outlet TEXT, id TEXT, PRIMARY KEY (outlet, id));
CREATE VIEW IF NOT EXISTS due AS SELECT outlet, id, arrived FROM deliveries JOIN alerts USING (id)
    WHERE NOT silenced OR end NOT NULL OR outlet = '{ALERTMANAGER}';
CREATE TABLE IF NOT EXISTS silences (
    number INTEGER PRIMARY KEY AUTOINCREMENT, device TEXT, place TEXT, kind TEXT, start INTEGER,
    end INTEGER);
CREATE TABLE IF NOT EXISTS harmless (id TEXT PRIMARY KEY, arrived INTEGER, {_COLUMNS});
CREATE TABLE IF NOT EXISTS watches (
    device INTEGER PRIMARY KEY, label TEXT, arrived INTEGER, seq INTEGER, since INTEGER, ap);
CREATE TABLE IF NOT EXISTS lookups (arrived INTEGER, user TEXT, command TEXT, label TEXT);
"""

    def add(
        self, alerts: Iterable[Alert], to: Outlets = None, window: int | None = None, now: int = 0
    ) -> None:
        """Store them in order at the event time `now`, and queue what is news `to` these outlets.

        With a `window`, they take the place of those that its earlier revisions gave.
        """
        found = list(alerts)

        def add(db: Db) -> None:
            changed = {a.id: a.ts for a in found if self._put(db, a, to, window, now)}
            if window is not None:
                sql = f"DELETE FROM alerts WHERE window = ? AND id NOT {_LISTED} RETURNING id, ts"
                changed.update(db.execute(sql, (window, json.dumps(list(changed)))))
                changed[""] = window  # The limit may have changed, as in a rebuild.
            for kind, cause in _EXPLAINED.items():
                explained = (
                    "DELETE FROM alerts WHERE kind = ? AND window NOT NULL AND EXISTS (SELECT 1"
                    f" FROM alerts AS live WHERE {cause} AND live.window IS NULL"
                    f" AND {_DAY_BEFORE}) RETURNING id, ts"
                )
                changed.update(db.execute(explained, (kind,)))
            db.execute("DELETE FROM deliveries WHERE id NOT IN (SELECT id FROM alerts)")
            self._rank(db, changed, to, now)

        if found or window is not None:
            self._db.write(add)

    def _put(self, db: Db, alert: Alert, to: Outlets, window: int | None, now: int) -> bool:
        """Whether it was new, or newer than the stored one. A window's is always taken as newer."""
        sql = "SELECT revision, end, severity, told FROM alerts WHERE id = ?"
        old = db.execute(sql, (alert.id,)).fetchone()
        revision, end, severity, told = old or (-1, None, alert.severity, -1)
        ends = end is None and alert.end is not None and alert.revision >= revision
        reopens, level = end is not None and alert.end is None, SEVERITIES.index(alert.severity)
        row = alert._asdict() | {"places": json.dumps(alert.places), "told": min(told, level)}
        if alert.revision <= revision and window is None:
            if not ends:
                return False
            row = {"end": alert.end}
        elif reopens or not old:
            at = max(now, alert.ts) if reopens else alert.ts
            silenced = any(silence.covers(alert, at) for silence in self.silences().values())
            row |= {"silenced": silenced, "window": window, "told": -1, "acknowledged": 0}
        elif level > SEVERITIES.index(severity):
            row["acknowledged"] = 0
        if window is None or not old:
            row["arrived"] = self._now()
        db.execute("INSERT OR IGNORE INTO alerts (id) VALUES (?)", (alert.id,))
        _update(db, alert.id, **row)
        if ends and told >= 0:
            self._queue(db, alert.id, to)
        return True

    def _rank(self, db: Db, changed: dict[str, int], to: Outlets, now: int | None) -> None:
        """Set `shown` on the days of the `changed` ids and times, and announce what has risen.

        What is delivered cannot be taken back when stronger evidence comes, so deliveries have a
        count of their own, in which critical alerts may pass the limit by half. Without `now` the
        cause is an operator, and what is over is no news.
        """
        settings = ConfigSnapshot.latest(self._archive.journal).settings
        days, limit, marks = Calendar(settings.zone, DAY_MS), settings.max_per_day, self.harmless()
        sql = (
            f"SELECT id, silenced, shown, told, announcements, {_COLUMNS} FROM alerts WHERE ts >= ?"
            f" AND ts < ? AND (about = '{DEVICE}' AND severity != 'info' OR id {_LISTED}) ORDER BY"
            f" kind != '{WATCHED}', silenced, severity != 'critical', score DESC, ts, id"
        )
        for day in sorted(set(map(days.window_at, set(changed.values())))):
            taken, rows = 0, db.execute(sql, (*day, json.dumps(list(changed)))).fetchall()
            for alert_id, silenced, shown, told, announcements, *row in rows:
                alert = _alert(row)
                harmless = any(_is_like(alert, mark) for mark in marks)
                level = 0 if harmless else SEVERITIES.index(alert.severity)
                limited = alert.about == DEVICE and alert.kind != WATCHED
                taken += alert.about == DEVICE and level > 0
                if (level := 0 if limited and taken > limit else level) != shown:
                    _update(db, alert_id, shown=level)
                if limited and level > 0 >= told and not silenced:
                    today = days.window_at(max(now or 0, alert.ts)) if alert.revision else day
                    most = limit + (limit + 1) // 2 * (level - 1)
                    level *= _count_up(db, f"warnings delivered on {today.start}", most)
                if level > told and not (silenced or harmless):
                    _update(db, alert_id, told=level, announcements=announcements + 1)
                    self._queue(db, alert_id, () if now is None and alert.end is not None else to)

    def post(self, window: StoredWindow, outlets: Sequence[str]) -> None:
        """`add` the alerts that were found at a window's close. Format 1 gave them no score."""
        rows = (row.values() for row in window.rows(FOUND))
        found = [(*row, tuple(at.splitlines()), score or 1.0, 0) for *row, at, score in rows]
        self.add(map(Alert._make, found), outlets, window.start)

    def end_live(self, now: int) -> None:
        """End all the conditions that live detectors have found."""
        sql = "UPDATE alerts SET end = max(ts, ?) WHERE end IS NULL AND window IS NULL"
        self._db.change(sql, (now,))

    def between(self, start: int = 0, end: int = FOR_EVER) -> list[StoredAlert]:
        return self._select("ts >= ? AND ts < ?", start, end)

    def open(self, *, as_told: bool = False) -> list[StoredAlert]:
        """The conditions that still hold, in any state; or those that outlets take to be open."""
        if as_told:
            untouched = "told >= 0 AND NOT silenced AND NOT acknowledged"
            return self._select(f"end IS NULL AND {untouched}", level=_AS_TOLD)
        return self._select("end IS NULL")

    def holding(self, ts: int, since: int) -> list[StoredAlert]:
        """The conditions that held at `ts`, and the single moments from `since` up to then."""
        held = "ts <= ?1 AND (end IS NULL OR end > ?1 OR (end = ts AND ts > ?2))"
        return self._select(held, ts, since)

    def get(self, alert_id: str) -> list[StoredAlert]:
        """The alert with exactly this id, or nothing."""
        return self._select("id = ?", alert_id)

    def find(self, prefix: str, table: str = "alerts") -> Alert:
        """The one alert whose id, or its part after the kind, begins so. Raises `UserError`."""
        starts = "1 IN (instr(id, ?1), instr(substr(id, length(kind) + 2), ?1))"
        sql = f"SELECT {_COLUMNS} FROM {table} WHERE {starts} AND ?1 != ''"
        if len(rows := self._db.query(sql, (prefix.strip().lower(),)).fetchall()) != 1:
            among = "alerts" if table == "alerts" else "harmless alerts"
            raise UserError(f"{len(rows) or 'no'} {among} have an id that begins with {prefix!r}")
        return _alert(rows[0])

    def acknowledge(self, prefix: str, *, undo: bool = False) -> Alert:
        """It holds until the alert reopens or gets more severe."""
        self._operate([alert := self.find(prefix)], acknowledged=not undo)
        return alert

    def mark_harmless(self, prefix: str, *, undo: bool = False) -> Alert:
        """Acknowledge it. It and later ones like it are `info`, and are not delivered."""
        if (alert := self.find(prefix, "harmless" if undo else "alerts")).kind == WATCHED:
            raise UserError("a watch alerts only once, so there is nothing to remember")
        mark = f"REPLACE INTO harmless SELECT id, {self._now()}, {_COLUMNS} FROM alerts"
        self._db.change(f"{'DELETE FROM harmless' if undo else mark} WHERE id = ?", (alert.id,))
        self._operate([alert], acknowledged=not undo)
        later = self._select("kind = ? AND subject = ? AND ts > ?", *alert[1:3], alert.ts)
        self._operate([stored.alert for stored in later])
        return alert

    def harmless(self) -> list[Alert]:
        """The alerts that were marked, as they were then."""
        return list(map(_alert, self._db.query(f"SELECT {_COLUMNS} FROM harmless ORDER BY ts")))

    def silence(self, silence: Silence) -> int:
        """Returns its number. It covers the open alerts too."""
        sql = "INSERT INTO silences VALUES (NULL,?,?,?,?,?)"
        number = self._db.write(lambda db: db.execute(sql, silence).lastrowid or 0)
        self.apply_silences(self._archive.journal.clock_at(FOR_EVER))
        return number

    def silences(self) -> dict[int, Silence]:
        return {number: Silence(*row) for number, *row in self._db.query("SELECT * FROM silences")}

    def lift(self, number: int) -> bool:
        lifted = self._db.change("DELETE FROM silences WHERE number = ?", (number,)) > 0
        self.apply_silences(self._archive.journal.clock_at(FOR_EVER))
        return lifted

    def apply_silences(self, now: int, to: Outlets = None) -> None:
        """Bring the open alerts in line with the silences that hold at the event time `now`."""
        silences, changed = self.silences().values(), {True: list[Alert](), False: list[Alert]()}
        concerned = "TRUE" if silences else "silenced"
        for alert, silenced, *_, arrived in self._select(f"end IS NULL AND {concerned}"):
            # Event time lags, so a silence begun since the alert also goes by the host's clock.
            covered = any(
                s.covers(alert, at := max(now, alert.ts))
                or (s.start >= max(arrived, at) and s.covers(alert, self._now()))
                for s in silences
            )
            changed[covered] += [alert] * (covered != silenced)
        for covered, alerts in changed.items():
            self._operate(alerts, to, silenced=covered)

    def _queue(self, db: Db, alert_id: str, to: Outlets, only: str | None = None) -> None:
        outlets = ConfigSnapshot.latest(self._archive.journal).outlets if to is None else to
        rows = [(outlet, alert_id) for outlet in outlets if only in (None, outlet)]
        db.executemany("INSERT OR IGNORE INTO deliveries VALUES (?,?)", rows)

    def _operate(self, alerts: list[Alert], to: Outlets = None, **row: bool) -> None:
        """Of the outlets, only Alertmanager keeps a state of its own, and so is told of it."""

        def operate(db: Db) -> None:
            firing = "id = ? AND told >= 0 AND (end IS NULL OR ?)"
            for alert in alerts if row else ():
                _update(db, alert.id, **row)
                if self._select(firing, alert.id, row.get("acknowledged")):
                    self._queue(db, alert.id, to, only=ALERTMANAGER)
            self._rank(db, {alert.id: alert.ts for alert in alerts}, to, None)

        if alerts:
            self._db.write(operate)

    def unsent(self, outlet: str, without: Iterable[str] = (), n: int = 500) -> list[StoredAlert]:
        """The next `n` in an outlet's queue, passing over the ids in `without`."""
        queued = f"id IN (SELECT id FROM due WHERE outlet = ? AND id NOT {_LISTED} LIMIT ?)"
        return self._select(queued, outlet, json.dumps(list(without)), n, level=_AS_TOLD)

    def queued(self, outlet: str, alert_id: str) -> list[StoredAlert]:
        """That alert as it is now, or nothing if it has left the outlet's queue."""
        queued = "id IN (SELECT id FROM due WHERE outlet = ? AND id = ?)"
        return self._select(queued, outlet, alert_id, level=_AS_TOLD)

    def enqueue(self, outlet: str, alerts: Sequence[Alert]) -> None:
        if rows := [(outlet, alert.id) for alert in alerts]:
            self._db.write(lambda db: db.executemany("REPLACE INTO deliveries VALUES (?,?)", rows))

    def waiting(self) -> dict[str, int]:
        """How many are in the queue of each outlet that has any."""
        return dict(self._db.query("SELECT outlet, count(*) FROM due GROUP BY outlet"))

    def stalled(self, outlet: str) -> bool:
        """Whether an alert waits that was queued after the outlet last took one."""
        since = self._archive.progress.counter(_LAST_TAKEN.format(outlet)) or 0
        sql = "SELECT 1 FROM due WHERE outlet = ? AND arrived > ? LIMIT 1"
        return self._db.value(sql, (outlet, since)) is not None

    def mark_sent(self, outlet: str, alerts: Sequence[Alert], *, taken: bool = True) -> None:
        """One that has ended, reopened or risen since it was read stays in the queue.

        Without `taken`, they were withheld, which says nothing of the outlet.
        """
        sql = (
            "DELETE FROM deliveries WHERE outlet = ? AND id = ?2 AND NOT EXISTS"
            f" (SELECT 1 FROM alerts WHERE id = ?2 AND (end IS NOT ? OR {_AS_TOLD} > ?))"
        )

        def mark(db: Db) -> None:
            rows = [(outlet, a.id, a.end, SEVERITIES.index(a.severity)) for a in alerts]
            db.executemany(sql, rows)
            if taken:
                counter = (_LAST_TAKEN.format(outlet), self._now())
                db.execute("INSERT OR REPLACE INTO counters VALUES (?,?)", counter)

        if alerts:
            self._db.write(mark)

    def log_lookup(self, user: str, command: str, label: str) -> None:
        self._db.change("INSERT INTO lookups VALUES (?,?,?,?)", (self._now(), user, command, label))

    def lookups(self) -> list[tuple[int, str, str, str]]:
        return self._db.query("SELECT * FROM lookups ORDER BY rowid").fetchall()

    def chunks(self, wanted: "RowFilter", calendar: Calendar, at: int) -> Iterator["LazyChunk"]:
        """A day at a time."""
        from mobstream.results.parquet import LazyChunk

        def read(span: Window, _columns: object) -> "pa.Table":
            return alerts_table(self.between(*span), calendar)

        start, end = max(wanted.span.start, at), wanted.span.end
        between = "FROM alerts WHERE ts >= ? AND ts < ?"
        changes = "SELECT id, shown, silenced, acknowledged, reason, end, score"
        while (first := self._db.value(f"SELECT min(ts) {between}", (start, end))) is not None:
            span = Window(first, start := min(first + DAY_MS, end))
            version = (span, hash(tuple(self._db.query(f"{changes} {between}", span))))
            yield LazyChunk(first, 0, partial(read, span), version)

    def forget(self, devices: list[int], labels: list[str]) -> Counter[str]:
        removed, theirs = Counter[str](), "about = 'device' AND ? IN (subject, peer)"
        for label in labels:
            removed["alerts"] += self._db.change(f"DELETE FROM alerts WHERE {theirs}", (label,))
            self._db.change(f"DELETE FROM harmless WHERE {theirs}", (label,))
            self._db.change("DELETE FROM silences WHERE device = ?", (label,))
            self._db.change("UPDATE lookups SET label = '(forgotten)' WHERE label = ?", (label,))
        self._db.change(f"DELETE FROM watches WHERE device {_LISTED}", (json.dumps(devices),))
        self._db.change("DELETE FROM deliveries WHERE id NOT IN (SELECT id FROM alerts)")
        return removed

    def expire(
        self, events: Cutoff, results: Cutoff, old: list[StoredWindow], kept: list[StoredWindow]
    ) -> None:
        sql = f"DELETE FROM alerts WHERE {results.sql()} OR window {_LISTED}"
        self._db.change(sql, (json.dumps([window.start for window in old]),))
        for table in ("harmless", "watches", "lookups"):
            self._db.change(f"DELETE FROM {table} WHERE {results.sql()}")

    def _select(self, condition: str, *values: Any, level: str = "shown") -> list[StoredAlert]:
        columns = f"{level}, silenced, acknowledged, announcements, arrived, {_COLUMNS}"
        sql = f"SELECT {columns} FROM alerts WHERE {condition} ORDER BY ts, id"
        return [
            StoredAlert(_alert(row[4:])._replace(severity=SEVERITIES[at]), row[0] > 0, *row[1:4])
            for at, *row in self._db.query(sql, values)
        ]


def alerts_table(alerts: list[StoredAlert], calendar: Calendar) -> "pa.Table":
    """Stored alerts as rows of `alerts`."""
    from mobstream.results.tables import table_of_rows

    rows = [
        {"id": each.alert.id, "window": calendar.window_at(each.alert.ts).start}
        | each.alert._asdict()
        | {"silenced": each.silenced, "state": each.state}
        for each in alerts
    ]
    return table_of_rows("alerts", rows)


def found_table(alerts: list[Alert]) -> dict[str, "pa.Table"]:
    """For `AnalysisResult.tables`. Each alert's `ts` must lie in the window."""
    from mobstream.results.tables import table_of_rows

    rows = [alert._asdict() | {"places": "\n".join(alert.places)} for alert in alerts]
    return {FOUND: table_of_rows(FOUND, rows)}


def _alert(row: Sequence[Any]) -> Alert:
    *head, places, score, revision = row
    return Alert._make((*head, tuple(json.loads(places)), score, revision))


def _is_like(alert: Alert, mark: Alert) -> bool:
    """Whether it repeats an alert that was marked harmless, and is not clearly stronger."""
    return (
        (alert.kind, alert.subject) == (mark.kind, mark.subject)
        and alert.ts >= mark.ts
        and (alert.kind != "surge" or (alert.ts - mark.ts + _LIKE_MS) % DAY_MS <= 2 * _LIKE_MS)
        and (alert.about != DEVICE or set(alert.places) <= set(mark.places))
        and SEVERITIES.index(alert.severity) <= SEVERITIES.index(mark.severity)
        and alert.score < CLEARLY_STRONGER * mark.score
    )


def _count_up(db: Db, counter: str, most: int) -> bool:
    """False if the counter has reached `most` already."""
    sql = "INSERT INTO counters VALUES (?,1) ON CONFLICT DO UPDATE SET value = value + 1"
    return db.execute(f"{sql} WHERE value < ?", (counter, most)).rowcount > 0


def _update(db: Db, alert_id: str, **row: object) -> None:
    columns = ", ".join(f"{name} = ?" for name in row)
    db.execute(f"UPDATE alerts SET {columns} WHERE id = ?", (*row.values(), alert_id))
