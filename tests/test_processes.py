import os
import subprocess
import sys
from contextlib import closing

import pytest

from mobstream.processes import ChildDied, ChildProcess


def test_a_child_keeps_its_state_says_how_it_died_and_starts_afresh():
    with closing(ChildProcess("collections:Counter", "abb")) as child:

        def call(*request):
            child.ask(*request)
            return child.answer()

        call("update", "b")
        assert call("most_common", 1) == [("b", 3)]
        os.kill(child.process.pid, 9)
        with pytest.raises(ChildDied, match="killed by signal 9"):
            child.answer()
        assert call("most_common", 1) == [("b", 2)]


def test_arrow_does_without_pandas_once_it_has_been_kept_out():
    script = (
        "import sys, numpy, pyarrow, mobstream.processes as p; p.keep_pandas_out();"
        "pyarrow.table({'a': numpy.arange(3), 'b': [1, 2, 3]}); print('pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"False\n"
