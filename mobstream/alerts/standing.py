"""Conditions that come and go, kept as one alert each.

A condition's alert ends when it calms. If it comes back within a week it is chronic: the same alert
is opened again, and then stands until a whole week has been calm.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from mobstream.model.alert import SEVERITIES, Alert
from mobstream.model.events import DAY_MS

CHRONIC_MS = 8 * DAY_MS  # Set by hand, so that a weekly class is one alert.


@dataclass
class StandingAlerts:
    """By a key of the detector's own: the latest alert, and since when it has been calm."""

    alerts: dict[str, tuple[Alert, int | None]] = field(default_factory=dict)

    def hold(self, key: str, found: Alert, chronic: bool = True) -> Iterator[Alert]:
        """The condition holds, as `found` describes it. Gives the alert if that has changed."""
        before, calm_since = self.alerts.get(key, (None, None))
        if before and chronic and found.ts <= (calm_since or found.ts) + CHRONIC_MS:
            worse = SEVERITIES.index(found.severity) > SEVERITIES.index(before.severity)
            again = found._replace(ts=before.ts, severity=(found if worse else before).severity)
            found = again._replace(revision=before.revision + 1) if worse or before.end else before
        elif before and before.end is None:
            yield before._replace(end=calm_since or found.ts)
        self.alerts[key] = (found, None)
        if found is not before:
            yield found

    def calm(self, key: str, ts: int) -> Iterator[Alert]:
        """The condition has stopped. Gives the alert if it ends."""
        if key in self.alerts and self.alerts[key][1] is None:
            alert = self.alerts[key][0]
            self.alerts[key] = (alert if alert.revision else alert._replace(end=ts), ts)
            if not alert.revision:
                yield self.alerts[key][0]

    def keep(self, keys: set[str], ts: int) -> None:
        """The conditions of other keys can no longer be followed, and are calm from `ts`."""
        for key, (alert, calm_since) in self.alerts.items():
            if key not in keys and calm_since is None:
                self.alerts[key] = (alert, ts - CHRONIC_MS)

    def ended(self, now: int) -> Iterator[Alert]:
        """Forget what has been calm for long enough, and give the alerts that end with that."""
        for key, (alert, calm_since) in list(self.alerts.items()):
            if calm_since is not None and now > calm_since + CHRONIC_MS:
                del self.alerts[key]
                if alert.end is None:
                    yield alert._replace(end=calm_since + CHRONIC_MS)

    def open(self) -> list[Alert]:
        return [alert for alert, _ in self.alerts.values() if alert.end is None]
