"""Alerts as they are stored, silenced and queued for delivery. Storing one twice is harmless."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from mobstream.alerts.tables import FOUND
from mobstream.journal.host_clock import Cutoff
from mobstream.journal.records import FOR_EVER
from mobstream.model.alert import NETWORK_CHANGE, OUTAGES, Alert
from mobstream.model.calendar import Calendar, Window
from mobstream.model.events import DAY_MS
from mobstream.results.archive import FeatureStore
from mobstream.results.store import StoredWindow

if TYPE_CHECKING:
    import pyarrow as pa

    from mobstream.results.parquet import LazyChunk
    from mobstream.results.query import RowFilter

_LAST_TAKEN = "{} last took an alert at"
_COLUMNS = ", ".join(Alert._fields[:-2])
_DAY_BEFORE = f"live.ts <= alerts.ts AND coalesce(live.end, {FOR_EVER}) > alerts.ts - {DAY_MS}"
_EXPLAINED = {NETWORK_CHANGE: f"live.kind IN {OUTAGES}", "clone": "live.subject = alerts.subject"}
"""Kinds of alert at a window's close, and the live alerts that have said as much already."""


class StoredAlert(NamedTuple):
    """An alert, and whether a silence keeps it from being delivered."""

    alert: Alert
    silenced: bool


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
    """The `alerts` table, the silences and each outlet's queue. Arrow loads only for tables."""

    SCHEMA = """
CREATE TABLE IF NOT EXISTS alerts (
    id TEXT PRIMARY KEY, ts INTEGER, kind TEXT, subject TEXT, severity TEXT, reason TEXT,
    about TEXT, end INTEGER, peer TEXT, places TEXT, silenced INTEGER, window INTEGER,
    arrived INTEGER);
CREATE INDEX IF NOT EXISTS alerts_by_time ON alerts (ts);
CREATE INDEX IF NOT EXISTS alerts_by_kind ON alerts (kind);
CREATE INDEX IF NOT EXISTS alerts_by_subject ON alerts (subject);
CREATE INDEX IF NOT EXISTS open_alerts ON alerts (ts) WHERE end IS NULL;
CREATE TABLE IF NOT EXISTS deliveries (outlet TEXT, id TEXT, PRIMARY KEY (outlet, id));
CREATE TABLE IF NOT EXISTS silences (
    number INTEGER PRIMARY KEY AUTOINCREMENT, device TEXT, place TEXT, kind TEXT, start INTEGER,
    end INTEGER);
"""

    def add(
        self, alerts: Iterable[Alert], outlets: Sequence[str], window: int | None = None
    ) -> None:
        """With a `window`, they take the place of those that its earlier revisions gave."""
        found = {alert.id: alert for alert in alerts}

        def add(db: sqlite3.Connection) -> None:
            if window is not None:
                kept = "SELECT value FROM json_each(?)"
                sql = f"DELETE FROM alerts WHERE window = ? AND id NOT IN ({kept})"
                db.execute(sql, (window, json.dumps(list(found))))
            silences = list(self.silences().values())
            for alert in found.values():
                silenced = any(silence.covers(alert, alert.ts) for silence in silences)
                fields = (*alert[:-3], json.dumps(alert.places))
                row = (*fields, alert.id, silenced, window, self._now())
                changed = db.execute(
                    f"INSERT INTO alerts ({_COLUMNS}, id, silenced, window, arrived)"
                    f" VALUES ({', '.join('?' * len(row))}) ON CONFLICT DO UPDATE SET"
                    " end = excluded.end, arrived = excluded.arrived"
                    " WHERE end IS NULL AND excluded.end NOT NULL RETURNING silenced",
                    row,
                ).fetchall()
                if changed == [(0,)]:
                    _queue(db, alert, outlets)
            for kind, cause in _EXPLAINED.items():
                db.execute(
                    "DELETE FROM alerts WHERE kind = ? AND window NOT NULL AND EXISTS (SELECT 1"
                    f" FROM alerts AS live WHERE {cause} AND live.window IS NULL"
                    f" AND {_DAY_BEFORE})",
                    (kind,),
                )
            db.execute("DELETE FROM deliveries WHERE id NOT IN (SELECT id FROM alerts)")

        if found or window is not None:
            self._db.write(add)

    def post(self, window: StoredWindow, outlets: Sequence[str]) -> None:
        """`add` the alerts that were found at a window's close."""
        rows = (row.values() for row in window.rows(FOUND))
        alerts = [Alert(*row, tuple(places.splitlines())) for *row, places in rows]
        self.add(alerts, outlets, window.start)

    def end_live(self, now: int) -> None:
        """End all the conditions that live detectors have found."""
        sql = "UPDATE alerts SET end = max(ts, ?) WHERE end IS NULL AND window IS NULL"
        self._db.change(sql, (now,))

    def outlast_silences(self, now: int, outlets: Sequence[str]) -> None:
        """Deliver the conditions that still hold when their silence is over."""
        if not (silenced := self._select("end IS NULL AND silenced")):
            return
        silences = self.silences().values()

        due = [a for a, _ in silenced if not any(s.covers(a, max(now, a.ts)) for s in silences)]

        def deliver(db: sqlite3.Connection) -> None:
            for alert in due:
                db.execute("UPDATE alerts SET silenced = 0 WHERE id = ?", (alert.id,))
                _queue(db, alert, outlets)

        if due:
            self._db.write(deliver)

    def between(self, start: int = 0, end: int = FOR_EVER) -> list[StoredAlert]:
        return self._select("ts >= ? AND ts < ?", start, end)

    def open(self) -> list[StoredAlert]:
        """The conditions that still hold."""
        return self._select("end IS NULL")

    def unsent(self, outlet: str, without: Iterable[str] = ()) -> list[StoredAlert]:
        """The next 500 in an outlet's queue, passing over the ids in `without`."""
        others = "id NOT IN (SELECT value FROM json_each(?))"
        queued = f"SELECT id FROM deliveries WHERE outlet = ? AND {others} LIMIT 500"
        return self._select(f"id IN ({queued})", outlet, json.dumps(list(without)))

    def queued(self, outlet: str, alert_id: str) -> list[StoredAlert]:
        """That alert as it is now, or nothing if it has left the outlet's queue."""
        queued = "SELECT id FROM deliveries WHERE outlet = ? AND id = ?"
        return self._select(f"id IN ({queued})", outlet, alert_id)

    def waiting(self) -> dict[str, int]:
        """How many are in the queue of each outlet that has any."""
        sql = "SELECT outlet, count(*) FROM deliveries JOIN alerts USING (id) GROUP BY outlet"
        return dict(self._db.query(sql))

    def stalled(self, outlet: str) -> bool:
        """Whether an alert waits that was queued after the outlet last took one."""
        sql = (
            "SELECT 1 FROM deliveries JOIN alerts USING (id) WHERE outlet = ?"
            " AND arrived > coalesce((SELECT value FROM counters WHERE name = ?), 0) LIMIT 1"
        )
        return self._db.value(sql, (outlet, _LAST_TAKEN.format(outlet))) is not None

    def mark_sent(self, outlet: str, alerts: Sequence[Alert], *, taken: bool = True) -> None:
        """One that has ended since it was read stays in the queue.

        Without `taken`, they were withheld, which says nothing of the outlet.
        """
        sql = (
            "DELETE FROM deliveries WHERE outlet = ? AND id = ?2"
            " AND NOT EXISTS (SELECT 1 FROM alerts WHERE id = ?2 AND end IS NOT ?)"
        )

        def mark(db: sqlite3.Connection) -> None:
            db.executemany(sql, [(outlet, alert.id, alert.end) for alert in alerts])
            if taken:
                counter = (_LAST_TAKEN.format(outlet), self._now())
                db.execute("INSERT OR REPLACE INTO counters VALUES (?,?)", counter)

        if alerts:
            self._db.write(mark)

    def silence(self, silence: Silence) -> int:
        """Returns its number. It applies to the alerts that are found from now on."""
        sql = "INSERT INTO silences VALUES (NULL,?,?,?,?,?)"
        return self._db.write(lambda db: db.execute(sql, silence).lastrowid or 0)

    def silences(self) -> dict[int, Silence]:
        return {number: Silence(*row) for number, *row in self._db.query("SELECT * FROM silences")}

    def lift(self, number: int) -> bool:
        return self._db.change("DELETE FROM silences WHERE number = ?", (number,)) > 0

    def chunks(self, wanted: "RowFilter", calendar: Calendar, at: int) -> Iterator["LazyChunk"]:
        """A day at a time."""
        from mobstream.results.parquet import LazyChunk

        def read(span: Window, _columns: object) -> "pa.Table":
            return alerts_table(self.between(*span), calendar)

        start, end = max(wanted.span.start, at), wanted.span.end
        between = "FROM alerts WHERE ts >= ? AND ts < ?"
        changes = f"SELECT count(*), count(end), total(arrived % {DAY_MS}), total(silenced)"
        while (first := self._db.value(f"SELECT min(ts) {between}", (start, end))) is not None:
            span = Window(first, start := min(first + DAY_MS, end))
            version = (span, *self._db.query(f"{changes} {between}", span).fetchall())
            yield LazyChunk(first, 0, partial(read, span), version)

    def forget(self, devices: list[int], labels: list[str]) -> Counter[str]:
        removed = Counter[str]()
        for label in labels:
            sql = "DELETE FROM alerts WHERE about = 'device' AND ? IN (subject, peer)"
            removed["alerts"] += self._db.change(sql, (label,))
            self._db.change("DELETE FROM silences WHERE device = ?", (label,))
        return removed

    def expire(
        self, events: Cutoff, results: Cutoff, old: list[StoredWindow], kept: list[StoredWindow]
    ) -> None:
        of_old = "window IN (SELECT value FROM json_each(?))"
        sql = f"DELETE FROM alerts WHERE {results.sql()} OR {of_old}"
        self._db.change(sql, (json.dumps([window.start for window in old]),))

    def _select(self, condition: str, *values: Any) -> list[StoredAlert]:
        sql = f"SELECT {_COLUMNS}, silenced FROM alerts WHERE {condition} ORDER BY ts, id"
        return [
            StoredAlert(Alert(*row, tuple(json.loads(places))), bool(silenced))
            for *row, places, silenced in self._db.query(sql, values)
        ]


def alerts_table(alerts: list[StoredAlert], calendar: Calendar) -> "pa.Table":
    """Stored alerts as rows of `alerts`."""
    from mobstream.results.tables import table_of_rows

    rows = [
        alert._asdict()
        | {"id": alert.id, "window": calendar.window_at(alert.ts).start, "silenced": silenced}
        for alert, silenced in alerts
    ]
    return table_of_rows("alerts", rows)


def found_table(alerts: list[Alert]) -> dict[str, "pa.Table"]:
    """For `AnalysisResult.tables`. Each alert's `ts` must lie in the window."""
    from mobstream.results.tables import table_of_rows

    rows = [alert._asdict() | {"places": "\n".join(alert.places)} for alert in alerts]
    return {FOUND: table_of_rows(FOUND, rows)}


def _queue(db: sqlite3.Connection, alert: Alert, outlets: Sequence[str]) -> None:
    rows = [(outlet, alert.id) for outlet in outlets]
    db.executemany("INSERT OR IGNORE INTO deliveries VALUES (?,?)", rows)
