"""The `alerts` of a window.

The unit of judgement is the local day. A shorter window adds to the day so far, which is judged
again, and a device gets at most one alert a day. The day is learned once it is over.
"""

from datetime import datetime

import numpy as np

from mobstream.alerts.declarations import WINDOW_DETECTORS
from mobstream.alerts.detectors import NONE, WindowDetector, judge
from mobstream.alerts.evidence import Evidence
from mobstream.alerts.features import DailyFeatures, ScoredDay, daily_features
from mobstream.alerts.history import DeviceHistory
from mobstream.alerts.site import SiteDay, measures
from mobstream.alerts.store import found_table
from mobstream.analysis import Analysis, AnalysisResult, WindowContext, WindowInputs
from mobstream.contacts.roles import PASSER_BY
from mobstream.model.alert import DEVICE, INFO, NETWORK_CHANGE, SITE, Alert
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS, SECOND_MS, Array
from mobstream.model.state import State, nested, part_of
from mobstream.strangers import forgetting

_WIDESPREAD = 1 / 3  # Set by hand.
"""When more than this share of devices would get an alert, the site gets one instead."""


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
    alerts = run.alerts(day) if run.site.whole(day, context.window.end) else []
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

    def alerts(self, day: ScoredDay) -> list[Alert]:
        evidence, roster, min_count = (
            self._evidence(day),
            self.history.roster,
            self.settings.min_count,
        )
        scores, first = judge(self.detectors, evidence)
        fired, clauses = first != NONE, []
        if evidence.progress == 1 and (
            change := self.site.change(self._noon(day), measures(self.history), min_count)
        ):
            clauses.append(change)
        judged = np.count_nonzero(~np.isnan(scores).all(axis=0))
        if fired.sum() >= max(_WIDESPREAD * judged, min_count, 3):
            clauses.append(f"{fired.sum() / judged:.0%} of known devices broke with their habits")
            scores[:], due = np.nan, np.empty(0, int)
        else:
            fired &= evidence.node >= 0
            due = np.flatnonzero(fired & ~roster["alerted"])
        for detector, row in zip(self.detectors, scores, strict=True):
            detector.count_today(row)
        alerts = [self._about_device(evidence, self.detectors[first[n]], n) for n in due.tolist()]
        roster["alerted"] |= fired
        self._record_swaps(evidence, due, first[due])
        if (news := self._about_site(evidence, clauses)) and not self.site.reported:
            self.site.reported = True
            if not self.site.changed_days:
                alerts.append(news)
        return alerts

    def close_day(self, day: ScoredDay) -> None:
        covered_h, whole = self.site.covered_h(day), self.site.whole(day, day.end)
        self.site.learn(day, self._noon(day), measures(self.history))
        for detector in self.detectors:
            detector.learn(self.history, day)
        self.history = self.history.close_day(day, covered_h, whole)

    def _evidence(self, day: ScoredDay) -> Evidence:
        context, nodes = self.context, np.flatnonzero(self.counted)
        node = np.full(len(self.history.roster), -1)
        node[self.history.rows_of(context.ids[nodes])] = nodes
        progress = self.site.progress(day, context.window.end)
        thresholds = {each.declared.name: each.threshold() for each in self.detectors}
        features, labels = context.gathered, context.labels
        return Evidence(
            self.history, day, progress, thresholds, self.settings, features, node, labels
        )

    def _record_swaps(self, evidence: Evidence, devices: Array, first: Array) -> None:
        names = np.array([detector.declared.name for detector in self.detectors])[first]
        partner = np.full(len(devices), NONE)
        for name, swaps in evidence.pair_swaps().items():
            partner = np.where(names == name, swaps.partner[devices], partner)
        if (paired := partner != NONE).any():
            self.history = self.history.with_swaps(devices[paired], partner[paired], evidence.day)

    def _about_device(self, evidence: Evidence, detector: WindowDetector, device: int) -> Alert:
        reason, places, peer, severity = detector.explain(evidence, device)
        kind, severity = detector.declared.kind, severity or detector.declared.severity
        subject, ts = evidence.label(device), self.ts
        return Alert(ts, kind, subject, severity, f"{subject} {reason}.", DEVICE, ts, peer, places)

    def _about_site(self, evidence: Evidence, clauses: list[str]) -> Alert | None:
        """With the largest crowd at a new place. None if there is nothing to tell."""
        places: tuple[str, ...] = ()
        crowd = evidence.crowd & ~evidence.displaced
        crowd &= evidence.new_place_score > evidence.thresholds["new_place"]
        keys, sizes = np.unique(evidence.novelty.place[crowd], return_counts=True)
        if sizes.max(initial=0) >= self.settings.min_count:
            name, places = evidence.place(int(keys[sizes.argmax()]))
            clauses = [*clauses, f"{sizes.max():,} devices spent hours at {name}, new to them all"]
        if not clauses:
            return None
        like = "period" if evidence.day.days > 1 else self._noon(evidence.day).strftime("%A")
        reason = f"The site's {like} was unlike its usual ones: {'; '.join(clauses)}."
        site, ts = self.settings.site, self.ts
        return Alert(ts, NETWORK_CHANGE, site, INFO, reason, SITE, ts, None, places)

    def _noon(self, day: ScoredDay) -> datetime:
        """A change of the clocks never moves it."""
        return Calendar(self.settings.zone, DAY_MS).local(day.start).replace(hour=12)


ANALYSIS = Analysis("alerts", forgetting(analyse), gather)
