"""The `alerts` of a window.

The unit of judgement is the local day. A shorter window adds to the day so far, which is judged
again, and a device gets at most one alert a day. The day is learned once it is over.
"""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from mobstream.alerts.detectors import NONE, Detector, Wording, judge, tails
from mobstream.alerts.features import LocalDay, gather
from mobstream.alerts.history import DeviceHistory
from mobstream.alerts.site import SiteDay, measures
from mobstream.alerts.store import found_table
from mobstream.alerts.thresholds import faded, no_scores
from mobstream.analysis import Analysis, AnalysisResult, WindowContext
from mobstream.contacts.stays import PASSER_BY
from mobstream.model.alert import Alert
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS, Array
from mobstream.model.state import State
from mobstream.strangers import forgetting

_WIDESPREAD = 1 / 3
"""When more than this share of devices would get an alert, the site gets one instead."""


def analyse(scene: WindowContext, state: State) -> AnalysisResult:
    day = LocalDay.of(scene.window, scene.settings)
    watch = _Watch(
        scene,
        DeviceHistory.restored(state, scene),
        SiteDay.restored(state),
        state.get("scores", np.tile(no_scores(), (2, len(Detector), 1))).copy(),
    )
    # The day before is still open if its last window had no events.
    if len(state.get("open", ())) and (before := LocalDay(*state["open"].tolist())) != day:
        watch.learn(before)
    watch.memory = watch.memory.plus(scene)
    watch.site.hear(day, scene.window, scene.coverage)
    alerts = watch.alerts(day) if watch.site.whole(day, scene.window.end) else []
    if over := scene.window.end >= day.end:
        watch.learn(day)
    rest = {"scores": watch.scores, "open": np.array(() if over else day, np.int64)}
    return AnalysisResult(
        found_table(alerts), watch.memory.stored(day) | watch.site.stored() | rest
    )


@dataclass
class _Watch:
    scene: WindowContext
    memory: DeviceHistory
    site: SiteDay
    scores: Array
    """Each detector's histogram for past days, and for today."""

    def alerts(self, day: LocalDay) -> list[Alert]:
        settings, roster = self.scene.settings, self.memory.roster
        progress, (past, today) = self.site.progress(day, self.scene.window.end), self.scores
        detectors = tails(settings.budget)
        thresholds = np.array([tail.threshold(past[at]) for at, tail in enumerate(detectors)])
        verdicts = judge(self.memory, day, thresholds, progress, settings.min_count)
        today[:] = [
            tail.counted(scores[~np.isnan(scores)])
            for tail, scores in zip(detectors, verdicts.scores, strict=True)
        ]
        wording = Wording(self.scene, day, self.memory, verdicts, self._nodes())
        fired, clauses = verdicts.fired != NONE, []
        if progress == 1 and (
            change := self.site.change(self._local(day), measures(self.memory), settings.min_count)
        ):
            clauses.append(change)
        judged = np.count_nonzero(~np.isnan(verdicts.scores).all(axis=0))
        if fired.sum() >= max(_WIDESPREAD * judged, settings.min_count, 3):
            clauses.append(f"{fired.sum() / judged:.0%} of known devices broke with their habits")
            today[:] = 0
            due = np.empty(0, int)
        else:
            due = np.flatnonzero(fired & ~roster["alerted"] & (wording.node >= 0))
            fired &= wording.node >= 0
        alerts = [wording.about_device(device) for device in due.tolist()]
        roster["alerted"] |= fired
        if len(due):
            self.memory = self.memory.with_trades(*verdicts.trades(due), day)
        if (news := wording.about_site(clauses)) and not self.site.reported:
            self.site.reported = True
            if not self.site.changed_days:
                alerts.append(news)
        return alerts

    def learn(self, day: LocalDay) -> None:
        heard_h, whole = self.site.heard_h(day), self.site.whole(day, day.end)
        self.site.learn(day, self._local(day), measures(self.memory))
        self.memory = self.memory.learned(day, heard_h, whole)
        self.scores[0], self.scores[1] = faded(*self.scores), 0

    def _nodes(self) -> Array:
        """The node of each device of the memory, or -1."""
        nodes = np.flatnonzero(self.scene.roles != PASSER_BY)
        found = np.full(len(self.memory.roster), -1)
        found[self.memory.row_indices(self.scene.ids[nodes])] = nodes
        return found

    def _local(self, day: LocalDay) -> datetime:
        """Noon, which a change of the clocks never moves."""
        return Calendar(self.scene.settings.zone, DAY_MS).local(day.start).replace(hour=12)


ANALYSIS = Analysis("alerts", forgetting(analyse), gather)
