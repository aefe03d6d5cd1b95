import numpy as np
import pytest
from scipy.sparse import csr_array

from mobstream.routing import history, update, utility
from mobstream.routing.history import SECONDS, ContactHistory, Times, WindowContacts, advanced
from mobstream.routing.update import SlackBacktest
from mobstream.routing.utility import ForecastPeriod, network_of, node_targets

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NOBODY = np.empty(0, np.int64)


def sighting(day, a, b, ms=600_000):
    devices, degree = np.unique([a, b], return_counts=True)
    ties = Times(np.array(a), np.array(b), np.broadcast_to(ms, len(a)))
    labels, hours = devices.astype("S"), np.ones(len(devices), np.uint32)
    return WindowContacts(day, devices, labels, hours, degree, ties, Times(NOBODY, NOBODY, NOBODY))


def random_pairs(chance, nodes=30, share=0.2):
    return np.nonzero(np.triu(chance.random((nodes, nodes)) < share, 1))


def utilities_of(a, b, vectors=None):
    known = advanced(ContactHistory(), sighting(1, a, b), 1000, NOBODY)
    everyone = np.ones(len(known.nodes), bool)
    network = network_of(known, ForecastPeriod(2), everyone, everyone, ~everyone)
    return utility.utilities(network, node_targets(network, np.flatnonzero(everyone)), vectors)


@pytest.mark.parametrize("seed", range(3))
def test_the_history_adds_windows_to_their_days(seed):
    chance, known, seconds = np.random.default_rng(seed), ContactHistory(), {}
    days = np.sort(chance.integers(1, 60, 40))
    for day in days:
        a, b = random_pairs(chance, 12, 0.1)
        ms = chance.integers(60_000, 3_600_000, len(a))
        known = advanced(known, sighting(day, b, a, ms), 1000, NOBODY)
        for one, other, time_ms in zip(a, b, ms, strict=True):
            seconds[one, other, day] = seconds.get((one, other, day), 0) + time_ms / 1000
    assert known.days.tolist() == sorted(set(days), reverse=True)[:14]
    for part in (known, known.before(known.days[3])):
        found = {
            (tie["device"], tie["peer"], part.days[ago]): SECONDS[tie["levels"][ago]]
            for tie in part.ties
            for ago in np.flatnonzero(tie["levels"])
        }
        expected = {key: value for key, value in seconds.items() if key[2] in part.days}
        assert found == pytest.approx(expected, rel=0.1)


def test_the_ties_of_favoured_devices_are_dropped_last(monkeypatch):
    monkeypatch.setattr(history, "MOST_TIES", 30)
    a, b = random_pairs(np.random.default_rng(0), share=0.5)
    ties = advanced(ContactHistory(), sighting(1, a, b), 1000, np.array([0])).ties
    assert len(ties) == 30
    assert np.count_nonzero(ties["device"] == 0) == np.count_nonzero(a == 0)


def test_thinning_keeps_each_nodes_strongest_tie_and_whole_rows(monkeypatch):
    monkeypatch.setattr(history, "_MOST_ENTRIES", 10)
    monkeypatch.setattr(history, "_BLOCK_NODES", 7)
    weights = np.triu(np.random.default_rng(1).permutation(1600).reshape(40, 40), 1)
    weights[20:29] = weights[:, 20:29] = 0
    weights += weights.T
    a, b, ms = history.strong_ties(csr_array(weights.astype(np.int32)), np.arange(40) == 5)
    kept = np.zeros_like(weights)
    kept[a, b] = kept[b, a] = ms
    assert (weights[a, b] == ms).all()
    assert (kept.max(axis=1) == weights.max(axis=1)).all()
    assert (kept[5] == weights[5]).all()
    assert np.count_nonzero(kept) == 2 * len(a) <= 2 * (3 * 40 + 39)


def test_sparse_blocks_give_what_one_dense_matrix_does(monkeypatch):
    pairs = random_pairs(np.random.default_rng(2))
    dense = utilities_of(*pairs)
    monkeypatch.setattr(utility, "_CELLS_A_BLOCK", 100)
    assert utilities_of(*pairs) == pytest.approx(dense, rel=0.1)
    assert (dense.diagonal() == 1).all()
    assert (np.sort(dense, axis=0)[-2] == utility.BEST_RELAY).all()


def test_the_embedding_tells_strangers_apart():
    """Nodes 1 and 2 are alike in the graph, and neither has met node 3."""
    vectors = np.array([[0, 1], [1, 0], [0, 1], [1, 0], [np.nan, np.nan]], np.float32)
    star = [0, 0, 0, 0], [1, 2, 3, 4]
    plain, embedded = utilities_of(*star), utilities_of(*star, vectors)
    assert plain[1, 3] == plain[2, 3]
    assert embedded[1, 3] > embedded[2, 3]


def test_a_hub_is_marked_down(monkeypatch):
    hub_and_friend = [0] * 20 + [1], [*range(1, 21), 2]
    fair = utilities_of(*hub_and_friend)
    monkeypatch.setattr(utility, "_FAIR_SHARE", 1000)
    unfair = utilities_of(*hub_and_friend)
    assert fair[0, 2] / fair[1, 2] < unfair[0, 2] / unfair[1, 2]


def slack_after(delivery, transmissions, load):
    """PRoPHET delivers 0.5 from 10 copies, of which the busiest two of 20 devices take 2."""
    sent, busiest = np.append(10, transmissions), np.append(2, load)
    taken = np.zeros(20, update.TAKEN)
    taken["copies"][:2], taken["copies"][2:] = busiest / 2, (sent - busiest) / 18
    sums = {"delivery": 1e6 * np.append(0.5, delivery), "weight": np.array(1e6)}
    return SlackBacktest(taken=taken, **sums).slack()


@pytest.mark.parametrize(
    ("delivery", "transmissions", "load", "slack"),
    [
        # The slacks tried are 0.951, 0.885, 0.8, 0.666 and 0.477. The aim is to deliver 0.51.
        ([0.49, 0.50, 0.51, 0.52, 0.53], [1, 2, 3, 4, 5], [1] * 5, 0.8),
        ([0.47, 0.48, 0.49, 0.51, 0.53], [1, 2, 3, 4, 5], [1] * 5, 0.666),
        ([0.88, 0.89, 0.90, 0.91, 0.92], [1, 2, 3, 4, 5], [1] * 5, 0.951),
        ([0.08, 0.09, 0.10, 0.11, 0.12], [1, 2, 3, 4, 5], [1] * 5, 0.477),
        # The budgets are 8 of PRoPHET's 10 copies, and 1.94 of the 2 that its busiest take.
        ([0.08, 0.09, 0.10, 0.11, 0.12], [5, 8, 9, 10, 11], [1] * 5, 0.885),
        ([0.08, 0.09, 0.10, 0.11, 0.12], [1, 2, 3, 4, 5], [1, 1.5, 1.94, 2.5, 3], 0.8),
    ],
)
def test_the_slack_buys_prophets_delivery_within_its_budgets(delivery, transmissions, load, slack):
    assert slack_after(np.array(delivery), transmissions, load) == slack


def test_the_slack_starts_at_its_default():
    assert SlackBacktest().slack() == 0.8
