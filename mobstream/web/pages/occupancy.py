"""Occupancy as the pages use it: at one instant, and over time."""

from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mobstream.model.calendar import Window
from mobstream.model.events import HOUR_MS, MINUTE_MS
from mobstream.occupancy.places import LEVELS
from mobstream.occupancy.store import LiveOccupancy, levels_of
from mobstream.occupancy.tables import STEP_MS, final_instants
from mobstream.report import plots
from mobstream.report.markup import Html, joined, tag
from mobstream.results.parquet import LazyChunk
from mobstream.results.progress import PEOPLE_FROM
from mobstream.results.query import RowFilter
from mobstream.results.tables import SCHEMAS
from mobstream.web.api import instant_of
from mobstream.web.pages.context import (
    UNKNOWN,
    PageContext,
    Row,
    duration,
    empty,
    listing,
    number,
    remark,
)
from mobstream.web.view import plain

NOBODY = (
    "No occupancy has been counted for this time. It starts a minute after the first association"
    " event."
)
COLOURS = {"c1": "About as usual", "c2": "Busier than usual", "c0": "Quieter than usual"}
_WORDS = {"high": "unusually busy", "low": "unusually quiet"}
_GAPS = "The line has gaps where a small count is withheld."
_MAX_WINDOWS, _MAX_POINTS = 170, 340


class Moment(NamedTuple):
    """The instant that a page shows, in epoch milliseconds."""

    ts: int
    live: bool
    """Whether it is the newest live minute."""


def moment_of(page: PageContext) -> Moment:
    """The one asked for; or the newest live minute; or else the last closed instant."""
    if "at" in page.asked:
        return Moment(_asked_time(page.asked["at"], page.calendar.zone), live=False)
    archive = page.view.archive
    closed = final_instants(*page.span(page.windows[-1])) if page.windows else range(0)
    if (minute := archive.of(LiveOccupancy).newest()) and minute >= closed.stop:
        return Moment(minute, live=True)
    if closed:
        return Moment(closed[-1], live=False)
    return Moment(archive.journal.horizon() or page.status["taken"], live=True)


def _asked_time(text: str, zone: str) -> int:
    """The time box cannot send an offset, so a time without one gets that before a clock change.

    That is the first of a repeated hour, and the hour after a skipped one.
    """
    with suppress(ValueError):
        if ":" in text and (local := datetime.fromisoformat(text)).tzinfo is None:
            text = local.replace(tzinfo=ZoneInfo(zone)).isoformat()
    return instant_of(text, zone, "the time")


def time_picker(page: PageContext, moment: Moment, **kept: str | None) -> Html:
    """A form for choosing another instant, which keeps the `kept` parameters."""
    value = f"{page.calendar.local(moment.ts):%Y-%m-%dT%H:%M}"
    box = tag("input", type="datetime-local", name="at", value=value, aria_label="Time")
    latest = tag("a", "Latest", href=page.href(page.request.path, **kept))
    return page.form(box, tag("button", "Show"), *[latest] * ("at" in page.asked), **kept)


def at(page: PageContext, ts: int) -> dict[str, list[Row]]:
    """The places of each level at the last instant up to `ts`: the unusual, then the busiest."""
    rows = _with_people(page, page.table("occupancy", Window(max(ts + 1 - STEP_MS, 0), ts + 1)))
    rows = rows.filter(pc.equal(rows["ts"], pc.max(rows["ts"])))
    levels: dict[str, list[Row]] = {level: [] for level in LEVELS}
    for row in sorted(rows.to_pylist(), key=_fewer):
        levels[row["level"]].append(row)
    return levels


def no_aps(places: dict[str, list[Row]]) -> str:
    """Why an instant has no rows of APs."""
    return "No AP has enough devices to be shown." if places["site"] else NOBODY


def _first_people(page: PageContext) -> int:
    """Before this time, the rows are those of release 0.1.0, which counted only devices."""
    return page.view.archive.progress.counter(PEOPLE_FROM) or 0


def _with_people(page: PageContext, rows: pa.Table) -> pa.Table:
    """Where people were not counted, the devices stand for them."""
    if not (first := _first_people(page)):
        return rows
    for name, old in (("people", "devices"), ("usual_people", "usual")):
        column = pc.if_else(pc.less(rows["ts"], first), rows[old], rows[name])
        rows = rows.set_column(rows.column_names.index(name), rows.field(name), column)
    return rows


def _fewer(row: Row) -> tuple[bool, int]:
    return not row["unusual"], -(row["people"] or 0)


def present(page: PageContext, row: Row, count: str = "people") -> str:
    """A count in a row of `occupancy`, or the bound of one that is withheld."""
    if row[count] is None:
        most = page.most_withheld(row["level"], row["place"])
        return UNKNOWN if most is None or page.sees_devices else f"< {most + 1}"
    return f"{row[count]:,}"


def in_words(page: PageContext, row: Row) -> str:
    """A row's people and its usual people, as in "12, usually 30"."""
    usual = "" if row["usual_people"] is None else f", usually {row['usual_people']:,.0f}"
    return present(page, row) + usual + (f" ({_WORDS[row['unusual']]})" if row["unusual"] else "")


def against_usual(row: Row) -> str:
    """How far a row's people are from the usual, as in "+25%"."""
    people, usual = row["people"], row["usual_people"]
    if people is None or not usual or usual < 1:
        return UNKNOWN
    return f"{round(100 * (people / usual - 1)):+,}%".replace("-", "−")


def verdict(row: Row) -> str:
    """Whether a row is unusual, in words."""
    return _WORDS.get(row["unusual"], "").capitalize()


def colour(row: Row | None) -> str:
    """The key in `COLOURS` of a row's `unusual`."""
    return {"high": "c2", "low": "c0"}.get(row["unusual"], "c1") if row else "c1"


def ranking(page: PageContext, kind: str, rows: list[Row], most: int, if_none: str) -> Html:
    """A table of the first `most` places, with a bar each. `kind` heads the column of names."""
    shown = rows[:most]
    full = max([1, *(row[name] or 0 for row in shown for name in ("people", "usual_people"))])
    seated = any(row["capacity"] for row in shown)
    cells = [
        [
            page.place_link(row["level"], row["place"]),
            _meter(row, full),
            present(page, row),
            number(row["usual_people"]),
            *[number(row["capacity"])] * seated,
            duration(row["dwell_s"]),
        ]
        for row in shown
    ]
    header = [kind, "", "People", "Usual", *["Seats"] * seated, "Dwell"]
    return tag("div", listing(header, cells, if_none, of=len(rows)), class_="ranking")


def key() -> Html:
    """What the bars of a ranking mean."""
    return plots.legend(*COLOURS.items(), ("tick", "The usual"))


def _meter(row: Row, full: float) -> Html:
    width = f"{100 * (row['people'] or 0) / full:.1f}%"
    marks = [tag("rect", y="3", width=width, height="10", rx="2", class_=colour(row))]
    if round(row["usual_people"] or 0):
        usual = f"{100 * row['usual_people'] / full:.1f}%"
        marks.append(tag("line", x1=usual, x2=usual, y2="16"))
    return tag("svg", *marks, class_="meter", aria_hidden="true")


def chart(page: PageContext, level: str, place: str | None, span: Window) -> Html:
    """People against the usual. Each instant leads to the first page at that time."""
    rows = _with_people(page, _history(page, level, place, span))
    if not len(rows):
        return empty(NOBODY)
    ts, people, usual = (
        rows[name].cast(pa.float64()).to_numpy() for name in ("ts", "people", "usual_people")
    )
    # Of each stretch of time its busiest instant, so that thinning loses no peak.
    stretch_ms = np.ptp(ts) / _MAX_POINTS + 1
    stretches = np.split(np.arange(len(ts)), np.flatnonzero(np.diff(ts // stretch_ms)) + 1)
    kept = np.array([each[np.nan_to_num(people[each]).argmax()] for each in stretches])
    tips = [
        plots.Tip(
            f"{page.when(row['ts'])}: {in_words(page, row)}",
            page.href("/", at=str(row["ts"] // 1000)),
        )
        for row in rows.take(kept).to_pylist()
    ]
    # Time that was not counted is a gap, and not a slope.
    gaps = np.flatnonzero(np.diff(ts[kept]) > 2 * stretch_ms + 4 * STEP_MS) + 1
    for gap in gaps[::-1]:
        tips.insert(gap, plots.Tip("Not counted"))
    curves = {"area": people[kept], "usual": usual[kept]}
    curves = {style: np.insert(values, gaps, np.nan) for style, values in curves.items()}
    first = min(int(ts[0]), span.end - 10 * MINUTE_MS)
    drawn = plots.lines(
        "People over time, against the usual",
        plots.times(first, span.end, page.calendar),
        plots.numbers(np.append(people, usual), whole=True),
        np.insert(ts[kept], gaps, (ts[kept][gaps - 1] + ts[kept][gaps]) / 2),
        curves,
        tips,
    )
    earlier = f"Before {page.when(_first_people(page))}, only devices were counted."
    known = [("usual", "Usual")] * int(np.isfinite(usual).any())
    return joined(
        drawn,
        plots.legend(("c1", "People"), *known),
        *[remark(earlier)] * bool(ts[0] < _first_people(page)),
        *[remark(_GAPS)] * bool(np.isnan(people[kept]).any() and not page.sees_devices),
    )


def _history(page: PageContext, level: str, place: str | None, span: Window) -> pa.Table:
    equal_to = {"level": level} | ({"place": place} if place else {})
    spans = [page.span(w) for w in page.windows[-20 * _MAX_WINDOWS :] if w.start < span.end]
    closed = [each for each in spans if each.end > span.start][-_MAX_WINDOWS:]
    parts = [page.table("occupancy", each, None, **equal_to) for each in closed]
    newest = page.view.archive.of(LiveOccupancy).newest() or 0
    start, end = max([span.start, *(each.end for each in spans[-1:])]), min(span.end, newest + 1)
    row_filter = RowFilter(
        "occupancy", values=tuple((key, (value,)) for key, value in equal_to.items())
    )
    live = []
    for hour in range(start // HOUR_MS * HOUR_MS, end if start < end else 0, HOUR_MS):
        # Each live minute is read by itself, so only the present hour is read closely.
        if hour + HOUR_MS < newest:
            step_ms = STEP_MS * (2 if level == "site" else 4)
            read = partial(_live, page, row_filter, range(hour, hour + HOUR_MS, step_ms))
            known_as = (row_filter, hour, page.request.access, *page.windows[-1:])
            live.append(page.view.remembered(known_as, read))
        else:
            step_ms = MINUTE_MS if level == "site" else STEP_MS
            live.append(_live(page, row_filter, range(hour, end, step_ms)))
    parts += [each.filter(pc.field("ts") >= start) for each in live]
    rows = pa.concat_tables([plain("occupancy", SCHEMAS["occupancy"].empty_table()), *parts])
    return rows.filter((pc.field("ts") >= span.start) & (pc.field("ts") < span.end))


def _live(page: PageContext, row_filter: RowFilter, instants: range) -> pa.Table:
    view, access = page.view, page.request.access
    parts = [
        view.allowed(LazyChunk.of(ts, part), row_filter, access)
        for ts in instants
        for part in view.archive.of(LiveOccupancy).between(
            ts, ts + 1, levels_of(view.to_read(row_filter, access))
        )
    ]
    return plain("occupancy", pa.concat_tables([SCHEMAS["occupancy"].empty_table(), *parts]))
