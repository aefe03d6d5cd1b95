"""The last routes that a carrier got, in memory and in a file, for a limited time."""

import json
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mobstream.errors import RepeatedWarnings, UserError
from mobstream.files import replacing
from mobstream.routing.packed import PACKED_ROUTES, Unpacked, unpack

log = logging.getLogger(__name__)

_OPENING = b'{"table":"%b",' % PACKED_ROUTES.encode()


class RouteCache:
    """Threads may share one. The file's time of change is when the service last vouched for it."""

    def __init__(self, file: Path, keep_s: float, clock: Callable[[], float]) -> None:
        """Raises `UserError` if the file cannot be used, or is some other file."""
        self.keep_s, self._file, self._clock = keep_s, file, clock
        self._routes: Unpacked | None = None
        self._since = 0.0
        # Writing is slow, and a router must not wait for it. So readers take no lock.
        self._writing, self._warn = threading.RLock(), RepeatedWarnings(log)
        if not os.access(file.parent, os.W_OK):
            raise UserError(f"cannot keep routes in {file}: its folder is missing or read-only")
        try:
            content, self._since = file.read_bytes(), file.stat().st_mtime
        except FileNotFoundError:
            self._remove_files()  # A crash may have left a draft.
            return
        except OSError as error:
            raise UserError(f"cannot keep routes in {file}: {error.strerror}") from None
        if not _OPENING.startswith(content[: len(_OPENING)]):
            raise UserError(f"{file} is not a cache of routes; name another file")
        try:
            self._routes = unpack(json.loads(content))
        except (ValueError, RecursionError):
            log.warning("%s is damaged; waiting for new routes", file)
            self.clear()
        self.expire()

    def current(self) -> Unpacked | None:
        """Routes that came while the clock was far ahead count as old too."""
        return self._routes if abs(self._clock() - self._since) < self.keep_s else None

    def replace(self, message: dict[str, Any]) -> None:
        """Keep these in place of all others. Raises `ValueError` unless they are whole routes."""
        routes = unpack(message)
        with self._writing:
            self._routes, self._since = routes, self._clock()
            log.info("took the routes as of %s", message["as_of"])
            content = json.dumps({"table": PACKED_ROUTES} | message, separators=(",", ":"))
            try:
                with replacing(self._file) as draft:
                    draft.unlink(missing_ok=True)
                    draft.touch(mode=0o600, exist_ok=False)
                    draft.write_text(content, "ascii")
                    os.utime(draft, (self._since, self._since))
            except OSError as error:
                self._warn(f"cannot keep the routes in {self._file}: {error.strerror}")
                self._remove_files()  # The old ones may name a device that has been forgotten.

    def renew(self) -> None:
        """The service still has these routes, so their time starts again."""
        with self._writing, suppress(OSError):
            self._since = self._clock()
            os.utime(self._file, (self._since, self._since))

    def expire(self) -> None:
        """Erase routes whose time is up."""
        with self._writing:
            if self._routes and not self.current():
                log.warning("dropped the routes, since none have come for too long")
                self.clear()

    def clear(self) -> None:
        with self._writing:
            self._routes = None
            self._remove_files()

    def _remove_files(self) -> None:
        for file in (self._file, self._file.with_name(f".{self._file.name}.draft")):
            try:
                file.unlink(missing_ok=True)
            except OSError as error:
                self._warn(f"cannot remove {file}: {error.strerror}")
