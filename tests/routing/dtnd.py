"""A mock of the dtn7-rs daemon, as far as a router can see it.

It follows these files of the daemon's source, under core/dtn7/src:

- routing/erouting: the packets, the greeting, and the one router at a time.
- core/processing.rs and core/peer.rs: `forward`, which removes a dynamic peer at its fourth failed
  send. Recent versions then send `DroppedPeer`. Earlier ones do not, and neither does this.
- dtnd/httpd.rs: /status/peers, and /peers/add and /peers/del, which notify no router.
"""

import json
import queue
import threading
from contextlib import suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.processes import wait_until


def eid(name, service=""):
    return [2, [int(name), 0]] if name.isdigit() else [1, f"//{name}/{service}"]


def peer(name, layer="mtcp", kind="Dynamic"):
    return {
        "eid": eid(name),
        "addr": {"Ip": "127.0.0.1"},
        "con_type": kind,
        "period": None,
        "cla_list": [["lora", None], [layer, 16162]],
        "services": {},
        "last_contact": 0,
        "fails": 0,
    }


def request(source="me", destination="goal", kind="RequestSenderForBundle"):
    pack = {"id": f"dtn://{source}/-700-0", "source": eid(source), "constraints": []}
    return {"type": kind, "clas": ["mtcp"], "bp": pack | {"destination": eid(destination, "in")}}


class Dtnd:
    """Without `lists_peers`, it is behind a proxy that passes only the WebSocket on."""

    TAKEN = "external router already registered"

    def __init__(self, external=True, lists_peers=True):
        self.peers, self.unreachable, self.deleted = {}, set(), False
        self.has_another_router, self.refused = False, 0
        self._external, self._lists_peers = external, lists_peers
        self._router, self._answers = None, queue.Queue()
        self._server = serve(self._on_router, "127.0.0.1", 0, process_request=self._on_http)
        self.url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()

    def wait_for_router(self):
        wait_until(lambda: self._router, "a router")
        return self

    def hang_up(self):
        router, self._router = self._router, None
        if router:
            router.close()

    def send(self, packet):
        self._router.send(json.dumps(packet))

    def beacon(self, name):
        met = self.peers.setdefault(name, peer(name))
        self.send({"type": "EncounteredPeer", "name": name, "eid": eid(name), "peer": met})

    def add_by_http(self, name, kind="Dynamic"):
        self.peers[name] = peer(name, kind=kind)

    def remove_by_http(self, name):
        del self.peers[name]

    def forward(self, source="me", destination="goal"):
        """Ask about a bundle and send it, as at each round of the janitor. Returns those named."""
        self.send(asked := request(source, destination))
        answer = self._answers.get(timeout=120)
        assert (answer["type"], answer["bp"]) == ("ResponseSenderForBundle", asked["bp"])
        named = [sender["next_hop"][1].strip("/") for sender in answer["clas"]]
        for name in named:
            kind = "SendingFailed" if name in self.unreachable else "SendingSucceeded"
            self.send({"type": kind, "bid": asked["bp"]["id"], "cla_sender": name})
            if name in self.unreachable and (failing := self.peers.get(name)):
                failing["fails"] += 1
                if failing["fails"] > 3 and failing["con_type"] == "Dynamic":
                    del self.peers[name]
        if not named or set(named) - self.unreachable:
            self.deleted |= answer["delete_afterwards"]
        return named

    def _on_http(self, connection, asked):
        if asked.path == "/status/peers" and self._lists_peers:
            return connection.respond(200, json.dumps(self.peers, indent=2))
        if asked.path == "/ws/erouting" and self._external:
            return None
        return connection.respond(404, "")

    def _on_router(self, connection):
        if self._router or self.has_another_router:
            self.refused += 1
            connection.send(json.dumps({"type": "Error", "reason": self.TAKEN}))
            return
        with suppress(ConnectionClosed):
            connection.send(json.dumps({"type": "PeerState", "peers": self.peers}))
            connection.send(json.dumps({"type": "ServiceState", "service_list": {}}))
            self._router = connection
            for message in connection:
                self._answers.put(json.loads(message))
        if self._router is connection:
            self._router = None
