import csv
import json
import random
from datetime import date
from statistics import median

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mobstream.analysis import Analysis, AnalysisResult
from mobstream.pipeline import close_window
from mobstream.simulate import Scenario, Simulation, TruthWriter, write_inventory, write_survey
from tests.support.field import at, seconds, stay


def simulated(scenario):
    return b"".join(chunk for day in Simulation(scenario).days() for chunk in day.json_lines(9999))


@pytest.mark.parametrize("seed", range(4))
def test_tables_do_not_depend_on_batches_repeats_or_order_within_the_grace(field, tmp_path, seed):
    scenario, chance = (
        Scenario(25, 2, seed, gps_share=0.3, scan_share=0.3, messy=False),
        random.Random(seed),
    )
    write_inventory(Simulation(scenario), tmp_path / "aps.csv")
    write_survey(Simulation(scenario), tmp_path / "survey")
    survey = list(map(json.loads, (tmp_path / "survey").read_text().splitlines()))
    files = {"inventory": (tmp_path / "aps.csv").read_text(), "survey": survey}
    events = list(map(json.loads, simulated(scenario).splitlines()))
    expected = field("window.length=6h", "positioning.tracking=false", **files).replay(events)
    events += chance.sample(events, len(events) // 3)
    events.sort(key=lambda event: event["ts"] + chance.uniform(0, 899))
    site = field("window.length=6h", "positioning.tracking=false", **files)
    while events:
        size = chance.choice([1, 7, 400])
        site.publish(*events[:size])
        del events[:size]
    assert site.flush().tables() == expected.tables()
    assert site.text("positions") == expected.text("positions")
    assert (site.late, len(site.rows("windows"))) == (0, 8)


def test_a_clean_simulation_gives_its_true_stays_over_a_change_of_clocks(field, tmp_path):
    faults = {"lost_leave_share": 0, "repeat_share": 0}
    scenario = Scenario(60, 3, 1, date(2025, 3, 29), "Europe/Berlin", messy=False, **faults)
    truth = TruthWriter(simulation := Simulation(scenario), tmp_path / "truth")
    for day in simulation.days():
        truth.add(day)
    rows = csv.DictReader((tmp_path / "truth" / "stays.csv").read_text().splitlines())
    expected = {(r["device"], r["ap"], int(r["start"]), int(r["end"])) for r in rows}
    rows = field("timezone=Europe/Berlin").replay(simulated(scenario)).rows("stays")
    assert {
        (r["device"], r["ap"], seconds(r["start"]), seconds(r["end"])) for r in rows
    } == expected


def rooms_day(day, rooms, random):
    """Each device spends three sessions in its room, give or take, and one in a random room."""
    events = []
    for hour in (9, 11, 13, 15):
        where = random.integers(0, rooms.max() + 1, len(rooms)) if hour == 15 else rooms
        for device, room in enumerate(where.tolist()):
            begin = at(f"{hour}:00", day) + int(random.integers(900))
            length = int(random.integers(300, 900) if hour == 15 else random.integers(3000, 6000))
            events.append(stay(begin, f"d{device:04}", f"room{room}", length))
    return events


@pytest.mark.parametrize("nodes", [40, 500, 5000])
def test_the_same_day_twice_is_still_and_planted_movers_stand_out(field, nodes):
    random = np.random.default_rng(nodes)
    rooms = np.arange(nodes) % max(4, nodes // 25)
    moved = np.isin(np.arange(nodes), random.choice(nodes, nodes // 10, replace=False))
    new_rooms = (rooms + moved * random.integers(1, rooms.max() + 1, nodes)) % (rooms.max() + 1)
    monday = rooms_day(0, rooms, random)
    tuesday = [event | {"ts": event["ts"] + 86400} for event in monday]
    rows = field().replay(monday + tuesday + rooms_day(2, new_rooms, random)).rows("nodes")
    for score in ("mobility", "contact_change"):
        assert {row[score] for row in rows[:nodes]} == {None}
        assert median(row[score] for row in rows[nodes : 2 * nodes]) < 0.001
        assert roc_auc_score(moved, [row[score] for row in rows[2 * nodes :]]) >= 0.95


def test_an_analysis_that_fails_is_named_and_stops_no_other(field, monkeypatch):
    def count_windows(scene, state):
        if scene.window.start == at("00:00", 1) * 1000:
            raise ZeroDivisionError
        return AnalysisResult({}, {"count": state.get("count", 0) + np.ones(1)})

    working = dict(close_window.ANALYSES)
    monkeypatch.setattr(
        "mobstream.pipeline.close_window.ANALYSES",
        {"counting": Analysis("counting", count_windows)} | working,
    )
    site = field().replay([stay(at("09:00", d), name, "A", 600) for d in range(3) for name in "ab"])
    assert [row["failed"] for row in site.rows("windows")] == [None, "counting", None]
    assert [w.state("counting")["count"][0] for w in site.store.windows()] == [1, 1, 2]
    assert len(site.rows("nodes")) == 6


@pytest.mark.parametrize("bands", [(2400, 5170), (5170, 2400)])
def test_two_bands_captured_at_once_are_two_events(field, bands):
    capture = {"type": "spectrum", "ts": at("09:00"), "ap": "A", "step_mhz": 1, "dbm": [-90, -91]}
    site = field().replay([capture | {"start_mhz": mhz} for mhz in bands] * 2)
    assert (site.rows("windows")[0]["events"], len(site.rows("signals"))) == (2, 2)
