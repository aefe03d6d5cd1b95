"""Alerts for people to read, through Apprise: the severe ones at once, and a digest of the rest."""

import re
from collections import Counter
from datetime import time, timedelta
from urllib.parse import unquote

from mobstream.alerts.store import AlertStore, StoredAlert
from mobstream.errors import UserError
from mobstream.journal.config import notify_outlet
from mobstream.journal.records import now_ms
from mobstream.model.alert import CRITICAL, INFO, SEVERITIES, Alert, strongest_first
from mobstream.model.calendar import Calendar
from mobstream.model.events import DAY_MS
from mobstream.publish.http import UNAVAILABLE, AlertSender, Unavailable
from mobstream.results.archive import Archive

_DIGEST_LINES = 10  # Set by hand, so that most digests fit a chat message.
_MARKUP = re.compile(r"[<>@\[\]*`~|]|(?<![^\W_])_|:(?=//)")


def plain(text: str) -> str:
    """With what could start markup, a link or a mention in its full-width form.

    Apprise hands text to Slack as it is, and makes mentions of Teams' `<at>`.

    >>> plain("<!channel> @all _lab_2")
    '＜!channel＞ ＠all ＿lab_2'
    """
    return _MARKUP.sub(lambda found: chr(ord(found[0]) + 0xFEE0), text)


class Address:
    """One of `delivery.notify`. Raises `UserError` if Apprise cannot read it."""

    def __init__(self, url: str) -> None:
        from apprise import Apprise

        # Given as text, `add` would cut an address at its commas.
        if not (service := Apprise.instantiate(url)):
            raise UserError(f"Apprise cannot read the address of delivery.{notify_outlet(url)}")
        self._apprise = Apprise(service)
        words = set(re.findall(r"\w{4,}", f"{url} {unquote(url)}")) - {url.partition(":")[0]}
        self._secrets = sorted(words, key=len, reverse=True)

    def send(self, title: str, body: str, tone: str = INFO) -> str | None:
        """Why this message was refused, if it was. Raises `Unavailable` if any would be."""
        with self._apprise.notify(plain(body), plain(title), tone, body_format="text") as result:
            if result:
                return None
            said = [entry.message for entry in result.logs() if entry.level in ("WARNING", "ERROR")]
        cause = " ".join(" ".join(said[:1]).split()).rstrip(".") or "Apprise gives no cause"
        if status := re.search(r"error=(\d{3})\b", cause):
            if int(status[1]) not in UNAVAILABLE:
                return f"HTTP {status[1]}"
            raise Unavailable(f"HTTP {status[1]}")
        for secret in self._secrets:
            cause = cause.replace(secret, "...")
        raise Unavailable(cause)


class NotifySender(AlertSender):
    """What is not severe enough moves to a second queue, which the digest empties."""

    def _prepare(self, url: str) -> None:
        self._address, self._digest = Address(url), f"digest of {self.name}"
        self._days = Calendar(self._settings.zone, DAY_MS)

    def _send(self, alerts: AlertStore, queued: list[StoredAlert]) -> None:
        urgent = SEVERITIES[SEVERITIES.index(self._settings.min_severity) :]
        rest = [s.alert for s in queued if s.silenced or s.alert.severity not in urgent]
        alerts.enqueue(self._digest, rest if self._settings.digest_at else [])
        alerts.mark_sent(self.name, rest, taken=False)
        super()._send(alerts, [stored for stored in queued if stored.alert not in rest])

    def _post(self, batch: list[StoredAlert]) -> bool:
        [(alert, *_)] = batch
        ended = alert.end not in (None, alert.ts)
        title = f"{self._settings.site}, {'ended' if ended else alert.severity}: {alert.kind}"
        tone = "success" if ended else "failure" if alert.severity == CRITICAL else alert.severity
        cause = self._address.send(f"{title} ({alert.subject})", self._line(alert), tone)
        return cause is None or self._refuse(cause)

    def _round(self, archive: Archive) -> None:
        super()._round(archive)
        if self._settings.digest_at:
            self.send_digest(archive, time.fromisoformat(self._settings.digest_at), now_ms())

    def send_digest(self, archive: Archive, at: time, now: int) -> None:
        """Once for each time that the local clock has passed `at`, unless nothing waits."""
        day = (self._days.local(now) - timedelta(hours=at.hour, minutes=at.minute)).toordinal()
        if day == (last := archive.progress.counter(self._digest)):
            return
        alerts = archive.of(AlertStore)
        queued = alerts.unsent(self._digest, n=-1) if last else []
        if rest := [s.alert for s in queued if self._allowed(s) and not s.silenced]:
            kinds = Counter(alert.kind for alert in rest).most_common()
            lines = [", ".join(f"{count:,} {kind}" for kind, count in kinds) + ". The strongest:"]
            lines += map(self._line, sorted(rest, key=strongest_first)[:_DIGEST_LINES])
            title = f"{self._settings.site}, daily digest of alerts: {len(rest):,}"
            if cause := self._address.send(title, "\n\n".join(lines)):
                raise Unavailable(f"{cause} for the digest")
        alerts.mark_sent(self._digest, [stored.alert for stored in queued])
        archive.progress.set_counter(self._digest, day)

    def _line(self, alert: Alert) -> str:
        times = dict.fromkeys((alert.ts, alert.end or alert.ts))
        when = " to ".join(f"{self._days.local(ts):%Y-%m-%d %H:%M}" for ts in times)
        return f"{alert.reason} ({when}; {alert.id})"
