"""A mapping of bounded size, for what a decoder remembers between messages."""

from collections.abc import Iterable
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """Holds at most `size` keys, among them always the `size // 2` that were put last.

    >>> recent = Recent(4)
    >>> for key in "abcde":
    ...     recent.put(key, key.upper())
    >>> recent.get("a"), recent.get("d")
    (None, 'D')
    """

    def __init__(self, size: int) -> None:
        self._half = size // 2
        self._new: dict[Key, Value] = {}
        self._old: dict[Key, Value] = {}

    def get(self, key: Key) -> Value | None:
        value = self._new.get(key)
        return self._old.get(key) if value is None else value

    def put(self, key: Key, value: Value) -> None:
        if len(self._new) >= self._half:
            self._new, self._old = {}, self._new
        self._new[key] = value

    def values(self) -> Iterable[Value]:
        return (self._old | self._new).values()
