"""`mobstream routes`: judging the routes, deciding by them, and feeding other DTN software.

The parser imports this module, so each action imports what it needs only when it runs.
"""

import json
import logging
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mobstream.errors import UserError

if TYPE_CHECKING:
    from mobstream.study.contacts import Contacts

log = logging.getLogger(__name__)

_NODES = "a CSV with the columns node and device"


def add_actions(action: Callable[[str, str], Any]) -> None:
    def stored_days(add: Any) -> None:
        add("--days", type=int, default=14, metavar="N", help="the latest to use (%(default)s)")

    add = action("evaluate", "replay the stored contacts under our routes and other policies")
    stored_days(add)
    add("--messages", type=int, default=3000, metavar="N", help="(%(default)s)")
    add("--ttl", default="24h", metavar="DURATION", help="a message's life (%(default)s)")
    add("--slack", type=float, action="append", default=[], help="also try ours with this slack")
    add("--seed", type=int, default=0, metavar="S", help="(%(default)s)")
    add("--format", choices=["table", "csv"], default="table", help="(%(default)s)")

    add = action("decide", "say which of the peers in range should get a copy of a message")
    add("carrier", metavar="CARRIER", help="its id or its pseudonym")
    add("peers", nargs="*", metavar="PEER")
    add("--to", required=True, metavar="DESTINATION", help="a device, place:NAME or group:N")
    add("--best", type=float, help="the best utility that the copy has seen (a new message)")

    add = action("export", "write contacts for the ONE simulator, or a contact plan for ION")
    add("kind", choices=["one", "ion", "nodes"], help="nodes lists the numbers that both use")
    stored_days(add)
    add("--nodes", type=Path, metavar="FILE", help=f"{_NODES} (all, numbered from 1)")
    add("--hours", type=int, default=24, metavar="N", help="ion: how far ahead (%(default)s)")
    add("--confidence", type=float, default=0.3, help="ion: the least to list (%(default)s)")
    add("--rate", type=int, default=125_000, help="ion: bytes a second (%(default)s)")

    add = action("dtn7", "be the external router of a dtn7-rs daemon")
    add("node", metavar="NODE", help="the daemon's own node name, as in dtn://NODE/")
    add("--daemon", default="ws://127.0.0.1:3000", metavar="URL", help="(%(default)s)")
    add("--nodes", type=Path, metavar="FILE", help=f"{_NODES} (nodes have their devices' names)")


def main(options: Namespace) -> None:
    actions = {"evaluate": _evaluate, "decide": _decide, "export": _export, "dtn7": _dtn7}
    actions[options.action](options)


def _contacts(options: Namespace, devices: list[str] | None = None) -> "Contacts":
    from mobstream.cli.options import site_data
    from mobstream.study.contacts import read_contacts

    data, settings = site_data(options)
    return read_contacts(data.path, days=options.days, devices=devices, settings=settings)


def _evaluate(options: Namespace) -> None:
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


def _decide(options: Namespace) -> None:
    from mobstream.cli.options import site_data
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


def _export(options: Namespace) -> None:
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


def _dtn7(options: Namespace) -> None:
    import signal
    import threading

    from mobstream.cli.options import site_data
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
