"""Who may see what: the Host check, the two tokens, and the sessions that they open."""

import hmac
import ipaddress
import time
from collections.abc import Callable, Mapping
from enum import IntEnum
from pathlib import Path

from mobstream.config import Settings
from mobstream.errors import UserError
from mobstream.web.sessions import Sessions
from mobstream.web.tokens import given_token, is_valid_code, sign_in_link, stored_token

_FROM_A_PROXY = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


class Access(IntEnum):
    NONE = 0
    AGGREGATES = 1
    DEVICES = 2


def is_loopback(host: str) -> bool:
    """
    >>> [is_loopback(host) for host in ("localhost", "::1", "0.0.0.0", "127.0.0.1.example.org")]
    [True, True, False, False]
    """
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


class Guard:
    """Decides what a request may see.

    `folder` is the data directory, which keeps the sessions, and the device token unless the
    settings give one. A port that takes only webhooks has none, and lets nobody in. `clock` gives
    epoch seconds. Raises `UserError` if a token is weak, or the two are the same.
    """

    def __init__(
        self, settings: Settings, folder: Path | None, clock: Callable[[], float] = time.time
    ) -> None:
        self._on_loopback, self._clock = is_loopback(settings.http_host), clock
        self._names = {name.lower() for name in settings.allowed_hosts}
        aggregates = given_token("http.token", settings.token, settings.token_file)
        devices = given_token(
            "http.device_token", settings.device_token, settings.device_token_file
        )
        self._has_given_token = bool(aggregates or devices)
        self.is_shut = not (folder and (self._on_loopback or self._has_given_token))
        """Other machines are let in only once the operator has chosen a token for them."""
        self._tokens: dict[Access, str] = {}
        self._sessions: dict[Access, Sessions] = {}
        if folder and not self.is_shut:
            self._tokens[Access.DEVICES] = devices or stored_token(folder)
            self._tokens |= {Access.AGGREGATES: aggregates} if aggregates else {}
            if aggregates == self._tokens[Access.DEVICES]:
                raise UserError("http.token and http.device_token must differ")
            # A folder each, so that readers of aggregates cannot crowd the others out.
            for access, token in self._tokens.items():
                self._sessions[access] = Sessions(folder / f"{access.name.lower()}.sessions", token)

    def knows_host(self, headers: Mapping[str, str]) -> bool:
        """A page on another site can point its own name at loopback, so the name must be ours."""
        host = _host(headers)
        if is_loopback(host) or host in self._names:
            return True
        return not self._on_loopback and (not self._names or _address(host) is not None)

    def access(self, headers: Mapping[str, str], session: str | None) -> Access:
        """What a request may see. A wrong bearer token gets nothing, even where none is needed."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.of_token(token)
        # A proxy can pass for a local user, so being local never opens more than aggregates.
        proxied = any(name in headers for name in _FROM_A_PROXY)
        local = self._on_loopback and is_loopback(_host(headers)) and not proxied
        free = local and not self.is_shut and Access.AGGREGATES not in self._tokens
        return self.of_session(session) or (Access.AGGREGATES if free else Access.NONE)

    def of_token(self, token: str) -> Access:
        """What a token opens. It is compared in constant time."""
        given = token.strip().encode(errors="replace")
        return self._best(lambda access: hmac.compare_digest(given, self._tokens[access].encode()))

    def of_link(self, code: str) -> Access:
        """What the code in a sign-in link opens now."""
        return self._best(lambda access: is_valid_code(code, self._tokens[access], self._clock()))

    def of_session(self, session: str | None) -> Access:
        """What the id in a browser's cookie opens now."""
        if not session:
            return Access.NONE
        return self._best(lambda access: self._sessions[access].is_open(session, self._clock()))

    def start_session(self, access: Access) -> str:
        """The id for a browser's cookie. Raises `OSError` if the session cannot be stored."""
        return self._sessions[access].start(self._clock())

    def end_session(self, session: str | None) -> None:
        """From now on no copy of the cookie opens anything."""
        if session and (access := self.of_session(session)):
            self._sessions[access].end(session)

    def link_to_print(self, url: str, lifetime_s: float) -> str | None:
        """A sign-in link to `url`. An operator who has set a token wants no way in to be logged."""
        if self.is_shut or self._has_given_token:
            return None
        return sign_in_link(url, self._tokens[Access.DEVICES], self._clock() + lifetime_s)

    def _best(self, opens: Callable[[Access], bool]) -> Access:
        return max(filter(opens, self._tokens), default=Access.NONE)


def _host(headers: Mapping[str, str]) -> str:
    host = headers.get("host", "").lower()
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
