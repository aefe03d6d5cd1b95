"""Running the dataflow with recovery on, until its input ends or a signal asks it to drain."""

import atexit
import gc
import logging
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from pathlib import Path

from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main

from mobstream.datadir import DAMAGED, set_aside
from mobstream.journal.database import is_intact
from mobstream.pipeline.flow import Announce, Streams, build, start_threads
from mobstream.pipeline.interruptions import until_clock_is_set_back, wait_out
from mobstream.pipeline.site import Deployment, Site
from mobstream.results.store import StoredWindow

log = logging.getLogger(__name__)

SNAPSHOT_INTERVAL = timedelta(seconds=2)  # Set by hand. A crash repeats about this much work.
_WAIT_FOR_PEERS_S = 20  # For the rest of a cluster to stop too. Set by hand.


def run_site(site: Site, announce: Callable[[StoredWindow], None]) -> None:
    """As `run`, for one site in one process. `announce` is called with each closed window."""
    run(Deployment.of(site), lambda _site, window: announce(window))


def run(deployment: Deployment, announce: Announce) -> None:
    """Run the sites until their input ends. Raises what made any of them fail."""
    with ExitStack() as sites:
        _start(deployment, sites)
        gc.freeze()  # A full collection would walk every imported module, stalling positions.
        cluster = {"process_id": deployment.process, "addresses": list(deployment.addresses)}
        while True:
            flow = partial(
                cli_main,
                build(deployment, announce).flow,
                epoch_interval=SNAPSHOT_INTERVAL,
                recovery_config=_recovery(deployment),
                **(cluster if deployment.clustered else {}),
            )
            try:
                until_clock_is_set_back(flow)
            except BaseException as error:  # A panic in bytewax is no `Exception`.
                wait_out(deployment, error)
            else:
                return


def for_bytewax_run(deployment: Deployment, announce: Announce) -> Streams:
    """Start the sites whose flow `python -m bytewax.run` will run."""
    until_exit = ExitStack()
    atexit.register(until_exit.close)
    _start(deployment, until_exit)
    _recovery(deployment)
    return build(deployment, announce)


def _start(deployment: Deployment, stack: ExitStack) -> None:
    """Enter the sites, and see that a signal, or the failure of one, stops them all."""
    stopping, started = threading.Event(), threading.Event()
    sites = deployment.sites.values()

    def stop() -> None:
        stopping.set()
        for site in sites:
            site.supervisor.stop()
        if deployment.clustered:
            # The dataflow ends only when every process has been asked to stop.
            started.wait()
            time.sleep(_WAIT_FOR_PEERS_S)
            log.warning("stopping without the other processes")
            for site in sites:
                site.supervisor.abort()
                site.intake_ended.wait(5)
            os._exit(0)

    for number in (signal.SIGINT, signal.SIGTERM):
        # On a thread, since the handler may interrupt code that holds one of a site's locks.
        signal.signal(number, lambda *_: threading.Thread(target=stop, daemon=True).start())
    for site in sites:
        start_threads(stack.enter_context(site))
    for site in sites:
        site.supervisor.on_abort.append(lambda: _once(stop, stopping))
        if site.supervisor.aborted:
            _once(stop, stopping)
    started.set()


def _once(stop: Callable[[], None], stopping: threading.Event) -> None:
    if not stopping.is_set():
        stopping.set()
        threading.Thread(target=stop, daemon=True).start()


def _has_snapshots(folder: Path) -> bool:
    """Those that are damaged are set aside."""
    if not folder.exists():
        return False
    part = folder / "part-0.sqlite3"
    if part.exists() and is_intact(part, "snaps"):
        return True
    set_aside(part, folder.with_name(DAMAGED), "the journal is read again from its start")
    shutil.rmtree(folder)
    return False


def _recovery(deployment: Deployment) -> RecoveryConfig:
    """Snapshots are small, so one partition, kept by the first process, holds them all."""
    folder = deployment.recovery
    if deployment.process:
        folder = folder.with_name(".no-recovery")
        folder.mkdir(parents=True, exist_ok=True)
    elif not _has_snapshots(folder):
        draft = folder.with_name(".recovery.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        init_db_dir(draft, 1)  # type: ignore[no-untyped-call]
        draft.rename(folder)
    return RecoveryConfig(folder)  # type: ignore[no-untyped-call]
