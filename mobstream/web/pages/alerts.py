"""The page of alerts, and the list of them that other pages show."""

from collections import Counter
from collections.abc import Iterator

from mobstream.alerts.store import AlertStore, alerts_table
from mobstream.journal.records import FOR_EVER
from mobstream.model.alert import DEVICE, SEVERITIES
from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS
from mobstream.report.markup import Html, joined, tag
from mobstream.results.parquet import LazyChunk
from mobstream.results.query import Device, RowFilter
from mobstream.status import span
from mobstream.web.pages.context import PageContext, Row, card, empty, heading, pill, remark
from mobstream.web.view import plain

DAYS = 14
_ROWS = 100
_STYLES = dict(zip(SEVERITIES, ("", "warn", "bad"), strict=True))


def sections(visit: PageContext) -> Iterator[Html]:
    over = [row for row in recent(visit) if row["end"] is not None]
    kinds, chosen = Counter(row["kind"] for row in over), visit.asked.get("kind")
    choices = [
        tag(
            "a",
            f"{_words(kind or 'all')} ({count:,})",
            href=visit.href("/alerts", kind=kind),
            aria_current=str(kind == chosen).lower(),
        )
        for kind, count in [(None, len(over)), *kinds.most_common()]
    ]
    yield heading("Alerts")
    shown = listed(visit, still_open(visit, silenced=True), _ROWS, "No alert is open.")
    yield card("Open", shown, wide=True)
    yield card(
        f"The last {DAYS} days",
        *[tag("nav", *choices, aria_label="Kinds", class_="choices")] * bool(over),
        listed(visit, [row for row in over if chosen in (None, row["kind"])], _ROWS, "None."),
        wide=True,
    )


def still_open(visit: PageContext, *, silenced: bool = False) -> list[Row]:
    """The most severe first, and then the newest."""
    found = [each for each in visit.view.archive.of(AlertStore).open() if silenced or not each[1]]
    piece = LazyChunk.of(0, alerts_table(found, visit.calendar))
    table = visit.view.allowed(piece, RowFilter("alerts"), visit.question.access)
    rows = plain("alerts", table).to_pylist()
    return sorted(rows, key=lambda row: (-SEVERITIES.index(row["severity"]), -row["ts"]))


def recent(visit: PageContext, device: Device | None = None, **equal: object) -> list[Row]:
    """The newest first."""
    newest = visit.view.archive.journal.horizon()
    since = max(newest // DAY_MS - DAYS, 0) * DAY_MS
    return visit.rows("alerts", Window(since, FOR_EVER), device, **equal)[::-1]


def listed(visit: PageContext, rows: list[Row], most: int, if_none: str) -> Html:
    if not rows:
        return empty(if_none)
    more = [remark(f"The first {most:,} of {len(rows):,}.")] * (len(rows) > most)
    return joined(tag("ul", *(_item(visit, row) for row in rows[:most]), class_="alerts"), *more)


def _item(visit: PageContext, row: Row) -> Html:
    subject = row["subject"]
    if row["about"] == DEVICE:
        subject = visit.device_link(subject)
    elif visit.is_place(subject):
        subject = tag("a", subject, href=visit.href("/place", name=subject))
    when = visit.when(row["ts"])
    if row["end"] is None:
        when = f"since {when}"
    elif row["end"] > row["ts"]:
        when += f", for {span((row['end'] - row['ts']) / 1000)}"
    head = tag(
        "div",
        pill(row["severity"], _STYLES[row["severity"]]),
        tag("b", _words(row["kind"])),
        tag("span", subject),
        *[pill("silenced", "")] * row["silenced"],
        tag("time", when),
    )
    return tag("li", head, tag("p", row["reason"]))


def _words(kind: str) -> str:
    return kind.replace("_", " ").capitalize()
