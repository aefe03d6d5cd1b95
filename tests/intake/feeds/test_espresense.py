import pytest

from mobstream.intake.feeds.trackers import NO_RECEIVER, SHARED_ID
from tests.support.vendors import IRK, NOW_MS, espresense, feed_named, read, validated


def heard(message, **origin):
    topic, report = message
    return read(feed_named("espresense"), report, topic, **origin)


def test_a_report_is_the_rooms_reading_at_its_arrival():
    scan = {"type": "scan", "ts": NOW_MS, "device": "trolley-4", "rssi": {"heron-lab": -74.25}}
    assert heard(espresense()) == ([scan], {})


def test_a_retained_report_has_no_time():
    assert validated(heard(espresense(), live=False)[0]) == (0, {"ts is missing": 1})


def test_a_phone_named_by_its_key_keeps_one_name_without_the_key():
    messages = [espresense(f"irk:{IRK}"), espresense(f"irk:{IRK}", id=None), espresense("irk:00")]
    one, again, other = (heard(message)[0][0]["device"] for message in messages)
    assert one == again != other
    assert IRK[:8] not in one


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (espresense("apple:1005:9-26"), SHARED_ID),
        (espresense(room="heron-lab/battery"), NO_RECEIVER),
        (("espresense/rooms/heron-lab/telemetry", {"rssi": -50}), NO_RECEIVER),
    ],
)
def test_what_is_not_one_devices_reading_is_counted(message, reason):
    assert heard(message) == ([], {reason: 1})
