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
    in_blocks(
        lambda first, stop: _add_product(*entries, block, result, first, stop),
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
    result: Array,
    first: int,
    stop: int,
) -> None:
    """resultᵢ += scaleᵢ · Σⱼ min(Aᵢⱼ, cap) · scaleⱼ · blockⱼ, for the rows first ≤ i < stop."""
    dimensions = block.shape[1]
    total = np.empty(dimensions, np.float32)
    for i in range(first, stop):
        for d in range(dimensions):
            total[d] = 0
        for entry in range(indptr[i], indptr[i + 1]):
            j = indices[entry]
            weight = min(np.float32(weights[entry]), cap) * scale[j]
            for d in range(dimensions):
                total[d] += weight * block[j, d]
        for d in range(dimensions):
            result[i, d] += scale[i] * total[d]
