"""Warnings about conditions that last, which would otherwise flood the log."""

import logging
import time

_REPEAT_S = 60


class Notices:
    """Call it with a warning. Each is logged once a minute at most."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._quiet_until: dict[str, float] = {}

    def __call__(self, warning: str) -> None:
        if time.monotonic() >= self._quiet_until.get(warning, 0):
            self._quiet_until[warning] = time.monotonic() + _REPEAT_S
            self._log.warning("%s", warning)

    def reset(self) -> None:
        self._quiet_until.clear()
