"""Routes from the service's HTTP API."""

import http.client
import json
import ssl
import threading
from contextlib import closing, suppress
from http import HTTPStatus
from urllib.parse import quote, urlencode, urlsplit

from mobstream.carrier.cache import RouteCache
from mobstream.carrier.client import NoRoutes
from mobstream.errors import UserError

_TIMEOUT_S = 20  # For each step of a request. Set by hand.


class HttpSource:
    """Asks every `every_s` seconds, and is sent the routes only if they have changed.

    `token` is the device token. It goes to `url` alone: no proxy or redirect is followed. `site`
    chooses among several. Raises `UserError` if the address or the token cannot be right.
    """

    def __init__(self, url: str, token: str, site: str | None = None, every_s: float = 60) -> None:
        try:
            parts = urlsplit(url)
            self._host, self._port = parts.hostname or "", parts.port
            if parts.scheme not in ("http", "https") or parts.username or parts.query:
                raise ValueError
            self._host.encode("idna")
            if not self._host or not self._host.isprintable() or " " in self._host:
                raise ValueError
        except ValueError:
            raise UserError("the server must be http://host:port or https://host:port") from None
        self._token = token.strip()
        if not (self._token and self._token.isascii() and self._token.isprintable()):
            raise UserError("the device token must be one line of ASCII text")
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        self._port = self._port or (443 if self._tls else 80)
        self._shown, self._every_s = f"{parts.scheme}://{parts.netloc}", every_s
        self._path = quote(parts.path.rstrip("/"), safe="/%") + "/api/routes/packed"
        self._parameters = {"site": site} if site else {}

    def update(self, cache: RouteCache, stop: threading.Event) -> float:
        current = cache.current()
        status, body = self._get({"unless": current.version} if current else {})
        if status == HTTPStatus.NO_CONTENT:
            cache.renew()
        elif status != HTTPStatus.OK:
            raise NoRoutes(f"{self._shown} gives no routes: {_reason(status, body)}")
        else:
            try:
                if (message := json.loads(body))["version"] is None:
                    cache.clear()
                    raise NoRoutes(f"{self._shown} has no routes yet")
                cache.replace(message)
            except (ValueError, LookupError, TypeError, RecursionError):
                raise NoRoutes(f"{self._shown} answers, but not with routes") from None
        return self._every_s

    def close(self) -> None:
        """No connection is held between requests."""

    def _get(self, parameters: dict[str, str]) -> tuple[int, bytes]:
        target = f"{self._path}?{urlencode(self._parameters | parameters)}"
        connection = (
            http.client.HTTPSConnection(
                self._host, self._port, timeout=_TIMEOUT_S, context=self._tls
            )
            if self._tls
            else http.client.HTTPConnection(self._host, self._port, _TIMEOUT_S)
        )
        try:
            with closing(connection):
                connection.request("GET", target, None, {"Authorization": f"Bearer {self._token}"})
                response = connection.getresponse()
                return response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            why = getattr(error, "strerror", None) or "it does not answer"
            raise NoRoutes(f"cannot reach {self._shown}: {why}") from None


def _reason(status: int, body: bytes) -> str:
    if status == HTTPStatus.UNAUTHORIZED:
        return "it does not know this token"
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        if (said := str(json.loads(body)["error"])).isprintable():
            return said[:200]
    return f"status {status}"
