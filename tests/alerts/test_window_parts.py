"""The detectors' arithmetic, against slow and obvious twins."""

import math
from collections import defaultdict

import numpy as np
import pytest
from scipy.sparse import csr_array

from mobstream.alerts import identity_swap, jumps
from mobstream.alerts.features import find_alternations
from mobstream.alerts.habits import Habits, Time, strongest
from mobstream.alerts.history import DeviceHistory
from mobstream.alerts.novelty import novelty
from mobstream.alerts.thresholds import TailQuantile, no_scores
from mobstream.model import grid

SEEDS = range(5)


def time_of(hours, point=lambda key: (0, 0, 0)):
    """From {(node, key): hours}."""
    node, key = np.array(list(hours), np.int64).reshape(-1, 2).T
    spent, points = np.array(list(hours.values()), np.float32), np.float32(list(map(point, key)))
    return Time(node.astype(np.int32), key, spent, np.full(len(node), 2**24 - 1, np.uint32), points)


def novelty_of(count, past, today):
    """From {(node, x, y): hours}, in metres. Each point is a place of its own."""
    spots = sorted({at[1:] for at in past | today})
    past, today = (
        time_of(
            {(n, ~spots.index((x, y))): h for (n, x, y), h in day.items()},
            lambda key: (*spots[~key], 1),
        )
        for day in (past, today)
    )
    habits = Habits.restored(None, "place", np.arange(count), 0.5).add_time(past)
    return novelty(habits.close_day(np.array(True)).add_time(today), np.ones(count, bool))


LN_16 = math.log(16)


@pytest.mark.parametrize(
    ("today", "pair"),
    [
        ([[1, 0, 0], [0, 1, 0], [0, 0, 1]], [0, 0, 0]),
        # Each place has q = 2/3, so a day fits the other's habit by ln(1 + 15) and its own by 0.
        ([[0, 1, 0], [1, 0, 0], [0, 0, 1]], [2 * LN_16, 2 * LN_16, 0]),
        # A visit makes q = 1 there. The host would lose all that the visitor gains.
        ([[0, 1, 0], [0, 1, 0], [0, 0, 1]], [0, 0, 0]),
        # A partner that is away halves the score, and gets only a bystander's 0.3.
        ([[0, 1, 0], [0, 0, 0], [0, 0, 1]], [LN_16 / 2, 0.3, 0]),
        # Half a median day is half the evidence.
        ([[0, 0.5, 0], [1, 0, 0], [0, 0, 1]], [1.5 * LN_16] * 2 + [0]),
    ],
)
def test_swap_scores_of_three_devices_with_a_place_each(today, pair):
    days, habits = csr_array(np.array(today, float)), csr_array(np.eye(3))
    found = identity_swap.compare(days, habits)
    assert found.score == pytest.approx(pair, abs=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_planted_swaps_find_their_partners(seed, monkeypatch):
    monkeypatch.setattr(identity_swap, "_BLOCK_DEVICES", 3 * 4**seed)
    rng = np.random.default_rng(seed)
    usual = rng.random((30, 40)) * (rng.random((30, 40)) < 0.15) + np.eye(30, 40)
    today = usual * rng.random(usual.shape) * 3 + (rng.random(usual.shape) < 0.02)
    today[[0, 1, 2, 3]], today[4] = today[[1, 0, 3, 2]], 0
    usual /= usual.sum(axis=1, keepdims=True)
    found = identity_swap.compare(csr_array(today), csr_array(usual))
    assert found.partner[:4].tolist() == [1, 0, 3, 2]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_best_trades_are_those_of_a_dense_product(seed):
    rng = np.random.default_rng(seed)
    mine, theirs = (rng.random(shape) * (rng.random(shape) < 0.3) for shape in [(25, 9), (9, 25)])
    own, credit, searched = rng.random(25) / 5, rng.choice([0.5, 1], 25), rng.permutation(25)[:15]
    gains = (mine @ theirs - own - own[:, None]) * credit * (1 - np.eye(25))
    best = [(a, b) for a in searched for b in np.argsort(-gains[a])[:4] if gains[a, b] > 0]
    a, b, found = identity_swap.best_trades(
        csr_array(mine), csr_array(theirs), own, credit, searched
    )
    assert list(zip(a, b, strict=True)) == best
    assert found == pytest.approx(gains[a, b], abs=1e-6)


def test_a_bounded_search_starts_with_the_worst_fits(monkeypatch):
    usual = np.column_stack([np.eye(100), np.ones(100)]) / 2
    today = usual[[99, *range(1, 99), 0]]
    monkeypatch.setattr(identity_swap, "_MOST_STEPS", 500)
    found = identity_swap.compare(csr_array(today), csr_array(usual))
    assert np.flatnonzero(found.score).tolist() == [0, 99]


@pytest.mark.parametrize("seed", SEEDS)
def test_windows_add_up_to_a_day(seed):
    rng, total = np.random.default_rng(seed), defaultdict(float)
    habits = Habits.restored(None, "place", np.arange(6), 0.5)
    for _ in range(4):
        hours = {(rng.integers(6), rng.integers(-5, 5) << 59): rng.random() for _ in range(15)}
        habits = habits.add_time(time_of(hours))
        for pair, spent in hours.items():
            total[pair] += spent
    assert list(zip(habits.node, habits.key, strict=True)) == sorted(total)
    assert habits.hours == pytest.approx([total[pair] for pair in sorted(total)], rel=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_strongest_of_each_group(seed):
    rng = np.random.default_rng(seed)
    group, values = np.sort(rng.integers(12, size=50)), rng.integers(5, size=50)
    ranked = sorted(range(50), key=lambda row: -values[row])
    best = [[row for row in ranked if group[row] == number][:3] for number in range(12)]
    assert set(np.flatnonzero(strongest(group, values, 3))) == {r for rows in best for r in rows}


@pytest.mark.parametrize("seed", SEEDS)
def test_new_places_are_those_far_from_any_known_one(seed):
    rng = np.random.default_rng(seed)
    past, today = (
        {tuple(rng.integers([8, 700, 700]).tolist()): rng.uniform(1, 2) for _ in range(rows)}
        for rows in (40, 90)
    )

    def near(a, b):
        return a[0] == b[0] and math.dist(a[1:], b[1:]) <= 110

    new = [spot for spot in today if not any(near(spot, known) for known in past)]
    around = {spot: sum(today[other] for other in new if near(spot, other)) for spot in new}
    most = [max([h for spot, h in around.items() if spot[0] == n], default=0) for n in range(8)]
    assert novelty_of(8, past, today).hours == pytest.approx(most, rel=1e-5)


def test_a_journey_is_no_new_place():
    today = {(0, 0, 0): 9, (0, 2e3, 0): 2, (2, 9e4, 0): 9}
    today |= {(1, 0, 0): 9, (1, 9e4, 0): 6, (1, 9.5e4, 0): 1}
    assert novelty_of(3, {(n, 0, 0): 20 for n in range(3)}, today).score.tolist() == [2, 0, 0]


def test_habits_that_were_stored_with_other_fields_are_kept():
    roster = np.array([(7, 3, 9)], [("device", "<i8"), ("still_days", "<u2"), ("days", "<u2")])
    fields = [("device", "<i8"), ("place", "<i8"), ("held", "<f2"), ("weight", "<f4")]
    state = {"roster": roster, "places": np.array([(7, 11, 1, 5)], fields)}
    history = DeviceHistory.restored(state, np.array([2]))
    assert history.roster["days"].tolist() == [0, 9]
    assert (history.places.node, history.places.key, history.places.weight) == (1, 11, 5)


@pytest.mark.parametrize("lat, lon", [(43.7, -72.3), (-33.9, 151.2), (0.0004, 0.0), (69.6, 18.9)])
def test_cells_are_square_everywhere(lat, lon):
    north, east = 1 / 111_195, 1 / 111_195 / math.cos(math.radians(lat))
    # The next row's columns are shifted by up to half a cell.
    lats, lons = lat + np.array([0, 0, 90, 3000]) * north, lon + np.array([0, 90, 45, 4000]) * east
    here, *beside, away = grid.on_globe(np.radians(lats), np.radians(lons))
    assert np.isin(beside, grid.neighbourhood(np.array([here]))).all()
    assert grid.apart_m(here, away) == pytest.approx(5000, abs=200)

    rng = np.random.default_rng(1)
    first = [lat, lon] + rng.uniform(-500, 500, (2000, 2)) * [north, east]
    second = first + rng.uniform(-99, 99, (2000, 2)) * [north, east]
    a, b = (grid.on_globe(*np.radians(points).T) for points in (first, second))
    assert (grid.neighbourhood(a) == b[:, None]).any(axis=1).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_turns_are_a_b_a_b(seed):
    rng = np.random.default_rng(seed)
    device, ap = np.sort(rng.integers(3, size=150)), rng.integers(3, size=150)
    ts = np.cumsum(rng.choice([1, 10, 50], 150)) * 60_000
    runs = [r for r in range(150) if not r or (device[r], ap[r]) != (device[r - 1], ap[r - 1])]
    expected = [
        (a, b)
        for a, b, c, d in zip(runs, runs[1:], runs[2:], runs[3:], strict=False)
        if (device[a], ap[a], ap[b]) == (device[d], ap[c], ap[d])
        and max(ts[c] - ts[b], ts[d] - ts[c]) < 65 * 60_000
        and ts[d] - ts[b] >= 180_000
    ]
    found = find_alternations(device, ts, lambda a, b: 500.0 * (ap[a] != ap[b]))
    assert expected and list(zip(*found, strict=True)) == expected
    unknown = find_alternations(device, ts, lambda a, b: np.where(ap[a] == ap[b], 0, np.nan))
    assert not len(unknown[0])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("anomalies", [0, 0.1])
def test_a_threshold_keeps_the_budget_among_anomalies(seed, anomalies):
    rng, tail = np.random.default_rng(seed), TailQuantile(scale=0.1, share=0.005)
    planted = rng.uniform(15, 30, int(20_000 * anomalies))
    threshold = tail.threshold(tail.counted(np.append(rng.exponential(1, 20_000), planted)))
    assert 0.002 < math.exp(-threshold) < 0.008


def test_a_smaller_budget_raises_the_threshold_with_or_without_a_past():
    scores = np.random.default_rng(0).exponential(1, 20_000)
    tails = [TailQuantile(0.1, share) for share in (0.05, 0.005, 0.0005)]
    for counts in (no_scores(), tails[0].counted(scores)):
        assert (np.diff([tail.threshold(counts) for tail in tails]) > 0).all()


def test_what_is_common_is_ordinary():
    tail = TailQuantile(scale=0.1, share=0.005)
    assert tail.threshold(tail.counted(np.repeat([0.0, 8.0], [600, 400]))) > 8


def test_a_jump_is_against_own_history_and_not_shared_by_all():
    rng = np.random.default_rng(0)
    level, course = rng.normal(0, 3, (200, 4)), np.zeros(200, jumps.COURSE)

    def day():
        return level + rng.normal(0, 0.2, level.shape) + rng.normal(0, 5)

    for _ in range(10):
        jumps.learn(course, day(), 0)
    assert np.isnan(jumps.jumps(course, day(), 1).deviations).all()
    for _ in range(2):  # The first jump must not hide the second.
        values = day()
        values[7, 0] += 3
        assert np.argwhere(jumps.jumps(course, values, 0).deviations > 6).tolist() == [[7, 0]]
        jumps.learn(course, values, 0)
