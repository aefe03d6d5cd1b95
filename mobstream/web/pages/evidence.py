"""The page of one alert: its evidence, at its own time, and what can be done about it."""

from collections import defaultdict

from mobstream.alerts.declarations import WINDOW_DETECTORS
from mobstream.alerts.store import AlertStore
from mobstream.alerts.watch import Watches
from mobstream.model.alert import DEVICE, Alert
from mobstream.model.calendar import Window
from mobstream.model.events import DAY_MS, HOUR_MS, LEAVE, MINUTE_MS, ends
from mobstream.results.query import Device
from mobstream.web.pages import alerts, charts, device, occupancy, place, whereabouts
from mobstream.web.pages.context import PageContext, Row, Values
from mobstream.web.requests import HttpError

# How much is shown around an alert. These are set by hand.
_BEFORE_MS, _AFTER_MS = 3 * HOUR_MS, 2 * HOUR_MS  # Of a device's reports.
_CLOSE_MS = 30 * MINUTE_MS  # Of the list of those.
_DAYS_BEFORE = 7  # Of a device's habits.
_AROUND_MS = 12 * HOUR_MS  # Of a place's counts.
_OF_DEVICE_COUNTS = ("ap_silent", "outage", "overload", "flapping", "feed_silent")
_LEVELS_OF_SUBJECT = {
    **dict.fromkeys(("ap_silent", "overload", "flapping"), ("ap",)),
    "outage": ("building",),
    "over_capacity": ("room",),
    "surge": ("room", "building", "ap"),
}
"""Places of two levels may share a name, as floor 1 and room 1 do. Other kinds show the site."""


def values(page: PageContext) -> Values:
    """Raises `HttpError` if there is no alert with that `id` which this reader may see."""
    store = page.view.archive.of(AlertStore)
    stored = store.get(page.asked["id"].strip().lower())
    if not (rows := alerts.rows_of(page, stored)):
        if page.sees_devices:
            raise HttpError(404, "there is no such alert; it may have expired or been revised away")
        raise HttpError(403, "no alert about the site has that id; others need the device token")
    [row], alert = rows, stored[0].alert
    page.asked.setdefault("at", page.at(alert.ts))
    now = page.status["taken"]
    found: Values = {
        "template": "alert.html",
        "alert": row,
        "harmless": any(mark.id == alert.id for mark in store.harmless()),
        "acknowledged": bool(stored[0].acknowledged),
        "silences": {
            number: silence
            for number, silence in store.silences().items()
            if page.sees_devices
            and (silence.covers(alert, now) or silence.covers(alert, page.newest))
        },
    }
    return found | (_of_device(page, alert) if alert.about == DEVICE else _of_place(page, alert))


def _of_device(page: PageContext, alert: Alert) -> Values:
    subject = page.view.device(alert.subject)
    watched = page.view.archive.of(Watches).waiting().keys() & set(subject.labels)
    of_a_day = alert.kind in {detector.kind for detector in WINDOW_DETECTORS}
    span = Window(alert.ts - _BEFORE_MS, alert.ts + _AFTER_MS)
    # A live clone is found at an event, and one at a window's close is not.
    reports = whereabouts.reports(page, subject, span)
    positions = page.rows("positions", span, subject)
    live = any(row["ts"] == alert.ts for row in (*reports, *positions))
    if of_a_day and not live:
        return {"watched": bool(watched), "habits": _habits(page, alert, subject)}
    sessions = _sessions(reports, page.settings.timeout_ms)
    named = [name for name in alert.places if name in sessions]
    lanes = {ap: sessions[ap] for ap in dict.fromkeys([*named, *sessions])}
    return {
        "watched": bool(watched),
        "span": span,
        "sides": [_side(page, ap, sessions[ap], alert.ts) for ap in named[:2]],
        "timeline": whereabouts.timeline(page, dict([*lanes.items()][:8]), span) if lanes else None,
        "reports": device.report_listing(
            page, [r for r in reports if abs(r["ts"] - alert.ts) <= _CLOSE_MS]
        ),
        "positions": device.position_listing(page, positions),
    }


def _sessions(reports: list[Row], timeout_ms: int) -> dict[str, list[Row]]:
    """Each AP's runs of reports. Unlike stays, those of two APs may overlap."""
    sessions: dict[str, list[Row]] = defaultdict(list)
    for report in reports:
        own, ts = sessions[report["ap"]], report["ts"]
        if (
            not own
            or own[-1]["left"]
            or (report["event"] != "leave" and ts - own[-1]["end"] > timeout_ms)
        ):
            own.append({"ap": report["ap"], "start": ts, "end": ts, "reports": 0})
            own[-1]["joined"] = report["event"] in ("join", "stay")
        last = own[-1]
        last |= {"end": max(last["end"], report["end"]), "left": report["event"] == "leave"}
        last["reports"] += 1
    return dict(sessions)


def _side(page: PageContext, name: str, sessions: list[Row], ts: int) -> Row:
    """An AP, and its last session that had begun by the time of the alert."""
    session = [each for each in sessions if each["start"] <= ts][-1:] or sessions
    ap = page.view.inventory().find(name)
    return session[0] | {"where": ap and (ap.room_name or ap.floor_name or ap.building)}


def _habits(page: PageContext, alert: Alert, subject: Device) -> dict[str, charts.Chart]:
    """The alert's day above the days before it, for the device and any other that it names."""
    day, found = page.days.window_at(alert.ts), {}
    week = Window(page.shifted(day.start, -_DAYS_BEFORE), day.end)
    devices = {alert.subject: subject} | (
        {alert.peer: page.view.device(alert.peer)} if alert.peer else {}
    )
    for name, each in devices.items():
        starts = [page.shifted(day.start, -back) for back in range(_DAYS_BEFORE + 1)]
        lanes: dict[int, list[Row]] = {start: [] for start in starts}
        for stay in page.over(week, "stays", each).to_pylist():
            if (start := page.days.window_at(stay["start"]).start) in lanes:
                lanes[start].append(stay | {"shift_ms": day.start - start})
        if any(lanes.values()):
            named = {page.when(start, "%a %Y-%m-%d"): stays for start, stays in lanes.items()}
            found[name] = whereabouts.timeline(page, named, day)
    return found


def _of_place(page: PageContext, alert: Alert) -> Values:
    places = occupancy.at_moment(page)
    levels = _LEVELS_OF_SUBJECT.get(alert.kind, ())
    level, name = place.find(page, alert.subject, places, levels) or ("site", page.settings.site)
    count = "devices" if alert.kind in _OF_DEVICE_COUNTS else "people"
    until = min(alert.end or page.newest, alert.ts + 2 * DAY_MS)
    span = Window(alert.ts - _AROUND_MS, max(until, alert.ts) + _AROUND_MS // 2)
    silent = alert.kind == "ap_silent" and page.sees_devices
    return {
        "level": level,
        "place": name,
        "count": count,
        "then": next((row for row in places[level] if row["place"] == name), None),
        "chart": charts.over_time(page, level, name, span, count),
        "last_word": _last_word(page, name, alert.ts) if silent else None,
    }


def _last_word(page: PageContext, ap: str, ts: int) -> Row | None:
    """An AP's last event up to a time, and the devices that it had just before."""
    there = whereabouts.among("ap", whereabouts.radios_of(page, {ap}))
    before, found = page.view.archive.store.before(page.calendar.window_at(ts).start), None
    # Closed windows know the rest. With none, a dead AP is found within a few days.
    since = max(page.span(before).end if before else 0, ts - 3 * DAY_MS)
    for end in range(ts + 1, since, -HOUR_MS):
        rows = whereabouts.associations(page, Window(max(end - HOUR_MS, since), end), there)
        if len(rows):
            last = rows[(heard := ends(rows).clip(max=ts)).argmax()]
            found = {"ts": int(heard.max()), "leave": last["action"] == LEAVE}
            break
    for row in page.rows("aps", page.span(before), ap=ap) if before and not found else ():
        found = row["last_heard"] and {"ts": row["last_heard"], "leave": False}
    if not found:
        return None
    span = Window(found["ts"] - 10 * MINUTE_MS, found["ts"] + 1)
    counts = [row["devices"] for row in page.rows("occupancy", span, level="ap", place=ap)]
    return found | {"devices": max(counts, default=None)}
