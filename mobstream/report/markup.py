"""HTML in which any plain string is text. Only an `Html` is let through as it is."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Environment

_VOID = ("input", "link", "meta")


class Html(str):
    """Markup that is safe to put in a page."""

    def __html__(self) -> str:
        """Templates let it through too."""
        return self


@cache
def templates(package: str) -> "Environment":
    """The Jinja templates in a package's folder `templates`. They escape every plain string."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def joined(*children: str) -> Html:
    """The children one after another, with plain strings escaped."""
    return Html("".join(c if isinstance(c, Html) else escape(c) for c in children))


def tag(name: str, /, *children: str, **attributes: str) -> Html:
    """
    >>> tag("p", "a < b", tag("b", "!"), class_="note")
    '<p class="note">a &lt; b<b>!</b></p>'
    """
    spelt = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"'
        for key, value in attributes.items()
    )
    rest = "" if name in _VOID else f"{joined(*children)}</{name}>"
    return Html(f"<{name}{spelt}>{rest}")


def note(text: str) -> Html:
    """What was sampled, or why something is missing."""
    return tag("p", text, class_="note")


def figure(chart: Html, *caption: str) -> Html:
    """A chart under its caption, if it is given one."""
    return tag("figure", *([tag("figcaption", *caption)] if caption else []), chart)


def grid(figures: Iterable[Html]) -> Html:
    """Side by side, where there is room."""
    return tag("div", *figures, class_="grid")


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], words: Collection[int] = ()
) -> Html:
    """The first cell of each row is its heading. `words` numbers the columns of running text."""

    def cell(name: str, column: int, text: str, **attributes: str) -> Html:
        return tag(name, text, **attributes, **({"class_": "words"} if column in words else {}))

    head = tag("tr", *(cell("th", n, text, scope="col") for n, text in enumerate(header)))
    body = [
        tag("tr", cell("th", 0, first, scope="row"), *(cell("td", *c) for c in enumerate(rest, 1)))
        for first, *rest in rows
    ]
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body)), class_="scroll")
