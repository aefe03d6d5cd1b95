"""Watches, each of which gives one alert when its device is next seen."""

import numpy as np

from mobstream.alerts.store import AlertStore
from mobstream.journal.config import ConfigSnapshot
from mobstream.journal.records import FOR_EVER, Journal, Record
from mobstream.model.alert import CRITICAL, DEVICE, WARNING, WATCHED, Alert
from mobstream.model.events import ABOUT_DEVICES, DAY_MS, LEAVE, SEEN, Array, involving
from mobstream.model.ids import pseudonym, radio_id
from mobstream.results.archive import FeatureStore

LINGERS_MS = 1_800_000  # How long a session may outlast its device. Set by hand.
_CURRENT_MS = 7 * DAY_MS  # A site whose events are older is not running in the present.


class Watches(FeatureStore):
    """`since` is the newest event time known when a watch was set, and `ap` where it then was."""

    SCHEMA = AlertStore.SCHEMA

    def add(self, device: int, label: str) -> None:
        journal, now = self._archive.journal, self._now()
        since = min(max((feed.newest for feed in journal.feeds()), default=0), now)
        rows = journal.between(since - LINGERS_MS, since + 1, FOR_EVER, ["assoc"])["assoc"]
        last = np.sort(rows[rows["device"] == device], order=["ts", "action"])[-1:]
        ap = int(last["ap"][last["action"] != LEAVE].sum())
        values = (device, label, now, journal.last_seq(), since, ap)
        self._db.change("INSERT OR IGNORE INTO watches VALUES (?,?,?,?,?,?)", values)

    def cancel(self, device: int) -> bool:
        return self._db.change("DELETE FROM watches WHERE device = ?", (device,)) > 0

    def waiting(self) -> dict[str, int]:
        """When each device began to be watched for."""
        return dict(self._db.query("SELECT label, arrived FROM watches ORDER BY arrived"))

    def check(self, records: list[Record], *, live: bool) -> list[Alert]:
        """Store the alerts that these records give. Returns sightings from before their watch."""
        journal, earlier = self._archive.journal, []
        for device, label, set_at, seq, since, ap in list(self._db.query("SELECT * FROM watches")):
            if live and set_at - since < _CURRENT_MS:  # A backlog may have been on its way.
                since = max(since, set_at - ConfigSnapshot.latest(journal).settings.grace_ms)
            for record in (r for r in records if r.seq > seq and r.kind in ABOUT_DEVICES):
                rows = np.sort(record.rows[involving(record.rows, [device])], order="ts")
                if record.kind == "assoc":
                    kept_alive = (rows["action"] == SEEN) & (rows["ap"] == ap)
                    lingers = kept_alive & (rows["ts"] < since + LINGERS_MS)
                    rows = rows[(rows["action"] != LEAVE) & ~lingers]
                if len(new := rows[rows["ts"] >= since]):
                    alert = _sighting(journal, device, label, new[new["ts"] == new["ts"][0]], ap)
                    self._archive.of(AlertStore).add([alert])
                    self.cancel(device)
                    break
                if len(rows) and not live:
                    alert = _sighting(journal, device, label, rows[rows["ts"] == rows["ts"][-1]], 0)
                    reason = f"{alert.reason}, but before the watch, which goes on"
                    earlier.append(alert._replace(severity=WARNING, reason=reason))
        return earlier


def _sighting(journal: Journal, device: int, label: str, rows: Array, old_ap: int) -> Alert:
    """From the rows of one instant."""
    inventory = ConfigSnapshot.at(journal, FOR_EVER, ("inventory",)).inventory
    row, ts, fields, name, peer = rows[0], int(rows["ts"][0]), rows.dtype.names or (), "", None
    if "ap" in fields:
        where = f"at {(name := journal.names([int(row['ap'])]).get(row['ap'], 'an AP'))}"
        if row["ap"] == old_ap and row["action"] == SEEN:
            where = f"in a session older than the watch, {where}"
    elif "radio" in fields:
        names = {radio_id(each): ap.name for ap in inventory.aps for each in (ap.name, *ap.aliases)}
        heard = map(names.get, np.sort(rows, order="rssi_dbm")["radio"][::-1].tolist())
        name = next(filter(None, heard), "")
        where = f"in a scan near {name}" if name else "in a scan; see the table of positions"
    elif "peer" in fields:
        other = int(row["peer"] if row["device"] == device else row["device"])
        where = f"in contact with {(peer := journal.names([other]).get(other, pseudonym(other)))}"
    else:
        axes = [axis for axis in ("lat", "lon", "x", "y") if not np.isnan(row[axis])]
        where = "at " + ", ".join(f"{axis} {row[axis]:.8g}" for axis in axes)
    places = (name, ap.floor_name, ap.building) if (ap := inventory.find(name)) else (name,)
    reason = f"{label} was seen {where}" + (f" ({ap.building})" if ap and ap.building else "")
    known = tuple(filter(None, places))
    return Alert(ts, WATCHED, label, CRITICAL, reason, DEVICE, ts, peer, known)
