import itertools
import random

import numpy as np
import pytest

from mobstream.journal.records import FOR_EVER
from mobstream.positioning.queue import PositionQueue
from mobstream.positioning.store import PositionStore
from tests.support.field import at, fix, join, leave, publish_with_restarts, scan, seen, stay
from tests.support.walks import errors_m, walks

SURVEY = [
    {"type": "scan", "x": x, "y": 0, "rssi": {"A": -40 - x, "B": -60, "C": -80 + x}}
    for x in (0, 20, 40)
]
INVENTORY = "ap,building,floor,x,y\nA,Heron,1,0,0\nB,Heron,1,30,0\nC,Heron,2,90,90\nD,Wren,,,\n"


def places(site, *columns):
    return [tuple(row[column] for column in columns) for row in site.rows("positions")]


def reports(when, device, rssi, apart_s=1):
    return [
        scan(at(when) + n * apart_s, device, {ap: dbm}) for n, (ap, dbm) in enumerate(rssi.items())
    ]


@pytest.mark.parametrize("apart_s", [0, 0.3, 2])
@pytest.mark.parametrize("together", [True, False])
def test_reports_from_several_aps_make_one_scan(field, apart_s, together):
    site = field(survey=SURVEY)
    events = reports("09:00", "d", SURVEY[2]["rssi"], apart_s) + reports(
        "09:01", "d", SURVEY[0]["rssi"], apart_s
    )
    for group in [events] if together else [[event] for event in events]:
        site.publish(*group)
    whole = field(survey=SURVEY).publish(
        scan("09:00", "d", SURVEY[2]["rssi"]), scan("09:01", "d", SURVEY[0]["rssi"])
    )
    assert site.rows("positions") == whole.rows("positions")
    assert len(site.rows("positions")) == 2


def test_sweeps_written_a_row_a_reading_stay_apart(field):
    rows = [
        event
        for second in range(4)
        for event in reports(at("09:00") + second, "d", SURVEY[1]["rssi"], 0)
    ]
    assert len(field(survey=SURVEY).replay(rows).rows("positions")) == 4


def test_gathered_reports_make_indoor_contacts(field):
    spots = {"a": 0, "b": 0, "c": 2}
    events = [
        e
        for d, n in spots.items()
        for t in ("09:00", "09:10")
        for e in reports(t, d, SURVEY[n]["rssi"])
    ]
    assert field(survey=SURVEY).replay(events).edges() == {("a", "b"): 2400}


def test_without_a_survey_positions_come_from_the_inventory_and_say_so(field):
    events = [
        join("09:00", "d", "a:eduroam"),
        seen("09:05", "d", "a:eduroam"),
        seen("09:10", "d", "B"),
        seen("09:35", "d", "B"),
        leave("09:40", "d", "B"),
        stay("10:00", "d", "D", 60),
        scan("11:00", "d", {"A": -50, "B": -50, "C": -55, "Z": -30}),
    ]
    site = field(inventory=INVENTORY).replay(events)
    assert [(ts[11:16], x) for ts, x in places(site, "ts", "x")] == [
        ("09:00", 0),
        ("09:10", 30),
        ("09:35", 30),
        ("11:00", pytest.approx(15, abs=1)),
    ]
    assert set(places(site, "source", "building", "floor")) == {("ap", "Heron", "1")}
    assert all(30 / 3 < error_m < 30 / 2 for (error_m,) in places(site, "error_m"))
    assert field(inventory=INVENTORY, survey=SURVEY).replay(events[:-1]).rows("positions") == []


def test_an_event_out_of_order_gets_a_position_and_a_repeat_does_not(field):
    site = field(survey=SURVEY)
    late = [scan("09:00", "d", SURVEY[0]["rssi"]), fix("09:00", "d", x=1, y=1)]
    site.publish(scan("09:05", "d", SURVEY[2]["rssi"]), fix("09:05", "d", x=2, y=2)).publish(*late)
    site.archive.of(PositionStore).fold(FOR_EVER)
    site.publish(*late)
    assert (len(site.rows("positions")), site.archive.of(PositionQueue).days()) == (4, [])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("surveyed", [True, False])
def test_batches_restarts_and_redelivery_change_no_position(field, seed, surveyed):
    chance, events, ts = random.Random(seed), [], at("23:58")
    for _ in range(300):
        ts, device, ap = (
            ts + chance.choice([0.1, 0.5, 2]),
            chance.choice("abc"),
            chance.choice("ABC"),
        )
        sweep = {ap: chance.randint(-80, -40) for ap in "ABC"}
        kinds = [scan(ts, device, sweep), fix(ts, device, x=ts % 7, y=0), seen(ts, device, ap)]
        events.append(chance.choice(kinds + [scan(ts, device, {ap: sweep[ap]})] * 4))
    files = {"inventory": INVENTORY, "survey": SURVEY if surveyed else None}
    expected, site = field(**files).replay(events).rows("positions"), field(**files)
    publish_with_restarts(site, events, chance, sizes=[1, 2, 30], restart_share=0.3)
    assert site.rows("positions") == expected


@pytest.mark.parametrize("fading_db", [0, 3])
def test_tracking_cuts_the_error_and_never_lags_at_the_stairs(field, tmp_path, fading_db):
    survey, events, truth = walks(tmp_path, seed=1, interval_s=1, fading_db=fading_db)
    alone = field("positioning.tracking=false", survey=survey).replay(events).rows("positions")
    tracked = field(survey=survey).replay(events).rows("positions")
    (before_m, floor_before), (after_m, floor_after) = (
        errors_m(alone, truth),
        errors_m(tracked, truth),
    )
    assert after_m.mean() <= 0.8 * before_m.mean()
    assert 0.6 <= np.mean(after_m <= [row["error_m"] for row in tracked]) <= 0.8
    by_walker = sorted(range(len(alone)), key=lambda n: alone[n]["device"])
    stairs = [n for m, n in itertools.pairwise(by_walker) if alone[m]["floor"] != alone[n]["floor"]]
    assert len(stairs) > 20
    assert floor_after[stairs].mean() >= floor_before[stairs].mean() - 0.02
    assert floor_after.mean() >= floor_before.mean() - 0.002


def test_tracking_does_not_blur_scans_from_unrelated_places(field, tmp_path):
    survey, events, truth = walks(tmp_path, seed=2, scans=30)
    order = random.Random(2).sample(events, len(events))
    jumbled = [event | {"device": "one", "ts": at("09:00") + n} for n, event in enumerate(order)]
    truth = {("one", at("09:00") + n): truth[e["device"], e["ts"]] for n, e in enumerate(order)}
    alone, tracked = (
        errors_m(
            field(f"positioning.tracking={on}", survey=survey).replay(jumbled).rows("positions"),
            truth,
        )[0]
        for on in ("false", "true")
    )
    assert tracked.mean() <= 1.05 * alone.mean()
