from contextlib import closing
from html.parser import HTMLParser

import pandas as pd
import pytest

from mobstream.report import charts
from mobstream.report.page import page
from mobstream.report.sections import SECTIONS
from mobstream.study import Study, centrality
from tests.conftest import missing
from tests.report.large_site import write_site
from tests.study.sites import society
from tests.support.browser import CHROMIUM, Browser
from tests.support.field import IN_CLEAR, at, contact, stay
from tests.support.processes import cli

pytestmark = pytest.mark.filterwarnings("error")

MARKUP, MATHS = "<img src=x onerror=alert(1)>", r"$x^2$ $\oops$ 名"


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(html)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)


def test_the_command_writes_every_section_self_contained_with_names_as_text(field, tmp_path):
    odd = [contact(at("15:00", day), MATHS, "g1-1", 900) for day in range(4)]
    site = field(IN_CLEAR).replay(society(4, MARKUP) + odd)
    cli("report", "--data", site.data.path, "--out", tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text("utf-8")
    found = Parsed(html)
    for section in SECTIONS:
        assert {section.title, section.how_to_read} <= set(found.texts)
    for_phones = found.attributes.count(("class", "narrow"))
    assert found.tags.count("svg") - for_phones == found.tags.count("figure") >= 11
    assert {MARKUP, MATHS} <= set(found.texts)
    assert not {"img", "script", "link", "iframe"} & set(found.tags)
    links = [value for key, value in found.attributes if key.endswith(("href", "src"))]
    assert all(link.startswith(("#", "data:image/png")) for link in links)
    assert html.count("url(") == html.count("url(#")
    assert "Sampled" not in found.text
    for row in Study(site.data.path).centrality_correlations().itertuples():
        assert f"{row.r:+.2f}".replace("-", "−") in found.texts


@pytest.mark.filterwarnings("default")
def test_no_table_or_chart_is_cut_off_on_a_phone(field, tmp_path):
    if not CHROMIUM:
        missing("Chromium is not installed; on Debian, apt-get install chromium")
    file = tmp_path / "report.html"
    file.write_text(page(Study(field().replay(society(3)).data.path)), "utf-8")
    boxes = "[...document.querySelectorAll('html, .scroll, figure')]"
    cut = f"{boxes}.filter(e => e.scrollWidth > e.clientWidth)"
    with closing(Browser(tmp_path / "chromium")) as browser:
        browser.resize(360)
        browser.open(file.as_uri())
        assert browser.value(f"{cut}.map(e => e.innerText)") == []


def test_whatever_is_sampled_or_left_out_is_said(field, monkeypatch):
    site = field().replay(society(5))
    for name in ("nodes", "edges", "embeddings"):
        (site.store.windows()[0].folder / f"{name}.parquet").unlink()
    monkeypatch.setattr(centrality, "SMALL", 0)
    text = Parsed(page(Study(site.data.path, max_devices=10, max_windows=3))).text
    for words in ("10 of the 19 devices", "latest 3 windows", "remain: 1.", "are estimated"):
        assert words in text


def test_a_large_site_has_a_sample_of_rows_without_names(tmp_path):
    write_site(tmp_path, devices=300, days=3, edges_a_device=5)
    study = Study(tmp_path)
    text = Parsed(page(study)).text
    assert "the rows are 200 of 300 devices" in text
    assert 0 < sum(device in text for device in study.history.devices) <= 6


def test_no_window_gives_a_page_that_says_what_to_do(field):
    assert "No window has closed yet" in page(Study(field().data.path))


def test_one_window_has_importance_and_no_mobility(field):
    text = Parsed(page(Study(field().replay(society(1)).data.path))).text
    assert "This needs two windows" in text
    assert "Norm, as a z-score" in text


def test_windows_without_scores_are_explained(field):
    found = Parsed(page(Study(field().replay([stay("10:00", "a", "A", 600)]).data.path)))
    assert "no device has scores in them: 1." in found.text
    assert found.tags.count("section") == sum(not each.needs_scores for each in SECTIONS)


def test_vectors_that_lambda_shrinks_to_nothing_are_explained(field):
    site = field("embedding.method=dynamic-node2vec").replay(society(2))
    text = Parsed(page(Study(site.data.path))).text
    assert "no device has scores in them: 2." in text
    assert site.rows("windows")[-1]["note"] in text


def test_devices_that_never_change_have_no_correlations(field):
    pairs = ("ab", "bc", "ac")
    events = [contact(at("10:00", day), *pair, 600) for day in range(3) for pair in pairs]
    text = Parsed(page(Study(field().replay(events).data.path))).text
    assert "no variation" in text
    assert "p =" not in text


def test_a_place_that_cannot_be_written_is_refused_first(field, tmp_path):
    done = cli("report", "--data", field().data.path, "--out", tmp_path / "no" / "r.html", status=1)
    assert "there is no directory" in done.stderr


def test_a_chart_is_the_same_each_time_and_names_hours():
    hours = pd.date_range("2025-01-06", periods=3, freq="h", tz="Asia/Tokyo")
    values = pd.DataFrame({"Devices": [3, 1, 2]}, hours)
    assert charts.counts(values) == charts.counts(values)
    assert "Jan 06 01:00" in Parsed(charts.counts(values)).texts
