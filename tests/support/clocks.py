"""A wrong wall clock for one process and its children, through libfaketime."""

import os
from pathlib import Path

LIBRARY = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
# libfaketime 0.9.10 breaks clock_nanosleep when it leaves the monotonic clock alone.
_SLEEP = "import select, time\ntime.sleep = lambda seconds: select.select([], [], [], seconds)\n"


class WrongClock:
    def __init__(self, folder):
        folder.mkdir()
        (folder / "sitecustomize.py").write_text(_SLEEP)
        self._file = folder / "offset"
        self.set(0)
        self.environment = os.environ | {
            "LD_PRELOAD": str(LIBRARY),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")])),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }

    def set(self, days):
        """It takes effect within two seconds."""
        self._file.with_suffix(".new").write_text(f"{days:+d}d\n")
        self._file.with_suffix(".new").replace(self._file)
