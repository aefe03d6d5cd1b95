"""The part of a site's vitals that is read from its files, whether a service runs or not."""

import shutil
from itertools import pairwise
from typing import Any

from mobstream.alerts.alert import SITE
from mobstream.config import Settings
from mobstream.datadir import DataDir
from mobstream.hostclock import ClockRecord
from mobstream.journal import Journal, now_ms
from mobstream.results.progress import Progress
from mobstream.results.store import Store, follows
from mobstream.vitals import Crowd, Feed, Vitals

_OF_A_WINDOW = ("window", "end", "events", "nodes", "edges", "coverage", "failed", "note")


class Readings:
    """Cheap enough to take every second. Counts under `privacy.min_count` are null."""

    def __init__(
        self, data: DataDir, settings: Settings, journal: Journal, progress: Progress
    ) -> None:
        self._data, self._settings = data, settings
        self._journal, self._progress = journal, progress
        self._windows: tuple[int, list[int], dict[str, Any] | None] = (0, [], None)
        self._crowds: tuple[int | None, list[Crowd]] = (None, [])

    def take(self) -> Vitals:
        waiting = "SELECT count(*) FROM closes WHERE NOT provisional AND"
        starts, last_window = self._closed()
        stale = {window.start for window in self._progress.closes.stale()}
        for earlier, later in pairwise(sorted({*starts, *stale})) if stale else ():
            if earlier in stale and follows(earlier, later):
                stale.add(later)
        return Vitals(
            site=self._settings.site,
            zone=self._settings.zone,
            taken=now_ms(),
            service=None,
            feeds=[
                Feed(feed=feed, kind=kind, events=events, arrived=arrived, newest=newest)
                for feed, kind, events, arrived, newest in self._journal.feeds()
            ],
            rejects=self._journal.rejects(),
            occupancy=self._occupancy(),
            open_alerts=[
                {name: getattr(alert, name) for name in ("ts", "kind", "severity", "reason")}
                for alert, silenced in self._progress.alerts.open()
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
            stored, last = Store(self._data.windows).windows(), None
            if stored:
                manifest = stored[-1].manifest
                last = {name: manifest.get(name) for name in _OF_A_WINDOW}
                if self._settings.min_count > max(manifest["nodes"], 1):
                    last |= {"nodes": None, "edges": None}
            # A further change within the file system's tick would leave the time as it is.
            settled = changed < (now_ms() - 1000) * 1_000_000
            self._windows = (changed if settled else 0, [w.start for w in stored], last)
        return self._windows[1:]

    def _occupancy(self) -> list[Crowd]:
        minute = self._progress.db.value("SELECT max(last) FROM live_occupancy")
        if minute != self._crowds[0]:
            # Arrow loads here, off the path to the first event.
            from mobstream.results.occupancy import LiveOccupancy
            from mobstream.results.withholding import Withholding

            live, crowds = LiveOccupancy(self._progress.db), list[Crowd]()
            withholding = Withholding(self._settings.min_count, self._journal, live)
            for part in live.between(minute, minute + 1) if minute else ():
                shown = withholding.table("occupancy", part)
                rows = shown.select(["level", "place", "devices", "usual"]).to_pylist()
                crowds += [r | {"ts": minute} for r in rows if r["level"] in ("building", "site")]
            self._crowds = (minute, crowds)
        return self._crowds[1]
