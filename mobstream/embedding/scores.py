"""One step of the embedding, and each device's mobility and importance."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from mobstream.embedding.affinity import embed
from mobstream.embedding.state import Embedding
from mobstream.events import Array


@dataclass(frozen=True)
class Update:
    """The next state, and arrays with one row for each of the window's devices."""

    embedding: Embedding
    vectors: Array
    mobility: Array
    importance: Array
    importance_pct: Array
    new: Array


def update(devices: Array, adjacency: csr_array, previous: Embedding, now_ms: int) -> Update:
    """Embed one window's contact graph and score its devices against `previous`."""
    before = previous.vectors_of(devices)
    active = np.diff(adjacency.indptr) > 0
    vectors = before.copy()
    mobility, importance, importance_pct = np.full((3, len(devices)), np.nan)
    if active.any():
        vectors[active] = embed(devices, adjacency)[active]
        now, then = vectors[active].astype(float), before[active].astype(float)
        norm = np.linalg.norm(now, axis=1)
        mobility[active] = 1 - (now * then).sum(axis=1) / (norm * np.linalg.norm(then, axis=1))
        importance[active] = norm
        importance_pct[active] = 100 * np.searchsorted(np.sort(norm), norm, "right") / len(norm)
    embedding = previous.advanced(devices[active], vectors[active], now_ms)
    return Update(embedding, vectors, mobility, importance, importance_pct, np.isnan(before[:, 0]))
