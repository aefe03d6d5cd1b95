"""What ends a run of bytewax before its input does, and what to make of each.

All that depends on how bytewax 0.21.1 fails is here.
"""

import functools
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import ParamSpec, TypeVar

from mobstream.errors import UserError
from mobstream.pipeline.site import Deployment

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_SET_BACK_S = 5  # A larger step back of the host's clock interrupts the flow. Set by hand.
_LOOK_EVERY_S = 0.5
_failures: list[Exception] = []


class _ClockSetBack(Exception):
    pass


def reported(callback: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For all that bytewax calls. In a cluster it would turn an exception into a bare panic."""

    @functools.wraps(callback)
    def reporting(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        try:
            return callback(*arguments, **options)
        except StopIteration:
            raise
        except Exception as error:
            _failures.append(error)
            raise

    return reporting


def until_clock_is_set_back(run: Callable[[], None]) -> None:
    """bytewax times its sources by the wall clock, and would sleep until that had caught up."""
    ended = threading.Event()

    def check_clock() -> None:
        highest = time.time() - time.monotonic()
        while not ended.wait(_LOOK_EVERY_S):
            highest = max(highest, offset := time.time() - time.monotonic())
            if offset < highest - _SET_BACK_S:
                signal.raise_signal(signal.SIGURG)

    def interrupt(_number: int, frame: FrameType | None) -> None:
        # Only while bytewax itself is waiting, and none of our code is half done.
        if frame and frame.f_code is until_clock_is_set_back.__code__ and not _failures:
            _failures.append(_ClockSetBack())
            raise _failures[-1]

    signal.signal(signal.SIGURG, interrupt)
    threading.Thread(target=check_clock, daemon=True).start()
    try:
        run()
    finally:
        ended.set()


def wait_out(deployment: Deployment, error: BaseException) -> None:
    """Return once the flow can resume from its last snapshot, or raise the real cause."""
    if _failures:
        if not isinstance(cause := _failures.pop(0), _ClockSetBack):
            raise cause from None
        if deployment.clustered:
            raise UserError("the host's clock was set back; restart the whole cluster") from None
    elif deployment.clustered and "DiskFull" not in str(error):
        if isinstance(error, Exception):
            raise error
        raise UserError("the cluster has lost a process; restart them all") from None
    elif any(words in str(error) for words in ("DiskFull", "SystemIoFailure")):
        _wait_for_room(deployment)
    else:
        raise error
    for site in deployment.sites.values():
        site.seq_at_start = site.journal.last_seq()


def _wait_for_room(deployment: Deployment) -> None:
    supervisors = [site.supervisor for site in deployment.sites.values()]
    while not deployment.clustered and supervisors[0].wait_for_disk(
        OSError("no room for a snapshot")
    ):
        if _has_room(deployment.recovery):
            return
    raise UserError(f"cannot write to {deployment.recovery}; is the disk full?") from None


def _has_room(folder: Path) -> bool:
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            return probe.write(bytes(1 << 22)) == 1 << 22
    except OSError:
        return False
