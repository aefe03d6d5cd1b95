"""Whose the session at the broker is, when a data directory may have been copied.

A copy has the original's client id, and a broker gives the session to whoever connected last.
The files cannot tell a copy beside a running service from a backup that replaces a dead one. So a
directory that is not where it was first holds the session for a while and acknowledges nothing.
A running service takes it back, with all its messages, and the copy then makes one of its own.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.vitals import read_vitals

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Session:
    """A data directory's claim to its session. Use it only while the directory is owned."""

    def __init__(self, data: DataDir) -> None:
        self._data = data

    @property
    def client_id(self) -> str:
        return self._data.client_id

    @property
    def begun(self) -> bool:
        """Whether the broker should have a session for us."""
        return bool(self._data.session_home)

    def at_home(self) -> bool:
        """Whether this is the very directory that last took the session, and so no copy."""
        return self._data.session_home == self._here()

    def in_use_nearby(self) -> bool:
        """Whether the directory that this was copied from is on this machine, and running."""
        original = DataDir(Path(self._data.session_home.get("path", self._data.path)))
        with suppress(OSError, UserError):
            if not original.path.samefile(self._data.path):
                vitals = read_vitals(original.path)
                return bool(vitals and vitals["service"]) and original.client_id == self.client_id
        return False

    def claim(self, *, new: bool) -> None:
        """Make this directory the session's home; with `new`, that of a session of its own."""
        self._data.claim_session(self._here(), new=new)

    def _here(self) -> dict[str, Any]:
        """No copy of a file keeps its inode and ctime, and no clone of a disk keeps the boot."""
        lock = self._data.lock_file.stat()
        return {
            "path": str(self._data.path.resolve()),
            "lock": [lock.st_ino, lock.st_ctime_ns],
            "boot": _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else "",
        }
