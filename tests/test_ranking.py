import numpy as np
import pytest

from mobstream.kernels.ranking import ranks


@pytest.mark.parametrize("most", [0, 1, 3, 60])
@pytest.mark.parametrize("seed", range(3))
def test_ranks_are_those_of_a_stable_sort(seed, most):
    rng = np.random.default_rng(seed)
    group, values = np.sort(rng.integers(8, size=50)), rng.integers(5, size=50)
    ranked = sorted(range(50), key=lambda row: -values[row])
    expected = [[r for r in ranked if group[r] == group[row]].index(row) for row in range(50)]
    assert ranks(group, values, most).tolist() == np.minimum(expected, most).tolist()
