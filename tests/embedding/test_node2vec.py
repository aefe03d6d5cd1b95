from contextlib import closing

import numpy as np
import pytest
from scipy.sparse import block_diag, csr_array
from sklearn.metrics import roc_auc_score

from mobstream import kernels
from mobstream.embedding import Embedding, Node2Vec, node2vec, products, update
from mobstream.model.events import DAY_MS
from mobstream.model.state import without
from tests.embedding.planted import days_with_movers, equal_weights, graph
from tests.support.field import InProcessSite, at, contact

PAPER = Node2Vec()
N = 600
DAYS, MOVED = days_with_movers(equal_weights, N, 12, np.random.default_rng(0))
SMALL = equal_weights(np.arange(30) % 3, np.random.default_rng(0))


def run(days, method=PAPER, state=None):
    for number, day in enumerate(days):
        devices = np.arange(day.shape[0])
        result = update(devices, day, state or Embedding.empty(), number * DAY_MS, method)
        state = result.embedding
    return result


def test_mobility_finds_nodes_that_changed_group():
    result = run(DAYS)
    assert result.note is None
    assert roc_auc_score(MOVED, result.mobility) > 0.95


def test_scores_are_the_norm_and_cosine_distance_of_the_vectors():
    before, after = run(DAYS[:1]), run(DAYS)
    cosine = (before.vectors * after.vectors).sum(axis=1) / before.importance / after.importance
    np.testing.assert_allclose(after.importance, np.linalg.norm(after.vectors, axis=1), 1e-5)
    np.testing.assert_allclose(after.mobility, 1 - cosine, atol=1e-5)


def test_a_larger_tau_holds_the_vectors_closer_to_the_last():
    loose, tight = (run(DAYS, Node2Vec(tau=tau)).mobility.mean() for tau in (15, 1000))
    assert tight < loose / 5


def test_a_graph_that_lambda_shrinks_to_zero_has_nulls_and_a_note():
    result = run([SMALL, SMALL])
    assert np.isnan([result.mobility, result.importance, result.importance_pct]).all()
    assert np.isnan(result.vectors).all()
    assert "embedding.lambda = 50" in result.note
    assert "30 of the 30" in result.note


def test_a_smaller_lambda_gives_that_graph_its_scores():
    result = run([SMALL, SMALL], Node2Vec(lam=2))
    assert result.note is None
    assert np.isfinite(result.mobility).all()


def test_a_lone_pair_beside_a_large_graph_has_nulls():
    result = run([block_diag([day, graph(2, 0, 1)], format="csr") for day in DAYS])
    assert np.isnan(result.importance).tolist() == [False] * N + [True] * 2
    assert result.note is None


@pytest.mark.parametrize("day", [graph(0, [], []), graph(5, [], []), SMALL, SMALL * 0])
def test_a_window_without_vectors_keeps_the_state(day):
    state = run(DAYS[:1]).embedding
    result = run([day], state=state)
    assert np.array_equal(result.embedding.vectors, state.vectors)
    assert np.isnan(result.importance).all()


def test_no_penalty_and_more_dimensions_than_nodes_still_give_numbers():
    result = run([SMALL, SMALL], Node2Vec(lam=0, tau=0, gamma=0))
    assert np.isfinite(result.mobility).all()


def test_the_order_of_stored_entries_does_not_matter_and_is_left_alone():
    day = DAYS[0]
    rows = np.repeat(np.arange(N), np.diff(day.indptr))
    order = np.lexsort([-day.indices, rows])
    backwards = csr_array((day.data[order], day.indices[order], day.indptr), day.shape)
    assert np.array_equal(run([backwards]).vectors, run([day]).vectors)
    assert np.array_equal(backwards.indices, day.indices[order])


def test_the_result_is_the_same_bit_for_bit_on_any_number_of_threads(monkeypatch):
    whole = run(DAYS).embedding.vectors
    monkeypatch.setattr(node2vec, "_WALKS_PER_BLOCK", 100)
    monkeypatch.setattr(products, "_ENTRIES_PER_BLOCK", 5000)
    for threads in (1, 3):
        monkeypatch.setattr(kernels, "THREADS", threads)
        assert np.array_equal(run(DAYS).embedding.vectors, whole)


def test_a_state_with_other_dimensions_starts_afresh():
    result = run(DAYS[:1], Node2Vec(dimensions=8), run(DAYS).embedding)
    assert result.new.all()
    assert result.vectors.shape == (N, 8)


def test_the_state_of_one_method_is_not_read_as_that_of_the_other():
    stored = run(DAYS, Node2Vec(dimensions=25)).embedding.stored("factors")
    assert len(Embedding.restored(stored, "factors").devices) == N
    assert len(Embedding.restored(stored, "vectors").devices) == 0


def test_erasing_a_device_takes_its_row_from_every_array():
    stored = run(DAYS[:1]).embedding.stored("factors")
    assert {len(array) for array in without(stored, [3]).values()} == {N - 1}


@pytest.mark.parametrize("wrong", [{"walks": 0}, {"walk_length": 1}, {"q": 0}, {"lam": np.nan}])
def test_an_impossible_parameter_is_refused_by_name(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Node2Vec(**wrong)


def meetings(*days):
    pairs = list(zip(*SMALL.nonzero(), strict=True))
    return [contact(at("09:00", day), f"d{a}", f"d{b}", 600) for day in days for a, b in pairs]


def test_a_site_says_why_it_has_no_scores_and_a_rebuild_mends_it(tmp_path):
    with closing(InProcessSite(tmp_path, "embedding.method=dynamic-node2vec")) as site:
        site.replay(meetings(0, 1))
        assert all("embedding.lambda" in row["note"] for row in site.rows("windows"))
        assert {row["importance"] for row in site.rows("nodes")} == {None}

        site.rebuild("embedding.lambda=2", "embedding.dimensions=8")
        assert {row["note"] for row in site.rows("windows")} == {None}
        assert {len(row["vector"]) for row in site.rows("embeddings")} == {8}
        assert sum(row["mobility"] is not None for row in site.rows("nodes")) == 30

        site.rebuild("embedding.method=affinity")
        assert {len(row["vector"]) for row in site.rows("embeddings")} == {50}
