"""Running the dataflow with recovery on, until its input ends or a signal asks it to drain."""

import atexit
import shutil
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta

from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main

from mobstream.dataflow.flow import Streams, build
from mobstream.results.store import StoredWindow
from mobstream.service.site import Site

SNAPSHOT_INTERVAL = timedelta(seconds=5)


def run(site: Site, announce: Callable[[StoredWindow], None]) -> None:
    with site:
        _drain_on_signals(site)
        cli_main(  # type: ignore[no-untyped-call]
            build(site, announce).flow,
            epoch_interval=SNAPSHOT_INTERVAL,
            recovery_config=_recovery(site),
        )


def for_bytewax_run(site: Site, announce: Callable[[StoredWindow], None]) -> Streams:
    """Start a site whose flow `python -m bytewax.run` will run."""
    until_exit = ExitStack()
    until_exit.enter_context(site)
    atexit.register(until_exit.close)
    _drain_on_signals(site)
    _recovery(site)
    return build(site, announce)


def _drain_on_signals(site: Site) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        # On a thread, since the handler may interrupt code that holds one of the site's locks.
        signal.signal(number, lambda *_: threading.Thread(target=site.stop).start())


def _recovery(site: Site) -> RecoveryConfig:
    folder = site.data.recovery
    if not folder.exists():
        draft = folder.with_name(".recovery.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        init_db_dir(draft, 1)  # type: ignore[no-untyped-call]
        draft.rename(folder)
    return RecoveryConfig(folder)  # type: ignore[no-untyped-call]
