"""Positions from the inventory's coordinates, with no survey or a thin one."""

import math
import random
from functools import cache

import numpy as np
import pytest

from benchmarks import unsurveyed as bench
from mobstream.model.events import DEGREE_M, SECOND_MS
from mobstream.model.inventory import AccessPoint, Inventory
from mobstream.positioning.ap_layout import ApLayout
from mobstream.positioning.estimator import to_scans
from mobstream.positioning.gains import Gains
from mobstream.positioning.path_loss import SUNFLOWER, PathLoss
from mobstream.positioning.queue import PositionQueue
from mobstream.positioning.unsurveyed import locate_without_survey
from tests.support.field import at, publish_with_restarts, scan

GRID = {f"ap{n}": complex(n % 4 * 15, n // 4 * 15) for n in range(12)}
GAINS_DB = dict(zip(GRID, [7, -6, 0, 5, -8, 6, -3, -7, 8, 0, -5, 3], strict=True))
CSV = "ap,building,floor,x,y\n" + "".join(f"{a},B,1,{z.real},{z.imag}\n" for a, z in GRID.items())


def on_plan(aps=GRID, **more):
    return [AccessPoint(name, x=z.real, y=z.imag, **more) for name, z in aps.items()]


def degrees(z, lon=9.0):
    lon += z.real / DEGREE_M / math.cos(math.radians(52))
    return {"lat": 52 + z.imag / DEGREE_M, "lon": (lon + 180) % 360 - 180}


def scanned(count, seed=0, places=None):
    """Places on the grid's floor, and what is read there."""
    rng = np.random.default_rng(seed)
    if places is None:
        places = rng.uniform(0, 45, count) + 1j * rng.uniform(0, 30, count)

    def read(ap, z):
        loss_db = 26 * math.log10(math.hypot(abs(z - GRID[ap]), 2))
        return round(-36 + GAINS_DB[ap] - loss_db + rng.normal(0, 2))

    return places, [{ap: read(ap, z) for ap in GRID} for z in places]


def located(aps, readings):
    return locate_without_survey(to_scans(readings, None), Inventory(aps))[1]


def miss_m(rows, places):
    return np.abs([complex(row["x"], row["y"]) for row in rows] - places)


def test_the_posterior_matches_the_slow_twin():
    """The twin takes the readings' whole covariance, where the kernel solves for two unknowns."""
    layout, rssi = ApLayout(Inventory(on_plan())), scanned(1, 3)[1][0]
    model, names = PathLoss(layout), [ap.name for ap in layout.aps]
    k, dbm = model.constants, np.array([rssi[name] for name in names], float)
    top = dbm.argmax()
    candidates = layout.place[top] + model.reach_m[top] * SUNFLOWER
    noise = np.diag((k.noise_db * np.exp(k.noise_growth * (dbm[top] - dbm - 10))) ** 2)
    score = []
    for distance_m in np.abs(candidates[:, None] - layout.place):
        x, r = np.log10(np.hypot(distance_m, k.height_m) / 10), dbm - model.expected_dbm(distance_m)
        covariance = noise + k.loudness_db**2 + k.slope_db**2 * np.outer(x, x)
        q = r @ np.linalg.solve(covariance, r)
        score.append(-(4 + 12) / 2 * np.log1p(q / 4) - np.linalg.slogdet(covariance)[1] / 2)
    weight = np.exp(np.array(score) / (12 / 6) ** 0.3 + model.prior[top])
    mean = np.average(candidates, weights=weight)
    spread_m = np.average(np.abs(candidates - mean) ** 2, weights=weight) ** 0.5
    found = model.place(layout.heard(to_scans([rssi], None)))
    assert found.spread_m[0] == pytest.approx(spread_m, rel=0.01)
    assert abs(found.place[0] - mean) < 0.25 * spread_m


def test_gains_are_learned_from_scans_without_places_though_one_desk_sends_most():
    places, readings = scanned(400)
    desk = scanned(0, places=np.full(2000, 3 + 4j))[1]
    layout = ApLayout(Inventory(on_plan()))
    model, heard = PathLoss(layout), layout.heard(to_scans(readings, None))
    gains = Gains(model)
    gains.learn(layout.heard(to_scans(readings + desk, None)))
    assert np.std(gains.gain_db - [GAINS_DB[ap.name] for ap in layout.aps]) < 1.5
    before, after = (model.place(heard, gain_db).place for gain_db in (0, gains.gain_db[heard.ap]))
    assert np.abs(after - places).mean() < 0.65 * np.abs(before - places).mean()


def test_an_ap_that_is_turned_down_is_learned_anew():
    layout, readings = ApLayout(Inventory(on_plan())), scanned(500)[1]
    gains, number = Gains(PathLoss(layout)), [ap.name for ap in layout.aps].index("ap5")
    usual, fainter = (
        layout.heard(to_scans([r | {"ap5": r["ap5"] - drop_db} for r in readings], None))
        for drop_db in (0, 10)
    )
    found_db = []
    for turn, heard in enumerate([usual] * 100 + [fainter] * 100):
        ts = (turn * 500 + np.arange(500)) * SECOND_MS
        gains.follow(heard, ts, int(ts[-1]))
        found_db.append(gains.gain_db[number])
    assert found_db[99] - found_db[-1] > 10 / 2


@pytest.mark.parametrize("lon", [9.0, 179.9997])
def test_an_inventory_in_degrees_gives_the_same_places(lon):
    readings = scanned(60)[1]
    rows = located([AccessPoint(name, **degrees(z, lon)) for name, z in GRID.items()], readings)
    plain = located(on_plan(), readings)
    expected = [degrees(complex(row["x"], row["y"]), lon) for row in plain]
    assert np.isnan(rows["x"]).all()
    for axis in ("lat", "lon"):
        assert rows[axis] == pytest.approx([each[axis] for each in expected], abs=3e-6)


@pytest.mark.parametrize("to_globe", [lambda z: z * 1j**0.4, np.conj])
def test_both_kinds_of_coordinates_agree_on_a_turned_or_mirrored_plan(to_globe):
    aps = [AccessPoint(a, x=z.real, y=z.imag, **degrees(to_globe(z))) for a, z in GRID.items()]
    for row in located(aps, scanned(10)[1]):
        expected = degrees(to_globe(complex(row["x"], row["y"])))
        assert (row["lat"], row["lon"]) == pytest.approx(tuple(expected.values()), abs=1e-7)


def test_the_radios_of_one_ap_count_once():
    readings = scanned(30)[1]
    aps = [AccessPoint(a, (f"{a}-2", f"{a}-5"), x=z.real, y=z.imag) for a, z in GRID.items()]
    twice = [{f"{ap}-{band}": dbm for ap, dbm in r.items() for band in "25"} for r in readings]
    assert located(aps, twice).tobytes() == located(on_plan(), readings).tobytes()


def test_a_floor_is_elected_by_all_its_aps_and_a_close_vote_widens_the_radius():
    aps = on_plan(floor="1") + on_plan({"above": 7j}, floor="2")
    below = {"ap0": -55, "ap1": -57, "ap4": -56}
    sure, close = located(aps, [below | {"above": -85}, below | {"above": -52}])
    assert sure["floor"] == close["floor"] != located(aps, [{"above": -50}])["floor"][0]
    assert close["error_m"] > 1.3 * sure["error_m"]


def test_a_scan_of_one_ap_is_at_that_ap_and_less_sure_the_fainter_it_is():
    rows = located(on_plan(), [{"ap5": -40}, {"unlisted": -40}, {"ap5": -75}])
    assert rows[["x", "y"]].tolist() == [(15, 15)] * 2
    assert 1.5 * rows["error_m"][0] < rows["error_m"][1]


def test_aps_listed_at_their_buildings_middle_give_that_point_and_a_wide_radius():
    [row] = located(on_plan(dict.fromkeys(GRID, 5 + 5j)), scanned(1)[1])
    assert (row["x"], row["y"]) == (5, 5)
    assert row["error_m"] > 9


@pytest.mark.parametrize("aps", [[], [AccessPoint("ap0")], on_plan({"other": 0j})])
def test_nothing_to_go_by_gives_no_positions(aps):
    assert len(located(aps, scanned(3)[1])) == 0


@pytest.mark.parametrize("surveyed", [False, True])
def test_batches_restarts_and_redelivery_change_nothing_that_is_learned(field, surveyed):
    places, readings = scanned(150)
    events, chance = [], random.Random(0)
    for n, rssi in enumerate(readings):
        events.append(scan(at("09:00") + 4 * n, f"d{n % 7}", rssi))
    files = {"inventory": CSV, "survey": points(*scanned(4, 1)) if surveyed else None}
    expected, site = field(**files).replay(events).rows("positions"), field(**files)
    publish_with_restarts(site, events, chance, sizes=[1, 7, 40], restart_share=0.4)
    assert site.rows("positions") == expected
    missed_m = miss_m(expected, places)
    assert missed_m[75:].mean() < 0.75 * missed_m[:20].mean()


def test_gains_are_learned_from_reports_that_aps_send_one_by_one(field):
    places, readings = scanned(120)
    events = [
        scan(at("09:00") + 7 * n + turn / 4, f"d{n % 9}", {ap: dbm})
        for n, rssi in enumerate(readings)
        for turn, (ap, dbm) in enumerate(rssi.items())
    ]
    expected, site = field(inventory=CSV).replay(events).rows("positions"), field(inventory=CSV)
    for first in range(0, len(events), 101):
        site.publish(*events[first : first + 101])
    assert site.rows("positions") == expected
    missed_m = miss_m(expected, places)
    assert missed_m[60:].mean() < 0.75 * missed_m[:20].mean()


def test_what_is_learned_holds_no_device(field):
    events = [scan(at("09:00") + 9 * n, "d", rssi) for n, rssi in enumerate(scanned(40)[1])]
    stored = field(inventory=CSV).replay(events).archive.of(PositionQueue).memories()
    [device] = [key for key in stored if key >= 0]
    learned = [body for key, body in stored.items() if key < 0]
    assert len(learned) == 1 + len(GRID)
    assert not any(device.to_bytes(8, "little") in body for body in learned)


def points(places, readings, where=lambda z: {"x": z.real, "y": z.imag}):
    return [where(z) | {"rssi": rssi} for z, rssi in zip(places, readings, strict=True)]


def test_a_few_points_are_given_back_exactly_and_do_no_harm_elsewhere(field):
    (places, readings), (surveyed, known) = scanned(100), scanned(4, 1)
    events = [scan(at("09:00") + n, f"d{n}", rssi) for n, rssi in enumerate(readings + known)]
    without, mixed, alone = (
        miss_m(field(**files).replay(events).rows("positions"), np.append(places, surveyed))
        for files in (
            {"inventory": CSV},
            {"inventory": CSV, "survey": points(surveyed, known)},
            {"survey": points(surveyed, known)},
        )
    )
    assert mixed[100:].max() < 0.01
    assert mixed[:100].mean() <= without[:100].mean() < 0.6 * alone[:100].mean()


@pytest.mark.parametrize(("count", "shift"), [(150, 0), (5, 900)])
def test_a_full_survey_or_one_in_another_frame_answers_alone(field, count, shift):
    places, readings = scanned(count, 1)
    events = [scan(at("09:00") + n, "d", rssi) for n, rssi in enumerate(scanned(20)[1])]
    survey = points(places + shift, readings)
    with_aps, alone = (field(inventory=aps, survey=survey).replay(events) for aps in (CSV, None))
    assert with_aps.rows("positions") == alone.rows("positions")


def test_a_survey_in_degrees_gives_live_positions_in_degrees(field):
    places, readings = scanned(30)
    events = [scan(at("09:00") + n, "d", rssi) for n, rssi in enumerate(scanned(10, 1)[1])]
    plain = field(survey=points(places, readings)).replay(events).rows("positions")
    rows = field(survey=points(places, readings, degrees)).replay(events).rows("positions")
    assert len(rows) == 10
    for row, same in zip(rows, plain, strict=True):
        assert (row["source"], row["x"], row["y"]) == ("scan", None, None)
        expected = degrees(complex(same["x"], same["y"]))
        assert (row["lat"], row["lon"]) == pytest.approx(tuple(expected.values()), abs=1e-6)


@cache
def public(name):
    return bench.site(name)


@pytest.mark.parametrize(
    ("name", "before_m"), [("CETC331", 5.51), ("HCXY", 4.6), ("Mannheim", 5.63)]
)
def test_public_sites_beat_the_centroid_by_a_fifth_with_a_true_radius(shared_data, name, before_m):
    site = public(name)
    test = bench.listed(site)
    assert bench.centroid_miss_m(site.inventory, test).mean() == pytest.approx(before_m, abs=0.01)
    found = bench.replayed(site, test.scans, earlier=True)
    assert bench.miss_m(test, found).mean() <= 0.8 * before_m
    lone = bench.replayed(site, bench.loudest(test.scans), earlier=True)
    for each in (found, bench.associated(site.inventory, test.scans)):
        assert 0.6 <= bench.within(test, each) <= 0.8
    assert 0.6 <= bench.within(test, lone) <= 0.85
