"""Contacts as connection events for the ONE simulator's `StandardEventsReader`."""

from collections.abc import Iterator

import numpy as np

from mobstream.events import SECOND_MS, Array


def connection_events(contacts: Array, numbers: list[int], origin_ms: int) -> Iterator[str]:
    """Lines of `time CONN a b up|down` in order of time, which is in seconds from `origin_ms`.

    The ONE counts hosts from 0, so a node's host is its number less one.
    """
    hosts = [number - 1 for number in numbers]
    when = np.append(contacts["end"], contacts["start"]) - origin_ms
    order = when.argsort(kind="stable")
    for part in np.array_split(order, len(order) // (1 << 16) + 1):
        rows = contacts[part % max(len(contacts), 1)]
        columns = (when[part], rows["a"], rows["b"], part >= len(contacts))
        for ms, a, b, up in zip(*(column.tolist() for column in columns), strict=True):
            seconds = f"{ms / SECOND_MS:.3f}".removesuffix(".000")
            yield f"{seconds} CONN {hosts[a]} {hosts[b]} {'up' if up else 'down'}\n"
