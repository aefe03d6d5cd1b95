"""What both methods are built from: seeded random numbers, and sparse matrix products."""

import numpy as np
from scipy.sparse import csr_array

from mobstream.kernels import in_blocks, inner, kernel
from mobstream.model.events import Array

# Random numbers follow from a device's id, and not from its row or from the thread.
# These are the constants of SplitMix64, which can start a stream for each id.
STRIDE = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)

_ENTRIES_PER_BLOCK = 250_000  # Given to a thread at a time. Set by hand; it changes no result.


def seed_vectors(devices: Array, dimensions: int) -> Array:
    """For each device a vector, uniform in [−1, 1), that depends on its id alone."""
    steps = np.arange(1, dimensions + 1, dtype=np.uint64) * STRIDE
    bits = _scrambled(devices.astype(np.uint64)[:, None] + steps)
    return (bits.view(np.int64) >> 40).astype(np.float32) / np.float32(2**23)


def streams(devices: Array, window_ms: int) -> Array:
    """The starting counter of each device's stream in this window, for `draw`."""
    window = _scrambled(np.array([window_ms]).astype(np.uint64) + STRIDE)
    return _scrambled(devices.astype(np.uint64) ^ window)


@inner
def draw(counters: Array, stream: int) -> float:
    """The stream's next number, uniform in [0, 1). Its counter moves on."""
    counters[stream] += STRIDE
    bits = counters[stream]
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return float(bits >> np.uint64(11)) / 2.0**53


def _scrambled(bits: Array) -> Array:
    for shift, factor in ((30, _FIRST), (27, _SECOND)):
        bits ^= bits >> np.uint64(shift)
        bits *= factor
    return bits


def product(
    matrix: csr_array, block: Array, shift: float, cap: float = np.inf, scale: Array | None = None
) -> Array:
    """(Y + shift·I) @ block, for Yᵢⱼ = scaleᵢ · min(matrixᵢⱼ, cap) · scaleⱼ, never stored."""
    n = len(block)
    scale = np.ones(n, np.float32) if scale is None else scale
    entries = matrix.indptr, matrix.indices, matrix.data, np.float32(cap), scale
    result = np.float32(shift) * block
    # A tuple's length is part of its type, so the kernel is compiled for this very width.
    columns = (0,) * block.shape[1]
    in_blocks(
        lambda first, stop: _add_product(*entries, block, columns, result, first, stop),
        n,
        max(1, n * _ENTRIES_PER_BLOCK // max(matrix.nnz, 1)),
    )
    return result


@kernel
def _add_product(
    indptr: Array,
    indices: Array,
    weights: Array,
    cap: np.float32,
    scale: Array,
    block: Array,
    columns: tuple[int, ...],
    result: Array,
    first: int,
    stop: int,
) -> None:
    """resultᵢ += scaleᵢ · Σⱼ min(Aᵢⱼ, cap) · scaleⱼ · blockⱼ, for the rows first ≤ i < stop.

    Terms are added four at a time, so that four rows of `block` are fetched from memory at once.
    """

    def term(entry: int) -> tuple[np.float32, np.uint32]:
        # An unsigned index is not checked for being negative.
        j = np.uint32(indices[np.uint64(entry)])
        return min(np.float32(weights[np.uint64(entry)]), cap) * scale[j], j

    dimensions = len(columns)
    total = np.empty(dimensions, np.float32)
    for i in range(first, stop):
        total[:] = 0
        rest = indptr[i + 1] - (indptr[i + 1] - indptr[i]) % 4
        for entry in range(indptr[i], rest, 4):
            (a, j), (b, k) = term(entry), term(entry + 1)
            (c, m), (e, n) = term(entry + 2), term(entry + 3)
            for d in range(dimensions):
                total[d] += a * block[j, d] + b * block[k, d] + c * block[m, d] + e * block[n, d]
        for entry in range(rest, indptr[i + 1]):
            a, j = term(entry)
            for d in range(dimensions):
                total[d] += a * block[j, d]
        for d in range(dimensions):
            result[i, d] += scale[i] * total[d]
