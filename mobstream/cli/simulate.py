"""`mobstream simulate`: a synthetic campus, to stdout or a broker."""

import logging
import secrets
import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from dataclasses import replace

from mobstream.cli.options import one_site
from mobstream.cli.wording import counted
from mobstream.settings.declarations import Settings
from mobstream.simulate import Scenario, Simulation, TruthWriter, write_inventory, write_survey

log = logging.getLogger(__name__)

EVENTS_A_MESSAGE = 500
_EVENTS_A_WRITE = 50_000


def main(options: Namespace) -> None:
    settings = Settings(**one_site(options)[1])
    scenario = Scenario(
        options.devices,
        options.days,
        options.seed,
        options.start,
        settings.zone,
        options.events_per_device,
    )
    if options.assoc_only:
        scenario = replace(scenario, gps_share=0, scan_share=0)
    if options.clean:
        scenario = replace(scenario, lost_leave_share=0, repeat_share=0)
    simulation = Simulation(scenario)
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
            events += day.event_count
            if truth:
                truth.add(day)
            if publisher:
                topic = f"mobstream/{settings.site}/in/simulator"
                publisher.send((topic, lines) for lines in day.json_lines(EVENTS_A_MESSAGE))
            else:
                sys.stdout.buffer.writelines(day.json_lines(_EVENTS_A_WRITE))
    log.info("simulated %s", counted(events, "event"))
