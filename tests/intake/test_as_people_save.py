"""Names, headers, dates and durations as real systems and spreadsheets write them."""

import gzip
import logging
import threading
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mobstream import spellings
from mobstream.intake import records, sorter
from mobstream.intake.feed_config import feed_named
from mobstream.intake.feeds.mapped.guessing import as_toml
from mobstream.intake.parallel_reader import Stretch, Tally, read
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.times import duration_s
from mobstream.model.ids import PLACEHOLDER, ap_name, device_name, is_placeholder, name_id
from mobstream.model.inventory import AccessPoint, Inventory, read_inventory
from mobstream.model.reasons import is_reject
from mobstream.settings.declarations import Settings
from mobstream.settings.loading import given_settings
from tests.support.field import IN_CLEAR, at, fix, lines, scan, stay
from tests.support.processes import cli

BERLIN, MAC = ZoneInfo("Europe/Berlin"), "02:00:5e:0a:00:01"
NINE_MS, WEEKS_1024_S = at("09:00") * 1000, 1024 * 7 * 86400
MAPPED = ("feeds.m.decoder=mapped", "feeds.m.constants.type=assoc")
SESSIONS = (*MAPPED, *(f"feeds.m.fields.{name}={name}" for name in ("device", "ap", "ts", "end")))
seeded = settings(max_examples=50, deadline=None, derandomize=True, database=None)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Reads texts as files, two rows at a time. Gives the rows of one kind, and the tally."""
    monkeypatch.setattr(records, "CHUNK_ROWS", 2)
    monkeypatch.setattr(sorter, "RUN_ROWS", 3)
    monkeypatch.setattr(spellings, "_named", set())

    def run(*texts, options=(), kind="assoc", feed=None):
        (toml := tmp_path / "mobstream.toml").write_text(as_toml(feed, []) if feed else "")
        chosen = Settings(**given_settings(toml, ["timezone=Europe/Berlin", *options], {}).common)
        name = "mine" if feed else "m" if MAPPED[0] in options else "events"
        config, tally = feed_named(name, chosen), Tally()
        with (tmp_path / "spill").open("w+b") as spill:
            into, ids = sorter.Sorter(spill), Ids(b"", chosen)
            for number, text in enumerate(texts):
                file = tmp_path / f"d{number}.txt"
                file.write_bytes(text if isinstance(text, bytes) else text.encode())
                read(Stretch(file), config, ids, into, tally, threading.Event())
            found = [events[kind] for events in into.in_order() if kind in events]
        return np.concatenate(found) if found else [], tally

    return run


def table(*times):
    return "type,ts,device,ap\n" + "".join(f'assoc,"{ts}",d,A\n' for ts in times)


def local(rows):
    return [f"{datetime.fromtimestamp(ts / 1000, BERLIN):%m-%d %H:%M}" for ts in rows["ts"]]


@pytest.mark.parametrize(
    "spelt",
    [
        *("2:0:5e:a:0:1", "2-0-5E-A-0-1", "02005e-0a0001", "02005e:0a0001", "02 00 5E 0A 00 01"),
        *(
            "0200.5e0a.0001",
            "0200 5e0a 0001",
            "02.00.5e.0a.00.01",
            "0x02005E0A0001",
            "02_00_5e_0a_00_01",
        ),
    ],
)
def test_every_spelling_of_a_mac_is_one_device_and_one_ap_and_is_excluded(spelt, load):
    assert device_name(spelt) == MAC
    assert {ap_name(spelt + mark + "lab: iot") for mark in ":;_-/| ,"} == {MAC}
    for listed, sent in ((MAC, spelt), (spelt, MAC)):
        options = [f'privacy.exclude_devices=["{listed}"]']
        _, tally = load(lines([stay("09:00", sent, "A", 60)]), options=options)
        assert +tally.rejects == {"device is excluded": 1}


@pytest.mark.parametrize(
    "name", ["1-2-3-4-5-6", "10.0.1", "202401-000001-east", "AP0000.5e00.53a1", "Library 1F", "0"]
)
def test_a_name_that_only_resembles_a_mac_stays_as_it_is(name):
    assert ap_name(name) == name


def test_strangers_do_not_meet_at_a_placeholder(field):
    nowhere = ["02:00:00:00:00:00", "0:0:0:0:0:0", "FFFF.FFFF.FFFF", "00-00-00-00-00-00:lab"]
    nowhere += ["N/A", "-", "unknown", "(not associated)", "<unknown ssid>", "NULL", "\\N"]
    events = [stay("09:00", device, ap, 3600) for ap in nowhere for device in "ab"]
    events += [stay("09:00", "00:00:00:00:00:00", "A", 60), stay("09:00", "c", "A", 60)]
    site = field(IN_CLEAR).publish(*events, scan("09:00", "c", {"A": -60, nowhere[0]: -40})).flush()
    assert (site.edges(), [row[:2] for row in site.stays()]) == ({}, [("c", "A")])
    assert site.rejects() == {
        f"ap {PLACEHOLDER}": 2 * len(nowhere),
        f"device {PLACEHOLDER}": 1,
        "reading set aside: its AP has no usable name": 1,
    }


@pytest.mark.parametrize(
    ("header", "length"),
    [
        ("Type,Timestamp,Client MAC,AP name,duration", "600"),
        ("type,Start time,mac,BSSID,Duration (min)", "10"),
        ("type,time,device_id,Access Point,Session duration", "00:10:00"),
        ("type,ts,device,ap,duration_ms", "600000"),
        ("type,ts,device,ap,End time", "2025-01-06 10:10"),
    ],
)
def test_ordinary_headers_and_keys_are_understood(header, length, load):
    cells = ["assoc", "2025-01-06 10:00", "d", "A", length]
    expected = load(lines([stay("09:00", "d", "A", 600)]))[0].tobytes()
    assert load(f"{header}\n{','.join(cells)}")[0].tobytes() == expected
    assert load(lines([dict(zip(header.split(","), cells, strict=True))]))[0].tobytes() == expected


def test_the_duration_on_a_leave_does_not_start_a_stay(load):
    rows, _ = load("type,ts,device,ap,event,duration\nassoc,2025-01-06 10:00,d,A,leave,600")
    assert rows["duration_ms"].tolist() == [0]


def test_a_column_that_is_not_read_is_named_once_unless_it_may_be_data(load, caplog):
    text = (
        f"type,ts,device,Latitude,Longitude,accuracy,Battery,{MAC}\ngps,1736154000,d,52,9,3000,1,2"
    )
    with caplog.at_level(logging.WARNING):
        rows, _ = load(text, text, lines([fix("09:00", "d", lat=52, lon=9, speed=3)]), kind="gps")
    assert rows["accuracy_m"][0] == 3000
    assert caplog.messages == [
        "events: not read: 'Battery', (a name that may be data)",
        "events: not read: 'speed'",
    ]


def test_an_inventory_with_ordinary_headers_and_placeholders(tmp_path, caplog):
    file = tmp_path / "aps.csv"
    file.write_text(
        "Access points\nName;MAC address;Building name;Level;Room;Latitude;Longitude;Model\n"
        "heron 1;02 00 5e 0a 00 01;Heron;2;N/A;52,1;9,2;X\nheron 2;-;Heron;-1;-;-;-;X\n"
    )
    inventory = read_inventory(file)
    assert inventory.aps == [
        AccessPoint("heron 1", ("02 00 5e 0a 00 01",), "Heron", "2", 52.1, 9.2),
        AccessPoint("heron 2", (), "Heron", "-1"),
    ]
    assert inventory.find(MAC).name == "heron 1"
    assert caplog.messages == [f"inventory {file}: not read: 'Model'"]


def test_a_stored_inventory_opens_though_two_of_its_names_are_now_one():
    body = b'[{"name":"02005e0a0001_a"},{"name":"02005e0a0001_b"}]'
    assert len(Inventory.from_bytes(body).aps) == 2


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M:%S %p", "%H:%M %m-%d-%Y"])
@pytest.mark.parametrize("days", [(2, 3, 4, 6, 7, 14), (14, 2, 3, 4, 6, 7)])
def test_any_row_proves_the_order_of_day_and_month_for_the_whole_file(form, days, load):
    times = [datetime(2025, 1, day, 15, tzinfo=BERLIN).strftime(form) for day in days]
    rows, tally = load(table("2025-01-01 15:00"), table(*times))
    assert local(rows) == [f"01-{day:02} 15:00" for day in sorted((1, *days))]
    assert (tally.events["assoc"], +tally.rejects, tally.faults) == (7, {}, [])


@pytest.mark.parametrize("proofs", [(), ("14/01/2025 10:00", "01/15/2025 10:00")])
def test_a_file_that_proves_no_one_order_adds_nothing_and_says_what_to_do(proofs, load):
    doubtful = table(*["2025-01-02 10:00"] * 7, "06/01/2025 10:00", *proofs, "nonsense")
    rows, tally = load(table("2025-01-01 10:00"), doubtful, table("2025-01-03 10:00"))
    assert (local(rows), +tally.rejects) == (["01-01 10:00", "01-03 10:00"], {})
    assert "--set feeds.events.date_order=day-first" in tally.faults[0]
    rows, _ = load(doubtful, options=["feeds.events.date_order=month-first"])
    assert local(rows)[-1] == "06-01 10:00"


def test_a_spreadsheets_serial_dates_are_local_times(load):
    rows, _ = load(table(45663.416667, 45663.5, 45839.25))
    assert local(rows) == ["01-06 10:00", "01-06 12:00", "07-01 06:00"]


def test_seconds_from_a_start_are_not_taken_for_serial_dates(load):
    rows, tally = load(table(*range(40_000, 100_000, 4000)))
    assert (len(rows), "time_origin" in tally.faults[0]) == (0, True)


@seeded
@given(st.integers(0, 3 * 86400))
def test_durations_as_clocks_and_words(seconds):
    (hours, minutes), rest = divmod(seconds // 60, 60), seconds % 60
    spelt = [str(timedelta(seconds=seconds)), f"{hours:02}:{minutes:02}:{rest:02}"]
    spelt += [f"{hours} hrs, {minutes} min {rest} sec", f"{hours}h{minutes}m{rest}s"]
    spelt += [f"PT{hours}H{minutes}M{rest}S", f"{hours // 24}d {hours % 24}:{minutes}:{rest}"]
    assert set(map(duration_s, spelt)) == {seconds}


@pytest.mark.parametrize("text", ["1:20", "3 weeks", "1 hr 20", "P1M", "h", "1:99:00", "1,200 s"])
def test_a_duration_with_no_one_meaning_is_refused(text):
    with pytest.raises(ValueError, match=r"may be hours|not a number"):
        duration_s(text)


@pytest.mark.parametrize("timed", [(), ("feeds.m.time_format=%Y-%m-%d %H:%M",)])
def test_open_sessions_are_joins_and_an_end_in_the_repeated_hour_is_the_first(timed, load):
    ends = ["-", "", "\\N", "NULL", "0000-00-00 00:00:00", "1970-01-01 01:00", "2025-10-26 02:10"]
    ends[:0] = ["1/0/1900 0:00", "12/30/1899 00:00", "(null)"]
    text = "device,ap,ts,end\n" + "".join(f"d,A,2025-10-26 01:50,{end}\n" for end in ends)
    rows, tally = load(text, options=SESSIONS + timed)
    joined = load("type,ts,device,ap,event\nassoc,2025-10-26 01:50,d,A,join")[0]
    assert rows[:-1].tobytes() == joined.tobytes() * 9
    assert (rows["duration_ms"][-1], +tally.rejects) == (20 * 60_000, {})


def test_a_duration_tells_which_repeated_time_ends_a_session_or_when_it_began(load):
    text = "device,ap,ts,end,s\nd,A,2025-10-26 01:50,2025-10-26 02:10,4799\n"
    text += "d,A,,2025-01-06 10:30,1800.2\nd,A,2025-10-26 02:50,2025-10-26 03:10,1200\n"
    rows, _ = load(text, options=[*SESSIONS, "feeds.m.fields.duration_s=s"])
    assert rows["duration_ms"].tolist() == [1_800_200, 4_800_000, 1_200_000]
    assert rows["ts"][0] == NINE_MS - 200


def test_a_word_for_left_ends_the_stay_at_the_last_ap(field):
    site = field(IN_CLEAR, *MAPPED, "feeds.m.columns=ts,device,ap")
    moves = [("08:00", "b", "OFF"), ("09:00", "a", "A"), ("09:00", "b", "B")]
    moves += [("09:20", "a", "OFF"), ("09:30", "b", "off")]
    site.replay("".join(f"{at(t):.0f}\t{d}\t{ap}\n" for t, d, ap in moves).encode(), feed="m")
    assert site.stays() == [
        ("a", "A", "09:00", "09:20", "leave"),
        ("b", "B", "09:00", "09:30", "leave"),
    ]
    assert (site.edges(), site.rejects()) == ({}, {})


def test_fixes_that_are_1024_weeks_behind_the_rest_are_corrected_and_an_old_trace_is_not(load):
    def times(*behind):
        rows = (f"gps,{at('09:00') - WEEKS_1024_S * late:.0f},d,52,9\n" for late in behind)
        return set(load("type,ts,device,lat,lon\n" + "".join(rows), kind="gps")[0]["ts"].tolist())

    assert times(0, 1, 0, 1) == times(1, 1, 1, 1, 0) == {NINE_MS}
    assert times(1, 1) == {NINE_MS - WEEKS_1024_S * 1000}
    old_s = int(datetime.now(BERLIN).timestamp()) - WEEKS_1024_S - 86400
    assert load(f"type,ts,device,lat,lon\ngps,{old_s},d,52,9", kind="gps")[0]["ts"] == old_s * 1000


@pytest.mark.parametrize(
    "times",
    [
        ["01.06.2025 10:00"] * 3 + ["01.14.2025 10:00"],
        ["6. 1. 2025 10:00"] * 3 + ["14. 1. 2025 10:00"],
        ["06 01 2025 10:00"] * 3 + ["14 01 2025 10:00"],
        ["1-6-2025 10:00"] * 3 + ["1-14-2025 10:00"],
        ["06/01/25 10:00"] * 3 + ["14/01/25 10:00"],
        ["2025-01-06 10.00"] * 3 + ["14.1.2025 10.00.00"],
    ],
)
def test_other_spellings_of_dates(times, load):
    assert (load(table(*times))[0]["ts"] - NINE_MS).tolist() == [0, 0, 0, 8 * 86_400_000]


def test_dates_whose_year_may_come_first_are_not_guessed(load):
    rows, tally = load(table("25-01-06 10:00", "25-01-07 10:00"))
    assert (len(rows), "year/month/day" in tally.faults[0]) == (0, True)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("ts,Duration", "45663.4166667,0.6"),
        ("Timestamp (UTC),Duration (hh:mm:ss)", "2025-01-06 09:00:00,14:24:00"),
        ("ts,Duration in minutes", "2025-01-06 10:00,864"),
        ("ts,end", "2025-01-06 10:00,12:24 AM"),
    ],
)
def test_a_stay_that_lasts_until_after_midnight(header, cells, load):
    rows, _ = load(f"type,Client,MAC address,ap,{header}\nassoc,iPhone,{MAC},A,{cells}")
    assert rows[["ts", "duration_ms", "device"]].tolist() == [(NINE_MS, 864 * 60_000, name_id(MAC))]


def test_a_mapping_takes_a_unit_from_the_header_and_an_end_on_the_next_day(load):
    fields = {"device": "d", "ap": "a", "duration_s": "Stay (min)"}
    fields |= {"ts": ["day", "from"], "end": ["day", "to"]}
    feed = {"decoder": "mapped", "constants": {"type": "assoc"}, "fields": fields}
    text = "d,a,day,from,to,Stay (min)\nd,A,2025-01-06,23:50,00:10,\ne,A,2025-01-06,23:55,-,3"
    assert load(text, feed=feed)[0]["duration_ms"].tolist() == [1_200_000, 180_000]


def test_a_key_that_means_something_else_costs_no_event(load):
    events = [fix(at("09:00"), "d", lat=52, lon=9) | {"acc": [0, 0, 9.8], "action": "allow"}]
    rows, tally = load(lines(events), kind="gps")
    assert (len(rows), any(map(is_reject, +tally.rejects))) == (1, False)


@pytest.mark.parametrize("spelt", ["001122334455_guest", "001122-334455 staff", "0011.2233.4455 a"])
def test_the_ssid_is_cut_after_a_mac_of_digits(spelt):
    assert ap_name(spelt) == "00:11:22:33:44:55"


@pytest.mark.parametrize("spelt", ["#REF!", "N/A:eduroam", ":eduroam", "--:--:--:--:--:--", "TBD"])
def test_more_placeholders(spelt):
    assert is_placeholder(ap_name(spelt))


def test_an_inventory_with_a_row_for_each_radio(tmp_path):
    (file := tmp_path / "aps.csv").write_text(
        f"ap,mac,building\nh1,{MAC},H\nh1,02:00:5e:0a:00:02,H\nh2,spare,H\nh3,spare,H\n"
    )
    assert [len(ap.aliases) for ap in read_inventory(file).aps] == [2, 0, 0]


def gpx(*tracks):
    def point(time):
        return f'<trkpt lon="9" lat="52"><ele>3</ele><time>\n2025-01-06T{time}</time></trkpt>'

    body = "".join(f"<trk><trkseg>{''.join(map(point, times))}</trkseg></trk>" for times in tracks)
    head = '<?xml version="1.0"?>\n<!-- a note --><gpx xmlns="http://www.topografix.com/GPX/1/1">'
    other = '<metadata><time>2026-01-01T00:00:00Z</time></metadata><wpt lat="1" lon="2"/>'
    return f"{head}{other}{body}</gpx>"


def test_gpx_is_in_utc_and_a_track_beside_another_is_another_device(load):
    text = gpx(["09:00:00Z", "09:10:00"], ["11:00:00+01:00"], ["09:05:00Z"])
    rows, tally = load(gzip.compress(text.encode()), kind="gps")
    assert ((rows["ts"] - NINE_MS) // 60_000).tolist() == [0, 5, 10, 60]
    assert (rows["device"] == name_id("d0.txt")).tolist() == [True, False, True, True]
    assert (tally.faults, tally.rejects.total()) == ([], 1)


@pytest.mark.parametrize(
    ("second", "devices"), [(["08:50:00Z", "09:30:00Z"], 2), (["09:59:59Z", "11:00:00Z"], 1)]
)
def test_tracks_are_of_two_devices_only_if_they_really_overlap(second, devices, load):
    rows, _ = load(gpx(["09:00:00Z", "10:00:00Z"], second), kind="gps")
    assert len(set(rows["device"])) == devices


@pytest.mark.parametrize("encoding", ["ANSI", "Shift_JIS"])
def test_gpx_in_another_encoding_is_refused(encoding, load):
    text = gpx(["09:00:00Z"]).replace("?>", f' encoding="{encoding}"?>')
    assert "not GPX in UTF-8" in load(text, kind="gps")[1].faults[0]


def test_gpx_that_is_cut_short_keeps_its_points_and_one_with_entities_is_refused(load):
    text = gpx(["09:00:00Z", "09:10:00Z"])
    rows, tally = load(
        text[:-40], text.replace("<!--", '<!DOCTYPE gpx [<!ENTITY a "b">]><!--'), kind="gps"
    )
    assert len(rows) == 1
    assert ["damaged GPX" in tally.faults[0], "document type" in tally.faults[1]] == [True, True]


def test_only_a_first_replay_with_no_timezone_warns_of_utc(tmp_path):
    (file := tmp_path / "events.jsonl").write_bytes(lines([stay("09:00", "d", "A", 60)]))
    command = ("replay", file, "--data", tmp_path / "data", "--set", "analyses=[]")
    assert ["midnight UTC" in cli(*command).stderr for _ in range(2)] == [True, False]
