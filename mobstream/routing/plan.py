"""Predicting contacts, hour by hour, from the same local hours of past days."""

import numpy as np
from scipy.sparse import csr_array

from mobstream.events import Array, run_starts
from mobstream.routing.week import HOUR_MS, likeness, recency

HOUR = np.dtype([("start", "<i8"), ("day", "<i4"), ("of_day", "<i4")])
"""An hour: its start in epoch milliseconds, its local date's ordinal, and its local hour."""
PREDICTED = np.dtype(
    [
        *((name, "<i8") for name in ("a", "b", "start", "end")),
        ("confidence", "<f8"),
        ("share", "<f8"),  # Of the span, for which the two are in contact if they meet.
    ]
)
_SHARPNESS = 3  # Timetables differ between days far more than company does.
_DOUBT = 0.25  # The weight of an imagined day without the contact.


def predicted_contacts(contacts: Array, past: Array, coming: Array, least: float) -> Array:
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


def _weights(past: Array, coming: Array) -> Array:
    """What each past hour (rows) counts towards each coming one."""
    days, day = np.unique(-past["day"], return_inverse=True)
    weights = np.zeros((len(past), len(coming)))
    for column, hour in enumerate(coming):
        of_day = recency(len(days)) * likeness(-days, hour["day"]) ** _SHARPNESS
        weights[:, column] = of_day[day] * (past["of_day"] == hour["of_day"])
    return np.asarray(weights / (weights.sum(axis=0) + _DOUBT))
