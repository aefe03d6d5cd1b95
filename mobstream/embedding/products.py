"""A sparse matrix times a block of vectors, where both methods spend most of their time."""

import numpy as np
from scipy.sparse import csr_array

from mobstream.events import Array
from mobstream.kernels import in_blocks, kernel

_ENTRIES_PER_BLOCK = 250_000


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
