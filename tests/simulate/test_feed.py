"""The events as a reader sees them: parsed from the bytes, and set against the truth."""

import datetime as dt
import json
import re
import subprocess
import sys
from collections import Counter
from zoneinfo import ZoneInfo

import pytest

from mobstream.errors import UserError
from mobstream.simulate import Scenario, Simulation

CLEAN = {"lost_leave_share": 0, "repeat_share": 0}
TIMEOUT_S = 2 * 3600


def simulate(devices=40, days=2, seed=1, **options):
    return Simulation(Scenario(devices, days, seed, messy=False, **options))


def text_of(simulation, batch=1000):
    return b"".join(chunk for day in simulation.days() for chunk in day.json_lines(batch))


def events_of(simulation):
    return [json.loads(line) for line in text_of(simulation).splitlines()]


def derive_stays(events):
    """The rules for stays, applied one event at a time."""
    stays, current = [], {}

    def close(device, ts):
        ap, start, heard = current.pop(device)
        stays.append((device, ap, start, min(ts, heard + TIMEOUT_S)))

    for event in (event for event in events if event["type"] == "assoc"):
        device, ts = event["device"], event["ts"]
        ap, start, heard = current.get(device, (None, None, None))
        if event["event"] == "leave":
            if ap == event["ap"]:
                close(device, ts)
        elif ap == event["ap"] and ts < heard + TIMEOUT_S:
            current[device] = (ap, start, ts)
        else:
            if ap is not None:
                close(device, ts)
            current[device] = (event["ap"], ts, ts)
    for device in list(current):
        close(device, float("inf"))
    return sorted(stays)


def true_stays(simulation):
    """The truth with its cuts at midnight joined up."""
    stays, carried = [], {}
    for day in simulation.days():
        for device, ap, start, end, _, _, carried_in, carried_out in day.stays.tolist():
            key = (str(simulation.device_names[device]), str(simulation.ap_names[ap]))
            assert day.start_s <= start < end <= day.end_s
            start = carried.pop(key) if carried_in else start
            if carried_out:
                carried[key] = start
            else:
                stays.append((*key, start, end))
    assert not carried
    return sorted(stays)


@pytest.mark.parametrize(
    "options",
    [
        {"devices": 60, "days": 8, "mover_share": 0.3},
        {"days": 3, "events_per_device": 1},
        {"devices": 3, "events_per_device": 5000},
        {"days": 3, "timezone": "Europe/Berlin", "start": dt.date(2025, 3, 29)},
        {"days": 3, "timezone": "America/Santiago", "start": dt.date(2025, 4, 4)},
        {"days": 3, "timezone": "Pacific/Apia", "start": dt.date(2011, 12, 29)},
        {"start": dt.date(2199, 12, 30)},
        *({"devices": n, "days": 7, "seed": n, "mover_share": 1} for n in range(1, 12)),
    ],
    ids=str,
)
def test_a_clean_feed_gives_exactly_the_true_stays(options):
    simulation = simulate(**CLEAN, **options)
    assert derive_stays(events_of(simulation)) == true_stays(simulation) != []


def test_some_stays_span_midnight():
    assert any(start // 86400 < end // 86400 for *_, start, end in true_stays(simulate()))


def test_some_leaves_of_the_old_ap_come_after_the_roam():
    at, late = {}, 0
    for event in events_of(simulate(**CLEAN, gps_share=0, scan_share=0)):
        if event["event"] == "join":
            at[event["device"]] = event["ap"]
        late += event["event"] == "leave" and at[event["device"]] != event["ap"]
    assert late > 20


def test_leaves_are_lost_at_the_stated_rate():
    events = events_of(simulate(100, lost_leave_share=0.25, repeat_share=0))
    counts = Counter(event.get("event") for event in events)
    assert counts["leave"] / counts["join"] == pytest.approx(0.75, abs=0.03)


def test_repeats_are_exact_copies_at_the_stated_rate():
    once = text_of(simulate(repeat_share=0)).splitlines()
    repeated = text_of(simulate(repeat_share=0.2)).splitlines()
    assert len(set(once)) == len(once)
    assert set(repeated) == set(once)
    assert len(repeated) / len(once) == pytest.approx(1.2, abs=0.02)


def test_faults_and_sensors_leave_the_true_stays_alone():
    other = simulate(**CLEAN, gps_share=1, scan_share=0, events_per_device=300)
    assert true_stays(other) == true_stays(simulate())


@pytest.mark.parametrize(
    ("timezone", "start", "hours"),
    [
        ("Asia/Kolkata", dt.date(2025, 1, 6), 24),
        ("America/New_York", dt.date(2025, 3, 9), 23),
        ("America/New_York", dt.date(2025, 11, 2), 25),
        ("America/Santiago", dt.date(2025, 9, 7), 23),
    ],
)
def test_events_are_in_order_within_their_local_day(timezone, start, hours):
    days = list(simulate(timezone=timezone, start=start, gps_share=0.3, scan_share=0.3).days())
    assert (days[0].date, days[0].end_s - days[0].start_s) == (start, hours * 3600)
    for day in days:
        times = [json.loads(line)["ts"] for line in day.json_lines(1)]
        assert times == sorted(times)
        assert {dt.datetime.fromtimestamp(ts, ZoneInfo(timezone)).date() for ts in times} == {
            day.date
        }


@pytest.mark.parametrize("batch", [1, 777, 20_000, 10**9])
def test_chunks_hold_whole_batches_of_the_same_lines(batch):
    day = next(simulate(400).days())
    chunks = list(day.json_lines(batch))
    whole, rest = divmod(day.event_count, batch)
    assert [chunk.count(b"\n") for chunk in chunks] == [batch] * whole + [rest] * (rest > 0)
    assert b"".join(chunks) == b"".join(day.json_lines(500))


def test_an_empty_batch_is_refused():
    with pytest.raises(UserError, match="batch"):
        next(simulate().days()).json_lines(0)


def test_the_lines_say_what_the_arrays_hold():
    simulation = simulate(200, 1, repeat_share=0, gps_share=0.2, scan_share=0.2)
    day, aps = next(simulation.days()), simulation.ap_names

    def head(kind, row):
        return {"type": kind, "ts": row["ts"], "device": simulation.device_names[row["device"]]}

    expected = []
    for row in day.assoc:
        event = ("leave", "seen", "join")[row["event"]]
        rssi = {} if event == "leave" else {"rssi": row["rssi_dbm"]}
        expected.append(head("assoc", row) | {"ap": aps[row["ap"]], "event": event} | rssi)
    for row in day.scans:
        first = simulation.campus.first_ap[row["building"]]
        rssi = {aps[first + j]: dbm for j, dbm in enumerate(row["rssi_dbm"]) if dbm}
        expected.append(head("scan", row) | {"rssi": rssi})
    for row in day.fixes:
        expected.append(head("gps", row) | {key: row[key] for key in ("lat", "lon", "accuracy_m")})
    assert events_of(simulation) == sorted(expected, key=lambda event: event["ts"])


def test_without_sensors_there_are_only_association_events():
    assert {event["type"] for event in events_of(simulate(gps_share=0, scan_share=0))} == {"assoc"}


def test_devices_have_distinct_locally_administered_addresses():
    names = simulate(2000).device_names.tolist()
    assert len(set(names)) == 2000
    assert all(re.fullmatch("02(:[0-9a-f]{2}){5}", name) for name in names)


def test_the_seed_decides_the_bytes():
    simulation = simulate()
    assert text_of(simulation) == text_of(simulation) == text_of(simulate())
    assert text_of(simulation) != text_of(simulate(seed=2))


def test_another_process_gives_the_same_bytes_without_heavy_imports():
    program = """
import sys
from mobstream.simulate import Scenario, Simulation
for day in Simulation(Scenario(40, 2, 1, messy=False)).days():
    sys.stdout.buffer.writelines(day.json_lines(100))
assert not {"numba", "pandas", "pyarrow", "scipy"} & set(sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == text_of(simulate())
