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


def answer(request: ReadRequest, view: View) -> ReadResponse:
    """The whole page. A `UserError` or an `HttpError` becomes a page that gives the reason."""
    page, code = PageContext(request, view), 200
    try:
        sections = list(_SECTIONS[request.path](page))
    except (UserError, HttpError) as error:
        code = error.status if isinstance(error, HttpError) else 400
        words = str(error)
        sections = [
            card("This cannot be shown", empty(f"{words[0].upper()}{words[1:]}."), wide=True)
        ]
    main = tag("main", _health(page), *_pending(page), *sections, id="main")
    title = f"{PAGES[request.path]} · {view.settings.site}"
    body = document(title, _header(page), main, _footer(page)).encode()
    return ReadResponse(code, HTML, body, (("ETag", f'"{blake2b(body).hexdigest()[:24]}"'),))


def _header(page: PageContext) -> Html:
    request = page.request
    links = [
        tag("a", name, href=page.href(path), aria_current=_current(path == request.path))
        for path, name in PAGES.items()
    ]
    sites = [
        tag("a", name, href=page.href(request.path, site=name), aria_current=_current(here))
        for name in request.sites
        for here in [name == page.settings.site]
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


def _health(page: PageContext) -> Html:
    """On the first page always, and on the others when something is wrong."""
    status, shown = page.status, page.request.path == "/"
    urgent = [alert for alert in status["open_alerts"] if alert["severity"] != "info"]
    if wrong := problems(status):
        style, head, text, shown = "bad", "The service is unwell:", f"{'; '.join(wrong)}.", True
    elif not status["service"]:
        style, head, text = "", "Stored results.", "No service is running on this data directory."
    elif urgent:
        worst = min(urgent, key=lambda alert: (alert["severity"] != "critical", -alert["ts"]))
        style = "bad" if worst["severity"] == "critical" else "warn"
        head = f"{len(urgent):,} open alert{'s' * (len(urgent) > 1)}."
        text = worst["reason"]
    elif (last := status["last_window"]) and last["failed"]:
        style, head, text = "warn", "An analysis failed", f"in the latest window: {last['failed']}."
    elif not status["feeds"]:
        style, head, text = "warn", "Waiting for events.", "The service is well, but none has come."
    else:
        quiet_s = (status["taken"] - max(feed["arrived"] for feed in status["feeds"])) / 1000
        style, head = "good", "All is well."
        text = f"The last event came {duration_text(max(quiet_s, 0))} ago."
    words = (tag("b", head), f" {text}") if shown else ()
    return tag("section", *words, id="health", class_=f"banner {style}")


def _pending(page: PageContext) -> Iterator[Html]:
    """On every page, since any of them may show a window that is about to change."""
    if first := page.status.get("revising_from"):
        count = page.status["windows_to_revise"]
        head = f"{count:,} window{'s are' if count > 1 else ' is'} waiting to be revised."
        start = f"{page.calendar.local(first):%Y-%m-%d %H:%M}"
        text = f" Results from {start} on may change, since events came late or a file was damaged."
        yield tag("section", tag("b", head), text, id="pending", class_="banner warn")


def _footer(page: PageContext) -> Html:
    level = "Single devices are shown."
    if not page.sees_devices:
        level = "Aggregates only."
        if (least := page.settings.min_count) > 1:
            level = (
                f"Aggregates only: counts under {least} are withheld, and a total may leave out a"
                " few devices so as not to reveal them."
            )
    links = [tag("a", "API", href="api/openapi.json"), tag("a", "Metrics", href="metrics")]
    if not page.sees_devices:
        here = page.href(page.request.path, **page.asked | {LINK_PARAMETER: ""})
        links.append(tag("a", "Sign in to see single devices", href=here))
    if page.request.signed_in:
        links.append(tag("form", tag("button", "Sign out"), method="post", action="sign-out"))
    return tag("footer", tag("span", f"Times are in {page.calendar.zone}. {level}"), *links)
