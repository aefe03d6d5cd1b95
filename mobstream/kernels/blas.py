"""Holding the linear algebra libraries to one thread, since with more the last digits vary."""

from contextlib import AbstractContextManager
from functools import cache

import scipy.linalg  # noqa: F401  # SciPy's own BLAS must be loaded to be found.
from threadpoolctl import ThreadpoolController

_thread_pools = cache(ThreadpoolController)  # Looking takes longer than a small computation.


def one_thread() -> AbstractContextManager[object]:
    """A context in which BLAS runs on one thread."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit
