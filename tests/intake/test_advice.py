import json
import threading
import tomllib
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mobstream.intake.advice import advise
from mobstream.intake.feed_config import feed_named
from mobstream.intake.feeds.mapped.guessing import as_toml
from mobstream.intake.parallel_reader import Stretch, Tally, read
from mobstream.intake.pseudonyms import Ids
from mobstream.intake.sorter import Sorter
from mobstream.model.events import LEAVE
from mobstream.model.ids import name_id
from mobstream.settings.declarations import Settings
from mobstream.settings.loading import given_settings
from tests.support.processes import cli

MAC, AP = "02:00:5e:10:00:01", "00:00:5e:00:53:a1"
HALF_AN_HOUR = {
    "titled.csv": "Sessions;14/01/2025;;;\n\nClient MAC Address;User;AP Name;Association Time;"
    f"Session Duration\n{MAC};wren;{AP};01/14/2025 09:00:00 AM;30 min\n",
    "ends.csv": f"id,Station,Access point,Connected,Disconnected\n1,{MAC},{AP},2025-01-14 09:00,"
    "2025-01-14 09:30\n",
    "unnamed.csv": f"Date,Time,Hardware,Where,What\n2025-01-14,09:00:00,{MAC},{AP}:lab,Connected\n"
    f"2025-01-14,09:30:00,{MAC},{AP}:lab,Disconnected\n",
    "headless.txt": f"1736845200 1736847000 {MAC} {AP}\n",
    "minutes.tsv": f"mac\tbssid\tbegan\tDuration (min)\n{MAC}\t{AP}\t2025-01-14T09:00Z\t30\n",
    "ended.csv": f"MAC,AP,Disconnect time,Stay length (min)\n{MAC},{AP},2025-01-14 09:30,30\n",
    "login.csv": f"First seen,MAC,AP,Logout,Login,Latitude,Longitude\n2024-05-05 09:00,{MAC},{AP},"
    "2025-01-14 09:30,2025-01-14 09:00,52.1,9.2\n",
    "accounting.csv": "Timestamp,Calling-Station-Id,Called-Station-Id,Acct-Status-Type,"
    f"Acct-Session-Time\n1736845200,{MAC},{AP},Start,0\n1736847000,{MAC},{AP},Stop,1800\n",
    "stops.csv": f"Time,MAC,AP,Event,Duration\n1736847000,{MAC},{AP},Stop,1800\n",
    "clocks.csv": f"Date,From,To,MAC,AP\n14-Jan-2025,09:00:00.000,09:30:00.000,{MAC},{AP}\n",
    f"{MAC}.mv": "1736845200\t" + AP + "\n1736847000\tOFF\n",
    "nested.json": "".join(
        json.dumps(
            {"sent": ts, "bssid": AP, "clients": [{"station": {"mac": MAC}, "state": state}]}
        )
        for ts, state in ((1736845200, "up"), (1736847000, "down"))
    ),
}


def pasted(path):
    """The settings that the advice on a file gives."""
    advice = advise(path, "events", Settings())
    (config := path.with_name("mobstream.toml")).write_text(
        advice.partition("mobstream.toml:\n")[2].partition("Then try")[0]
    )
    return given_settings(config, [], {}).common["feeds"]


@pytest.mark.parametrize("name", HALF_AN_HOUR)
def test_the_table_to_paste_reads_the_file_rightly(name, tmp_path):
    (file := tmp_path / name).write_text(HALF_AN_HOUR[name])
    rows = events_of(file, Settings(feeds=pasted(file)))
    assert {(row["device"], row["ap"]) for row in rows} == {(name_id(MAC), name_id(AP))}
    assert (rows["ts"][0], rows["ts"][-1] + rows["duration_ms"][-1]) == (
        1736845200000,
        1736847000000,
    )
    assert len(rows) == 1 or rows["action"][-1] == LEAVE


def events_of(file, settings, kind="assoc"):
    with file.with_name("spill").open("w+b") as spill:
        sorter, tally = Sorter(spill), Tally()
        read(
            Stretch(file), feed_named("mine", settings), Ids(b""), sorter, tally, threading.Event()
        )
        assert (tally.faults, +tally.rejects) == ([], Counter())
        return next(sorter.in_order())[kind]


def test_fixes_in_geojson_and_in_parquet(tmp_path):
    point = {
        "geometry": {"coordinates": [9.25, 52.125]},
        "properties": {"vehicle": "bus", "time": 1736845200},
    }
    (tmp_path / "a.json").write_text(json.dumps({"features": [point]}))
    columns = {"IMEI": ["bus"], "time_us": [1736845200_000000], "Lng": [9.25], "Latitude": [52.125]}
    pq.write_table(pa.table(columns), tmp_path / "b.parquet")
    for file in (tmp_path / "a.json", tmp_path / "b.parquet"):
        rows = events_of(file, Settings(feeds=pasted(file)), "gps")
        assert rows[["ts", "device", "lat", "lon"]].tolist() == [
            (1736845200000, name_id("bus"), 52.125, 9.25)
        ]


def test_a_rows_number_is_no_device_and_readings_at_one_instant_are_a_scan(tmp_path):
    fixes = "".join(f"{n},bus,173684520{n},52.1,9.2\n" for n in range(1, 5))
    (file := tmp_path / "a.csv").write_text(f"id,line,time,latitude,longitude\n{fixes}")
    assert set(events_of(file, Settings(feeds=pasted(file)), "gps")["device"]) == {name_id("bus")}
    assert '# Not used: "id".' in advise(file, "events", Settings())
    file.write_text("time,device,bssid,rssi\n1736845200,d,A,-50\n1736845200,d,B,-60\n")
    assert events_of(file, Settings(feeds=pasted(file)), "scan").size == 2


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (
            f"Jan  6 09:00:00 ap1 hostapd: wlan0: AP-STA-CONNECTED {MAC}\n".encode(),
            "--feed hostapd",
        ),
        (b"PK\x03\x04", "Excel workbook"),
        ("type,ts".encode("utf-16"), "UTF-16"),
        (b"Dear diary\n", "write a `mapped` feed"),
        (b"", "nothing that a decoder reads"),
    ],
)
def test_what_other_files_look_like(content, said, tmp_path):
    (tmp_path / "file").write_bytes(content)
    assert said in advise(tmp_path / "file", "events", Settings())


def test_a_header_stays_text_in_the_table():
    options = {"fields": {"ap": 'a"\\\n[x]\x1b[2J\u202e'}, "values": {"event": {"a b": "join"}}}
    text = as_toml(options, [])
    assert (tomllib.loads(text), "\x1b" in text) == ({"feeds": {"mine": options}}, False)


def test_check_prints_the_table(tmp_path):
    (file := tmp_path / "ends.csv").write_text(HALF_AN_HOUR["ends.csv"])
    assert 'decoder = "mapped"' in cli("check", file, "--data", tmp_path / "none", status=1).stdout
