import numpy as np
import pytest

from mobstream.kernels.id_table import IdTable

ROW = np.dtype([("id", "<i8"), ("count", "<i8")])


@pytest.mark.parametrize("seed", range(5))
def test_it_behaves_as_a_dict_through_growth_and_removal(seed):
    rng, table, counts = np.random.default_rng(seed), IdTable(np.empty(0, ROW)), {}
    universe = np.append(rng.integers(0, 2**63, 3000), np.arange(200) << 40)
    for _ in range(30):
        ids = rng.choice(universe, rng.choice([0, 1, 63, 64, 900]))
        numbers = table.numbers(ids)
        np.add.at(table.rows["count"], numbers, 1)
        for each in ids.tolist():
            counts[each] = counts.get(each, 0) + 1
        if rng.random() < 0.2:
            table.keep(table.rows["count"] % 2 == 0)
            counts = {each: count for each, count in counts.items() if count % 2 == 0}
        assert table.rows.tolist() == list(counts.items())
