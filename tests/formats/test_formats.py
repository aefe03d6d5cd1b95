"""Each archive holds a small simulated data directory of one format, and what it exported."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from mobstream.alerts.declarations import WINDOW_DETECTORS
from mobstream.alerts.history import ROSTER
from mobstream.datadir import FORMAT, DataDir
from mobstream.migration import to_format_2
from mobstream.model import grid
from mobstream.occupancy.live import RADIO
from mobstream.results.store import read_state, write_state
from tests.support.field import IN_CLEAR, stay
from tests.support.processes import cli, exported


def unpack(version, folder):
    with tarfile.open(Path(__file__).with_name(f"{version}.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_data_of_every_format_opens_whole_and_goes_on(tmp_path, version):
    def rows(table):
        text = exported(tmp_path / "data", table)
        return list(map(json.loads, text.splitlines()))

    unpack(version, tmp_path)
    cli("export", "windows", "--data", tmp_path / "data")  # A command brings it up to date.
    for file in (tmp_path / "exports").iterdir():
        then = list(map(json.loads, file.read_text().splitlines()))
        now = [{column: row[column] for column in then[0]} for row in rows(file.stem)]
        assert now == then, file.stem
    cli("replay", tmp_path / "rest.jsonl", "--data", tmp_path / "data")
    last = rows("windows")[2]
    assert (last["failed"], last["new_share"] < 0.5) == (None, True)


def test_a_name_that_format_1_knew_only_as_a_device_is_found_to_be_an_ap_too(field):
    site = field(IN_CLEAR).publish(stay("09:00", "x", "A", 60), stay("09:10", "b", "x", 60))
    site.journal.db.query("SELECT 1").connection.executescript(
        "DELETE FROM names WHERE name = 'x';"
        "ALTER TABLE names ADD used; ALTER TABLE names ADD retired DEFAULT 0;"
        "INSERT INTO names SELECT * FROM device_names; DROP TABLE device_names"
    )
    site.journal.db.query("PRAGMA user_version = 1000")  # Its events are of format 2 already.
    site.progress.db.query("PRAGMA user_version = 2")
    for _ in range(2):
        to_format_2(
            site.data.journal_file,
            site.data.progress_file,
            site.data.windows,
            site.data.live_state_file,
        )
    assert sorted(json.loads(site.journal.all_names().body).values()) == ["A", "x"]
    assert [row[:2] for row in site.flush().stays()] == [("b", "x"), ("x", "A")]


def test_the_detectors_of_format_1_keep_what_they_had_learned(tmp_path):
    unpack(1, tmp_path)
    file = sorted(tmp_path.glob("data/windows/*/alerts.state.npz"))[-1]
    old, old_live = read_state(file), read_state(tmp_path / "data" / "watch.state.npz")
    # The cell of format 1 that holds 43.7044 N, 72.2887 W, twice for one device.
    cell = ~(1 << 56 | (48597 + 2**27) << 28 | (-58307 + 2**27))
    habit = np.zeros(2, old["places"].dtype)
    habit["device"], habit["place"], habit["weight"] = 1, cell, [2, 3]
    write_state(file, old | {"places": np.append(habit, old["places"])})
    data = DataDir.open(tmp_path / "data")
    new, live = read_state(file), read_state(data.live_state_file)
    for number, detector in zip((0, 1, 2, 5, 6, 7, 8), WINDOW_DETECTORS, strict=True):
        assert (new[f"detector.{detector.name}.scores"] == old["scores"][:, number]).all()
    assert (live["movers.assoc_speed.scores"] == old_live["movers.assoc.haste"]).all()
    assert new["roster"].tobytes() == old["roster"].tobytes()
    assert set(ROSTER.names) <= set(new["roster"].dtype.names)
    assert live["radios"].dtype == RADIO
    assert new["places"]["weight"][0] == 5
    there = grid.on_globe(*np.radians([[43.7044], [-72.2887]]))
    assert grid.apart_m(new["places"]["place"][:1], there) <= 100


def test_a_condition_that_format_1_left_open_ends_when_the_site_goes_on(tmp_path):
    def ends():
        return [json.loads(row)["end"] for row in exported(data, "alerts").splitlines()]

    unpack(1, tmp_path)
    data = tmp_path / "data"
    with closing(sqlite3.connect(data / "progress.db")) as db, db:
        db.execute("UPDATE alerts SET end = NULL")
    assert ends() == [None]
    cli("replay", tmp_path / "rest.jsonl", "--data", data)
    assert None not in ends()
