import os
import subprocess
import sys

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


MODULE = """
from collections import namedtuple
from mobstream.kernels import kernel

{name} = namedtuple("{name}", "value")

@kernel
def doubled(boxed):
    return 2 * boxed.value

print(doubled({name}(21)), sum(doubled.stats.cache_hits.values()))
"""


def test_a_kernel_is_cached_until_an_upgrade_renames_what_it_takes(tmp_path):
    def result_and_hits():
        command = [sys.executable, "-c", "import example"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment).split()

    (tmp_path / "example.py").write_text(MODULE.format(name="Old"))
    assert [result_and_hits(), result_and_hits()] == [[b"42", b"0"], [b"42", b"1"]]
    os.utime(next(tmp_path.glob("cache/*/*.nbi")), (0, 0))
    (tmp_path / "example.py").write_text(MODULE.format(name="Newer"))
    assert result_and_hits() == [b"42", b"0"]
