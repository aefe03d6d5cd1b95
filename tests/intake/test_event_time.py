import random

import numpy as np
import pytest

from mobstream.intake.writer import EventTimeClock
from mobstream.model.calendar import Calendar
from mobstream.model.events import CONTACT, DAY_MS, MINUTE_MS

MIDNIGHT = 20_000 * DAY_MS
YEARS_LATER = 21_000 * DAY_MS
HOUR_MS = 60 * MINUTE_MS


def clocks(seconds, horizon=0, now=YEARS_LATER):
    """The clock after each second, given the (start, duration) of the events heard in it."""
    ticks, written = EventTimeClock(Calendar("UTC", DAY_MS), 15 * MINUTE_MS, horizon), [0]
    for heard in seconds:
        if heard:
            rows = np.array([(ts, 1, 2, duration) for ts, duration in heard], CONTACT)
            ticks.observe({"contact": rows}, now)
        written.append(ticks.advance(1000, now) or written[-1])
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
    written = clocks([[(live + n * 1000, 0), (ts, 0)] for n, ts in enumerate(backlog)] + [[]] * 5)
    assert all(clock <= ts for clock, ts in zip(written, backlog, strict=False))
    assert written[-1] >= live


@pytest.mark.parametrize("stuck_share", [0.01, 0.3, 0.9])
def test_nor_can_a_sender_whose_clock_is_stuck_hide_the_backlog(stuck_share):
    chance, live, stuck = random.Random(1), MIDNIGHT + 3 * DAY_MS, MIDNIGHT - 1800 * DAY_MS
    seconds = [
        [
            (stuck if chance.random() < stuck_share else MIDNIGHT + step * HOUR_MS + n * 3600, 0)
            for n in range(1000)
        ]
        + [(live + step * 1000, 0)] * chance.choice([1, 300])
        for step in range(71)
    ]
    written = clocks(seconds + [[(stuck, 0), (live + 80_000, 0)]] * 8)
    assert all(written[step] <= MIDNIGHT + (step + 1) * HOUR_MS for step in range(71))
    assert written[-1] >= live


def test_a_backlog_may_pause_for_a_moment():
    live = MIDNIGHT + 3 * DAY_MS
    backlog = [[(live, 0), (MIDNIGHT + step * HOUR_MS, 0)] for step in range(10)]
    assert clocks([*backlog, [(live, 0)], []])[-1] < MIDNIGHT + 10 * HOUR_MS


def test_stragglers_of_any_age_do_not_keep_the_clock_from_the_present():
    chance, live = random.Random(2), MIDNIGHT + 3 * DAY_MS
    seconds = [
        [(live + n * 1000 - chance.randrange(DAY_MS) * (k < 30), 0) for k in range(100)]
        for n in range(120)
    ]
    assert clocks(seconds)[-1] >= live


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
