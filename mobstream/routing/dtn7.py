"""The external router of a dtn7-rs daemon, and the WebSocket between them."""

import json
import logging
import socket
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect
from websockets.sync.connection import Connection
from websockets.uri import parse_uri

from mobstream.errors import UserError
from mobstream.results.forwarding import decide
from mobstream.routing.store import Routes

# Codes and positions in endpoints and bundles (RFC 9171), and CBOR's major types.
_DTN = 1
_SOURCE, _CREATED = 4, 6
_PREVIOUS_NODE = 6
_NUMBER, _TEXT, _ARRAY = 0, 3, 4

Packet: TypeAlias = dict[str, Any]

# The daemon's source has the first pair of names, and some versions of its manual the second.
_ANSWERS = {
    "RequestSenderForBundle": "ResponseSenderForBundle",
    "SenderForBundle": "SenderForBundleResponse",
}
_MOST_BUNDLES = 100_000  # Whose holders are remembered. Set by hand, to bound memory.

log = logging.getLogger(__name__)

_PATH = "/ws/erouting"
_TIMEOUT_S, _PAUSE_S = 5, 0.5  # To connect, and between tries or idle calls. Set by hand.


def node_of(endpoint: Any) -> str | None:
    """The node's name, or None for `dtn:none`.

    >>> node_of([1, "//heron/inbox"]), node_of([2, [23, 1]]), node_of([1, 0])
    ('heron', '23', None)
    """
    match endpoint:
        case [1, str(address)]:
            return address.removeprefix("//").partition("/")[0] or None
        case [2, [int(number), *_]]:
            return str(number)
    return None


def bundle_id(bundle: list[Any]) -> str:
    """The id by which the daemon asks about a bundle that is not a fragment."""
    (scheme, address), (time, sequence) = bundle[0][_SOURCE], bundle[0][_CREATED]
    source = f"dtn:{address or 'none'}" if scheme == _DTN else f"ipn:{address[0]}.{address[1]}"
    return f"{source}-{time}-{sequence}"


def previous_node(bundle: list[Any]) -> str | None:
    """Who sent the bundle here. The block holds an endpoint, or the bytes of one in CBOR."""
    for kind, _number, _flags, _crc, content, *_ in bundle[1:]:
        if kind == _PREVIOUS_NODE:
            return node_of(content) or node_of(_decoded(bytearray(content)))
    return None


def _decoded(rest: bytearray) -> Any:
    """Take one CBOR item off the front. Endpoints have only numbers, text and arrays."""
    kind, size = divmod(rest.pop(0), 32)
    if size >= 24:
        size = int.from_bytes(_taken(rest, 1 << size - 24))
    if kind == _ARRAY:
        return [_decoded(rest) for _ in range(size)]
    if kind == _TEXT:
        return _taken(rest, size).decode()
    if kind != _NUMBER:
        raise ValueError("not an endpoint")
    return size


def _taken(rest: bytearray, count: int) -> bytearray:
    taken, rest[:count] = rest[:count], b""
    return taken


@dataclass
class _Copies:
    holders: set[str] = field(default_factory=set)
    """The other nodes that are known to have had the bundle."""
    latest: list[str] = field(default_factory=list)
    """Those of them that the last answer named."""


class Router:
    """Answers the packets of one daemon.

    The protocol cannot write to a bundle, so its best utility does not travel with it.
    In its place stands the best among the nodes known to have had the bundle: its source, the
    node that it came from, this one, and those that this one has copied it to.
    """

    def __init__(
        self, node: str, routes: Callable[[], Routes | None], label: Callable[[str, Routes], str]
    ) -> None:
        """`label` gives the name in the tables for a node's name in the network."""
        self._node, self._routes, self._label = node, routes, label
        self._peers: dict[str, Packet] = {}
        self._bundles: OrderedDict[str, _Copies] = OrderedDict()

    def answer(self, packet: Packet) -> Packet | None:
        """Take note of a packet, and return the reply if it asks for one."""
        match packet["type"]:
            case kind if kind in _ANSWERS:
                senders, delivered = self._senders(packet["bp"], packet["clas"])
                answer = {"type": _ANSWERS[kind], "bp": packet["bp"], "clas": senders}
                return answer | {"delete_afterwards": delivered}
            case "PeerState":
                peers = packet["peers"].values()
                self._peers = {name: peer for peer in peers if (name := node_of(peer["eid"]))}
            case "EncounteredPeer" if name := node_of(packet["eid"]):
                self._peers[name] = packet["peer"]
            case "DroppedPeer" if name := node_of(packet["eid"]):
                self._peers.pop(name, None)
            case "IncomingBundle":
                bundle = packet.get("bndl") or packet["bundle"]
                if name := previous_node(bundle):
                    self._copies(bundle_id(bundle)).holders.add(name)
            case "IncomingBundleWithoutPreviousNode":
                self._copies(packet["bid"]).holders.add(packet["node_name"])
            case "SendingFailed":
                copies, failed = self._copies(packet["bid"]), packet["cla_sender"]
                # The field names a node, or else a convergence layer and so nobody in particular.
                copies.holders -= {failed} if failed in copies.holders else set(copies.latest)
            case "Timeout":
                copies = self._copies(packet["bp"]["id"])
                copies.holders -= set(copies.latest)
        return None

    def _senders(self, pack: Packet, layers: list[str]) -> tuple[list[Packet], bool]:
        """Whom to send to, and whether that is the destination itself."""
        copies, routes = self._copies(pack["id"]), self._routes()
        holders = {self._node, *copies.holders, *filter(None, [node_of(pack["source"])])}
        in_reach = {
            name: sender
            for name, peer in self._peers.items()
            if name not in holders and (sender := _sender(peer, layers))
        }
        destination, copies.latest = node_of(pack["destination"]), []
        if destination in in_reach:
            copies.latest = [destination]
        elif routes and destination is not None and destination not in holders:
            names = {self._label(name, routes): name for name in in_reach}
            target, carrier = self._label(destination, routes), self._label(self._node, routes)
            best = max(routes.towards(target, (self._label(name, routes) for name in holders)))
            decision = decide(routes, carrier, list(names), target, best)
            copies.latest = [names[label] for label in decision.copy_to]
        copies.holders.update(copies.latest)
        return [in_reach[name] for name in copies.latest], destination in in_reach

    def _copies(self, bundle: str) -> _Copies:
        """The daemon asks again and again about what it holds, so the idlest can be let go."""
        copies = self._bundles.setdefault(bundle, _Copies())
        self._bundles.move_to_end(bundle)
        if len(self._bundles) > _MOST_BUNDLES:
            self._bundles.popitem(last=False)
        return copies


def _sender(peer: Packet, layers: list[str]) -> Packet | None:
    """The way to a peer, by the first of its convergence layers that this daemon also has."""
    for agent, port in peer["cla_list"]:
        if agent in layers:
            return {"remote": peer["addr"], "port": port, "agent": agent, "next_hop": peer["eid"]}
    return None


def serve(url: str, router: Router, stop: threading.Event, when_idle: Callable[[], object]) -> None:
    """Answer the daemon until `stop` is set. Only the first connection must succeed.

    Raises `UserError` if that fails, or if `url` is not a WebSocket address. `when_idle` is called
    whenever no packet has come for half a second.
    """
    url, host, port = _address(url)
    shown, known, lost = f"{host}:{port}", False, False
    while not stop.is_set():
        try:
            # With a socket of our own, no proxy from the environment comes between.
            with (
                socket.create_connection((host, port), _TIMEOUT_S) as sock,
                connect(url, sock=_blocking(sock), open_timeout=_TIMEOUT_S, max_size=None) as link,
            ):
                _handle(link, router, link.recv(_TIMEOUT_S))
                log.info("routing for dtnd at %s", shown)
                known, lost = True, False
                _follow(link, router, stop, when_idle)
        except (OSError, WebSocketException) as error:
            if not known:
                raise UserError(_refusal(shown, error)) from None
            if not lost:
                log.warning("lost dtnd at %s; trying again", shown)
            lost = True
            stop.wait(_PAUSE_S)


def _address(url: str) -> tuple[str, str, int]:
    try:
        parts = parse_uri(url)
    except (WebSocketException, ValueError):
        raise UserError("the daemon's address must look like ws://127.0.0.1:3000") from None
    return url if parts.path.strip("/") else url.rstrip("/") + _PATH, parts.host, parts.port


def _blocking(sock: socket.socket) -> socket.socket:
    sock.settimeout(None)
    return sock


def _refusal(shown: str, error: Exception) -> str:
    if isinstance(error, OSError):
        return f"cannot reach dtnd at {shown}: {error.strerror or 'it does not answer'}"
    return f"{shown} takes no router; it must be a dtnd started with `-r external` that has none"


def _follow(
    link: Connection, router: Router, stop: threading.Event, when_idle: Callable[[], object]
) -> None:
    while not stop.is_set():
        try:
            message = link.recv(_PAUSE_S)
        except TimeoutError:
            when_idle()
        else:
            _handle(link, router, message)


def _handle(link: Connection, router: Router, message: str | bytes) -> None:
    try:
        answer = router.answer(json.loads(message))
    except (ValueError, LookupError, TypeError, AttributeError):
        log.warning("ignored a packet from dtnd that is not of the external routing protocol")
        return
    if answer:
        link.send(json.dumps(answer))
