import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mobstream.embedding import node2vec
from mobstream.embedding.node2vec import ppmi
from mobstream.embedding.products import streams
from tests.embedding.exact import counted_ppmi, step_chances, step_counts
from tests.embedding.planted import graph

# Two triangles on a shared edge, a tail, and a node with no contact.
KITE = graph(7, [0, 0, 1, 1, 2, 3, 4], [1, 2, 2, 3, 3, 4, 5], np.arange(1, 8) ** 4)
STREAMS = streams(np.arange(7), 0)


@pytest.mark.parametrize(("p", "q"), [(1, 0.5), (0.25, 4), (4, 1), (1, 0.02), (1e6, 1e-6)])
def test_steps_are_taken_with_the_exact_chances_whatever_the_weights(p, q):
    counts = step_counts(node2vec.sample(KITE, STREAMS, (4000, 8), p, q), 7)
    chances = step_chances(KITE.toarray() > 0, p, q)
    expected = counts.sum(axis=2, keepdims=True) * chances
    assert not counts[chances == 0].any()
    assert (abs(counts - expected) <= 4 * np.sqrt(expected * (1 - chances)) + 1).all()


def test_each_node_with_a_contact_starts_its_walks_with_a_uniform_step():
    paths = node2vec.sample(KITE, STREAMS, (6000, 2), 0.1, 10)
    counts = np.zeros((7, 7))
    np.add.at(counts, tuple(paths.T), 1)
    linked = KITE.toarray() > 0
    assert counts.sum(axis=1).tolist() == [6000] * 6 + [0]
    np.testing.assert_allclose(counts / 6000, linked / linked.sum(axis=1).clip(1)[:, None], 0.07)


def test_walks_follow_from_the_ids_and_the_window():
    def sample(first_id, window_ms):
        return node2vec.sample(KITE, streams(first_id + np.arange(7), window_ms), (4, 8), 1, 0.5)

    assert np.array_equal(sample(0, -5), sample(0, -5))
    assert not np.array_equal(sample(0, 0), sample(0, 1))
    assert not np.array_equal(sample(0, 0), sample(100, 0))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(*(st.integers(*span) for span in [(1, 20), (0, 30), (2, 9), (1, 10), (0, 2**32)]))
def test_ppmi_matches_a_direct_count(n, count, length, context, seed):
    paths = np.random.default_rng(seed).integers(n, size=(count, length), dtype=np.int32)
    matrix = ppmi(paths, n, context).toarray()
    np.testing.assert_allclose(matrix, counted_ppmi(paths, n, context), atol=1e-6)
    assert np.array_equal(matrix, matrix.T)
