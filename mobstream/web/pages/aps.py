"""The health of the APs: the page that lists it, and the verdict on one."""

from collections import Counter
from typing import NamedTuple

from mobstream.model.calendar import Window
from mobstream.web.pages import alerts, occupancy
from mobstream.web.pages.context import PageContext, Row, Values
from mobstream.web.pages.listing import Column, Listing


class Verdict(NamedTuple):
    """An AP's state in words. The higher its `rank`, the sooner it should be looked at."""

    state: str
    tone: str
    rank: int


DEAD = Verdict("dead", "bad", 9)
_BY_ALERT = {
    "ap_silent": DEAD,
    "outage": Verdict("in an outage", "bad", 8),
    "overload": Verdict("overloaded", "warn", 6),
    "flapping": Verdict("a client flaps", "", 2),
}
_BY_FINDING = {
    "dead": DEAD,
    "overloaded": _BY_ALERT["overload"],
    "bad roaming": Verdict("bad roaming", "warn", 5),
    "idle": Verdict("idle", "warn", 3),
}
_ODD_SIGNAL, _RECOVERED = Verdict("odd signal", "warn", 4), Verdict("back in use", "good", 2)
_WITHHELD, _UNJUDGED = Verdict("too quiet to show", "", 1), Verdict("not judged yet", "", 1)
_HEALTHY = Verdict("healthy", "good", 0)
_NO_FIGURES = dict.fromkeys(("last_heard", "peak_devices", "roams", "pingpong_share", "finding"))
FIGURES = (
    Column("peak_devices", "Peak devices", "count"),
    Column("roams", "Roams", minor=True),
    Column("pingpong_share", "Ping-pong", "percent", minor=True),
)


def values(page: PageContext) -> Values:
    """Every AP, those in trouble first."""
    rows, chosen = health(page, occupancy.at_moment(page)["ap"]), page.asked.get("state")
    columns = [
        Column("place", "AP", "place"),
        Column("state", "State", "state", sorted_by="rank"),
        Column("where", "Where", "text", minor=True),
        Column("devices", "Devices", "count"),
        Column("usual", "Usual"),
        *(column._replace(minor=True) for column in FIGURES),
        *[Column("last_heard", "Last heard by then", "time", minor=True)] * page.sees_devices,
    ]
    shown = [row for row in rows if chosen in (None, row["state"])]
    return {
        "template": "aps.html",
        "states": Counter(row["state"] for row in rows),
        "aps": Listing(page, "aps", shown, columns, also=["signal"]),
    }


def health(page: PageContext, counted: list[Row]) -> list[Row]:
    """A row for each AP, from the alerts that hold at the moment and from the last closed window.

    `counted` are the APs' rows of `occupancy` at the moment.
    """
    span = page.span(window) if (window := page.last_closed) else Window(0, 0)
    judged = {row["ap"]: row for row in page.rows("aps", span)}
    signals = {row["ap"]: row["finding"] for row in page.rows("signals", span) if row["finding"]}
    listed = {ap.name: ap for ap in page.view.inventory().aps}
    now = {row["place"]: row for row in counted}
    lasting = [row for row in alerts.holding(page) if row["kind"] in _BY_ALERT]
    lasting.sort(key=_urgency)
    # Kept apart, since an AP may have the name of a building.
    outages = {row["subject"]: row for row in lasting if row["kind"] == "outage"}
    own = {row["subject"]: row for row in lasting if row["kind"] != "outage"}
    rows = []
    for name in sorted({*listed, *judged, *now, *own}):
        ap, count = listed.get(name), now.get(name, {"devices": None, "usual": None})
        subjects = []
        if not count["devices"]:  # One that has devices is no part of an outage.
            subjects += [ap.building or ""] if ap else []
            subjects += [page.settings.site] * ((count["usual"] or 0) >= 1)
        about_it = [own.get(name), *map(outages.get, subjects)]
        alert = max(filter(None, about_it), key=_urgency, default=None)
        later = bool(count["devices"]) and page.moment.ts >= span.end
        verdict = verdict_of(judged.get(name), signals.get(name), in_use_since=later)
        if alert and _urgency(alert) >= verdict.rank:
            verdict = _BY_ALERT[alert["kind"]]
        rows.append(
            _NO_FIGURES
            | judged.get(name, {})
            | verdict._asdict()
            | {"place": name, "devices": count["devices"], "usual": count["usual"]}
            | {"where": ap and (ap.room_name or ap.floor_name or ap.building)}
            | {"signal": signals.get(name), "alert": alert and alert["id"]}
        )
    return sorted(rows, key=_worst_first)


def _worst_first(row: Row) -> tuple[int, float]:
    """A large site may have hundreds that roam badly, so those with the most bounces lead.

    >>> bad = {"rank": 5, "finding": "bad roaming", "pingpong_share": 0.5}
    >>> _worst_first(bad | {"roams": 900}) < _worst_first(bad | {"roams": 20})
    True
    """
    bounces = (row["roams"] or 0) * (row["pingpong_share"] or 0)
    return -row["rank"], -bounces if row["finding"] == "bad roaming" else 0


def _urgency(alert: Row) -> int:
    return _BY_ALERT[alert["kind"]].rank


def verdict_of(judged: Row | None, signal: str | None, *, in_use_since: bool = False) -> Verdict:
    """From an AP's row of `aps` and its signal finding, in one closed window."""
    if judged and judged["finding"]:
        recovered = in_use_since and judged["finding"] in ("dead", "idle")
        return _RECOVERED if recovered else _BY_FINDING[judged["finding"]]
    if signal:
        return _ODD_SIGNAL
    if not judged:
        return _UNJUDGED
    return _WITHHELD if judged["peak_devices"] is None else _HEALTHY
