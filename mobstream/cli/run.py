"""`mobstream run`: the service."""

import logging
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from mobstream.broker import Broker
from mobstream.cli.main import parser, show_messages
from mobstream.cli.options import given, site_data
from mobstream.cli.wording import window_line
from mobstream.config import Settings
from mobstream.dataflow import running
from mobstream.intake.mqtt import MqttIntake
from mobstream.results.store import StoredWindow
from mobstream.service.site import Site

if TYPE_CHECKING:
    from mobstream.dataflow.flow import Streams

log = logging.getLogger(__name__)


def main(options: Namespace) -> None:
    running.run(*_service(options))
    log.info("stopped")


def service_streams(*arguments: str) -> "Streams":
    """Start the service for `python -m bytewax.run`, with the options of `mobstream run`."""
    show_messages()
    return running.for_bytewax_run(*_service(parser().parse_args(["run", *arguments])))


def _service(options: Namespace) -> tuple[Site, Callable[[StoredWindow], None]]:
    broker = Broker.from_settings(Settings(**given(options)))
    data, settings = site_data(options, create=True)
    site = Site(data, settings, MqttIntake(broker, settings, data.instance), broker)

    def announce(window: StoredWindow) -> None:
        summary = window.manifest
        log.info("closed %s", window_line(summary, site.calendar))
        if summary["unknown_aps"]:
            log.info("APs not in the inventory: %s", summary["unknown_aps"])

    return site, announce
