"""Delivering the outbox's alerts over HTTP: to a webhook, or to Alertmanager."""

import json
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

from mobstream.alerts.alert import SITE, Alert
from mobstream.config import Settings
from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.results.alerts import WEBHOOK, Stored
from mobstream.results.progress import Progress
from mobstream.service.control import Control

_TIMEOUT_S = 10
_MAX_RETRY_S = 30
_REFRESH_S = 60
"""Alertmanager forgets an alert that is not repeated, and all of them when it restarts."""
_BAD_MESSAGE = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, 422)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn the POST into a GET, and take the token elsewhere."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class Courier:
    """An alert stays queued until it is answered with 2xx."""

    def __init__(
        self, outlet: str, url: str, data: DataDir, settings: Settings, control: Control
    ) -> None:
        self._outlet, self._data, self._settings, self._control = outlet, data, settings, control
        self._url = url if outlet == WEBHOOK else f"{url.rstrip('/')}/api/v2/alerts"
        self._headers = {"Content-Type": "application/json", "User-Agent": "mobstream"}
        if settings.delivery_token_file:
            token = Path(settings.delivery_token_file).read_text("utf-8-sig").strip()
            if not (token and token.isascii() and token.isprintable()):
                raise UserError("delivery.token_file must hold one line, with the token")
            self._headers["Authorization"] = f"Bearer {token}"
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._finishing, self._refresh_at = False, 0.0
        self.wake = threading.Event()

    def finish(self) -> None:
        """Everything is stored. One more try is made, and the rest waits for the next start."""
        self._finishing = True
        self.wake.set()

    def run(self) -> None:
        failures, retry_at = 0, 0.0
        with closing(Progress(self._data.progress_file, self._control.wait_for_disk)) as progress:
            while not self._control.aborted:
                self.wake.clear()
                last_round = self._finishing
                if last_round or time.monotonic() >= retry_at:
                    failures = 0 if self._deliver(progress) else failures + 1
                    retry_at = time.monotonic() + min(2 ** min(failures, 9) / 2 - 0.5, _MAX_RETRY_S)
                if last_round:
                    return
                self.wake.wait(1)

    def _deliver(self, progress: Progress) -> bool:
        """Whether the queue is now empty."""
        alerts = progress.alerts
        try:
            if self._outlet != WEBHOOK and time.monotonic() >= self._refresh_at:
                for _ in self._send([stored for stored in alerts.open() if not stored.silenced]):
                    pass
                self._refresh_at = time.monotonic() + _REFRESH_S
            while (queued := alerts.unsent(self._outlet)) and not self._control.aborted:
                done = 0
                for sent in self._send(queued):
                    alerts.mark_sent(self._outlet, sent)
                    done += len(sent)
                if done < len(queued):
                    return False
        except (OSError, HTTPException) as error:
            # The address may hold a secret, so the message gives only the cause.
            cause = (
                f"HTTP {error.code}"
                if isinstance(error, HTTPError)
                else type(getattr(error, "reason", error)).__name__
            )
            self._control.say(f"cannot reach delivery.{self._outlet} ({cause}); alerts wait")
            return False
        return True

    def _send(self, alerts: list[Stored]) -> Iterator[list[Alert]]:
        """Yields those that are done with."""
        allowed = [s for s in alerts if self._settings.device_topics or s.alert.about == SITE]
        if len(allowed) < len(alerts):
            yield [alert for alert, _ in set(alerts) - set(allowed)]
        if self._outlet == WEBHOOK and allowed:
            from mobstream.results.envelopes import Envelopes

            envelopes = Envelopes(self._data.instance, self._settings)
            yield from ([s.alert] for s in allowed if self._post(envelopes.alert(s)[1]))
        elif allowed and self._post(json.dumps([self._posted(a) for a, _ in allowed]).encode()):
            yield [alert for alert, _ in allowed]

    def _post(self, body: bytes) -> bool:
        """False if this one message is refused, which must not hold up the others."""
        try:
            request = urllib.request.Request(self._url, body, self._headers)
            self._opener.open(request, timeout=_TIMEOUT_S).close()
        except HTTPError as error:
            if error.code not in _BAD_MESSAGE:
                raise
            self._control.say(f"delivery.{self._outlet} refuses an alert (HTTP {error.code})")
            return False
        return True

    def _posted(self, alert: Alert) -> dict[str, object]:
        """Alertmanager tells nobody of what is already over, so each alert lasts a while there."""
        lasts_s = 5 * _REFRESH_S if alert.end is None else 3600 if alert.end == alert.ts else 60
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
