import json
from collections import Counter
from datetime import date

import numpy as np
import pytest

from mobstream.publish.outbox import Outbox
from mobstream.simulate import Scenario, Simulation, write_inventory
from tests.support.field import at, join, leave, seconds, seen

INVENTORY = "ap,building,floor\nA,hall,1\nB,hall,2\nC,house,1\nyard,,\n"


def counts(rows):
    return {(seconds(r["ts"]), r["level"], r["place"]): r["devices"] for r in rows if r["devices"]}


def true_counts(simulation, instants):
    found = Counter()
    for day in simulation.days():
        for ts in instants:
            there = day.stays[(day.stays["start"] <= ts) & (ts < day.stays["end"])]
            for ap, devices in Counter(simulation.ap_names[n] for n in there["ap"]).items():
                building, floor, _ = ap.split("-")
                places = (ap, f"{building}/{floor[0]}", building, "campus")
                for level, place in zip(("ap", "floor", "building", "site"), places, strict=True):
                    found[ts, level, place] += devices
    return found


@pytest.mark.parametrize("live", [False, True])
def test_a_clean_feed_gives_the_true_occupancy_over_a_change_of_clocks(field, tmp_path, live):
    clean = {
        "lost_leave_share": 0,
        "repeat_share": 0,
        "scan_share": 0,
        "gps_share": 0,
        "messy": False,
    }
    simulation = Simulation(Scenario(60, 2, 5, date(2025, 3, 30), "Europe/Berlin", **clean))
    write_inventory(simulation, tmp_path / "aps.csv")
    inventory = (tmp_path / "aps.csv").read_text()
    site = field("timezone=Europe/Berlin", "analyses=", inventory=inventory)
    chunks = [chunk for day in simulation.days() for chunk in day.json_lines(97)]
    if live:
        for chunk in chunks:
            site.publish(*map(json.loads, chunk.splitlines()))
        site.checkpoint()
    else:
        site.replay(b"".join(chunks))
    rows = site.rows("occupancy")
    instants = sorted({seconds(row["ts"]) for row in rows})
    assert set(np.diff(instants)) == ({60, 300} if live else {300})
    assert instants[-1] - instants[0] > 46 * 3600
    assert counts(rows) == true_counts(simulation, instants)
    assert len(rows) == len(instants) * len({(row["level"], row["place"]) for row in rows})


WALK = [
    join("09:00", "a", "A"),
    join("09:20", "a", "B"),
    leave("10:00", "a", "B"),
    join("10:02", "a", "yard"),
    join("10:05", "a", "C"),
    join("09:40", "b", "A"),
    leave("09:50", "b", "A"),
    join("11:30", "b", "C"),
    seen("11:50", "a", "C"),
]


@pytest.mark.parametrize("leave_open", [False, True])
def test_dwell_goes_on_through_roams_and_a_flow_needs_a_short_walk(field, leave_open):
    site = field(inventory=INVENTORY).replay(WALK, leave_open).checkpoint()
    rows = {r["place"]: r for r in site.rows("occupancy") if seconds(r["ts"]) == at("09:45")}
    assert {place: (row["devices"], row["dwell_s"]) for place, row in rows.items()} == {
        **dict.fromkeys(("A", "hall/1"), (1, 300)),
        **dict.fromkeys(("B", "hall/2"), (1, 1500)),
        **dict.fromkeys(("hall", "campus"), (2, 1500)),
        **dict.fromkeys(("C", "yard", "house/1", "house"), (0, None)),
    }
    [flow] = site.rows("flows")
    assert list(flow.values()) == ["2025-01-06T10:00:00+00:00", "hall", "house", 1, 3600]


def test_a_visit_lasts_over_midnight_and_the_usual_is_that_of_earlier_days(field):
    events = [join("00:00", "a", "door"), join(at("00:00") + 20, "a", "A")]
    events += [seen(at(f"{hour}:00"), "a", "A") for hour in range(1, 60)]
    for leave_open in (False, True):
        rows = field().replay(events, leave_open).checkpoint().rows("occupancy")
        by_time = {seconds(row["ts"]): row for row in rows if row["place"] == "A"}
        assert (by_time[at("10:00")]["usual"], by_time[at("58:00")]["usual"]) == (None, 1)
        assert by_time[at("58:00")]["dwell_s"] == 58 * 3600 - 20


def test_only_the_newest_minute_is_published_and_small_counts_are_withheld(field):
    site = field(inventory=INVENTORY, live=True)
    site.publish(*(join("09:00", n, "A" if n else "C") for n in range(7)))
    site.publish(*(join("09:10", n, "C") for n in range(1, 3)), seen("09:12:30", 6, "A"))
    sent, outbox = [], Outbox(site.archive, site.settings)
    while outbox.send_some(lambda messages: sent.extend(messages) or True):
        pass
    [(topic, body)] = [message for message in sent if "/site/" in message[0]]
    rows = json.loads(body)["rows"]
    assert (topic, {seconds(row["ts"]) for row in rows}) == (
        "mobstream/campus/out/site/occupancy",
        {at("09:12")},
    )
    shown = {row["place"]: (row["devices"], row["dwell_s"]) for row in rows}
    assert (shown["campus"], shown["hall"], shown["B"]) == ((7, 720), (None, None), (None, None))


def test_a_late_leave_does_not_undo_a_later_join(field):
    site = field(live=True).publish(join("09:00", "a", "A"), join("09:04", "a", "A"))
    site.publish(seen("09:06", "b", "B")).publish(leave("09:02", "a", "A"), seen("09:10", "b", "B"))
    assert counts(site.rows("occupancy"))[at("09:09"), "ap", "A"] == 1


def test_a_gap_of_years_is_passed_over(field):
    site = field(live=True).publish(join(at("09:00", -3000), "a", "A"))
    site.publish(join("09:00", "a", "A"), seen("09:02", "a", "A"))
    assert counts(site.rows("occupancy"))[at("09:01"), "site", "campus"] == 1
