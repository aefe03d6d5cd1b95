import csv
import io
import re
from datetime import date
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest
from scipy import spatial

from mobstream.errors import UserError
from mobstream.model.tables import table_names
from mobstream.results.tables import SCHEMAS
from mobstream.study import Study
from tests.study.sites import ISOLATED, society
from tests.support.field import IN_CLEAR, at, contact
from tests.support.processes import cli

ODD = '=a<b>&"c",\'é'
ANALYSES = [
    "pair_distances",
    "distances",
    "measures",
    "summary",
    "extremes",
    "norm_zscores",
    "dendrogram",
    "tsne_paths",
    "centralities",
    "correlations",
    "centrality_correlations",
]


@pytest.fixture
def site(field):
    """In the clear, since an odd name must come through every format."""
    return field(IN_CLEAR, "timezone=Europe/Berlin").replay(society(3, ODD))


def test_tables_are_those_of_export(site):
    study = Study(site.data.path)
    for name in table_names():
        found, schema = study.table(name), SCHEMAS[name]
        assert (list(found), len(found)) == (schema.names, len(site.rows(name)))
    found = study.table("edges", date(2025, 1, 7), ODD)
    rows = [r for r in site.rows("edges") if "01-07T" in r["window"] and ODD in r.values()]
    assert rows
    assert (
        found.assign(window=found["window"].map(pd.Timestamp.isoformat)).to_dict("records") == rows
    )


def test_the_graph_has_the_windows_edges_and_isolated_nodes(site):
    graph = Study(site.data.path).graph()
    edges = [row for row in site.rows("edges") if row["window"] == graph.graph["window"]]
    assert graph.graph["window"] == "2025-01-08T00:00:00+01:00"
    found = {frozenset(ends): seconds for *ends, seconds in graph.edges(data="seconds")}
    assert found == {frozenset((row["a"], row["b"])): row["seconds"] for row in edges}
    assert graph.nodes[ISOLATED]["degree"] == 0
    assert "importance" not in graph.nodes[ISOLATED]


def test_graphml_reads_back_as_the_same_graph(site):
    read = nx.parse_graphml(cli("graph", "--data", site.data.path, "--window", "2025-01-07").stdout)
    graph = Study(site.data.path).graph("2025-01-07")
    assert ODD in read
    assert (dict(read.nodes), read.adj) == (dict(graph.nodes), graph.adj)


def test_a_name_that_xml_cannot_hold_is_spelt_out(field):
    out = io.BytesIO()
    Study(field(IN_CLEAR).replay([contact("10:00", "a\uffff", "b", 600)]).data.path).write_graphml(
        out
    )
    assert set(nx.parse_graphml(out.getvalue().decode())) == {"a\\uffff", "b"}


def test_neighbours_are_the_nearest_by_cosine(site):
    study = Study(site.data.path)
    vectors = study.table("embeddings", "2025-01-07").set_index("device")["vector"]
    true = vectors.drop("g1-2").map(lambda v: spatial.distance.cosine(v, vectors["g1-2"]))
    found = study.neighbours("g1-2", "2025-01-07", count=6).set_index("device")["distance"]
    assert found.is_monotonic_increasing
    assert found.to_dict() == pytest.approx(true.nsmallest(6).to_dict(), abs=1e-5)
    done = cli("neighbours", "g1-2", "--data", site.data.path, "--window=2025-01-07", "--count=6")
    listed = [row["device"] for row in csv.DictReader(io.StringIO(done.stdout))]
    assert listed == ["'" * (name == ODD) + name for name in found.index]
    assert "'" + ODD in listed


def test_a_device_is_named_by_id_or_without_the_key_by_pseudonym(field):
    site = field().replay(society(2, "02:00:5e:10:00:01"))
    study = Study(site.data.path)
    by_id = study.neighbours("0200.5E10.0001")
    (shown,) = set(study.table("nodes", device="02:00:5e:10:00:01")["device"])
    (site.data.path / "pseudonym.key").unlink()
    pd.testing.assert_frame_equal(study.neighbours(shown), by_id)


def test_mistakes_are_explained(site, tmp_path):
    study = Study(site.data.path)
    for words, mistake in {
        "holds no mobstream data": lambda: Study(tmp_path / "nowhere"),
        "the tables are": lambda: study.table("node"),
        "the measures are": lambda: study.cdf("speed"),
        "they run from 2025-01-06": lambda: study.graph("2024-01-01"),
        "takes a date": lambda: study.graph("Monday"),
        "the last in which it has is that of 2025-01-07": lambda: study.neighbours(ISOLATED),
        "no stored window has scores": lambda: study.neighbours("nobody"),
        "no window of the study": lambda: study.distances("nobody"),
        "the device is missing": lambda: study.neighbours(" "),
        "count must be at least 1": lambda: study.neighbours("g1-1", count=0),
    }.items():
        with pytest.raises(UserError, match=words):
            mistake()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("days", [0, 1])
def test_too_few_windows_give_frames_without_distances(field, days):
    study = Study(field().replay(society(days)).data.path if days else field().data.path)
    assert all(isinstance(getattr(study, name)(), pd.DataFrame) for name in ANALYSES)
    assert study.measures().count()[["distance_mean", "norm_mean"]].tolist() == [0, 19 * days]


def test_windows_past_retention_are_left_out(site):
    for name in ("nodes", "edges", "embeddings"):
        (site.store.windows()[0].folder / f"{name}.parquet").unlink()
    study = Study(site.data.path)
    assert (len(study.table("windows")), len(study.history.windows)) == (3, 2)
    with pytest.raises(UserError, match="past retention"):
        study.graph("2025-01-06")


def test_a_study_follows_windows_that_are_closed_again_under_it(site):
    with site.data.owned():
        study = Study(site.data.path)
        site.replay([contact(at("20:00", day), "late", "g1-1", 900) for day in (0, 3)])
        assert study.measures().loc["late", "windows"] == 1
        assert set(study.graph()) == {"late", "g1-1"}


def test_the_examples_in_the_docs_run(field, tmp_path, monkeypatch):
    site = field().replay(society(3, "02:00:5e:10:00:01"))
    (tmp_path / "mobstream-data").symlink_to(site.data.path)
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in ("guides/python.md", "guides/reports.md"):
        text = (Path(__file__).parents[2] / "docs" / page).read_text()
        for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(example, names)
    assert len(nx.read_graphml("tuesday.graphml")) == len(names["graph"]) == 19
    assert names["svg"].startswith("<svg")
