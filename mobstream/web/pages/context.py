"""One request for a page with the rows that it may read, and the parts that pages are made of."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, TypeAlias
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa

from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS
from mobstream.model.units import duration_text
from mobstream.occupancy.disclosure import Hierarchy, Place, enclosing_places
from mobstream.occupancy.places import AP, FLOOR, LEVELS, SITE
from mobstream.report import plots
from mobstream.report.markup import Html, joined, table, tag
from mobstream.results.query import EVERYTHING, Device, RowFilter
from mobstream.results.store import StoredWindow
from mobstream.web.access import Access
from mobstream.web.api import window_of
from mobstream.web.requests import HttpError, ReadRequest
from mobstream.web.view import View

Row: TypeAlias = dict[str, Any]


UNKNOWN = "–"
NO_WINDOW = (
    "No window has closed yet. The first closes when the time of the events passes its end"
    " (window.length) and its grace period."
)
_MAX_CHOICES = 400  # Windows that the picker offers on each side of the chosen one.


class PageContext:
    """A request for a page. `asked` holds those of its parameters that are not empty."""

    def __init__(self, request: ReadRequest, view: View) -> None:
        assert request.status
        self.request, self.view, self.status = request, view, request.status
        self.settings, self.calendar = view.settings, view.calendar
        self.asked = {name: value for name, value in request.parameters if value}
        self.sees_devices = request.access is Access.DEVICES

    @cached_property
    def windows(self) -> list[StoredWindow]:
        return self.view.archive.store.windows()

    def span(self, window: StoredWindow) -> Window:
        """The time that a stored window covers."""
        return self.calendar.window_at(window.start)

    def chosen_window(self, otherwise: str = "latest") -> StoredWindow:
        """The last closed window at the time asked for, or at `otherwise`. Raises 404 if none."""
        start, end = window_of(self.asked.get("window", otherwise), self.view)
        if found := [window for window in self.windows if start <= window.start < end]:
            return found[-1]
        raise HttpError(404, "no closed window is at that time")

    def table(
        self, name: str, span: Window = EVERYTHING, device: Device | None = None, **equal: object
    ) -> pa.Table:
        """The rows that this reader may see. `equal` gives columns a value, or a tuple of them."""
        equal_to = tuple((key, v if isinstance(v, tuple) else (v,)) for key, v in equal.items())
        return self.view.rows(RowFilter(name, span, device, equal_to), self.request.access)

    def rows(
        self, name: str, span: Window = EVERYTHING, device: Device | None = None, **equal: object
    ) -> list[Row]:
        """What `table` gives, as a dict for each row."""
        return list(self.table(name, span, device, **equal).to_pylist())

    def href(self, path: str, /, **parameters: str | None) -> str:
        site = {"site": self.settings.site} if len(self.request.sites) > 1 else {}
        query = urlencode({k: v for k, v in (site | parameters).items() if v is not None})
        return f".{path}{'?' * bool(query)}{query}"

    def device_link(self, name: str) -> Html:
        return tag("a", name, href=self.href("/device", device=name), class_="id")

    def place_link(self, level: str, name: str) -> Html:
        return tag("a", name, href=self.href("/place", level=level, name=name))

    def is_place(self, name: str) -> bool:
        """Whether it is known to be an AP or a building. Without an inventory, none is."""
        return name in self._places

    @cached_property
    def _places(self) -> set[str | None]:
        return {name for ap in self.view.inventory().aps for name in (ap.name, ap.building)}

    def most_withheld(self, level: str, name: str) -> int | None:
        """The most that a place may hold when its count is withheld. None if there is no bound."""
        most, number = self.settings.min_count - 1, LEVELS.index(level)
        if number == AP:
            return most
        unlisted = None if number == FLOOR else (number + 1) * most
        return self._most_withheld.get((number, "" if number == SITE else name), unlisted)

    @cached_property
    def _most_withheld(self) -> dict[Place, int]:
        """A withheld place has only withheld parts, so its bound is that of an empty site."""
        enclosing, least = enclosing_places(self.view.inventory().aps), self.settings.min_count
        places = [*sorted(enclosing), (SITE, "")]
        most = Hierarchy(places, enclosing).shown(np.zeros((len(places), 1)), least).left_out
        most[-1] += least - 1  # For an AP that is not listed. With more, the site's pool counts.
        return dict(zip(places, map(int, most[:, 0].tolist()), strict=True))

    def form(self, *controls: Html, **kept: str | None) -> Html:
        """It asks for this page again, with the site and the `kept` parameters."""
        kept |= {"site": self.asked.get("site")}
        hidden = [tag("input", type="hidden", name=k, value=v) for k, v in kept.items() if v]
        return tag("form", *hidden, *controls, action=f".{self.request.path}")

    def when(self, ts: int) -> str:
        """Epoch milliseconds as the site's date and time, to the minute."""
        return f"{self.calendar.local(ts):%Y-%m-%d %H:%M}"

    def window_name(self, start: int, day: str = "%a %Y-%m-%d") -> str:
        """A window's date in the `strftime` format `day`, with its time if it is under a day."""
        hour = "" if self.calendar.length_ms >= DAY_MS else " %H:%M"
        return self.calendar.local(start).strftime(day + hour)


def card(title: str, *content: str, wide: bool = False, key: str | None = None) -> Html:
    """An update replaces the sections of a page one by one, matched by their keys."""
    anchor = re.sub(r"\W+", "-", (key or title).lower())
    style = "card wide" if wide else "card"
    return tag("section", tag("h2", title), *content, id=anchor, class_=style)


def heading(title: str, *controls: Html) -> Html:
    """A page's title, with its controls beside it."""
    return tag("section", tag("h1", title), *controls, id="heading", class_="heading")


def tiles(*facts: tuple[str, str, str]) -> Html:
    """Each is a label, a figure and a remark."""
    shown = [
        tag("div", tag("dt", label), tag("dd", figure), tag("dd", remark, class_="remark"))
        for label, figure, remark in facts
    ]
    return tag("dl", *shown, id="tiles", class_="tiles")


def empty(text: str) -> Html:
    """The text that stands in a card with nothing to show."""
    return tag("p", text, class_="empty")


def remark(*text: str) -> Html:
    return tag("p", *text, class_="remark")


def pill(text: str, style: str) -> Html:
    """A small coloured label. `style` is `good`, `warn`, `bad` or empty."""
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
    """With thousands separated and `digits` decimals, or the mark for unknown."""
    return UNKNOWN if value is None else f"{value:,.{digits}f}"


def duration(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else duration_text(seconds)


def count(page: PageContext, devices: int | None) -> str:
    """A number of devices, or the bound below which it lies if it is withheld (None)."""
    return f"< {page.settings.min_count}" if devices is None else f"{devices:,}"


def search_box(page: PageContext, name: str, label: str) -> Html:
    """A form that asks for this page again, with the typed text as the parameter `name`."""
    box = tag("input", type="search", name=name, placeholder=label, aria_label=label, required="")
    return page.form(box, tag("button", "Find"))


def window_picker(page: PageContext, chosen: StoredWindow, **kept: str) -> Html:
    """A form for choosing another closed window, which keeps the `kept` parameters."""
    at = page.windows.index(chosen)
    options = [
        tag(
            "option",
            page.window_name(window.start),
            value=page.calendar.iso(window.start),
            **({"selected": ""} if window == chosen else {}),
        )
        for window in reversed(page.windows[max(at - _MAX_CHOICES, 0) : at + _MAX_CHOICES])
    ]
    choice = tag("select", *options, name="window", aria_label="Window")
    return page.form(choice, tag("button", "Show"), **kept)


def window_bars(
    page: PageContext, rows: list[Row], column: str, digits: int = 0, **kept: str
) -> Html:
    """A bar for each row, which leads to this page for its window."""
    tips = [
        plots.Tip(
            f"{page.window_name(row['window'])}: {number(row[column], digits)}",
            page.href(page.request.path, **kept, window=page.calendar.iso(row["window"])),
        )
        for row in rows
    ]
    names = [page.window_name(row["window"], "%b %d") for row in rows]
    values = np.array([row[column] or 0 for row in rows], float if digits else int)
    return plots.bars(f"{column.capitalize()} in each window", names, values, tips)
