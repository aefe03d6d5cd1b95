import random
from collections import Counter
from itertools import combinations

import pytest

from tests.support.field import MONDAY, at, contact, fix, join, leave, scan, seconds, seen, stay
from tests.support.oracles import contact_seconds

HOUR = ("window.length=1h", "stays.timeout=10m", "contacts.hold=5m")
AP_POINTS = {"A": (0, 0), "B": (150, 0)}
SPOTS = [(x, 0) for x in (0, 6, 13, 40)]
SURVEY = [{"type": "scan", "x": x, "y": y, "rssi": {f"r{x}": -50}} for x, y in SPOTS]


def in_degrees(point, origin):
    lon = (origin[1] + point[0] / 68_000 + 180) % 360 - 180
    return origin[0] + point[1] / 111_000, lon


def edges_by_window(site):
    found = {}
    for row in site.rows("edges"):
        found.setdefault(seconds(row["window"]), {})[row["a"], row["b"]] = row["seconds"]
    return found


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("origin", [None, (52.1, 9.2), (-52.0, 179.999)])
def test_every_kind_of_contact_at_once_matches_the_oracle(field, seed, origin):
    chance = random.Random(seed)
    axes = ("lat", "lon") if origin else ("x", "y")
    placed = (lambda point: in_degrees(point, origin)) if origin else tuple
    devices, events, spots = [f"d{n}" for n in range(9)], [], []

    def moments(count):
        return [MONDAY + 61 * minute for minute in chance.sample(range(118), count)]

    for device in devices:
        for ts in moments(chance.choice([0, 25])):
            events.append(chance.choice([join, seen, leave])(ts, device, chance.choice("ABC")))
        for ts in moments(chance.choice([0, 30])):
            point = placed((chance.uniform(-150, 300), chance.uniform(-120, 120)))
            where = dict(zip(axes, point, strict=True))
            events.append(fix(ts, device, accuracy_m=chance.choice([5, 100, 101]), **where))
        for ts in moments(chance.choice([0, 40])):
            x, y = chance.choice(SPOTS)
            events.append(scan(ts, device, {f"r{x}": -50}))
            spots.append(fix(ts, device, x=x, y=y))
    for ts in moments(25):
        events.append(contact(ts, *chance.sample(devices[:5], 2), chance.choice([20, 200, 900])))
    ap_points = {ap: placed(point) for ap, point in AP_POINTS.items()}
    inventory = f"ap,{','.join(axes)}\n" + "".join(
        f"{a},{p},{q}\n" for a, (p, q) in ap_points.items()
    )
    found = edges_by_window(field(*HOUR, inventory=inventory, survey=SURVEY).replay(events))
    rules = {"timeout_s": 600, "hold_s": 300, "ap_points": ap_points, "plan": not origin}
    for start in (MONDAY, MONDAY + 3600):
        expected = contact_seconds(events, start, start + 3600, spots=spots, **rules)
        assert len(expected) > 5
        assert found[start] == expected


def test_inferred_edges_under_the_minimum_are_left_out_and_stated_ones_are_not(field):
    events = [
        stay("09:00", "a", "A", 600),
        stay("09:00", "b", "A", 59),
        stay("09:05", "c", "A", 60),
    ]
    site = field().replay([*events, contact("10:00", "e", "d", 20)])
    assert site.edges() == {("a", "c"): 60, ("d", "e"): 20}
    assert [row["degree"] for row in site.rows("nodes")] == [1, 0, 1, 1, 1]


def test_both_ends_may_report_one_contact(field):
    site = field().replay([contact("09:00", "a", "b", 20), contact("09:00", "b", "a", 20)])
    assert (site.edges(), site.rows("windows")[0]["events"]) == ({("a", "b"): 20}, 1)


def test_an_ap_known_in_both_frames_counts_once(field):
    site = field(inventory="ap,lat,lon,x,y\nA,52.1,9.2,0,0\n")
    events = [fix("09:00", "b", lat=52.1, lon=9.2), fix("09:00", "c", x=0, y=0)]
    site.replay([stay("09:00", "a", "A", 600), *events])
    assert site.edges() == {("a", "b"): 600, ("a", "c"): 600}


def test_two_floors_are_never_in_contact(field):
    survey = [{"type": "scan", "x": 0, "y": 0, "floor": f, "rssi": {f"r{f}": -50}} for f in (1, 2)]
    floors = {"a": 1, "b": 1, "c": 2}
    events = [scan(t, d, {f"r{f}": -50}) for d, f in floors.items() for t in ("09:00", "09:10")]
    assert field(survey=survey).replay(events).edges() == {("a", "b"): 2400}


def test_a_fix_holds_into_the_next_window(field):
    events = [fix("23:50", name, x=0, y=0) for name in "ab"] + [join("33:00", "c", "A")]
    site = field().replay(events)
    assert (site.edges(0), site.edges(1)) == ({("a", "b"): 600}, {("a", "b"): 1200})


def test_fixes_every_second_are_sampled_with_little_error(field):
    walk = [fix(at("09:00") + s, "a", x=s - 500, y=0) for s in range(1000)]
    still = [fix(at("09:00") + s, "b", x=0, y=0) for s in range(1000)]
    assert field().replay(walk + still).edges()["a", "b"] == pytest.approx(201, abs=60)


@pytest.mark.parametrize("limit", [1, 3, 10])
def test_the_cap_keeps_a_pair_that_is_among_either_devices_strongest(field, limit):
    chance = random.Random(limit)
    events = [contact("20:00", "d00", "d01", 1)]
    for number in range(30):
        for hour in range(8, 18):
            begin = at("00:00") + 3600 * hour + chance.randrange(1500_000) / 1000
            events.append(
                stay(begin, f"d{number:02}", chance.choice("AB"), 500 + chance.random() * 1500)
            )
    whole, site = field().replay(events), field(f"contacts.max_neighbours={limit}").replay(events)
    weights, expected = whole.edges(), {("d00", "d01")}
    for device in {a for pair in weights for a in pair}:
        expected.update(sorted((p for p in weights if device in p), key=weights.get)[-limit:])
    assert site.edges() == {pair: weights[pair] for pair in expected}
    assert [r["degree"] for r in site.rows("nodes")] == [r["degree"] for r in whole.rows("nodes")]
    kept = Counter(device for pair in expected for device in pair)
    cut = sum(kept[row["device"]] < row["degree"] for row in whole.rows("nodes"))
    assert (site.rows("windows")[0]["capped"], whole.rows("windows")[0]["capped"]) == (cut, 0)


def test_ties_in_a_crowd_make_no_hubs(field):
    crowd = [stay("09:00", f"d{number:04}", "A", 3600) for number in range(1000)]
    site = field("contacts.max_neighbours=20").replay(crowd)
    kept = Counter(device for pair in site.edges() for device in pair)
    assert len(kept) == 1000
    assert 20 <= min(kept.values()) <= max(kept.values()) < 50
    assert {row["degree"] for row in site.rows("nodes")} == {999}


def test_pairs_of_listed_devices_are_never_capped(field):
    crowd = [stay("09:00", f"d{number:03}", "A", 3600) for number in range(300)]
    listed = [f"d{number:03}" for number in range(0, 300, 10)]
    settings = ["contacts.max_neighbours=2", "analyses=[]"]
    roles = [f"routing.members={','.join(listed[1:])}", f"routing.gateways={listed[0]}"]
    capped, site = field(*settings).replay(crowd), field(*settings, *roles).replay(crowd)
    assert site.edges() == capped.edges() | dict.fromkeys(combinations(listed, 2), 3600)
