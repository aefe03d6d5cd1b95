import pytest

from mobstream.intake.feeds.trackers import ENCRYPTED, NO_PHONE, NOT_LOCATION, ROLLED_OVER
from tests.support.field import lines
from tests.support.vendors import NINE, ROLLOVER_S, feed_named, iso, owntracks, read

TOPIC = "owntracks/v1/phone"


def test_the_topic_names_the_phone_whatever_the_payload_says():
    records, _ = read(feed_named("owntracks"), owntracks(topic="owntracks/v2/phone"), TOPIC)
    where = {"lat": 52.1002, "lon": 9.2003, "accuracy_m": 14}
    assert records == [{"type": "gps", "ts": NINE, "device": "v1/phone", **where}]


def test_a_fix_with_no_accuracy_is_not_a_perfect_one(field):
    fix = {key: value for key, value in owntracks(topic=TOPIC).items() if key != "acc"}
    (row,) = field().replay(lines([fix]), feed="owntracks").rows("positions")
    assert (row["device"], row["error_m"]) == ("v1/phone", None)


@pytest.mark.parametrize(
    ("topic", "payload", "reason"),
    [
        (TOPIC, {"_type": "lwt", "tst": NINE}, NOT_LOCATION),
        (TOPIC, {"_type": "encrypted", "data": "AAAA"}, ENCRYPTED),
        (TOPIC + "/event", owntracks(_type="transition"), NOT_LOCATION),
        (TOPIC + "/waypoint", owntracks(), NO_PHONE),
        ("", owntracks(), NO_PHONE),
    ],
)
def test_only_locations_on_a_phones_own_topic_count(topic, payload, reason):
    assert read(feed_named("owntracks"), payload, topic) == ([], {reason: 1})


def test_the_root_may_have_several_levels():
    feed = feed_named("owntracks", root="study/phones")
    assert read(feed, owntracks(), "study/phones/v1/a")[0][0]["device"] == "v1/a"
    with pytest.raises(ValueError, match="no wildcard"):
        feed_named("owntracks", root="study/#")


def test_a_week_rollover_is_corrected_from_what_tells_the_true_date():
    def times(message, topic=TOPIC, live=False):
        records, rejects = read(feed_named("owntracks"), message, topic, live)
        return [record["ts"] for record in records], rejects

    rolled, corrected = NINE - ROLLOVER_S, ([NINE], {ROLLED_OVER: 1})
    assert times(owntracks(rolled, created_at=NINE + 5)) == corrected
    assert times(owntracks(rolled), live=True) == corrected
    assert times(owntracks(rolled, created_at=rolled), live=True) == corrected
    capture = {"tst": iso(NINE + 1), "topic": TOPIC, "retain": 0}
    assert times(capture | {"payload": owntracks(rolled, created_at=rolled)}, "") == corrected
    assert times(owntracks(rolled)) == ([rolled], {})
