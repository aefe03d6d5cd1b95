"""The pieces that pages are made of."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from mobstream.report import plots
from mobstream.report.markup import Html, joined, table, tag
from mobstream.results.store import StoredWindow
from mobstream.vitals import span
from mobstream.web.pages.visit import Row, Visit

UNKNOWN = "–"
NO_WINDOW = (
    "No window has closed yet. The first closes when the time of the events passes its end"
    " (window.length) and its grace period."
)
_MOST_CHOICES = 400


def card(title: str, *content: str, wide: bool = False, key: str | None = None) -> Html:
    """An update replaces the sections of a page one by one, matched by their keys."""
    anchor = re.sub(r"\W+", "-", (key or title).lower())
    style = "card wide" if wide else "card"
    return tag("section", tag("h2", title), *content, id=anchor, class_=style)


def heading(title: str, *controls: Html) -> Html:
    return tag("section", tag("h1", title), *controls, id="heading", class_="heading")


def tiles(*facts: tuple[str, str, str]) -> Html:
    """Each is a label, a figure and a remark."""
    shown = [
        tag("div", tag("dt", label), tag("dd", figure), tag("dd", remark, class_="remark"))
        for label, figure, remark in facts
    ]
    return tag("dl", *shown, id="tiles", class_="tiles")


def empty(text: str) -> Html:
    return tag("p", text, class_="empty")


def remark(*text: str) -> Html:
    return tag("p", *text, class_="remark")


def pill(text: str, style: str) -> Html:
    return tag("span", text, class_=f"pill {style}")


def listing(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    if_none: str,
    *,
    words: Collection[int] = (),
    of: int = 0,
) -> Html:
    """`words` numbers the columns of running text, and `of` is how many rows there were."""
    if not rows:
        return empty(if_none)
    more = [remark(f"The first {len(rows):,} of {of:,}.")] if of > len(rows) else []
    return joined(table(header, rows, words), *more)


def number(value: float | None, digits: int = 0) -> str:
    return UNKNOWN if value is None else f"{value:,.{digits}f}"


def duration(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else span(seconds)


def count(visit: Visit, devices: int | None) -> str:
    return f"< {visit.settings.min_count}" if devices is None else f"{devices:,}"


def search_box(visit: Visit, name: str, label: str) -> Html:
    box = tag("input", type="search", name=name, placeholder=label, aria_label=label, required="")
    return visit.form(box, tag("button", "Find"))


def window_picker(visit: Visit, chosen: StoredWindow, **kept: str) -> Html:
    at = visit.windows.index(chosen)
    options = [
        tag(
            "option",
            visit.window_name(window.start),
            value=visit.calendar.iso(window.start),
            **({"selected": ""} if window == chosen else {}),
        )
        for window in reversed(visit.windows[max(at - _MOST_CHOICES, 0) : at + _MOST_CHOICES])
    ]
    choice = tag("select", *options, name="window", aria_label="Window")
    return visit.form(choice, tag("button", "Show"), **kept)


def window_bars(visit: Visit, rows: list[Row], column: str, digits: int = 0, **kept: str) -> Html:
    """A bar for each row, which leads to this page for its window."""
    tips = [
        plots.Tip(
            f"{visit.window_name(row['window'])}: {number(row[column], digits)}",
            visit.href(visit.question.path, **kept, window=visit.calendar.iso(row["window"])),
        )
        for row in rows
    ]
    names = [visit.window_name(row["window"], "%b %d") for row in rows]
    values = np.array([row[column] or 0 for row in rows], float if digits else int)
    return plots.bars(f"{column.capitalize()} in each window", names, values, tips)
