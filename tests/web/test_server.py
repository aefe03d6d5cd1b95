"""What `web/server.py` takes from uvicorn's internals. Run these before raising its upper pin."""

import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest

from mobstream.settings.declarations import Settings
from mobstream.web import server
from mobstream.web.listener import HttpListener

LONGEST_WAIT_S = 30


@pytest.fixture
def address(monkeypatch):
    """Leaving `serving` returns only if uvicorn still runs our main loop."""
    monkeypatch.setattr(server, "PATIENCE_S", 0.5)
    listener = HttpListener(Settings(http_port=0))
    with listener.bound(), listener.serving():
        yield "127.0.0.1", listener.number


def test_a_client_that_never_finishes_its_headers_is_hung_up_on(address):
    with socket.create_connection(address, LONGEST_WAIT_S) as client:
        client.sendall(b"GET /in/none HTTP/1.1\r\n")
        assert client.recv(1) == b""


def test_so_is_one_that_stalls_in_its_second_request(address):
    with closing(HTTPConnection(*address, timeout=LONGEST_WAIT_S)) as client:
        client.request("GET", "/in/none")
        assert client.getresponse().read() == b"Not Found"
        client.sock.sendall(b"GET /in/none HTTP/1.1\r\n")
        assert client.sock.recv(1) == b""


def test_uvicorn_still_has_the_methods_that_we_replace():
    for ours in (server._HeaderTimeoutProtocol, server._Server):
        replaced = [name for name in vars(ours) if not name.startswith("_")]
        assert replaced
        assert set(replaced) <= set(vars(ours.__base__))
