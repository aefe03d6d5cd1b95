"""The part of a site's vitals that is read from its files, whether a service runs or not."""

import shutil
from itertools import pairwise
from typing import Any

from mobstream.alerts.store import AlertStore
from mobstream.journal.host_clock import ClockRecord
from mobstream.journal.records import now_ms
from mobstream.model.alert import SITE
from mobstream.results.archive import Archive
from mobstream.results.store import WindowStore, follows
from mobstream.settings.declarations import Settings
from mobstream.status import FeedStatus, PlaceStatus, Status

_OF_A_WINDOW = ("window", "end", "events", "nodes", "edges", "coverage", "failed", "note")


class StatusCollector:
    """Cheap enough to take every second. Counts under `privacy.min_count` are null."""

    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive, self._data, self._settings = archive, archive.data, settings
        self._journal, self._progress = archive.journal, archive.progress
        self._windows: tuple[int, list[int], dict[str, Any] | None] = (0, [], None)
        self._crowds: tuple[int | None, list[PlaceStatus]] = (None, [])

    def take(self) -> Status:
        waiting = "SELECT count(*) FROM closes WHERE NOT provisional AND"
        starts, last_window = self._closed()
        stale = {window.start for window in self._progress.closes.stale()}
        for earlier, later in pairwise(sorted({*starts, *stale})) if stale else ():
            if earlier in stale and follows(earlier, later):
                stale.add(later)
        return Status(
            site=self._settings.site,
            zone=self._settings.zone,
            taken=now_ms(),
            service=None,
            feeds=[
                FeedStatus(feed=feed, kind=kind, events=events, arrived=arrived, newest=newest)
                for feed, kind, events, arrived, newest in self._journal.feeds()
            ],
            rejects=self._journal.rejects(),
            occupancy=self._occupancy(),
            open_alerts=[
                {name: getattr(alert, name) for name in ("ts", "kind", "severity", "reason")}
                for alert, silenced in self._archive.of(AlertStore).open()
                if alert.about == SITE and not silenced
            ],
            windows=len(starts),
            windows_to_close=self._progress.db.value(f"{waiting} NOT closed AND seq NOT NULL"),
            windows_to_revise=len(stale),
            revising_from=min(stale, default=None),
            windows_to_send=self._progress.db.value(f"{waiting} unsent AND closed"),
            last_window=last_window,
            clock_doubt=ClockRecord.read(self._journal, now_ms()).doubt(),
            damaged_files=sorted(file.name for file in self._data.damaged.glob("*")),
            disk_free_bytes=shutil.disk_usage(self._data.path).free,
        )

    def _closed(self) -> tuple[list[int], dict[str, Any] | None]:
        if (changed := self._data.windows.stat().st_mtime_ns) != self._windows[0]:
            stored, last = WindowStore(self._data.windows).windows(), None
            if stored:
                manifest = stored[-1].manifest
                last = {name: manifest.get(name) for name in _OF_A_WINDOW}
                if self._settings.min_count > max(manifest["nodes"], 1):
                    last |= {"nodes": None, "edges": None}
            # A further change within the file system's tick would leave the time as it is.
            settled = changed < (now_ms() - 1000) * 1_000_000
            self._windows = (changed if settled else 0, [w.start for w in stored], last)
        return self._windows[1:]

    def _occupancy(self) -> list[PlaceStatus]:
        db = self._progress.db
        counted = db.value("SELECT 1 FROM sqlite_master WHERE name = 'live_occupancy'")
        minute = db.value("SELECT max(last) FROM live_occupancy") if counted else None
        if minute != self._crowds[0]:
            # Arrow loads here, off the path to the first event.
            from mobstream.occupancy.store import LiveOccupancy
            from mobstream.occupancy.suppression import Suppression

            live, crowds = self._archive.of(LiveOccupancy), list[PlaceStatus]()
            suppression = Suppression(self._settings.min_count, self._archive)
            for part in live.between(minute, minute + 1) if minute else ():
                shown = suppression.table("occupancy", part)
                rows = shown.select(["level", "place", "devices", "usual"]).to_pylist()
                crowds += [r | {"ts": minute} for r in rows if r["level"] in ("building", "site")]
            self._crowds = (minute, crowds)
        return self._crowds[1]
