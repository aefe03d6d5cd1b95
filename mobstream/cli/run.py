"""`mobstream run`: the service."""

import atexit
import logging
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from mobstream.broker import Broker
from mobstream.cli.main import parser, show_messages
from mobstream.cli.options import data_path, given
from mobstream.cli.output import window_line
from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.intake.listeners.mqtt import Session
from mobstream.intake.live import LiveIntake
from mobstream.model.units import duration_text
from mobstream.pipeline import running
from mobstream.pipeline.cluster import require_private
from mobstream.pipeline.flow import Announce, Streams
from mobstream.pipeline.site import Deployment, Site
from mobstream.results.store import StoredWindow
from mobstream.settings.declarations import Settings
from mobstream.web.hosting import attach

log = logging.getLogger(__name__)


def main(options: Namespace) -> None:
    """Run the sites that this process owns until a signal stops it."""
    deployment, announce = _service(options)
    try:
        running.run(deployment, announce)
    except Exception:
        if deployment.clustered:
            # bytewax's threads outlive a failed cluster, and abort the process if they call Python
            # while it is shutting down. This exits sooner, once the error has been printed.
            atexit.register(os._exit, 1)
        raise
    log.info("stopped")


def service_streams(*arguments: str) -> Streams:
    """Start the service for `python -m bytewax.run`, with the options of `mobstream run`."""
    show_messages()
    if addresses := _addresses_given_to_bytewax():
        require_private(addresses, len(addresses))
    return running.for_bytewax_run(*_service(parser().parse_args(["run", *arguments])))


def _addresses_given_to_bytewax() -> list[str]:
    """`python -m bytewax.run` has three ways of its own to name a cluster's addresses."""
    own = ArgumentParser(add_help=False)
    own.add_argument("-a", "--addresses", default=os.environ.get("BYTEWAX_ADDRESSES"))
    if listed := own.parse_known_args()[0].addresses:
        return str(listed).split(";")
    file = os.environ.get("BYTEWAX_HOSTFILE_PATH")
    return Path(file).read_text().split() if file else []


def _service(options: Namespace) -> tuple[Deployment, Announce]:
    values, root = given(options), data_path(options)
    cluster = Settings(**values.common)
    if values.sites and DataDir(root).stamp_file.exists():
        raise UserError(
            f"{root} holds one site; move its contents into a folder of the site's name"
        )
    planned = {root / name: own for name, own in values.sites.items()} or {root: values.common}
    processes = max(len(cluster.addresses), 1)
    owners = {path: Settings(**own).owner for path, own in planned.items()}
    if max(cluster.process, *owners.values()) >= processes:
        raise UserError(f"cluster.process and cluster.owner must be below {processes}")
    require_private(cluster.addresses, cluster.process)
    if processes > 1 and not values.sites and "site" not in values.common:
        values.common["site"] = cluster.site  # All must agree, whatever one of them remembers.
    mine = [
        _site(path, own, values.complete)
        for path, own in planned.items()
        if owners[path] == cluster.process
    ]
    attach(mine, root)
    sites = {site.name: site for site, _ in mine}
    names = tuple(values.sites or sites or [cluster.site])

    def announce(name: str, window: StoredWindow) -> None:
        summary, which = window.manifest, f"{name} " if values.sites else ""
        log.info("closed %s%s", which, window_line(summary, sites[name].calendar))
        if summary["unknown_aps"]:
            log.info("APs not in the inventory: %s", summary["unknown_aps"])

    return Deployment(sites, names, root / "recovery", cluster.addresses, cluster.process), announce


def _site(path: Path, values: dict[str, Any], complete: bool) -> tuple[Site, LiveIntake]:
    asked = Settings(**values)
    broker = Broker.from_settings(asked) if asked.broker or not asked.feeds else None
    data = DataDir.create(path)
    settings = data.settings(values, complete=complete)
    intake = LiveIntake(settings, broker)
    site = Site(data, settings, intake, broker)
    if intake.mqtt:
        intake.mqtt.session = Session(data)
    intake.greeting = (
        f"retention at {site.name}: events {duration_text(settings.events_kept_ms / 1000)},"
        " per-device results"
        f" {duration_text(settings.results_kept_ms / 1000)}, then only aggregates;"
        " device ids are"
        f" {'pseudonymised' if settings.pseudonymise else 'stored as they come'}"
    )
    return site, intake
