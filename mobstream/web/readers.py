"""The server's handle on the processes that read results, and the answers that it shares.

Reading and drawing happen outside the service, at a lower priority, so they never hold its GIL.
"""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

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
        self._process: subprocess.Popen[bytes] | None = None
        self._waiting, self._closed = 0, False

    def warm_up(self) -> None:
        self._thread.submit(self._connection)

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
        if process := self._process:
            process.kill()
        self._thread.shutdown()
        self._end()

    def _ask(self, question: ReadRequest) -> ReadResponse:
        try:
            connection = self._connection()
            connection.send(question)
            if connection.poll(_LONGEST_ANSWER_S):
                answer: ReadResponse = connection.recv()
                return answer
        except (OSError, EOFError):
            pass
        self._end()
        raise HttpError(503, "the results could not be read just now; try again")

    def _connection(self) -> Connection:
        if self._closed:
            raise EOFError
        if not self._process or self._process.poll() is not None:
            self._end()
            ours, theirs = socket.socketpair()
            self._ours = Connection(ours.detach())
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "mobstream.web.reader_process"],
                    stdin=theirs.fileno(),
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
                    process_group=0,  # Ctrl-C is for the service.
                )
        return self._ours

    def _end(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._ours.close()
            self._process = None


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
