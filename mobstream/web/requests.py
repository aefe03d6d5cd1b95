"""What passes between the server and the processes that read results for it."""

import json
from pathlib import Path
from typing import NamedTuple

from mobstream.settings.declarations import Settings
from mobstream.status import Status
from mobstream.web.access import Access
from mobstream.web.plans import Plan

JSON, HTML = "application/json", "text/html; charset=utf-8"


class SiteSource(NamedTuple):
    path: Path
    settings: Settings
    plans: tuple[Plan, ...]


class ReadRequest(NamedTuple):
    source: SiteSource
    path: str
    parameters: tuple[tuple[str, str], ...]
    access: Access
    body: bytes = b""
    vitals: Status | None = None
    sites: tuple[str, ...] = ()
    """All that the port serves."""
    signed_in: bool = False


class ReadResponse(NamedTuple):
    status: int
    media_type: str
    body: bytes
    headers: tuple[tuple[str, str], ...] = ()
    cost_s: float = 0
    """The processor time that it took."""


class HttpError(Exception):
    """A request that cannot be answered, with its status and a sentence for the user."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def answer(self) -> ReadResponse:
        challenge = (("WWW-Authenticate", "Bearer"),) if self.status == 401 else ()
        return ReadResponse(self.status, JSON, json.dumps({"error": str(self)}).encode(), challenge)


def need_devices(access: Access, what: str) -> None:
    if access < Access.DEVICES:
        raise HttpError(403, f"{what} is about single devices, and needs the device token")
