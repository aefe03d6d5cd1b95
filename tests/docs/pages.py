"""The manual's pages, and the blocks of code in them."""

import re
from typing import NamedTuple

from tests.conftest import ROOT

PAGES = {
    str(file.relative_to(ROOT)): file.read_text("utf-8")
    for file in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    text: str


def blocks(page, *languages):
    return [Block(*found) for found in FENCE.findall(PAGES[page]) if found[0] in languages]


def pages_with(*languages):
    return [page for page in PAGES if blocks(page, *languages)]
