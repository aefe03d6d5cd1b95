import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mobstream.alerts.outages import SilentAps
from mobstream.model.inventory import AccessPoint, Inventory
from mobstream.publish.outbox import Outbox
from tests.occupancy.sites import asked
from tests.support.field import at, join, leave, seen, stay

INVENTORY = "ap,building,floor\nA,hall,1\nB,hall,1\nC,annex,1\n"


def published(site):
    sent, outbox = [], Outbox(site.archive, site.settings)
    while outbox.send_some(lambda messages: sent.extend(messages) or True):
        pass
    return [(topic, json.loads(body)["rows"]) for topic, body in sent if "/site/" in topic]


def crowd(day=0):
    return [stay(at("09:00", day), n, "A", 7200) for n in range(20)]


def at_half_past_nine(site):
    rows = asked(site, "occupancy", since="2025-01-06T09:30", until="2025-01-06T09:31")
    return {row["place"]: row["devices"] for row in rows}


@pytest.mark.parametrize("ap", ["B", "C", "unlisted"])
def test_a_lone_visit_changes_no_minute_that_is_published(field, ap):
    def minutes(visit):
        site, sent = field(inventory=INVENTORY, live=True), []
        site.publish(*(join("09:00", n, "A") for n in range(20)))
        for minute in range(1, 6):
            site.publish(seen(f"09:0{minute}:30", 0, "A"), *visit.get(minute, ()))
            sent += published(site)
        return sent, asked(site, "occupancy")

    visited = minutes({2: [join("09:02", "x", ap)], 4: [leave("09:04", "x", ap)]})
    assert visited == minutes({})
    assert [rows[-1]["devices"] for _, rows in visited[0]] == [20] * 5


@pytest.mark.parametrize("ap", ["B", "C", "unlisted"])
def test_a_lone_visit_shows_in_no_closed_table_nor_in_the_next_days_usual(field, ap):
    def tables(*visit):
        site = field(inventory=INVENTORY).replay([*crowd(), *visit, *crowd(1)])
        names = ("occupancy", "flows", "building_hours", "signals")
        return [asked(site, name) for name in names], asked(site, "windows", unknown_aps=ap)

    visited = tables(*(seen(f"09:{n}0", "x", ap, rssi=-60) for n in range(6)))
    assert visited == tables()
    assert {row["usual"] for row in visited[0][0]} == {None, 20}


def test_an_hour_with_many_more_devices_than_its_peak_is_exact(field):
    turns = [stay(at("09:00") + 300 * n, f"x{n}", "B", 200) for n in range(5)]
    site = field(inventory=INVENTORY).replay([*crowd(), *turns])
    assert [row["devices"] for row in asked(site, "building_hours")] == [25, 20]


def test_a_growing_flow_does_not_time_an_arrival_at_a_quiet_building(field):
    site = field(inventory=INVENTORY, live=True)
    site.publish(*(join("09:00", n, "A") for n in range(20)))
    site.publish(*(join("09:05", n, "C") for n in range(6)), seen("09:06:30", 19, "A"))
    assert [row["moves"] for row in asked(site, "flows")] == [6]
    site.publish(*(leave("09:10", n, "C") for n in range(6)), join("09:20", 7, "C"))
    site.publish(seen("09:21:30", 19, "A"))
    assert asked(site, "flows") == []
    assert [topic for topic, _ in published(site)] == ["mobstream/campus/out/site/occupancy"]
    site.publish(seen("10:01:30", 19, "A"))
    assert [row["moves"] for row in asked(site, "flows")] == [7]


def test_an_old_window_is_judged_by_the_inventory_that_it_was_counted_with(field):
    site = field(inventory=INVENTORY).replay([*crowd(), stay("09:00", "x", "B", 7200)])
    before = at_half_past_nine(site)
    assert (before["A"], before["hall/1"], before["hall"], before["campus"]) == (20,) * 4
    moved = [
        AccessPoint(n, (), b, "1") for n, b in zip("ABC", ("hall", "annex", "annex"), strict=True)
    ]
    site.journal.note("inventory", Inventory(moved).to_bytes())
    assert at_half_past_nine(site) == before
    site.journal.db.change("DELETE FROM records WHERE kind = 'inventory'", ())
    assert at_half_past_nine(site) == {"annex": None, "hall": 21, "campus": 21}


def test_row_groups_that_part_within_an_instant_change_nothing(field):
    site = field(inventory=INVENTORY).replay([*crowd(), stay("09:00", "x", "B", 7200)])
    before, [window] = asked(site, "occupancy"), site.store.windows()
    rows = pa.concat_tables(window.parts("occupancy"))
    pq.write_table(rows, window.folder / "occupancy.parquet", row_group_size=301)
    assert asked(site, "occupancy") == before


def test_a_window_with_no_device_looks_like_one_with_a_few(field):
    for devices in (0, 1):
        events = [leave("09:00", "x", "A"), *(stay("09:00", n, "A", 60) for n in range(devices))]
        [row] = asked(field().replay(events), "windows")
        assert (row["nodes"], row["edges"]) == (None, None)


def test_with_a_minimum_of_one_nothing_is_withheld(field):
    site = field("privacy.min_count=1", inventory=INVENTORY)
    site.replay([stay("08:51", "x", "A", 600), stay("09:01", "x", "C", 600), join("10:00", 1, "D")])
    for table in ("occupancy", "flows", "building_hours", "windows", "utilisation", "aps"):
        assert asked(site, table) == site.rows(table) != []


def test_a_surge_quotes_the_count_that_is_published(field):
    site = field(inventory=INVENTORY + "D,hall,2\n", live=True, live_only=True)
    for day in range(7):
        site.publish(*(seen(at(f"{hour}:00", day), 0, "A") for hour in range(24)))
    site.publish(*(seen(at(f"{hour}:00", 7), 0, "A") for hour in range(10)))
    # Neither AP has a surge of its own.
    arrivals = [join(at("09:10", 7), n, "AB"[n % 2]) for n in range(1, 28)]
    site.publish(*arrivals, join(at("09:10", 7), "x", "D"), seen(at("09:16", 7), 0, "A"))
    [alert] = [row for row in asked(site, "alerts") if row["kind"] == "surge"]
    assert " has 27 people," in alert["reason"]  # Device 0 is equipment, and x is left out.


@pytest.mark.parametrize(
    ("devices", "words"),
    [
        ([20, 6], "26"),
        ([20, 1], "at least 20"),
        ([20, 0], "at least 20"),
        ([4, 4], "fewer than 10"),
    ],
)
def test_an_outage_adds_up_no_small_count(devices, words):
    outages = SilentAps()
    outages.follow(np.empty(0, int), [], "campus", min_count=5)
    assert outages._count(np.array(devices, float)) == words
