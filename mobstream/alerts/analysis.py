"""The `alerts` of a window.

The unit of judgement is the local day. A shorter window adds to the day so far, which is judged
again, and a device gets at most one alert a day. The day is learned once it is over.
"""

import numpy as np

from mobstream.alerts.declarations import WINDOW_DETECTORS
from mobstream.alerts.detectors import NONE, WindowDetector, judge
from mobstream.alerts.evidence import Evidence
from mobstream.alerts.features import DailyFeatures, ScoredDay, daily_features
from mobstream.alerts.history import DeviceHistory
from mobstream.alerts.site import SiteDay
from mobstream.alerts.store import found_table
from mobstream.analysis import Analysis, AnalysisResult, WindowContext, WindowInputs
from mobstream.contacts.roles import FIXED, PASSER_BY
from mobstream.model.alert import DEVICE, INFO, NETWORK_CHANGE, SITE, Alert
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS, SECOND_MS
from mobstream.model.state import State, nested, part_of
from mobstream.strangers import forgetting

_OVERWHELMING = 3  # Set by hand.
"""An alert has its declared severity from this many times its threshold, and is `info` below."""


def gather(inputs: WindowInputs) -> DailyFeatures:
    """What the detectors need of the timelines, which are freed before `analyse` runs."""
    seen = inputs.observations
    return daily_features(inputs.timelines, seen.window, seen.aps, inputs.config.settings)


def analyse(context: WindowContext, state: State) -> AnalysisResult:
    """Add the window to its day, and judge the day unless too little of it was observed."""
    day, run = ScoredDay.of(context.window, context.settings), _WindowAlerts(context, state)
    # The day before is still open if its last window had no events.
    if len(state.get("open", ())) and (before := ScoredDay(*state["open"].tolist())) != day:
        run.close_day(before)
    run.add_window(day)
    alerts = run.site_alerts(day)
    if run.site.whole(day, context.window.end):
        alerts += run.device_alerts(day)
    if over := context.window.end >= day.end:
        run.close_day(day)
    state = nested(**{f"detector.{each.declared.name}": each.state for each in run.detectors})
    state |= run.history.stored(day) | run.site.stored()
    state["open"] = np.array(() if over else day, np.int64)
    return AnalysisResult(found_table(alerts), state)


class _WindowAlerts:
    def __init__(self, context: WindowContext, state: State) -> None:
        self.context, self.settings = context, context.settings
        self.counted = context.roles != PASSER_BY
        self.history = DeviceHistory.restored(state, context.ids[self.counted])
        self.site = SiteDay.restored(state)
        self.detectors: list[WindowDetector] = [
            each.load()(each, part_of(state, f"detector.{each.name}"), self.settings.budget)
            for each in WINDOW_DETECTORS
        ]
        self.ts = context.window.end - SECOND_MS

    def add_window(self, day: ScoredDay) -> None:
        context, scores = self.context, None
        if embedding := context.results.get("embedding"):
            table, names = embedding.tables["nodes"], ("mobility", "importance", "degree")
            scores = np.column_stack([table[name].to_numpy() for name in names])
        self.history = self.history.add_window(
            context.gathered, context.ids, self.counted, context.graph.adjacency, scores
        )
        self.site.add_coverage(day, context.window, context.coverage)

    def site_alerts(self, day: ScoredDay) -> list[Alert]:
        settings, ts = self.settings, self.ts
        found = self.site.observe(day, self.context.window.end, self.history, settings.min_count)
        if found is None:
            return []
        weekday = Calendar(settings.zone, DAY_MS).local(day.start).strftime("%A")
        like = "period" if day.days > 1 else weekday
        reason = f"The site's {like} was unlike its usual ones: {found[0]}."
        return [Alert(ts, NETWORK_CHANGE, settings.site, INFO, reason, SITE, ts, score=found[1])]

    def device_alerts(self, day: ScoredDay) -> list[Alert]:
        evidence, roster = self._evidence(day), self.history.roster
        if not (changed := self.site.changed(day)):
            self.history = self.history.with_swaps(evidence.partner, day)
        _, still_swapped = self.history.partners(day)
        equipment = np.isin(roster["device"], self.context.ids[self.context.roles == FIXED])
        exempt = still_swapped | equipment | ~roster["present"]
        scores, first = judge(self.detectors, evidence, exempt)
        for detector, row in zip(self.detectors, scores, strict=True):
            detector.count_today(row)
        # Scores are counted while habits are being learned, so that thresholds are ready after it.
        quiet = changed | (evidence.settled & self.site.learning(day))
        due = np.flatnonzero((first != NONE) & (evidence.node >= 0) & ~roster["alerted"] & ~quiet)
        roster["alerted"][due] = True
        return [
            self._about_device(evidence, self.detectors[first[n]], n, scores[first[n], n])
            for n in due.tolist()
        ]

    def close_day(self, day: ScoredDay) -> None:
        for detector in self.detectors:
            detector.learn(self.history, day)
        self.history = self.history.close_day(day, self.site.whole(day, day.end))
        self.site.close_day()

    def _evidence(self, day: ScoredDay) -> Evidence:
        context, history, nodes = self.context, self.history, np.flatnonzero(self.counted)
        node = np.full(len(history.roster), -1)
        node[history.rows_of(context.ids[nodes])] = nodes
        progress = self.site.progress(day, context.window.end)
        thresholds = {each.declared.name: each.threshold() for each in self.detectors}
        features, labels = context.gathered, context.labels
        return Evidence(history, day, progress, thresholds, self.settings, features, node, labels)

    def _about_device(
        self, evidence: Evidence, detector: WindowDetector, device: int, score: float
    ) -> Alert:
        reason, places, peer = detector.explain(evidence, device)
        declared, subject, ts = detector.declared, evidence.label(device), self.ts
        score = float(score / evidence.thresholds[declared.name])
        severity = declared.severity if score >= _OVERWHELMING else INFO
        reason = f"{subject} {reason}."
        return Alert(ts, declared.kind, subject, severity, reason, DEVICE, ts, peer, places, score)


ANALYSIS = Analysis("alerts", forgetting(analyse), gather)
