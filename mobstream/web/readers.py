"""The processes that read results, the server's handles on them, and the responses that it shares.

Reading and drawing happen outside the service, at a lower priority, so they never hold its GIL.
"""

import asyncio
import logging
import time
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from mobstream.errors import UserError
from mobstream.processes import ChildDied, ChildProcess, keep_pandas_out
from mobstream.web.frame import ACTIONS, BUSY, PAGES
from mobstream.web.requests import HttpError, ReadRequest, ReadResponse

log = logging.getLogger(__name__)

# These limits are set by hand.
_IDLE_S = 300  # With no request for this long, a reader drops its caches.
_MAX_WAITING = 64  # Requests for one reader. Further ones get 503.
_LONGEST_ANSWER_S = 120
_KEPT_S = (2.0, 20.0)  # The shortest and the longest time for which a page is reused.
_KEPT_PER_COST = 100
"""So one page, however many watch it, takes about a hundredth of a core."""


class ReaderProcess:
    """What runs in a reader process. It lets go of what it has cached when nobody asks."""

    def __init__(self) -> None:
        # These load Arrow, which the server's own process does without.
        from mobstream.web import actions, api, pages, public
        from mobstream.web.view import View

        keep_pandas_out()
        self._answers = dict.fromkeys(PAGES, pages.answer) | {ACTIONS: actions.answer}
        self._answers[BUSY] = public.answer
        self._api, self._open = api.answer, View
        self._views, self._asked_at = dict[Path, View](), time.monotonic()

    def answer(self, request: ReadRequest) -> ReadResponse:
        """A page or an answer of the API. A failure is a response too."""
        began, self._asked_at = time.process_time(), time.monotonic()
        return self._answer(request)._replace(cost_s=time.process_time() - began)

    def idle(self) -> None:
        """Drop what an erasure has outdated, and everything once no request has come for long."""
        for view in self._views.values():
            view.clear_if_erased()
        while self._views and time.monotonic() - self._asked_at > _IDLE_S:
            view = self._views.popitem()[1]
            view.clear()
            view.archive.close()

    def _answer(self, request: ReadRequest) -> ReadResponse:
        try:
            if request.source.path not in self._views:
                self._views[request.source.path] = self._open(request.source)
            (view := self._views[request.source.path]).clear_if_erased()
            return self._answers.get(request.path, self._api)(request, view)
        except HttpError as error:
            return error.response()
        except UserError as error:
            return HttpError(400, str(error)).response()
        except Exception:
            log.exception("cannot answer a request for %r", request.path)
            why = "the results could not be read; the service's log says why"
            return HttpError(500, why).response()


class _Handle:
    """Asks a reader one request at a time. It starts it when needed, and again if it has died."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        # Events come first when cores are short.
        self._child = ChildProcess("mobstream.web.readers:ReaderProcess", niceness=5)
        self._waiting, self._closed = 0, False

    def warm_up(self) -> None:
        self._thread.submit(self._child.start)

    async def ask(self, request: ReadRequest) -> ReadResponse:
        if self._waiting >= _MAX_WAITING or self._closed:
            raise HttpError(503, "too many requests are waiting; try again")
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(self._ask, request))
        finally:
            self._waiting -= 1

    def close(self) -> None:
        self._closed = True
        self._child.kill()
        self._thread.shutdown()
        self._child.close()

    def _ask(self, request: ReadRequest) -> ReadResponse:
        if not self._closed:
            with suppress(ChildDied):
                self._child.ask("answer", request)
                if self._child.has_answered(within_s=_LONGEST_ANSWER_S):
                    response: ReadResponse = self._child.answer()
                    return response
            self._child.close()
        raise HttpError(503, "the results could not be read just now; try again")


class Readers:
    """One for pages and one for the API, so that a bulk download holds up no dashboard."""

    def __init__(self) -> None:
        self._pages, self.api = _Handle(), _Handle()
        self._shared: dict[Hashable, asyncio.Task[ReadResponse]] = {}
        self._actions = 0

    def warm_up(self) -> None:
        self._pages.warm_up()

    async def act(self, request: ReadRequest) -> ReadResponse:
        """Do what a form says. No page that was made before is given out after it."""
        try:
            return await self._pages.ask(request)
        finally:
            self._actions += 1

    async def page(self, key: Hashable, request: ReadRequest) -> ReadResponse:
        """All who ask with one key get one answer, while it is made and for some seconds after."""
        if (key := (key, self._actions)) not in self._shared:
            self._shared[key] = asyncio.create_task(self._make(key, request))
        return await asyncio.shield(self._shared[key])

    def close(self) -> None:
        self._pages.close()
        self.api.close()

    async def _make(self, key: Hashable, request: ReadRequest) -> ReadResponse:
        kept_s = 0.0
        try:
            response = await self._pages.ask(request)
            if not response.partial:
                kept_s = min(max(response.cost_s * _KEPT_PER_COST, _KEPT_S[0]), _KEPT_S[1])
        except HttpError as error:
            response = error.response()
        finally:
            asyncio.get_running_loop().call_later(kept_s, self._shared.pop, key)
        return response
