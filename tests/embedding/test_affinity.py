import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mobstream.embedding import DIMENSIONS, affinity, products
from tests.embedding.planted import graph, heavy_tails


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 40), st.integers(0, 300), st.integers(0, 2**32))
def test_the_product_kernel_matches_dense_algebra(n, edges, seed):
    rng = np.random.default_rng(seed)
    adjacency = graph(n, *rng.integers(n, size=(2, edges)), rng.integers(1, 100, edges))
    scale = rng.random(n, np.float32) / 10
    block = rng.standard_normal((n, DIMENSIONS), np.float32)
    matrix = np.minimum(adjacency.toarray(), 60) * np.outer(scale, scale)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "_ENTRIES_PER_BLOCK", 50)
        product = products.product(adjacency, block, affinity.SHIFT, 60.0, scale)
    np.testing.assert_allclose(product, matrix @ block + affinity.SHIFT * block, atol=1e-5)


@pytest.mark.parametrize("n", [12, 30, 48])
def test_a_small_graph_gets_its_exact_eigendecomposition(n):
    adjacency = heavy_tails(np.arange(n) % 2, np.random.default_rng(n))
    clipped, flatter = (np.minimum(adjacency.toarray(), c) for c in affinity.weight_caps(adjacency))
    strength = clipped.sum(axis=1)
    damped = strength + affinity.DAMPING * strength.mean()
    values, vectors = np.linalg.eigh(clipped / np.sqrt(np.outer(damped, damped)))
    lift = min(affinity.LIFT * np.sqrt(np.mean(values[values > 0] ** 2)), affinity.SHIFT)
    expected = affinity.unit_rows(vectors * (values + lift).clip(min=0) ** affinity.EXPONENT)

    directions, length, *_ = affinity.embed(np.arange(n), adjacency)
    np.testing.assert_allclose(directions @ directions.T, expected @ expected.T, atol=0.02)
    np.testing.assert_allclose(length, (flatter.sum(axis=1) * n / flatter.sum()) ** 0.25)


@pytest.mark.parametrize(
    ("n", "full_edges"),
    [(5, [10, 10]), (20, [3 * 20, 4 * 20]), (161, [12_880 // 20, 12_880 // 4])],
)
def test_all_edges_or_so_many_a_node_or_a_share_count_in_full(n, full_edges):
    a, b = np.triu_indices(n, 1)
    weights = np.arange(len(a)) + 1
    caps = affinity.weight_caps(graph(n, a, b, weights))
    assert [(weights >= cap).sum() for cap in caps] == full_edges


def test_a_seed_vector_depends_on_the_id_alone():
    together = products.seed_vectors(np.array([2**63 - 1, 0, 17]), DIMENSIONS)
    assert np.array_equal(together[2], products.seed_vectors(np.array([17]), DIMENSIONS)[0])


def test_seed_vectors_of_consecutive_ids_look_independent():
    vectors = products.seed_vectors(np.arange(20_000), DIMENSIONS)
    neighbours = np.hstack([vectors[:-1], vectors[1:]])
    np.testing.assert_allclose(3 * neighbours.T @ neighbours / len(vectors), np.eye(100), atol=0.04)
