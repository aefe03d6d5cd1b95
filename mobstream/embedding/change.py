"""How much each node's contacts differ from those of the window before."""

import numpy as np
from scipy.sparse import csr_array

from mobstream.events import Array


def contact_change(
    adjacency: csr_array, previous_a: Array, previous_b: Array, previous_weight: Array
) -> Array:
    """The cosine distance between each node's weighted adjacency rows, then and now."""
    n = adjacency.shape[0]
    both = (previous_a >= 0) & (previous_b >= 0)
    weight = previous_weight.astype(float)
    half = csr_array((weight[both], (previous_a[both], previous_b[both])), shape=(n, n))
    now = adjacency.astype(float)
    dot = (now * (half + half.T)).sum(axis=1)
    then = sum(np.bincount(end + 1, weight**2, n + 1)[1:] for end in (previous_a, previous_b))
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.clip(1 - dot / np.sqrt(then * (now * now).sum(axis=1)), 0, 1))
