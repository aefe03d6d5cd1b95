import numpy as np
from scipy.stats import ortho_group

from mobstream.embedding.affinity import unit_rows
from mobstream.embedding.alignment import SLACK, align


def directions(seed, n=2000):
    return unit_rows(np.random.default_rng(seed).standard_normal((n, 5)))


def test_a_rotation_is_undone_for_known_and_new_nodes_alike():
    truth = directions(0)
    previous = truth.copy()
    previous[:500] = np.nan
    turned = truth @ ortho_group.rvs(5, random_state=0)
    np.testing.assert_allclose(align(turned, previous), truth, atol=1e-9)


def test_a_change_within_the_slack_keeps_the_previous_direction():
    previous = directions(0)
    nudged = unit_rows(previous + SLACK / 2 * directions(1))
    np.testing.assert_allclose(align(nudged, previous), previous, atol=1e-9)


def test_a_mover_ends_within_the_slack_of_its_new_direction():
    previous, today = directions(0), directions(0)
    previous[0], today[0] = np.eye(5)[:2]
    aligned = align(today, previous)[0]
    assert 0 < aligned[0] < SLACK
    assert np.linalg.norm(aligned - today[0]) < SLACK
