"""A reader process. Questions come on the socket that is its stdin, and it ends when that does."""

import logging
import os
import time
from multiprocessing.connection import Connection
from pathlib import Path

from mobstream.errors import UserError
from mobstream.pipeline.process_memory import keep_pandas_out
from mobstream.web import api, pages
from mobstream.web.frame import PAGES
from mobstream.web.requests import HttpError, ReadRequest, ReadResponse
from mobstream.web.view import View

log = logging.getLogger(__name__)

_LOOK_S, _REMEMBER_S = 2, 300


def answer(question: ReadRequest, views: dict[Path, View]) -> ReadResponse:
    try:
        if question.source.path not in views:
            views[question.source.path] = View(question.source)
        (view := views[question.source.path]).heed_erasures()
        return (pages.answer if question.path in PAGES else api.answer)(question, view)
    except HttpError as refusal:
        return refusal.answer()
    except UserError as error:
        return HttpError(400, str(error)).answer()
    except Exception:
        log.exception("cannot answer a request for %r", question.path)
        return HttpError(500, "the results could not be read; the service's log says why").answer()


def main() -> None:
    os.nice(5)  # Events come first when cores are short.
    logging.basicConfig(format="mobstream: %(message)s")
    keep_pandas_out()
    server, views, asked_at = Connection(0), dict[Path, View](), time.monotonic()
    try:
        while True:
            if server.poll(_LOOK_S):
                began, asked_at = time.process_time(), time.monotonic()
                found = answer(server.recv(), views)
                server.send(found._replace(cost_s=time.process_time() - began))
                continue
            for view in views.values():
                view.heed_erasures()
            if time.monotonic() - asked_at > _REMEMBER_S:
                while views:
                    view = views.popitem()[1]
                    view.clear()
                    view.archive.close()
    except (EOFError, ConnectionError):
        os._exit(0)


if __name__ == "__main__":
    main()
