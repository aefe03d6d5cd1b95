"""Noticing that the broker has thrown messages away."""

from mobstream.alerts.alert import CRITICAL, SITE, Alert
from mobstream.journal import now_ms
from mobstream.results.progress import Progress

_COUNTER = "dropped by the broker"


def drop_alert(progress: Progress, dropped: int) -> Alert | None:
    """Compare the broker's counter with the one last seen, even before a restart of ours."""
    before = progress.counter(_COUNTER)
    if dropped != before:
        progress.set_counter(_COUNTER, dropped)
    if before is None or not dropped or dropped == before:
        return None
    lost = dropped - before if dropped > before else dropped  # A restart resets its counter.
    reason = (
        f"the broker dropped {lost:,} messages, for this service or another of its clients;"
        " raise its max_queued_messages"
    )
    now = now_ms()
    return Alert(now, "broker_drops", "broker", CRITICAL, reason, SITE, end=now)
