"""Contacts for other DTN software: predicted ones for ION, and past ones for the ONE."""

import time
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from mobstream.model.events import HOUR_MS, SECOND_MS, Array, run_starts
from mobstream.routing.history import day_similarity, recency

HOUR = np.dtype([("start", "<i8"), ("day", "<i4"), ("of_day", "<i4")])
"""An hour: its start in epoch milliseconds, its local date's ordinal, and its local hour."""
Hours: TypeAlias = NDArray[np.void]
PREDICTED = np.dtype(
    [
        *((name, "<i8") for name in ("a", "b", "start", "end")),
        ("confidence", "<f8"),
        ("share", "<f8"),  # Of the span, for which the two are in contact if they meet.
    ]
)
PredictedContacts: TypeAlias = NDArray[np.void]
# These two are set by hand.
_SHARPNESS = 3  # Timetables differ between days far more than company does.
_PRIOR_WEIGHT = 0.25  # The weight of an imagined day without the contact.

_LIGHT_TIME_S = 1  # The one-way light time of a range, which ION takes in whole seconds.
_DEFAULT_HEAP_WORDS, _DEFAULT_WM_BYTES = 250_000, 5_000_000  # ION's, from `readIonParms`.
# For two contacts and a range, from the structures of ION's ion.h and rfx.c on 64 bits. They take
# about 53 words of the heap, in which ION keeps only 40% from bundles. In working memory they take
# up to 2,300 bytes with their indexes and timeline events, and the rest is for computed routes.
_HEAP_WORDS_EACH, _WM_BYTES_EACH = 150, 4000


def predicted_contacts(
    contacts: Array, past: Hours, coming: Hours, least: float
) -> PredictedContacts:
    """Runs of `coming` hours in each of which a pair meets with a chance of at least `least`.

    That chance is the weighted share of the `past` hours at the same time of day in which it met.
    A run has the mean of its hours' chances. `contacts` are merged, and lie within `past`.
    """
    pairs, pair = np.unique(
        contacts["a"].astype(np.int64) << 32 | contacts["b"], return_inverse=True
    )
    share = _shares(contacts, pair, past["start"], len(pairs))
    weights = _weights(past, coming)
    chance = ((share > 0) @ csr_array(weights)).tocoo()
    kept = np.flatnonzero(chance.data >= least)
    kept = kept[np.lexsort([chance.col[kept], chance.row[kept]])]
    row, hour, confidence = chance.row[kept], chance.col[kept], chance.data[kept]
    if not len(kept):
        return np.empty(0, PREDICTED)
    expected = (share @ csr_array(weights))[row, hour]
    firsts = np.flatnonzero(run_starts(row, hour - np.arange(len(hour))))
    hours = np.diff(firsts, append=len(hour))
    runs = np.empty(len(firsts), PREDICTED)
    runs["a"], runs["b"] = np.divmod(pairs[row[firsts]], 1 << 32)
    runs["start"] = coming["start"][hour[firsts]]
    runs["end"] = runs["start"] + hours * HOUR_MS
    runs["confidence"] = np.add.reduceat(confidence, firsts) / hours
    runs["share"] = np.add.reduceat(expected / confidence, firsts) / hours
    return runs[runs["start"].argsort(kind="stable")]


def _shares(contacts: Array, pair: Array, starts: Array, pairs: int) -> csr_array:
    """The share of each past hour (columns) that each pair (rows) spent in contact."""
    first = starts.searchsorted(contacts["start"], "right") - 1
    count = starts.searchsorted(contacts["end"]) - first
    span = np.repeat(np.arange(len(first)), count)
    hour = np.arange(len(span)) + np.repeat(first - (count.cumsum() - count), count)
    until = np.minimum(contacts["end"][span], starts[hour] + HOUR_MS)
    overlap_ms = until - np.maximum(contacts["start"][span], starts[hour])
    return csr_array((overlap_ms / HOUR_MS, (pair[span], hour)), shape=(pairs, len(starts)))


def _weights(past: Hours, coming: Hours) -> Array:
    """What each past hour (rows) counts towards each coming one."""
    days, day = np.unique(-past["day"], return_inverse=True)
    weights = np.zeros((len(past), len(coming)))
    for column, hour in enumerate(coming):
        of_day = recency(len(days)) * day_similarity(-days, hour["day"]) ** _SHARPNESS
        weights[:, column] = of_day[day] * (past["of_day"] == hour["of_day"])
    return np.asarray(weights / (weights.sum(axis=0) + _PRIOR_WEIGHT))


def contact_plan(
    predicted: PredictedContacts, numbers: list[int], bytes_a_second: int, local: int | None = None
) -> Iterator[str]:
    """Commands for ION's `ionadmin`, with times in UTC. `numbers` are those of the nodes.

    Each prediction gives a contact each way, and the range without which ION does not use them.
    The rate is cut to the share of the span for which the pair is expected to be in contact, so
    that ION books no more volume than will pass.

    ION uses no route whose first contact has a confidence under 1. So the contacts from the `local`
    node are given as certain, and all are if the plan is for any node.
    """
    for a, b, start, end, confidence, share in predicted.tolist():
        span, rate = f"{_utc(start)} {_utc(end)}", max(round(bytes_a_second * share), 1)
        low, high = sorted((numbers[a], numbers[b]))
        for sender, receiver in ((low, high), (high, low)):
            stated = 1 if local in (None, sender) else confidence
            yield f"a contact {span} {sender} {receiver} {rate} {stated:.2f}\n"
        yield f"a range {span} {low} {high} {_LIGHT_TIME_S}\n"


def ion_memory(predictions: int) -> tuple[int, int]:
    """The `heapWords` and `wmSize` that hold a plan, and leave ION's defaults for all else.

    >>> ion_memory(5000)
    (1000000, 25000000)
    """
    return (
        _DEFAULT_HEAP_WORDS + _HEAP_WORDS_EACH * predictions,
        _DEFAULT_WM_BYTES + _WM_BYTES_EACH * predictions,
    )


def _utc(ts: int) -> str:
    return time.strftime("%Y/%m/%d-%H:%M:%S", time.gmtime(ts // SECOND_MS))


def connection_events(contacts: Array, numbers: list[int], origin_ms: int) -> Iterator[str]:
    """Lines of `time CONN a b up|down` in order of time, which is in seconds from `origin_ms`.

    They are for the ONE's `StandardEventsReader`.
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
