"""`mobstream routes`: judging the routes, deciding by them, and feeding other DTN software.

Each action imports in its own body what the others do not need.
"""

import json
import logging
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from mobstream.cli.options import one_site, site_data
from mobstream.errors import UserError
from mobstream.routing.rule import RouteTable

if TYPE_CHECKING:
    from mobstream.carrier.client import Source
    from mobstream.study.contacts import Contacts

log = logging.getLogger(__name__)

_Lookup: TypeAlias = tuple[Callable[[], RouteTable | None], Callable[[str, RouteTable], str]]
"""What gives the latest routes, and what gives a node's name in them."""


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
    trial = Trial(
        _contacts(options), options.messages, ttl_ms, options.seed, options.buffer, options.capacity
    )
    scores = (trial.refreshed() if options.refreshed else trial).compare(options.slack)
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
    from mobstream.routing.node_labels import labeller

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
    from mobstream.routing import exports, node_labels, node_list

    if options.rate < 1:
        raise UserError(f"--rate must be at least 1, not {options.rate}")
    if options.node is not None and options.kind != "ion":
        raise UserError("--node is only for `export ion`; --nodes takes a file")
    listed = node_list.read_nodes(options.nodes) if options.nodes else {}
    numbers = [] if options.kind == "nodes" else node_list.numbers_of(listed)
    contacts = _contacts(options, list(listed.values()) or None)
    numbers = numbers or list(range(1, len(contacts.devices) + 1))
    if options.kind == "nodes":
        nodes = list(listed or map(str, numbers))
        sys.stdout.buffer.write(node_labels.nodes_csv(nodes, contacts.devices))
    elif options.kind == "one":
        sys.stdout.writelines(exports.connection_events(contacts.spans, numbers, contacts.start))
        origin = contacts.calendar.iso(contacts.start)
        log.info("time 0 is %s; the ONE needs %d hosts", origin, max(numbers))
    else:
        _export_ion(options, contacts, numbers)


def _export_ion(options: Namespace, contacts: "Contacts", numbers: list[int]) -> None:
    from mobstream.routing import exports

    if options.node not in (None, *numbers):
        raise UserError(f"there is no node {options.node}; `routes export nodes` lists them")
    predicted = contacts.predicted(options.hours, options.confidence)
    sys.stdout.writelines(exports.contact_plan(predicted, numbers, options.rate, options.node))
    origin = contacts.calendar.iso(contacts.end)
    log.info("contacts expected in the %d h from %s: %d", options.hours, origin, len(predicted))
    heap_words, wm_size = exports.ion_memory(len(predicted))
    log.info("for this plan, give ION's ionconfig heapWords %d and wmSize %d", heap_words, wm_size)
    if options.node not in (None, *(numbers[end] for side in "ab" for end in predicted[side])):
        log.warning("node %d has no contact in this plan, so it will send nothing", options.node)


def route_dtn7(options: Namespace) -> None:
    """Be the external router of a dtn7-rs daemon until a signal stops it."""
    import signal
    import threading

    from mobstream.routing import dtn7, dtn7_link, node_list

    listed, stop = node_list.read_nodes(options.nodes) if options.nodes else {}, threading.Event()
    node = options.node.removeprefix("dtn://").removeprefix("ipn:").removesuffix("/")
    node = node.partition(".")[0] if options.node.startswith("ipn:") else node
    with ExitStack() as stack:
        if options.server or options.broker:
            routes, label = _own_routes(options, node, listed, stack)
        else:
            routes, label = _stored_routes(options, listed, stack)
        checked = False

        def check_name() -> None:
            """Asking for the routes also loads new ones, which a request has no time for."""
            nonlocal checked
            if (latest := routes()) and not checked:
                checked = True
                if not latest.knows(label(node, latest)):
                    log.warning(
                        "the routes know nothing of %r; --nodes says which device it is", node
                    )

        if routes() is None:
            log.warning("there are no routes yet; until then, bundles go only to their destination")
        check_name()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        dtn7_link.serve(options.daemon, dtn7.Router(node, routes, label), stop, check_name)


def _stored_routes(options: Namespace, listed: dict[str, str], stack: ExitStack) -> _Lookup:
    from mobstream.results.archive import Archive
    from mobstream.results.forwarding import Forwarder
    from mobstream.routing.node_labels import labeller

    if options.cache or options.keep:
        raise UserError("--cache and --keep need --server or --broker")
    data, settings = site_data(options)
    archive = stack.enter_context(closing(Archive(data)))
    return Forwarder(archive).routes_or_none, labeller(listed, archive, settings)


def _own_routes(options: Namespace, node: str, listed: dict[str, str], stack: ExitStack) -> _Lookup:
    """With no key, a device must be named as the tables show it."""
    from mobstream.carrier.client import KEEP, RouteClient
    from mobstream.settings import parsers

    try:
        keep = timedelta(milliseconds=parsers.span_ms(options.keep)) if options.keep else KEEP
    except ValueError as expected:
        raise UserError(f"--keep must be {expected}") from None
    cache = options.cache or Path("mobstream-routes.json")
    client = stack.enter_context(RouteClient(_source(options, node), cache, keep))
    return client.routes, lambda name, _routes: listed.get(name, name)


def _source(options: Namespace, node: str) -> "Source":
    from mobstream.carrier import HttpSource
    from mobstream.files import read_secret
    from mobstream.settings.declarations import Settings

    if options.server and options.broker:
        raise UserError("give --server or --broker, and not both")
    settings = Settings(**(given := one_site(options)[1]))
    if options.broker:
        from mobstream.broker import Broker
        from mobstream.carrier.mqtt import MqttSource

        return MqttSource(Broker.from_settings(settings), node, settings.site)
    file = settings.device_token_file
    if not (token := read_secret(file) if file else settings.device_token):
        raise UserError("--server needs the device token; add --set http.device_token_file=FILE")
    return HttpSource(options.server, token, given.get("site"))
