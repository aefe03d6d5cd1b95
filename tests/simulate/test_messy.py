"""The messy campus: its people, devices and incidents, and feeds that agree with its truth."""

import csv
import datetime as dt
import re
from collections import Counter, defaultdict

import numpy as np
import pytest

from mobstream.errors import UserError
from mobstream.simulate import Scenario, Simulation, TruthWriter, write_inventory
from mobstream.simulate.devices import FIXED, LAPTOP, PASSER_BY, PHONE
from tests.simulate.test_feed import CLEAN, derive_stays, events_of, text_of, true_stays
from tests.support.processes import cli

HOUR = 12  # Head counts in an hour.


@pytest.fixture(scope="module")
def campus():
    return Simulation(Scenario.for_people(400, 42, 2, events_per_device=1))


@pytest.fixture(scope="module")
def days(campus):
    return list(campus.days())


def planted(campus, kind):
    return [incident for incident in campus.incidents if incident.kind == kind]


def overlapping(rows, start, end):
    return rows[(rows["start"] < end) & (rows["end"] > start)]


def packets_of(simulation):
    text = b"".join(chunk for day in simulation.days() for chunk in day.radius_records(999))
    records = text.decode().split("\n\n")[:-1]
    return [dict(re.findall(r'\t(\S+) = "?([^"\n]*)', record)) for record in records]


@pytest.mark.parametrize(
    "options",
    [
        {"devices": 120, "days": 8, "mover_share": 0.3},
        {"days": 23, "events_per_device": 1, "clones": 0, "dead_aps": 12},
        {"days": 3, "dead_aps": 60, "crowds": 5, "evacuations": 5},
        {"days": 3, "timezone": "Europe/Berlin", "start": dt.date(2025, 3, 29)},
        {"days": 3, "timezone": "America/Santiago", "start": dt.date(2025, 4, 4)},
        {"days": 3, "timezone": "Pacific/Apia", "start": dt.date(2011, 12, 29)},
        {"start": dt.date(2199, 12, 30)},
        *({"devices": n, "days": 7, "seed": n, "mover_share": 1} for n in (1, 2, 3, 5, 11, 20)),
    ],
    ids=str,
)
def test_a_feed_without_faults_gives_exactly_the_true_stays(options):
    simulation = Simulation(Scenario(**{"devices": 40, "days": 2, "seed": 1, **CLEAN, **options}))
    assert derive_stays(events_of(simulation)) == true_stays(simulation) != []


def test_the_same_scenario_gives_the_same_bytes():
    one, other = (Simulation(Scenario(40, 3, 1, clones=1)) for _ in range(2))
    assert text_of(one) == text_of(one) == text_of(other)


def test_the_feed_does_not_change_the_truth():
    other = Scenario(40, 3, 1, events_per_device=300, gps_share=1, **CLEAN)
    assert true_stays(Simulation(other)) == true_stays(Simulation(Scenario(40, 3, 1)))


@pytest.mark.parametrize("people", [1, 2, 37, 800, 35_000])
def test_a_campus_can_be_sized_by_its_people(people):
    assert {Scenario.for_people(people, 1, seed).people for seed in range(20)} == {people}


def test_people_have_up_to_three_devices(campus):
    devices = campus.fleet.devices
    assert len(devices) == campus.scenario.devices
    owned = np.bincount(devices["owner"][devices["owner"] >= 0], minlength=400)
    assert set(owned) == {0, 1, 2, 3}


def test_some_phones_change_their_address_daily_and_some_fortnightly(campus):
    addresses = campus.fleet.addresses
    assert set(np.bincount(addresses["device"])) - {0} <= {1, 3, 4, 42}
    assert {1, 4, 42} <= set(np.bincount(addresses["device"]))
    assert len(set(campus.device_names)) == len(addresses)


def test_six_weeks_have_a_vacation_a_reading_week_and_a_holiday(campus):
    weeks = [Counter(campus.day_kinds[at : at + 7]).most_common(1)[0][0] for at in range(0, 42, 7)]
    assert weeks == ["vacation", "term", "term", "term", "reading", "term"]
    assert campus.calendar[campus.day_kinds.index("holiday")].date.weekday() < 5
    assert campus.day_kinds.count("holiday") == 1


def test_a_short_run_is_all_ordinary_term():
    simulation = Simulation(Scenario(100, 20, 1))
    assert set(simulation.day_kinds) == {"term"}
    assert simulation.incidents == []


def test_term_is_busier_than_the_vacation(days):
    vacation, term = (days[at].head_counts("building")[1][11 * HOUR].sum() for at in (1, 8))
    assert term > 2.5 * vacation > 0


def test_only_the_houses_have_people_at_night(campus, days):
    night = sum(day.head_counts("building")[1][3 * HOUR] for day in days)
    assert campus.building_names[night > 0].tolist() == ["house1"]


def test_people_mostly_fit_their_rooms(campus, days):
    capacity = campus.messy.rooms.capacity
    people = np.concatenate([day.head_counts("room")[1] for day in days[7:12]])[:, capacity > 0]
    assert (people > capacity[capacity > 0]).sum() < 0.03 * (people > 0).sum()


def test_a_timetable_repeats_weekly_and_differs_by_weekday(campus, days):
    taught = campus.messy.rooms.of_use("seminar", "theatre").ravel()
    monday, tuesday, again = (
        days[at].head_counts("room")[1][: 18 * HOUR, taught].ravel() for at in (7, 8, 14)
    )
    assert np.corrcoef(monday, again)[0, 1] > 0.85 > 0.6 > np.corrcoef(monday, tuesday)[0, 1]


def test_a_person_is_in_one_room_at_a_time(days):
    for day in days:
        before, after = day.presence[:-1], day.presence[1:]
        assert (before["end"] <= after["start"])[before["person"] == after["person"]].all()


def test_laptops_are_left_on_in_empty_offices(campus, days):
    night = np.concatenate(
        [overlapping(day.stays, day.start_s + 7200, day.start_s + 7201) for day in days]
    )
    laptops = night[campus.fleet.addresses["kind"][night["device"]] == LAPTOP]
    assert "office" in campus.messy.rooms.use[campus.room_of_ap[laptops["ap"]]]


def test_equipment_keeps_to_two_aps_and_passers_by_to_lobbies(campus, days):
    stays = np.concatenate([day.stays for day in days[:14]])
    role = campus.fleet.addresses["role"][stays["device"]]
    pairs = set(stays[role == FIXED][["device", "ap"]].tolist())
    assert set(Counter(device for device, _ in pairs).values()) == {1, 2}
    assert set(stays["ap"][role == PASSER_BY]) == set(campus.campus.first_ap)


def test_a_long_run_has_each_incident_from_its_third_week(campus):
    assert min(Counter(incident.kind for incident in campus.incidents).values()) >= 2
    assert campus.incidents[0].start_s >= campus.calendar[14].start_s
    assert len({(dead.idle, dead.silent) for dead in planted(campus, "dead_ap")}) == 4


def test_a_dead_ap_reports_nothing_but_leaves(campus, days):
    events = np.concatenate([day.assoc for day in days])
    for dead in planted(campus, "dead_ap"):
        own = events[events["ap"] == dead.subject]
        during = own[(own["ts"] >= dead.start_s) & (own["ts"] < dead.end_s)]
        assert set(during["event"]) <= (set() if dead.silent else {0})
        assert (during["ts"] < dead.start_s + 600).all()


def test_a_clone_is_heard_while_the_true_device_is_elsewhere(campus, days):
    for clone in planted(campus, "clone"):
        day = days[clone.day_index]
        assert clone.ap in day.assoc["ap"][day.assoc["device"] == clone.subject]
        own = day.stays[day.stays["device"] == clone.subject]
        own = own[campus.campus.aps["building"][own["ap"]] != clone.building]
        edges = (own[edge].clip(clone.start_s, clone.end_s) for edge in ("end", "start"))
        assert np.subtract(*edges).sum() > 3600


def test_a_crowd_fills_its_room_and_an_evacuation_empties_its_building(campus, days):
    def half_way(incident, level):
        ts, people = days[incident.day_index].head_counts(level)
        return people[ts.searchsorted((incident.start_s + incident.end_s) / 2), incident.subject]

    for crowd in planted(campus, "crowd"):
        assert half_way(crowd, "room") >= 0.75 * campus.messy.rooms.capacity[crowd.subject]
    assert {half_way(one, "building") for one in planted(campus, "evacuation")} == {0}


@pytest.mark.parametrize("seed", range(4))
def test_a_phone_that_walks_off_times_out(seed):
    simulation = Simulation(Scenario(150, 1, seed))
    habits, (day,) = simulation.scenario.habits, simulation.days()
    events = [event for event in events_of(simulation) if event["type"] == "assoc"]
    assert {event["ssid"] for event in events} == {"eduroam", "campus-things", "campus-guest"}
    assert {"anonymous@example.edu", "equipment@example.edu"} < {e.get("account") for e in events}
    stated = habits.idle_timeout_s if habits.states_timeout else None
    assert {(e["event"], e.get("idle_s")) for e in events if "timed_out" in e} == {
        ("leave", stated)
    }
    leaves = day.assoc[day.assoc["timed_out"]]
    address = simulation.fleet.addresses[leaves["device"]]
    gone = set(day.whereabouts[["device", "end"]].tolist())
    left = zip(address["owner"], leaves["ts"] - habits.idle_timeout_s, strict=True)
    assert np.array([pair in gone for pair in left])[address["kind"] == PHONE].mean() > 0.1


def test_radius_sessions_start_with_the_true_stays_and_may_outlast_them():
    simulation = Simulation(Scenario(150, 3, 1, **CLEAN))
    packets, sessions = packets_of(simulation), defaultdict(list)
    times = [int(packet["Timestamp"]) for packet in packets]
    assert times == sorted(times)
    assert len({packet["NAS-IP-Address"] for packet in packets}) >= 2
    for packet in packets:
        sessions[packet["Acct-Session-Id"]].append(packet)
    ends = {stay[:3]: stay[3] for stay in true_stays(simulation)}
    overruns, causes = [], set()
    for start, *updates, stop in sessions.values():
        assert (start["Acct-Status-Type"], stop["Acct-Status-Type"]) == ("Start", "Stop")
        began, length = int(start["Timestamp"]), int(stop["Acct-Session-Time"])
        interim_s = simulation.scenario.habits.interim_s
        ages = [int(update["Acct-Session-Time"]) for update in updates]
        assert ages == list(range(interim_s, length, interim_s))
        device = start["Calling-Station-Id"].lower().replace("-", ":")
        ap = start["Called-Station-Id"].partition(":")[0]
        overruns.append(began + length - ends.pop((device, ap, began)))
        causes.add(stop["Acct-Terminate-Cause"])
    assert not ends
    assert 0 == min(overruns) < max(overruns) <= simulation.scenario.habits.idle_timeout_s
    assert causes == {"User-Request", "Idle-Timeout"}


def test_the_tidy_campus_has_no_radius_and_no_incidents():
    with pytest.raises(UserError, match="tidy"):
        next(Simulation(Scenario(5, 1, 1, messy=False)).days()).radius_records(10)
    with pytest.raises(UserError, match="clones"):
        Scenario(5, 1, 1, messy=False, clones=1)


def test_the_truth_files_agree_with_each_other(tmp_path):
    simulation = Simulation(Scenario(80, 2, 3, dead_aps=1, crowds=1))
    writer = TruthWriter(simulation, tmp_path)
    write_inventory(simulation, tmp_path / "inventory.csv")
    for day in simulation.days():
        writer.add(day)
    files = {
        path.stem: list(csv.DictReader(path.read_text().splitlines()))
        for path in tmp_path.iterdir()
    }
    noon = day.start_s + 12 * 3600
    present = [row for row in files["presence"] if int(row["start"]) <= noon < int(row["end"])]
    counted = {r["place"]: int(r["people"]) for r in files["people"] if r["ts"] == str(noon)}
    assert Counter(counted) == Counter(
        row[level] for row in present for level in ("room", "building")
    )
    rooms = {f"{row['building']}/{row['room']}" for row in files["inventory"]}
    assert rooms == set(simulation.room_names)
    assert {row["device"] for row in files["stays"]} <= {row["device"] for row in files["devices"]}
    assert {row["role"] for row in files["devices"]} == {"personal", "fixed", "passer-by"}
    assert {row["subject"] for row in files["incidents"]} < rooms | set(simulation.ap_names)
    assert files["calendar"] == [{"start": "2025-01-06", "end": "2025-01-07", "kind": "term"}]
    assert len(files["groups"]) == 2 * 80
    assert 100 < np.mean([int(row["distance_m"]) for row in files["walked"]]) < 3000


def test_the_command_writes_radius_that_replay_reads(tmp_path):
    detail = cli("simulate", "--people=20", "--days=2", "--format=radius").stdout
    assert detail.startswith("Mon Jan  6 00:0")
    (tmp_path / "detail").write_text(detail)
    assert "Closed 2 windows" in cli("replay", "detail", "--feed=radius", cwd=tmp_path).stdout
