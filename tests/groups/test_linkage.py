import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import csr_array
from sklearn.metrics import adjusted_rand_score

from mobstream.groups.history import AssociationHistory, advanced
from mobstream.groups.linkage import THRESHOLD, TWINS, average_linkage, clusters
from mobstream.groups.profiles import profiles_of
from tests.groups.planted import Population


def partition(labels):
    return {frozenset(np.flatnonzero(labels == label)) for label in set(labels)}


def unit_rows(count, seed):
    """Sparse, but for three light columns that all rows have."""
    random = np.random.default_rng(seed)
    rows = np.c_[random.random((count, 3)) * 0.3, np.zeros((count, 12))]
    for _ in range(3):
        rows[np.arange(count), random.integers(3, 15, count)] = random.random(count) ** 2
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def by_scipy(rows, threshold):
    return fcluster(linkage(rows, "average", "cosine"), 1 - threshold, "distance")


@pytest.mark.parametrize("threshold", [0.5, 0.8, 0.95])
@pytest.mark.parametrize("count", [2, 60, 1200])
def test_average_linkage_equals_scipys(count, threshold):
    rows = unit_rows(count, count)
    ours = average_linkage(csr_array(rows), np.ones(count), threshold)
    assert partition(ours) == partition(by_scipy(rows, threshold))


def test_twins_are_joined_first_and_the_rest_by_their_means():
    rows = unit_rows(400, 1)
    leaders, leaf = [], []
    for row in rows:
        dots = [row @ leader for leader in leaders]
        if max(dots, default=0) > TWINS:
            leaf.append(np.argmax(dots))
        else:
            leaf.append(len(leaders))
            leaders.append(row)
    assert len(leaders) < 350
    means = np.array([rows[np.equal(leaf, own)].mean(axis=0) for own in leaf])
    apart = np.where(np.equal.outer(leaf, leaf), 0, 1 - means @ means.T)
    tree = linkage(apart[np.triu_indices(len(rows), 1)], "average")
    ours = clusters(csr_array(rows, dtype=np.float32), np.full(len(rows), -1))
    assert partition(ours) == partition(fcluster(tree, 1 - THRESHOLD, "distance"))


def test_ties_end():
    rows = np.c_[np.full(50, 0.9**0.5), np.eye(50) * 0.1**0.5]
    assert len(set(average_linkage(csr_array(rows), np.ones(50), 0.8))) == 1


@pytest.mark.parametrize(
    ("cosine", "earlier", "together"),
    [(0.78, [-1, -1], False), (0.78, [4, 4], True), (0.78, [4, 5], False), (0.71, [4, 4], False)],
)
def test_a_close_call_falls_as_it_did_before(cosine, earlier, together):
    rows = csr_array(np.array([[1, 0], [cosine, (1 - cosine**2) ** 0.5]], np.float32))
    one, other = clusters(rows, np.array(earlier))
    assert (one == other) == together


def test_the_bounded_search_finds_planted_groups_and_comes_close_to_the_exact_one(monkeypatch):
    population, history = Population(3000, 12, stray=0.4), AssociationHistory()
    for day in range(1, 15):
        history = advanced(history, population.day(day))
    planted, diffuse = profiles_of(history).vectors, csr_array(unit_rows(2500, 0))
    exact = average_linkage(diffuse, np.ones(2500), THRESHOLD)
    monkeypatch.setattr("mobstream.groups.linkage._MOST_PAIRS", 0)
    found = average_linkage(planted, np.ones(3000), THRESHOLD)
    assert adjusted_rand_score(population.group, found) >= 0.9
    assert adjusted_rand_score(exact, average_linkage(diffuse, np.ones(2500), THRESHOLD)) >= 0.8
