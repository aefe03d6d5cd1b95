"""The `affinity` embedding of one contact graph."""

import numpy as np
from scipy.sparse import csr_array

from mobstream.embedding.state import DIMENSIONS
from mobstream.events import Array


def seed_vectors(devices: Array) -> Array:
    """A pseudo-random vector for each device that depends on its id alone (SplitMix64)."""
    steps = np.arange(1, DIMENSIONS + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = devices.astype(np.uint64)[:, None] + steps
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return (bits.view(np.int64) >> 40).astype(np.float32) / np.float32(2**23)


def embed(devices: Array, adjacency: csr_array) -> Array:
    """Vectors for one graph, by a few steps of power iteration from the seed vectors."""
    weights = np.log1p(adjacency.data / np.float32(60_000), dtype=np.float32)
    matrix = csr_array((weights, adjacency.indices, adjacency.indptr), shape=adjacency.shape)
    strength = matrix.sum(axis=1)
    scale = (strength + strength.mean())[:, None] ** np.float32(-0.5)
    vectors = seed_vectors(devices)
    for _ in range(4):
        vectors = scale * (matrix @ (scale * vectors)) + np.float32(0.2) * vectors
    return np.asarray(vectors)
