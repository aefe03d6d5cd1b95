import json

import numpy as np
import pytest

from mobstream.simulate import Scenario, Simulation, write_survey
from mobstream.simulate.campus import lat_lon


@pytest.fixture(scope="module")
def simulation():
    return Simulation(Scenario(150, 1, seed=2, gps_share=0.3, scan_share=0.3, messy=False))


@pytest.fixture(scope="module")
def day(simulation):
    return next(simulation.days())


def haversine_m(lat, lon, other_lat, other_lon):
    lat, lon, other_lat, other_lon = np.radians([lat, lon, other_lat, other_lon])
    chord = np.sin((lat - other_lat) / 2) ** 2
    chord += np.cos(lat) * np.cos(other_lat) * np.sin((lon - other_lon) / 2) ** 2
    return 2 * 6_371_000 * np.arcsin(np.sqrt(chord))


def stays_around(day, row):
    own = day.stays[day.stays["device"] == row["device"]]
    return own[(own["start"] <= row["ts"]) & (row["ts"] < own["end"])]


def test_degrees_and_metres_give_the_same_distances():
    assert haversine_m(*lat_lon(0, 0), *lat_lon(1500, 2000)) == pytest.approx(2500, abs=1)


def test_the_stated_shares_of_devices_scan_and_send_fixes(simulation, day):
    present = np.unique(day.stays["device"])
    population = simulation.population
    for rows, chosen in ((day.scans, population.scan_devices), (day.fixes, population.gps_devices)):
        assert chosen.sum() == 45
        assert set(rows["device"]) == set(present[chosen[present]])


def test_strength_follows_the_log_distance_model(simulation):
    rng, aps = np.random.default_rng(0), simulation.campus.aps
    ap = rng.integers(len(aps), size=20_000)
    east, north = rng.uniform(-30, 30, (2, len(ap)))
    floors = rng.integers(-2, 3, len(ap))
    rssi = simulation.radio.mean_dbm(
        ap, aps["x"][ap] + east, aps["y"][ap] + north, aps["floor"][ap] - floors
    )
    distance = np.sqrt(east**2 + north**2 + (3.5 * floors + 1.5) ** 2)
    shadowing = rssi - (-34 - 30 * np.log10(distance) - 13 * np.abs(floors))
    assert (shadowing.mean(), shadowing.std()) == pytest.approx((0, 4), abs=0.2)


def test_scans_and_indoor_fixes_are_taken_where_the_device_stays(simulation, day):
    for row in [*day.scans[::20], *day.fixes[day.fixes["building"] >= 0][::20]]:
        (stay,) = stays_around(day, row)
        ap = simulation.campus.aps[stay["ap"]]
        assert (row["x"], row["y"]) == (stay["x"], stay["y"])
        assert (row["building"], row["floor"]) == (ap["building"], ap["floor"])
        assert max(abs(row["x"] - ap["x"]), abs(row["y"] - ap["y"])) < 9.01


def test_outdoor_fixes_lie_between_stays_and_move_at_walking_pace(day):
    walking = np.sort(day.fixes[day.fixes["building"] < 0], order=["device", "ts"])
    assert not any(len(stays_around(day, row)) for row in walking)
    steps = (np.diff(walking["ts"]) == 60) & (np.diff(walking["device"]) == 0)
    speed_m_s = np.hypot(np.diff(walking["x"]), np.diff(walking["y"]))[steps] / 60
    assert 1 < speed_m_s.min() < speed_m_s.max() < 2


def test_68_percent_of_fixes_are_within_their_accuracy(day):
    fixes = day.fixes
    error_m = haversine_m(fixes["lat"], fixes["lon"], *lat_lon(fixes["x"], fixes["y"]))
    assert np.mean(error_m < fixes["accuracy_m"]) == pytest.approx(0.68, abs=0.03)


def test_the_nearest_survey_fingerprint_locates_a_scan(simulation, day, tmp_path):
    write_survey(simulation, tmp_path / "survey.jsonl")
    survey = [json.loads(line) for line in (tmp_path / "survey.jsonl").read_text().splitlines()]
    assert {point["type"] for point in survey} == {"scan"}
    names = simulation.ap_names.tolist()
    radio_map = np.array([[point["rssi"].get(ap, -100) for ap in names] for point in survey])
    errors_m, right_floor = [], []
    for scan in day.scans[::25]:
        heard = np.flatnonzero(scan["rssi_dbm"])
        vector = np.full(len(names), -100)
        vector[simulation.campus.first_ap[scan["building"]] + heard] = scan["rssi_dbm"][heard]
        nearest = survey[((radio_map - vector) ** 2).sum(axis=1).argmin()]
        assert nearest["building"] == simulation.building_names[scan["building"]]
        right_floor.append(nearest["floor"] == scan["floor"])
        errors_m.append(np.hypot(nearest["x"] - scan["x"], nearest["y"] - scan["y"]))
    assert np.median(errors_m) < 5
    assert np.mean(right_floor) > 0.95
