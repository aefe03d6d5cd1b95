import pytest

from mobstream.intake.feeds.trackers import NO_RECEIVER, NOT_A_READING, RECEIVER, SHARED_ID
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
        (espresense("name:quill-buds"), SHARED_ID),
        (espresense("node:wren"), RECEIVER),
        (espresense("node:wren", id=None), RECEIVER),
        (espresense("iBeacon:e5ca1ade-f007-ba11-0000-000000000000-1-2"), RECEIVER),
        (espresense(room="heron-lab/battery"), NOT_A_READING),
        (("espresense/rooms/heron-lab/telemetry", {"rssi": -50}), NOT_A_READING),
        (("", {"id": "trolley-4", "rssi": -50}), NO_RECEIVER),
    ],
)
def test_what_is_not_one_devices_reading_is_counted(message, reason):
    assert heard(message) == ([], {reason: 1})


@pytest.mark.parametrize(
    "word", ["nan", "-nan", "NAN", "-nan(ind)", "inf", "-inf", "+inf", "INF", " infinity"]
)
def test_a_number_that_is_not_finite_costs_only_its_field(word):
    feed, topic = feed_named("espresense"), "espresense/devices/tag/hall"
    report = f'{{"id":"nan \\" inf","rssi":-70,"var":{word},"raw":[{word},{word}]}}'
    (scan,), rejects = read(feed, report.encode(), topic)
    assert (scan["device"], scan["rssi"], rejects) == ('nan " inf', {"hall": -70}, {})
    scans, rejects = read(feed, f'{{"id":"tag","rssi":{word}}}'.encode(), topic)
    assert (len(scans), rejects, validated(scans)[0]) == (1, {}, 0)


@pytest.mark.parametrize("word", ["info", "nano", "2inf", '"inf'])
def test_other_bare_words_are_not_json(word):
    report = f'{{"id":"tag","rssi":-70,"var":{word}}}'.encode()
    records, rejects = read(feed_named("espresense"), report, "espresense/devices/tag/hall")
    assert (records, rejects) == ([], {"not valid JSON": 1})
