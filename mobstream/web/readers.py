"""The server's handle on the processes that read results, and the answers that it shares.

Reading and drawing happen outside the service, at a lower priority, so they never hold its GIL.
"""

import asyncio
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from mobstream.processes import ChildDied, ChildProcess
from mobstream.web.requests import HttpError, ReadRequest, ReadResponse

_MOST_WAITING = 64
_LONGEST_ANSWER_S = 120
_KEPT_S = (2.0, 20.0)
_KEPT_FOR_ITS_COST = 100
"""So one page, however many watch it, takes about a hundredth of a core."""


class _Reader:
    """Answers one question at a time. It starts when first needed, and again if it has died."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        # Events come first when cores are short.
        self._child = ChildProcess("mobstream.web.reader_process:Answerer", niceness=5)
        self._waiting, self._closed = 0, False

    def warm_up(self) -> None:
        self._thread.submit(self._child.start)

    async def ask(self, question: ReadRequest) -> ReadResponse:
        if self._waiting >= _MOST_WAITING or self._closed:
            raise HttpError(503, "too many requests are waiting; try again")
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(self._ask, question))
        finally:
            self._waiting -= 1

    def close(self) -> None:
        self._closed = True
        self._child.kill()
        self._thread.shutdown()
        self._child.close()

    def _ask(self, question: ReadRequest) -> ReadResponse:
        if not self._closed:
            with suppress(ChildDied):
                self._child.ask("answer", question)
                if self._child.has_answered(within_s=_LONGEST_ANSWER_S):
                    answer: ReadResponse = self._child.answer()
                    return answer
            self._child.close()
        raise HttpError(503, "the results could not be read just now; try again")


class Readers:
    """One for pages and one for the API, so that a bulk download holds up no dashboard."""

    def __init__(self) -> None:
        self._pages, self.api = _Reader(), _Reader()
        self._shared: dict[Hashable, asyncio.Task[ReadResponse]] = {}

    def warm_up(self) -> None:
        self._pages.warm_up()

    async def page(self, key: Hashable, question: ReadRequest) -> ReadResponse:
        """All who ask with one key get one answer, while it is made and for some seconds after."""
        if key not in self._shared:
            self._shared[key] = asyncio.create_task(self._make(key, question))
        return await asyncio.shield(self._shared[key])

    def close(self) -> None:
        self._pages.close()
        self.api.close()

    async def _make(self, key: Hashable, question: ReadRequest) -> ReadResponse:
        kept_s = 0.0
        try:
            answer = await self._pages.ask(question)
            kept_s = min(max(answer.cost_s * _KEPT_FOR_ITS_COST, _KEPT_S[0]), _KEPT_S[1])
        except HttpError as refusal:
            answer = refusal.answer()
        finally:
            asyncio.get_running_loop().call_later(kept_s, self._shared.pop, key)
        return answer
