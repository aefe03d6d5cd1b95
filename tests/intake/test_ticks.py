from mobstream.events import DAY_MS, MINUTE_MS
from mobstream.intake.ticks import Ticks
from mobstream.windows import Calendar

MIDNIGHT = 20_000 * DAY_MS
YEARS_LATER = 21_000 * DAY_MS


def ticks_after(newest):
    return Ticks(Calendar("UTC", DAY_MS), 15 * MINUTE_MS, newest)


def idle(ticks, seconds, now=YEARS_LATER):
    return [clock for _ in range(seconds * 4) if (clock := ticks.idled(250, now))]


def test_a_quiet_night_reaches_the_close_on_time():
    written = idle(ticks_after(MIDNIGHT - 30_000), 16 * 60)
    assert MIDNIGHT + 15 * MINUTE_MS in written
    assert len(written) <= 17


def test_an_old_trace_advances_by_idle_time_and_not_to_the_wall_clock():
    assert idle(ticks_after(MIDNIGHT), 130) == [MIDNIGHT + MINUTE_MS, MIDNIGHT + 2 * MINUTE_MS]


def test_time_stands_still_while_a_backlog_of_older_events_arrives():
    ticks = ticks_after(MIDNIGHT)
    for _ in range(1000):
        ticks.heard(MIDNIGHT - DAY_MS)
        assert ticks.idled(500, YEARS_LATER) is None


def test_ticks_never_pass_the_wall_clock_or_start_without_an_event():
    assert idle(ticks_after(MIDNIGHT), 300, now=MIDNIGHT + 1000) == []
    assert idle(ticks_after(None), 300) == []
