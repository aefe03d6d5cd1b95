"""Whose host and whose time count, when a line has passed through relays and collectors."""

import json
from itertools import product

import pytest

from mobstream.intake.feeds.syslog.feed import NO_SENDER
from tests.intake.feeds.test_syslog import (
    BERLIN,
    CEF,
    CISCO,
    D1,
    FILE,
    JOINS,
    NINE,
    feed,
    live,
    replayed,
)
from tests.support.dialects import decode
from tests.support.field import seconds

ARUBA = f"Assoc success @ 11:00:00.120044: {D1}: AP 192.0.2.51-00:00:5e:00:53:a1-heron"
SENT = [
    f"Oct  5 11:00:00 heron hostapd: {JOINS}",
    f"<30>Oct  5 11:00:00 heron hostapd[12]: {JOINS}",
    f"2026-10-05T11:00:00+02:00 heron hostapd: {JOINS}",
    f"2026-10-05T09:00:00Z heron hostapd: {JOINS}",
    f"<30>1 2026-10-05T09:00:00Z heron hostapd 12 - - {JOINS}",
    f"1 2026-10-05T09:00:00Z heron hostapd 12 - - {JOINS}",
    f"<141>Oct  5 11:00:00 2026 ctl1 stm[681]: <501100> <681> <NOTI> <ctl1 192.0.2.10>  {ARUBA}",
    "<191>812: wlc1: *Oct  5 09:00:00.000 UTC: " + CISCO.replace("heron (2f)", "heron"),
    f"Oct 05 09:00:00 gw {CEF}400|x|1|UNIFIclientMac={D1} UNIFIconnectedToDeviceName=heron",
]
RELAYS = [
    "",
    "Oct  5 11:00:07 relay1 ",
    "<13>Oct  5 11:00:07 relay1 forwarder[7]: ",
    "2026-10-05T11:00:07.250+02:00 192.0.2.9 ",
    '<13>1 2026-10-05T09:00:07Z relay2 app - - [meta at="2026-10-05T09:00:07Z"] ',
]
COLLECTORS = [
    "",
    "1791190809120 ",
    "1791190809.120: ",
    "192.0.2.9 ",
    "logs/wifi.log:",
    "wifi.log:",
    "[udp 192.0.2.9:514] ",
    "[2026-10-05 11:00:09] ",
    "2026-10-05 11:00:09\tLocal7.Info\t192.0.2.9\t",
]


def read(line, zone=BERLIN, origin=FILE, **options):
    (record,), rejects = decode(feed(zone=zone, **options), line.encode(), origin)
    assert rejects == {}
    return record["ts"], record["ap"]


@pytest.mark.parametrize("sent", SENT, ids=range(len(SENT)))
def test_the_senders_own_header_counts(sent):
    lines = [*map("".join, product(COLLECTORS, RELAYS, RELAYS, [sent])), RELAYS[1] * 40 + sent]
    assert [line for line in lines if read(line) != (NINE, "heron")] == []


@pytest.mark.parametrize(
    "header",
    [
        "Oct 05 11:00:00.000000 heron hostapd[12]:",
        "2026-10-05T11:00:00+0200 heron hostapd[12]:",
        "2026-10-05T11:00:00,000000+02:00 heron hostapd[12]:",
        "Mon 2026-10-05 11:00:00 CEST heron hostapd[12]:",
        "Mon 2026-10-05 09:00:00 UTC heron hostapd.service[12]:",
        "Mon 2026-10-05 06:00:00 -03 heron hostapd[12]:",
        "1791190800.000000 heron hostapd[12]:",
        "Oct 05 11:00:00 heron hostapd[12]: 1791190800.000000:",
        "2026-10-05T11:00:00.000000+02:00 2026 heron hostapd:",
        "Oct  5 11:00:00 relay1 <30>1 - heron hostapd - - -",
        "Oct  5 11:00:00 relay1 <30>heron hostapd:",
    ],
)
def test_headers_of_journalctl_and_of_relays(header):
    assert read(f"{header} {JOINS}") == (NINE, "heron")


def test_journalctls_json():
    entry = {"MESSAGE": JOINS, "_HOSTNAME": "heron", "__REALTIME_TIMESTAMP": "1791190800120000"}
    assert read(json.dumps(entry)) == (NINE + 0.12, "heron")


def test_a_host_in_capitals_is_no_zone():
    assert read(f"2026-10-05 11:00:00 HALL hostapd: {JOINS}") == (NINE, "HALL")


def test_a_relay_never_stands_in_for_a_sender_that_is_not_named():
    line = f"Oct  5 11:00:00 relay1 <30>Oct  5 11:00:00 hostapd: {JOINS}"
    assert decode(feed(), line.encode(), FILE) == ([], {NO_SENDER: 1})


def test_a_date_in_a_message_is_no_header():
    line = f"Oct  5 11:00:00 heron x: until 2026-10-06 11:00:00 for station {D1}"
    assert read(line, join="station (?P<device>{mac})") == (NINE, "heron")


@pytest.mark.parametrize(
    ("stamp", "behind_s"),
    [
        ("Oct  5 10:19:00", 41 * 60),  # Held up on the way.
        ("Oct  5 09:00:00", 0),  # In another zone than the setting's.
        ("Oct  5 14:30:02", 0),
        ("Jan  1 00:03:00", 0),  # Its clock was never set.
        ("2026-10-05T07:00:00Z", 7200),
    ],
)
def test_a_relays_exact_time_replaces_one_that_it_shows_to_be_wrong(stamp, behind_s):
    assert read(f"2026-10-05T09:00:00Z <30>{stamp} heron hostapd: {JOINS}")[0] == NINE - behind_s


@pytest.mark.parametrize("origin", [FILE, live("2026-10-05T09:30Z")])
def test_a_collectors_time_serves_where_no_zone_is_set(origin):
    assert read(f"1791190800120 {SENT[1]}", None, origin) == (NINE + 0.12, "heron")


@pytest.mark.parametrize(
    "prefix", ["2021-01-01T00:00:01Z ", "2021-01-01 00:00:01 ", "Jan  1 00:00:01 2021 relay1 "]
)
def test_a_relays_year_is_taken(tmp_path, prefix):
    line = f"{prefix}<30>Dec 31 23:59:59 heron hostapd: {JOINS}\n".encode()
    assert replayed(tmp_path / "log", line, "2026-06-01T00:00Z") == [
        seconds("2020-12-31T23:59:59Z")
    ]


def test_a_files_years_are_found_behind_a_prefix(tmp_path):
    months = ["Sep", "Jan", "May", *["Sep"] * 9]
    content = "".join(f"[udp] {month} 01 00:00:00 heron hostapd: {JOINS}\n" for month in months)
    found = replayed(tmp_path / "log", content.encode(), "2026-09-02T00:00Z")
    assert (found[0], found[-1]) == (seconds("2025-09-01T00:00Z"), seconds("2026-09-01T00:00Z"))
