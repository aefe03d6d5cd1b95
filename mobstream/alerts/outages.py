"""Alerts on silent APs and feeds: one for each cause, however many sources it has silenced."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mobstream.alerts.declarations import APS, FEEDS
from mobstream.alerts.inactivity import SOURCE, Limits, SourceMinutes, score_inactivity
from mobstream.alerts.thresholds import Threshold
from mobstream.kernels.id_table import IdTable
from mobstream.model.alert import CRITICAL, SITE, Alert
from mobstream.model.events import DAY_MS, MINUTE_MS, Array
from mobstream.model.units import duration_text

# Set by hand; benchmarks/live_alerts.py measures the result.
_TOGETHER_MS = 15 * MINUTE_MS  # Sources that fall silent this close in time may share a cause.
_GIVEN_UP_MS = 7 * DAY_MS  # A source that is silent this long is taken as removed.
_NAMES_LISTED = 5


class EventSource(NamedTuple):
    """An AP or a feed, with the `places` by which its alerts can be silenced."""

    name: str
    group: str | None
    """An AP's building; or the feed, of which each kind of event is a source."""
    places: tuple[str, ...] = ()


class Cause(NamedTuple):
    """An open alert on silent sources, of which the first was last heard at `since`."""

    alert: Alert
    since: int
    group: str | None
    leaders: list[int]
    """The ids of the sources that raised it. It ends when half of them have been heard again."""


class Outages:
    """Raises and ends the alerts on silence, for the APs or, with `feeds`, for the feeds."""

    def __init__(
        self, sources: Array, past: Array | None, causes: dict[int, Cause], *, feeds: bool
    ) -> None:
        self.sources, self.causes, self._feeds = sources, causes, feeds
        self._declared = FEEDS if feeds else APS
        self.threshold = Threshold(self._declared, past)
        self.described: Sequence[EventSource] = ()
        self.site, self.min_count = "", 1

    def reindex(self, ids: Array, described: Sequence[EventSource]) -> None:
        """Follow these sources in this order, keeping what is known of each by its id."""
        self.sources, self.described = IdTable(self.sources).take(ids), described

    def alerts(self, minutes: SourceMinutes, limits: Limits, usual: Array) -> Iterator[Alert]:
        """`usual` is for the sentence: an AP's devices, or a feed's longest gap in minutes."""
        row, threshold = 0, self.threshold.value
        while row < len(minutes.heard):
            row = score_inactivity(self.sources, minutes, limits, threshold, row)
            ts = minutes.first + (row - 1) * MINUTE_MS
            yield from self._ended(ts)
            scores = self.sources["score"]
            for index in np.flatnonzero(scores >= threshold)[
                np.argsort(-scores[scores >= threshold])
            ]:
                if not (self.sources["cause"][index] or self._joins_a_cause(index)):
                    yield self._raised(index, ts, usual)

    def end_day(self) -> None:
        self.threshold.learn(self.sources["highest"], int((self.sources["born"] > 0).sum()))
        self.sources["highest"] = 0

    def _ended(self, ts: int) -> Iterator[Alert]:
        sources = self.sources
        for number, cause in list(self.causes.items()):
            sources["cause"][(sources["cause"] == number) & (sources["heard"] == ts)] = 0
            members = sources["cause"] == number
            silent = np.isin(sources["id"][members], cause.leaders).sum()
            if given_up := ts >= cause.since + _GIVEN_UP_MS:
                sources["born"][members] = 0  # Taken as removed, until it is heard again.
            if given_up or 2 * silent <= len(cause.leaders):
                # Those that stay silent are judged afresh, and their clients are stale.
                stale = ("clients", "before", "quiet", "overdue", "unheard", "vanished", "score")
                for name in ("cause", *stale):
                    sources[name][members] = 0
                yield self.causes.pop(number).alert._replace(end=ts)

    def _joins_a_cause(self, index: int) -> bool:
        source, group = self.sources[index], self.described[index].group
        for number, cause in self.causes.items():
            after_ms = source["heard"] - cause.since
            widespread = self._feeds or (cause.alert.kind == "outage" and cause.group is None)
            # With no inventory, only the moment tells that two APs have gone together.
            related = group == cause.group and (group is not None or -after_ms <= _TOGETHER_MS)
            if after_ms <= _TOGETHER_MS and (related or widespread):
                source["cause"] = number
                return True
        return False

    def _raised(self, index: int, ts: int, usual: Array) -> Alert:
        sources, (name, group, places) = self.sources, self.described[index]
        since = int(sources["heard"][index])
        alike = (sources["score"] >= 0.3) & (abs(sources["heard"] - since) <= _TOGETHER_MS / 3)
        alike &= sources["cause"] == 0
        members = [index, *(n for n in np.flatnonzero(alike).tolist() if n != index)]
        if len(members) < 3 and not self._feeds:
            members = [n for n in members if self.described[n].group == group]
        if len({self.described[n].group for n in members}) > 1:
            group = None
        silent = duration_text((ts - since) / 1000)
        if self._feeds:
            kind, subject = FEEDS.kind, self.described[index].group or name
            known = bool(usual[index] <= 30)
            reason = f"Nothing has come from {self._listed(members)} for {silent}." + (
                f" At this hour its longest gap is usually {usual[index]:.0f} min." * known
            )
        else:
            kind, subject, which = APS.kind, name, f"{name} has"
            if len(members) > 1:
                kind, subject = "outage", group or self.site
                which = f"{len(members)} APs ({self._listed(members)}) have"
            before = sources["before"][members]
            reason = (
                f"{which} reported nothing for {silent}, with {self._count(before)} devices when"
                " last heard. The usual load at this hour is"
                f" {self._count(usual[members])}."
            )
        # A silence of one AP must not cover the outage of many.
        places = tuple(p for p in places if all(p in self.described[n].places for n in members))
        severity = CRITICAL if kind == "outage" else self._declared.severity
        alert = Alert(ts, kind, subject, severity, reason, SITE, places=places)
        sources["cause"][members] = number = max(self.causes, default=0) + 1
        self.causes[number] = Cause(alert, since, group, sources["id"][members].tolist())
        return alert

    def _listed(self, members: list[int]) -> str:
        names = sorted(self.described[n].name for n in members)
        more = len(names) - _NAMES_LISTED
        return ", ".join(names[:_NAMES_LISTED]) + f" and {more} more" * (more > 0)

    def _count(self, devices: Array) -> str:
        """The sum for some APs, less the small counts, which it would give away."""
        if np.isnan(devices).any():
            return "not yet known"
        if (large := devices >= self.min_count).all() or self.min_count == 1:
            return f"{devices.sum():,.0f}"
        if large.any():
            return f"at least {devices[large].sum():,.0f}"
        return f"fewer than {self.min_count * len(devices):,}"


def no_sources() -> Array:
    """An empty array of `SOURCE` rows, for a site with no stored state."""
    return np.empty(0, SOURCE)
