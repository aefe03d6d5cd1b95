"""Alerts about events that never reach the journal, and that no detector can therefore miss.

They go by the wall clock, since event time stands still while nothing arrives.
"""

import logging
import time
from collections import Counter

from mobstream.alerts.alert import CRITICAL, FEED_UNHEARD, SESSION_LOST, SITE, WARNING, Alert
from mobstream.closing.conditions import Conditions
from mobstream.intake.channels import NATIVE, Channel, configured_channels
from mobstream.intake.listeners.mqtt import MqttListener
from mobstream.journal import FOR_EVER, now_ms
from mobstream.service.site import Site
from mobstream.vitals import span

log = logging.getLogger(__name__)

_UNHEARD_AFTER = 10
"""In multiples of `http.stuck_after`: five minutes, as for a feed that falls silent."""
_SESSION_HOLDS_S = 10
"""How long a new session must last to end the alert. Its start is delivered meanwhile."""
_EVENTS_BEFORE = "events of {} before it was listened for"


class GapAlerts:
    """Raises and ends `session_lost` and `feed_unheard`. The site's files must be open."""

    def __init__(self, site: Site, mqtt: MqttListener | None) -> None:
        self._site, self._mqtt = site, mqtt
        self._started = self._subscribed_at = time.monotonic()
        channels = configured_channels(site.settings)
        self._advice = {c.name: advice for c in channels if (advice := _advice(c))}
        # A site with other feeds need not use its own topic.
        if mqtt and not self._advice:
            self._advice[NATIVE] = _about_topics((f"mobstream/{site.name}/in/#",))
        self._on_topics = {c.name for c in channels if c.topics} | ({NATIVE} if mqtt else set())
        events, self._before = self._events(), dict[str, int]()
        for feed in self._advice:
            # A backfill does not show that the feed's way in works.
            if (before := site.progress.counter(name := _EVENTS_BEFORE.format(feed))) is None:
                site.progress.set_counter(name, before := events[feed])
            self._before[feed] = before

    def session_lost(self, cause: str) -> None:
        """Store the alert. `cause` completes "the broker ..."."""
        self._subscribed_at = time.monotonic()
        if not any(alert.kind == SESSION_LOST for alert in self._open()):
            reason = f"the broker {cause}, so events that were sent meanwhile may be missing"
            self._store([Alert(now_ms(), SESSION_LOST, "broker", CRITICAL, reason, SITE)])

    def review(self) -> None:
        """Raise what has become true, and end what no longer is. Call it each second."""
        lasting, now, events = self._open(), time.monotonic(), self._events()
        if self._mqtt and not self._mqtt.subscribed.is_set():
            self._subscribed_at = now
        unheard = {feed for feed, before in self._before.items() if events[feed] == before}
        changes = [
            alert._replace(end=max(now_ms(), alert.ts + 1))
            for alert in lasting
            if (alert.kind == FEED_UNHEARD and alert.subject not in unheard)
            or (alert.kind == SESSION_LOST and now - self._subscribed_at > _SESSION_HOLDS_S)
        ]
        patience_s = _UNHEARD_AFTER * self._site.settings.stuck_after_ms / 1000
        for feed in sorted(unheard - {a.subject for a in lasting if a.kind == FEED_UNHEARD}):
            since = self._subscribed_at if feed in self._on_topics else self._started
            if now - since > patience_s:
                reason = (
                    f"the feed {feed} has given no event in the {span(patience_s)} since the"
                    f" service began to listen for it; check {self._advice[feed]}"
                )
                changes.append(Alert(now_ms(), FEED_UNHEARD, feed, WARNING, reason, SITE))
        if changes:
            self._store(changes)

    def _open(self) -> list[Alert]:
        found = self._site.progress.alerts.open()
        return [alert for alert, _ in found if alert.kind in (SESSION_LOST, FEED_UNHEARD)]

    def _events(self) -> Counter[str]:
        events = Counter[str]()
        for heard in self._site.journal.feeds():
            events[heard.feed] += heard.events
        return events

    def _store(self, alerts: list[Alert]) -> None:
        outlets = Conditions.at(self._site.journal, FOR_EVER, ("settings",)).outlets
        self._site.progress.alerts.add(alerts, outlets)
        for alert in alerts:
            if alert.end is None:
                log.warning("%s", alert.reason)


def _advice(channel: Channel) -> str:
    """What to check if the feed is never heard. Empty if it has no way in."""
    ways = {
        _about_topics(channel.topics): channel.topics,
        "that its files exist and can be read": channel.follow,
        "that its syslog reaches this host": channel.syslog,
        "its webhook's address and secret": channel.secret,
        "what writes to standard input": channel.stdin,
    }
    return ", and ".join(advice for advice, used in ways.items() if used)


def _about_topics(topics: tuple[str, ...]) -> str:
    return f"that it is published on {', '.join(topics)} and that the broker's ACL allows that"
