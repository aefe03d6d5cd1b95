"""The manual's SQL, run as written and compared with the same sums in plain Python."""

import shlex
from collections import defaultdict
from contextlib import closing
from datetime import datetime
from statistics import mean

import duckdb
import pytest

from tests.docs.pages import blocks, pages_with
from tests.docs.test_examples import run_mobstream
from tests.support.field import InProcessSite, at, stay

PAGE = "docs/guides/python.md"
SEATS = {"a": 4, "b": 5, "c": 10, "d": 20, "corridor": ""}


def test_the_fullest_rooms_of_each_weekday(tmp_path, monkeypatch):
    assert pages_with("sql") == [PAGE]
    monkeypatch.chdir(tmp_path)
    inventory = "ap,building,room,capacity\n"
    inventory += "".join(f"ap-{room},hall,{room},{seats}\n" for room, seats in SEATS.items())
    events = [
        stay(at("09:00", day), f"{room}{n}", f"ap-{room}", 7200)
        for day in (0, 1, 7)
        for number, room in enumerate(SEATS)
        for n in range(1 + (day + 3 * number) % 8)
    ]
    zone = "timezone=Europe/Berlin"
    with closing(InProcessSite(tmp_path / "mobstream-data", zone, inventory=inventory)) as site:
        rows = site.replay(events).rows("utilisation")
    [command], [query] = blocks(PAGE, "sh"), blocks(PAGE, "sql")
    run_mobstream(shlex.split(command.text)[1:])
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        found = database.sql(query.text).fetchall()

    days = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row["level"] == "room" and row["capacity"]:
            days[f"{datetime.fromisoformat(row['window']):%A}"][row["place"]].append(row)
    expected = []
    for weekday, rooms in days.items():
        figures = [
            (
                weekday,
                place,
                int(100 * mean(row["peak_people"] / row["capacity"] for row in own) + 0.5),
                pytest.approx(mean(row["hours_used"] for row in own), abs=0.051),
            )
            for place, own in rooms.items()
        ]
        expected += sorted(figures, key=lambda row: (-row[2], row[1]))[:3]
    assert found == expected
    assert [row[0] for row in found if row[2]] == ["Monday"] * 3 + ["Tuesday"] * 3
