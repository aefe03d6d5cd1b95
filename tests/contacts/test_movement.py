from itertools import pairwise

import numpy as np
import pytest
from scipy.stats import entropy

from tests.support.field import IN_CLEAR, at, fix, scan, stay

SCORES = ("places", "distance_m", "gyration_m", "entropy")
APS = {"A": (0, 0), "A2": (9, 0), "B": (15, 0), "C": (300, 400), "D": (600, 0), "E": (300, -400)}
INVENTORY = "ap,building,room,x,y\n" + "".join(
    f"{ap},{'main' if x < 99 else ap},{ap[0]},{x},{y}\n" for ap, (x, y) in APS.items()
)
METRE = 1 / 111_195


def moved(site, events):
    site.publish(*events).flush()
    return {row["device"]: tuple(row[name] for name in SCORES) for row in site.rows("nodes")}


def route(*legs, device="d", start="09:00"):
    """Stays in a row, each an AP and its minutes. No AP is an absence."""
    starts = at(start) + 60 * np.cumsum([0, *(minutes for _, minutes in legs)])
    timed = zip(legs, starts.tolist(), strict=False)
    return [stay(ts, device, ap, 60 * minutes) for (ap, minutes), ts in timed if ap]


def walk(metres, step_s=60, device="d", start="09:00"):
    """Fixes at these distances north of a point."""
    times = at(start) + step_s * np.arange(len(metres))
    return [
        fix(t, device, lat=52 + m * METRE, lon=5)
        for t, m in zip(times.tolist(), metres, strict=True)
    ]


def test_random_days_of_long_stays_match_the_definitions(field):
    rng, far = np.random.default_rng(0), ["A", "C", "D", "E"]
    days = {
        f"d{n}": [
            (str(ap), int(rng.integers(31, 80))) for ap in rng.choice(far, rng.integers(1, 9))
        ]
        for n in range(40)
    }
    events = [event for name, legs in days.items() for event in route(*legs, device=name)]
    found = moved(field(IN_CLEAR, inventory=INVENTORY), sorted(events, key=lambda e: e["ts"]))
    for name, legs in days.items():
        points = np.array([APS[ap] for ap, _ in legs], float)
        minutes = np.array([each for _, each in legs])
        squares = ((points - np.average(points, 0, minutes)) ** 2).sum(axis=1)
        shares = [sum(each for ap, each in legs if ap == place) for place in far]
        assert found[name] == pytest.approx(
            (
                np.count_nonzero(shares),
                sum(np.linalg.norm(b - a) for a, b in pairwise(points)),
                np.sqrt(np.average(squares, weights=minutes)),
                entropy(shares, base=2),
            ),
            abs=0.01,
        )


@pytest.mark.parametrize(
    ("legs", "places", "distance_m"),
    [
        pytest.param([("A", 3), ("B", 2)] * 20, 1, 0, id="ping-pong"),
        pytest.param([("A", 40), ("B", 1), ("A", 15), ("B", 20), ("A", 9)], 1, 0, id="slower"),
        pytest.param([("A", 50), ("B", 0.2), ("A", 10), ("B", 60)], 2, 15, id="a blip, and a move"),
        pytest.param([("A", 60), ("A2", 60), ("A", 60)], 1, 0, id="two APs of one room"),
        pytest.param([("A", 60), ("B", 60), ("A", 60)], 2, 30, id="a class next door"),
        pytest.param([("A", 60), ("D", 1), ("A", 60)], 1, 0, id="too far to have gone"),
        pytest.param([("A", 60), (None, 4), ("C", 1), (None, 4), ("A", 60)], 1, 1000, id="errand"),
        pytest.param([("A", 60), ("C", 1), (None, 6), ("D", 60)], 2, 1000, id="passing through"),
        pytest.param([("A", 60), ("D", 1), ("A", 1), ("D", 60)], 2, 600, id="a stale report"),
        pytest.param([("A", 60), ("unlisted", 60), ("D", 60)], 3, 600, id="no coordinates"),
    ],
)
def test_ping_pong_is_no_movement_and_walking_is(field, legs, places, distance_m):
    found = moved(field(IN_CLEAR, inventory=INVENTORY), route(*legs))["d"]
    assert found[:2] == pytest.approx((places, distance_m), abs=0.01)


def test_without_an_inventory_there_are_places_but_no_metres(field):
    legs = [("A", 60), *[("B", 3), ("C", 3)] * 10]
    assert moved(field(IN_CLEAR), route(*legs))["d"] == (2, None, None, 1)


def test_a_noisy_tracker_at_rest_goes_nowhere_even_with_a_wild_fix(field):
    metres = np.random.default_rng(0).normal(0, 20, 300)
    metres[100] = 9000
    assert moved(field(IN_CLEAR), walk(metres.tolist()))["d"] == (1, 0, 0, 0)


def test_a_bus_that_never_stops_has_the_length_of_its_road(field):
    there = list(range(0, 3000, 100))
    _, distance_m, gyration_m, _ = moved(field(IN_CLEAR), walk((there + there[::-1]) * 30, 10))["d"]
    assert distance_m == pytest.approx(60 * 2900, rel=0.05)
    assert gyration_m == pytest.approx(3000 / 12**0.5, rel=0.1)


def test_fixes_fill_the_time_between_stays(field):
    inventory = f"ap,lat,lon\nA,52,5\nB,{52 + 200 * METRE},5\n"
    indoors = walk([70, -70] * 15, start="09:10")
    trip = walk([500] + [1000] * 30 + [500], start="10:05")
    events = sorted(
        [*route(("A", 60), (None, 40), ("B", 60)), *indoors, *trip], key=lambda e: e["ts"]
    )
    site = field(IN_CLEAR, "contacts.hold=5m", inventory=inventory)
    assert moved(site, events)["d"][:2] == pytest.approx((3, 1800), rel=0.01)


def test_a_screen_whose_company_changes_has_no_mobility_and_no_group_but_keeps_its_contacts(field):
    site = field(IN_CLEAR, "privacy.min_count=1", inventory=INVENTORY)
    for day, (here, away) in enumerate([("p", "q"), ("q", "p"), ("p", "q")]):
        site.publish(stay(at("00:00", day), "tv", "A", 86400))
        for group, ap in ((here, "A"), (away, "D")):
            site.publish(*(stay(at("09:00", day), f"{group}{n}", ap, 3600) for n in range(4)))
        site.publish(stay(at("09:30", day), f"passing{day}", "A", 90))
    site.flush()
    nodes = {row["device"]: row for row in site.rows("nodes")}
    groups = {row["device"]: row["group"] for row in site.rows("groups")}
    for name, role in (("tv", "fixed"), ("passing2", "passer-by")):
        assert (nodes[name]["role"], nodes[name]["degree"], groups[name]) == (role, 5, None)
        assert {nodes[name][score] for score in ("mobility", "importance_pct", *SCORES)} == {None}
        assert nodes[name]["importance"] > 0
    assert nodes["p0"]["mobility"] is not None
    last = site.rows("group_places")[-1]["window"]
    sizes = {r["group"]: r["devices"] for r in site.rows("group_places") if r["window"] == last}
    assert sum(sizes.values()) == 8


def test_scans_give_a_distance_from_the_aps_coordinates_alone(field):
    aps = {f"n{n}": (20 * (n // 2), 12 * (n % 2)) for n in range(16)}
    inventory = "ap,x,y\n" + "".join(f"{ap},{x},{y}\n" for ap, (x, y) in aps.items())
    rng, events = np.random.default_rng(0), []
    for minute in range(90):
        here = (130, 6) if 30 <= minute < 60 else (10, 6)
        apart = {ap: np.hypot(*np.subtract(point, here)) for ap, point in aps.items()}
        dbm = {ap: -35 - 28 * np.log10(m) + rng.normal(0, 3) for ap, m in apart.items() if m < 60}
        events.append(scan(at("09:00") + 60 * minute, "d", dbm))
    found = moved(field(IN_CLEAR, inventory=inventory), events)["d"]
    assert found[:2] == pytest.approx((2, 240), rel=0.15)
