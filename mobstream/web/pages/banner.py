"""The line at the top of a page, which says whether the service is well and its figures fresh."""

from typing import NamedTuple

from mobstream.model.alert import CRITICAL
from mobstream.model.events import DAY_MS, MINUTE_MS
from mobstream.model.units import duration_text
from mobstream.status import problems
from mobstream.web.pages import alerts
from mobstream.web.pages.context import PageContext

# Both are set by hand.
_BEHIND_MS = 3 * MINUTE_MS
_HISTORY_MS = 7 * DAY_MS  # Events that arrive so long after their time are being played back.


class Banner(NamedTuple):
    """`tone` is `good`, `warn`, `bad` or empty."""

    tone: str
    head: str
    text: str


def health(page: PageContext) -> Banner | None:
    """On the first page always, and on the others when the service or its feeds are at fault."""
    if fault := _fault(page):
        return fault
    status = page.status
    if page.request.path != "/" or "at" in page.asked:
        return None
    if not status["service"]:
        return Banner("", "Stored results.", "No service is running on this data directory.")
    if pressing := alerts.pressing(page):
        head = f"{len(pressing):,} alert{'s need' if len(pressing) > 1 else ' needs'} attention."
        tone = "bad" if pressing[0]["severity"] == CRITICAL else "warn"
        return Banner(tone, head, "The service itself is well.")
    if (last := status["last_window"]) and last["failed"]:
        return Banner("warn", "An analysis failed", f"in the latest window: {last['failed']}.")
    return Banner("good", "All is well.", f"The last event came {_ago(page, _arrived(page))} ago.")


def _fault(page: PageContext) -> Banner | None:
    status = page.status
    if not status["feeds"] and status["rejects"]:
        _, reason, _ = max(status["rejects"], key=lambda row: row[2])
        count = sum(count for *_, count in status["rejects"])
        others = [problem for problem in problems(status) if "rejected" not in problem]
        text = "; ".join([f"{count:,} so far, most often for this reason: {reason}", *others])
        return Banner("bad", "Every event has been rejected:", f"{text}.")
    if wrong := problems(status):
        return Banner("bad", "The service is unwell:", f"{'; '.join(wrong)}.")
    if not status["service"]:
        return None
    if not status["feeds"]:
        return Banner("warn", "Waiting for events.", "The service is well, but none has come.")
    behind_ms, quiet_ms = status["taken"] - page.newest, status["taken"] - _arrived(page)
    if behind_ms > _BEHIND_MS and (behind_ms < _HISTORY_MS or quiet_ms > _BEHIND_MS):
        text = (
            f"The newest is that of {page.when(page.newest)}. Counts follow the time of the"
            f" events, and the last event came {_ago(page, _arrived(page))} ago."
        )
        return Banner("warn", f"The counts are {_ago(page, page.newest)} behind.", text)
    return None


def revisions(page: PageContext) -> Banner | None:
    """On every page, since any of them may show a window that is about to change."""
    if not (first := page.status.get("revising_from")):
        return None
    count = page.status["windows_to_revise"]
    head = f"{count:,} window{'s are' if count > 1 else ' is'} waiting to be revised."
    why = "since events came late or a file was damaged"
    return Banner("warn", head, f"Results from {page.when(first)} on may change, {why}.")


def expired(page: PageContext) -> Banner | None:
    """Without it, a time whose results are gone would look like one at which nobody came."""
    window = page.last_closed
    if not window or page.moment.ts >= page.span(window).end or window.expiring_files():
        return None
    kept = "Only the window's totals, its peaks and the use of its rooms are kept for good."
    return Banner("", "The results of this time are past retention.results.", kept)


def _arrived(page: PageContext) -> int:
    return max(feed["arrived"] for feed in page.status["feeds"])


def _ago(page: PageContext, ts: int) -> str:
    return duration_text(max(page.status["taken"] - ts, 0) / 1000)
