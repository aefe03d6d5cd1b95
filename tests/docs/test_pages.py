"""Links lead somewhere, and the README leads to everything."""

import re

import pytest

from mobstream.cli.main import parser
from tests.conftest import ROOT
from tests.docs.pages import FENCE, PAGES


def links(page):
    """Pairs of file and anchor. Other hosts are not asked."""
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", PAGES[page]))
    for target in re.findall(r"\]\(([^)\s]+)\)", prose):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield ((ROOT / page).parent / path if path else ROOT / page).resolve(), anchor


def anchors(file):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", file.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file), file


@pytest.mark.parametrize("page", PAGES)
def test_source_files_that_a_page_names_exist(page):
    named = re.findall(r"`((?:mobstream|tests|benchmarks|tools)/[\w/]+\.\w+)`", PAGES[page])
    assert [path for path in named if not (ROOT / path).exists()] == []


@pytest.mark.parametrize(
    ("index", "pattern"), [("README.md", "docs/*.md"), ("docs/feeds.md", "docs/feeds/*.md")]
)
def test_every_page_is_listed(index, pattern):
    assert {file.resolve() for file in ROOT.glob(pattern)} <= {file for file, _ in links(index)}


def test_the_readme_names_every_command():
    commands = re.findall(r"^    (\w+)", parser().format_help(), re.MULTILINE)
    assert "replay" in commands
    assert [name for name in commands if not re.search(rf"`{name}\b", PAGES["README.md"])] == []
