"""The HTTP routes, webhooks included. Whatever needs results is passed to a reader process."""

import asyncio
import hmac
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from importlib.resources import files
from typing import Any, cast
from urllib.parse import parse_qs, parse_qsl, urlencode

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from mobstream.intake.listeners.webhooks import MAX_REQUESTS, PATIENCE_S, Webhooks
from mobstream.intake.messages import MAX_MESSAGE_BYTES
from mobstream.journal.records import now_ms
from mobstream.status import CHECKS, Status, problems
from mobstream.web import metrics
from mobstream.web.access import LINK_PARAMETER, SESSION_S, Access, signature
from mobstream.web.frame import ACTIONS, BUSY, FORM_KEY, PAGES, render, sign_in_page
from mobstream.web.listener import HostedSite, HttpListener
from mobstream.web.readers import Readers
from mobstream.web.requests import HTML, PLAN_MEDIA_TYPES, HttpError, ReadRequest, ReadResponse

log = logging.getLogger(__name__)

_SECURITY_HEADERS = {
    b"content-security-policy": b"default-src 'none'; script-src 'self'; style-src 'self';"
    b" img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none';"
    b" frame-ancestors 'none'",
    b"cache-control": b"no-store",
    b"cross-origin-resource-policy": b"same-origin",
    b"referrer-policy": b"no-referrer",
    b"x-content-type-options": b"nosniff",
}
_PLAN_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline';"
    " sandbox",
    "Cache-Control": "private, max-age=600",
}
_PUBLIC_HEADERS = {
    "Access-Control-Allow-Origin": "*",
    "Cache-Control": "public, max-age=30",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
    "Cross-Origin-Resource-Policy": "cross-origin",
}
_OPEN_TO_ANY_HOST = ("/in/", "/public/")
_STATIC = {
    "dashboard.css": ("mobstream.web.static", "text/css"),
    "dashboard.js": ("mobstream.web.static", "text/javascript"),
    "icon.svg": ("mobstream.web.static", "image/svg+xml"),
    "plots.css": ("mobstream.report", "text/css"),
}
_MAX_BODY_BYTES = 1 << 20  # Of a request to the API. Set by hand.
_MAX_FORM_BYTES = 1 << 14


async def read_body(request: Request, max_bytes: int) -> bytes:
    """The whole body. Raises `HttpError` if it has no stated length, is too long or is cut off."""
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or "transfer-encoding" in request.headers:
        raise HttpError(411, "the request needs a Content-Length")
    if int(length) > max_bytes:
        raise HttpError(413, f"the request may have {max_bytes:,} bytes at most")
    body, stream = bytearray(), request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(stream, b""), PATIENCE_S):
            body += chunk
    except (ClientDisconnect, TimeoutError):
        raise HttpError(400, "the request was cut short") from None
    return bytes(body)


class _WebhookRoutes:
    """The webhooks at `/in/<feed>` and `/in/<site>/<feed>`.

    Their senders prove the feeds' own secrets, so neither the Host check nor a token applies.
    """

    def __init__(self, sites: dict[str, Webhooks]) -> None:
        feeds = [(site, name, hooks) for site, hooks in sites.items() for name in hooks.configs]
        names = [name for _, name, _ in feeds]
        self._paths = {f"{site}/{name}": (hooks, name) for site, name, hooks in feeds}
        self._paths |= {name: (hooks, name) for _, name, hooks in feeds if names.count(name) == 1}
        self._slots = asyncio.Semaphore(MAX_REQUESTS)
        self._threads = ThreadPoolExecutor(MAX_REQUESTS)

    def close(self) -> None:
        self._threads.shutdown()

    async def answer(self, request: Request) -> Response:
        hook = self._paths.get(request.path_params["feed"].rstrip("/"))
        if request.method == "POST":
            status = await self._take(request, hook)
        elif greeting := hook and hook[0].configs[hook[1]].feed.greeting():
            return PlainTextResponse(str(greeting))
        else:
            status = HTTPStatus.METHOD_NOT_ALLOWED if hook else HTTPStatus.NOT_FOUND
        return PlainTextResponse(status.phrase, status)

    async def _take(self, request: Request, hook: tuple[Webhooks, str] | None) -> HTTPStatus:
        try:
            await asyncio.wait_for(self._slots.acquire(), PATIENCE_S)
        except TimeoutError:
            return HTTPStatus.SERVICE_UNAVAILABLE
        try:
            body = await read_body(request, MAX_MESSAGE_BYTES)
            if not hook:
                return HTTPStatus.NOT_FOUND
            taking = self._threads.submit(hook[0].take, hook[1], dict(request.headers), body)
            return await asyncio.wrap_future(taking)
        except HttpError as http_error:
            return HTTPStatus(http_error.status)
        finally:
            self._slots.release()


class Application:
    """The ASGI application of one listener. Close it to end its threads and reader processes."""

    def __init__(self, listener: HttpListener) -> None:
        self._listener, self._guard = listener, listener.guard
        self._hooks, self.readers = _WebhookRoutes(listener.webhooks), Readers()
        self._cookie = f"mobstream{listener.number}"  # Browsers share cookies among a host's ports.
        routes = [Route("/in/{feed:path}", self._hooks.answer, methods=["GET", "POST"])]
        if listener.sites:
            routes += [
                *(Route(path, self._page) for path in PAGES),
                *(Route(path, self._take_token, methods=["POST"]) for path in (*PAGES, "/sign-in")),
                Route("/healthz", self._health),
                Route("/metrics", self._metrics),
                Route("/api/routes/decide", self._api, methods=["POST"]),
                Route("/api/routes/packed", self._api),
                *(Route(path, self._api) for path in ("/api", "/api/", "/openapi.json")),
                Route("/api/{table}", self._api),
                Route("/sign-in", self._ask_for_token),
                Route("/sign-out", self._sign_out, methods=["POST"]),
                Route(ACTIONS, self._act, methods=["POST"]),
                *(Route(path, self._busy) for path in (BUSY, BUSY.replace(".json", ".html"))),
                Route("/plans/{key}", self._plan),
                Route("/static/{name}", self._static),
            ]
        handlers: dict[Any, Any] = dict.fromkeys(
            (HttpError, HTTPException, Exception), self._on_error
        )
        self._routes = Starlette(routes=routes, exception_handlers=handlers)
        self._routes.router.redirect_slashes = False

    def close(self) -> None:
        self.readers.close()
        self._hooks.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = list((_SECURITY_HEADERS | dict(message["headers"])).items())
            await send(message)

        if scope["path"].startswith(_OPEN_TO_ANY_HOST) or self._guard.knows_host(
            Request(scope).headers
        ):
            await self._routes(scope, receive, send_with_headers)
        else:
            http_error = HttpError(403, "this host name is not in http.allowed_hosts")
            await _to_starlette(http_error.response())(scope, receive, send_with_headers)

    async def _on_error(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            http_error = HttpError(
                error.status_code, f"{error.detail.lower()}; /api lists what there is"
            )
        elif isinstance(error, HttpError):
            http_error = error
        else:
            log.error("a request failed", exc_info=error)
            http_error = HttpError(500, "the request failed; the service's log says why")
        response = http_error.response()
        if http_error.status == 401 and request.scope["path"] in PAGES:
            response = response._replace(media_type=HTML, body=sign_in_page().encode())
        return _to_starlette(response)

    def _session(self, request: Request) -> str | None:
        return request.cookies.get(self._cookie)

    def _access(self, request: Request) -> Access:
        if self._guard.is_shut:
            raise HttpError(403, "only webhooks are served here until http.token_file is set")
        if not (access := self._guard.access(request.headers, self._session(request))):
            raise HttpError(401, "this needs a valid token, as `Authorization: Bearer <token>`")
        return access

    def _site(self, request: Request, *, must_choose: bool = False) -> HostedSite:
        sites = self._listener.sites
        default = None if must_choose and len(sites) > 1 else next(iter(sites))
        if (name := request.query_params.get("site", default)) not in sites:
            raise HttpError(404 if name else 400, f"site must be one of {', '.join(sites)}")
        return sites[name]

    def _read_request(self, request: Request, site: HostedSite, access: Access) -> ReadRequest:
        path, parameters = request.scope["path"], tuple(request.query_params.multi_items())
        sites, signed_in = (
            tuple(self._listener.sites),
            bool(self._guard.of_session(self._session(request))),
        )
        return ReadRequest(site.source, path, parameters, access, sites=sites, signed_in=signed_in)

    async def _page(self, request: Request) -> Response:
        if LINK_PARAMETER in request.query_params:
            return await self._follow_link(request)
        access, site = self._access(request), self._site(request)
        if request.scope["path"] == "/device" and access < Access.DEVICES:
            return _form(403, "This page is about single devices, and needs the device token.")
        read = self._read_request(request, site, access)
        site_status, erasure = await asyncio.to_thread(lambda: (site.status(), site.last_erasure()))
        # A response is not shared across an erasure, or a change in health.
        key = (
            site.source.path,
            read.path,
            read.parameters,
            access,
            read.signed_in,
            erasure,
            len(problems(site_status)),
        )
        response = await self.readers.page(key, read._replace(status=site_status))
        if ("ETag", request.headers.get("if-none-match")) in response.headers:
            return Response(status_code=304)
        if response.media_type == HTML:
            blank, own = (FORM_KEY.format(key).encode() for key in ("", self._form_key(request)))
            response = response._replace(body=response.body.replace(blank, own))
        return _to_starlette(response)

    def _form_key(self, request: Request) -> str:
        """Only a page of this session has it, so a form on another site cannot send it."""
        return signature(session, "form") if (session := self._session(request)) else ""

    async def _act(self, request: Request) -> Response:
        body = await read_body(request, _MAX_FORM_BYTES)
        form = dict(parse_qsl(body.decode(errors="replace")))
        # Only one of our own pages can be returned to.
        path, _, query = form.get("back", "").removeprefix(".").partition("?")
        back = f".{path}?{urlencode(parse_qsl(query))}".removesuffix("?") if path in PAGES else "./"
        try:
            read = self._read_request(request, self._site(request), self._access(request))
            self._check_origin(request, form.get("form-key", ""))
            response = await self.readers.act(read._replace(body=body))
        except HttpError as error:
            response = error.response()
        if response.status == HTTPStatus.NO_CONTENT:
            return RedirectResponse(back, 303)
        why = json.loads(response.body)["error"]
        return Response(
            render("refused.html", why=why, back=back), response.status, media_type=HTML
        )

    def _check_origin(self, request: Request, form_key: str) -> None:
        """A browser must show that the form was ours. A script with a token has no `Origin`."""
        headers, expected = request.headers, self._form_key(request)
        fetched_from = headers.get("sec-fetch-site", "" if "origin" in headers else "same-origin")
        if headers.get("authorization", "").lower().startswith("bearer "):
            genuine = fetched_from == "same-origin"
        else:
            genuine = fetched_from in ("", "same-origin") and bool(expected)
            genuine &= hmac.compare_digest(form_key.encode(errors="replace"), expected.encode())
        if not genuine:
            raise HttpError(403, "the form did not come from a page on which you are signed in")

    async def _busy(self, request: Request) -> Response:
        """It needs no token, so all callers share one answer, whatever they ask for."""
        sites = {n: s for n, s in self._listener.sites.items() if s.source.settings.public_places}
        name = request.query_params.get("site", next(iter(sites), ""))
        if name not in sites:
            return JSONResponse(
                {"error": "no place is public; see http.public_places"}, 404, _PUBLIC_HEADERS
            )
        taken = cast(Status, {"taken": now_ms()})
        read = ReadRequest(sites[name].source, BUSY, (), Access.AGGREGATES, status=taken)
        if (response := await self.readers.page((BUSY, name), read)).status != HTTPStatus.OK:
            return JSONResponse(
                {"error": "the counts cannot be read just now"}, 503, _PUBLIC_HEADERS
            )
        busy = json.loads(response.body)
        if wanted := {place.casefold() for place in request.query_params.getlist("place")}:
            busy["places"] = [row for row in busy["places"] if row["place"].casefold() in wanted]
            if len(busy["places"]) < len(wanted):
                return JSONResponse({"error": "that is no public place"}, 404, _PUBLIC_HEADERS)
        if request.scope["path"] == BUSY:
            return JSONResponse(busy, headers=_PUBLIC_HEADERS)
        return Response(render("busy.html", **busy), 200, _PUBLIC_HEADERS, HTML)

    async def _api(self, request: Request) -> Response:
        access, posted = self._access(request), request.method == "POST"
        of_a_site = request.scope["path"].removeprefix("/api") not in ("", "/", "/openapi.json")
        read = self._read_request(request, self._site(request, must_choose=of_a_site), access)
        body = await read_body(request, _MAX_BODY_BYTES) if posted else b""
        return _to_starlette(await self.readers.api.ask(read._replace(body=body)))

    async def _health(self, request: Request) -> Response:
        """It needs no token, so it tells a stranger only which parts are failing."""
        skipped = set(filter(None, request.query_params.get("skip", "").split(",")))
        if skipped - set(CHECKS):
            raise HttpError(400, f"skip takes some of {', '.join(CHECKS)}")
        sites = {
            name: {part: problem for part, problem in site.checks().items() if part not in skipped}
            for name, site in self._listener.sites.items()
        }
        failing = sorted({part for found in sites.values() for part in found if found[part]})
        known = self._guard.access(request.headers, self._session(request))
        report = {"ok": not failing, "failing": failing} | ({"sites": sites} if known else {})
        return JSONResponse(report, 503 if failing else 200)

    async def _metrics(self, request: Request) -> Response:
        self._access(request)
        sites = self._listener.sites.values()
        text = await asyncio.to_thread(lambda: metrics.exposition([s.status() for s in sites]))
        return Response(text, media_type=metrics.MEDIA_TYPE)

    async def _ask_for_token(self, _request: Request) -> Response:
        return _form(200)

    async def _take_token(self, request: Request) -> Response:
        form = parse_qs((await read_body(request, _MAX_FORM_BYTES)).decode(errors="replace"))
        if access := self._guard.of_token(form.get("token", [""])[0]):
            return await self._sign_in(request, access)
        return _form(403, "That is not a token of this service.")

    async def _follow_link(self, request: Request) -> Response:
        """With no code, the link only asks for the form."""
        if not (code := request.query_params[LINK_PARAMETER]):
            return _form(200)
        if access := self._guard.of_link(code):
            return await self._sign_in(request, access)
        if self._guard.of_session(self._session(request)) is Access.DEVICES:
            return _back_to_the_page(request)
        return _form(403, "That link has expired, or was made with another token.")

    async def _sign_in(self, request: Request, access: Access) -> Response:
        try:
            session = await asyncio.to_thread(self._guard.start_session, access)
        except OSError as error:
            why = f"The session cannot be stored in the data directory: {error.strerror}."
            return _form(503, why)
        self._guard.end_session(self._session(request))
        response = _back_to_the_page(request)
        secure = request.headers.get("x-forwarded-proto") == "https"
        # Under "strict", a link in a mail or a chat would arrive without the cookie.
        response.set_cookie(
            self._cookie, session, SESSION_S, secure=secure, httponly=True, samesite="lax"
        )
        return response

    async def _sign_out(self, request: Request) -> Response:
        self._guard.end_session(self._session(request))
        response = RedirectResponse("sign-in", 303)
        response.delete_cookie(self._cookie)
        return response

    async def _plan(self, request: Request) -> Response:
        self._access(request)
        try:
            images = {plan.key: plan.image for plan in self._site(request).source.plans}
            image = images[request.path_params["key"]]
            body = await asyncio.to_thread(image.read_bytes)
        except (KeyError, OSError):
            raise HttpError(404, "there is no such floor plan") from None
        return Response(body, 200, _PLAN_HEADERS, PLAN_MEDIA_TYPES[image.suffix.lower()])

    async def _static(self, request: Request) -> Response:
        if (name := request.path_params["name"]) not in _STATIC:
            raise HTTPException(404)
        package, media_type = _STATIC[name]
        return Response(files(package).joinpath(name).read_bytes(), media_type=media_type)


def _form(status: int, complaint: str = "") -> Response:
    return Response(sign_in_page(complaint), status, media_type=HTML)


def _back_to_the_page(request: Request) -> Response:
    """Without a link's code, so that it stays out of the address bar and of bookmarks."""
    path = request.scope["path"] if request.scope["path"] in PAGES else "/"
    kept = [pair for pair in request.query_params.multi_items() if pair[0] != LINK_PARAMETER]
    return RedirectResponse(f".{path}{'?' * bool(kept)}{urlencode(kept)}", 303)


def _to_starlette(response: ReadResponse) -> Response:
    return Response(response.body, response.status, dict(response.headers), response.media_type)
