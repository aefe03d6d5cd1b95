"""The external router of a dtn7-rs daemon: what it answers to each packet."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from mobstream.routing.rule import RouteTable, decide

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
_MOST_FAILS = 3  # At one more, dtnd removes a peer that is not static; see its core/peer.rs.


def is_request(packet: Packet) -> bool:
    """Whether the daemon asks where to send a bundle."""
    return packet["type"] in _ANSWERS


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
    missed: bool = False
    """The destination was named, and the bundle did not get there."""
    destination: str | None = None

    def take_back(self, names: list[str]) -> None:
        """These were named, and got no copy."""
        self.holders.difference_update(names)
        self.missed |= self.destination in names


class Router:
    """Answers the packets of one daemon.

    The protocol cannot write to a bundle, so its best utility does not travel with it.
    In its place stands the best among the nodes known to have had the bundle: its source, the
    node that it came from, this one, and those that this one has copied it to.
    """

    def __init__(
        self,
        node: str,
        routes: Callable[[], RouteTable | None],
        label: Callable[[str, RouteTable], str],
    ) -> None:
        """`label` gives the name in the tables for a node's name in the network."""
        self._node, self._routes, self._label = node, routes, label
        self._peers: dict[str, Packet] = {}
        self._bundles: OrderedDict[str, _Copies] = OrderedDict()

    def set_peers(self, peers: dict[str, Packet]) -> None:
        """Take the daemon's own list of peers in place of what its packets have told."""
        self._peers = {name: peer for peer in peers.values() if (name := node_of(peer["eid"]))}

    def answer(self, packet: Packet) -> Packet | None:
        """Take note of a packet, and return the reply if it asks for one."""
        match packet["type"]:
            case kind if kind in _ANSWERS:
                senders, delivered = self._senders(packet["bp"], packet["clas"])
                answer = {"type": _ANSWERS[kind], "bp": packet["bp"], "clas": senders}
                return answer | {"delete_afterwards": delivered}
            case "PeerState":
                self.set_peers(packet["peers"])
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
                named = failed in copies.holders or failed in self._peers
                copies.take_back([failed] if named else copies.latest)
                self._count_failure(failed)
            case "Timeout":
                copies = self._copies(packet["bp"]["id"])
                copies.take_back(copies.latest)
        return None

    def _count_failure(self, name: str) -> None:
        """Some versions of the daemon remove a failing peer with no `DroppedPeer`."""
        if peer := self._peers.get(name):
            self._peers[name] = peer = peer | {"fails": peer.get("fails", 0) + 1}
            if peer["fails"] > _MOST_FAILS and peer.get("con_type") == "Dynamic":
                del self._peers[name]

    def _senders(self, pack: Packet, layers: list[str]) -> tuple[list[Packet], bool]:
        """Whom to send to, and whether that is the destination itself."""
        copies, routes = self._copies(pack["id"]), self._routes()
        holders = {self._node, *copies.holders, *filter(None, [node_of(pack["source"])])}
        in_reach = {
            name: sender
            for name, peer in self._peers.items()
            if name not in holders and (sender := _sender(peer, layers))
        }
        destination = copies.destination = node_of(pack["destination"])
        at_hand, relays = destination in in_reach, []
        # A static peer stays listed while it is away, so relays get a turn after each miss.
        if routes and destination and destination not in holders and (copies.missed or not at_hand):
            relays = self._relays(routes, destination, holders, in_reach.keys() - {destination})
        delivering = at_hand and not relays
        copies.latest = [destination] if destination and delivering else relays
        copies.holders.update(copies.latest)
        copies.missed = False
        return [in_reach[name] for name in copies.latest], delivering

    def _relays(
        self, routes: RouteTable, destination: str, holders: set[str], peers: set[str]
    ) -> list[str]:
        names = {self._label(name, routes): name for name in sorted(peers)}
        target, carrier = self._label(destination, routes), self._label(self._node, routes)
        best = max(routes.towards(target, (self._label(name, routes) for name in holders)))
        return [names[label] for label in decide(routes, carrier, [*names], target, best).copy_to]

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
