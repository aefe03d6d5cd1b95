import networkx as nx
import numpy as np
import pandas as pd
import pytest

from mobstream.study import centrality

GRAPHS = {
    "karate": nx.karate_club_graph(),
    "grid": nx.grid_2d_graph(9, 9),
    "path": nx.path_graph(30),
    "pair": nx.path_graph(2),
    "islands": nx.disjoint_union(nx.complete_graph(5), nx.star_graph(6)),
}


def matrix(graph):
    return nx.to_scipy_sparse_array(graph, weight=None, dtype=np.int8)


def test_a_path_of_three():
    found = centrality.centralities(matrix(nx.path_graph(3)))
    assert not found.pop("sampled").any()
    end, middle = [1, 0, 2 / 3, 0.5, 0], [2, 1, 1, 0.5**0.5, 0]
    np.testing.assert_allclose(found, [end, middle, end], atol=1e-4)


@pytest.mark.parametrize("name", GRAPHS)
def test_searching_from_every_node_gives_what_networkx_does(name):
    adjacency = matrix(GRAPHS[name])
    found, true = centrality.estimated(adjacency, 1000, seed=0), centrality.exact(adjacency)
    for column in ("degree", "betweenness", "closeness"):
        np.testing.assert_allclose(found[column], true[column], atol=1e-12)
    np.testing.assert_allclose(found["eigenvector"], true["eigenvector"], atol=0.005)
    np.testing.assert_allclose(found["clustering"], true["clustering"], atol=0.1)


def test_a_sample_of_sources_follows_networkx_without_bias():
    adjacency = matrix(nx.powerlaw_cluster_graph(300, 4, 0.5, seed=1))
    found, true = centrality.estimated(adjacency, 64, seed=0), centrality.exact(adjacency)
    assert found.corrwith(true).min() > 0.95
    np.testing.assert_allclose(found.mean(), true.mean(), rtol=0.05)


def test_a_large_graph_is_sampled_repeatably_and_marked():
    adjacency = matrix(nx.gnm_random_graph(400, 1200, seed=1))
    found = centrality.centralities(adjacency, seed=3)
    assert found["sampled"].all()
    pd.testing.assert_frame_equal(found, centrality.centralities(adjacency, seed=3))


def test_an_eigenvector_is_found_where_networkx_gives_up():
    graph = nx.disjoint_union(nx.star_graph(101), nx.star_graph(100))
    with pytest.raises(nx.PowerIterationFailedConvergence):
        nx.eigenvector_centrality(graph, max_iter=500)
    true = np.abs(np.linalg.eigh(nx.to_numpy_array(graph))[1][:, -1])
    np.testing.assert_allclose(centrality.exact(matrix(graph))["eigenvector"], true, atol=1e-3)


def test_pairs_are_joined_as_the_dense_matrix_says():
    adjacency = matrix(nx.gnp_random_graph(30, 0.2, seed=1))
    a, b = np.random.default_rng(1).integers(30, size=(2, 200))
    assert (centrality.are_joined(adjacency, a, b) == adjacency.toarray()[a, b]).all()
