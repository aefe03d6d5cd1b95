"""RADIUS accounting, through the decoder alone and through a whole site."""

import json
from datetime import UTC
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mobstream.intake.feeds.feed import NotEvents, Origin
from mobstream.intake.feeds.radius import reports, sessions
from mobstream.intake.feeds.radius.feed import Radius
from mobstream.intake.feeds.radius.packets import ATTRIBUTES
from mobstream.intake.records import NOT_JSON, TOO_LONG
from tests.support.dialects import PERSONAL, USER, decode, detail, json_lines, packet
from tests.support.field import at, seconds

D1, D2 = "02:00:5e:10:00:01", "02:00:5e:10:00:02"
NINE = at("09:00")
NAS2 = {"NAS_IP_Address": "192.0.2.20", "NAS_Identifier": "nas2"}


def enveloped(one):
    outside = {name: one[name] for name in ("Timestamp", "Event-Timestamp", "NAS-IP-Address")}
    return outside | {"Packet": {name: one[name] for name in one.keys() - outside.keys()}}


FORMS = {
    "detail": detail,
    "crlf": lambda packets: detail(packets).replace(b"\n", b"\r\n"),
    "simple": json_lines,
    "object": lambda packets: json_lines(packets, "object"),
    "envelope": lambda packets: json_lines(list(map(enveloped, packets))),
    "array": lambda packets: json.dumps(packets, indent=2).encode(),
    "lists": lambda packets: json_lines([{k: [v] for k, v in p.items()} for p in packets]),
    "strings": lambda packets: json_lines([{k: str(v) for k, v in p.items()} for p in packets]),
}


def feed(zone=None, **options):
    return Radius({**Radius.options, **options}, zone)


def start(when, device=D1, ap="A", session="1", **more):
    return packet("Start", at(when), device, ap, session, **more)


def interim(when, elapsed_s, device=D1, ap="A", session="1", **more):
    return packet("Interim-Update", at(when), device, ap, session, elapsed_s, **more)


def stop(when, elapsed_s, device=D1, ap="A", session="1", **more):
    return packet("Stop", at(when), device, ap, session, elapsed_s, **more)


@pytest.fixture
def site(field):
    def replay(*packets, **files):
        return field(**files).replay(detail(packets), feed="radius")

    return replay


def spans(site):
    return [stay[1:4] for stay in site.stays()]


@pytest.mark.parametrize("write", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_records(write):
    packets = [start("09:00"), interim("09:10", 600), stop("09:15", 900)]
    where = {"type": "assoc", "device": D1, "ap": "A", "account": USER}
    assert decode(feed(), write(packets)) == (
        [
            where | {"ts": NINE, "event": "join"},
            where | {"ts": NINE + 600, "event": "seen", "timeout_s": 1500},
            where | {"ts": NINE + 900, "event": "leave"},
        ],
        {},
    )


def test_json_may_have_integers_for_enums_and_dates():
    one = packet(1, NINE, D1, "A", NAS_Port_Type=19, Event_Timestamp=int(NINE), Timestamp=None)
    (record,), rejects = decode(feed(), json_lines([one]))
    assert (record["ts"], record["event"], rejects) == (NINE, "join", {})


@pytest.mark.parametrize("form", ["simple", "object", "envelope"])
def test_a_broken_json_line_costs_only_itself(form):
    content = b"{oops}\n".join(FORMS[form]([start("09:00", device)]) for device in (D1, D2))
    records, rejects = decode(feed(), content)
    assert ([record["device"] for record in records], rejects) == ([D1, D2], {NOT_JSON: 1})


def test_the_time_is_arrival_less_delay_and_a_skewed_nas_is_counted():
    late = start("09:00", Timestamp=int(NINE) + 4, Acct_Delay_Time=4)
    skewed = start("11:00", D2, Timestamp=int(NINE))
    records, rejects = decode(feed(), detail([late, skewed]))
    assert ([record["ts"] for record in records], rejects) == ([NINE, NINE], {reports.SKEWED: 1})
    records, _ = decode(feed(clock="nas"), detail([late, skewed]))
    assert [record["ts"] for record in records] == [NINE, at("11:00")]


@pytest.mark.parametrize(
    ("date", "zone", "expected"),
    [
        ("Oct  5 2026 11:00:00 CEST", None, "2026-10-05T09:00Z"),
        ("Oct 25 2026 02:30:00 CEST", "Europe/Berlin", "2026-10-25T00:30Z"),
        ("Oct 25 2026 02:30:00 CET", "Europe/Berlin", "2026-10-25T01:30Z"),
        ("Oct  5 2026 17:00:00 CST", "Asia/Shanghai", "2026-10-05T09:00Z"),
        ("Oct  5 2026 05:30:00 -0330", None, "2026-10-05T09:00Z"),
    ],
)
def test_event_timestamp_is_the_fallback_and_no_delay_is_taken_from_it(date, zone, expected):
    one = start("09:00", Event_Timestamp=date, Timestamp=None, Acct_Delay_Time=30)
    (record,), _ = decode(feed(zone and ZoneInfo(zone)), detail([one]))
    assert record["ts"] == seconds(expected)


def test_with_no_time_at_all_only_a_live_packet_is_kept():
    content = json_lines([start("09:00", Event_Timestamp=None, Timestamp=None, Acct_Delay_Time=4)])
    assert decode(feed(), content) == ([], {reports.NO_TIME: 1})
    assert decode(feed(), content, Origin(int(NINE * 1000)))[0][0]["ts"] == NINE - 4


@pytest.mark.parametrize(
    ("called", "ap"),
    [
        ("00-00-5E-00-53-A0:eduroam", "00:00:5e:00:53:a0"),
        ("00:00:5e:00:53:a0:lab:iot", "00:00:5e:00:53:a0"),
        ("00:00:5e:00:53:a0", "00:00:5e:00:53:a0"),
        ("00005E0053A0:ab", "00:00:5e:00:53:a0"),
        ("0000.5e00.53a0", "00:00:5e:00:53:a0"),
        ("00005e-0053a0;eduroam", "00:00:5e:00:53:a0"),
        ("heron-2f-01:lab:iot", "heron-2f-01"),
        ("Heron Hall 2F", "Heron Hall 2F"),
        ("AP-00:00:5e:00:53:a0:eduroam", "AP-00:00:5e:00:53:a0"),
    ],
)
def test_forms_of_called_station_id(called, ap):
    assert decode(feed(), detail([start("09:00", ap=called)]))[0][0]["ap"] == ap


@pytest.mark.parametrize("write", [detail, json_lines])
@pytest.mark.parametrize("attribute", ["Aruba-Location-Id", "NAS-Identifier"])
def test_another_attribute_can_name_the_ap(write, attribute):
    content = write([start("09:00", **{attribute: "heron:2f"})])
    assert decode(feed(ap_attribute=attribute), content)[0][0]["ap"] == "heron:2f"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"NAS_Port_Type": "Ethernet"}, reports.NOT_WIFI),
        ({"NAS_Port_Type": "Virtual"}, reports.NOT_WIFI),
        ({"NAS_Port_Type": None, "Calling_Station_Id": "192.0.2.77"}, reports.NO_CLIENT),
        ({"Called_Station_Id": "192.0.2.10:eduroam"}, reports.AP_IS_ADDRESS),
        ({"Called_Station_Id": "2001:db8::1"}, reports.AP_IS_ADDRESS),
        ({"Called_Station_Id": None}, sessions.NO_AP),
        ({"Acct_Status_Type": "Failed"}, reports.NO_STATUS),
        ({"Acct_Delay_Time": "soon"}, reports.BAD_NUMBER),
        ({"Timestamp": None, "Event_Timestamp": "Oct  5 2026 11:00:00 CST"}, reports.BAD_DATE),
    ],
)
def test_what_is_left_out_is_counted(change, reason):
    records, rejects = decode(feed(), detail([start("09:00", **change), start("09:00", D2)]))
    assert ([record["device"] for record in records], rejects) == ([D2], {reason: 1})


@pytest.mark.parametrize(
    "option",
    [{"ap_attribute": "User-Name"}, {"clock": "ap"}, {"interim_interval": 600}, {"strip_ssid": 2}],
)
def test_a_bad_setting_is_refused_by_name(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        feed(**option)


@pytest.mark.parametrize("live", [True, False])
def test_another_kind_of_file_is_refused_whole(live):
    with pytest.raises(NotEvents):
        decode(feed(), b"type,ts,device\nassoc,1,d1\n", Origin(0, live))


def test_an_endless_packet_is_dropped():
    content = b"x\n" + b"\tClass = 1\n" * 200_000 + b"\n" + detail([start("09:00")])
    records, rejects = decode(feed(), content)
    assert (len(records), rejects[TOO_LONG]) == (1, 1)


@pytest.mark.parametrize("live", [True, False])
def test_a_followed_file_may_be_cut_at_any_records_end(live):
    content = detail([start("09:00"), stop("09:10", 600)])
    following, origin = feed(), Origin(int(at("10:00") * 1000), live, file=Path("detail"))
    end = following.record_end(content)
    pieces = [decode(following, piece + end, origin) for piece in content.split(end)[:-1]]
    assert [record for records, _ in pieces for record in records] == decode(feed(), content)[0]
    assert not any(rejects for _, rejects in pieces)


def test_the_old_aps_stop_comes_after_the_roam(site):
    moved = {"ap": "B", "session": "2"}
    packets = start("09:00"), start("09:10", **moved), interim("09:12", 720), stop("09:15", 900)
    assert spans(site(*packets, stop("09:30", 1200, **moved))) == [
        ("A", "09:00", "09:10"),
        ("B", "09:10", "09:30"),
    ]


def test_the_stop_of_an_older_session_on_one_ap_does_not_end_the_newer(site):
    packets = start("09:00"), start("09:10", session="2"), stop("09:15", 900)
    assert spans(site(*packets, stop("09:30", 1200, session="2"))) == [("A", "09:00", "09:30")]


def test_no_stop_ever_comes(site):
    result = site(start("09:00"), interim("09:10", 600), start("14:00", D2))
    assert result.stays()[0] == (D1, "A", "09:00", "09:35", "timeout")
    assert result.edges() == {}


@pytest.mark.parametrize(
    ("options", "more"), [({"interim_interval": "2m"}, {}), ({}, {"Acct_Interim_Interval": 120})]
)
def test_a_stated_interval_sets_the_timeout(options, more):
    assert decode(feed(**options), detail([start("09:00", **more)]))[0][0]["timeout_s"] == 300


def test_a_new_session_takes_the_interval_of_its_own_nas():
    packets = [start("09:00"), interim("09:30", 1800), start("09:40", D2)]
    *_, here, elsewhere = decode(feed(), detail([*packets, start("09:40", "d3", **NAS2)]))[0]
    assert (here["timeout_s"], elsewhere.get("timeout_s")) == (4500, None)


def test_lost_interims_leave_no_hole(site):
    packets = start("09:00"), interim("09:10", 600), interim("11:00", 7200), interim("11:10", 7800)
    assert spans(site(*packets, stop("11:15", 8100))) == [("A", "09:00", "11:15")]


def test_a_night_with_no_interims_is_whole(site):
    result = site(start("18:00"), stop(at("08:00", 1), 14 * 3600))
    assert spans(result) == [("A", "18:00", "00:00"), ("A", "00:00", "08:00")]


@pytest.mark.parametrize("status", ["Accounting-On", "Accounting-Off"])
@pytest.mark.parametrize("omitted", [{}, {"NAS_Identifier": None}, {"NAS_IP_Address": None}])
def test_a_controller_reboots(site, status, omitted):
    reboot = packet(status, at("09:05"), **omitted)
    packets = start("09:00"), start("09:00", D2, **NAS2), reboot, stop("09:20", 1200, D2, **NAS2)
    assert site(*packets).stays() == [
        (D1, "A", "09:00", "09:05", "leave"),
        (D2, "A", "09:00", "09:20", "leave"),
    ]


def test_a_reboot_does_not_revive_a_stay_that_timed_out(site):
    result = site(start("09:00"), interim("09:10", 600), packet("Accounting-On", at("20:00")))
    assert spans(result) == [("A", "09:00", "09:35")]


def test_a_session_id_may_be_used_again(site):
    packets = start("09:00"), stop("09:10", 600), start("10:00"), stop("10:10", 600)
    assert spans(site(*packets)) == [("A", "09:00", "09:10"), ("A", "10:00", "10:10")]


@pytest.mark.parametrize("before", [[], [start("09:00")]], ids=["start lost", "start seen"])
def test_an_interim_after_the_stop(site, before):
    result = site(*before, stop("09:10", 600), interim("09:10:03", 598))
    (stay,) = result.rows("stays")
    assert (seconds(stay["start"]), seconds(stay["end"])) == (NINE, NINE + 600)
    assert (result.rejects(), result.remarks()) == ({}, {sessions.AFTER_STOP: 1})


def test_a_session_that_starts_and_stops_in_one_second_does_not_stay_open(site):
    assert site(start("09:00"), stop("09:00", 0), start("09:00", D2)).edges() == {}


def test_a_lost_start_is_recovered_from_an_interim(site):
    packets = interim("09:10", 600), interim("09:20", 1200), stop("09:25", 1500)
    assert spans(site(*packets)) == [("A", "09:00", "09:25")]


@pytest.mark.parametrize("before", [[], [start("09:00")]], ids=["start lost", "start seen"])
def test_a_roam_that_shows_only_in_an_interim_is_not_backdated(site, before):
    packets = interim("09:10", 600), interim("09:20", 1200, ap="B"), stop("09:30", 1800, ap="B")
    assert spans(site(*before, *packets)) == [("A", "09:00", "09:20"), ("B", "09:20", "09:30")]


def test_a_stop_that_names_a_new_ap_still_ends_the_stay(site):
    assert spans(site(start("09:00"), stop("09:10", 600, ap="B"))) == [("A", "09:00", "09:10")]


def test_a_service_that_starts_takes_up_old_sessions_from_now():
    records, _ = decode(feed(), detail([interim("09:00", 20_000)]), Origin(int(NINE * 1000)))
    assert [(record["ts"], record["event"]) for record in records] == [(NINE, "join")]


def test_packets_sent_twice_or_days_read_backwards_change_nothing(site):
    monday = [start("23:40"), interim("23:50", 600)]
    tuesday = [interim(at("00:00", 1), 1200), stop(at("00:05", 1), 1500)]
    expected = [("A", "23:40", "00:00"), ("A", "00:00", "00:05")]
    assert spans(site(*[one for one in monday + tuesday for _ in "12"])) == expected
    assert spans(site(*tuesday, *monday)) == expected


def test_one_ap_with_many_spellings(site):
    inventory = "ap,aliases\nheron-2f-01,00:00:5e:00:53:a0|00:00:5e:00:53:a1|00:00:5e:00:53:a2\n"
    names = ["heron-2f-01:eduroam", "00-00-5E-00-53-A1:eduroam", "00:00:5e:00:53:a2:lab:iot"]
    names += ["0000.5e00.53a0", "wren-1f-01:eduroam"]
    packets = [stop("09:10", 600, f"d{number}", name) for number, name in enumerate(names)]
    result = site(*packets, inventory=inventory)
    assert sorted(stay[1] for stay in result.stays()) == ["heron-2f-01"] * 4 + ["wren-1f-01"]
    assert "wren-1f-01" in result.rows("windows")[0]["unknown_aps"]


@pytest.mark.parametrize(("ts", "reason"), [(4e9, "future"), (60, "before the year 2000")])
def test_one_bad_clock(site, ts, reason):
    result = site(start(ts, Timestamp=None), stop("09:10", 600, D2))
    assert [stay[0] for stay in result.stays()] == [D2]
    assert [reason in text for text in result.rejects()] == [True]


def test_the_oldest_sessions_are_forgotten(monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 10)
    packets = [start("09:00", f"d{number}") for number in range(100)]
    records, _ = decode(feed(), detail([*packets, packet("Accounting-Off", at("09:05"))]))
    assert 5 <= sum(record["event"] == "leave" for record in records) <= 15


ODD = st.one_of(
    st.text(max_size=30),
    st.integers(),
    st.floats(),
    st.sampled_from([None, True, [], {}, {"value": [[]]}, 10**400, "Feb 30 2026 25:61:00 +99"]),
)
PACKETS = st.builds(
    lambda one, changes: one | changes,
    st.builds(
        packet,
        st.sampled_from(["Start", "Alive", "Stop", "Accounting-On"]),
        st.integers(int(NINE), int(NINE) + 9000),
        st.sampled_from([D1, D2]),
        st.sampled_from("AB"),
        st.sampled_from(["", "1", "2"]),
        st.integers(0, 9000),
    ),
    st.dictionaries(st.sampled_from([*ATTRIBUTES, "Cisco-AVPair", "Ruckus-SSID"]), ODD, max_size=2),
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(PACKETS, max_size=8), st.integers(0, 4000), st.binary(max_size=9), st.booleans())
def test_nothing_but_not_events_is_ever_raised(packets, cut, noise, live):
    text = "".join("x\n" + "".join(f"\t{k} = {v}\n" for k, v in p.items()) for p in packets)
    for content in (text.encode(), json_lines(packets), json_lines(packets, "object")):
        damaged = content[:cut] + noise + content[cut + len(noise) :]
        try:
            records, rejects = decode(feed(UTC), damaged, Origin(int(NINE * 1000), live))
        except NotEvents:
            continue
        assert all(record.get("duration_s", 1) > 0 for record in records)
        assert not any(secret.decode() in str(rejects) for secret in PERSONAL)


def stated(field, packets, write=detail, **options):
    records, rejects = decode(feed(**options), write(packets))
    assert rejects == {}
    return [record.get(field) for record in records]


@pytest.mark.parametrize("write", FORMS.values(), ids=FORMS)
def test_a_session_keeps_the_best_account_that_it_has_had(write):
    packets = [
        start("09:00", User_Name="anonymous", Chargeable_User_Identity="0x00"),
        interim("09:10", 600, User_Name="QUILL\\\\Wren"),
        interim("09:20", 1200, User_Name="anonymous"),
        interim("09:30", 1800, Chargeable_User_Identity="0x633431"),
        interim("09:40", 2400),
        stop("09:45", 2700, User_Name=None),
        start("10:00", session="2", User_Name=None),
    ]
    assert stated("account", packets, write) == [None, *["quill\\wren"] * 2, *["c41"] * 3, None]


@pytest.mark.parametrize("write", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(
    "attributes",
    [
        {"Called_Station_Id": "00-00-5E-00-53-A0:lab:iot"},
        {"Called_Station_Id": "A:lab:iot"},
        {"Aruba_Essid_Name": "lab:iot"},
        {"Ruckus_SSID": "lab:iot"},
        {"Called_Station_SSID": "lab:iot"},
        {"Cisco_AVPair": "cisco-wlan-ssid=lab:iot"},
    ],
)
def test_the_ssid_of_one_packet_holds_for_the_session(write, attributes):
    packets = [start("09:00", **attributes), stop("09:10", 600, Cisco_AVPair="method=dot1x")]
    assert stated("ssid", packets, write) == ["lab:iot"] * 2


def test_the_ssid_is_found_among_ciscos_pairs_and_beside_another_ap_attribute():
    pairs = ["method=dot1x", "ssid=iot", "vlan-id=7"]
    assert stated("ssid", [start("09:00", Cisco_AVPair=pairs)], json_lines) == ["iot"]
    packets = [start("09:00", ap="192.0.2.10:iot")]
    assert stated("ssid", packets, ap_attribute="NAS-Identifier") == ["iot"]


@pytest.mark.parametrize("write", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(
    ("cause", "attribute", "option", "expected"),
    [
        ("Idle-Timeout", 300, "10m", (True, 300)),
        (4, None, "10m", (True, 600)),
        (4, "soon", "", (True, None)),
        ("User-Request", 300, "10m", (None, None)),
    ],
)
def test_an_idle_timeout_marks_the_leave(write, cause, attribute, option, expected):
    ending = stop("09:20", 1200, Acct_Terminate_Cause=cause)
    packets = [start("09:00", Idle_Timeout=attribute), ending]
    found = (stated(name, packets, write, idle_timeout=option) for name in ("timed_out", "idle_s"))
    assert list(zip(*found, strict=True)) == [(None, None), expected]


def test_a_stop_alone_gives_a_whole_stay_with_its_account_and_idle_time():
    packets = [stop("09:20", 1200, Acct_Terminate_Cause=4, Idle_Timeout=300)]
    assert (stated("account", packets), stated("idle_s", packets)) == ([USER] * 2, [300] * 2)


def test_a_stay_that_the_next_session_ended_did_not_time_out():
    late = stop("09:45", 2700, Acct_Terminate_Cause=4)
    packets = [start("09:00"), start("09:43", ap="B", session="2"), late]
    assert set(stated("timed_out", packets)) == {None}


@pytest.mark.parametrize("write", [detail, json_lines])
def test_an_excluded_network_is_left_out_to_its_last_packet(field, write):
    packets = start("09:00", Ruckus_SSID="IoT"), stop("09:10", 600), stop("09:10", 600, D2)
    site = field("privacy.exclude_ssids=iot").replay(write(packets), feed="radius")
    assert {row["device"] for row in site.rows("events")} == {D2}
