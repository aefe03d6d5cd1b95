import random

import numpy as np
import pytest

from tests.support.field import MONDAY, at, join, leave, seconds, seen, stay
from tests.support.oracles import ap_by_second


def test_a_late_leave_restores_a_stay_that_timed_out(field):
    site = field().replay([join("09:00", "d1", "A"), leave("15:00", "d1", "A")])
    assert site.stays() == [("d1", "A", "09:00", "15:00", "leave")]


def test_a_join_in_between_prevents_the_restoring(field):
    site = field().replay(
        [join("09:00", "d1", "A"), join("14:00", "d1", "A"), leave("15:00", "d1", "A")]
    )
    assert site.stays() == [
        ("d1", "A", "09:00", "11:00", "timeout"),
        ("d1", "A", "14:00", "15:00", "leave"),
    ]


def test_a_leave_alone_makes_no_stay_and_no_node(field):
    site = field().replay([leave("09:00", "d1", "A")])
    assert (site.stays(), site.rows("nodes")) == ([], [])
    assert site.rows("windows")[0]["events"] == 1


def test_a_stay_over_midnight_counts_in_both_windows(field):
    events = [join("23:00", name, "A") for name in "ab"] + [
        leave("24:30", name, "A") for name in "ab"
    ]
    site = field().replay(events)
    assert (site.edges(0), site.edges(1)) == ({("a", "b"): 3600}, {("a", "b"): 1800})
    assert [row[4] for row in site.stays()] == ["window", "window", "leave", "leave"]


def test_a_whole_stay_fills_days_that_have_no_other_event(field):
    site = field().replay([stay("12:00", name, "A", 2 * 86400) for name in "ab"])
    assert [site.edges(day)["a", "b"] for day in range(3)] == [43200, 86400, 43200]
    assert [row["events"] for row in site.rows("windows")] == [2, 0, 0]


def test_a_join_elsewhere_ends_a_whole_stay_for_good(field):
    site = field().replay([stay("20:00", "d1", "A", 36000), stay("21:00", "d1", "B", 600)])
    assert site.stays() == [
        ("d1", "A", "20:00", "21:00", "roam"),
        ("d1", "B", "21:00", "21:10", "duration"),
    ]


def test_a_leave_ends_a_whole_stay_for_good(field):
    site = field().replay([stay("20:00", "d1", "A", 36000), leave("21:00", "d1", "A")])
    assert site.stays() == [("d1", "A", "20:00", "21:00", "leave")]


def test_a_whole_stay_that_arrives_after_its_first_window_counts_in_the_open_one(field):
    site = field().publish(join("22:00:00.5", "d1", "A")).publish(join("25:00", "other", "B"))
    site.publish(stay("22:00", "d1", "A", 36000), stay("23:00", "d2", "A", 7200))
    assert site.late == 2
    assert site.flush().edges(1) == {("d1", "d2"): 3600}
    assert ("d1", "A", "00:00", "08:00", "duration") in site.stays()


def test_a_keep_alive_does_not_stretch_a_stated_duration(field):
    site = field().replay([stay("09:00", "d1", "A", 600), seen("09:05", "d1", "A")])
    assert site.stays() == [("d1", "A", "09:00", "09:10", "duration")]


def test_whole_stays_that_touch_are_one(field):
    site = field().replay([stay("09:00", "d1", "A", 600), stay("09:10", "d1", "A", 600)])
    assert site.stays() == [("d1", "A", "09:00", "09:20", "duration")]


@pytest.mark.parametrize("seed", range(8))
def test_stays_match_the_oracle_across_windows(field, seed):
    chance = random.Random(seed)
    events = [
        chance.choice([join, leave, seen])(
            at("00:00") + 10 * step, f"d{device}", chance.choice("ABC")
        )
        for device in range(12)
        for step in chance.sample(range(360), chance.randrange(1, 60))
    ]
    events += [leave(e["ts"], e["device"], chance.choice("ABC")) for e in events[::5]]
    site = field("window.length=10m", "stays.timeout=150s").replay(events)
    for start in range(MONDAY, MONDAY + 3600, 600):
        expected = ap_by_second(events, start, start + 600, 150)
        painted = {device: np.full(600, "", object) for device in expected}
        for row in site.rows("stays"):
            first, stop = (int(seconds(row[edge])) - start for edge in ("start", "end"))
            if 0 <= first < 600:
                assert set(painted[row["device"]][first:stop]) == {""}
                painted[row["device"]][first:stop] = row["ap"]
        assert {d: list(aps) for d, aps in painted.items()} == {
            d: list(a) for d, a in expected.items()
        }


@pytest.mark.parametrize("hour", [13, 23])
def test_a_later_join_outlasts_a_whole_stay_also_over_midnight(field, hour):
    events = [stay(f"{hour}:00", "d1", "A", 5400), join(f"{hour}:50", "d1", "A")]
    site = field().replay([*events, leave(f"{hour + 2}:00", "d1", "A")])
    assert site.stays()[-1][3:] == (f"{(hour + 2) % 24:02}:00", "leave")


def test_a_short_whole_stay_does_not_cancel_an_earlier_join(field):
    events = [join("09:00", "d1", "A"), stay("09:05", "d1", "A", 60), leave("10:00", "d1", "A")]
    assert field().replay(events).stays() == [("d1", "A", "09:00", "10:00", "leave")]


@pytest.mark.parametrize("joined", ["08:59:58", "09:00", "09:00:02"])
def test_a_join_and_a_whole_stay_that_start_together_are_one_session(field, joined):
    site = field().replay([join(joined, "d1", "A"), stay("09:00", "d1", "A", 600)])
    assert [row[3:] for row in site.stays()] == [("09:10", "duration")]


def test_a_short_window_with_no_event_in_the_middle_of_a_stay_is_kept(field):
    events = [
        act(when, name, "A") for act, when in ((join, "09:10"), (leave, "11:05")) for name in "ab"
    ]
    site = field("window.length=1h").replay([*events, join("20:00", "c", "A")])
    assert [row["seconds"] for row in site.rows("edges")] == [3000, 3600, 300]
    assert [row["window"][11:13] for row in site.rows("windows")] == ["09", "10", "11", "20"]
