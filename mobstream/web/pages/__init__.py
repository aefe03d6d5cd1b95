"""The dashboard's pages. Each is a function from a `PageContext` to the sections of its body."""

from collections.abc import Callable, Iterator
from hashlib import blake2b

from mobstream.errors import UserError
from mobstream.model.units import duration_text
from mobstream.report.markup import Html, tag
from mobstream.status import problems
from mobstream.web.access import LINK_PARAMETER
from mobstream.web.frame import PAGES, document
from mobstream.web.pages import alerts, device, maps, now, place, windows
from mobstream.web.pages.context import PageContext, card, empty
from mobstream.web.requests import HTML, HttpError, ReadRequest, ReadResponse
from mobstream.web.view import View

_SECTIONS: dict[str, Callable[[PageContext], Iterator[Html]]] = {
    "/": now.sections,
    "/map": maps.sections,
    "/windows": windows.sections,
    "/alerts": alerts.sections,
    "/place": place.sections,
    "/device": device.sections,
}


def answer(question: ReadRequest, view: View) -> ReadResponse:
    visit, status = PageContext(question, view), 200
    try:
        sections = list(_SECTIONS[question.path](visit))
    except (UserError, HttpError) as error:
        status = error.status if isinstance(error, HttpError) else 400
        words = str(error)
        sections = [
            card("This cannot be shown", empty(f"{words[0].upper()}{words[1:]}."), wide=True)
        ]
    main = tag("main", _health(visit), *_pending(visit), *sections, id="main")
    title = f"{PAGES[question.path]} · {view.settings.site}"
    body = document(title, _header(visit), main, _footer(visit)).encode()
    return ReadResponse(status, HTML, body, (("ETag", f'"{blake2b(body).hexdigest()[:24]}"'),))


def _header(visit: PageContext) -> Html:
    question = visit.question
    links = [
        tag("a", name, href=visit.href(path), aria_current=_current(path == question.path))
        for path, name in PAGES.items()
    ]
    sites = [
        tag("a", name, href=visit.href(question.path, site=name), aria_current=_current(here))
        for name in question.sites
        for here in [name == visit.settings.site]
    ]
    return tag(
        "header",
        tag("a", "Skip to the content", href="#main", class_="skip"),
        tag("b", "mobstream"),
        tag("nav", *sites, aria_label="Sites", class_="sites"),
        tag("nav", *links, aria_label="Pages", class_="pages"),
        tag("button", "Pause", id="pause", type="button", hidden=""),
        tag("p", id="stale", role="status"),
    )


def _current(here: bool) -> str:
    return "page" if here else "false"


def _health(visit: PageContext) -> Html:
    """On the first page always, and on the others when something is wrong."""
    vitals, shown = visit.vitals, visit.question.path == "/"
    urgent = [alert for alert in vitals["open_alerts"] if alert["severity"] != "info"]
    if wrong := problems(vitals):
        style, head, text, shown = "bad", "The service is unwell:", f"{'; '.join(wrong)}.", True
    elif not vitals["service"]:
        style, head, text = "", "Stored results.", "No service is running on this data directory."
    elif urgent:
        worst = min(urgent, key=lambda alert: (alert["severity"] != "critical", -alert["ts"]))
        style = "bad" if worst["severity"] == "critical" else "warn"
        head = f"{len(urgent):,} open alert{'s' * (len(urgent) > 1)}."
        text = worst["reason"]
    elif (last := vitals["last_window"]) and last["failed"]:
        style, head, text = "warn", "An analysis failed", f"in the latest window: {last['failed']}."
    elif not vitals["feeds"]:
        style, head, text = "warn", "Waiting for events.", "The service is well, but none has come."
    else:
        quiet_s = (vitals["taken"] - max(feed["arrived"] for feed in vitals["feeds"])) / 1000
        style, head = "good", "All is well."
        text = f"The last event came {duration_text(max(quiet_s, 0))} ago."
    words = (tag("b", head), f" {text}") if shown else ()
    return tag("section", *words, id="health", class_=f"banner {style}")


def _pending(visit: PageContext) -> Iterator[Html]:
    """On every page, since any of them may show a window that is about to change."""
    if first := visit.vitals.get("revising_from"):
        count = visit.vitals["windows_to_revise"]
        head = f"{count:,} window{'s are' if count > 1 else ' is'} waiting to be revised."
        start = f"{visit.calendar.local(first):%Y-%m-%d %H:%M}"
        text = f" Results from {start} on may change, since events came late or a file was damaged."
        yield tag("section", tag("b", head), text, id="pending", class_="banner warn")


def _footer(visit: PageContext) -> Html:
    level = "Single devices are shown."
    if not visit.sees_devices:
        level = "Aggregates only."
        if (least := visit.settings.min_count) > 1:
            level = (
                f"Aggregates only: counts under {least} are withheld, and a total may leave out a"
                " few devices so as not to reveal them."
            )
    links = [tag("a", "API", href="api/openapi.json"), tag("a", "Metrics", href="metrics")]
    if not visit.sees_devices:
        here = visit.href(visit.question.path, **visit.asked | {LINK_PARAMETER: ""})
        links.append(tag("a", "Sign in to see single devices", href=here))
    if visit.question.signed_in:
        links.append(tag("form", tag("button", "Sign out"), method="post", action="sign-out"))
    return tag("footer", tag("span", f"Times are in {visit.calendar.zone}. {level}"), *links)
