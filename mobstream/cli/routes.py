"""`mobstream routes`: judging the routes, deciding by them, and feeding other DTN software.

Each action imports in its own body what the others do not need.
"""

import json
import logging
import sys
from argparse import Namespace
from contextlib import closing
from typing import TYPE_CHECKING

from mobstream.cli.options import site_data
from mobstream.errors import UserError

if TYPE_CHECKING:
    from mobstream.study.contacts import Contacts

log = logging.getLogger(__name__)


def _contacts(options: Namespace, devices: list[str] | None = None) -> "Contacts":
    from mobstream.study.contacts import read_contacts

    data, settings = site_data(options)
    return read_contacts(data.path, days=options.days, devices=devices, settings=settings)


def evaluate(options: Namespace) -> None:
    """Replay the stored contacts under our routes and other policies, and print their scores."""
    from mobstream.settings import parsers
    from mobstream.study.routing import Trial, shown

    try:
        ttl_ms = parsers.span_ms(options.ttl)
    except ValueError as expected:
        raise UserError(f"--ttl must be {expected}") from None
    trial = Trial(_contacts(options), options.messages, ttl_ms, options.seed)
    scores = trial.compare(options.slack)
    log.info("%s", trial.description())
    if options.format == "csv":
        scores.round(4).to_csv(sys.stdout, lineterminator="\n")
        return
    rows = shown(scores)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")


def decide(options: Namespace) -> None:
    """Print, as JSON, which of the peers in range should get a copy of a message."""
    from mobstream.results.archive import Archive
    from mobstream.results.forwarding import Forwarder
    from mobstream.routing.node_list import labeller

    data, settings = site_data(options)
    with closing(Archive(data)) as archive:
        forwarder, label = Forwarder(archive), labeller({}, archive, settings)
        routes = forwarder.routes()
        names = {
            name: label(name, routes) for name in (options.carrier, options.to, *options.peers)
        }
        given = {names[peer]: peer for peer in options.peers}
        decision = forwarder.decide(
            names[options.carrier], list(given), names[options.to], options.best
        )
    for name in names:
        if not routes.knows(names[name]):
            listed = name.startswith(("place:", "group:"))
            hint = "; is it in routing.places?" if listed else ""
            log.warning("the routes know nothing of %r%s", name, hint)
    copy_to = [given[peer] for peer in decision.copy_to]
    print(json.dumps(decision._replace(copy_to=copy_to)._asdict(), ensure_ascii=False))


def export(options: Namespace) -> None:
    """Write contacts for the ONE simulator, a contact plan for ION, or their node numbers."""
    from mobstream.routing import exports, node_list

    if options.rate < 1:
        raise UserError(f"--rate must be at least 1, not {options.rate}")
    listed = node_list.read_nodes(options.nodes) if options.nodes else {}
    numbers = node_list.numbers_of(listed)
    contacts = _contacts(options, list(listed.values()) or None)
    numbers = numbers or list(range(1, len(contacts.devices) + 1))
    if options.kind == "nodes":
        sys.stdout.buffer.write(node_list.nodes_csv(numbers, contacts.devices))
    elif options.kind == "one":
        sys.stdout.writelines(exports.connection_events(contacts.spans, numbers, contacts.start))
        origin = contacts.calendar.iso(contacts.start)
        log.info("time 0 is %s; the ONE needs %d hosts", origin, max(numbers))
    else:
        predicted = contacts.predicted(options.hours, options.confidence)
        sys.stdout.writelines(exports.contact_plan(predicted, numbers, options.rate))
        origin = contacts.calendar.iso(contacts.end)
        log.info("contacts expected in the %d h from %s: %d", options.hours, origin, len(predicted))


def route_dtn7(options: Namespace) -> None:
    """Be the external router of a dtn7-rs daemon until a signal stops it."""
    import signal
    import threading

    from mobstream.results.archive import Archive
    from mobstream.results.forwarding import Forwarder
    from mobstream.routing import dtn7, node_list

    data, settings = site_data(options)
    listed, stop = node_list.read_nodes(options.nodes) if options.nodes else {}, threading.Event()
    node = options.node.removeprefix("dtn://").removeprefix("ipn:").removesuffix("/")
    node = node.partition(".")[0] if options.node.startswith("ipn:") else node
    with closing(Archive(data)) as archive:
        routes, label = (
            Forwarder(archive).routes_or_none,
            node_list.labeller(listed, archive, settings),
        )
        if (latest := routes()) is None:
            log.warning("there are no routes yet; until then, bundles go only to their destination")
        elif not latest.knows(label(node, latest)):
            log.warning("the routes know nothing of %r; --nodes says which device it is", node)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        dtn7.serve(options.daemon, dtn7.Router(node, routes, label), stop, when_idle=routes)
