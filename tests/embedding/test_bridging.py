from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from mobstream.embedding import Embedding, update
from mobstream.embedding.affinity import unit_rows
from mobstream.embedding.bridging import BRIEF_SHARE, MOST_CONTACTS, bridging
from tests.embedding.planted import day_with_bridges, equal_weights, graph, heavy_tails


def scores(day):
    return update(np.arange(day.shape[0]), day, Embedding.empty(), 0).bridging


def by_the_formula(day, groups):
    times = np.minimum(day.toarray(), np.quantile(day.data, BRIEF_SHARE))
    degree, found = (times > 0).sum(axis=1), np.full(len(times), np.nan)
    for i in np.flatnonzero(degree):
        peers = np.flatnonzero(times[i])
        w = times[i, peers] / times[i].sum()
        c = groups[peers] - w @ groups[peers]
        spread = w @ (c**2).sum(axis=1)
        pairs = combinations(range(len(w)), 2)
        support = np.sqrt(sum(2 * w[j] * w[k] * (c[j] @ c[k]) ** 2 for j, k in pairs))
        found[i] = np.cbrt((1 / degree[peers]).sum()) * np.sqrt(spread * support)
    return found


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(2, MOST_CONTACTS), st.integers(0, 300), st.integers(0, 2**32))
def test_the_kernel_matches_the_formula(n, edges, seed):
    rng = np.random.default_rng(seed)
    day = graph(n, *rng.integers(n, size=(2, edges)), rng.integers(1, 99, edges)) + graph(
        n, [0], [1]
    )
    groups = unit_rows(rng.standard_normal((n, 50), np.float32))
    np.testing.assert_allclose(bridging(day, groups, 1), by_the_formula(day, groups), atol=1e-4)


def test_a_sample_of_many_contacts_is_close_to_all_of_them():
    day = graph(201, 200, np.arange(200))
    groups = np.eye(50, dtype=np.float32)[np.arange(201) // 70]
    assert bridging(day, groups, 1)[200] == pytest.approx(by_the_formula(day, groups)[200], rel=0.1)


def test_the_one_node_between_two_cliques_leads_though_its_degree_is_least():
    a, b = np.array([*combinations(range(10), 2), *combinations(range(10, 20), 2)]).T
    found = scores(graph(21, a, b) + graph(21, 20, [0, 1, 2, 10, 11, 12]))
    assert found[20] > 1.5 * found[:20].max()


def test_joining_groups_that_often_meet_counts_for_less():
    rng, group = np.random.default_rng(0), np.arange(200) // 20
    mixed = graph(202, rng.integers(20, size=150), rng.integers(20, 40, 150))
    day = equal_weights(group, rng)
    day.resize(202, 202)
    ends = np.r_[:5, 20:25], np.r_[40:45, 60:65]
    found = scores(day + mixed + graph(202, 200, ends[0]) + graph(202, 201, ends[1]))
    assert found[201] > 2 * found[200]


@pytest.mark.parametrize("generator", [equal_weights, heavy_tails])
@pytest.mark.parametrize(("n", "groups"), [(200, 4), (1000, 25)])
def test_planted_bridges_are_found(generator, n, groups):
    day, bridge = day_with_bridges(generator, n, groups, np.random.default_rng(0))
    assert roc_auc_score(bridge, scores(day)) >= 0.95
