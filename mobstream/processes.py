"""Threads that stop together, child processes that end with their parent, and their memory."""

import ctypes
import gc
import logging
import os
import resource
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from mobstream.errors import RepeatedWarnings

log = logging.getLogger(__name__)

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# A process that has grown past so many MiB gives back what it has freed. Both are set by hand.
_LARGE_MIB, LARGE_WORKER_MIB = 400, 700
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
WORKER = "mobstream.pipeline.worker:Worker"
"""The kind of `ChildProcess` that closes windows."""
_started_ahead: dict[str, tuple["subprocess.Popen[bytes]", Any]] = {}
_IDLE_S = 2  # Between calls of a child's `idle` method.


class Supervisor:
    """How a site's threads start, fail and stop together."""

    def __init__(self, *, endless: bool) -> None:
        self.endless = endless
        """A service keeps trying after a failure; a command that has an end reports it."""
        self.stopping = threading.Event()
        self.aborted = False
        self.failure: BaseException | None = None
        self.on_abort: list[Callable[[], None]] = []
        self._threads: list[threading.Thread] = []
        self.warn = RepeatedWarnings(log)

    def stop(self) -> None:
        """A service takes no more events, and finishes with those taken unless asked twice."""
        if self.stopping.is_set() or not self.endless:
            self.abort()
        self.stopping.set()

    def abort(self) -> None:
        """End now. What is in the journal is taken up again at the next start."""
        self.aborted = True
        self.stopping.set()
        for callback in self.on_abort:
            callback()

    def wait_for_disk(self, error: Exception) -> bool:
        """Whether to try a failed write again."""
        if not self.endless:
            return False
        self.warn(f"cannot write to the data directory ({error}); events wait at the broker")
        return not self.stopping.wait(1)

    def start(
        self, name: str, work: Callable[[], None], ended: threading.Event | None = None
    ) -> None:
        """Run `work` on a thread whose failure ends the site. `ended` is set when it ends."""

        def supervised() -> None:
            try:
                work()
            except BaseException as error:
                self.failure = self.failure or error
                self.abort()
            finally:
                if ended:
                    ended.set()

        self._threads.append(threading.Thread(target=supervised, name=name, daemon=True))
        self._threads[-1].start()

    def join(self) -> None:
        """Wait for all its threads."""
        for thread in self._threads:
            thread.join()


class ChildDied(Exception):
    """A child process has ended without answering. The message says how."""


class ChildProcess:
    """An object in a process of its own, whose methods one thread calls in turn.

    `kind` names its class as `module:Class`, which is given `arguments`. If it has a method `idle`,
    that is called every two seconds while no call comes. The process ends as soon as its parent
    does, so that a successor never finds it still writing.
    """

    def __init__(
        self, kind: str, *arguments: object, niceness: int = 0, files: Sequence[int] = ()
    ) -> None:
        self._making, self._files = (kind, arguments, niceness), files
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Start it, unless it is running. Its libraries then load while the caller goes on."""
        if self.process and self.process.poll() is None:
            return
        self.close()
        kind = self._making[0]
        ahead = _started_ahead.pop(kind, None)
        self.process, self._connection = ahead or _start(kind, self._files)
        with suppress(OSError):  # The next answer says that it has died.
            self._connection.send(self._making[1:])

    def ask(self, method: str, *arguments: object) -> None:
        """Begin a call, starting the process again if it has died."""
        self.start()
        with suppress(OSError):
            self._connection.send((method, arguments))

    def has_answered(self, within_s: float) -> bool:
        """Wait up to `within_s` for an answer, and leave it unread."""
        return bool(self._connection.poll(within_s))

    def answer(self) -> Any:
        """Wait for what the call returns. Raises `ChildDied`."""
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            status = self.process.wait() if self.process else 0
            raise ChildDied(
                f"was killed by signal {-status}" if status < 0 else "crashed"
            ) from None

    def kill(self) -> None:
        """Any thread may call this, and a call under way then fails."""
        if process := self.process:
            process.kill()

    def close(self) -> None:
        if self.process:
            with self.process:
                self.process.kill()
            self._connection.close()
            self.process = None


def start_ahead(kind: str) -> None:
    """Start the next `ChildProcess` of a kind now, so that both load their libraries at once."""
    _started_ahead[kind] = _start(kind, ())


def _start(kind: str, files: Sequence[int]) -> tuple["subprocess.Popen[bytes]", Any]:
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), kind],
            stdin=subprocess.PIPE,
            pass_fds=[theirs.fileno(), *files],
            # Kernels use every core themselves, and a threaded BLAS would vary the last digits.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            process_group=0,  # Ctrl-C is for the parent.
        )
    return process, _connection(ours.detach())


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def keep_pandas_out() -> None:
    """For a process that will never hand Arrow a DataFrame.

    Arrow looks for pandas once, at its first use, and loading that takes a quarter of a second.
    """
    import pyarrow as pa

    sys.meta_path.insert(0, _NoPandas)
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(_NoPandas)


def keep_freed_memory(up_to_mib: int) -> None:
    """For a process that makes and drops many arrays.

    glibc would return each to the system, and getting the pages again takes a third of a close.
    """
    if option := getattr(ctypes.CDLL(None), "mallopt", None):
        option(_M_MMAP_THRESHOLD, 32 << 20)
        option(_M_TRIM_THRESHOLD, up_to_mib << 20)


def give_back_memory(above_mib: int = _LARGE_MIB) -> None:
    """Allocators keep what is freed, and the next large job's arrays would come on top of it."""
    import pyarrow as pa

    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > above_mib << 10:
        pa.default_memory_pool().release_unused()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)


def _connection(descriptor: int) -> Any:
    from multiprocessing.connection import Connection  # Most commands start no process.

    return Connection(descriptor)


def _serve(connection: Any, kind: str) -> None:
    def exit_with_the_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=exit_with_the_parent, daemon=True).start()
    logging.basicConfig(format="mobstream: %(message)s")
    gc.disable()  # Loading libraries makes no garbage, but many objects to search for it.
    make = resolve_name(kind)
    arguments, niceness = connection.recv()
    os.nice(niceness)
    served = make(*arguments)
    gc.freeze()
    gc.enable()
    while True:
        if connection.poll(_IDLE_S if hasattr(served, "idle") else None):
            method, arguments = connection.recv()
            connection.send(getattr(served, method)(*arguments))
        else:
            served.idle()


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve(_connection(int(sys.argv[1])), sys.argv[2])
    os._exit(0)
