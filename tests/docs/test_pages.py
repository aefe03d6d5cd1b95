"""Links lead somewhere, and the README leads to everything."""

import re

import pytest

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
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


@pytest.mark.parametrize("page", PAGES)
def test_source_files_that_a_page_names_exist(page):
    named = re.findall(r"`((?:mobstream|tests|benchmarks|tools)/[\w/]+\.\w+)`", PAGES[page])
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_every_page_is_listed():
    feeds = set(ROOT.glob("docs/feeds/*.md"))
    others = set(ROOT.glob("docs/**/*.md")) - feeds
    for index, pages in {"README.md": others, "docs/guides/feeds.md": feeds}.items():
        assert {file.resolve() for file in pages} <= {file for file, _ in links(index)}


def test_pages_that_the_code_names_exist():
    folders = ("mobstream", "deploy", "benchmarks", "tools", "flows")
    named = {
        (page.decode(), file.name)
        for folder in folders
        for file in (ROOT / folder).rglob("*")
        if file.is_file() and not {"__pycache__", "secrets"} & set(file.relative_to(ROOT).parts)
        for page in re.findall(rb"docs/[\w/-]+\.md", file.read_bytes())
    }
    assert named
    assert [(page, file) for page, file in named if page not in PAGES] == []
