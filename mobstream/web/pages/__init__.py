"""The dashboard's pages. Each is a function from a `PageContext` to the values for its template."""

from collections.abc import Callable
from hashlib import blake2b

from mobstream.errors import UserError
from mobstream.model.units import duration_text
from mobstream.report.markup import templates
from mobstream.results.progress import LAST_ERASURE
from mobstream.web.access import LINK_PARAMETER
from mobstream.web.frame import PAGES, render
from mobstream.web.pages import (
    alerts,
    aps,
    banner,
    device,
    evidence,
    maps,
    now,
    occupancy,
    place,
    rooms,
    windows,
)
from mobstream.web.pages.context import FOLLOWING, PageContext, Values, duration, number, percent
from mobstream.web.requests import CSV, HTML, HttpError, ReadRequest, ReadResponse
from mobstream.web.view import View

_VALUES: dict[str, Callable[[PageContext], Values]] = {
    "/": now.values,
    "/map": maps.values,
    "/place": place.values,
    "/rooms": rooms.values,
    "/aps": aps.values,
    "/alerts": lambda page: (evidence if "id" in page.asked else alerts).values(page),
    "/device": device.values,
    "/windows": windows.values,
}
_ENVIRONMENT = templates("mobstream.web")
_ENVIRONMENT.filters |= {"number": number, "percent": percent, "duration": duration}
_ENVIRONMENT.filters |= {"roughly": duration_text, "against_usual": occupancy.against_usual}
_ENVIRONMENT.globals |= {"PAGES": PAGES, "KINDS": occupancy.KINDS, "COLOURS": occupancy.COLOURS}
_ENVIRONMENT.globals |= {"LINK_PARAMETER": LINK_PARAMETER, "FOLLOWING": FOLLOWING}


def answer(request: ReadRequest, view: View) -> ReadResponse:
    """The page, or the list of it that `download` names. A mistake gives a page that says why."""
    page, status = PageContext(request, view), 200
    try:
        values = _VALUES[request.path](page)
        if name := page.asked.get("download"):
            return _download(page, name)
    except (UserError, HttpError) as error:
        status = error.status if isinstance(error, HttpError) else 400
        values = {"template": "message.html", "message": str(error), "status": status}
        page.forget_mistakes()
    banners = {"health": banner.health(page), "pending": banner.revisions(page)}
    banners["expired"] = banner.expired(page)
    erasure = view.archive.progress.counter(LAST_ERASURE) or 0
    body = render(
        values["template"], page=page, banners=banners, erasure=erasure, **values
    ).encode()
    headers = (("ETag", f'"{blake2b(body).hexdigest()[:24]}"'),)
    return ReadResponse(status, HTML, body, headers, partial=page.partial)


def _download(page: PageContext, name: str) -> ReadResponse:
    if name not in page.listings:
        raise HttpError(404, "this page has no such list")
    file = f"{page.listings[name].name}-{page.when(page.moment.ts, '%Y-%m-%d')}.csv"
    disposition = ("Content-Disposition", f'attachment; filename="{file}"')
    return ReadResponse(200, CSV, page.listings[name].csv(), (disposition,))
