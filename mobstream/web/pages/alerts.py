"""The page of alerts, and the lists of them that other pages show."""

from collections import Counter

from mobstream.alerts.store import AlertStore, StoredAlert, alerts_table
from mobstream.alerts.watch import Watches
from mobstream.journal.records import FOR_EVER
from mobstream.model.alert import INFO, SEVERITIES
from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS
from mobstream.results.parquet import LazyChunk
from mobstream.results.query import Device, RowFilter
from mobstream.web.pages.context import PageContext, Row, Values
from mobstream.web.pages.listing import ROWS_A_PAGE, ROWS_IN_A_CARD, Column, Listing
from mobstream.web.view import plain

DAYS = 14  # How far back a list of alerts goes, unless dates are chosen.
TONES = dict(zip(SEVERITIES, ("", "warn", "bad"), strict=True))
_HANDLED = ("acknowledged", "silenced")
_COLUMNS = (
    Column("severity", "Severity", "state", sorted_by="rank"),
    Column("kind", "Alert", "alert"),
    Column("ts", "Found", "time", minor=True),
    Column("lasted_s", "Lasted", "duration", minor=True),
    Column("state", "State", "text", minor=True),
)


def values(page: PageContext) -> Values:
    """The alerts that need attention, all of the period, and the silences and watches."""
    rows, chosen = in_period(page, page.period(DAYS)), page.asked.get("kind")
    found = {
        "template": "alerts.html",
        "period": page.period(DAYS),
        "pressing": listing(page, "open", pressing(page)),
        "lasting": listing(
            page,
            "other-open",
            [row for row in holding(page) if row["end"] != row["ts"] and not _presses(page, row)],
            ROWS_IN_A_CARD,
        ),
        "kinds": Counter(row["kind"] for row in rows).most_common(),
        "all": listing(page, "all", [row for row in rows if chosen in (None, row["kind"])]),
    }
    return found | (_silences_and_watches(page) if page.sees_devices else {})


def holding(page: PageContext) -> list[Row]:
    """The conditions that hold at the moment, and the single moments of the day before it.

    The most severe come first, and then the newest.
    """
    ts, chosen = page.moment
    found = page.view.archive.of(AlertStore).holding(ts if chosen else FOR_EVER, ts - DAY_MS)
    return sorted(rows_of(page, found), key=lambda row: (-row["rank"], -row["ts"]))


def pressing(page: PageContext) -> list[Row]:
    """Those of `holding` that are warnings or worse and, in the present, have not been handled."""
    return [row for row in holding(page) if _presses(page, row)]


def _presses(page: PageContext, row: Row) -> bool:
    return bool(row["severity"] != INFO and ("at" in page.asked or row["state"] not in _HANDLED))


def rows_of(page: PageContext, alerts: list[StoredAlert]) -> list[Row]:
    """Those that this reader may see."""
    chunk = LazyChunk.of(0, alerts_table(alerts, page.calendar))
    allowed = page.view.allowed(chunk, RowFilter("alerts"), page.request.access)
    return list(map(_completed, plain("alerts", allowed).to_pylist()))


def in_period(
    page: PageContext, period: Window, device: Device | None = None, **equal: object
) -> list[Row]:
    """Those that were found in it, the newest first."""
    # Alerts about the service go by the host's clock, which may be far ahead of the events.
    end = period.end if page.asked.keys() & {"at", "until"} else FOR_EVER
    rows = page.rows("alerts", Window(period.start, end), device, **equal)
    return list(map(_completed, reversed(rows)))


def _completed(row: Row) -> Row:
    lasted_s = (row["end"] - row["ts"]) / 1000 if row["end"] not in (None, row["ts"]) else None
    rank = SEVERITIES.index(row["severity"])
    if row["end"] == row["ts"] and row["state"] == "ended":  # It was about a single moment.
        row["state"] = "unhandled" if rank else "noted"
    return row | {"rank": rank, "tone": TONES[row["severity"]], "lasted_s": lasted_s}


def listing(page: PageContext, name: str, rows: list[Row], per_page: int = ROWS_A_PAGE) -> Listing:
    return Listing(page, name, rows, _COLUMNS, per_page=per_page, also=["subject", "reason", "id"])


def _silences_and_watches(page: PageContext) -> Values:
    archive = page.view.archive
    # A silence goes by the time of the events, which may be behind the host's clock.
    now = min(page.newest, page.status["taken"])
    silences = [
        {
            "number": number,
            "kind": silence.kind or "all",
            "subject": ", ".join(filter(None, [silence.device, silence.place])) or "all",
            "start": silence.start or None,
            "end": silence.end if silence.end < FOR_EVER else None,
        }
        for number, silence in archive.of(AlertStore).silences().items()
        if silence.end > now
    ]
    columns = [Column("subject", "About", "text"), Column("kind", "Kind", "text")]
    columns += [Column("start", "From", "time", minor=True), Column("end", "Until", "time")]
    watches = [{"device": d, "since": ts} for d, ts in archive.of(Watches).waiting().items()]
    watched = [Column("device", "Device", "device"), Column("since", "Since", "time")]
    return {
        "silences": Listing(page, "silences", silences, columns, per_page=ROWS_IN_A_CARD),
        "watches": Listing(page, "watches", watches, watched, per_page=ROWS_IN_A_CARD),
    }
