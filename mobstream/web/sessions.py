"""The browsers that are signed in.

A browser holds a random id. The server holds an empty file, named by the id's signature under the
token that opened the session. So sessions outlast a restart, a changed token finds none of them,
and the folder holds nothing that a browser could present.
"""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from mobstream.web.tokens import signature

SESSION_S = 30 * 86400
MAX_SESSIONS = 1000


class Sessions:
    """The sessions of one token, kept in `folder`. Times are in epoch seconds."""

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
