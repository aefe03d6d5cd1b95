"""`mobstream serve`: the dashboard and the API over a data directory, taking in no events."""

import signal
import time
from argparse import Namespace
from contextlib import suppress

from mobstream.cli.options import data_path, every_site
from mobstream.datadir import DataDir
from mobstream.web.hosting import stored


def main(options: Namespace) -> None:
    found, complete = every_site(options)
    folders = [(DataDir.open(path), values) for path, values in found.items()]
    sites = [(data, data.settings(values, complete=complete)) for data, values in folders]
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), stored(sites, data_path(options)):
        while True:
            time.sleep(1)  # A signal that another thread receives is handled only when this wakes.
