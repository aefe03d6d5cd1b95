"""The HTTP side of the webhooks at `/in/<feed>`, or `/in/<site>/<feed>`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response

from mobstream.intake.listeners.webhooks import MAX_REQUESTS, PATIENCE_S, Webhooks
from mobstream.intake.messages import MAX_MESSAGE_BYTES
from mobstream.web.questions import Refusal


async def read_body(request: Request, most_bytes: int) -> bytes:
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or "transfer-encoding" in request.headers:
        raise Refusal(411, "the request needs a Content-Length")
    if int(length) > most_bytes:
        raise Refusal(413, f"the request may have {most_bytes:,} bytes at most")
    body, stream = bytearray(), request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(stream, b""), PATIENCE_S):
            body += chunk
    except (ClientDisconnect, TimeoutError):
        raise Refusal(400, "the request was cut short") from None
    return bytes(body)


class Hooks:
    """They prove their own secrets, so neither the Host check nor a token applies."""

    def __init__(self, sites: dict[str, Webhooks]) -> None:
        feeds = [(site, name, hooks) for site, hooks in sites.items() for name in hooks.channels]
        names = [name for _, name, _ in feeds]
        self._paths = {f"{site}/{name}": (hooks, name) for site, name, hooks in feeds}
        self._paths |= {name: (hooks, name) for _, name, hooks in feeds if names.count(name) == 1}
        self._room = asyncio.Semaphore(MAX_REQUESTS)
        self._threads = ThreadPoolExecutor(MAX_REQUESTS)

    def close(self) -> None:
        self._threads.shutdown()

    async def answer(self, request: Request) -> Response:
        hook = self._paths.get(request.path_params["feed"].rstrip("/"))
        if request.method == "POST":
            status = await self._take(request, hook)
        elif greeting := hook and hook[0].channels[hook[1]].feed.greeting():
            return PlainTextResponse(str(greeting))
        else:
            status = HTTPStatus.METHOD_NOT_ALLOWED if hook else HTTPStatus.NOT_FOUND
        return PlainTextResponse(status.phrase, status)

    async def _take(self, request: Request, hook: tuple[Webhooks, str] | None) -> HTTPStatus:
        try:
            await asyncio.wait_for(self._room.acquire(), PATIENCE_S)
        except TimeoutError:
            return HTTPStatus.SERVICE_UNAVAILABLE
        try:
            body = await read_body(request, MAX_MESSAGE_BYTES)
            if not hook:
                return HTTPStatus.NOT_FOUND
            taking = self._threads.submit(hook[0].take, hook[1], dict(request.headers), body)
            return await asyncio.wrap_future(taking)
        except Refusal as refusal:
            return HTTPStatus(refusal.status)
        finally:
            self._room.release()
