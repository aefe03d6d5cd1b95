"""One request for a page: who asks, for what, and the rows that they may read."""

from functools import cached_property
from typing import Any, TypeAlias
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa

from mobstream.events import DAY_MS
from mobstream.presence.disclosure import Hierarchy, Place, enclosing_places
from mobstream.presence.levels import AP, LEVELS, SITE
from mobstream.report.markup import Html, tag
from mobstream.results.export import EVERYTHING
from mobstream.results.store import StoredWindow
from mobstream.web.access import Access
from mobstream.web.parameters import window_of
from mobstream.web.questions import Question, Refusal
from mobstream.web.sieve import Device, Sieve
from mobstream.web.view import View
from mobstream.windows import Window

Row: TypeAlias = dict[str, Any]


class Visit:
    def __init__(self, question: Question, view: View) -> None:
        assert question.vitals
        self.question, self.view, self.vitals = question, view, question.vitals
        self.settings, self.calendar = view.settings, view.calendar
        self.asked = {name: value for name, value in question.parameters if value}
        self.sees_devices = question.access is Access.DEVICES

    @cached_property
    def windows(self) -> list[StoredWindow]:
        return self.view.archive.store.windows()

    def span(self, window: StoredWindow) -> Window:
        return self.calendar.window_at(window.start)

    def chosen_window(self, otherwise: str = "latest") -> StoredWindow:
        start, end = window_of(self.asked.get("window", otherwise), self.view)
        if found := [window for window in self.windows if start <= window.start < end]:
            return found[-1]
        raise Refusal(404, "no closed window is at that time")

    def table(
        self, name: str, span: Window = EVERYTHING, device: Device | None = None, **equal: object
    ) -> pa.Table:
        among = tuple((key, v if isinstance(v, tuple) else (v,)) for key, v in equal.items())
        return self.view.rows(Sieve(name, span, device, among), self.question.access)

    def rows(
        self, name: str, span: Window = EVERYTHING, device: Device | None = None, **equal: object
    ) -> list[Row]:
        return list(self.table(name, span, device, **equal).to_pylist())

    def href(self, path: str, /, **parameters: str | None) -> str:
        site = {"site": self.settings.site} if len(self.question.sites) > 1 else {}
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

    def most_withheld(self, level: str, name: str) -> int:
        """The most devices that a place may hold when its count is withheld."""
        most, number = self.settings.min_count - 1, LEVELS.index(level)
        if number == AP:
            return most
        return self._most_withheld.get(
            (number, "" if number == SITE else name), (number + 1) * most
        )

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
        return tag("form", *hidden, *controls, action=f".{self.question.path}")

    def when(self, ts: int) -> str:
        return f"{self.calendar.local(ts):%Y-%m-%d %H:%M}"

    def window_name(self, start: int, day: str = "%a %Y-%m-%d") -> str:
        hour = "" if self.calendar.length_ms >= DAY_MS else " %H:%M"
        return self.calendar.local(start).strftime(day + hour)
