"""`mobstream demo`: a simulated campus, an embedded broker and the real service."""

import logging
import shlex
import tempfile
import threading
from argparse import Namespace
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from mobstream.cli.options import given
from mobstream.cli.survey import install
from mobstream.datadir import DataDir
from mobstream.errors import UserError
from mobstream.intake.live import LiveIntake
from mobstream.pipeline import running
from mobstream.pipeline.site import Site
from mobstream.positioning.survey_files import read_survey
from mobstream.simulate import Scenario, Simulation, write_inventory, write_survey
from mobstream.simulate.demo import PACE, DemoIntake, Viewer, embedded_broker, write_plans
from mobstream.web.access import LONGEST_LINK_S
from mobstream.web.hosting import attach
from mobstream.web.listener import HttpListener

log = logging.getLogger(__name__)

_SEED = 1
_LAST_MESSAGES_S = 10


def main(options: Namespace) -> None:
    values = given(options).common
    with ExitStack() as stack:
        path = options.data or Path(
            stack.enter_context(tempfile.TemporaryDirectory("", "mobstream-"))
        )
        if DataDir(path).stamp_file.exists():
            raise UserError(f"{path} already holds data; give the demo a new directory")
        data = DataDir.create(path)
        settings = replace(data.settings(values), inventory=str(data.path / "inventory.csv"))
        scenario = Scenario(options.devices, options.days, _SEED, timezone=settings.zone)
        simulation = Simulation(
            scenario if options.exit else replace(scenario, days=options.days + 1)
        )
        write_inventory(simulation, data.path / "inventory.csv")
        if not settings.floor_plans:
            settings = replace(settings, floor_plans=str(write_plans(simulation, data.path)))
        write_survey(simulation, data.path / "survey.jsonl")
        install(data, read_survey([data.path / "survey.jsonl"])[0])

        broker = stack.enter_context(embedded_broker())
        viewer = stack.enter_context(closing(Viewer(broker, settings.site)))
        print(
            f"Simulating {options.devices:,} devices for {options.days} days, through {broker}.\n"
            "Mobility is how far a device's contacts have changed since the day before (0 to 2);\n"
            "importance is how much contact it has (1 is average). A first start compiles for a\n"
            "few seconds.\n",
            flush=True,
        )
        intake = LiveIntake(replace(settings, feeds=()), broker)
        campus = DemoIntake(simulation, broker, settings.site, intake, linger=not options.exit)
        site = Site(data, settings, campus, broker)
        export = f"mobstream export nodes --data {shlex.quote(str(path))}"

        def announce(port: HttpListener) -> None:
            url = f"{port.url}/"
            link = port.guard.link_to_print(url, LONGEST_LINK_S)  # The devices are simulated.
            signing_in = f"To see single devices too, sign in at {link}\n" if link else ""
            print(f"The dashboard is at {url}\n{signing_in}", flush=True)
            if not options.exit:
                invitation = (viewer, options.days, link or url, export)
                threading.Thread(target=_invite, args=invitation, daemon=True).start()

        attach([(site, intake)], data.path, eager=not options.exit, announce=announce)
        running.run_site(site, lambda _window: None)
        if not site.control.stopping.is_set():
            viewer.wait_for(len(site.store.windows()), _LAST_MESSAGES_S)
        print(f"Done. Try: {export}" if options.data else "Done. --data DIR keeps the results.")


def _invite(viewer: Viewer, windows: int, url: str, export: str) -> None:
    viewer.wait_for(windows, threading.TIMEOUT_MAX)
    print(f"The next day now plays on, {PACE} times as fast as life. Watch it at {url}")
    print(f"In another terminal, try:\n  {export}\nCtrl-C stops the service.", flush=True)
