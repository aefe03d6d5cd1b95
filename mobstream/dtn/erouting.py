"""The external router of one dtn7-rs daemon: packets in, answers out."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from mobstream.dtn.bundles import bundle_id, node_of, previous_node
from mobstream.results.forwarding import decide
from mobstream.results.routes import Routes

Packet: TypeAlias = dict[str, Any]

# The daemon's source has the first pair of names, and some versions of its manual the second.
_ANSWERS = {
    "RequestSenderForBundle": "ResponseSenderForBundle",
    "SenderForBundle": "SenderForBundleResponse",
}
_MOST_BUNDLES = 100_000


@dataclass
class _Copies:
    holders: set[str] = field(default_factory=set)
    """The other nodes that are known to have had the bundle."""
    latest: list[str] = field(default_factory=list)
    """Those of them that the last answer named."""


class Router:
    """The protocol cannot write to a bundle, so its best utility does not travel with it.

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
