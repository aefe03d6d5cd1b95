"""A log in blocks of whole lines, on which several threads can work."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, TypeVar

from mobstream.files import GZIP_ERRORS
from mobstream.intake.feeds.syslog.patterns import MAX_LINE
from mobstream.intake.records import CHUNK_BYTES
from mobstream.kernels import THREADS

Result = TypeVar("Result")
BLOCK_BYTES = 2 << 20  # Each distinct name is looked up once a block. Set by hand.


def whole_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Runs of whole lines. Of a line that is too long, only enough is kept to tell that it is."""
    rest = b""
    while chunk := stream.read(CHUNK_BYTES):
        lines, _, rest = (rest + chunk).rpartition(b"\n")
        rest = rest[: 4 * MAX_LINE + 4]
        if lines:
            yield lines
    if rest:
        yield rest


def side_by_side(work: Callable[[bytes], Result], texts: Iterator[bytes]) -> Iterator[Result]:
    """What `work` makes of blocks of the texts, in order. A gzip error comes after all of that."""
    coming: deque[Future[Result]] = deque()
    block: list[bytes] = []
    damage = None
    with ThreadPoolExecutor(THREADS, "scan") as pool:
        try:
            for text in texts:
                block.append(text)
                if sum(map(len, block)) >= BLOCK_BYTES:
                    coming.append(pool.submit(work, b"\n".join(block)))
                    block = []
                if len(coming) > THREADS:
                    yield coming.popleft().result()
        except GZIP_ERRORS as error:
            damage = error
        last = work(b"\n".join(block))
        while coming:
            yield coming.popleft().result()
    yield last
    if damage:
        raise damage
