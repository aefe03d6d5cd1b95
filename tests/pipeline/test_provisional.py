import json

import pytest

from mobstream.results.erasure import forget
from mobstream.simulate import Scenario, Simulation
from tests.support.field import at, join, leave, stay
from tests.support.searching import files_with, forms_of

ROOMS = {f"device-{n:02}": n % 4 for n in range(24)}


def day_of(day, rooms):
    return [stay(at("09:00", day), name, f"room{room}", 7200) for name, room in rooms.items()]


def until_noon(site):
    moved = ROOMS | {"device-00": 1}
    events = [*day_of(0, ROOMS), *day_of(1, moved), join(at("12:20", 1), "passer", "gate")]
    return site.replay(events, leave_open=True)


def test_a_mover_shows_before_midnight(field):
    rows = until_noon(field()).rows("nodes_provisional")
    assert {(row["window"][:10], row["ts"][8:16]) for row in rows} == {("2025-01-07", "07T12:00")}
    most, *others = sorted(rows, key=lambda row: -row["mobility"])
    assert (most["device"], len(rows)) == ("device-00", len(ROOMS))
    assert most["mobility"] > 0.3 > others[0]["mobility"]


def test_they_are_never_fed_back(field):
    with_them, without = until_noon(field()), until_noon(field("embedding.provisional=0"))
    assert without.rows("nodes_provisional") == []
    assert with_them.flush().tables() == without.flush().tables()


def test_the_trailing_day_equals_a_window_over_the_same_hours(field):
    days = Simulation(Scenario(40, 3, seed=1, messy=False)).days()
    events = [
        json.loads(line)
        for day in days
        for chunk in day.json_lines(9999)
        for line in chunk.splitlines()
    ]
    events = [event for event in events if event["ts"] < at("12:30", 2)]
    # These two are under way at noon, long after they were last heard, and leave after it.
    events += [
        act(at(when, 1), name, "Z")
        for act, when in ((join, "01:00"), (leave, "13:00"))
        for name in "yz"
    ]
    rows = field().replay(events, leave_open=True).rows("nodes_provisional")
    noon_to_noon = field("timezone=Etc/GMT-12").replay(events).rows("nodes")
    expected = [row for row in noon_to_noon if row["window"].startswith("2025-01-08")]
    assert [(r["device"], r["degree"]) for r in rows] == [
        (r["device"], r["degree"]) for r in expected
    ]
    assert [r["importance"] for r in rows] == pytest.approx([r["importance"] for r in expected])
    assert rows[-1]["degree"] == 1


def test_they_are_erased_with_their_device(field):
    site = until_noon(field())
    assert forget(site.archive, site.id("device-03"))["nodes_provisional"] == 1
    assert files_with(site.data.path, b"device-03", *forms_of(site.label("device-03"))) == []
