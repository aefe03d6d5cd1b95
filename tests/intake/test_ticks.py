import numpy as np

from mobstream.events import CONTACT, DAY_MS, MINUTE_MS
from mobstream.intake.ticks import Ticks
from mobstream.windows import Calendar

MIDNIGHT = 20_000 * DAY_MS
YEARS_LATER = 21_000 * DAY_MS
HOUR_MS = 60 * MINUTE_MS


def clocks(seconds, horizon=0, now=YEARS_LATER):
    """The clock after each second, given the (start, duration) of the events heard in it."""
    ticks, written = Ticks(Calendar("UTC", DAY_MS), 15 * MINUTE_MS, horizon), [0]
    for heard in seconds:
        if heard:
            rows = np.array([(ts, 1, 2, duration) for ts, duration in heard], CONTACT)
            ticks.heard({"contact": rows}, now)
        written.append(ticks.passed(1000, now) or written[-1])
    return written[1:]


def test_a_quiet_night_reaches_the_close_on_time_with_few_ticks():
    written = clocks([[]] * 16 * 60, horizon=MIDNIGHT - 30_000)
    assert written.index(MIDNIGHT + 15 * MINUTE_MS) == 15 * 60 + 29
    assert len(set(written)) <= 18


def test_an_old_trace_advances_by_idle_time_and_not_to_the_wall_clock():
    assert MIDNIGHT < clocks([[(MIDNIGHT, 0)]] + [[]] * 130)[-1] <= MIDNIGHT + 130_000


def test_repeats_do_not_stop_time():
    assert clocks([[(MIDNIGHT, 0)]] * 200)[-1] > MIDNIGHT + 2 * MINUTE_MS


def test_a_sender_that_is_catching_up_holds_the_clock_back():
    live = MIDNIGHT + 3 * DAY_MS
    backlog = [MIDNIGHT + step * HOUR_MS for step in range(71)]
    written = clocks([[(live + n * 1000, 0), (ts, 0)] for n, ts in enumerate(backlog)] + [[]] * 2)
    assert all(clock <= ts for clock, ts in zip(written, backlog, strict=False))
    assert written[-1] >= live


def test_a_sender_whose_clock_is_wrong_does_not():
    live = MIDNIGHT + 3 * DAY_MS
    assert clocks([[(live + ms, 0), (MIDNIGHT + ms, 0)] for ms in range(0, 3000, 1000)])[-1] >= live


def test_a_stated_end_counts_once_the_stream_pauses_unless_it_was_clipped():
    starts = [[(MIDNIGHT + n * MINUTE_MS, DAY_MS)] for n in range(5)]
    written = clocks([*starts, [], []])
    assert max(written[:5]) < MIDNIGHT + HOUR_MS < MIDNIGHT + DAY_MS < written[-1]
    assert clocks([starts[0], [], []], now=MIDNIGHT + DAY_MS)[-1] < MIDNIGHT + HOUR_MS


def test_ticks_never_pass_the_wall_clock_or_start_without_an_event():
    assert max(clocks([[]] * 300, horizon=MIDNIGHT, now=MIDNIGHT + 1000)) == MIDNIGHT + 1000
    assert max(clocks([[]] * 300)) == 0
