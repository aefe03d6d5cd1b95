"""Where the tokens come from, and the sign-in links that stand in for one for a short time."""

import fcntl
import hmac
import logging
import os
import secrets
from pathlib import Path

from mobstream.errors import UserError
from mobstream.files import replacing

log = logging.getLogger(__name__)

DEVICE_TOKEN_FILE = "http-device.token"
"""In the data directory. It is used unless the settings give a device token."""
LINK_PARAMETER = "sign-in"
LINK_S = 15 * 60
"""Long enough to copy a link to a browser, and short enough that one in a log is soon useless."""
LONGEST_LINK_S = 86400
_MIN_TOKEN = 16


def given_token(key: str, value: str | None, file: str | None) -> str | None:
    """The token of the setting `key`, from its file or its value. None if it has neither.

    Raises `UserError` if the token is weak, and `OSError` if the file cannot be read.
    """
    if not (file or value):
        return None
    token = (Path(file).read_text(errors="replace") if file else value or "").strip()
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
