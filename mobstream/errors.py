"""What the user is told: errors that they can mend, and warnings about conditions that last."""

import logging
import time
from pathlib import Path

_REPEAT_S = 60  # Set by hand, so that a lasting fault does not flood the log.


class UserError(Exception):
    """A mistake in the input or the set-up. The message is one line and names the cause."""


class DamagedFile(UserError):
    """A file of the data directory cannot be read as what it should be."""

    def __init__(self, path: Path, remedy: str = "`run` or `rebuild` will repair it") -> None:
        super().__init__(f"{path} is damaged; {remedy}")
        self.path = path


class RepeatedWarnings:
    """Call it with a warning. Each is logged once a minute at most."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._quiet_until: dict[str, float] = {}

    def __call__(self, warning: str) -> None:
        if time.monotonic() >= self._quiet_until.get(warning, 0):
            self._quiet_until[warning] = time.monotonic() + _REPEAT_S
            self._log.warning("%s", warning)

    def reset(self) -> None:
        """Let every warning be logged again at once."""
        self._quiet_until.clear()
