import csv

import pytest

from mobstream.errors import UserError
from mobstream.simulate import Scenario, Simulation, TruthWriter, write_inventory, write_survey


@pytest.fixture(scope="module")
def simulation():
    return Simulation(Scenario(30, 3, seed=4, mover_share=0.2, messy=False))


@pytest.fixture(scope="module")
def folder(simulation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("truth") / "not" / "yet" / "made"
    writer = TruthWriter(simulation, folder)
    for day in simulation.days():
        writer.add(day)
    return folder


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_stays_file_holds_the_stays_of_every_day(simulation, folder):
    devices, aps = simulation.device_names, simulation.ap_names
    assert [list(row.values()) for row in read(folder / "stays.csv")] == [
        [devices[device], aps[ap], *(str(int(n)) for n in (start, end, carried_in, carried_out))]
        for day in simulation.days()
        for device, ap, start, end, _, _, carried_in, carried_out in day.stays.tolist()
    ]


def test_every_scan_and_fix_has_its_true_position(simulation, folder):
    truth = {(r["source"], r["device"], int(r["ts"])): r for r in read(folder / "positions.csv")}
    for day in simulation.days():
        for source, events in (("scan", day.scans), ("gps", day.fixes)):
            for event in events:
                row = truth.pop((source, simulation.device_names[event["device"]], event["ts"]))
                place = (simulation.building_names[event["building"]], str(event["floor"]))
                assert (row["building"], row["floor"]) == (
                    ("", "") if event["floor"] < 0 else place
                )
                assert abs(float(row["x"]) - event["x"]) + abs(float(row["y"]) - event["y"]) < 0.02
    assert not truth


def test_the_movers_file_lists_the_changes_in_the_groups_file(folder):
    group, changes = {}, set()
    for row in read(folder / "groups.csv"):
        if group.get(row["device"], row["group"]) != row["group"]:
            changes.add((row["date"], row["device"], group[row["device"]], row["group"]))
        group[row["device"]] = row["group"]
    assert (len(group), len(changes)) == (30, 6)
    assert {tuple(row.values()) for row in read(folder / "movers.csv")} == changes


def test_a_new_writer_replaces_the_files_of_an_earlier_run(simulation, tmp_path):
    for _ in range(2):
        TruthWriter(simulation, tmp_path).add(next(simulation.days()))
    assert len(read(tmp_path / "groups.csv")) == 30


def test_the_inventory_places_every_ap_that_is_used(simulation, folder, tmp_path):
    write_inventory(simulation, tmp_path / "inventory.csv")
    rows = read(tmp_path / "inventory.csv")
    assert list(rows[0]) == ["ap", "building", "floor", "lat", "lon", "x", "y"]
    assert {row["ap"] for row in rows} >= {row["ap"] for row in read(folder / "stays.csv")}
    assert all(row["ap"].startswith(f"{row['building']}-{row['floor']}f-") for row in rows)
    assert len({(row["lat"], row["lon"], row["floor"]) for row in rows}) == len(rows)


@pytest.mark.parametrize("write", [TruthWriter, write_inventory, write_survey])
def test_a_path_that_cannot_be_written_is_a_user_error(simulation, tmp_path, write):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot write"):
        write(simulation, tmp_path / "file" / "below")
