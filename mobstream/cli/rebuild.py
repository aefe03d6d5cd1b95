"""`mobstream rebuild`: the closed windows again, from the stored events."""

from argparse import Namespace

from mobstream.broker import Broker
from mobstream.cli.main import INTERRUPTED
from mobstream.cli.options import site_data
from mobstream.cli.wording import counted, window_line
from mobstream.pipeline import running
from mobstream.pipeline.rebuild import Rebuild
from mobstream.pipeline.site import Site
from mobstream.results.store import StoredWindow


def main(options: Namespace) -> int:
    data, settings = site_data(options, rebuilding=True)
    broker = Broker.from_settings(settings) if options.publish else None
    rebuild = Rebuild(settings, data)
    site = Site(data, settings, rebuild, broker)
    before = {window.manifest["digest"] for window in site.store.windows()}
    shown = set(before)

    def announce(window: StoredWindow) -> None:
        if (summary := window.manifest)["digest"] not in shown:
            shown.add(summary["digest"])
            print(window_line(summary, site.calendar), flush=True)

    running.run_site(site, announce)
    after = {window.manifest["digest"] for window in site.store.windows()}
    print(f"{counted(len(after - before), 'window')} changed, {len(after & before):,} unchanged.")
    if rebuild.incomplete:
        print(f"{rebuild.incomplete:,} of those cannot change: retention has taken their events.")
    return INTERRUPTED if site.control.aborted else 0
