import json

import pytest

from mobstream.intake.feeds import meraki as decoder
from mobstream.intake.validation import AT_EXCLUDED_SSID, CLIENT_SSID, NO_READING
from tests.support.field import at, lines, seconds
from tests.support.vendors import (
    NINE,
    NOW_MS,
    SECRET,
    USER,
    ap_mac,
    client_mac,
    feed_named,
    iso,
    meraki,
    meraki_observation,
    meraki_report,
    read,
    validated,
)


def test_an_associated_client_gives_a_scan_and_a_keep_alive():
    records, rejects = read(feed_named("meraki"), meraki(meraki_observation()))
    common = {"ts": iso(NINE), "device": client_mac(1)}
    heard = {ap_mac(1): -55, ap_mac(2): -68, ap_mac(3): -79}
    assert records == [
        {"type": "scan", **common, "rssi": heard, CLIENT_SSID: "eduroam"},
        {
            "type": "assoc",
            **common,
            "ap": ap_mac(1),
            "rssi": -55,
            "account": USER,
            "ssid": "eduroam",
        },
    ]
    assert not rejects


def test_a_stay_ends_a_quarter_of_an_hour_after_the_last_batch(field):
    bodies = [meraki(meraki_observation(at(clock))) for clock in ("09:00", "09:10")]
    stays = field().replay(lines(bodies), feed="meraki").stays()
    assert [stay[:4] for stay in stays] == [(client_mac(1), ap_mac(1), "09:00", "09:25")]


def test_a_passer_by_gives_one_reading_and_no_stay_or_nothing_on_request():
    body = meraki(meraki_observation(heard=[(2, -80)], ssid=None))
    (record,), _ = read(feed_named("meraki"), body)
    assert (record["type"], record["rssi"]) == ("scan", {ap_mac(2): -80})
    strict = feed_named("meraki", associated_only="true")
    assert read(strict, body) == ([], {decoder.NOT_ASSOCIATED: 1})


def test_positive_strengths_are_above_the_noise_floor_and_placeholders_are_set_aside():
    heard = [(1, 40), (2, "27"), (3, 0), (4, 127), (5, True)]
    (scan, seen), _ = read(feed_named("meraki"), meraki(meraki_observation(heard=heard)))
    assert (scan["rssi"][ap_mac(1)], scan["rssi"][ap_mac(2)], seen["rssi"]) == (-55, -68, -55)
    assert validated([scan]) == (1, {NO_READING: 3})


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (meraki(meraki_observation(), version="2.1"), decoder.OLD_VERSION),
        (meraki(meraki_observation(), type="BLE"), decoder.NOT_WIFI),
        (meraki({"clientMac": client_mac(1)}), decoder.NOT_HEARD),
        ({"alertType": "APs went down"}, decoder.NOT_SCANNING),
    ],
)
def test_what_gives_nothing_says_why(body, reason):
    assert read(feed_named("meraki"), body) == ([], {reason: 1})


def test_the_secret_is_in_the_body_and_the_validator_is_the_greeting():
    feed = feed_named("meraki", validator="0a1b")
    assert feed.greeting() == "0a1b"
    assert feed_named("meraki").greeting() is None
    assert feed.authentic({}, json.dumps(meraki()).encode(), SECRET)
    wrong = [meraki(secret="guess"), meraki(secret=None), {"data": {"secret": SECRET}}, [], "x"]
    for body in [*(json.dumps(body).encode() for body in wrong), b"", b"\xff", b"[" * 9999]:
        assert not feed.authentic({}, body, SECRET)


def test_a_flag_that_is_neither_true_nor_false_is_refused():
    with pytest.raises(ValueError, match="ble must be true or false"):
        feed_named("meraki", ble="perhaps")


def test_an_mqtt_report_is_a_scan_with_one_reading():
    topic, report = meraki_report()
    (record,), _ = read(feed_named("meraki-mqtt"), report, topic)
    assert (record["ts"], record["rssi"]) == (iso(NINE, ".000Z"), {ap_mac(1).upper(): -61})


def test_the_topic_and_the_arrival_stand_in_for_fields_that_are_turned_off():
    feed, topic = feed_named("meraki-mqtt"), "meraki/v1/mr/N_1/A/wifi/d1/"
    scan = {"type": "scan", "ts": NOW_MS, "device": "d1", "rssi": {"A": -61}}
    assert read(feed, {"rssi": "34"}, topic) == ([scan], {})
    assert read(feed, {"rssi": "34"}, topic, live=False) == ([scan | {"ts": None}], {})


def test_bluetooth_reports_are_read_only_on_request():
    topic = "meraki/v1/mr/N_1/A/ble/d1"
    assert read(feed_named("meraki-mqtt"), {"rssi": -70}, topic) == ([], {decoder.NOT_WIFI: 1})
    assert validated(read(feed_named("meraki-mqtt", ble=True), {"rssi": -70}, topic)[0]) == (1, {})


def test_an_excluded_network_takes_its_clients_scans_too(field):
    body = meraki(meraki_observation(ssid="IoT"), meraki_observation(client=2))
    site = field("privacy.exclude_ssids=iot").replay(lines([body]), feed="meraki")
    assert {row["device"] for row in site.rows("events")} == {client_mac(2)}
    assert site.rejects() == {AT_EXCLUDED_SSID: 2}


@pytest.mark.parametrize("latest", [None, {}, {"time": None, "nearestApMac": None}])
def test_a_located_client_with_no_latest_record_is_at_its_strongest_ap(latest):
    heard = [(1, -70), (2, 44), (3, 0), (4, "?"), (5, -60)]
    observation = meraki_observation(heard=heard, latestRecord=latest)
    (scan, seen), rejects = read(feed_named("meraki"), meraki(observation))
    assert (scan["type"], seen["type"], rejects) == ("scan", "assoc", {})
    assert (seen["ts"], seen["ap"], seen["rssi"]) == (iso(NINE), ap_mac(2), -51)
    assert (seen["ssid"], seen["account"]) == ("eduroam", USER)
    assert len(read(feed_named("meraki"), meraki(observation | {"ssid": None}))[0]) == 1


@pytest.mark.parametrize("zone", ["UTC", "America/Denver", "Asia/Tokyo"])
@pytest.mark.parametrize("stamp", [iso(NINE, ""), iso(NINE, ".000").replace("T", " ")])
def test_an_mqtt_time_with_no_zone_is_the_arrival_or_else_utc(field, zone, stamp):
    topic, report = meraki_report(timestamp=stamp)
    assert read(feed_named("meraki-mqtt"), report, topic)[0][0]["ts"] == NOW_MS
    site = field(f"timezone={zone}").replay(lines([report]), feed="meraki-mqtt")
    assert [seconds(row["ts"]) for row in site.rows("events")] == [NINE]
