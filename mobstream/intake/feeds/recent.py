"""A mapping of bounded size, for what a decoder remembers between messages."""

from collections.abc import Iterable
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(dict[Key, Value | None]):
    """Holds at most `size` keys, among them always the `size // 2` that were used last.

    Read it with `[]`, which gives None for a key that it does not hold, and write it with `put`.

    >>> recent = Recent(4)
    >>> for key in "abcde":
    ...     recent.put(key, key.upper())
    >>> recent["a"], recent["d"]
    (None, 'D')
    """

    def __init__(self, size: int) -> None:
        self._half = size // 2
        self._older: dict[Key, Value | None] = {}

    def __missing__(self, key: Key) -> Value | None:
        if (value := self._older.get(key)) is not None:
            self.put(key, value)
        return value

    def put(self, key: Key, value: Value) -> None:
        if len(self) >= self._half:
            self._older = self.copy()
            self.clear()
        self[key] = value

    def held(self) -> Iterable[Value]:
        return (value for value in {**self._older, **self}.values() if value is not None)
