import time

import pytest

from tests.support.field import at, join, stay


def closed(site):
    return [(row["window"][5:10], row["events"], row["revision"]) for row in site.rows("windows")]


def test_a_window_closes_when_the_grace_period_has_passed(field):
    site = field().publish(join("23:00", "a", "A")).publish(join("24:14:56", "b", "A"))
    site.publish(join("23:59", "c", "A"))  # With the pauses, it is now 24:14:59.
    assert closed(site) == []
    assert closed(site.publish(join("24:15", "d", "A"))) == [("01-06", 2, 1)]
    assert site.late == 0


def test_events_that_arrive_together_are_never_late_for_each_other(field):
    site = field().publish(join(at("09:00", 3), "a", "A"), join("09:00", "b", "A"))
    assert (closed(site), site.late) == ([("01-06", 1, 1)], 0)


def test_gaps_make_no_empty_windows(field):
    site = field().replay([join("09:00", "a", "A"), join(at("09:00", 200), "a", "A")])
    assert closed(site) == [("01-06", 1, 1), ("07-25", 1, 1)]


def test_late_events_are_counted_and_revise_their_windows(field):
    site = field().publish(join("09:00", "a", "A")).publish(join(at("09:00", 2), "a", "A"))
    site.publish(join("10:00", "b", "A"), join(at("10:00", 1), "b", "A"))
    assert (closed(site), site.late) == ([("01-06", 2, 2), ("01-07", 1, 1)], 2)
    assert closed(site.rebuild()) == [("01-06", 2, 2), ("01-07", 1, 1)]
    assert site.edges() == {("a", "b"): 3600}


def test_an_end_in_the_future_is_clipped_and_closes_nothing(field):
    now = at("10:00")
    site = field(now=lambda: int(now) * 1000).publish(stay("09:00", "a", "A", 10 * 86400))
    assert closed(site) == []
    now = at("25:00")
    assert site.flush().stays() == [("a", "A", "09:00", "10:00", "duration")]


def test_replay_closes_again_the_windows_it_touches_and_those_after(field):
    days = [[stay(at("09:00", day), name, "A", 600) for name in "ab"] for day in range(3)]
    extra = [stay(at("09:00", 1), "c", "A", 600)]
    site = field().replay(days[0] + days[1] + days[2]).replay(extra)
    assert closed(site) == [("01-06", 2, 1), ("01-07", 3, 2), ("01-08", 2, 2)]
    at_once = field().replay(days[2] + extra + days[0] + days[1])
    assert all(site.text(name) == at_once.text(name) for name in ("edges", "nodes", "embeddings"))


def test_replaying_a_file_again_changes_nothing(field):
    events = [stay(at("09:00", day), name, "A", 600) for name in "ab" for day in range(2)]
    site = field().replay(events)
    assert site.tables() == site.replay(events).tables()


def test_a_backfill_leaves_the_last_window_open_for_live_events(field):
    site = field().replay([join("09:00", "a", "A"), join("33:00", "a", "A")], leave_open=True)
    assert closed(site) == [("01-06", 1, 1)]
    site.publish(join("34:00", "b", "A")).publish(join(at("09:00", 2), "b", "A"))
    assert (closed(site), site.late) == ([("01-06", 1, 1), ("01-07", 2, 1)], 0)


def test_coverage_is_the_share_outside_long_silences(field):
    site = field().replay([join(at("06:00") + 600 * step, "a", "A") for step in range(108)])
    assert site.rows("windows")[0]["coverage"] == 0.75


def test_stated_durations_count_as_observed(field):
    assert field().replay([stay("00:00", "a", "A", 86400)]).rows("windows")[0]["coverage"] == 1


def test_replaying_an_old_file_leaves_todays_window_open(field):
    site = field().publish(join(at("09:00", 30), "a", "A")).replay([join("09:00", "a", "A")])
    site.publish(join(at("10:00", 30), "b", "A"))
    assert (closed(site), site.late) == ([("01-06", 1, 1)], 0)


def test_replay_leaves_a_window_open_until_its_end_has_come(field):
    now = time.time()
    site = field("window.length=7d").replay([join(now - 8 * 86400, "a", "A"), join(now, "a", "A")])
    assert all(window.manifest["end"] <= time.time() * 1000 for window in site.store.windows())
    assert site.store.windows()


@pytest.mark.parametrize("strays", [1, 3])
def test_stray_lines_far_ahead_do_not_close_a_backfills_last_window(field, strays):
    events = [join(at("09:00", day), name, "A") for day in range(2) for name in "abcde"]
    events += [join(at("09:00", 365 + n), "stray", "A") for n in range(strays)]
    site = field().replay(events, leave_open=True).publish(join(at("10:00", 1), "f", "A"))
    assert (closed(site), site.late) == ([("01-06", 5, 1)], 0)
    assert site.journal.horizon() == at("10:00:01", 1) * 1000  # With the pause.


def test_a_backfill_goes_on_after_a_vacation(field):
    events = [join(at("09:00", day), name, "A") for day in (0, 1, 90, 91, 92) for name in "abcde"]
    assert len(closed(field().replay(events, leave_open=True))) == 4


def test_a_window_that_a_wrong_clock_dates_years_back_changes_no_other(field):
    events = [stay(at("09:00", day), name, "A", 600) for name in "abc" for day in range(2)]
    site = field().replay(events).replay([stay(at("09:00", -1800), n, "A", 600) for n in "ab"])
    assert [row["revision"] for row in site.rows("windows")] == [1, 1, 1]
