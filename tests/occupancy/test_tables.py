"""`forecast`, `utilisation` and `aps`, and what a directory of format 1 makes of them."""

import tarfile
from datetime import date
from pathlib import Path

import pytest

from mobstream.datadir import DataDir
from mobstream.journal.host_clock import Cutoff
from mobstream.journal.records import FOR_EVER
from mobstream.results.retention import Cutoffs, expire
from mobstream.web.access import Access
from tests.occupancy.sites import BARE, CAMPUS, Counts, asked, crowd, in_order, page, visit
from tests.support.field import InProcessSite, at, join, leave, seconds, seen


def mornings(days, size=20, ap="desk"):
    return [event for day in days for event in crowd(size, "09:00", "12:00", ap, day)]


def test_after_a_quiet_week_the_usual_is_that_of_term_from_its_second_day(field):
    weekdays = [day for day in range(7, 22) if day % 7 < 5]
    site = field(BARE, inventory=CAMPUS).replay(mornings(range(7), 2) + mornings(weekdays, 60))
    found = Counts(asked(site, "occupancy", Access.DEVICES, place="library"))
    assert [found("library", "10:00", day, "usual") for day in weekdays[1:]] == [60] * 10
    assert {row["unusual"] for (_, ts), row in found.rows.items() if ts > at("00:00", 14)} == {None}


def test_the_forecast_is_the_usual_of_the_next_24_hours_for_every_reader(field):
    site = field(BARE, "occupancy.people_scale=1.5", inventory=CAMPUS)
    assert site.rows("forecast") == []
    rows = site.replay(in_order(mornings(range(2)) + mornings(range(2), 1, "office"))).rows(
        "forecast"
    )
    found = Counts(rows)
    assert sorted({ts for _, ts in found.rows}) == list(
        range(int(at("00:00", 2)), int(at("00:00", 3)), 300)
    )
    assert list(found.rows["library/reading", at("10:00", 2)].values())[3:] == [20, 30, 40]
    assert found("library", "10:00", 2, "usual") == 21
    assert asked(site, "forecast", Access.DEVICES, limit="1000") == rows
    shown = Counts(asked(site, "forecast", since="2025-01-08T09:55", until="2025-01-08T10:05"))
    assert {ts for _, ts in shown.rows} == {at("09:55", 2), at("10:00", 2)}
    usual = [shown(place, "10:00", 2, "usual") for place in ("office", "library", "campus")]
    assert usual == [None, 20, 20]


def test_the_forecast_follows_the_live_minute_and_its_pages_repeat_no_row(field):
    site = field(BARE, inventory=CAMPUS, live=True).publish(*mornings([0]))
    site.publish(seen("08:11", "early", "door") | {"ts": at("08:11", 1)})
    rows, query = page(site, "forecast", {"level": "site", "limit": "4"}.items(), Access.DEVICES)
    site.publish(seen(at("08:21", 1), "early", "door"))
    rows += page(site, "forecast", query, Access.DEVICES)[0]
    assert [seconds(row["ts"]) - at("08:15", 1) for row in rows] == list(range(0, 2400, 300))
    assert Counts(site.rows("forecast"))("library", "10:00", 1, "usual_people") == 20


def test_the_calendar_reaches_the_forecast(field, tmp_path):
    (tmp_path / "calendar.csv").write_text("start,end,kind\n2025-01-13,2025-01-13,Holiday\n")
    site = field(BARE, f"calendar={tmp_path / 'calendar.csv'}", inventory=CAMPUS)
    site.replay(mornings(range(5)) + mornings((5, 6), 2))
    assert Counts(site.rows("forecast"))("library", "10:00", 7, "usual") == 2


USE = in_order(
    [
        *crowd(30, "09:00", "11:00", "desk"),
        *crowd(15, "10:00", "10:30", "shelf"),
        *visit("20:00", "21:00", "cleaner", "desk"),
        *visit("14:00", "17:00", "clerk", "office"),
    ]
)


def figures(site, place):
    [row] = [
        r
        for r in site.rows("utilisation")
        if (r["place"], r["window"][:10]) == (place, "2025-01-06")
    ]
    return [
        row["peak_ts"] and row["peak_ts"][11:16] if name == "peak_ts" else row[name]
        for name in list(row)[3:]
    ]


def test_utilisation_is_kept_for_good_but_not_what_it_says_of_a_few(field):
    site = field(BARE, inventory=CAMPUS).replay([*USE, *mornings([20])])
    reading = [40, 45, "10:00", round(68.5 / 24, 2), 2, 0.5]
    assert figures(site, "library/reading") == reading
    assert figures(site, "library/office") == [4, 1, "14:00", 0.12, 3, 0]
    assert figures(site, "hall") == [None, 0, None, 0, 0, None]
    expire(site.archive, Cutoffs(Cutoff(FOR_EVER), Cutoff(FOR_EVER), site.seq))
    assert not asked(site, "occupancy", window="2025-01-06")
    assert figures(site, "library/reading") == reading
    assert figures(site, "library/office") == [4, *[None] * 5]
    assert figures(site, "hall") == [None, 0, None, 0, 0, None]
    shown = asked(site, "utilisation", window="2025-01-06", level="room")
    assert [row["peak_people"] for row in shown] == [None, 45, None]


def findings(site, finding):
    rows = [row for row in site.rows("aps") if row["finding"] == finding]
    return sorted({(row["ap"], int(seconds(row["window"]) - at("00:00")) // 86400) for row in rows})


def test_load_roams_and_idleness(field):
    events = crowd(61, "09:00", "09:20", "bar") + crowd(61, "09:00", "09:10", "bed")
    for device in range(4):
        events += [join(at("10:00") + 60 * n, device, ("desk", "shelf")[n % 2]) for n in range(12)]
    site = field(BARE, inventory=CAMPUS).replay([*events, *mornings(range(1, 8), 1)])
    first = {row["ap"]: list(row.values())[2:] for row in site.rows("aps")[:6]}
    assert first["bar"] == ["2025-01-06T09:20:00+00:00", 61, 0, None, "overloaded"]
    assert first["shelf"] == ["2025-01-06T10:11:00+00:00", 4, 24, 1, "bad roaming"]
    assert (first["bed"][-1], first["door"]) == (None, [None, 0, 0, None, "idle"])
    assert ("bed", 6) not in findings(site, "idle") and ("bed", 7) in findings(site, "idle")


@pytest.mark.parametrize(
    ("instead", "dead"), [("office", [("desk", 14), ("desk", 15)]), (None, [])]
)
def test_an_ap_is_dead_if_its_class_goes_next_door_and_not_if_it_is_cancelled(field, instead, dead):
    events = [e for day in range(17) for e in crowd(10, "09:00", "11:00", "office", day)]
    events += [e for day in (*range(14), 16) for e in crowd(20, "09:00", "11:00", "desk", day)]
    if instead:
        events += [e | {"ap": instead} for e in crowd(20, "09:00", "11:00", "desk", 14)]
    site = field(BARE, inventory=CAMPUS).replay(in_order(events))
    assert findings(site, "dead") == dead


def cafe(until_h):
    """Customers who come and go, so that the feed is alive and reports leaves."""
    starts = range(int(at("06:00")), int(at(f"{until_h}:00")) - 300, 300)
    return [event for ts in starts for event in visit(ts, ts + 280, f"customer{ts}", "bar")]


@pytest.mark.parametrize("length", ["1h", "24h"])
@pytest.mark.parametrize(
    ("leaving", "feed_until_h", "dead"),
    [(0, 15, [("desk", 0)]), (0, 11, []), (54, 15, [])],
    ids=["cut off", "the feed stops", "a few leaves are lost"],
)
def test_timeouts_show_a_dead_ap_only_if_nothing_else_explains_them(
    field, length, leaving, feed_until_h, dead
):
    events = [join("10:50", f"stuck{n}", "desk") for n in range(6)]
    events += [e for n in range(leaving) for e in visit("10:00", "10:55", n, "desk")]
    events += [*cafe(feed_until_h), leave("16:00", "last", "bar")]
    site = field(BARE, f"window.length={length}", inventory=CAMPUS).replay(in_order(events))
    assert findings(site, "dead") == dead


def test_format_1_keeps_its_usual_its_live_rows_and_its_events(tmp_path, cleanup):
    with tarfile.open(Path(__file__).parents[1] / "formats" / "1.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    DataDir.open(tmp_path / "data")
    site = InProcessSite(tmp_path / "data", key=None)
    cleanup.callback(site.close)

    def of_site(table, day, access=Access.DEVICES):
        rows = asked(site, table, access, level="site", window=str(date(2025, 1, day)))
        return {row["ts"][11:16]: row for row in rows}

    for day in (7, 8):  # A closed window, and live rows.
        exact, shown = (
            of_site("occupancy", day, a)["12:00"] for a in (Access.DEVICES, Access.AGGREGATES)
        )
        assert exact["devices"] >= shown["devices"] >= 5 and exact["usual"] > 0
        assert (exact["people"], exact["unusual"], shown["people"]) == (None, None, None)
    assert of_site("forecast", 8)["15:00"]["usual"] > 0
    live = of_site("occupancy", 8)["12:00"]
    site.catch_up().replay((tmp_path / "rest.jsonl").read_bytes())
    final = of_site("occupancy", 8)["12:00"]
    assert final["devices"] == live["devices"] and final["people"] > 0 and final["usual"] > 0
    assert of_site("forecast", 9)["12:00"]["usual_people"] > 0
    assert not any(row["failed"] for row in site.rows("windows"))
