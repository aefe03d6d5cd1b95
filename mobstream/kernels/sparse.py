"""A sparse matrix as a kernel takes it."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Sparse: TypeAlias = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]
"""The offsets, columns and values of a CSR matrix."""


def csr_parts(matrix: csr_array) -> Sparse:
    """Always of the same types, so that a kernel is compiled once. Unsigned indexes are faster."""
    offsets, columns = (np.asarray(part, np.int32) for part in (matrix.indptr, matrix.indices))
    return offsets.view(np.uint32), columns.view(np.uint32), np.asarray(matrix.data, np.float32)
