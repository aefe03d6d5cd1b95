"""What every detector gives."""

import json
from hashlib import blake2b
from typing import NamedTuple

INFO, WARNING, CRITICAL = SEVERITIES = ("info", "warning", "critical")
SITE, DEVICE = "site", "device"
NETWORK_CHANGE = "network_change"
OUTAGES = ("feed_silent", "outage")
"""The kinds that explain a change in the whole network, which then gets no alert of its own."""
SESSION_LOST, FEED_UNHEARD = "session_lost", "feed_unheard"
WATCHED = "watched"
OTHER_KINDS = ("outage", NETWORK_CHANGE, "broker_drops", SESSION_LOST, FEED_UNHEARD, WATCHED)
"""The kinds that are no detector's own: they sum up many findings, or concern the service or a
watch."""


class Alert(NamedTuple):
    """Something unusual about a `subject`, such as an AP or a device. Times are epoch ms."""

    ts: int
    kind: str
    subject: str
    severity: str
    reason: str
    """A sentence, with the evidence in numbers."""
    about: str
    """`SITE` or `DEVICE`: who may see it."""
    end: int | None = None
    """None while a condition lasts. An alert about a single moment ends at `ts`."""
    peer: str | None = None
    """The one other device that `reason` may name."""
    places: tuple[str, ...] = ()
    """The APs, floors and buildings concerned, by which it can be silenced."""
    score: float = 1.0
    """The evidence, as a multiple of the least that raises an alert of its kind."""
    revision: int = 0
    """One more each time that a detector opens it again, or finds it worse."""

    @property
    def id(self) -> str:
        """The same whenever the alert is found again, and when it ends."""
        digest = blake2b(
            json.dumps([self.ts, self.subject, self.places[:2]]).encode(), digest_size=8
        ).hexdigest()
        return f"{self.kind}-{digest}"


def strongest_first(alert: Alert) -> tuple[int, float, int]:
    """A key for sorting: by severity, then by score, and then the newest."""
    return -SEVERITIES.index(alert.severity), -alert.score, -alert.ts
