"""What a feed is: a decoder from some system's bytes to records in mobstream's own format.

A feed does no input or output. Its records are then checked and pseudonymised like any others,
so it may pass on values as it finds them. It must leave out addresses and host names, and give
a user name only as `account`.
"""

import hmac
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import tzinfo
from io import BufferedReader
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from mobstream.intake.columns import Shape
from mobstream.intake.records import Record
from mobstream.settings.parsers import duration_ms

HEAD_BYTES = 8192
"""How much of an input's start is enough to tell its format and find its header."""
_ITEMS_AHEAD = 8  # Set by hand.
Key = TypeVar("Key")
Value = TypeVar("Value")


def head_of(stream: BufferedReader) -> bytes:
    """The start of what is left, without consuming it, since a pipe cannot be read twice."""
    return stream.peek(HEAD_BYTES)[:HEAD_BYTES]


def seconds_option(settings: Mapping[str, Any], key: str) -> float:
    """An option that is a duration such as "5m", or 0 if it is empty."""
    try:
        return duration_ms(settings[key] or "0", 1) / 1000
    except ValueError as error:
        raise ValueError(f"{key} must be {error}") from None


class NotEvents(Exception):
    """The whole input is of another kind. The message completes "the file is ..."."""


@dataclass(frozen=True)
class Origin:
    """Where some bytes came from."""

    arrived_ms: int
    """Now; or for a replayed file, when it was last changed. No event in it is much later."""
    live: bool = True
    """Whether `arrived_ms` can stand in for an event's own time."""
    topic: str = ""
    file: Path | None = None
    margin_ms: int = 0
    """How much later than its time it may really be, while the host's clock is in doubt."""


def read_ahead(
    items: Iterator[Value], origin: Origin, depth: int = _ITEMS_AHEAD
) -> Iterator[Value]:
    """The same items, of which a long file's are made on another thread. None must not be one.

    It is for work that remembers nothing and releases the GIL, such as inflating and cutting.
    """
    return items if origin.live or not origin.file else _ahead(items, origin.file, depth)


def _ahead(items: Iterator[Value], file: Path, depth: int) -> Iterator[Value]:
    # A short input does not repay a thread, and one that waits for a pipe could not be stopped.
    for count, item in enumerate(items):
        yield item
        if count == 1 and file.is_file():
            break
    else:
        return
    pool = ThreadPoolExecutor(1, "read-ahead")
    try:
        coming = deque(pool.submit(next, items, None) for _ in range(depth))
        while (made := coming.popleft().result()) is not None:
            coming.append(pool.submit(next, items, None))
            yield made
    finally:
        pool.shutdown(cancel_futures=True)


class Feed(ABC):
    """One instance reads everything that comes to one configured feed, in order of arrival."""

    options: ClassVar[Mapping[str, Any]] = {}
    """The keys that it takes under `[feeds.NAME]`, with their defaults."""
    topic: ClassVar[str | None] = None
    """The MQTT filter on which its system publishes, unless configured otherwise."""
    timeout_s: ClassVar[float | None] = None
    """How long a stay outlasts its last event, if its system sends keep-alives.

    A record's own `timeout_s` comes first.
    """
    needs_ssids = True
    """False while no network is excluded, so that a feed may spare itself the search for them."""

    def __init__(self, settings: Mapping[str, Any], zone: tzinfo | None) -> None:
        """`settings` has every key of `options`. Raise `ValueError` to refuse one."""
        self.settings, self.zone = settings, zone

    @abstractmethod
    def read(
        self, stream: BufferedReader, origin: Origin, rejects: Counter[str]
    ) -> Iterator[Sequence[Record | Shape]]:
        """Batches of records from a message, a request's body or a file, already inflated.

        What is broken is counted in `rejects`, under a reason that never quotes the data.
        """

    def record_end(self, head: bytes) -> bytes:
        """After which bytes a file that starts with `head`, and is still growing, may be cut."""
        return b"\n"

    def is_lines(self, message: bytes) -> bool:
        """Whether a message means the same as lines of a longer one, which is quicker to read."""
        return False

    def preamble(self, head: bytes) -> bytes:
        """The start of a file, such as a CSV header, that any later piece of it needs."""
        return b""

    def authentic(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        """Whether a webhook request proves the secret. Header names are in lower case."""
        given = headers.get("authorization", "").encode(errors="replace")
        return hmac.compare_digest(given, f"Bearer {secret}".encode())

    def greeting(self) -> str | None:
        """The answer to a GET, for a system that checks a webhook's address first."""
        return None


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
