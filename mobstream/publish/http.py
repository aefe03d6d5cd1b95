"""The loop that empties an outlet's queue of alerts, and two outlets: a webhook, Alertmanager."""

import json
import threading
import time
import urllib.request
from abc import ABC, abstractmethod
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPException
from urllib.error import HTTPError

from mobstream.alerts.store import AlertStore, StoredAlert
from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.files import read_secret
from mobstream.journal.config import WEBHOOK
from mobstream.model.alert import SITE
from mobstream.processes import Supervisor
from mobstream.publish import MAX_RETRY_S, Refusals
from mobstream.results.archive import Archive
from mobstream.settings.declarations import Settings

_TIMEOUT_S = 10  # For an answer to one request. Set by hand.
_REFRESH_S = 60
"""Alertmanager forgets an alert that is not repeated, and all of them when it restarts."""
UNAVAILABLE = (*range(300, 400), 401, 404, 405, 407, 408, 429, 502, 503, 504)
"""Statuses that any alert would get. Another, even 403 or 500, may be due to the alert."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn the POST into a GET, and take the token elsewhere."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class Unavailable(OSError):
    """An outlet takes no alert at all. The message gives the cause, and no secret."""


class AlertSender(ABC):
    """An alert stays queued until the outlet has taken it. A refused one holds up no other."""

    takes_batches = False

    def __init__(
        self, outlet: str, url: str, data: DataDir, settings: Settings, supervisor: Supervisor
    ) -> None:
        self.name, self._data, self._settings, self._supervisor = outlet, data, settings, supervisor
        self._finishing, self._refused, self._refusal = False, Refusals[str](), ""
        self.wake = threading.Event()
        self.trouble: str | None = None
        """Why alerts are not getting through, if they are not."""
        self._prepare(url)

    @abstractmethod
    def _prepare(self, url: str) -> None:
        """Raises `UserError` for settings that cannot work."""

    @abstractmethod
    def _post(self, batch: list[StoredAlert]) -> bool:
        """False if this one request is refused. Raises `OSError` if any would be."""

    def finish(self) -> None:
        """Everything is stored. One more try is made, and the rest waits for the next start."""
        self._finishing = True
        self.wake.set()

    def run(self) -> None:
        failures, retry_at = 0, 0.0
        with closing(Archive(self._data, self._supervisor.wait_for_disk)) as archive:
            while not self._supervisor.aborted:
                self.wake.clear()
                last_round = self._finishing
                if last_round or time.monotonic() >= retry_at:
                    failures = 0 if self._deliver(archive) else failures + 1
                    retry_at = time.monotonic() + min(2 ** min(failures, 9) / 2 - 0.5, MAX_RETRY_S)
                if last_round:
                    return
                self.wake.wait(1)

    def _deliver(self, archive: Archive) -> bool:
        """False if the outlet is unavailable."""
        try:
            self._round(archive)
        except (OSError, HTTPException) as error:
            # The address may hold a secret, so the message gives only the cause.
            kind = type(getattr(error, "reason", error)).__name__
            cause = error if isinstance(error, Unavailable) else kind
            self.trouble = f"cannot reach delivery.{self.name} ({cause}); alerts wait"
            self._supervisor.warn(self.trouble)
            return False
        stalled = self._refused and archive.of(AlertStore).stalled(self.name)
        self.trouble = self._refusal if stalled else None
        return True

    def _round(self, archive: Archive) -> None:
        alerts = archive.of(AlertStore)
        while not self._supervisor.aborted and (queued := alerts.unsent(self.name, self._refused)):
            self._send(alerts, queued)
        for alert_id in self._refused.due():
            self._send(alerts, alerts.queued(self.name, alert_id))

    def _allowed(self, stored: StoredAlert) -> bool:
        return self._settings.device_topics or stored.alert.about == SITE

    def _send(self, alerts: AlertStore, queued: list[StoredAlert]) -> None:
        """Each is marked as sent or set aside. A batch that is refused is tried in halves."""
        withheld = [stored.alert for stored in queued if not self._allowed(stored)]
        alerts.mark_sent(self.name, withheld, taken=False)
        if self._supervisor.aborted or not (batch := list(filter(self._allowed, queued))):
            return
        if (len(batch) == 1 or self.takes_batches) and self._post(batch):
            alerts.mark_sent(self.name, [stored.alert for stored in batch])
        elif len(batch) == 1:
            self._refused.add(batch[0].alert.id)
        else:
            self._send(alerts, batch[: len(batch) // 2])
            self._send(alerts, batch[len(batch) // 2 :])

    def _refuse(self, cause: str) -> bool:
        self._refusal = f"delivery.{self.name} refuses an alert ({cause})"
        self._supervisor.warn(self._refusal)
        return False


class HttpAlertSender(AlertSender):
    """A webhook or Alertmanager, which takes an alert by answering 2xx."""

    def _prepare(self, url: str) -> None:
        self.takes_batches, self._refresh_at = self.name != WEBHOOK, 0.0
        self._url = url if self.name == WEBHOOK else f"{url.rstrip('/')}/api/v2/alerts"
        self._headers = {"Content-Type": "application/json", "User-Agent": "mobstream"}
        if self._settings.delivery_token_file:
            token = read_secret(self._settings.delivery_token_file)
            if not (token and token.isascii() and token.isprintable()):
                raise UserError("delivery.token_file must hold one line, with the token")
            self._headers["Authorization"] = f"Bearer {token}"
        self._opener = urllib.request.build_opener(_NoRedirects)

    def _round(self, archive: Archive) -> None:
        alerts = archive.of(AlertStore)
        if self.name != WEBHOOK and time.monotonic() >= self._refresh_at:
            refused = set(self._refused)
            lasting = [s for s in alerts.open(as_told=True) if s.alert.id not in refused]
            self._repeat([stored for stored in lasting if self._allowed(stored)])
            self._refresh_at = time.monotonic() + _REFRESH_S
        super()._round(archive)

    def _repeat(self, batch: list[StoredAlert]) -> None:
        if batch and not self._post(batch) and len(batch) > 1:
            self._repeat(batch[: len(batch) // 2])
            self._repeat(batch[len(batch) // 2 :])

    def _post(self, batch: list[StoredAlert]) -> bool:
        if self.name == WEBHOOK:
            from mobstream.publish.outbox import Envelopes

            _, body = Envelopes(self._data.instance, self._settings).alert(*batch)
        else:
            body = json.dumps(list(map(self._posted, batch))).encode()
        try:
            request = urllib.request.Request(self._url, body, self._headers)
            self._opener.open(request, timeout=_TIMEOUT_S).close()
        except HTTPError as error:
            error.close()
            if error.code in UNAVAILABLE:
                raise Unavailable(f"HTTP {error.code}") from None
            return self._refuse(f"HTTP {error.code}")
        return True

    def _posted(self, stored: StoredAlert) -> dict[str, object]:
        """Alertmanager tells nobody of what is already over, so each alert lasts a while there."""
        alert = stored.alert
        lasts_s = 5 * _REFRESH_S if alert.end is None else 3600 if alert.end == alert.ts else 60
        if stored.silenced or stored.acknowledged:
            lasts_s = 0
        now = datetime.now(UTC)
        return {
            "labels": {
                "alertname": alert.kind,
                "service": "mobstream",
                "site": self._settings.site,
                "subject": alert.subject,
                "severity": alert.severity,
                "id": alert.id,
            },
            "annotations": {"summary": alert.reason},
            "startsAt": min(datetime.fromtimestamp(alert.ts / 1000, UTC), now).isoformat(),
            "endsAt": (now + timedelta(seconds=lasts_s)).isoformat(),
        }
