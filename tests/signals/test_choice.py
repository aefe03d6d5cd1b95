import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from mobstream.signals import clustering


def blobs(bins):
    rng = np.random.default_rng(1)
    classes = np.repeat(range(4), (30, 15, 10, 5))
    return 3 * rng.normal(size=(4, bins))[classes] + rng.normal(size=(60, bins)), classes


def slow_wcss(points, labels):
    """The paper's form: each cluster's size times its variances."""
    return sum((labels == k).sum() * points[labels == k].var(0).sum() for k in set(labels))


@pytest.mark.parametrize("bins", [12, 200])
def test_wcss_and_f_match_the_formulas(bins):
    points, _ = blobs(bins)
    made, solutions = clustering.choose(points)
    sums = [slow_wcss(points, labels) for labels in solutions]
    f = [(sums[k - 1] - sums[k]) / (sums[k] / (60 - k - 1)) for k in range(1, len(sums))]
    assert [len(set(labels)) for labels in solutions] == list(range(1, 12))
    np.testing.assert_allclose(made.wcss, sums, rtol=1e-9)
    np.testing.assert_allclose(made.f, f, rtol=1e-7)
    assert (made.elbow, made.f_rule, made.cross_table.sum()) == (4, 4, 60)


@pytest.mark.parametrize("bins", [12, 200])
def test_kmeans_is_as_good_as_scikit_learn(bins):
    points, classes = blobs(bins)
    made, solutions = clustering.choose(points)
    assert adjusted_rand_score(classes, solutions[3]) == 1
    assert made.wcss[3] == pytest.approx(KMeans(4, n_init=5, random_state=0).fit(points).inertia_)


def test_lloyd_matches_scikit_learn_from_the_same_centres():
    points = np.random.default_rng(2).normal(size=(200, 5))
    expected = KMeans(6, init=points[:6], n_init=1, tol=0).fit(points).labels_
    assert clustering.lloyd(points, points[:6]).tolist() == expected.tolist()


def test_standardising_removes_level_and_scale():
    shape = np.array([2.0, 4, 4, 4, 5, 5, 7, 9])  # The mean is 5, and the deviation 2.
    expected = [-1.5, -0.5, -0.5, -0.5, 0, 0, 1, 2]
    np.testing.assert_allclose(
        clustering.standardised(np.array([shape, 3 * shape - 90])), [expected] * 2
    )


def test_the_f_rule_stops_at_the_first_value_of_ten_or_less():
    assert clustering.by_f_rule(np.array([50, 10.1, 10, 40])) == 3


def test_stable_classes_are_cells_of_five_percent():
    assert clustering.by_stable_classes(np.array([[60, 4], [5, 31]])) == 3
