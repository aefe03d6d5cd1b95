import pytest

from mobstream.intake.feeds.trackers import INVALID, NOT_TRACCAR, OUTDATED
from tests.support.field import lines, seconds
from tests.support.vendors import NINE, feed_named, read, traccar


def test_a_position_is_its_devices_at_the_time_of_the_fix(field):
    site = field().replay(lines([traccar(), traccar(vehicle=4, accuracy=0)]), feed="traccar")
    rows = sorted((r["device"], seconds(r["ts"]), r["error_m"]) for r in site.rows("positions"))
    assert rows == [("shuttle-3", NINE, 8), ("shuttle-4", NINE, None)]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (traccar(valid=False), INVALID),
        (traccar(outdated=True), OUTDATED),
        ({"event": {"type": "deviceOnline"}, "device": {"uniqueId": "1"}}, NOT_TRACCAR),
    ],
)
def test_what_is_no_fix_is_counted(message, reason):
    assert read(feed_named("traccar"), message, "positions") == ([], {reason: 1})
