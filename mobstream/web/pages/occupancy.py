"""Occupancy at the page's moment: each place's people against its seats and its usual."""

from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from mobstream.model.calendar import Window
from mobstream.occupancy.tables import STEP_MS
from mobstream.results.progress import PEOPLE_FROM
from mobstream.web.pages.context import UNKNOWN, PageContext, Row
from mobstream.web.pages.listing import ROWS_A_PAGE, Column, Listing

KINDS = {"building": "Building", "floor": "Floor", "room": "Room", "ap": "AP", "site": "Site"}
COLOURS = {
    "c1": "Not marked unusual",
    "c2": "Unusually busy or over capacity",
    "c0": "Unusually quiet",
}
_MARKS = {"high": "unusually busy", "low": "unusually quiet"}


def at_moment(page: PageContext) -> dict[str, list[Row]]:
    """The places of each level at the last count up to the moment.

    Those that stand out come first, by how far they are from the usual; then the busiest.
    """
    ts = page.moment.ts
    rows = with_people(page, page.table("occupancy", Window(max(ts + 1 - STEP_MS, 0), ts + 1)))
    levels: dict[str, list[Row]] = defaultdict(list)
    for row in rows.filter(pc.equal(rows["ts"], pc.max(rows["ts"]))).to_pylist():
        levels[row["level"]].append(_judged(row))
    for places in levels.values():
        places.sort(key=lambda row: (-row["departure"], -(row["people"] or 0)))
    return levels


def _judged(row: Row) -> Row:
    people, usual, seats = row["people"] or 0, row["usual_people"] or 0, row["capacity"]
    over = bool(seats and people > seats)
    state = ", ".join(filter(None, [_MARKS.get(row["unusual"]), "over capacity" * over]))
    # On the scale of square roots, chance variation is the same at any size.
    departure = abs(people**0.5 - usual**0.5) + 1 if state else 0
    row["full"] = people / seats if seats and row["people"] is not None else None
    row["colour"] = "c1" if not state else "c2" if over or row["unusual"] == "high" else "c0"
    return row | {"state": state or None, "tone": "warn", "departure": departure}


def first_people(page: PageContext) -> int:
    """Before this time, the rows are those of release 0.1.0, which counted only devices."""
    return page.view.archive.progress.counter(PEOPLE_FROM) or 0


def with_people(page: PageContext, rows: pa.Table) -> pa.Table:
    """Rows of `occupancy`, in which devices stand for people where those were not counted."""
    if not (first := first_people(page)):
        return rows
    for name, old in (("people", "devices"), ("usual_people", "usual")):
        column = pc.if_else(pc.less(rows["ts"], first), rows[old], rows[name])
        rows = rows.set_column(rows.column_names.index(name), rows.field(name), column)
    return rows


def in_words(page: PageContext, row: Row, count: str = "people") -> str:
    """A row's count and its usual, as in "12, usually 30"."""
    usual = row["usual_people" if count == "people" else "usual"]
    mark = _MARKS.get(row["unusual"]) if count == "people" else None
    usually = "" if usual is None else f", usually {usual:,.0f}"
    return page.count(row, count) + usually + (f" ({mark})" if mark else "")


def against_usual(row: Row) -> str:
    """How far a row's people are from the usual, as in "+25%"."""
    people, usual = row["people"], row["usual_people"]
    if people is None or not usual or usual < 1:
        return UNKNOWN
    return f"{round(100 * (people / usual - 1)):+,}%".replace("-", "−")


def listing(
    page: PageContext, name: str, level: str, rows: list[Row], per_page: int = ROWS_A_PAGE
) -> Listing:
    """Places with a bar each. A bar's track is the place's seats, or else the largest count."""
    largest = max([1, *(row[key] or 0 for row in rows for key in ("people", "usual_people"))])
    for row in rows:
        people, usual = row["people"] or 0, row["usual_people"] or 0
        track = max(row["capacity"] or largest, people, usual)
        row["bar"], row["tick"] = people / track, usual / track
    seats = [Column("capacity", "Seats", minor=True), Column("full", "Full", "percent")]
    more = [Column("devices", "Devices", "count", minor=True)]
    more += [Column("dwell_s", "Dwell", "duration", minor=True)]
    columns = [
        Column("place", KINDS.get(level, "Place"), "place"),
        Column("bar", "", "meter"),
        Column("people", "People", "count"),
        Column("usual_people", "Usual"),
        *seats * any(row["capacity"] for row in rows),
        *more * (per_page == ROWS_A_PAGE),
    ]
    return Listing(page, name, rows, columns, per_page=per_page, also=["state"])
