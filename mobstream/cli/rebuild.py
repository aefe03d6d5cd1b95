"""`mobstream rebuild`: the closed windows again, from the stored events."""

from argparse import Namespace

from mobstream.broker import Broker
from mobstream.cli.main import INTERRUPTED
from mobstream.cli.options import site_data
from mobstream.cli.wording import counted, window_line
from mobstream.dataflow import running
from mobstream.intake.replay import Rebuild
from mobstream.results.store import StoredWindow
from mobstream.service.site import Site


def main(options: Namespace) -> int:
    data, settings = site_data(options, create=False)
    broker = Broker.from_settings(settings) if options.publish else None
    site = Site(data, settings, Rebuild(settings), broker)
    before = set(site.store.windows())

    def announce(window: StoredWindow) -> None:
        if window not in before:
            print(window_line(window.manifest, site.calendar), flush=True)

    running.run(site, announce)
    after = set(site.store.windows())
    print(f"{counted(len(after - before), 'window')} changed, {len(after & before):,} unchanged.")
    return INTERRUPTED if site.aborted else 0
