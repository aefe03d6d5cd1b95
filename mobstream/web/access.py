"""Who may see what: the Host check, the two tokens, sign-in links and sessions.

One token opens aggregates, and the other single devices too. A sign-in link stands in for a token
for a short time. A browser that has presented either gets a session.
"""

import fcntl
import hmac
import ipaddress
import logging
import os
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from mobstream.errors import UserError
from mobstream.files import read_secret, replacing
from mobstream.settings.declarations import Settings

log = logging.getLogger(__name__)

DEVICE_TOKEN_FILE = "http-device.token"
"""In the data directory. It is used unless the settings give a device token."""
LINK_PARAMETER = "sign-in"
LINK_S = 15 * 60
"""Long enough to copy a link to a browser, and short enough that one in a log is soon useless."""
# These limits are set by hand.
LONGEST_LINK_S = 86400
SESSION_S = 30 * 86400
MAX_SESSIONS = 1000  # For each token.
_MIN_TOKEN = 16  # In characters.
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


def given_token(key: str, value: str | None, file: str | None) -> str | None:
    """The token of the setting `key`, from its file or its value. None if it has neither.

    Raises `UserError` if the token is weak, and `OSError` if the file cannot be read.
    """
    if not (file or value):
        return None
    token = read_secret(file) if file else (value or "").strip()
    if not _is_token(token):
        raise UserError(
            f"{key} must have at least {_MIN_TOKEN} ASCII characters; try `openssl rand -hex 32`"
        )
    return token


def stored_token(folder: Path) -> str:
    """The device token in a data directory. One that is missing or damaged is made anew.

    Raises `UserError` if its file cannot be read or written.
    """
    file, lock = folder / DEVICE_TOKEN_FILE, os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Processes that start together must get the same one.
        if file.exists() and _is_token(token := file.read_text(errors="replace").strip()):
            return token
        with replacing(file) as draft:
            draft.touch(mode=0o600)
            draft.write_text(f"{(token := secrets.token_hex(32))}\n")
        log.info("made the token for per-device data, %s", file)
        return token
    except OSError as error:
        raise UserError(
            f"cannot use {file}: {error.strerror}; http.device_token_file can name another token"
        ) from None
    finally:
        os.close(lock)


def signature(token: str, text: str) -> str:
    """32 hex digits that only a holder of the token can work out, and that do not reveal it."""
    return hmac.new(token.encode(), text.encode(errors="replace"), "sha256").hexdigest()[:32]


def sign_in_link(url: str, token: str, until: float) -> str:
    """The address of a page, with a code that signs a browser in before `until`, in epoch seconds.

    >>> sign_in_link("http://localhost:8750/map?site=north", "a token", 1800000000)[:56]
    'http://localhost:8750/map?site=north&sign-in=1800000000.'
    """
    page, mark, anchor = url.partition("#")
    joint = "&" if "?" in page else "?"
    return f"{page}{joint}{LINK_PARAMETER}={_code(token, str(int(until)))}{mark}{anchor}"


def is_valid_code(code: str, token: str, now: float) -> bool:
    """Whether a link's code was made from this token and still works at `now`, in epoch seconds."""
    until = code.partition(".")[0]
    genuine = hmac.compare_digest(code.encode(errors="replace"), _code(token, until).encode())
    # The upper bound is for a link that was made while the clock was far ahead.
    return genuine and now < int(until) <= now + LONGEST_LINK_S


def _code(token: str, until: str) -> str:
    return f"{until}.{signature(token, f'link {until}')}"


def _is_token(text: str) -> bool:
    return len(text) >= _MIN_TOKEN and text.isascii() and text.isprintable()


class Sessions:
    """The sessions of one token, kept in `folder`. Times are in epoch seconds.

    A browser holds a random id. The server holds an empty file, named by the id's signature under
    the token. So sessions outlast a restart, a changed token finds none of them, and the folder
    holds nothing that a browser could present.
    """

    def __init__(self, folder: Path, token: str) -> None:
        self._folder, self._token = folder, token

    def start(self, now: float) -> str:
        """A new session's id. Past `MAX_SESSIONS` the oldest ends. Raises `OSError`."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        ages = {file: _age_s(file, now) for file in self._folder.iterdir()}
        for number, file in enumerate(sorted(ages, key=ages.__getitem__), 1):
            if number >= MAX_SESSIONS or ages[file] >= SESSION_S:
                file.unlink(missing_ok=True)
        session = secrets.token_urlsafe(32)
        self._file(session).touch(mode=0o600)
        os.utime(self._file(session), (now, now))
        return session

    def is_open(self, session: str, now: float) -> bool:
        """Whether it was started under this token less than `SESSION_S` ago, and has not ended."""
        return _age_s(self._file(session), now) < SESSION_S

    def end(self, session: str) -> None:
        """End it for every holder of its id. An unknown id is ignored."""
        self._file(session).unlink(missing_ok=True)

    def _file(self, session: str) -> Path:
        return self._folder / signature(self._token, f"session {session}")


def _age_s(file: Path, now: float) -> float:
    """A session that began while the clock was far ahead counts as old, as does a missing one."""
    with suppress(OSError):
        return abs(now - file.stat().st_mtime)
    return SESSION_S


class Access(IntEnum):
    """What a request may see. Each level includes those below it."""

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
        proxied = any(name in headers for name in _PROXY_HEADERS)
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
