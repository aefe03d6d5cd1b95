"""A reader process, which makes the pages and the answers of the API."""

import logging
import time
from pathlib import Path

from mobstream.errors import UserError
from mobstream.processes import keep_pandas_out
from mobstream.web import api, pages
from mobstream.web.frame import PAGES
from mobstream.web.requests import HttpError, ReadRequest, ReadResponse
from mobstream.web.view import View

log = logging.getLogger(__name__)

_REMEMBER_S = 300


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


class Answerer:
    """What runs in a reader process. It lets go of what it has cached when nobody asks."""

    def __init__(self) -> None:
        keep_pandas_out()
        self._views, self._asked_at = dict[Path, View](), time.monotonic()

    def answer(self, question: ReadRequest) -> ReadResponse:
        began, self._asked_at = time.process_time(), time.monotonic()
        return answer(question, self._views)._replace(cost_s=time.process_time() - began)

    def idle(self) -> None:
        for view in self._views.values():
            view.heed_erasures()
        while self._views and time.monotonic() - self._asked_at > _REMEMBER_S:
            view = self._views.popitem()[1]
            view.clear()
            view.archive.close()
