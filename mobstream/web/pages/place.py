"""The lists of places, the search for one, and the history of one."""

import difflib
import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import pyarrow.compute as pc

from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, HOUR_MS
from mobstream.model.ids import ap_name
from mobstream.occupancy.places import LEVELS, place_names
from mobstream.web.pages import alerts, aps, charts, occupancy, rooms
from mobstream.web.pages.context import PageContext, Row, Values
from mobstream.web.pages.listing import ROWS_IN_A_CARD, Column, Listing
from mobstream.web.pages.occupancy import KINDS
from mobstream.web.requests import HttpError

_MOST_DAYS_IN_DETAIL = 15  # Over more, only each window's peak is drawn. Set by hand.
_LONGEST_NAME = 256


def values(page: PageContext) -> Values:
    """The place whose `name` is asked for, or those like it, or else a list of one level.

    Raises `HttpError` if no place has a name like that.
    """
    places, name = occupancy.at_moment(page), page.asked.get("name", "").strip()[:_LONGEST_NAME]
    if not name:
        levels = [level for level in KINDS if places[level] and level != "site"] or ["ap"]
        level = page.choice("level", list(dict.fromkeys([*levels, *KINDS])))
        listed = occupancy.listing(page, f"{level}s", level, places[level])
        return {"template": "places.html", "levels": levels, "level": level, "places": listed}
    wanted = [level for level in KINDS if page.asked.get("level") in (level, None)]
    if found := find(page, name, places, wanted):
        return _history(page, *found, places)
    rows = [row for level in KINDS for row in places[level]]
    if alike := [row for row in rows if name.casefold() in row["place"].casefold()]:
        listed = occupancy.listing(page, "found", "", alike)
        return {"template": "places.html", "levels": [], "level": None, "places": listed}
    near = difflib.get_close_matches(name, [row["place"] for row in rows], n=1)
    hint = f"; did you mean “{near[0]}”?" if near else ""
    raise HttpError(404, f"no AP, room, floor or building is called “{name}”{hint}")


def find(
    page: PageContext, name: str, places: dict[str, list[Row]], wanted: Sequence[str]
) -> tuple[str, str] | None:
    """The level and the own name of a place of a `wanted` level, in any letter case or by an alias.

    `places` are those of the moment. An aggregate reader finds no AP that the tables withhold.
    """
    inventory, known = page.view.inventory(), defaultdict[str, set[str | None]](set)
    for ap in inventory.aps:
        for level, place in zip(LEVELS, place_names(ap), strict=False):
            known[level].add(place)
    for level, rows in places.items():
        known[level].update(row["place"] for row in rows)
    known["site"].add(page.settings.site)
    for spelt in (str, str.casefold):
        for level in wanted:
            if same := [place for place in known[level] if place and spelt(place) == spelt(name)]:
                return level, min(same)
    with suppress(ValueError):
        if "ap" in wanted:
            listed = inventory.find(name := ap_name(name))
            unlisted = (ap for ap in _aps_ever(page, places) if ap.casefold() == name.casefold())
            return ("ap", own) if (own := listed.name if listed else next(unlisted, "")) else None
    return None


def _aps_ever(page: PageContext, places: dict[str, list[Row]]) -> list[str]:
    if page.sees_devices:
        return list(json.loads(page.view.archive.journal.all_names().body).values())
    return [row["place"] for row in aps.health(page, places["ap"])]


def _history(page: PageContext, level: str, name: str, places: dict[str, list[Row]]) -> Values:
    period, number = page.period(rooms.DAYS), LEVELS.index(level)
    own = [
        ap for ap in page.view.inventory().aps if level == "site" or place_names(ap)[number] == name
    ]
    inside = {(LEVELS[n], place) for ap in own for n, place in enumerate(place_names(ap)) if place}
    subjects = (name, *sorted(place for its, place in inside if LEVELS.index(its) < number))
    about = {"about": "site"} | ({} if level == "site" else {"subject": subjects})
    found: Values = {
        "template": "place.html",
        "level": level,
        "name": name,
        "period": period,
        "within": [
            (LEVELS[outer], place)
            for ap in own[:1]
            for outer, place in reversed(list(enumerate(place_names(ap))))
            if outer > number and place
        ],
        "building": own[0].building if own and level != "site" else None,
        "now": next((row for row in places[level] if row["place"] == name), None),
        "alerts": alerts.listing(
            page, "alerts", alerts.in_period(page, period, None, **about), ROWS_IN_A_CARD
        ),
        "parts": {
            part: occupancy.listing(page, f"{part}s", part, rows, ROWS_IN_A_CARD)
            for part in (LEVELS[number - 1 :: -1] if number else ())[: 1 if level == "site" else 3]
            if (rows := [row for row in places[part] if (part, row["place"]) in inside])
        },
    }
    ahead = "until" not in page.asked and period.end > page.newest
    span = Window(period.start, page.newest + DAY_MS if ahead else period.end)
    found["detailed"] = period.end - period.start <= _MOST_DAYS_IN_DETAIL * DAY_MS + HOUR_MS
    found["chart"] = charts.over_time(page, level, name, span) if found["detailed"] else None
    found |= (
        _of_ap(page, name, period, places) if level == "ap" else _use(page, level, name, period)
    )
    found["peak"] = _peak(found["total"], found["chart"])
    return found | {"forecast": _forecast(page, level, name) if ahead else None}


def _peak(total: Row | None, chart: charts.Chart | None) -> Row | None:
    """That of the closed windows, unless the chart has a higher count, as it may for today."""
    drawn = chart.peak if chart else None
    if not drawn or (total and (total["peak_people"] or 0) >= drawn["people"]):
        return total
    return {"peak_people": drawn["people"], "peak_ts": drawn["ts"]}


def _use(page: PageContext, level: str, name: str, period: Window) -> Values:
    table = rooms.utilisation(page, period, level).filter(pc.field("place") == name)
    rows = table.to_pylist()
    for row in rows:
        row["peak_ts"] = row["peak_ts"] if row["peak_people"] else None
        row["at"] = row["peak_ts"] and page.at(row["peak_ts"])
    total = next(iter(rooms.summed(table)), None)
    seats = total["capacity"] if total else None
    columns = [
        Column("window", "Day" if page.calendar.length_ms == DAY_MS else "Window", "window"),
        Column("peak_people", "Peak", "count"),
        Column("peak_ts", "At", "clock"),
        Column("mean_people", "Mean", digits=1, minor=True),
        Column("hours_used", "Hours used", digits=1),
        *[Column("hours_over", "Hours over", digits=1, minor=True)] * bool(seats),
    ]
    return {
        "total": total,
        "days": Listing(page, "days", rows, columns, per_page=ROWS_IN_A_CARD),
        "peaks": rows and charts.by_window(page, rows[::-1], "peak_people", limit=seats),
    }


def _of_ap(page: PageContext, name: str, period: Window, places: dict[str, list[Row]]) -> Values:
    signals = page.over(period, "signals", ap=name).to_pylist()
    signal_of = {row["window"]: row["finding"] for row in signals if row["finding"]}
    rows = [
        row | aps.verdict_of(row, signal)._asdict() | {"signal": signal}
        for row in page.over(period, "aps", ap=name).to_pylist()[::-1]
        for signal in [signal_of.get(row["window"])]
    ]
    columns = [
        Column("window", "Day" if page.calendar.length_ms == DAY_MS else "Window", "window"),
        Column("state", "State", "state", sorted_by="rank"),
    ]
    columns += aps.FIGURES
    return {
        "total": None,
        "health": next(
            (row for row in aps.health(page, places["ap"]) if row["place"] == name), None
        ),
        "days": Listing(page, "days", rows, columns, per_page=ROWS_IN_A_CARD, also=["signal"]),
        "peaks": rows and charts.by_window(page, rows[::-1], "peak_devices"),
        "visitors": _visitors(page, name) if page.sees_devices else None,
    }


def _forecast(page: PageContext, level: str, name: str) -> Listing:
    """The most that is expected in each of the coming hours."""
    hours: dict[int, float] = {}
    for row in charts.forecast(page, level, name, page.newest + DAY_MS).to_pylist():
        if row["usual_people"] is not None:
            hour = row["ts"] - page.calendar.local(row["ts"]).minute * 60_000
            hours[hour] = max(hours.get(hour, 0), row["usual_people"])
    rows = [{"hour": hour, "people": people} for hour, people in hours.items()]
    columns = [Column("hour", "Hour from", "time"), Column("people", "People expected, at most")]
    return Listing(page, "forecast", rows, columns, per_page=ROWS_IN_A_CARD)


def _visitors(page: PageContext, name: str) -> Listing | None:
    if not page.last_closed:
        return None
    stays = page.table("stays", page.span(page.last_closed), ap=name)
    stays = stays.append_column("s", pc.divide(pc.subtract(stays["end"], stays["start"]), 1000.0))
    totals = stays.group_by("device").aggregate([("s", "sum"), ("s", "count")])
    totals = totals.rename_columns({"s_sum": "seconds", "s_count": "stays"})
    columns = [Column("device", "Device", "device"), Column("stays", "Stays")]
    columns.append(Column("seconds", "In all", "duration"))
    rows = totals.sort_by([("seconds", "descending"), ("device", "ascending")])
    return Listing(page, "visitors", rows, columns, per_page=ROWS_IN_A_CARD)
