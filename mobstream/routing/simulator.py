"""The contacts and messages of a replay, and how its result is scored. `policies` runs it.

Every policy returns its *arrivals*: the slot in which each node (rows) got each message (columns),
or `NEVER`. A node gets a message once. The destination passes nothing on, and nobody is told of a
delivery, so other copies spread until the message expires or is dropped.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobstream.model.events import MINUTE_MS, Array, distinct, run_starts

SLOT_MS = 5 * MINUTE_MS  # The step of a replay, in which a pair exchanges once. Set by hand.
DAY_SLOTS = 288
CONTACT = np.dtype([("a", "<i4"), ("b", "<i4"), ("start", "<i8"), ("end", "<i8")])
"""Two nodes by number, the smaller first, and epoch milliseconds. A span does not hold its end."""
ContactSpans: TypeAlias = NDArray[np.void]

NEVER = np.iinfo(np.int32).max


class Trace(NamedTuple):
    """The contacts to replay, in slots of `SLOT_MS`."""

    nodes: int
    contacts: Array
    """Rows of (slot, a, b), ascending. Each is one exchange, both ways, and they come in turn."""
    every: int = 1
    """The slots between the exchanges of a lasting contact."""
    buffer: int = NEVER
    """The most messages that a node carries. It drops those nearest to expiry."""
    capacity: int = NEVER
    """The most that go each way in one exchange: deliveries first, and then the newest."""


class Messages(NamedTuple):
    """The messages to deliver. Sources and destinations are numbers of nodes."""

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


def merged(contacts: ContactSpans) -> ContactSpans:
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


class Period(NamedTuple):
    """Utilities that hold from a slot until the next period."""

    first: int
    utility: Array
    """A row for each node and a column for each destination."""
    slack: float = 1.0
    adaptive_slack: float = 1.0


class DeliveryScore(NamedTuple):
    """How much a policy delivered, how soon, and at what cost."""

    delivery: float
    """The share of messages that arrived."""
    delay: float
    """The median over those, in slots; NaN if there are none."""
    transmissions: float
    """Copies made, deliveries included, for each message sent."""
    load: float
    """Of those, the ones that the busiest tenth of the nodes took in."""


def at_birth(nodes: int, messages: Messages) -> Array:
    """The arrivals before any contact."""
    arrivals = np.full((nodes, len(messages.born)), NEVER, np.int32)
    arrivals[messages.source, np.arange(len(messages.born))] = messages.born
    return arrivals


def score(arrivals: Array, messages: Messages) -> DeliveryScore:
    """How well a policy did, from the arrivals that it returned."""
    count = len(messages.born)
    arrived = arrivals[messages.destination, np.arange(count)]
    delays = (arrived - messages.born)[arrived != NEVER]
    taken = taken_in(arrivals, messages)
    delay = float(np.median(delays)) if len(delays) else np.nan
    return DeliveryScore(len(delays) / count, delay, float(taken.sum()), float(busiest(taken)))


def taken_in(arrivals: Array, messages: Messages) -> Array:
    """The copies that each node got, for each message sent."""
    own = np.bincount(messages.source, minlength=len(arrivals))
    return np.asarray(((arrivals != NEVER).sum(axis=1) - own) / len(messages.born))


def busiest(taken: Array) -> Array:
    """The sum over the tenth of the nodes (rows) that took the most."""
    return np.asarray(np.sort(taken, axis=0)[-max(len(taken) // 10, 1) :].sum(axis=0))


def for_any_destination(utility: Array) -> Array:
    """One number for each node, as the utilities of a period."""
    return np.broadcast_to(utility[:, None], (len(utility),) * 2)
