"""HTML in which any plain string is text. Only an `Html` is let through as it is."""

from collections.abc import Iterable, Sequence
from html import escape


class Html(str):
    """Markup that is safe to put in a page."""


def joined(*children: str) -> Html:
    return Html("".join(c if isinstance(c, Html) else escape(c) for c in children))


def tag(name: str, *children: str, **attributes: str) -> Html:
    """
    >>> tag("p", "a < b", tag("b", "!"), class_="note")
    '<p class="note">a &lt; b<b>!</b></p>'
    """
    spelt = "".join(f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{spelt}>{joined(*children)}</{name}>")


def note(text: str) -> Html:
    """What was sampled, or why something is missing."""
    return tag("p", text, class_="note")


def figure(chart: Html, *caption: str) -> Html:
    return tag("figure", *([tag("figcaption", *caption)] if caption else []), chart)


def grid(figures: Iterable[Html]) -> Html:
    """Side by side, where there is room."""
    return tag("div", *figures, class_="grid")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    """The first cell of each row is its heading."""
    head = tag("tr", *(tag("th", cell, scope="col") for cell in header))
    body = [
        tag("tr", tag("th", first, scope="row"), *(tag("td", cell) for cell in rest))
        for first, *rest in rows
    ]
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body)), class_="scroll")
