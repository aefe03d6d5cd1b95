import numpy as np
import pytest
from scipy.sparse import block_diag, csr_array

from mobstream.embedding import Node2Vec, node2vec
from mobstream.embedding.node2vec import Penalties, leading_eigenvalues, solve_for
from tests.embedding.exact import objective
from tests.embedding.planted import equal_weights


def walked(n, groups):
    adjacency = equal_weights(np.arange(n) % groups, np.random.default_rng(n))
    return node2vec.cooccurrence(np.arange(n), adjacency, 0, Node2Vec())


def problem():
    u, w, last_u, last_w = np.random.default_rng(0).standard_normal((4, 60, 6), np.float32)
    last_u[:10] = last_w[:10] = np.nan
    return walked(60, 4), u, w, last_u, last_w


@pytest.mark.parametrize("penalties", [(50, 15, 100), (2, 1, 3), (0, 0, 0)])
def test_every_half_pass_lowers_the_objective(penalties):
    matrix, u, w, last_u, last_w = problem()
    costs = [objective(matrix.toarray(), u, w, last_u, last_w, penalties)]
    for _ in range(5):
        w = solve_for(matrix, u, last_w, Penalties(*penalties))
        costs.append(objective(matrix.toarray(), u, w, last_u, last_w, penalties))
        u = solve_for(matrix, w, last_u, Penalties(*penalties))
        costs.append(objective(matrix.toarray(), u, w, last_u, last_w, penalties))
    assert (np.diff(costs) < 0).all()


def test_a_solved_factor_is_where_the_objective_is_flat():
    matrix, u, _, last_u, last_w = problem()
    penalties = Penalties(2, 1, 3)
    w = solve_for(matrix, u, last_w, penalties)
    for step in np.random.default_rng(1).standard_normal((5, *w.shape)):
        up, down = (
            objective(matrix.toarray(), u, moved, last_u, last_w, penalties)
            for moved in (w + step, w - step)
        )
        assert up == pytest.approx(down, abs=0.01)


def test_a_first_window_converges_on_the_eigenvalues_less_lambda():
    matrix, method = walked(60, 4), Node2Vec(dimensions=12, lam=5, gamma=10, passes=20)
    factors, _ = node2vec.embed(np.arange(60), matrix, np.full((60, 24), np.nan, "f4"), method)
    u, w = np.hsplit(factors, 2)
    values, vectors = np.linalg.eigh(matrix.toarray())
    np.testing.assert_allclose(u @ w.T, vectors * (values - 5).clip(0) @ vectors.T, atol=0.01)


def test_each_connected_part_has_its_own_leading_eigenvalue():
    parts = [walked(60, 4), csr_array([[0, 2.0], [2, 0]]), csr_array((1, 1)), walked(20, 1)]
    exact = [np.linalg.eigvalsh(part.toarray())[-1] for part in parts]
    found = leading_eigenvalues(block_diag(parts, format="csr"), enough=np.inf)
    np.testing.assert_allclose(found, np.repeat(exact, [60, 2, 1, 20]), rtol=0.01)
