"""The contact graphs of a simulated campus, against the same worked out in SQL."""

import json

import duckdb
import pytest

from benchmarks.duckdb_peer import DAY_S, write_graphs
from mobstream.simulate import Scenario, Simulation
from tests.support.field import IN_CLEAR, lines, seconds


def plain(text):
    """The events without the two cases that the SQL does not know.

    Those are two events of a device at one instant, and a late leave from an AP it has left.
    """
    events = sorted(
        map(json.loads, text.splitlines()), key=lambda e: (e["ts"], e["event"] != "leave")
    )
    latest_ap = {}
    for event in {(e["device"], e["ts"]): e for e in events}.values():
        if event["event"] != "leave":
            latest_ap[event["device"]] = event["ap"]
        if latest_ap.get(event["device"]) == event["ap"]:
            yield event


@pytest.mark.parametrize("seed", [1, 2])
def test_every_edge_and_its_seconds_are_those_of_the_sql(field, tmp_path, seed):
    scenario = Scenario(120, 3, seed=seed, messy=False, gps_share=0, scan_share=0)
    days = list(Simulation(scenario).days())
    text = b"".join(chunk for day in days for chunk in day.json_lines(9999))
    (file := tmp_path / "events.jsonl").write_bytes(lines(plain(text)))
    write_graphs(file, tmp_path)
    names = dict(duckdb.sql(f"SELECT id, device FROM '{tmp_path}/devices.parquet'").fetchall())
    expected = {
        (day * DAY_S, *sorted([names[a], names[b]])): together
        for day, a, b, together in duckdb.sql(f"FROM '{tmp_path}/edges.parquet'").fetchall()
        if day * DAY_S < days[-1].end_s
    }
    rows = field(IN_CLEAR, "analyses=[]").replay(file.read_bytes()).rows("edges")
    assert {(seconds(r["window"]), r["a"], r["b"]): r["seconds"] for r in rows} == expected
    assert len(expected) > 5000
