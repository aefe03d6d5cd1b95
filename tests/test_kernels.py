import numpy as np
import pytest
from numba.core.errors import NumbaError

from mobstream.kernels import inner, kernel


def test_an_inner_kernel_is_compiled_without_numbas_reference_counting():
    """It rests on a private option of numba. Only code that counts references can allocate."""

    @kernel
    def counting(size):
        return np.empty(size).size

    @inner
    def not_counting(size):
        return np.empty(size).size

    @inner
    def first(values):
        return values[0]

    assert (counting(3), first(np.array([7]))) == (3, 7)
    with pytest.raises(NumbaError):
        not_counting(3)
