"""What the live analytics give, and storing it. This side is at the site's own process."""

import json
import logging
import sqlite3
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from mobstream.alerts.store import AlertStore
from mobstream.datadir import DataDir
from mobstream.files import replacing
from mobstream.journal.config import ConfigSnapshot, in_force
from mobstream.journal.records import Journal, Record
from mobstream.model.alert import DEVICE, Alert
from mobstream.model.ids import tombstone
from mobstream.model.state import State
from mobstream.results.archive import Archive
from mobstream.results.progress import DELIVERED, LIVE_STATE_AT
from mobstream.results.store import read_state, write_state

if TYPE_CHECKING:
    from mobstream.occupancy.store import OccupancyMinutes

log = logging.getLogger(__name__)

RESUME, CHECKPOINT = "resume", "checkpoint"
"""Records that are never in the journal: the stored live state, and a call for it."""


class LiveOutput(NamedTuple):
    """What the journal up to `seq` gave. `now` is the last minute that was counted."""

    seq: int
    now: int
    alerts: list[Alert]
    """Devices by their pseudonyms."""
    outlets: tuple[str, ...]
    minutes: "list[OccupancyMinutes]"
    state: State | None


def resumption(data: DataDir, journal: Journal) -> list[Record]:
    """What a new `LiveAnalytics` must see first.

    The last has the position from which to go on, and as `arrived` the first minute to keep.
    """
    seq, body = 0, b""
    if state := read_state(data.live_state_file):
        seq = int(state["seq"])
        del state
        body = data.live_state_file.read_bytes()
    config_records = in_force(journal, seq, ("settings", "inventory"))
    resume = Record(seq, RESUME, _closed_by_replay(journal), None, body)
    return [journal.all_names(), *config_records, resume]


def _closed_by_replay(journal: Journal) -> int:
    """The time before which the last replay closes every window, so that no minute is needed."""
    settle = journal.latest("settle")
    if not settle or not (until := json.loads(settle.body)["until"]):
        return 0
    return ConfigSnapshot.at(journal, settle.seq, ("settings",)).calendar.window_at(until).start


def checkpoint(seq: int, arrived_before: int = 0) -> Record:
    """Devices last heard of before that are left out of the state."""
    return Record(seq, CHECKPOINT, arrived_before, None, b"")


class LiveOutputWriter:
    """Stores live alerts and occupancy at once, and the live state on a thread of its own."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._data = archive, archive.data
        self._journal, self._progress = archive.journal, archive.progress
        self._writer = ThreadPoolExecutor(1)
        self._written: list[Future[None]] = []
        self._delivered_upto = archive.progress.counter(DELIVERED) or 0

    def store(self, output: LiveOutput) -> None:
        """Store the alerts and minutes, and queue the state. Raises what an earlier write met."""
        alerts = self._archive.of(AlertStore)
        outlets = output.outlets if output.seq > self._delivered_upto else ()
        alerts.add(self._named(output), outlets, now=output.now)
        alerts.apply_silences(output.now, output.outlets)
        if output.minutes:
            from mobstream.occupancy.store import LiveOccupancy

            self._archive.of(LiveOccupancy).add(output.minutes)
        while self._written and self._written[0].done():
            self._written.pop(0).result()
        if output.state is not None:
            # One that is still waiting its turn gives way.
            self._written = [write for write in self._written if not write.cancel()]
            self._written.append(self._writer.submit(self._write, output.seq, output.state))

    def close(self) -> None:
        """Wait for the state to be written, and raise what that met."""
        self._writer.shutdown()
        for write in self._written:
            write.result()

    def _named(self, output: LiveOutput) -> list[Alert]:
        """Devices that keep their names get them, and one that was forgotten meanwhile is gone."""
        devices = {a.subject: int(a.subject[1:], 16) for a in output.alerts if a.about == DEVICE}
        if not devices:
            return output.alerts
        names, gone = self._journal.names(devices.values()), self._progress.forgotten(output.seq)
        found = []
        for alert in output.alerts:
            if alert.about == DEVICE:
                if tombstone(device := devices[alert.subject]) in gone:
                    continue
                name = names.get(device, alert.subject)
                alert = alert._replace(
                    subject=name, reason=alert.reason.replace(alert.subject, name)
                )
            found.append(alert)
        return found

    def _write(self, seq: int, state: State) -> None:
        try:
            with self._data.rewriting():
                if not self._progress.forgotten(seq + 1):
                    with replacing(self._data.live_state_file) as draft:
                        write_state(draft, state)
                    self._progress.set_counter(LIVE_STATE_AT, seq)
        except (OSError, sqlite3.Error) as error:
            log.warning("cannot store the live state (%s); a restart will take longer", error)
