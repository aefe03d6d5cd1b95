"""Keeping a process that uses Arrow small."""

import ctypes
import resource
import sys

_LARGE_KIB = 700 << 10


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def keep_pandas_out() -> None:
    """For a process that will never hand Arrow a DataFrame.

    Arrow loads pandas at its first use if it can, which takes a quarter of a second.
    """
    import pyarrow as pa

    sys.meta_path.insert(0, _NoPandas)
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(_NoPandas)


def give_back_memory() -> None:
    """Allocators keep what is freed, and the next large job's arrays would come on top of it."""
    import pyarrow as pa

    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > _LARGE_KIB:
        pa.default_memory_pool().release_unused()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
