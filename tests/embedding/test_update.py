from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import block_diag, csr_array
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from mobstream import kernels
from mobstream.embedding import DIMENSIONS, Embedding, update
from mobstream.model.events import DAY_MS, MINUTE_MS
from tests.embedding.planted import (
    GENERATORS,
    days_with_movers,
    equal_weights,
    graph,
    heavy_tails,
    random_ids,
    shared_places,
)

seeded = settings(max_examples=100, deadline=None, derandomize=True, database=None)


def run(*days, devices=None):
    """The updates of consecutive days."""
    devices = np.arange(days[0].shape[0]) if devices is None else devices
    state, updates = Embedding.empty(), []
    for number, day in enumerate(days):
        updates.append(update(devices, day, state, number * DAY_MS))
        state = updates[-1].embedding
    return updates


def clique(n, weight_ms=10 * MINUTE_MS):
    return graph(n, *np.array(list(combinations(range(n), 2))).T, weight_ms)


def star(n):
    return graph(n, 0, np.arange(1, n))


def planted(n, groups, generator=heavy_tails):
    return days_with_movers(generator, n, groups, np.random.default_rng(0))


def side_by_side(*graphs):
    return csr_array(block_diag(graphs, format="csr"))


def without(adjacency, nodes):
    kept = ~np.isin(np.arange(adjacency.shape[0]), nodes)
    return csr_array(adjacency.toarray() * np.outer(kept, kept))


@st.composite
def two_days(draw):
    """Two unrelated graphs on the same nodes, of any density, with weights from 1 ms to a day."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = draw(st.integers(2, 10) | st.integers(11, 120))
    days = []
    for _ in range(2):
        edges = draw(st.integers(0, n) | st.integers(n, 10 * n))
        weight_ms = DAY_MS ** rng.uniform(draw(st.sampled_from([0, 0.6, 1])), 1, edges)
        days.append(graph(n, *rng.integers(n, size=(2, edges)), weight_ms / 30 + 1))
    return days


@seeded
@given(two_days())
def test_scores_are_in_range_for_nodes_with_contacts_and_null_for_the_rest(days):
    result = run(*days)[1]
    before, active = (np.diff(day.indptr) > 0 for day in days)
    assert np.array_equal(np.isfinite(result.importance), active)
    assert np.array_equal(np.isfinite(result.importance_pct), active)
    assert np.array_equal(np.isfinite(result.vectors).all(axis=1), before | active)
    assert np.array_equal(result.new, ~before)
    assert np.isnan(result.mobility[~(before & active)]).all()
    assert not ((result.mobility < 0) | (result.mobility > 2)).any()
    assert not ((result.importance_pct < 0) | (result.importance_pct > 100)).any()


@seeded
@given(two_days())
def test_scores_are_the_norm_and_cosine_distance_of_the_vectors(days):
    first, second = run(*days)
    norm_then, norm = (np.linalg.norm(each.vectors, axis=1) for each in (first, second))
    distance = 1 - (first.vectors * second.vectors).sum(axis=1) / (norm_then * norm)
    for score, expected in [(second.importance, norm), (second.mobility, distance)]:
        known = ~np.isnan(score)
        np.testing.assert_allclose(score[known], expected[known], atol=1e-5)


@seeded
@given(two_days(), st.integers(0, 2**32))
def test_a_repeated_graph_shows_no_mobility_in_any_order_of_devices(days, seed):
    state = run(*days)[1].embedding
    order = np.random.default_rng(seed).permutation(days[1].shape[0])
    shuffled = days[1][order][:, order].sorted_indices()
    mobility = update(order, shuffled, state, 2 * DAY_MS).mobility
    assert days[1].nnz == 0 or np.nanmedian(mobility) < 0.001


SHAPES = {
    "one edge": lambda: clique(2),
    "triangle": lambda: clique(3),
    "path": lambda: graph(10, np.arange(9), np.arange(1, 10)),
    "star": lambda: star(200),
    "clique": lambda: clique(120),
    "ring": lambda: graph(500, np.arange(500), np.roll(np.arange(500), 1)),
    "equal pairs": lambda: side_by_side(*[clique(2)] * 200),
    "equal cliques": lambda: side_by_side(*[clique(6)] * 80),
    "brief pairs by a dormitory": lambda: side_by_side(
        clique(30, DAY_MS), *[clique(2, 20_000)] * 20
    ),
    "campus": lambda: planted(3000, 150)[0][0],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_first_two_windows_of_one_graph_show_no_mobility(shape):
    day = SHAPES[shape]()
    order = np.random.default_rng(0).permutation(day.shape[0])
    second = update(order, day[order][:, order].sorted_indices(), run(day)[0].embedding, DAY_MS)
    assert second.mobility.max() < 0.001


def test_nothing_is_still_converging_the_day_after_a_change():
    (before, after), _ = planted(3000, 150)
    assert np.median(run(before, after, after)[2].mobility) < 1e-5


@pytest.mark.parametrize(("n", "groups"), [(12, 2), (300, 15)])
def test_vectors_do_not_drift_over_87_identical_windows(n, groups):
    updates = run(*[planted(n, groups)[0][0]] * 87)
    np.testing.assert_allclose(updates[-1].vectors, updates[0].vectors, atol=1e-3)


@pytest.mark.parametrize("generator", GENERATORS)
@pytest.mark.parametrize(("n", "groups"), [(40, 4), (500, 5), (500, 50), (5000, 250)])
def test_mobility_finds_nodes_that_changed_group(n, groups, generator):
    rng = np.random.default_rng(0)
    # Small graphs are drawn until they hold 48 movers or more.
    drawn = [days_with_movers(generator, n, groups, rng) for _ in range(max(500 // n, 1))]
    assert np.mean([roc_auc_score(moved, run(*days)[1].mobility) for days, moved in drawn]) >= 0.98


def test_a_lone_mover_stands_out_in_a_graph_that_is_otherwise_unchanged():
    before, after = side_by_side(clique(6), clique(5)), side_by_side(clique(5), clique(6))
    mobility = run(before, after)[1].mobility
    assert mobility[5] > 0.5
    assert np.delete(mobility, 5).max() < 0.01


def test_a_node_that_returns_unchanged_after_a_week_does_not_look_mobile():
    day = planted(500, 25)[0][0]
    away = np.arange(10)
    back = run(day, *[without(day, away)] * 7, day)[-1]
    assert back.mobility[away].max() < 0.001


def test_vectors_of_one_group_point_the_same_way():
    group = np.arange(600) % 30
    result = run(equal_weights(group, np.random.default_rng(0)))[0]
    a, b = np.triu_indices(600, 1)
    assert roc_auc_score(group[a] == group[b], (result.vectors @ result.vectors.T)[a, b]) > 0.99


def test_importance_rises_with_degree():
    rng = np.random.default_rng(0)
    appeal = rng.lognormal(0, 1, 1000)
    a, b = rng.choice(1000, size=(2, 15_000), p=appeal / appeal.sum())
    day = graph(1000, a, b, rng.lognormal(2.5, 1, len(a)) * MINUTE_MS)
    assert spearmanr(run(day)[0].importance, np.diff(day.indptr), nan_policy="omit")[0] > 0.9


def test_the_hub_of_a_star_ranks_first_and_its_leaves_tie():
    result = run(star(5))[0]
    np.testing.assert_allclose(result.importance, (np.array([4, 1, 1, 1, 1]) / 1.6) ** 0.25)
    assert result.importance_pct.tolist() == [100, 37.5, 37.5, 37.5, 37.5]


def test_a_node_with_next_to_no_contact_has_an_importance_but_no_mobility():
    day = side_by_side(clique(20, DAY_MS), clique(2, 1000))
    result = run(day, day)[1]
    assert np.isnan(result.mobility).tolist() == [False] * 20 + [True] * 2
    assert (result.importance > 0).all()


def test_an_isolated_node_keeps_its_vector():
    first, second = run(clique(4), without(clique(4), [0]))
    assert np.array_equal(second.vectors[0], first.vectors[0])
    assert second.embedding.active_ms.tolist() == [0, DAY_MS, DAY_MS, DAY_MS]


def test_isolated_nodes_do_not_change_the_vectors_of_others():
    day = planted(200, 10)[0][0]
    alone, padded = run(day)[0], run(side_by_side(day, graph(300, [], [])))[0]
    dots = [each.vectors[:200] @ each.vectors[:200].T for each in (alone, padded)]
    np.testing.assert_allclose(*dots, atol=1e-3)


def test_a_stored_zero_is_no_contact():
    day = star(3)
    day.data[:] = [MINUTE_MS, 0, MINUTE_MS, 0]
    assert np.isnan(run(day)[0].importance).tolist() == [False, False, True]


@pytest.mark.parametrize("n", [0, 1, 5])
def test_a_window_without_edges_has_no_scores_and_keeps_the_state(n):
    state = run(clique(3))[0].embedding
    result = update(np.arange(n) + 100, csr_array((n, n), dtype=np.int32), state, DAY_MS)
    assert result.vectors.shape == (n, DIMENSIONS)
    for column in (result.vectors, result.mobility, result.importance, result.importance_pct):
        assert len(column) == n
        assert np.isnan(column).all()
    np.testing.assert_equal(vars(result.embedding), vars(state))


def test_the_arguments_are_left_as_they_were():
    (before, after), _ = planted(100, 5)
    devices = random_ids(100, np.random.default_rng(0))
    state = run(before, devices=devices)[0].embedding
    arrays = [devices, after.data, after.indices, after.indptr, *vars(state).values()]
    copies = [array.copy() for array in arrays]
    update(devices, after, state, DAY_MS)
    np.testing.assert_equal(arrays, copies)


def test_the_result_is_the_same_bit_for_bit_on_any_number_of_threads(monkeypatch):
    days, _ = planted(3000, 30, shared_places)
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(kernels, "THREADS", threads)
        with threadpool_limits(threads):
            results.append(run(*days)[1].vectors.tobytes())
    assert results[0] == results[1]


def test_a_matrix_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="3 devices need a 3 x 3"):
        update(np.arange(3), clique(4), Embedding.empty(), 0)


def test_a_week_of_noisy_days_tells_the_groups_better_than_the_last_alone():
    rng, group = np.random.default_rng(0), np.arange(200) % 10
    days = [
        equal_weights(group, rng) + graph(200, *rng.integers(200, size=(2, 5000))) for _ in range(7)
    ]
    a, b = np.triu_indices(200, 1)
    alone, week = (run(*some)[-1].vectors for some in (days[-1:], days))
    found = [roc_auc_score(group[a] == group[b], (v @ v.T)[a, b]) for v in (alone, week)]
    assert found[0] + 0.05 < found[1] > 0.98


def test_a_settled_node_that_changes_group_stands_out_at_once_and_is_at_home_in_two_days():
    rng, group = np.random.default_rng(0), np.arange(200) % 10
    later = np.append(1, group[1:])
    updates = run(*(equal_weights(each, rng) for each in [group] * 10 + [later] * 2))
    assert updates[10].mobility[0] > 3 * updates[10].mobility[1:].max()
    likeness = updates[11].vectors[1:] @ updates[11].vectors[0]
    assert likeness[later[1:] == 1].mean() > likeness[later[1:] == 0].mean()


def test_unranked_nodes_keep_their_importance_and_take_no_place_in_the_percentiles():
    ranked = np.arange(5) > 0
    result = update(np.arange(5), star(5), run(clique(5))[0].embedding, DAY_MS, ranked=ranked)
    assert np.isfinite(result.mobility).tolist() == ranked.tolist()
    assert result.importance.argmax() == 0
    np.testing.assert_equal(result.importance_pct, [np.nan, 50, 50, 50, 50])
