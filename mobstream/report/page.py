"""The sections as one HTML document, which needs no script and no other file."""

from importlib.resources import files

from mobstream import __version__
from mobstream.report.markup import Html, tag
from mobstream.report.sections import SECTIONS
from mobstream.study import Study

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy"'
    " content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)


def page(study: Study) -> str:
    """The whole report on a study, as HTML. Sections that need scores are left out without any."""
    title = f"Mobility and importance: {study.settings.site}"
    links, sections = [], []
    for section in SECTIONS:
        if study.history.population or not section.needs_scores:
            anchor = section.title.lower().replace(" ", "-")
            links.append(tag("a", section.title, href=f"#{anchor}"))
            opening = tag("h2", section.title), tag("p", section.how_to_read)
            sections.append(tag("section", *opening, *section.content(study), id=anchor))
    sheets = (files("mobstream.report").joinpath(name) for name in ("page.css", "plots.css"))
    style = Html("".join(sheet.read_text("utf-8") for sheet in sheets))
    footer = f"Made by mobstream {__version__}. Retention and “forget” do not reach this file."
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    body = tag("body", tag("h1", title), tag("nav", *links), *sections, tag("footer", footer))
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"
