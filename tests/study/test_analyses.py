"""The analyses against slow twins that start from the exported tables."""

from contextlib import closing
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, spatial, stats
from scipy.cluster import hierarchy

from mobstream.study import Study, centrality
from mobstream.study.measures import VectorHistory, correlations, pair_distances, zscores
from tests.study.sites import DAYS, ISOLATED, ISOLATED_DAY, WANDERER, society
from tests.support.field import IN_CLEAR, InProcessSite, at, contact


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """In the clear, since the tests tell groups by the names in the study's own frames."""
    with closing(InProcessSite(tmp_path_factory.mktemp("society"), IN_CLEAR)) as site:
        return site.replay(society()).data.path


@pytest.fixture(scope="module")
def study(folder):
    return Study(folder)


@pytest.fixture(scope="module")
def active(study):
    return study.table("nodes").dropna(subset="importance").merge(study.table("embeddings"))


@pytest.fixture(scope="module")
def slow_distances(active):
    days = {window: rows.set_index("device")["vector"] for window, rows in active.groupby("window")}
    found = []
    for i, j in combinations(days, 2):
        shared = days[i].index.intersection(days[j].index)
        a, b = (np.array([v / np.linalg.norm(v) for v in days[k][shared]], float) for k in (i, j))
        turned = a @ linalg.orthogonal_procrustes(a, b)[0]
        apart = map(spatial.distance.cosine, turned, b)
        found += [(device, i, j, value) for device, value in zip(shared, apart, strict=True)]
    return pd.DataFrame(found, columns=["device", "earlier", "later", "distance"])


def test_distances_over_all_pairs(study, slow_distances):
    true = slow_distances.pivot(index="device", columns=["earlier", "later"], values="distance")
    np.testing.assert_allclose(study.pair_distances(), true, atol=1e-4)
    one, mean = study.distances(WANDERER), study.distances()
    for (i, j), column in true.items():
        assert one.loc[i, j] == one.loc[j, i] == pytest.approx(column[WANDERER], abs=1e-4)
        assert mean.loc[i, j] == pytest.approx(column.mean(), abs=1e-4)


def test_a_frame_that_has_turned_is_no_mobility():
    before = stats.uniform_direction(5).rvs(40, random_state=1)
    after = before @ stats.ortho_group.rvs(5, random_state=2)
    history = VectorHistory(pd.DataFrame(np.ones((40, 2))), np.stack([before, after]), 40)
    assert (pair_distances(history) == 0).all(axis=None)
    unaligned = list(map(spatial.distance.cosine, before, after))
    np.testing.assert_allclose(pair_distances(history, align=False).iloc[:, 0], unaligned, 1e-5)


def test_an_isolated_device_is_not_active_although_it_has_a_vector(study):
    day = study.history.windows[ISOLATED_DAY]
    assert len(study.table("embeddings", day, ISOLATED)) == 1
    assert study.distances(ISOLATED)[day].isna().all()
    assert study.measures().loc[ISOLATED, "windows"] == DAYS - 1
    assert ISOLATED not in set(study.neighbours("g0-1", day, count=99)["device"])


def test_a_vector_too_faint_for_a_mobility_has_no_distance(field):
    meetings = [(a, b, 3600) for a, b in combinations("abcdefghijklmn", 2)] + [("faint", "a", 1)]
    events = [contact(at("10:00", day), *meeting) for day in range(2) for meeting in meetings]
    site = field().replay(events)
    study, faint = Study(site.data.path), site.label("faint")
    assert study.table("nodes", device="faint")["mobility"].isna().all()
    assert study.measures().loc[faint, ["distance_mean", "norm_mean"]].isna().tolist() == [1, 0]


def test_means_and_cvs(study, active, slow_distances):
    found = study.measures()
    for name, values in {
        "distance": slow_distances.groupby("device")["distance"],
        "norm": active["vector"].map(np.linalg.norm).groupby(active["device"]),
    }.items():
        np.testing.assert_allclose(found[f"{name}_mean"], values.mean(), rtol=1e-3)
        cv = values.agg(lambda v: 100 * stats.variation(v, ddof=1))
        np.testing.assert_allclose(found[f"{name}_cv"], cv, rtol=1e-2)


def test_cdf_and_summary(study):
    values = study.measures()["norm_cv"]
    true = stats.ecdf(values).cdf
    np.testing.assert_allclose(study.cdf("norm_cv").T, [true.quantiles, true.probabilities])
    expected = [*np.percentile(values, [10, 50, 90]), len(values)]
    np.testing.assert_allclose(study.summary().loc["norm_cv"], expected)


def test_the_wanderer_is_the_most_mobile(study):
    assert study.extremes().iloc[0].tolist()[:3] == ["distance_mean", "highest", WANDERER]
    points = study.tsne_paths(windows=4, devices=12)
    assert points["device"].nunique() == 12
    theirs = points[points["role"] == "most mobile"]
    assert theirs["device"].tolist() == [WANDERER] * 4
    assert theirs["window"].tolist() == study.history.windows[-4:].tolist()


def test_tsne_keeps_groups_together(study):
    points = study.tsne_paths().query("device != @WANDERER")
    _, nearest = spatial.KDTree(points[["x", "y"]]).query(points[["x", "y"]], k=2)
    group = points["device"].str[:2].to_numpy()
    assert (group[nearest[:, 1]] == group).mean() > 0.95


def test_zscores_and_their_tree(study, active):
    norms = active.pivot(index="device", columns="window", values="importance").astype(float)
    np.testing.assert_allclose(study.norm_zscores(), stats.zscore(norms, nan_policy="omit"))
    whole = study.norm_zscores().dropna()
    true = hierarchy.linkage(whole, "average", "correlation")
    np.testing.assert_allclose(study.dendrogram(whole), true)
    assert len(study.dendrogram()) == len(norms) - 1


def test_equal_norms_have_a_zscore_of_zero():
    found = zscores(pd.DataFrame({"day": [0.1, 0.1, 0.1, np.nan]}))
    np.testing.assert_array_equal(found["day"], [0, 0, 0, np.nan])


def test_centralities_are_means_over_the_days_with_a_contact(study):
    days = [nx.from_pandas_edgelist(e, "a", "b") for _, e in study.table("edges").groupby("window")]
    found = study.centralities()
    assert not found["sampled"].any()
    for name, function in {
        "degree": lambda graph: dict(graph.degree),
        "betweenness": nx.betweenness_centrality,
        "closeness": nx.closeness_centrality,
        "eigenvector": nx.eigenvector_centrality_numpy,
        "clustering": nx.clustering,
    }.items():
        true = pd.DataFrame(map(function, days)).mean().sort_index()
        np.testing.assert_allclose(found[name], true, atol=1e-3)


def test_correlations(study):
    values = study.measures().join(study.centralities())
    found = pd.concat([study.correlations(), study.centrality_correlations()])
    assert len(found) == 6 + 4 * 5
    for row in found.itertuples():
        true = stats.linregress(values[row.a], values[row.b])
        assert (row.r, row.p, row.n) == pytest.approx((true.rvalue, true.pvalue, len(values)))


def test_a_constant_or_two_devices_have_no_correlation():
    values = pd.DataFrame({"a": [1, 2, 3], "flat": [1, 1 + 1e-9, 1], "few": [1, 2, None]})
    found = correlations(values, [("a", "flat"), ("a", "few")])
    assert found[["r", "p"]].isna().all(axis=None)
    assert found["n"].tolist() == [3, 2]


def test_a_device_outside_the_sample_still_has_distances(folder):
    few = Study(folder, max_devices=8, max_windows=3)
    assert few.history.sampled
    assert few.history.norms.shape == (8, 3)
    assert few.history.devices.equals(Study(folder, max_devices=8, max_windows=3).history.devices)
    outsider = min(set(few.table("nodes")["device"]) - {*few.history.devices})
    assert few.distances(outsider).notna().all(axis=None)


def test_devices_seen_once_are_sampled_last(field):
    passers = [contact(at("15:00", 1), f"once{n}", "g1-1", 600) for n in range(50)]
    study = Study(field().replay(society(2) + passers).data.path, max_devices=19)
    assert study.history.population == 69
    assert not study.history.devices.str.startswith("once").any()


def test_a_sample_of_windows_is_marked(folder, monkeypatch):
    monkeypatch.setattr(centrality, "_EDGES_IN_ALL", 1)
    study = Study(folder)
    assert study.topology.used < study.topology.windows == DAYS
    assert study.centrality_correlations()["sampled"].all()
