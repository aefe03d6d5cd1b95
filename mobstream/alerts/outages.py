"""Alerts on silent APs and feeds: one for each cause, however many sources it has silenced."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import numpy as np

from mobstream.alerts import inactivity
from mobstream.alerts.inactivity import AP_SILENCE, ApMinutes, FeedSilence
from mobstream.kernels.id_table import IdTable
from mobstream.model.alert import CRITICAL, SITE, WARNING, Alert
from mobstream.model.events import MINUTE_MS, Array
from mobstream.model.inventory import AccessPoint
from mobstream.model.units import duration_text
from mobstream.occupancy.places import place_path

# Set by hand; benchmarks/live_alerts.py measures the result.
_TOGETHER_MS = 15 * MINUTE_MS  # APs that fall silent this close in time may share a cause.
_ABRUPT_MIN = 60  # A feed that is found sooner than this has stopped, and not failed to wake.
_NAMES_LISTED = 5


class Cause(NamedTuple):
    """An open alert on silent APs, of which the first was last heard at `since`."""

    alert: Alert
    since: int
    group: str | None
    """Their building."""
    leaders: list[int]
    """The ids of those that raised it. It ends when half of them serve clients again."""


@dataclass
class SilentAps:
    """Raises and ends the alerts on APs. A dead one's alert stays open for as long as it is."""

    silences: Array = field(default_factory=lambda: np.empty(0, AP_SILENCE))
    pace: Array = field(default_factory=lambda: np.zeros(2))
    causes: dict[int, Cause] = field(default_factory=dict)
    limits: Array = field(default_factory=lambda: np.full(2, np.inf))

    def follow(self, ids: Array, aps: Sequence[AccessPoint], site: str, min_count: int) -> None:
        """Take these APs in this order, keeping what is known of each by its id."""
        self.silences = IdTable(self.silences).take(ids)
        self._aps, self._site, self._min_count = aps, site, min_count

    def alerts(self, minutes: ApMinutes) -> Iterator[Alert]:
        row, silences = 0, self.silences
        while row < len(minutes.heard):
            row = inactivity.score_aps(silences, minutes, self.limits, self.pace, row)
            ts = minutes.first + (row - 1) * MINUTE_MS
            silences["cause"][minutes.serving[row - 1] > 0] = 0
            for number, cause in list(self.causes.items()):
                members = silences["cause"] == number
                if 2 * np.isin(silences["id"][members], cause.leaders).sum() <= len(cause.leaders):
                    # Those that stay silent are judged afresh, and their clients are stale.
                    for name in ("cause", "clients", "unheard", "missed", "score"):
                        silences[name][members] = 0
                    yield self.causes.pop(number).alert._replace(end=ts)
            due = np.flatnonzero(silences["score"] >= 1)
            for index in due[np.argsort(-silences["score"][due], kind="stable")].tolist():
                if not (silences["cause"][index] or self._joins_a_cause(index)):
                    yield self._raised(index, ts)

    def end_hour(self, age_ms: int) -> None:
        self.limits = inactivity.limits(self.silences, age_ms)

    def resolve_all(self) -> list[Alert]:
        """The open alerts, which nothing will follow any longer."""
        causes, self.causes, self.silences["cause"] = self.causes, {}, 0
        return [cause.alert for cause in causes.values()]

    def _joins_a_cause(self, index: int) -> bool:
        silence, building = self.silences[index], self._aps[index].building
        for number, cause in self.causes.items():
            after_ms = silence["heard"] - cause.since
            # An AP that was idle when its building went dark was last heard earlier.
            inside = cause.alert.kind == "outage" and cause.group in (building, None)
            together = building == cause.group and -after_ms <= _TOGETHER_MS
            if after_ms <= _TOGETHER_MS and (inside or (together and silence["unheard"])):
                silence["cause"] = number
                return True
        return False

    def _raised(self, index: int, ts: int) -> Alert:
        silences, ap = self.silences, self._aps[index]
        since, members = int(silences["heard"][index]), [index]
        if silences["unheard"][index]:
            alike = (silences["unheard"] > 0) & (abs(silences["heard"] - since) <= _TOGETHER_MS / 3)
            alike &= (silences["cause"] == 0) & (silences["score"] >= 0.5)
            members += [n for n in np.flatnonzero(alike).tolist() if n != index]
        if len(members) < 3:
            members = [n for n in members if self._aps[n].building == ap.building]
        aps = [self._aps[n] for n in members]
        group = ap.building if all(each.building == ap.building for each in aps) else None
        silent = f"reported nothing for {duration_text((ts - since) / 1000)}"
        clients = self._count(silences["clients"][members])
        kind, subject, severity = "ap_silent", ap.name, WARNING
        reason = f"{ap.name} has {silent}, with {clients} devices when last heard."
        if len(aps) > 1:
            kind, subject = "outage", group or self._site
            severity = CRITICAL if len(aps) > 2 else WARNING  # Two may be a coincidence.
            names = _listed([each.name for each in aps])
            reason = (
                f"{len(aps)} APs ({names}) have {silent}, with {clients} devices when last heard."
            )
        elif not silences["unheard"][index]:
            # The time of its last event would be that of one person's going.
            reason = (
                f"{ap.name} has had no device while it is usually busy, and others near it have."
            )
        # A silence of one AP must not cover the outage of many.
        places = tuple(p for p in place_path(ap) if all(p in place_path(each) for each in aps))
        score = round(float(silences["score"][index]), 2)
        alert = Alert(ts, kind, subject, severity, reason, SITE, places=places, score=score)
        silences["cause"][members] = number = max(self.causes, default=0) + 1
        self.causes[number] = Cause(alert, since, group, silences["id"][members].tolist())
        return alert

    def _count(self, devices: Array) -> str:
        """The sum for some APs, less the small counts, which it would give away."""
        if (large := devices >= self._min_count).all() or self._min_count == 1:
            return f"{devices.sum():,.0f}"
        if large.any():
            return f"at least {devices[large].sum():,.0f}"
        return f"fewer than {self._min_count * len(devices):,}"


@dataclass
class SilentFeeds:
    """Each kind of event from each feed is a source. Those that stop together give one alert."""

    sources: list[FeedSilence] = field(default_factory=list)
    open: list[tuple[Alert, list[int]]] = field(default_factory=list)
    """Each alert, with the numbers of its sources. It ends when the first of them is heard."""

    def alerts(
        self, first: int, hour: datetime, events: Array, names: list[tuple[str, str]], down: Array
    ) -> Iterator[Alert]:
        """`events` and `down`, which is filled in, have a row a minute and a column a source."""
        self.sources += [FeedSilence() for _ in names[len(self.sources) :]]
        for row, counts in enumerate(events.tolist()):
            ts = first + row * MINUTE_MS
            minute = (ts - int(hour.timestamp()) * 1000) // MINUTE_MS
            for source, count in zip(self.sources, counts, strict=True):
                source.add(count, hour.hour * 60 + minute)
            for alert, members in [each for each in self.open if counts[each[1][0]]]:
                self.open.remove((alert, members))
                for number in members:  # The others get as long again to come back.
                    self.sources[number].quiet_min, self.sources[number].alerted = 0, True
                yield alert._replace(end=ts)
            for number, source in enumerate(self.sources):
                down[row, number] = source.paused
                if source.quiet_min and (score := source.score(hour, minute)) >= 1:
                    yield from self._raised(number, ts, score, source.usual_min(hour), names)

    def end_hour(self, hour: datetime) -> None:
        alerted = {number for _, members in self.open for number in members}
        for number, source in enumerate(self.sources):
            source.alerted |= number in alerted
            source.end_hour(hour)

    def _raised(
        self, number: int, ts: int, score: float, usual_min: float, names: list[tuple[str, str]]
    ) -> Iterator[Alert]:
        quiet_min, (feed, kind) = self.sources[number].quiet_min, names[number]
        for _, members in self.open:
            if (self.sources[members[0]].quiet_min - quiet_min) * MINUTE_MS <= _TOGETHER_MS:
                members += [number] * (number not in members)
                return
        reason = f"Nothing has come from {feed} ({kind}) for {duration_text(quiet_min * 60)}."
        reason += f" At this hour its longest gap is usually {usual_min + 1:.0f} min." * (
            usual_min < 30
        )
        severity = CRITICAL if quiet_min < _ABRUPT_MIN else WARNING
        alert = Alert(
            ts, "feed_silent", feed, severity, reason, SITE, None, None, (feed,), round(score, 2)
        )
        self.open.append((alert, [number]))
        yield alert


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMES_LISTED
    return ", ".join(sorted(names)[:_NAMES_LISTED]) + f" and {more} more" * (more > 0)
