"""The `dynamic-node2vec` embedding: biased walks, their PPMI matrix, and its aligned factors.

The method is that of *Understanding mobility in networks: A node embedding approach* (WAIN 2021).
The paper leaves open how the solver starts. Here it starts from the previous factors plus a small
vector fixed by each device's id, without which a dimension once lost would never return.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from mobstream.embedding import walks
from mobstream.embedding.factors import Penalties, leading_eigenvalues, solve_for
from mobstream.embedding.ppmi import ppmi
from mobstream.embedding.seeds import seed_vectors, streams
from mobstream.embedding.state import DIMENSIONS
from mobstream.events import Array

NUDGE = 0.05
# When most nodes are new, `passes` would leave the vectors growing for days, which looks like
# movement. The solver then makes so many times more.
COLD_START = 6


@dataclass(frozen=True)
class Node2Vec:
    """The paper's parameters. `gamma` and `passes` are those of the solver that it cites."""

    walks: int = 4
    walk_length: int = 8
    p: float = 1
    q: float = 0.5
    context: int = 5
    dimensions: int = DIMENSIONS
    lam: float = 50
    tau: float = 15
    gamma: float = 100
    passes: int = 5

    def __post_init__(self) -> None:
        least = {"walks": 1, "walk_length": 2, "context": 1, "dimensions": 1, "passes": 1}
        for name, bound in (least | {"lam": 0, "tau": 0, "gamma": 0}).items():
            if not bound <= getattr(self, name) < np.inf:
                raise ValueError(f"{name} must be finite and at least {bound}")
        if not (0 < self.p < np.inf and 0 < self.q < np.inf):
            raise ValueError("p and q must be finite and above 0")


def cooccurrence(devices: Array, adjacency: csr_array, now_ms: int, method: Node2Vec) -> csr_array:
    """The PPMI matrix of this window's walks. Every contact is an edge, however short."""
    if not (adjacency.has_canonical_format and adjacency.data.all()):
        adjacency = adjacency.copy()
        adjacency.sum_duplicates()
        adjacency.eliminate_zeros()
    shape = method.walks, method.walk_length
    paths = walks.sample(adjacency, streams(devices, now_ms), shape, method.p, method.q)
    return ppmi(paths, len(devices), method.context)


def embed(
    devices: Array, matrix: csr_array, previous: Array, method: Node2Vec
) -> tuple[Array, Array]:
    """Each node's rows of U and W side by side, and the leading eigenvalue of its part of `matrix`.

    `previous` has the same layout, with NaN for a new node. Where the eigenvalue is not above λ the
    rows are 0, since the solver would leave nothing there but a fading trace of where it started.
    """
    strength = leading_eigenvalues(matrix, enough=method.lam)
    held = strength > method.lam
    if not held.any():
        return np.zeros_like(previous), strength
    last_u, last_w = np.hsplit(np.where(held[:, None], previous, np.float32(0)), 2)
    nudge = np.float32(NUDGE) * seed_vectors(devices, method.dimensions) * held[:, None]
    u = np.nan_to_num(last_u) + nudge
    cold = 2 * np.isnan(last_u[:, 0]).sum() > held.sum()
    penalties = Penalties(method.lam, method.tau, method.gamma)
    for _ in range(method.passes * (COLD_START if cold else 1)):
        w = solve_for(matrix, u, last_w, penalties)
        u = solve_for(matrix, w, last_u, penalties)
    return np.hstack([u, w]), strength


def shrinkage_note(strength: Array, lam: float) -> str | None:
    """What to tell the user if λ took the vectors of most nodes with these leading eigenvalues."""
    lost = strength[strength <= lam]
    if 2 * len(lost) <= len(strength):
        return None
    return (
        f"embedding.lambda = {lam:g} shrinks the vectors of {len(lost)} of the {len(strength)} "
        "devices in contact to zero, so their scores are null; set it well below "
        f"{lost.max():.3g}, their largest PPMI eigenvalue, or set embedding.method to affinity."
    )
