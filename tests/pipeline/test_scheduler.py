import pytest

from mobstream.model.calendar import Window
from mobstream.pipeline.scheduler import RevisionRounds

DAYS = [Window(day, day + 1) for day in range(5)]


def revisions(late_at, close_s, seconds=3600):
    """When each revision begins, if events for the first day come whenever `late_at` says."""
    rounds, stale, begun, now, looked = RevisionRounds(), set(), [], 0.0, -1
    while now < seconds:
        if any(map(late_at, range(looked + 1, (looked := int(now)) + 1))):
            stale.add(DAYS[0])
        if window := rounds.next_window(sorted(stale), now):
            begun.append((now, window))
            stale = stale - {window} | set(DAYS[window.end :][:1])
            rounds.worked(window, close_s)
            now += close_s
        elif rounds.done is not None:
            rounds.end(now)
        else:
            now += 0.5
    return begun


def test_a_late_batch_is_taken_in_at_once_each_time():
    begun = revisions(lambda second: second % 1000 == 100, close_s=1)
    assert begun == [(s + 2 + day, DAYS[day]) for s in (100, 1100, 2100, 3100) for day in range(5)]


@pytest.mark.parametrize("close_s", [0.1, 2, 30])
def test_a_trickle_reaches_every_window_for_a_bounded_share_of_the_worker(close_s):
    begun = revisions(lambda _second: True, close_s)
    assert [window for _, window in begun] == (DAYS * 100)[: len(begun)]
    starts = [at for at, window in begun if window == DAYS[0]]
    assert (len(starts) - 1) * 5 * close_s <= 0.2 * starts[-1]
    assert 60 <= starts[-1] - starts[-2] <= max(75, 26 * close_s)
