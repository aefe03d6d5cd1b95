"""One request for a page: the time that it is about, the rows that it may read, and its links."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from mobstream.errors import UserError
from mobstream.model.calendar import Calendar, Window, repeated_or_skipped
from mobstream.model.events import DAY_MS, MINUTE_MS
from mobstream.occupancy.disclosure import Hierarchy, Place, enclosing_places
from mobstream.occupancy.places import AP, FLOOR, LEVELS, SITE
from mobstream.occupancy.store import LiveOccupancy
from mobstream.occupancy.tables import final_instants
from mobstream.results.query import EVERYTHING, Device, RowFilter
from mobstream.results.store import StoredWindow
from mobstream.web.access import Access
from mobstream.web.api import instant_of
from mobstream.web.requests import ReadRequest
from mobstream.web.view import View

if TYPE_CHECKING:
    from mobstream.web.pages.listing import Listing

Row: TypeAlias = dict[str, Any]
Values: TypeAlias = dict[str, Any]
"""What a page gives to its template, which is named by `template`."""
Step = TypeVar("Step")

UNKNOWN = "–"
FOLLOWING = ("at", "from", "until")
"""The parameters that every link passes on: the chosen time, and the chosen dates."""
READING_S, _GROWTH = 0.4, 1.4
"""The processor time that a page's first answer may spend on history, and how that grows with each
answer that was not whole. So a page comes at once, and is sure to be completed. Set by hand."""
_MOST_WINDOWS = 2500  # In one period. Set by hand: about seven years of days.


class Moment(NamedTuple):
    """The instant that a page shows, in epoch milliseconds."""

    ts: int
    chosen: bool
    """Whether the user chose it. Otherwise it is that of the newest count."""


class PageContext:
    """A request for a page. `asked` holds those of its parameters that are not empty."""

    def __init__(self, request: ReadRequest, view: View) -> None:
        assert request.status
        self.request, self.view, self.status = request, view, request.status
        self.settings, self.calendar = view.settings, view.calendar
        self.days = Calendar(view.calendar.zone, DAY_MS)
        # Templates pass these on as keywords, where Jinja has some of its own that begin with "_".
        self.asked = {name: text for name, text in request.parameters if text and name[:1] != "_"}
        if (window := self.asked.pop("window", "latest")) != "latest":
            self.asked.setdefault("at", window)
        self.sees_devices = request.access is Access.DEVICES
        self.listings: dict[str, Listing] = {}
        self.partial = False
        """Whether some of the history was left for a later answer."""
        key = ("answers in part", request.path, request.parameters, request.access)
        self._partial_answers = view.remembered(key, list[bool])
        self._reading_s = READING_S * _GROWTH ** len(self._partial_answers)

    @cached_property
    def windows(self) -> list[StoredWindow]:
        return self.view.archive.store.windows()

    def span(self, window: StoredWindow) -> Window:
        """The time that a stored window covers."""
        return self.calendar.window_at(window.start)

    @cached_property
    def newest(self) -> int:
        """The newest live minute, or else the last instant that a closed window counted.

        A site without associations counts nothing, so it goes by its events.
        """
        archive = self.view.archive
        if (feeds := archive.journal.feeds()) and all(feed.kind != "assoc" for feed in feeds):
            clock = archive.journal.horizon() if self.status.get("service") else 0
            return min(max(clock, *(feed.newest for feed in feeds)), self.status["taken"])
        closed = final_instants(*self.span(self.windows[-1])) if self.windows else range(0)
        if (minute := archive.of(LiveOccupancy).newest()) and minute >= closed.stop:
            return minute
        return closed[-1] if closed else archive.journal.horizon() or self.status["taken"]

    @property
    def moment(self) -> Moment:
        """Raises `UserError` if the time that was asked for is none."""
        if "at" in self.asked:
            return Moment(_asked_time(self.asked["at"], self.calendar.zone), chosen=True)
        return Moment(self.newest, chosen=False)

    @property
    def last_closed(self) -> StoredWindow | None:
        """The closed window that holds the moment, or else the last one before it."""
        ts = self.moment.ts
        return next((window for window in reversed(self.windows) if window.start <= ts), None)

    def period(self, days: int, *, closed: bool = False) -> Window:
        """The dates that were asked for, or else so many days that end with the moment's.

        With `closed`, they end with the day of the last closed window instead.
        """
        ts = self.last_closed.start if closed and self.last_closed else self.moment.ts
        first, last = (
            self.days.parse_span(self.asked[name], name) if name in self.asked else None
            for name in ("from", "until")
        )
        end = last.end if last else self.days.window_at(ts).end
        start = first.start if first else self.shifted(end, -days)
        if start >= end:
            raise UserError("the first date must not come after the last")
        return Window(max(start, 0), end)

    def shifted(self, ts: int, days: int) -> int:
        """The same time on the clock, that many days later."""
        return max(round((self.days.local(ts) + timedelta(days)).timestamp() * 1000), 0)

    def closed_in(self, period: Window) -> Iterator[Window]:
        """The spans of the closed windows that overlap a period, the newest first, in time."""
        earliest = self.calendar.window_at(period.start).start
        found = [window for window in self.windows if earliest <= window.start < period.end]
        if len(found) > _MOST_WINDOWS:
            raise UserError(f"those dates span over {_MOST_WINDOWS:,} windows; choose fewer")
        return self.in_time(map(self.span, reversed(found)))

    def in_time(self, steps: Iterable[Step]) -> Iterator[Step]:
        """The steps, until the caller has spent this answer's time on them. A download gets all.

        The view remembers what was read, so the page's next update gets further.
        """
        for step in steps:
            if self._reading_s < 0 and "download" not in self.asked:
                self._partial_answers += [True] * (not self.partial)
                self.partial = True
                return
            began = time.process_time()
            yield step
            self._reading_s -= time.process_time() - began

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

    def over(
        self, period: Window, name: str, device: Device | None = None, **equal: object
    ) -> pa.Table:
        """As `table`, for the closed windows of a period, the oldest first."""
        parts = [self.table(name, span, device, **equal) for span in self.closed_in(period)]
        return pa.concat_tables([self.table(name, Window(0, 0)), *reversed(parts)])

    def href(self, path: str, /, **parameters: object) -> str:
        """The address of a page, at the chosen time. A parameter that is None is left out."""
        query = urlencode(self.parameters(**parameters))
        return f".{path}{'?' * bool(query)}{query}"

    def parameters(self, /, **given: object) -> dict[str, object]:
        """Those of a link or a form: the site, the chosen time and dates, and the given ones."""
        site = {"site": self.settings.site} if len(self.request.sites) > 1 else {}
        following = {name: self.asked.get(name) for name in FOLLOWING}
        return {k: v for k, v in (site | following | given).items() if v is not None}

    def here(self, /, **changes: object) -> str:
        """The address of this page, with some parameters changed."""
        return self.href(self.request.path, **self.asked | changes)

    def at(self, ts: int) -> str:
        """An instant as the parameter `at`."""
        local = self.calendar.local(ts)
        text = local.isoformat(timespec="seconds" if ts % MINUTE_MS else "minutes")
        return text if repeated_or_skipped(local) else re.sub(r"[+-][\d:]+$", "", text)

    def at_in(self, window: Window) -> str:
        """As `at`, for the instant that lies as far into a window as the moment does in its own."""
        ts = self.moment.ts
        return self.at(min(window.start + ts - self.calendar.window_at(ts).start, window.end - 1))

    def when(self, ts: int, form: str = "%Y-%m-%d %H:%M") -> str:
        """Epoch milliseconds as the site's date and time, in a `strftime` form."""
        return self.calendar.local(ts).strftime(form)

    def clock(self, ts: int, *, is_end: bool = False) -> str:
        """A time within a window, with its day if windows have several. A day ends at 24:00."""
        day = "%b %d, " * (self.calendar.length_ms > DAY_MS)
        if is_end and ts and self.days.window_at(ts).start == ts:
            return self.when(ts - 1, f"{day}24:00")
        return self.when(ts, f"{day}%H:%M")

    def window_label(self, start: int, day: str) -> str:
        """A window's date in the `strftime` form `day`, with its time if it is under a day."""
        return self.when(start, day + " %H:%M" * (self.calendar.length_ms < DAY_MS))

    def window_name(self, start: int) -> str:
        """As `window_label`, in full, and with the last day if there are several."""
        name = self.window_label(start, "%a %Y-%m-%d")
        if self.calendar.length_ms <= DAY_MS:
            return name
        return f"{name} to {self.when(self.calendar.window_at(start).end - 1, '%a %m-%d')}"

    def count(self, row: Row, column: str = "people") -> str:
        """A count of a row's place, or the bound below which it lies if it is withheld."""
        if row[column] is not None:
            return f"{row[column]:,.0f}"
        if self.sees_devices or self.settings.min_count == 1:
            return UNKNOWN
        most = self.most_withheld(row.get("level", "ap"), row.get("place", ""))
        return UNKNOWN if most is None else f"< {most + 1}"

    def most_withheld(self, level: str, name: str) -> int | None:
        """The most that a place may hold when its count is withheld. None if there is no bound."""
        most, number = self.settings.min_count - 1, LEVELS.index(level)
        if number == AP:
            return most
        unlisted = None if number == FLOOR else (number + 1) * most
        return self._bounds.get((number, "" if number == SITE else name), unlisted)

    @cached_property
    def _bounds(self) -> dict[Place, int]:
        """A withheld place has only withheld parts, so its bound is that of an empty site."""
        enclosing, least = enclosing_places(self.view.inventory().aps), self.settings.min_count
        places = [*sorted(enclosing), (SITE, "")]
        most = Hierarchy(places, enclosing).shown(np.zeros((len(places), 1)), least).left_out
        most[-1] += least - 1  # For an AP that is not listed. With more, the site's pool counts.
        return dict(zip(places, map(int, most[:, 0].tolist()), strict=True))

    def forget_mistakes(self) -> None:
        """Drop a time or dates that cannot be read, so that no link passes them on."""
        self.asked.pop("download", None)
        for names, read in ((["at"], lambda: self.moment), (FOLLOWING[1:], lambda: self.period(1))):
            try:
                read()
            except UserError:
                self.asked = {name: text for name, text in self.asked.items() if name not in names}

    def choice(self, name: str, options: Sequence[str]) -> str:
        """The parameter's value, or else the first option. Raises `UserError` for any other."""
        if (value := self.asked.get(name, options[0])) not in options:
            raise UserError(f"{name} must be one of {', '.join(options)}")
        return value


def _asked_time(text: str, zone: str) -> int:
    """A date stands for its noon.

    The time box cannot send an offset, so a time without one gets that before a clock change. That
    is the first of a repeated hour, and the hour after a skipped one.
    """
    text += "T12:00" * bool(re.fullmatch(r"\d{4}-\d\d-\d\d", text))
    with suppress(ValueError):
        if ":" in text and (local := datetime.fromisoformat(text)).tzinfo is None:
            text = local.replace(tzinfo=ZoneInfo(zone)).isoformat()
    return instant_of(text, zone, "the time")


def number(value: float | None, digits: int = 0) -> str:
    """With thousands separated and `digits` decimals, or the mark for unknown."""
    return UNKNOWN if value is None else f"{value:,.{digits}f}"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:,.0%}"


def duration(seconds: float | None) -> str:
    """Exact to the minute, as a list of stays must be.

    >>> [duration(seconds) for seconds in (42, 600, 149 * 60, 7200, 3 * 86400 + 3600)]
    ['42 s', '10 min', '2 h 29 min', '2 h', '3 d 1 h']
    """
    if seconds is None:
        return UNKNOWN
    if round(seconds) < 60:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    parts = {"h": hours, "min": minutes} if hours < 48 else {"d": hours // 24, "h": hours % 24}
    return " ".join(f"{amount:,} {unit}" for unit, amount in parts.items() if amount)
