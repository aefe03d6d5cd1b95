"""Against a mock of dtnd, with the packets of its doc/erouting.md and routing/erouting/mod.rs."""

import json
import queue
import signal
import socket
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from websockets.sync.server import serve

from mobstream.errors import UserError
from mobstream.routing import dtn7
from mobstream.routing.dtn7 import Router
from mobstream.routing.store import Routes
from tests.routing.sites import chain
from tests.support.processes import MOBSTREAM

NAMES = ["me", "good", "fair", "poor", "23"]
UTILITY = np.array([[0.2], [0.5], [0.3], [0.01], [0.5]], np.float32)
ROUTES = Routes({name: row for row, name in enumerate(NAMES)}, {"goal": 0}, UTILITY, {}, 0.8)


def eid(name, service=""):
    return [2, [int(name), 0]] if name.isdigit() else [1, f"//{name}/{service}"]


def peer(name, layer="mtcp"):
    return {
        "eid": eid(name),
        "addr": {"Ip": "127.0.0.1"},
        "con_type": "Dynamic",
        "period": None,
        "cla_list": [["lora", None], [layer, 16162]],
        "services": {},
        "last_contact": 0,
        "fails": 0,
    }


def state(*names):
    return {"type": "PeerState", "peers": {name: peer(name) for name in names}}


def met(name, **more):
    return {"type": "EncounteredPeer", "name": name, "eid": eid(name), "peer": peer(name, **more)}


def request(source="me", destination="goal", kind="RequestSenderForBundle"):
    pack = {"id": f"dtn://{source}/-700-0", "source": eid(source), "constraints": []}
    return {"type": kind, "clas": ["mtcp"], "bp": pack | {"destination": eid(destination, "in")}}


def hops(answer):
    return [sender["next_hop"] for sender in answer["clas"]]


def router_after(*packets, routes=ROUTES):
    router = Router("me", lambda: routes, lambda name, _routes: name)
    for packet in packets:
        router.answer(packet)
    return router


@pytest.mark.parametrize(
    ("asked", "answered"),
    [
        ("RequestSenderForBundle", "ResponseSenderForBundle"),
        ("SenderForBundle", "SenderForBundleResponse"),
    ],
)
def test_a_better_peer_gets_one_copy(asked, answered):
    router, question = (
        router_after(state("poor", "23"), met("good", layer="tcp")),
        request(kind=asked),
    )
    sender = {
        "remote": {"Ip": "127.0.0.1"},
        "port": 16162,
        "agent": "mtcp",
        "next_hop": [2, [23, 0]],
    }
    expected = {"type": answered, "bp": question["bp"], "delete_afterwards": False}
    assert router.answer(question) == expected | {"clas": [sender]}
    router.answer(met("fair"))
    assert router.answer(question) == expected | {"clas": []}


@pytest.mark.parametrize("routes", [ROUTES, None])
def test_the_destination_gets_the_bundle_for_good_even_without_routes(routes):
    router = router_after(state("good", "goal"), routes=routes)
    answer = router.answer(request())
    assert (hops(answer), answer["delete_afterwards"]) == ([eid("goal")], True)
    # With no senders, that flag would make the daemon delete a bundle that may not have arrived.
    assert router.answer(request())["delete_afterwards"] is False


@pytest.mark.parametrize(
    "mishap",
    [
        {"type": "SendingFailed", "bid": request()["bp"]["id"], "cla_sender": "good"},
        {"type": "SendingFailed", "bid": request()["bp"]["id"], "cla_sender": "mtcp"},
        {"type": "Timeout", "bp": request()["bp"]},
    ],
)
def test_a_copy_that_was_not_made_does_not_raise_the_bar(mishap):
    dropped = {"type": "DroppedPeer", "name": "good", "eid": eid("good")}
    router = router_after(state("good"), request(), mishap, dropped, met("fair"))
    assert hops(router.answer(request())) == [eid("fair")]


@pytest.mark.parametrize(
    "block", [eid("good"), [0x82, 1, 0x67, *b"//good/"], [0x82, 2, 0x82, 23, 0]]
)
def test_the_previous_node_and_the_source_set_the_bar(block):
    primary = [7, 0, 0, eid("goal", "in"), eid("poor"), eid("poor"), [700, 0], 3600_000]
    incoming = {"type": "IncomingBundle", "bndl": [primary, [6, 2, 0, 0, block], [1, 1, 0, 0, [9]]]}
    assert hops(router_after(state("fair")).answer(request("poor"))) == [eid("fair")]
    assert hops(router_after(state("fair"), incoming).answer(request("poor"))) == []
    assert hops(router_after(state("fair", "good")).answer(request("good"))) == []


@contextmanager
def daemon(handler):
    with serve(handler, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


def test_the_command_routes_by_stored_routes_and_reconnects(field, start, tmp_path):
    site = field("analyses=routing").replay(chain(1))
    (tmp_path / "nodes.csv").write_text("node,device\nheron,d\n")
    answers = queue.Queue()

    def one_question(connection):
        connection.send(json.dumps(state("a", "heron")))
        connection.send(json.dumps({"type": "ServiceState", "service_list": {}}))
        connection.send("not JSON")
        connection.send(json.dumps(request("c", "e")))
        answers.put((connection.request.path, hops(json.loads(connection.recv()))))

    with daemon(one_question) as url:
        options = ["--daemon", url, "--nodes", tmp_path / "nodes.csv", "--data", site.data.path]
        running = start(*MOBSTREAM, "routes", "dtn7", "dtn://c/", *options)
        assert answers.get(timeout=120) == ("/ws/erouting", [eid("heron")])
        assert answers.get(timeout=120) == ("/ws/erouting", [])
        running.process.send_signal(signal.SIGTERM)
        assert running.process.wait(120) == 0


def test_a_daemon_that_cannot_be_used_gives_one_line():
    def connect(url):
        dtn7.serve(url, router_after(), threading.Event(), lambda: None)

    with pytest.raises(UserError, match="must look like ws://"):
        connect("http://127.0.0.1")
    with daemon(lambda connection: None) as url, pytest.raises(UserError, match="-r external"):
        connect(url)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match="cannot reach dtnd"):
            connect(f"ws://127.0.0.1:{deaf.getsockname()[1]}")
