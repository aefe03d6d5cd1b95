import gzip
import json
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mobstream.intake.feeds.native import Native
from mobstream.intake.messages import MAX_MESSAGE_BYTES, TOO_LARGE, Delivery, decode_messages
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.validation import Validator
from mobstream.model.events import count_events
from tests.support.field import at, contact, fix, join, lines, scan, stay

NOW_MS = int(at("00:00", 400)) * 1000
EVENTS = [
    join("09:00", "d1", "A", rssi=-61),
    stay("09:00", "d2", "A", 12.5),
    scan("09:00", "d1", {"A": -52, "B": -71}),
    fix("09:00", "d1", lat=52.125, lon=9.25, accuracy_m=14),
    contact("09:00", "d1", "d2", 20),
]
CSV = """type,ts,device,ap,event,rssi,duration_s,lat,lon,accuracy_m,peer
assoc,1736154000,d1,A,join,-61,,,,,
assoc,1736154000,d2,A,,,12.5,,,,
scan,1736154000,d1,A,,-52,,,,,
scan,1736154000,d1,B,,-71,,,,,
gps,1736154000,d1,,,,,52.125,9.25,14,
contact,1736154000,d1,,,,20,,,,d2
"""


def decode(*payloads, zone=None):
    return decode_messages(
        list(map(Delivery, payloads)), Native({}, zone), Validator(Ids(b"key"), zone, NOW_MS), 1
    )


def content(commit):
    if "scan" in commit.events:
        commit.events["scan"]["alone"] = 0  # True of a scan with a row for each reading.
    return {kind: rows.tobytes() for kind, rows in commit.events.items()}, +commit.rejects


def accepted(commit):
    return sum(count_events(kind, rows) for kind, rows in commit.events.items())


@pytest.mark.parametrize(
    "payload",
    [
        json.dumps(EVENTS).encode(),
        json.dumps(EVENTS, indent=2).encode(),
        gzip.compress(lines(EVENTS)),
        b"\xef\xbb\xbf" + lines(EVENTS).replace(b"\n", b"\r\n\r\n"),
        lines({key.upper(): value for key, value in event.items()} for event in EVENTS),
        CSV.encode(),
        gzip.compress(CSV.encode()),
        CSV.replace(",", "\t").encode(),
        CSV.replace(",", ";").replace(".", ",").encode(),
        (
            "Export of events\n\n" + CSV.replace("type,ts", "Type, TS").replace("join", "JOIN")
        ).encode(),
        CSV.replace("\n", "\r\n,,,\r\n").encode(),
        CSV.replace("A,,-52,,,,,\nscan,1736154000,d1,B,,-71", ',,"{""A"":-52,""B"":-71}"').encode(),
    ],
)
def test_every_form_gives_the_same_events(payload):
    assert content(decode(payload)) == content(decode(lines(EVENTS)))
    assert accepted(decode(payload)) == len(EVENTS)


@pytest.mark.parametrize(
    "ts",
    [
        1736848800000,
        "1736848800",
        "2025-01-14T10:00:00Z",
        "2025-01-14T05:00:00-05:00",
        "2025-01-14 11:00",
        "14.01.2025 11:00:00",
        "14/01/2025 11:00",
        "1/14/2025 11:00 AM",
        "Tue, 14 Jan 2025 10:00:00 GMT",
        "Tue Jan 14 2025 12:00:00 GMT+0200",
    ],
)
def test_spellings_of_one_time(ts):
    commit = decode(lines([join(0, "d", "A") | {"ts": ts}]), zone=ZoneInfo("Europe/Berlin"))
    assert commit.events["assoc"]["ts"].tolist() == [1736848800000]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"type": "wifi"}, "type is not assoc, scan, gps, contact or spectrum"),
        ({"type": None}, "type is missing"),
        ({"ts": None}, "ts is missing"),
        ({"ts": {}}, "ts is not epoch"),
        ({"ts": True}, "ts is not epoch"),
        ({"ts": "soon"}, "ts is not epoch"),
        ({"ts": "2025-01-06T09:00:00"}, "timezone setting"),
        ({"ts": "01/06/2025 09:00"}, "day/month"),
        ({"ts": "1.73615E+09"}, "rounded by a spreadsheet"),
        ({"ts": 1e30}, "future"),
        ({"device": ""}, "device is missing"),
        ({"device": ["d"]}, "device is not text"),
        ({"device": "d" * 257}, "device is longer"),
        ({"ap": "a\nb"}, "ap has a control character"),
        ({"event": "hop"}, "event is not join, leave, seen or concurrent"),
        ({"duration_s": -1}, "duration_s is negative"),
        ({"duration_s": "long"}, "duration_s is not a number"),
        ({"duration_s": 15 * 86400}, "longer than 14 days"),
        ({"type": "gps", "lat": 91, "lon": 0}, "out of range"),
        ({"type": "gps", "lat": 50}, "needs lat and lon"),
        ({"type": "contact", "peer": "d", "duration_s": 1}, "the device itself"),
        ({"type": "contact", "peer": "e"}, "duration_s is missing"),
        ({"type": "scan", "rssi": {}}, "no readings"),
        ({"type": "scan", "rssi": {str(n): -50 for n in range(1025)}}, "more than 1024"),
    ],
)
def test_a_bad_event_is_counted_and_its_neighbours_are_kept(change, reason):
    commit = decode(lines([*EVENTS[:2], join("09:00", "d", "A") | change, *EVENTS[2:]]))
    [(found, count)] = (+commit.rejects).items()
    assert (reason in found, count) == (True, 1), found
    assert content(commit)[0] == content(decode(lines(EVENTS)))[0]


def test_a_local_time_that_occurs_twice_is_refused():
    event = join(0, "d", "A") | {"ts": "2025-10-26T02:30:00"}
    [reason] = +decode(lines([event]), zone=ZoneInfo("Europe/Berlin")).rejects
    assert "daylight saving" in reason


@pytest.mark.parametrize("broken", [b'{"ts": ', b"\xff\xfe", b'{"a":' * 5000, b"7"])
def test_a_broken_line_costs_only_itself(broken):
    commit = decode(lines(EVENTS[:2]) + broken + b"\n" + lines(EVENTS[2:]))
    assert (accepted(commit), commit.rejects.total()) == (len(EVENTS), 1)


def test_a_message_that_inflates_past_the_limit_is_refused():
    commit = decode(gzip.compress(b" " * (MAX_MESSAGE_BYTES + 1), 1), lines(EVENTS))
    assert (accepted(commit), +commit.rejects) == (len(EVENTS), {TOO_LARGE: 1})


def test_spellings_of_a_mac_are_one_device_and_its_name_is_not_kept():
    ids = Ids(b"key")
    codes = ids.devices.of(["02:00:5e:10:00:01", "02-00-5E-10-00-01", "0200.5e10.0001"])
    assert len(set(codes)) == 1
    assert ids.named(decode(lines([join("09:00", "02:00:5e:10:00:01", "A")]))).device_names == {}
    assert codes[0] != Ids(b"other key").devices["02:00:5e:10:00:01"]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)
KEYS = st.sampled_from([*CSV.split("\n")[0].split(","), "x", "y", "heading"])


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.sampled_from(EVENTS), st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_value_is_accepted_or_counted(event, change):
    commit = decode(lines([event | change]), lines(EVENTS))
    assert not any("failed" in reason for reason in commit.rejects)
    assert accepted(commit) >= len(EVENTS) - 1
    assert accepted(commit) + commit.rejects.total() >= len(EVENTS)


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.sampled_from([lines(EVENTS), CSV.encode(), gzip.compress(CSV.encode(), mtime=0)]), st.data()
)
def test_damaged_bytes_never_cost_the_next_message(payload, data):
    first, stop = sorted(data.draw(st.integers(0, len(payload))) for _ in range(2))
    damaged = payload[:first] + data.draw(st.binary(max_size=8)) + payload[stop:]
    commit = decode(damaged, lines([join("10:00", "next", "A")]))
    assert not any("failed" in reason for reason in commit.rejects)
    assert at("10:00") * 1000 in commit.events["assoc"]["ts"]
