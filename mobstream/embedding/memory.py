"""How a device's direction under `affinity` follows its windows.

One window is a noisy sample of a device's company, so the direction v is a running mean of the
windows' directions x. It moves by a gain g, as in a Kalman filter with an adaptive noise:

    v ← unit(v + g (x − v))        g = r / (r + n)        r = (s + ε) / (median s + ε)

n is how many windows the site's devices remember on average. The surprise s is how much the window
contradicts the device's past, so a device that has changed its company forgets the old one sooner.

A window that repeats a device's contacts brings no new evidence, and its gain is 0. Without that,
the vectors of an unchanged graph would creep on for days after a change, which reads as mobility.
"""

import numpy as np
from scipy.sparse import csr_array

from mobstream.embedding.affinity import Layout, cosine_distance, unit_rows
from mobstream.embedding.alignment import align
from mobstream.embedding.products import product, seed_vectors
from mobstream.embedding.state import DIMENSIONS
from mobstream.model.events import HOUR_MS, Array

_SKETCH = 16
WIDTH = DIMENSIONS + 2 * _SKETCH + 1
"""A stored row: the vector, the sketches of the last and the usual contacts, and the device's n.

It is odd, so that it is never taken for the two factors of dynamic node2vec.
"""
_VECTOR, _LAST = slice(DIMENSIONS), slice(DIMENSIONS, DIMENSIONS + _SKETCH)
_USUAL, _WINDOWS = slice(_LAST.stop, -1), -1

# These constants were chosen on public traces; docs/evaluation/accuracy.md says which.
FADE = 0.75  # Of the past, at each window in which the device has a contact.
QUIET = 0.06  # ε, so that a small change is no great surprise where most devices have none.
# The weights in the surprise, beside 1 for the direction: of other peers, and of another length.
PEERS, LENGTH = 0.8, 0.4
REPEAT = 0.1  # Set by hand. The gain fades to 0 as the contacts change by less than this share.


def sketches(devices: Array, adjacency: csr_array) -> Array:
    """A random projection of each node's hours with each peer, which roughly keeps distances."""
    return product(adjacency, seed_vectors(devices, _SKETCH) / np.float32(HOUR_MS), 0)


def advance(rows: Array, today: Layout, sketch: Array) -> None:
    """Overwrite the stored rows of the nodes in contact. A new node's row is all NaN."""
    active = np.flatnonzero(today.length)
    own, sketch, length = rows[active], sketch[active], today.length[active]
    before = unit_rows(own[:, _VECTOR])
    after = align(today.directions[active], before)
    known = ~np.isnan(own[:, 0])
    own[~known] = 0
    if known.any():
        before, seen = before[known], after[known]
        gain = _gain(own[known], cosine_distance(before, seen), sketch[known], length[known])
        after[known] = unit_rows(before + gain[:, None].astype(np.float32) * (seen - before))
    own[:, _VECTOR] = after * length[:, None].astype(np.float32)
    own[:, _LAST], own[:, _USUAL] = sketch, FADE * own[:, _USUAL] + sketch
    own[:, _WINDOWS] = FADE * own[:, _WINDOWS] + 1
    rows[active] = own


def _gain(rows: Array, turn: Array, sketch: Array, length: Array) -> Array:
    """g for each known node. A window with little contact is weak evidence, and surprises less."""
    other_peers = cosine_distance(unit_rows(rows[:, _USUAL]), unit_rows(sketch))
    growth = np.abs(np.log(length / _norms(rows[:, _VECTOR])))
    # Where everybody has other peers each day, that says little.
    other_peers *= 1 - min(np.median(other_peers), 1)
    surprise = np.sqrt(length) * (turn + PEERS * other_peers + LENGTH * growth)
    ratio = (surprise + QUIET) / (np.median(surprise) + QUIET)
    gain = ratio / (ratio + rows[:, _WINDOWS].mean())
    change = _norms(sketch - rows[:, _LAST]) / _norms(sketch)
    return np.asarray(gain * np.fmin(change / REPEAT, 1))


def _norms(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64)))
