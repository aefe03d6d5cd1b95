"""Who may see what: the Host check, and the two tokens."""

import hmac
import ipaddress
from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path

from mobstream.config import Settings
from mobstream.errors import UserError

_MIN_TOKEN = 16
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
    def __init__(self, settings: Settings) -> None:
        self.on_loopback = is_loopback(settings.http_host)
        self._names = {name.lower() for name in settings.allowed_hosts}
        tokens = {
            Access.AGGREGATES: _token("http.token", settings.token, settings.token_file),
            Access.DEVICES: _token(
                "http.device_token", settings.device_token, settings.device_token_file
            ),
        }
        self._proofs = {access: proof_of(token) for access, token in tokens.items() if token}
        if len(set(self._proofs.values())) < len(self._proofs):
            raise UserError("http.token and http.device_token must differ")
        self.has_tokens = bool(self._proofs)

    def knows_host(self, headers: Mapping[str, str]) -> bool:
        """A page on another site can point its own name at loopback, so the name must be ours."""
        host = _host(headers)
        if is_loopback(host) or host in self._names:
            return True
        return not self.on_loopback and (not self._names or _address(host) is not None)

    def access(self, headers: Mapping[str, str], cookie: str | None) -> Access:
        """A wrong bearer token gets nothing, even where no token is needed."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.has_tokens:
            return self.opened_by(proof_of(token.strip()))
        proxied = any(name in headers for name in _FROM_A_PROXY)
        local = self.on_loopback and is_loopback(_host(headers)) and not proxied
        # A local user gets all that lies below the weakest token.
        free = Access(min(self._proofs, default=len(Access)) - 1) if local else Access.NONE
        return max(free, self.opened_by(cookie or ""))

    def opened_by(self, proof: str) -> Access:
        given = proof.encode(errors="replace")
        opened = [a for a, own in self._proofs.items() if hmac.compare_digest(given, own.encode())]
        return max(opened, default=Access.NONE)


def proof_of(token: str) -> str:
    """What is compared, and what a browser keeps: of one length, and not the token itself."""
    return hmac.new(token.encode(errors="replace"), b"mobstream session", "sha256").hexdigest()


def _host(headers: Mapping[str, str]) -> str:
    host = headers.get("host", "").lower()
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _token(key: str, value: str | None, file: str | None) -> str | None:
    if not (file or value):
        return None
    token = (Path(file).read_text(errors="replace") if file else value or "").strip()
    if len(token) < _MIN_TOKEN or not (token.isascii() and token.isprintable()):
        raise UserError(
            f"{key} must have at least {_MIN_TOKEN} ASCII characters; try `openssl rand -hex 32`"
        )
    return token
