"""A window's routes, cut up so that a node can subscribe to its own rows alone."""

from collections.abc import Iterable, Iterator
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from mobstream.events import run_starts


def by_device(parts: Iterable[pa.Table]) -> Iterator[tuple[str, pa.Table]]:
    """Each device's topic level and rows. The rows of a device must lie together."""
    if not (tables := list(parts)):
        return
    whole = pa.concat_tables(tables).combine_chunks()
    devices = whole["device"].chunk(0)
    firsts = np.flatnonzero(run_starts(devices.indices.to_numpy()))
    for first, stop in zip(firsts.tolist(), [*firsts[1:].tolist(), len(whole)], strict=True):
        yield quote(devices[first].as_py(), safe=":"), whole.slice(first, stop - first)
