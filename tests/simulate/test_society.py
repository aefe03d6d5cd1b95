"""The contact structure that the analyses are meant to find is really there."""

import datetime as dt
from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from mobstream.simulate import Scenario, Simulation


def contact_seconds(day):
    """Every pair of stays at every AP, with pairs under a minute in the day left out."""
    seconds = np.zeros((len(day.groups), len(day.groups)), np.float32)
    for ap in np.unique(day.stays["ap"]):
        stays = day.stays[day.stays["ap"] == ap]
        start, end, device = stays["start"], stays["end"], stays["device"]
        overlap = np.minimum.outer(end, end) - np.maximum.outer(start, start)
        a, b = np.nonzero(overlap > 0)
        np.add.at(seconds, (device[a], device[b]), overlap[a, b].astype(np.float32))
    np.fill_diagonal(seconds, 0)
    seconds[seconds < 60] = 0
    return seconds


@pytest.fixture(scope="module")
def simulation():
    return Simulation(Scenario(200, 14, seed=3, mover_share=0.1, messy=False))


@pytest.fixture(scope="module")
def days(simulation):
    return list(simulation.days())


@pytest.mark.parametrize("devices", [20, 50, 120, 300])
def test_a_small_campus_is_connected_on_a_weekday(devices):
    seconds = contact_seconds(
        next(Simulation(Scenario(devices, 1, seed=devices, messy=False)).days())
    )
    _, component = connected_components(seconds)
    assert np.bincount(component).max() >= 0.9 * devices


def test_members_of_a_group_spend_far_more_time_together(days):
    seconds, same = contact_seconds(days[0]), np.equal.outer(days[0].groups, days[0].groups)
    assert seconds[same].mean() > 5 * seconds[~same].mean()


@pytest.mark.parametrize("part", [slice(0, 5), slice(5, 7)], ids=["weekdays", "weekend"])
def test_hubs_meet_the_most_devices(simulation, days, part):
    degree = sum((contact_seconds(day) > 0).sum(axis=1) for day in days[part])
    hubs = simulation.population.hubs
    assert degree[hubs].min() > degree[~hubs].max()


def test_movers_and_only_movers_change_group_on_their_day(days):
    for before, day in pairwise(days):
        assert set(np.flatnonzero(before.groups != day.groups)) == set(day.movers)
    assert sum(len(day.movers) for day in days) == 20


def test_movers_stand_out_by_their_change_of_contacts(days):
    wins = []
    for before, day in pairwise(days):
        if len(day.movers):
            old, new = (np.log1p(contact_seconds(each) / 60) for each in (before, day))
            norms = np.linalg.norm(old, axis=1) * np.linalg.norm(new, axis=1)
            seen = np.flatnonzero(norms)
            likeness = (old * new).sum(axis=1)[seen] / norms[seen]
            moved = np.isin(seen, day.movers)
            wins.extend(np.less.outer(likeness[moved], likeness[~moved]).ravel())
    assert np.mean(wins) > 0.95


def test_movers_are_planted_even_when_there_is_only_a_weekend():
    saturday, sunday = Simulation(
        Scenario(100, 2, seed=1, start=dt.date(2025, 1, 11), messy=False)
    ).days()
    assert (len(saturday.movers), len(sunday.movers)) == (0, 5)


def test_nobody_is_taught_at_the_weekend(simulation, days):
    in_hall = np.char.startswith(simulation.ap_names, "hall")
    assert [in_hall[day.stays["ap"]].any() for day in days] == ([True] * 5 + [False] * 2) * 2


def test_classes_keep_to_the_wall_clock_on_summer_time():
    scenario = Scenario(
        100, 1, seed=1, start=dt.date(2025, 7, 7), timezone="Europe/Berlin", messy=False
    )
    simulation = Simulation(scenario)
    stays = next(simulation.days()).stays
    first_s = stays["start"][np.char.startswith(simulation.ap_names, "hall")[stays["ap"]]].min()
    assert first_s == pytest.approx(dt.datetime(2025, 7, 7, 7, tzinfo=dt.UTC).timestamp(), abs=360)


def test_a_device_is_in_one_place_at_a_time_and_needs_time_to_walk(simulation, days):
    before, after = days[1].stays[:-1], days[1].stays[1:]
    building = simulation.campus.aps["building"]
    same, gap_s = before["device"] == after["device"], after["start"] - before["end"]
    assert gap_s[same].min() == 0
    assert gap_s[same & (building[before["ap"]] != building[after["ap"]])].min() > 100


@pytest.mark.parametrize("wanted", [60, 100, 200])
def test_a_weekday_has_the_wanted_number_of_events(wanted):
    _, tuesday, _ = Simulation(
        Scenario(500, 3, seed=1, events_per_device=wanted, messy=False)
    ).days()
    assert len(tuesday.assoc) / 500 == pytest.approx(wanted, rel=0.05)


def test_the_benchmark_week_has_its_stated_size():
    days = list(Simulation(Scenario(5000, 7, seed=1, messy=False)).days())
    assert np.mean([len(day.assoc) for day in days]) / 5000 == pytest.approx(100, rel=0.1)
    weekday, weekend = ((contact_seconds(days[index]) > 0).sum(axis=1) for index in (2, 5))
    mean_degree = (5 * weekday[weekday > 0].mean() + 2 * weekend[weekend > 0].mean()) / 7
    assert mean_degree == pytest.approx(300, rel=0.1)


def test_the_largest_campus_has_about_3000_aps():
    assert len(set(Simulation(Scenario(50_000, 1, seed=1, messy=False)).ap_names)) == pytest.approx(
        3000, rel=0.05
    )
