"""Delivering stored results over MQTT, to a webhook, to Alertmanager and through Apprise.

What an outlet refuses stays queued on disk, and is tried again apart from the rest.
"""

import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

Key = TypeVar("Key")

# The wait between tries doubles from the first to the longest. Both are set by hand.
MAX_RETRY_S = 30
_FIRST_RETRY_S = 1


class Refusals(Generic[Key]):
    """The keys of what is set aside, in the order in which they get their next try."""

    def __init__(self, a_round: int = 50, clock: Callable[[], float] = time.monotonic) -> None:
        """A round of tries ends after `a_round` refusals, so that it floods nobody."""
        self._a_round = a_round
        self._keys: dict[Key, None] = {}
        self._clock, self._wait_s, self._retry_at = clock, _FIRST_RETRY_S, 0.0

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, key: Key) -> None:
        """Set it aside, behind the others."""
        if not self._keys and self._clock() > self._retry_at:
            self._wait_s, self._retry_at = _FIRST_RETRY_S, self._clock() + _FIRST_RETRY_S
        self._keys.pop(key, None)
        self._keys[key] = None

    def due(self) -> Iterator[Key]:
        """Take out those whose next try has come. `add` each that is refused again.

        Rounds come at doubling intervals of up to `MAX_RETRY_S`.
        """
        if not self._keys or self._clock() < self._retry_at:
            return
        self._wait_s = min(2 * self._wait_s, MAX_RETRY_S)
        refusals = 0
        for key in list(self._keys):
            self._retry_at = self._clock() + self._wait_s
            del self._keys[key]
            yield key
            if (refusals := refusals + (key in self._keys)) == self._a_round:
                return
