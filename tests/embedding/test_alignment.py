import numpy as np
from scipy.stats import ortho_group

from mobstream.embedding.affinity import unit_rows
from mobstream.embedding.alignment import align


def directions(seed, n=2000):
    return unit_rows(np.random.default_rng(seed).standard_normal((n, 5)))


def test_a_rotation_is_undone_for_known_and_new_nodes_alike():
    truth = directions(0)
    previous = truth.copy()
    previous[:500] = np.nan
    turned = truth @ ortho_group.rvs(5, random_state=0)
    np.testing.assert_allclose(align(turned, previous), truth, atol=1e-9)
