"""How numeric loops are compiled and spread over cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from mobstream.processes import CORES

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

THREADS = min(CORES, 8)


def _compiled(function: Function, **options: bool) -> Function:
    options |= {"nogil": True}
    try:
        compiled = numba.njit(cache=True, error_model="numpy", **options)(function)
    except RuntimeError:  # Nowhere to keep a cache, so each start compiles.
        return cast(Function, numba.njit(error_model="numpy", **options)(function))
    if not numba.config.DISABLE_JIT:
        _drop_outdated(function.__code__.co_filename, compiled.stats.cache_path)
    return cast(Function, compiled)


@cache
def _drop_outdated(source: str, cache_folder: str) -> None:
    """Delete what was compiled from an earlier `source`.

    numba would ignore it, but unpickles it first, which fails if it names a class that is gone.
    """
    for index in Path(cache_folder).glob(f"{Path(source).stem}.*.nbi"):
        with suppress(OSError):
            if index.stat().st_mtime < Path(source).stat().st_mtime:
                index.unlink()


def kernel(function: Function) -> Function:
    """Compile on first call, cache on disk, and release the GIL while running."""
    return _compiled(function)


def inner(function: Function) -> Function:
    """A kernel that allocates nothing, and so need not count references to its arrays.

    Counting is atomic, and makes threads that share an array wait for each other at every call.
    `_nrt` is private to numba, so numba has an upper bound and a test checks the option.
    """
    return _compiled(function, _nrt=False, forceinline=True)


def in_blocks(work: Callable[[int, int], Result], count: int, block: int) -> list[Result]:
    """Call `work(first, stop)` on consecutive blocks of `range(count)`, on several threads.

    The blocks do not depend on the number of cores, so neither does the result.
    """
    firsts = range(0, count, block)
    if len(firsts) <= 1:
        return [work(0, count)]
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda first: work(first, min(first + block, count)), firsts))
