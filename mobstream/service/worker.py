"""The service's handle on the process that closes windows."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from mobstream.datadir import DataDir


class Worker:
    """Starts at once, so that its libraries load while the first events come in."""

    def __init__(self, data: DataDir, *, live: bool) -> None:
        self._data = data
        self._niceness = "5" if live else "0"  # Live positions come first when cores are short.
        self._process = self._spawn()
        self.busy_since: float | None = None
        """When it was given the job in hand, by the monotonic clock."""

    def run(self, job: dict[str, object]) -> str | None:
        """Wait for a job, and return why it failed, if it did."""
        self.busy_since = time.monotonic()
        try:
            return self._run(job)
        finally:
            self.busy_since = None

    def activity(self) -> tuple[bool, int] | None:
        """Whether it is suspended, and its processor time in ticks. Only Linux tells."""
        try:
            stat = Path(f"/proc/{self._process.pid}/stat").read_bytes().rpartition(b")")[2].split()
            return stat[0] == b"T", int(stat[11]) + int(stat[12])
        except (OSError, IndexError):
            return None

    def _run(self, job: dict[str, object]) -> str | None:
        if self._process.poll() is not None:
            self.close()
            self._process = self._spawn()
        process = self._process
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json.dumps(job).encode() + b"\n")
        if answer := process.stdout.readline():
            failure: str | None = json.loads(answer)
            return failure
        status = process.wait()
        return f"the worker was killed by signal {-status}" if status < 0 else "the worker crashed"

    def interrupt(self) -> None:
        """Abandon the job in hand. A window is committed whole or not at all."""
        self._process.kill()

    def close(self) -> None:
        with self._process:
            self._process.kill()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        # The kernels use every core themselves, and a threaded BLAS would vary the last digits.
        one_thread = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")
        return subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "mobstream.service.jobs",
                self._data.path,
                self._niceness,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | one_thread,
            process_group=0,  # Ctrl-C is for the service, which then drains.
        )
