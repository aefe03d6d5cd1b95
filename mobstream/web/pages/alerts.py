"""The page of alerts, and the list of them that other pages show."""

from collections import Counter
from collections.abc import Iterator

from mobstream.alerts.store import AlertStore, alerts_table
from mobstream.journal.records import FOR_EVER
from mobstream.model.alert import DEVICE, SEVERITIES
from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS
from mobstream.model.units import duration_text
from mobstream.report.markup import Html, joined, tag
from mobstream.results.parquet import LazyChunk
from mobstream.results.query import Device, RowFilter
from mobstream.web.pages.context import PageContext, Row, card, empty, heading, pill, remark
from mobstream.web.view import plain

DAYS = 14  # How far back the lists of alerts go.
_ROWS = 100
_STYLES = dict(zip(SEVERITIES, ("", "warn", "bad"), strict=True))


def sections(page: PageContext) -> Iterator[Html]:
    """The open alerts, and the recent ones of the `kind` asked for."""
    over = [row for row in recent(page) if row["end"] is not None]
    kinds, chosen = Counter(row["kind"] for row in over), page.asked.get("kind")
    choices = [
        tag(
            "a",
            f"{_words(kind or 'all')} ({count:,})",
            href=page.href("/alerts", kind=kind),
            aria_current=str(kind == chosen).lower(),
        )
        for kind, count in [(None, len(over)), *kinds.most_common()]
    ]
    yield heading("Alerts")
    shown = listed(page, still_open(page, handled=True), _ROWS, "No alert is open.")
    yield card("Open", shown, wide=True)
    yield card(
        f"The last {DAYS} days",
        *[tag("nav", *choices, aria_label="Kinds", class_="choices")] * bool(over),
        listed(page, [row for row in over if chosen in (None, row["kind"])], _ROWS, "None."),
        wide=True,
    )


def still_open(page: PageContext, *, handled: bool = False) -> list[Row]:
    """The most severe first, then the newest. Any silenced and acknowledged ones come last."""
    found = [s for s in page.view.archive.of(AlertStore).open() if handled or s.state == "open"]
    chunk = LazyChunk.of(0, alerts_table(found, page.calendar))
    table = page.view.allowed(chunk, RowFilter("alerts"), page.request.access)
    rows = plain("alerts", table).to_pylist()
    return sorted(
        rows,
        key=lambda row: (row["state"] != "open", -SEVERITIES.index(row["severity"]), -row["ts"]),
    )


def recent(page: PageContext, device: Device | None = None, **equal: object) -> list[Row]:
    """The newest first."""
    newest = page.view.archive.journal.horizon()
    since = max(newest // DAY_MS - DAYS, 0) * DAY_MS
    return page.rows("alerts", Window(since, FOR_EVER), device, **equal)[::-1]


def listed(page: PageContext, rows: list[Row], most: int, if_none: str) -> Html:
    """The first `most` alerts as a list, or the text `if_none`."""
    if not rows:
        return empty(if_none)
    more = [remark(f"The first {most:,} of {len(rows):,}.")] * (len(rows) > most)
    return joined(tag("ul", *(_item(page, row) for row in rows[:most]), class_="alerts"), *more)


def _item(page: PageContext, row: Row) -> Html:
    subject = row["subject"]
    if row["about"] == DEVICE:
        subject = page.device_link(subject)
    elif page.is_place(subject):
        subject = tag("a", subject, href=page.href("/place", name=subject))
    when = page.when(row["ts"])
    if row["end"] is None:
        when = f"since {when}"
    elif row["end"] > row["ts"]:
        when += f", for {duration_text((row['end'] - row['ts']) / 1000)}"
    head = tag(
        "div",
        pill(row["severity"], _STYLES[row["severity"]]),
        tag("b", _words(row["kind"])),
        tag("span", subject),
        *[pill("silenced", "")] * row["silenced"],
        *[pill("acknowledged", "")] * (row["state"] == "acknowledged"),
        tag("time", when),
    )
    return tag("li", head, tag("p", row["reason"], " ", tag("small", row["id"])))


def _words(kind: str) -> str:
    return kind.replace("_", " ").capitalize()
