"""Faults that operators of such systems meet, each with its right result."""

import time

import pytest

from mobstream.intake.validation import NO_READING, STALE
from tests.support.field import at, fix, join, leave, scan, seen, stay

RADIOS = "ap,aliases\nA,00:00:5e:00:53:a1;00:00:5e:00:53:a2\n"
SURVEY = [
    {"type": "scan", "x": 0, "y": 0, "rssi": {"A": -50, "B": -60, "C": -90}},
    {"type": "scan", "x": 30, "y": 0, "rssi": {"A": -70, "B": -75, "C": -40}},
]


def test_the_old_aps_leave_comes_after_the_roam(field):
    events = [
        join("09:00", "d1", "A"),
        join("09:10", "d1", "B"),
        leave("09:15", "d1", "A"),
        leave("09:30", "d1", "B"),
    ]
    assert field().replay(events).stays() == [
        ("d1", "A", "09:00", "09:10", "roam"),
        ("d1", "B", "09:10", "09:30", "leave"),
    ]


@pytest.mark.parametrize("left", ["09:10:00", "09:10:00.4", "09:10:01"])
def test_changing_radio_within_one_ap_is_no_move(field, left):
    events = [
        join("09:00", "d1", "00:00:5e:00:53:a1"),
        join("09:10", "d1", "00:00:5e:00:53:a2"),
        leave(left, "d1", "00:00:5e:00:53:a1"),
        leave("09:30", "d1", "00:00:5e:00:53:a2"),
    ]
    assert field(inventory=RADIOS).replay(events).stays() == [
        ("d1", "A", "09:00", "09:30", "leave")
    ]


def test_ping_pong_loses_no_time_and_counts_none_twice(field):
    flapping = [join(at("09:00") + 30 * step, "d1", "AB"[step % 2]) for step in range(20)]
    others = [stay("09:00", "a", "A", 600), stay("09:00", "b", "B", 600)]
    site = field().replay([*flapping, leave("09:10", "d1", "B"), *others])
    assert site.edges() == {("a", "d1"): 300, ("b", "d1"): 300}


def test_a_stay_whose_leave_never_comes_times_out(field):
    site = field().replay(
        [join("09:00", "d1", "A"), seen("09:10", "d1", "A"), join("14:00", "d2", "A")]
    )
    assert site.stays()[0] == ("d1", "A", "09:00", "11:10", "timeout")
    assert site.edges() == {}


def test_a_shorter_report_of_the_same_stay_changes_nothing(field):
    site = field().publish(stay("09:00", "d1", "A", 600)).publish(stay("09:00", "d1", "A", 598))
    assert site.flush().stays() == [("d1", "A", "09:00", "09:10", "duration")]
    assert site.rows("stays")[0]["end"].endswith("09:10:00+00:00")


def test_one_ap_in_many_spellings(field):
    inventory = "ap,aliases\nheron-2f-01,00:00:5e:00:53:a0 00:00:5e:00:53:a1 00:00:5e:00:53:a2\n"
    names = [
        "heron-2f-01:eduroam",
        "00-00-5E-00-53-A1:eduroam",
        "00:00:5e:00:53:a2:lab:iot",
        "0000.5e00.53a0",
        "wren-1f-01",
    ]
    site = field(inventory=inventory)
    site.replay([stay("09:00", f"d{number}", name, 600) for number, name in enumerate(names)])
    assert [ap for _, ap, *_ in site.stays()] == ["heron-2f-01"] * 4 + ["wren-1f-01"]
    assert len(site.edges()) == 6
    assert site.rows("windows")[0]["unknown_aps"] == "wren-1f-01"


def test_one_bad_clock_closes_nothing(field):
    now = at("12:00")
    site = field(now=lambda: int(now) * 1000)
    site.publish(join("11:00", "d0", "A"))
    site.publish(join(now + 86400, "d1", "A"), join(5, "d1", "A"))
    site.publish(join(now, "d2", "A"))
    assert site.rejects() == {"ts is in the future": 1, "ts is before the year 2000": 1}
    assert (site.rows("windows"), site.late) == ([], 0)
    now = at("25:00")
    assert site.flush().edges() == {("d0", "d2"): 3600}


def test_stale_retained_messages_make_no_presence(field):
    now, place = time.time(), {"lat": 52.1, "lon": 9.2}
    stale = [
        fix(now - 3 * 86400, "d1", **place),
        {"type": "scan", "device": "d2", "rssi": {"A": -50}},
    ]
    site = field(survey=SURVEY).publish(retained=[*stale, fix(now - 60, "d3", **place)]).flush()
    assert site.rejects() == {STALE: 2}
    assert {row["device"] for row in site.rows("nodes") + site.rows("positions")} == {"d3"}


def test_latitude_and_longitude_zero_is_no_fix(field):
    events = [fix("09:00", name, lat=0, lon=0) for name in ("d1", "d2")]
    site = field().replay([*events, fix("09:00", "d3", lat=51.2, lon=0)])
    assert site.edges() == {}
    assert [(row["device"], row["lon"]) for row in site.rows("positions")] == [("d3", 0)]
    assert site.rejects() == {"no fix: lat and lon are both 0": 2}


@pytest.mark.parametrize("shape", ["list", "rows"])
def test_rssi_that_means_no_reading_is_set_aside(field, shape):
    values = [-70, 127, 0, 100, "-72"]
    survey = [{"type": "scan", "x": -dbm, "y": 0, "rssi": {"A": dbm}} for dbm in range(-75, -65)]
    by_shape = {
        "list": [scan("09:00", "d1", {"A": values})],
        "rows": [scan("09:00", "d1", value) | {"ap": "A"} for value in values],
    }
    site = field(survey=survey).replay(by_shape[shape])
    assert [row["x"] for row in site.rows("positions")] == [71]
    assert site.rejects() == {NO_READING: 3}
    assert site.rows("windows")[0]["events"] == 1


def test_unheard_aps(field):
    events = [scan("09:00", "d1", {"A": -51, "B": -61}), scan("09:00", "d2", {"Z": -40})]
    [position] = field(survey=SURVEY).replay(events).rows("positions")
    assert (position["device"], position["source"]) == ("d1", "scan")
    assert position["x"] < 5


def test_random_macs_heard_once_are_not_nodes(field):
    passers = [scan("09:00", f"06:00:00:00:00:{n:02x}", {"A": -50, "B": -60}) for n in range(20)]
    week = [stay(at("08:00", day), "02:00:5e:10:00:01", "A", 30000) for day in range(7)]
    site = field(survey=SURVEY).replay(passers + week)
    assert {row["device"] for row in site.rows("nodes")} == {"02:00:5e:10:00:01"}
    assert [row["nodes"] for row in site.rows("windows")] == [1] * 7


def test_a_new_node_has_no_mobility_and_the_share_of_new_nodes_is_reported(field):
    days = ["abc", "abcd"]
    site = field().replay(
        [stay(at("09:00", day), name, "A", 600) for day, names in enumerate(days) for name in names]
    )
    assert [row["mobility"] is None for row in site.rows("nodes")[3:]] == [False] * 3 + [True]
    assert [row["new_share"] for row in site.rows("windows")] == [1, 0.25]
