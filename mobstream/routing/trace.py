"""What the simulator is given: contacts in slots of five minutes, and messages to deliver."""

from typing import NamedTuple

import numpy as np

from mobstream.events import MINUTE_MS, Array, distinct, run_starts

SLOT_MS = 5 * MINUTE_MS
DAY_SLOTS = 288
CONTACT = np.dtype([("a", "<i4"), ("b", "<i4"), ("start", "<i8"), ("end", "<i8")])
"""Two nodes by number, the smaller first, and epoch milliseconds. A span does not hold its end."""


class Trace(NamedTuple):
    nodes: int
    contacts: Array
    """Rows of (slot, a, b), ascending. Each is one exchange, both ways, and they come in turn."""
    every: int = 1
    """The slots between the exchanges of a lasting contact."""


class Messages(NamedTuple):
    born: Array
    """Slots, ascending. A message can be sent from its own slot until `lifetime` slots later."""
    source: Array
    destination: Array
    lifetime: int = DAY_SLOTS

    def alive(self, slots: Array) -> Array:
        """For each slot, the range of the messages that can be sent in it."""
        edges = np.stack([slots - self.lifetime, slots], axis=1)
        return np.asarray(self.born.searchsorted(edges, "right"))


def slotted(
    nodes: int, a: Array, b: Array, start_ms: Array, end_ms: Array, every: int = 1
) -> Trace:
    """A span gives an exchange in its first slot, and in each later one that `every` divides.

    >>> slotted(2, *np.array([[1], [0], [290_000], [600_000]])).contacts.tolist()
    [[0, 0, 1], [1, 0, 1]]
    """
    first = start_ms.astype(np.int64) // SLOT_MS
    count = np.maximum(end_ms - 1, start_ms) // SLOT_MS // every - first // every + 1
    step = np.arange(count.sum()) - np.repeat(count.cumsum() - count, count)
    first = np.repeat(first, count)
    slot = np.maximum((first // every + step) * every, first)
    pair = np.minimum(a, b).astype(np.int64) * nodes + np.maximum(a, b)
    slot, pair = np.divmod(distinct(slot * nodes**2 + np.repeat(pair, count)), nodes**2)
    return Trace(nodes, np.stack([slot, *np.divmod(pair, nodes)], axis=1, dtype=np.int32), every)


def random_messages(
    sources: Array, destinations: Array, slots: Array, count: int, lifetime: int, seed: int
) -> Messages:
    """Each is born in one of `slots` and goes between two different nodes, all drawn evenly."""
    chance = np.random.default_rng(seed)
    source, destination = (chance.choice(ends, 4 * count + 64) for ends in (sources, destinations))
    kept = np.flatnonzero(source != destination)[:count]
    born = np.sort(chance.choice(slots, len(kept)))
    return Messages(born, source[kept], destination[kept], lifetime)


def merged(contacts: Array) -> Array:
    """`CONTACT` rows by pair and time, in which spans of a pair that touch have become one."""
    if not len(contacts):
        return contacts
    rows = contacts.take(np.lexsort([contacts[name] for name in ("start", "b", "a")]))
    # Pairs are set apart in time, so that one running maximum serves them all.
    shift = run_starts(rows["a"], rows["b"]).cumsum() * (np.ptp(rows["end"]) + 1)
    reached = np.maximum.accumulate(rows["end"] + shift) - shift
    first = run_starts(rows["a"], rows["b"])
    first[1:] |= rows["start"][1:] > reached[:-1]
    spans = rows[first]
    spans["end"] = reached[np.roll(first, -1)]
    return np.asarray(spans)
