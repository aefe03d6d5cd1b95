import pytest

from mobstream.intake.feeds.trackers import (
    INVALID,
    NOT_TRACCAR,
    OUTDATED,
    ROLLED_OVER,
    TRACCAR_EVENT,
)
from tests.support.field import lines, seconds
from tests.support.vendors import NINE, ROLLOVER_S, feed_named, iso, read, traccar


def test_a_position_is_its_devices_at_the_time_of_the_fix(field):
    site = field().replay(lines([traccar(), traccar(vehicle=4, accuracy=0)]), feed="traccar")
    rows = sorted((r["device"], seconds(r["ts"]), r["error_m"]) for r in site.rows("positions"))
    assert rows == [("shuttle-3", NINE, 8), ("shuttle-4", NINE, None)]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (traccar(valid=False), INVALID),
        (traccar(outdated=True), OUTDATED),
        ({"event": {"type": "deviceOnline"}, "device": {"uniqueId": "1"}}, TRACCAR_EVENT),
        (traccar(fixTime="1980-01-06T00:00:00.000+00:00", valid=False), OUTDATED),
        ({"latitude": 52.1}, NOT_TRACCAR),
    ],
)
def test_what_is_no_fix_is_counted(message, reason):
    assert read(feed_named("traccar"), message, "positions") == ([], {reason: 1})


@pytest.mark.parametrize(("rollovers", "held_s"), [(1, 2), (2, 2), (-1, 2), (1, 9 * 86_400)])
def test_a_week_rollover_is_corrected_from_the_servers_time(field, rollovers, held_s):
    message = traccar(NINE - rollovers * ROLLOVER_S, serverTime=iso(NINE + held_s))
    site = field().replay(lines([message]), feed="traccar")
    assert [seconds(row["ts"]) for row in site.rows("positions")] == [NINE]
    assert read(feed_named("traccar"), message)[1] == {ROLLED_OVER: 1}


@pytest.mark.parametrize("received", [iso(NINE), None, "soon", [], 1e400])
def test_a_fix_that_is_only_old_keeps_its_time(received):
    old = NINE - ROLLOVER_S // 2
    (fix,), rejects = read(feed_named("traccar"), traccar(old, serverTime=received))
    assert (seconds(fix["ts"]), rejects) == (old, {})


def test_a_copy_of_the_last_fix_is_skipped_but_a_message_delivered_again_is_not():
    messages = [traccar(), traccar(), traccar(vehicle=4), traccar(serverTime=iso(NINE + 86_400))]
    records, rejects = read(feed_named("traccar"), lines([*messages, traccar(NINE + 60)]))
    assert [record["ts"] - NINE for record in records] == [0, 0, 0, 60]
    assert rejects == {OUTDATED: 1}


def test_a_copy_that_comes_after_a_restart_is_the_same_event():
    copy = traccar(serverTime=iso(NINE + 3600), deviceTime=iso(NINE + 3600))
    assert read(feed_named("traccar"), copy) == read(feed_named("traccar"), traccar())
