"""The commands on a synthetic campus: `simulate` and `demo`.

Only `demo` runs the service, so it imports that in its own body.
"""

import logging
import secrets
import sys
import threading
from argparse import Namespace
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mobstream.cli.options import given, one_site
from mobstream.cli.output import counted
from mobstream.errors import UserError
from mobstream.settings.declarations import Settings
from mobstream.simulate import Scenario, Simulation, TruthWriter, write_inventory, write_survey
from mobstream.simulate.scenario import INCIDENT_COUNTS

if TYPE_CHECKING:
    from mobstream.simulate.demo import Viewer

log = logging.getLogger(__name__)

# The sizes and the wait are set by hand.
_EVENTS_PER_MESSAGE = 500
_EVENTS_PER_WRITE = 50_000
_DEVICES = 200
_DEMO_SEED = 1
_LAST_MESSAGES_S = 10  # How long the demo waits for its last results to come from the broker.


def simulate(options: Namespace) -> None:
    """Write the events of a synthetic campus to stdout, or publish them to a broker."""
    settings = Settings(**one_site(options)[1])
    if options.format == "radius" and (options.broker or options.tidy or options.clean):
        raise UserError("--format radius cannot be used with --broker, --tidy or --clean")
    simulation = Simulation(_scenario(options, settings.zone))
    truth = publisher = None
    if options.truth:
        truth = TruthWriter(simulation, options.truth)
        write_inventory(simulation, options.truth / "inventory.csv")
        write_survey(simulation, options.truth / "survey.jsonl")
    events = 0
    with ExitStack() as stack:
        # Only the option counts: a broker in the config is the real site's.
        if options.broker:
            from mobstream.broker import Broker, Publisher

            client_id = f"mobstream-sim-{secrets.token_hex(4)}"
            publisher = Publisher(Broker.from_settings(settings), client_id)
            stack.enter_context(closing(publisher)).connect(retry=False)
        for day in simulation.days():
            if truth:
                truth.add(day)
            if options.format == "radius":
                for records in day.radius_records(_EVENTS_PER_WRITE):
                    events += records.count(b"\n\n")
                    sys.stdout.buffer.write(records)
                continue
            events += day.event_count
            if publisher:
                topic = f"mobstream/{settings.site}/in/simulator"
                publisher.send((topic, lines) for lines in day.json_lines(_EVENTS_PER_MESSAGE))
            else:
                sys.stdout.buffer.writelines(day.json_lines(_EVENTS_PER_WRITE))
    log.info("simulated %s", counted(events, "event"))


def _scenario(options: Namespace, zone: str) -> Scenario:
    common = (options.days, options.seed, options.start, zone, options.events_per_device)
    choices = {name: getattr(options, name) for name in INCIDENT_COUNTS}
    choices["messy"] = not (options.tidy or options.clean)
    if options.assoc_only:
        choices |= {"gps_share": 0, "scan_share": 0}
    if options.clean:
        choices |= {"lost_leave_share": 0, "repeat_share": 0}
    if options.people is None:
        devices = _DEVICES if options.devices is None else options.devices
        return Scenario(devices, *common, **choices)
    if options.devices is not None:
        raise UserError("give --devices or --people, not both")
    return Scenario.for_people(options.people, *common, **choices)


def demo(options: Namespace) -> None:
    """Run a synthetic campus through an embedded broker and the real service."""
    import shlex
    import tempfile

    from mobstream.cli.survey import install
    from mobstream.datadir import DataDir
    from mobstream.intake.live import LiveIntake
    from mobstream.pipeline import running
    from mobstream.pipeline.site import Site
    from mobstream.positioning.survey_files import read_survey
    from mobstream.simulate.demo import DemoIntake, Viewer, embedded_broker, write_plans
    from mobstream.web.access import LONGEST_LINK_S
    from mobstream.web.hosting import attach
    from mobstream.web.listener import HttpListener

    values = given(options).common
    with ExitStack() as stack:
        path = options.data or Path(
            stack.enter_context(tempfile.TemporaryDirectory("", "mobstream-"))
        )
        if DataDir(path).stamp_file.exists():
            raise UserError(f"{path} already holds data; give the demo a new directory")
        data = DataDir.create(path)
        settings = replace(data.settings(values), inventory=str(data.path / "inventory.csv"))
        scenario = Scenario(options.devices, options.days, _DEMO_SEED, timezone=settings.zone)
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

        def announce(listener: HttpListener) -> None:
            url = f"{listener.url}/"
            link = listener.guard.link_to_print(url, LONGEST_LINK_S)  # The devices are simulated.
            signing_in = f"To see single devices too, sign in at {link}\n" if link else ""
            print(f"The dashboard is at {url}\n{signing_in}", flush=True)
            if not options.exit:
                invitation = (viewer, options.days, link or url, export)
                threading.Thread(target=_invite, args=invitation, daemon=True).start()

        attach([(site, intake)], data.path, eager=not options.exit, announce=announce)
        running.run_site(site, lambda _window: None)
        if not site.supervisor.stopping.is_set():
            viewer.wait_for(len(site.store.windows()), _LAST_MESSAGES_S)
        print(f"Done. Try: {export}" if options.data else "Done. --data DIR keeps the results.")


def _invite(viewer: "Viewer", windows: int, url: str, export: str) -> None:
    from mobstream.simulate.demo import PACE

    viewer.wait_for(windows, threading.TIMEOUT_MAX)
    print(f"The next day now plays on, {PACE} times as fast as life. Watch it at {url}")
    print(f"In another terminal, try:\n  {export}\nCtrl-C stops the service.", flush=True)
