import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import triu
from scipy.spatial.distance import cosine

from mobstream.embedding import contact_change, scores
from mobstream.model.events import DAY_MS
from tests.embedding.planted import graph


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 25), st.integers(0, 5), st.integers(0, 2**32))
def test_it_matches_the_cosine_distance_of_dense_rows(n, absent, seed):
    rng = np.random.default_rng(seed)
    then, now = (
        graph(size, *rng.integers(size, size=(2, edges)), rng.integers(1, DAY_MS, edges))
        for size, edges in zip((n + absent, n), rng.integers(4 * n, size=2), strict=True)
    )
    rows = zip(then.toarray()[:n], np.pad(now.toarray(), ((0, 0), (0, absent))), strict=True)
    expected = [cosine(1.0 * x, 1.0 * y) if x.any() and y.any() else np.nan for x, y in rows]

    edges = triu(then, format="coo")
    order = rng.permutation(edges.nnz)
    ends = rng.permuted(np.array([edges.row, edges.col])[:, order], axis=0)
    a, b = np.ascontiguousarray(np.where(ends < n, ends, -1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scores, "_EDGES_PER_BLOCK", 16)
        found = contact_change(now, a, b, edges.data[order])
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_longer_contacts_in_the_same_proportions_are_no_change():
    now = graph(3, [0, 0], [1, 2], np.array([DAY_MS, DAY_MS // 2]))
    found = contact_change(now, *np.array([[0, 0], [1, 2], [2, 1]], np.int32))
    np.testing.assert_allclose(found, 0, atol=1e-12)


def test_a_partner_who_left_counts_as_a_lost_contact():
    found = contact_change(graph(2, [0], [1]), *np.array([[-1], [0], [5]], np.int32))
    np.testing.assert_equal(found, [1, np.nan])


def test_an_empty_window_has_no_rows():
    assert contact_change(graph(0, [], []), *np.array([[-1], [-1], [5]], np.int32)).shape == (0,)


@pytest.mark.parametrize(("a", "b"), [([2], [0]), ([0, 1], [1])])
def test_edges_that_do_not_fit_the_matrix_are_refused(a, b):
    with pytest.raises(ValueError, match="previous edge"):
        contact_change(graph(2, [0], [1]), np.array(a), np.array(b), np.array([5]))
