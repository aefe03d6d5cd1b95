"""What aggregate readers get of people, rooms, `utilisation`, `aps` and the forecast."""

import pytest

from tests.occupancy.sites import BARE, CAMPUS, Counts, asked, crowd, in_order
from tests.support.field import at, join, leave

THEATRE = CAMPUS + "low,library,0,theatre,200\ntop,library,1,theatre,200\n"
TABLES = ("occupancy", "forecast", "utilisation", "aps", "flows")


def shown(field, *events):
    classes = [
        e for day in (0, 1) for ap in ("desk", "low") for e in crowd(20, "09:00", "11:00", ap, day)
    ]
    site = field(BARE, inventory=THEATRE).replay(in_order([*classes, *events]))
    return {table: asked(site, table) for table in TABLES}


@pytest.mark.parametrize("ap", ["shelf", "office", "top", "bar", "unlisted"])
def test_a_lone_visitor_changes_no_table(field, ap):
    restless = [join(at("09:30") + 60 * n, "x", (ap, "door")[n % 2]) for n in range(60)]
    visits = [*restless, join("10:30", "x", ap), leave("15:00", "x", ap)]
    visited, unvisited = shown(field, *visits), shown(field)
    for table in TABLES:
        assert visited[table] == unvisited[table], table


def test_floors_that_share_a_room_have_no_counts_and_the_rest_are_whole(field):
    tables = shown(field)
    places = ("library/0", "library/1", "library/theatre", "library/reading", "library")
    for table, day, column in (("occupancy", 1, "people"), ("forecast", 2, "usual_people")):
        found = Counts(tables[table])
        assert [found(place, "10:00", day, column) for place in places] == [None, None, 20, 20, 40]
    use = {row["place"]: (row["peak_people"], row["hours_used"]) for row in tables["utilisation"]}
    assert [use[place] for place in places] == [*[(None, None)] * 2, (20, 2), (20, 2), (40, 2)]
    aps = {row["ap"]: (row["last_heard"], row["peak_devices"]) for row in tables["aps"]}
    assert (aps["desk"], aps["bar"]) == (("2025-01-07T00:00:00+00:00", 20), (None, None))


def test_many_devices_of_a_few_people_show_neither_those_people_nor_their_dwell(field):
    events = [
        e | {"account": f"user{n // 4}"} for n, e in enumerate(crowd(8, "09:00", "11:00", "bar"))
    ]
    rows = asked(field(BARE, inventory=CAMPUS).replay(events), "occupancy", place="union")
    row = Counts(rows).rows["union", at("10:00")]
    assert (row["devices"], row["people"], row["dwell_s"]) == (8, None, None)


def test_a_part_of_a_day_is_shown_as_the_whole_day_shows_it(field):
    events = crowd(20, "09:00", "11:00", "desk") + crowd(3, "09:30", "10:00", "office")
    site = field(BARE, inventory=CAMPUS).replay(events + crowd(3, "09:45", "12:00", "bar"))
    since, until = "2025-01-06T09:40", "2025-01-06T10:05"
    whole = [row for row in asked(site, "occupancy") if since <= row["ts"] < until]
    assert asked(site, "occupancy", since=since, until=until) == whole != []


def test_the_day_of_last_heard_may_have_no_midnight(field):
    day = 244  # 2025-09-07, when Chile's clocks go from 00:00 to 01:00.
    site = field(BARE, "timezone=America/Santiago").replay(crowd(6, "15:00", "16:00", "bar", day))
    assert [row["last_heard"] for row in asked(site, "aps")] == ["2025-09-07T01:00:00-03:00"]
