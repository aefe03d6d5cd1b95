"""Log lines of APs and controllers: patterns, headers, dates, and what a leave means."""

import gzip
import os
import re
from collections import Counter
from datetime import UTC
from pathlib import Path
from re import _parser
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mobstream.files import open_input
from mobstream.intake.feeds.feed import Origin
from mobstream.intake.feeds.registry import decoder_named
from mobstream.intake.feeds.syslog import clock as syslog_times
from mobstream.intake.feeds.syslog import feed as syslog
from mobstream.intake.feeds.syslog import header, joins
from mobstream.intake.feeds.syslog.patterns import built_in
from mobstream.intake.messages import Delivery, decode_messages
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.validation import Validator
from tests.support import dialects
from tests.support.dialects import decode
from tests.support.field import at, join, leave, seconds

D1 = "02:00:5e:10:00:01"
JOINS = f"phy1-ap0: AP-STA-CONNECTED {D1} auth_alg=ft"
BERLIN = ZoneInfo("Europe/Berlin")
NINE = seconds("2026-10-05T09:00Z")
FILE = Origin(int(NINE + 86400) * 1000, live=False)
SYSTEMS = ["hostapd", "aruba", "cisco", "unifi"]
CISCO = (
    "%CLIENT_ORCH_LOG-7-CLIENT_MOVED_TO_RUN_STATE: R0/0: wncd: Username (null), "
    "MAC: 0200.5e10.0001, IP fe80::1 192.0.2.77 associated to AP (heron (2f)) with SSID (eduroam)"
)
CEF = "CEF:0|Ubiquiti|UniFi Network|9.3.0|"


def feed(name="syslog", zone=BERLIN, **options):
    decoder = decoder_named(name)
    return decoder({**decoder.options, **options}, zone)


def log(*stamps):
    return "".join(f"{stamp} heron hostapd: {JOINS}\n" for stamp in stamps).encode()


def live(moment, topic=""):
    return Origin(int(seconds(moment) * 1000), topic=topic)


def times(result):
    records, rejects = result
    assert rejects == {}
    return [record["ts"] for record in records]


def replayed(file, content, changed, **options):
    file.write_bytes(content)
    origin, rejects = Origin(int(seconds(changed) * 1000), live=False, file=file), Counter()
    with open_input(file) as stream:
        batches = list(feed(zone=UTC, **options).read(stream, origin, rejects))
    return [dialects.as_dict(record)["ts"] for batch in batches for record in batch]


@pytest.mark.parametrize("general", [False, True])
@pytest.mark.parametrize("system", SYSTEMS)
def test_each_system_gives_joins_and_leaves_and_nothing_personal(system, general):
    content = getattr(dialects, system)([join(NINE, D1, "heron-2"), leave(NINE + 9, D1, "heron-2")])
    noise = b"Oct  5 09:00:00 gw sshd[1]: Accepted password for wren\n\n"
    records, rejects = decode(feed("syslog" if general else system, UTC), noise + content, FILE)
    assert [(r["ts"], r["event"], r["ap"], re.sub("[.:]", "", r["device"])) for r in records] == [
        (NINE, "join", "heron-2", "02005e100001"),
        (NINE + 9, "leave", "heron-2", "02005e100001"),
    ]
    assert rejects == {syslog.UNRELATED: 1}
    assert {record.pop("account", None) for record in records} <= {None, dialects.USER}
    assert not any(secret.decode() in str(records) for secret in dialects.PERSONAL)


def test_a_feed_for_one_system_ignores_the_others():
    assert decode(feed("aruba"), log("Oct  5 11:00:00"), FILE) == ([], {syslog.UNRELATED: 1})


@pytest.mark.parametrize(
    "header",
    [
        "Oct  5 11:00:00 heron hostapd:",
        "<30>Oct 05 11:00:00 heron hostapd[12]:",
        "Oct 5 11:00:00 2026 heron hostapd:",
        "Oct  5 2026 11:00:00 heron hostapd:",
        "<30>1 2026-10-05T09:00:00.000Z heron hostapd 12 - -",
        '<30>1 2026-10-05T11:00:00+02:00 heron hostapd - - [timeQuality tzKnown="1"] \ufeff',
        "2026-10-05T11:00:00.000000+02:00 heron hostapd:",
        "2026-10-05 11:00:00 heron hostapd:",
        "\ufeffOct  5 11:00:00 heron daemon.notice hostapd:",
    ],
)
def test_headers(header):
    (record,), _ = decode(feed(), f"{header} {JOINS}\r\n".encode(), FILE)
    assert (record["ts"], record["ap"]) == (NINE, "heron")


@pytest.mark.parametrize(
    "header",
    [
        "Mon Oct  5 11:00:00 2026 daemon.notice hostapd:",
        "Mon Oct  5 11:00:00 2026 [1791190800.120] daemon.notice hostapd:",
        "<30>Oct  5 11:00:00 hostapd[12]:",
        "<30>1 2026-10-05T09:00:00Z - hostapd - - -",
    ],
)
def test_a_line_with_no_host_takes_its_ap_from_the_setting_or_the_topic(header):
    line = f"{header} {JOINS}".encode()
    assert decode(feed(), line, FILE) == ([], {syslog.NO_SENDER: 1})
    (record,), _ = decode(feed(ap="heron"), line, FILE)
    assert (record["ts"], record["ap"]) == (NINE, "heron")
    assert decode(feed(), line, live("2026-10-05T09:00Z", "logs/wren"))[0][0]["ap"] == "wren"


@pytest.mark.parametrize(
    "header",
    [
        "Oct  5 09:00:00.000 UTC:",
        "<191>812: wlc1: 000811: *Oct  5 2026 11:00:00.000 CEST:",
        "<191>812: Oct  5 11:00:00.000:",
        "Oct  5 11:00:00 wlc1 812: Oct  5 09:00:00.000 UTC:",
    ],
)
def test_cisco_headers(header):
    (record,), _ = decode(feed("cisco"), f"{header} {CISCO}".encode(), FILE)
    assert (record["ts"], record["ap"]) == (NINE, "heron (2f)")


def test_a_user_name_cannot_pass_for_the_rest_of_a_line():
    name = "x), MAC: 0200.5e10.0009, IP 1 associated to AP (wren) with SSID (x"
    line = "Oct  5 11:00:00: " + CISCO.replace("null", name)
    (record,), _ = decode(feed(), line.encode(), FILE)
    assert (record["device"], record["ap"]) == ("0200.5e10.0001", "heron (2f)")


@pytest.mark.parametrize(
    "line",
    [
        f"Oct 05 09:00:00 gw {CEF}400|WiFi Client Connected|1|UNIFIclientMac={D1} "
        "UNIFIWiFiRssi=-58 UNIFIconnectedToDeviceName=Heron Hall 2F",
        f"Oct 05 04:00:00 gw {CEF}402|WiFi Client Roamed|1|UNIFIlastConnectedToDeviceName=Old AP "
        f"UNIFIconnectedToDeviceName=Heron Hall 2F UNIFIclientMac={D1} UNIFIWiFiRssi=-58 "
        "UNIFIutcTime=2026-10-05T09:00:00.000Z msg=A phone roamed",
        f"Oct  5 11:00:00 2026-10-05T09:00:00.000Z gw {CEF}400|WiFi Client Connected|1|"
        f"UNIFIconnectedToDeviceName=Heron Hall 2F UNIFIclientMac={D1} UNIFIWiFiRssi=-58",
    ],
)
def test_unifi_is_in_utc_with_keys_in_any_order(line):
    assert decode(feed("unifi"), line.encode(), FILE)[0] == [
        join(NINE, D1, "Heron Hall 2F", rssi="-58")
    ]


def test_the_gateway_never_stands_in_for_an_ap_that_is_not_named():
    line = f"Oct 05 09:00:00 gw {CEF}400|WiFi Client Connected|1|UNIFIclientMac={D1}"
    assert decode(feed(), line.encode(), FILE) == ([], {syslog.INCOMPLETE: 1})


def test_a_user_adds_patterns():
    own = feed(seen=r"polled (?P<device>{mac}) on (?P<ap>\S+)")
    content = f"Oct  5 11:00:00 c x: polled {D1} on A\n".encode() + log("Oct  5 11:00:01")
    records, _ = decode(own, content, FILE)
    assert [(r["event"], r["ap"]) for r in records] == [("seen", "A"), ("join", "heron")]


@pytest.mark.parametrize("bad", ["(", "no group", "(?P<device>.)(?P<user>.)", [3], [[]]])
def test_a_bad_pattern_is_refused_by_name(bad):
    with pytest.raises(ValueError, match=r"^leave "):
        feed(leave=bad)


def test_a_local_time_with_no_zone_is_rejected_unless_live():
    content = log("Oct  5 11:00:00")
    assert decode(feed(zone=None), content, FILE) == ([], {syslog_times.NO_ZONE: 1})
    assert times(decode(feed(zone=None), content, live("2026-10-05T09:00:02Z"))) == [NINE + 2]


@pytest.mark.parametrize("stamp", ["Feb 30 11:00:00", "Oct  5 11:61:00", "Okt  5 11:00:00", "soon"])
def test_an_impossible_date_is_rejected(stamp):
    assert decode(feed(), log(stamp), FILE) == ([], {syslog_times.NO_TIME: 1})


NEW_YEAR = log("Dec 31 23:59:58", "Jan  1 00:00:01", "Dec 31 23:59:59", *["Jan  3 00:00:00"] * 9)
MIDNIGHT = seconds("2026-01-01T00:00Z")
OVER_NEW_YEAR = [MIDNIGHT - 2, MIDNIGHT + 1, MIDNIGHT - 1, *[MIDNIGHT + 2 * 86400] * 9]


@pytest.mark.parametrize("now", ["2025-12-31T23:59:59Z", "2026-01-01T00:00:02Z"])
def test_new_year_live(now):
    assert times(decode(feed(zone=UTC), NEW_YEAR, live(now))) == OVER_NEW_YEAR


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("changed", ["2026-01-03T00:00Z", "2026-08-01T00:00Z", "2026-12-31T23:59Z"])
def test_new_year_in_a_file_that_may_have_been_copied_since(tmp_path, changed, pack):
    assert replayed(tmp_path / "log", pack(NEW_YEAR), changed) == OVER_NEW_YEAR


def test_the_year_of_an_older_file_can_be_set(tmp_path):
    assert replayed(tmp_path / "log", NEW_YEAR, "2030-06-01T00:00Z", year=2025) == OVER_NEW_YEAR


def test_a_file_of_several_years(tmp_path):
    content = log(
        *[f"{month} 01 00:00:00" for month in ("Jan", "May", "Sep") * 2 for _ in range(5)]
    )
    found = replayed(tmp_path / "log", content, "2026-09-02T00:00Z")
    assert (found[0], found[-1]) == (seconds("2025-01-01T00:00Z"), seconds("2026-09-01T00:00Z"))


def test_one_wrong_clock_does_not_move_a_file(tmp_path):
    content = log("Oct  5 09:00:00", "Oct  5 09:00:00", "Jan  1 00:00:10")
    assert replayed(tmp_path / "log", content, "2026-10-05T10:00Z")[:2] == [NINE, NINE]


AUTUMN = {
    "01:59:00": "2026-10-24T23:59:00Z",
    "02:10:00": "2026-10-25T00:10:00Z",
    "02:09:58": "2026-10-25T00:09:58Z",
    "02:59:58": "2026-10-25T00:59:58Z",
    "02:00:01": "2026-10-25T01:00:01Z",
    "02:59:59": "2026-10-25T00:59:59Z",
    "02:30:00": "2026-10-25T01:30:00Z",
    "03:00:00": "2026-10-25T02:00:00Z",
}


def test_the_repeated_hour_in_a_file_read_whole_or_in_pieces():
    lines = [log(f"Oct 25 {clock}") for clock in AUTUMN]
    origin = Origin(int(seconds("2026-10-26T00:00Z") * 1000), live=False, file=Path(os.devnull))
    expected, following = list(map(seconds, AUTUMN.values())), feed()
    assert times(decode(feed(), b"".join(lines), origin)) == expected
    assert [times(decode(following, line, origin))[0] for line in lines] == expected


@pytest.mark.parametrize(("clock", "moment"), AUTUMN.items())
def test_the_repeated_hour_live(clock, moment):
    assert times(decode(feed(), log(f"Oct 25 {clock}"), live(moment))) == [seconds(moment)]


def hostapd_stays(field, *rows):
    content = "".join(
        f"2025-01-{when}Z {ap} hostapd: {radio}: AP-STA-{event}CONNECTED {D1}\n"
        for when, ap, radio, event in rows
    )
    return [stay[1:] for stay in field().replay(content.encode(), feed="hostapd").stays()]


@pytest.mark.parametrize("left", ["09:10:00", "09:15:00"])
def test_the_old_radios_leave_is_no_move(field, left):
    assert hostapd_stays(
        field,
        ("06T09:00:00", "A", "phy0-ap0", ""),
        ("06T09:10:00", "A", "phy1-ap0", ""),
        (f"06T{left}", "A", "phy0-ap0", "DIS"),
        ("06T09:30:00", "A", "phy1-ap0", "DIS"),
    ) == [("A", "09:00", "09:30", "leave")]


def test_a_join_and_its_leave_in_one_second_leave_nothing_open(field):
    rows = [("06T09:00:00", "A", "wlan0", event) for event in ("", "DIS")]
    assert hostapd_stays(field, *rows) == [("A", "09:00", "09:00", "leave")]


def test_a_lost_leave_times_out_after_a_working_day(field):
    assert hostapd_stays(field, ("06T09:00:00", "A", "wlan0", "")) == [
        ("A", "09:00", "17:00", "timeout")
    ]


def test_a_stay_longer_than_the_timeout_is_whole_once_its_leave_comes(field):
    rows = ("06T09:00:00", "A", "wlan0", ""), ("07T09:00:00", "A", "wlan0", "DIS")
    assert [stay[1:3] for stay in hostapd_stays(field, *rows)] == [
        ("09:00", "00:00"),
        ("00:00", "09:00"),
    ]


def longest_match(pattern):
    """In characters. What a lookahead inspects counts too."""
    return _parser.parse(pattern.pattern.replace("(?=", "(?:")).getwidth()[1]


def test_no_pattern_looks_further_than_a_fixed_distance_so_searches_are_linear():
    patterns = [
        part for known in built_in().values() for one in known for part in (one.first, *one.others)
    ]
    assert max(map(longest_match, [*patterns, header.HEADER, header.INNER])) < 1500


def test_a_long_line_costs_only_itself():
    content = b"AP-STA-CONNECTED " * 200_000 + b"\n" + log("Oct  5 11:00:00")
    records, rejects = decode(feed(), content, FILE)
    assert (len(records), rejects) == (1, {syslog.LONG_LINE: 1})


SAMPLES = [
    line
    for system in SYSTEMS
    for line in getattr(dialects, system)([join("09:00", D1, "A"), leave("09:10", D1, "A")]).split(
        b"\n"
    )
] + [log(stamp) for stamp in ("0001-01-01T00:00:00", "Dec 31 9999 23:59:59", "Oct 25 02:30:00")]
NOISE = st.binary(max_size=6) | st.text("0123456789: -+TZ", max_size=6).map(str.encode)
DAMAGED = st.builds(
    lambda line, cut, noise: line[:cut] + noise + line[cut + len(noise) :],
    st.sampled_from(SAMPLES),
    st.integers(0, 30) | st.integers(0, 300),
    NOISE,
)
REASONS = {
    value
    for module in (syslog, syslog_times, joins)
    for name, value in vars(module).items()
    if name.isupper() and isinstance(value, str)
}


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(DAMAGED, max_size=12), st.sampled_from([None, BERLIN]), st.booleans())
def test_damaged_lines_raise_nothing_and_are_never_quoted(lines, zone, is_live):
    for name in ("syslog", *SYSTEMS):
        origin = Origin(int(at("12:00") * 1000), is_live)
        _, rejects = decode(feed(name, zone), b"\n".join(lines), origin)
        assert rejects.keys() <= REASONS


@pytest.mark.parametrize(
    ("stamp", "margin_days", "is_live", "day"),
    [
        ("Jun 10", 0, True, "2025-06-10"),
        ("Jun 10", 89, True, "2025-06-10"),
        ("Jun 10", 160, True, "2026-06-10"),
        ("Jan 10", 5000, True, "2026-01-10"),
        ("Jun 10", 100, False, "2025-06-10"),
        ("Jun 10", 160, False, "2026-06-10"),
    ],
)
def test_a_doubted_host_clock_allows_a_later_year(stamp, margin_days, is_live, day, tmp_path):
    now_ms = int(seconds("2026-01-10T12:00Z") * 1000)
    file = tmp_path / "log"
    file.write_bytes(lines := log(f"{stamp} 09:00:00"))
    delivery = Delivery(lines) if is_live else Delivery(lines, file=file, changed_ms=now_ms)
    validator = Validator(Ids(b""), UTC, now_ms, margin_ms=margin_days * 86_400_000)
    events = decode_messages([delivery], feed(zone=UTC), validator, 1).events
    assert events["assoc"]["ts"].tolist() == [seconds(f"{day}T09:00Z") * 1000]


def details(*texts, **options):
    """Of lines a second apart."""
    content = "".join(f"Oct  5 09:00:{n:02} heron x: {text}\n" for n, text in enumerate(texts))
    records, _ = decode(feed(zone=UTC, **options), content.encode(), FILE)
    return [
        (
            round(record["ts"] - NINE, 3),
            *map(record.get, ("account", "ssid", "timed_out", "idle_s")),
        )
        for record in records
    ]


@pytest.mark.parametrize(
    ("line", "account", "ssid"),
    [
        (CISCO.replace("null", "wren (staff)"), "wren (staff)", "eduroam"),
        (CISCO.replace("eduroam)", "Quill (guest)) on channel (36)"), "null", "Quill (guest)"),
        (CISCO.removesuffix(" with SSID (eduroam)"), "null", None),
        (dialects.unifi([join(NINE, D1, "A")]).decode(), None, "Quillmoor Guest"),
    ],
)
def test_lines_that_name_the_account_or_the_network(line, account, ssid):
    assert [found[1:3] for found in details(line)] == [(account, ssid)]


@pytest.mark.parametrize(
    ("reason", "timed_out"),
    [("Sapcp Ageout", True), ("handle_sapcp", True), ("STA has roamed to another AP", None)],
)
def test_arubas_reason_tells_an_age_out(reason, timed_out):
    line = f"Deauth to sta: {D1}: Ageout AP 192.0.2.51-00:00:5e:00:53:a1-heron {reason}"
    assert details(line) == [(0, None, None, timed_out, None)]


@pytest.mark.parametrize("first", [JOINS, "its join came before a restart"])
def test_hostapds_cause_goes_before_the_leave_that_it_explains(first):
    texts = [first, f"phy1-ap0: AP-STA-DISCONNECTED {D1}"]
    for verb in ("disassociated", "deauthenticated"):
        texts.append(f"phy1-ap0: STA {D1} IEEE 802.11: {verb} due to inactivity")
    assert details(*texts, idle_timeout="5m")[-2:] == [
        (1, None, None, None, None),
        (0.999, None, None, True, 300),
    ]


def test_a_leave_has_the_account_and_the_network_of_its_join():
    patterns = {
        "join": r"in (?P<device>\w+) (?P<account>\w+) (?P<ssid>\w+)",
        "leave": r"out (?P<device>\w+)(?P<timed_out> idle)?",
    }
    assert details("in d1 wren iot", "out d1 idle", "out d2", **patterns)[1:] == [
        (1, "wren", "iot", True, None),
        (2, None, None, None, None),
    ]
