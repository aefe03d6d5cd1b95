import json
import os
import shutil

import pytest

from tests.support.field import at, fix, lines, scan, stay
from tests.support.processes import cli, exported, wait_until
from tests.support.searching import files_with, forms_of

TABLES = ("windows", "nodes", "edges", "embeddings", "groups", "positions")


def day(number):
    visits = [stay(at("09:00", number), n, f"ap{(n + number * n) % 3}", 900) for n in range(12)]
    return [*visits, fix(at("10:00", number), "0", x=number, y=1)]


def tables(data):
    return {
        table: [json.loads(row) | {"revision": 0} for row in exported(data, table).splitlines()]
        for table in TABLES
    }


def cut(*files):
    for file in files:
        os.truncate(file, file.stat().st_size // 2)


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Three days with the last left open, and the tables once two more have come."""
    folder = tmp_path_factory.mktemp("sites")
    (folder / "first").write_bytes(lines(day(0) + day(1) + day(2)))
    (folder / "rest").write_bytes(lines(day(3) + day(4)))
    cli("replay", folder / "first", "--leave-open", "--data", folder / "data")
    shutil.copytree(folder / "data", folder / "calm")
    cli("replay", folder / "rest", "--leave-open", "--data", folder / "calm")
    return folder, tables(folder / "calm")


@pytest.fixture
def data(tmp_path, sites):
    return shutil.copytree(sites[0] / "data", tmp_path / "data")


def test_every_derived_file_cut_short_is_named_and_derived_again(
    data, sites, service, mosquitto, subscriber
):
    derived = [
        *data.glob("windows/*/*"),
        *data.glob("positions/*"),
        *data.glob("recovery/*.sqlite3"),
        data / "watch.state.npz",
        data / "progress.db",
    ]
    cut(*derived)
    assert " is damaged; `run`" in cli("export", "nodes", "--data", data, status=1).stderr
    running = service()
    mosquitto.publish([(sites[0] / "rest").read_bytes()])
    running.wait_for("closed 2025-01-09").stop()
    assert [file for file in derived if f"{file} is damaged" not in running.log] == []
    assert tables(data) == sites[1]
    cli("forget", "0", "--data", data)
    assert not (data / "damaged").exists()


def test_files_that_go_bad_while_it_runs_spoil_no_later_window(data, sites, service, mosquitto):
    running = service()
    mosquitto.publish([lines(day(3))])
    running.wait_for("closed 2025-01-08")
    [last] = data.glob("windows/20250108*")
    (last / "groups.state.npz").unlink()
    with (last / "embedding.state.npz").open("r+b") as file:
        file.seek(200)
        file.write(b"flipped bits")
    mosquitto.publish([lines(day(4))])
    running.wait_for("closed 2025-01-09").stop()
    assert tables(data) == sites[1]


def test_rebuild_goes_through_damage_too(data, sites):
    before = tables(data)
    cut(*data.glob("windows/*/embedding.state.npz"), *data.glob("windows/*/nodes.parquet"))
    next(data.glob("windows/*/manifest.json")).write_text("")
    (data / "recovery" / "part-0.sqlite3").write_text("")
    assert "nodes.parquet is damaged" in cli("export", "nodes", "--data", data, status=1).stderr
    cli("rebuild", "--data", data)
    assert tables(data) == before


def test_retention_goes_on_without_progress_and_with_an_empty_manifest(data, service):
    before = tables(data)
    (data / "progress.db").unlink()
    next(data.glob("windows/*/manifest.json")).write_text("")
    assert tables(data)["positions"] == before["positions"]
    running = service("retention.events=2s", "retention.results=2s")
    wait_until(lambda: not [*data.glob("positions/*"), *data.glob("windows/*/edges*")], "expiry")
    running.stop()
    assert tables(data)["windows"] == before["windows"]


def test_what_cannot_be_derived_is_named_in_the_window_and_the_rest_goes_on(
    data, service, mosquitto
):
    running = service("retention.events=1s")
    wait_until(lambda: "2025-01-07" not in exported(data, "events"), "retention")
    cut(*data.glob("windows/20250107*/embedding.state.npz"))
    running.wait_for("cannot be derived again")
    mosquitto.publish([lines(day(3))])
    running.wait_for("closed 2025-01-08").stop()
    windows = tables(data)["windows"]
    assert (windows[1]["note"], windows[2]["failed"]) == ("embedding.state.npz is lost", None)


@pytest.mark.parametrize("harm", [cut, os.unlink])
def test_a_lost_journal_is_refused_by_name(data, harm):
    harm(data / "journal.db")
    said = cli("rebuild", "--data", data, status=1).stderr
    assert "journal.db is damaged" in said and "restore a backup" in said


def test_a_name_may_be_a_device_and_later_an_ap(tmp_path):
    events = [stay("09:00", "x", "A", 60), stay("09:10", "b", "x", 60), stay("09:20", "c", "A", 60)]
    for event in events:
        options = ["--leave-open", "--set=privacy.pseudonymise=false", "--data", tmp_path / "data"]
        cli("replay", "-", "--set=analyses=[]", *options, input=json.dumps(event))
    cli("forget", "x", "--data", tmp_path / "data")
    cli("replay", "-", "--data", tmp_path / "data", input=json.dumps(events[2]))
    stays = map(json.loads, exported(tmp_path / "data", "stays").splitlines())
    assert [(row["device"], row["ap"]) for row in stays] == [("b", "x"), ("c", "A")]


def test_a_fault_in_storing_the_live_state_is_not_swallowed(field, monkeypatch):
    monkeypatch.setattr("mobstream.pipeline.live_output.write_state", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        field().publish(*day(0)).checkpoint().close()


def test_damage_within_a_file_stops_neither_forget_nor_a_repair(data):
    before = tables(data)
    for file in (*data.glob("windows/*/edges.parquet"), *data.glob("windows/*06T*/embedding*z")):
        with file.open("r+b") as damaged:
            damaged.seek(60)
            damaged.write(bytes(range(100)))
    assert "is damaged" in cli("export", "edges", "--data", data, status=1).stderr
    assert "is damaged" in cli("rebuild", "--data", data).stderr
    gone = cli("pseudonym", "0", "--data", data).stdout.strip()
    cli("forget", "0", "--data", data)
    assert files_with(data, *forms_of(gone)) == []
    cli("rebuild", "--data", data)
    assert len(tables(data)["nodes"]) == len(before["nodes"]) - 2


def test_what_is_derived_again_keeps_its_settings_and_the_positions_of_a_rebuild(tmp_path):
    data = ["--data", tmp_path / "data"]
    scans = [scan(at("11:00", number), "0", {"A": -50}) for number in range(2)]
    for x in (3, 7):
        (tmp_path / "survey.csv").write_text(f"x,y,A\n{x},0,-50\n")
        cli("survey", tmp_path / "survey.csv", *data)
        if x == 3:
            cli("replay", "-", *data, input=lines(day(0) + day(1) + scans).decode())
    cli("rebuild", *data)
    before = tables(data[1])
    assert [row["x"] for row in before["positions"] if row["source"] == "scan"] == [7, 7]
    later = json.dumps(stay(at("09:00", 9), "0", "A", 60))
    for lost in ("windows/*06T*/manifest.json", "progress.db"):
        cut(data[1] / "positions" / "2025-01-06.parquet")
        next(data[1].glob(lost)).write_text("")
        cli("replay", "-", "--leave-open", "--set=contacts.min_duration=2h", *data, input=later)
        assert tables(data[1]) == before
