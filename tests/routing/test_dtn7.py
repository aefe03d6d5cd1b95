"""The adapter, packet by packet and against `Dtnd`, the mock of the daemon."""

import signal
import socket
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from mobstream.errors import UserError
from mobstream.routing import dtn7_link
from mobstream.routing.dtn7 import Router
from mobstream.routing.store import Routes
from tests.routing.dtnd import Dtnd, eid, peer, request
from tests.routing.sites import chain
from tests.support.processes import MOBSTREAM, wait_until

NAMES = ["me", "good", "fair", "poor", "23"]
UTILITY = np.array([[0.2], [0.5], [0.3], [0.01], [0.5]], np.float32)
ROUTES = Routes({name: row for row, name in enumerate(NAMES)}, {"goal": 0}, UTILITY, {}, 0.8)


def state(*names):
    return {"type": "PeerState", "peers": {name: peer(name) for name in names}}


def met(name, **more):
    return {"type": "EncounteredPeer", "name": name, "eid": eid(name), "peer": peer(name, **more)}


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


def connect(url, stop=None):
    dtn7_link.serve(url, router_after(), stop or threading.Event(), lambda: None)


@contextmanager
def routed(dtnd):
    stop = threading.Event()
    thread = threading.Thread(target=connect, args=(dtnd.url, stop))
    thread.start()
    try:
        yield dtnd.wait_for_router()
    finally:
        stop.set()
        dtnd.hang_up()
        thread.join()


@pytest.fixture(autouse=True)
def every_request_reads_the_peers(monkeypatch):
    monkeypatch.setattr(dtn7_link, "_PEERS_FRESH_S", 0)


@pytest.mark.parametrize("lists_peers", [True, False])
def test_a_peer_that_is_removed_after_four_failures_is_named_no_more(lists_peers):
    with Dtnd(lists_peers=lists_peers) as dtnd, routed(dtnd):
        dtnd.beacon("goal")
        dtnd.unreachable.add("goal")
        assert [dtnd.forward() for _ in range(6)] == [["goal"]] * 4 + [[], []]
        assert not dtnd.peers
        dtnd.beacon("fair")
        assert (dtnd.forward(), dtnd.deleted) == (["fair"], False)
        dtnd.unreachable.clear()
        dtnd.beacon("goal")
        assert (dtnd.forward(), dtnd.deleted) == (["goal"], True)


def test_a_static_destination_that_is_away_does_not_keep_the_bundle_from_relays():
    with Dtnd() as dtnd, routed(dtnd):
        dtnd.add_by_http("goal", "Static")
        dtnd.unreachable.add("goal")
        dtnd.beacon("good")
        assert [dtnd.forward() for _ in range(8)] == [["goal"], ["good"], *[["goal"]] * 6]
        assert not dtnd.deleted


def test_peers_that_are_changed_over_http_are_noticed():
    with Dtnd() as dtnd, routed(dtnd):
        dtnd.beacon("goal")
        dtnd.remove_by_http("goal")
        assert dtnd.forward() == []
        dtnd.add_by_http("good")
        assert dtnd.forward() == ["good"]


def test_a_second_router_is_told_why_it_is_refused():
    with Dtnd() as dtnd, routed(dtnd):
        with pytest.raises(UserError, match=f"refuses this router: '{Dtnd.TAKEN}'"):
            connect(dtnd.url)
        dtnd.beacon("good")
        assert (dtnd.refused, dtnd.forward()) == (1, ["good"])


def test_a_router_that_lost_its_place_says_so_once_and_comes_back(caplog, monkeypatch):
    for pause in ("_PAUSE_S", "_REFUSED_PAUSE_S"):
        monkeypatch.setattr(dtn7_link, pause, 0.01)
    with Dtnd() as dtnd, routed(dtnd):
        dtnd.beacon("good")
        assert dtnd.forward() == ["good"]
        dtnd.has_another_router = True
        dtnd.hang_up()
        wait_until(lambda: dtnd.refused > 3, "more tries")
        dtnd.has_another_router = False
        dtnd.wait_for_router().beacon("goal")
        assert dtnd.forward() == ["goal"]
    assert caplog.text.count("refuses this router") == 1


def test_the_command_routes_by_stored_routes_and_reconnects(field, start, tmp_path):
    site = field("analyses=routing").replay(chain(1))
    (tmp_path / "nodes.csv").write_text("node,device\nheron,d\n")
    with Dtnd() as dtnd:
        options = ["--daemon", dtnd.url, "--nodes", tmp_path / "nodes.csv"]
        running = start(
            *MOBSTREAM, "routes", "dtn7", "dtn://c/", *options, "--data", site.data.path
        )
        dtnd.wait_for_router().send("not a packet")
        dtnd.beacon("a")
        dtnd.beacon("heron")
        assert dtnd.forward("c", "e") == ["heron"]
        dtnd.hang_up()
        assert dtnd.wait_for_router().forward("c", "e") == []
        running.process.send_signal(signal.SIGTERM)
        assert running.process.wait(120) == 0


def test_a_daemon_that_cannot_be_used_gives_one_line():
    with pytest.raises(UserError, match="must look like ws://"):
        connect("http://127.0.0.1")
    with Dtnd(external=False) as dtnd, pytest.raises(UserError, match="-r external"):
        connect(dtnd.url)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match="cannot reach dtnd"):
            connect(f"ws://127.0.0.1:{deaf.getsockname()[1]}")
